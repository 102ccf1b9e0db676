"""What earlier runs made in a release's folder, and from what, so that a run does only what is missing or stale."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..formats.output import write_whole
from ..formats.text import read_json
from ..quant.errors import FormatError, GGUFSmithError, UnsupportedError
from ..run.scores import Evaluation, Retrieval
from ..run.verify.check import Check
from .manifest import sha256_of
from .record import Artifact, ReleasedFile

FILENAME = ".ggufsmith-release.json"
_FORMAT = 1


@dataclass(frozen=True)
class Entry:
    """The last three are fingerprints of all that decided the bytes, the loss and the checks; empty if not done."""

    artifact: Artifact
    modified: tuple[int, ...]
    """Of each file, when it was hashed."""
    made: str
    measured: str = ""
    verified: str = ""


@dataclass
class Ledger:
    folder: Path
    entries: dict[str, Entry] = field(default_factory=dict)
    """By the name of the first file."""
    documents: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each document as ggufsmith last wrote it, by which an edited one is known."""
    calibrated: bool = False
    """Whether the last models to be made were."""
    claimed: set[str] = field(default_factory=set)
    """The name of every file that a run has set out to make. Any other file is someone else's."""

    @classmethod
    def of(cls, folder: Path) -> Self:
        if not (path := folder / FILENAME).exists():
            return cls(folder)
        remedy = "delete it and the GGUF files beside it, to make them again"
        try:
            stored = read_json(path)
            if stored["format"] != _FORMAT:
                raise UnsupportedError.of("unsupported-format", path, "it is from a newer ggufsmith", remedy)
            entries = {name: _entry(**each) for name, each in stored["entries"].items()}
            return cls(folder, entries, {**stored["documents"]}, stored["calibrated"], set(stored["claimed"]))
        except (FormatError, KeyError, TypeError, AttributeError):
            raise FormatError.of("damaged-file", path, "the record of earlier runs cannot be read", remedy) from None

    def require_own(self, artifacts: Sequence[Artifact]) -> None:
        for path in (path for artifact in artifacts for path in self.paths(artifact)):
            if path.name not in self.claimed and path.exists():
                cause = "no release in this folder made it, and it would be replaced"
                raise GGUFSmithError.of("bad-output", path, cause, "move it away, or name another folder")

    def claim(self, artifacts: Sequence[Artifact]) -> None:
        self.require_own(artifacts)
        self.claimed |= {file.name for artifact in artifacts for file in artifact.files}
        self.save()

    def enter(self, entry: Entry) -> Entry:
        self.entries[entry.artifact.name] = entry
        self.save()
        return entry

    def save(self) -> None:
        entries = {name: asdict(entry) for name, entry in self.entries.items()}
        stored = {"format": _FORMAT, "entries": entries, "documents": self.documents, "calibrated": self.calibrated}
        write_whole(self.folder / FILENAME, json.dumps(stored | {"claimed": sorted(self.claimed)}, indent=1).encode())

    def paths(self, artifact: Artifact) -> list[Path]:
        return [self.folder / file.name for file in artifact.files]

    def stamps(self, artifact: Artifact) -> tuple[int, ...]:
        return tuple(path.stat().st_mtime_ns for path in self.paths(artifact))

    def is_intact(self, entry: Entry) -> bool:
        """Whether the folder holds the bytes that were made. Only a file that was touched since then is read."""
        artifact = entry.artifact
        for path, file, modified in zip(self.paths(artifact), artifact.files, entry.modified, strict=True):
            if not path.is_file() or path.stat().st_size != file.size:
                return False
            if path.stat().st_mtime_ns != modified and sha256_of(path) != file.sha256:
                return False
        self.entries[artifact.name] = replace(entry, modified=self.stamps(artifact))
        return True


def _entry(artifact: dict[str, Any], modified: list[int], **fingerprints: str) -> Entry:
    files = tuple(ReleasedFile(**file) for file in artifact["files"])
    checks = tuple(Check(**check) for check in artifact["checks"])
    evaluation = artifact["evaluation"] and _evaluation(**artifact["evaluation"])
    parts: dict[str, Any] = {"files": files, "checks": checks, "evaluation": evaluation}
    return Entry(Artifact(**artifact | parts), tuple(modified), **fingerprints)


def _evaluation(retrieval: dict[str, Any] | None, warnings: object, **figures: Any) -> Evaluation:
    return Evaluation(**figures, retrieval=Retrieval(**retrieval) if retrieval else None)
