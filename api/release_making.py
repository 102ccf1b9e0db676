"""Makes the files of a release from a source that is opened once, and says what each would be made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from .analyze import memory
from .convert.loading import Loaded
from .formats.containers import read_model
from .formats.metadata import Metadata
from .formats.model import Model
from .formats.output import check_destination
from .formats.sources import FileSource
from .jobs import Calibration, write_model
from .publish.manifest import sha256_of
from .publish.record import Artifact, Kind, ReleasedFile
from .quant.errors import GGUFSmithError, ignoring_warnings, note
from .quant.threads import on_threads
from .quant.types import TensorType
from .recipes.mixes import needs_imatrix, parse_mix
from .recipes.recipe import ImatrixChoice, Recipe
from .results import Output, Result
from .write.destination import Destination
from .write.journal import fingerprint
from .write.pipeline import Writers


@dataclass(frozen=True)
class Maker:
    loaded: Loaded
    recipe: Recipe
    """Its mixes are replaced by those of each wave."""
    projector_recipe: Recipe
    destination: Destination
    writers: Writers
    calibration: Calibration | None
    is_pinned: bool
    """Whether the source's metadata names a commit on the Hub that decides every weight."""
    matrix: Artifact | None = None

    @property
    def folder(self) -> Path:
        return self.destination.folder

    @property
    def original(self) -> Model | None:
        return self.loaded.original

    @property
    def metadata(self) -> Metadata:
        return self.loaded.model.metadata | dict(self.recipe.metadata)

    @cached_property
    def context(self) -> int:
        return memory.usual_context(self.loaded.model)

    def using(self, matrix: Artifact) -> Self:
        recipe = replace(self.recipe, imatrix=ImatrixChoice((self.folder / matrix.name,)))
        return replace(self, recipe=recipe, matrix=matrix)

    def plan(self, types: Sequence[str]) -> Result:
        """A dry run of the types, and of any projector. Writing them gives the warnings."""
        with ignoring_warnings():
            return self._write(types, projector=True, dry_run=True)

    def scratch(self, wave: Sequence[Artifact]) -> int:
        cost = self.plan(_types(wave)).calibration if self.calibration else None
        return cost.scratch if cost else 0

    def make(self, wave: Sequence[Artifact]) -> list[Artifact]:
        """In one pass over the source, which goes on from an interrupted one."""
        types, projector = _types(wave), any(each.kind == "projector" for each in wave)
        try:
            result = self._write(types, projector=projector, resume=True)
        except GGUFSmithError as error:
            if error.notice.code != "cannot-resume":
                raise
            note("cannot-resume", error.notice.subject, f"{error.notice.cause}, so the work starts again")
            result = self._write(types, projector=projector)
        return self.described(list(map(artifact_of, result.outputs)))

    def described(self, artifacts: Sequence[Artifact]) -> list[Artifact]:
        """With what only finished files tell. Each is read once, for the sums, the manifest and the upload."""
        files, hashed = [file for artifact in artifacts for file in artifact.files], dict[ReleasedFile, ReleasedFile]()
        digests = on_threads(sha256_of, [self.folder / file.name for file in files], self.writers.count)
        for file, digest in zip(files, digests, strict=True):
            hashed[file] = replace(file, sha256=digest)
            self.writers.report("Hashing", len(hashed), len(files))
        return [replace(a, files=tuple(hashed[f] for f in a.files), memory=self._memory(a)) for a in artifacts]

    def require_unused(self, paths: Sequence[Path]) -> None:
        """Refuses paths that are the source's own."""
        inputs = [source.path for source in self.loaded.inputs if isinstance(source, FileSource)]
        for path in paths:
            check_destination(path, inputs)

    def fingerprint(self, kind: Kind, type: str) -> str:
        """Of all that decides an artifact's bytes."""
        if kind == "projector":
            return fingerprint(self._identity(self.loaded.components["projector"]), self.projector_recipe)
        calibration = self.calibration and (self.calibration.request.text, self.calibration.effort)
        settings = self.recipe.search, self.recipe.metadata, self.destination.shard_size
        return fingerprint(self.source_fingerprint, type, settings, calibration, self.matrix and self.matrix.files)

    @cached_property
    def source_fingerprint(self) -> str:
        return fingerprint(self._identity(self.loaded.model))

    def _identity(self, model: Model) -> object:
        """Lazy tensors name their files and versions. A commit is the same whether it is streamed or downloaded."""
        return model.metadata, list(model.tensors) if self.is_pinned else model.tensors

    def _memory(self, artifact: Artifact) -> int | None:
        if artifact.kind != "model":
            return None
        model = read_model(FileSource.open(self.folder / artifact.name))
        estimate = memory.estimate(model, self.context)
        return None if estimate.guessed else estimate.needed

    def _write(self, types: Sequence[str], *, projector: bool, dry_run: bool = False, resume: bool = False) -> Result:
        recipe = replace(self.recipe, mixes=tuple(map(parse_mix, types))) if types else None
        recipes = recipe, self.projector_recipe if projector else None
        destination = replace(self.destination, resume=resume)
        if not recipe:
            destination = replace(destination, shard_size=None)
        return write_model(
            self.loaded, *recipes, destination, self.writers, self.calibration, original=self.original, dry_run=dry_run
        )


def artifact_of(output: Output) -> Artifact:
    files = tuple(ReleasedFile(path.name, size, "") for path, size in zip(output.paths, output.sizes, strict=True))
    return Artifact("model" if output.component == "text" else "projector", output.type, files, output.bits_per_weight)


def wants_importance(output: Output) -> bool:
    rounded = {TensorType[tensor.type] for tensor in output.tensors if tensor.type != tensor.source_type}
    return any(needs_imatrix(type, output.type) for type in rounded)


def _types(wave: Sequence[Artifact]) -> list[str]:
    return [artifact.type for artifact in wave if artifact.kind == "model"]
