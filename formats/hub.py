"""Models on the Hugging Face Hub, through its library's login, endpoint and cache."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import httpx

from ..quant.errors import TransferError
from .remote import HttpSource
from .sources import ByteSource, FileSource

_CONNECTIONS = 8
_SMALL_FILES = ["*.json", "*.model", "*.txt", "*.jinja", "README.md"]
# Folders with the same model for other runtimes, or with its training history.
_OTHER_FILES = ["onnx/*", "openvino/*", "coreml/*", "original/*", "metal/*", "runs/*", "checkpoint-*/*"]


@dataclass(frozen=True)
class HubRepository:
    """One revision of a model. Its small files are in the cache; its weights are fetched, or streamed, on demand."""

    name: str
    folder: Path
    stream: bool

    @classmethod
    def fetch(cls, name: str, *, stream: bool) -> Self:
        repository, _, revision = name.partition("@")
        with _reporting(name):
            folder = huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=_SMALL_FILES, ignore_patterns=_OTHER_FILES
            )
        return cls(repository, Path(folder), stream)

    @property
    def commit(self) -> str:
        return self.folder.name

    def filenames(self) -> list[str]:
        with _reporting(self.name):
            try:
                return huggingface_hub.list_repo_files(self.name, revision=self.commit)
            except (errors.OfflineModeIsEnabled, httpx.TransportError):
                return [path.name for path in self.folder.iterdir()]

    def open(self, filenames: Sequence[str]) -> list[ByteSource]:
        pool = ThreadPoolExecutor(_CONNECTIONS)
        try:
            return list(pool.map(self._open, filenames))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _open(self, filename: str) -> ByteSource:
        with _reporting(self.name):
            if not (self.folder / filename).exists():
                if self.stream:
                    return HttpSource.open(huggingface_hub.hf_hub_url(self.name, filename, revision=self.commit))
                huggingface_hub.hf_hub_download(self.name, filename, revision=self.commit)
        return FileSource.open(self.folder / filename)


def open_file(repository: str, filename: str) -> HttpSource:
    """One file of a repository, which may be written `owner/name@revision`."""
    name, _, revision = repository.partition("@")
    with _reporting(repository):
        return HttpSource.open(huggingface_hub.hf_hub_url(name, filename, revision=revision or None))


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise TransferError(f"{name}: gated; accept its terms on the Hub, then run `hf auth login`") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise TransferError(
            f"{name}: no such folder here, and no such model on the Hub; for a private one, run `hf auth login`"
        ) from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.OfflineModeIsEnabled, httpx.HTTPError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise TransferError(f"{name}: not a folder here, and the Hub did not give it: {cause}") from None
