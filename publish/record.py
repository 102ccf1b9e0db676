"""What is known of a release. The card, the Modelfile and the manifest are all written from this."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..run.scores import Evaluation
from ..run.verify.check import Check

Kind: TypeAlias = Literal["model", "projector", "imatrix"]


@dataclass(frozen=True)
class ReleasedFile:
    name: str
    size: int
    sha256: str
    """Empty in a dry run."""


@dataclass(frozen=True)
class Artifact:
    """One type of the model, the projector or the importance matrix, in one file or in shards."""

    kind: Kind
    type: str
    files: tuple[ReleasedFile, ...]
    bits_per_weight: float | None = None
    memory: int | None = None
    """Bytes that llama.cpp needs for a model's weights, cache and working memory, at the release's `context`."""
    evaluation: Evaluation | None = None
    checks: tuple[Check, ...] = ()
    """Those of `verify`, if it ran."""

    @property
    def name(self) -> str:
        """The file to open: the only one, or the first shard."""
        return self.files[0].name

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def failed(self) -> bool:
        """Whether `verify` found it wrong. It is then neither offered nor uploaded."""
        return any(check.status == "fail" for check in self.checks)


@dataclass(frozen=True)
class Making:
    """How the files were made, so that a reader can make them again."""

    command: tuple[str, ...]
    """Its words, unquoted. It names no folder of this machine."""
    version: str
    """Of ggufsmith."""
    calibration: str
    """The texts of error feedback, by name; or empty."""
    importance: str
    """The texts or files that the importance matrix came from, by name; or empty."""
    evaluation: str
    """The texts that the loss was measured on, by name; or empty."""
    source_file: str = ""
    """The name and type of a GGUF that is the source, and so the base that the loss is measured against."""


@dataclass(frozen=True)
class Record:
    artifacts: tuple[Artifact, ...]
    """Models from small to large, then any projector and importance matrix."""
    context: int
    """In tokens, at which `memory` holds."""
    making: Making
    repository: str | None
    """`owner/name` on the Hub, if the files go there."""

    def of(self, kind: Kind) -> list[Artifact]:
        """Those that may be offered."""
        return [artifact for artifact in self.artifacts if artifact.kind == kind and not artifact.failed]
