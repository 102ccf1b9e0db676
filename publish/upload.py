"""The Hub repository that a release goes to, through huggingface_hub's login and endpoint."""

import hashlib
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import CommitOperationAdd, HfApi, errors
from huggingface_hub.hf_api import RepoFile

from ..formats.transport import HttpError, cause_of
from ..quant.errors import TransferError, note
from .record import ReleasedFile

T = TypeVar("T")

# Seconds before each further attempt. huggingface_hub repeats the transfer of a file, but not its other requests.
PAUSES = 1, 2, 5, 15, 60
_PASSING_STATUSES = 408, 429
_READ_BY_OLLAMA = "Modelfile", "template", "params"
_GO_ON = "the same command goes on from there"


class Repository:
    def __init__(self, name: str, folder: Path) -> None:
        """Makes no request. The files to send are in `folder`."""
        self.name, self._folder, self._api = name, folder, HfApi()
        self._listing: dict[str, RepoFile] = {}

    def open(self, *, public: bool) -> None:
        """Makes the repository if there is none. Call it before the long work, since it also tries the login."""
        self._attempt(partial(self._api.create_repo, self.name, private=not public, exist_ok=True))
        is_private = self._attempt(partial(self._api.model_info, self.name)).private
        if is_private is False and not public:
            remedy = "add --public to upload to it, or name another"
            raise TransferError.of("bad-output", self.name, "this repository exists and is public", remedy)
        if is_private and public:
            note("option-ignored", "--public", f"{self.name} exists and stays private", "change that in its settings")
        self._attempt(self._list)

    def holds(self, files: Sequence[ReleasedFile]) -> bool:
        """Whether the Hub, when it was last asked, had these very bytes under these names."""
        return all(map(self._has, files))

    def send(self, files: Sequence[ReleasedFile], message: str) -> None:
        """In one commit. It returns only when the Hub lists them all, with their hashes."""

        def commit() -> None:
            self._list()  # an attempt that seemed to fail may have arrived
            if lacking := [file for file in files if not self._has(file)]:
                self._api.create_commit(self.name, list(map(self._addition, lacking)), commit_message=message)
                self._list()

        if not self.holds(files):
            self._attempt(commit)
        if not self.holds(files):
            cause = f"after the upload, the Hub does not list {files[0].name} with its SHA-256"
            raise TransferError.of("transfer-failed", self.name, cause, "see that its .gitignore allows the file")

    def lists(self, name: str) -> bool:
        return name in self._listing

    def point_out_others(self, names: Collection[str]) -> None:
        """Nothing is ever deleted from the Hub, where others may depend on it."""
        ours = (name for name in self._listing if name.endswith(".gguf") or name in _READ_BY_OLLAMA)
        if others := sorted(name for name in ours if name not in names):
            cause = f"it also has files that are not in this release: {', '.join(others):.400}"
            note("not-in-release", self.name, cause, "delete them there if they are out of date")

    def _list(self) -> None:
        self._listing = {item.path: item for item in self._api.list_repo_tree(self.name) if isinstance(item, RepoFile)}

    def _has(self, file: ReleasedFile) -> bool:
        if (listed := self._listing.get(file.name)) is None or listed.size != file.size:
            return False
        if listed.lfs:
            return listed.lfs.sha256 == file.sha256
        # A small file is kept in git itself, and listed by git's hash.
        path = self._folder / file.name
        return (
            path.is_file() and hashlib.sha1(b"blob %d\0" % file.size + path.read_bytes()).hexdigest() == listed.blob_id
        )

    def _addition(self, file: ReleasedFile) -> CommitOperationAdd:
        addition = CommitOperationAdd(file.name, (self._folder / file.name).absolute())
        addition.upload_info.sha256 = bytes.fromhex(file.sha256)  # spares huggingface_hub a reading of the file
        return addition

    def _attempt(self, request: Callable[[], T]) -> T:
        pauses = iter(PAUSES)
        while True:
            try:
                return request()
            except (HttpError, RuntimeError, ValueError, ConnectionError) as error:
                # A transfer's own error arrives inside a RuntimeError.
                reason = (
                    error.__cause__ if isinstance(error.__cause__, HttpError) and type(error) is RuntimeError else error
                )
                if not _may_pass(reason) or (pause := next(pauses, None)) is None:
                    raise self._refusal(reason) from None
                time.sleep(pause)

    def _refusal(self, error: Exception) -> TransferError:
        if _status(error) in (401, 403):
            remedy = "run `hf auth login` with a token that may write to it"
            return TransferError.of("transfer-failed", self.name, "the Hub does not allow the upload", remedy)
        return TransferError.of("transfer-failed", self.name, f"the upload failed: {cause_of(error)}", _GO_ON)


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _may_pass(error: Exception) -> bool:
    if status := _status(error):
        return status >= 500 or status in _PASSING_STATUSES
    return not isinstance(error, ValueError | errors.OfflineModeIsEnabled)
