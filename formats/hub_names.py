"""The ways to write the name of a model on the Hub, or of a folder or file in it."""

import re
from pathlib import PurePath
from typing import NamedTuple, Self
from urllib.parse import unquote

_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
# Only a full ref can be told from a revision and a subfolder. Any other slash is written %2F.
_REVISION = r"(?P<revision>refs/\w+/[\w.+-]+|[\w.%+-]+)"
_PATH = r"(?:/(?P<path>.+?))??"
_CACHED = re.compile(r"/models--(?P<repository>[\w.-]+)/snapshots/(?P<commit>[^/]+)(?:/(?P<path>.+))?\Z")
_FORMS = (
    rf"(?:hf://|https://huggingface\.co/)?{_REPOSITORY}@{_REVISION}{_PATH}/?",
    rf"https://huggingface\.co/{_REPOSITORY}/tree/{_REVISION}{_PATH}/?",
    rf"(?:hf://)?{_REPOSITORY}(?!.*\.(?:gguf|bin)$){_PATH}@{_REVISION}",
    rf"(?:hf://|https://huggingface\.co/)?{_REPOSITORY}{_PATH}/?",
)


class HubName(NamedTuple):
    repository: str
    revision: str | None
    path: str
    """Of a subfolder or a file; empty for the whole repository."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (found := next(filter(None, (re.fullmatch(form, text) for form in _FORMS)), None)):
            return None
        revision, path = unquote(found.groupdict().get("revision", "")), found["path"] or ""
        # Both become paths in the cache.
        if any({"", ".", ".."} & set(re.split(r"[/\\]", part)) for part in (revision, path) if part):
            return None
        return cls(found["repository"], revision or None, path)

    @classmethod
    def of_cached(cls, folder: PurePath) -> Self | None:
        """What a folder in the Hub's cache is a copy of. Its revision is a commit."""
        found = _CACHED.search(folder.as_posix())
        return cls(found["repository"].replace("--", "/", 1), found["commit"], found["path"] or "") if found else None

    @property
    def prefix(self) -> str:
        """What the paths of the files in a subfolder begin with."""
        return self.path and f"{self.path}/"

    def __str__(self) -> str:
        return f"{self.repository}{f'@{self.revision}' if self.revision else ''}/{self.path}".removesuffix("/")
