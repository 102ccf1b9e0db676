"""Models on the Hugging Face Hub, through huggingface_hub's login, endpoint and cache."""

import glob
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import huggingface_hub
from huggingface_hub import constants, errors

from ..quant.errors import TransferError, warn
from .hub_names import HubName
from .remote import HttpSource
from .sources import ByteSource, FileSource
from .transport import HttpError, cause_of, send

_CONNECTIONS = 8
_ALLOW_PATTERNS = ["*.json", "*.model", "*.txt", "*.jinja", "README.md"]
# Folders with the same model for other runtimes, or with its training history.
_IGNORE_PATTERNS = ["onnx/*", "openvino/*", "coreml/*", "original/*", "metal/*", "runs/*", "checkpoint-*/*"]


@dataclass(frozen=True)
class HubRepository:
    """One revision of a model. Its small files are in the cache; its weights are fetched, or streamed, on demand."""

    address: HubName
    snapshot: Path
    """The cache's folder for this revision, which is named by its commit."""
    stream: bool

    @classmethod
    def fetch(cls, address: HubName, *, stream: bool) -> Self:
        with _as_transfer_errors(str(address)):
            repository = cls(address, _fetch_small_files(address), stream)
        if not repository.folder.is_dir():
            raise TransferError.of(
                "not-found", address, "no config.json was found there", "check the name of the model or subfolder"
            )
        return repository

    @property
    def name(self) -> str:
        return f"{self.address.repository}/{self.address.path}".removesuffix("/")

    @property
    def title(self) -> str:
        return "-".join(filter(None, (self.address.repository, *self.address.path.split("/"))))

    @property
    def folder(self) -> Path:
        return self.snapshot / self.address.path

    @property
    def commit(self) -> str:
        return self.snapshot.name

    def filenames(self) -> list[str]:
        return self._filenames

    @cached_property
    def _filenames(self) -> list[str]:
        with _as_transfer_errors(self.name):
            paths = _listing(self.address.repository, self.commit)
        if paths is None:
            return [path.name for path in self.folder.iterdir()]
        prefix = self.address.prefix
        return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def open(self, filenames: Sequence[str]) -> list[ByteSource]:
        pool = ThreadPoolExecutor(_CONNECTIONS)
        try:
            return list(pool.map(self._open, filenames))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _open(self, filename: str) -> ByteSource:
        repository, path = self.address.repository, self.address.prefix + filename
        with _as_transfer_errors(self.name):
            if not (self.folder / filename).exists():
                if self.stream:
                    return HttpSource.open(huggingface_hub.hf_hub_url(repository, path, revision=self.commit))
                huggingface_hub.hf_hub_download(repository, path, revision=self.commit)
        return FileSource.open(self.folder / filename)


def open_file(address: HubName) -> HttpSource:
    with _as_transfer_errors(address.repository):
        return HttpSource.open(huggingface_hub.hf_hub_url(address.repository, address.path, revision=address.revision))


def list_files(address: HubName) -> list[str]:
    """The paths of all the files in its repository, none of which is fetched."""
    with _as_transfer_errors(str(address)):
        return _list(address.repository, address.revision)


def _list(repository: str, revision: str | None) -> list[str]:
    # huggingface_hub retries for half a minute, which helps with a Hub that is busy, and not with one out of reach.
    with send("HEAD", f"{constants.ENDPOINT}/api/models/{repository}", {}):
        pass
    return huggingface_hub.list_repo_files(repository, revision=revision)


def _listing(repository: str, revision: str | None) -> list[str] | None:
    """The paths of a repository's files, or None while the Hub is out of reach."""
    try:
        return _list(repository, revision)
    except errors.HfHubHTTPError:
        raise
    except (errors.OfflineModeIsEnabled, HttpError):
        return None


def _fetch_small_files(address: HubName) -> Path:
    download = partial(huggingface_hub.snapshot_download, address.repository, revision=address.revision)
    wanted, others = (
        [glob.escape(address.prefix) + end for end in ends] for ends in (_ALLOW_PATTERNS, _IGNORE_PATTERNS)
    )
    try:
        return Path(download(allow_patterns=wanted, ignore_patterns=others))
    except errors.LocalEntryNotFoundError as error:
        if _listing(address.repository, address.revision) is not None:
            raise
        # transformers caches only what it reads, which leaves out the model card.
        try:
            snapshot = Path(download(local_files_only=True, ignore_patterns="*"))
        except errors.LocalEntryNotFoundError:
            raise error from None
        warn(
            "cache-changed",
            address,
            f"offline, so files that are not cached are left out ({cause_of(error).partition('. ')[0]})",
            "go online to fetch them",
        )
        return snapshot


@contextmanager
def _as_transfer_errors(name: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise TransferError.of(
            "transfer-failed", name, "gated", "accept its terms on the Hub, then run `hf auth login`"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise TransferError.of(
            "not-found",
            name,
            "no such folder here, and no such model on the Hub",
            "for a private one, run `hf auth login`",
        ) from None
    except (HttpError, errors.EntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise TransferError.of(
            "transfer-failed",
            name,
            f"not a folder here, and the Hub did not give it: {cause_of(error)}",
            "check the name and the connection",
        ) from None
