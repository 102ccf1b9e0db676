"""The importance matrix of a release: the user's own, or one that is measured on the built-in text."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .formats import imatrix
from .formats.gguf.naming import file_stem
from .formats.locations import StrPath, open_file
from .formats.output import write_whole
from .formats.sources import FileSource
from .measuring import write_imatrix
from .publish.record import Artifact, ReleasedFile
from .quant.errors import warn
from .release_making import Maker
from .run.built_in import CALIBRATION
from .run.request import Request
from .write.journal import fingerprint


@dataclass(frozen=True)
class Importance:
    maker: Maker
    given: StrPath | None
    chunks: int | None
    context: int | None
    device: str | None

    @cached_property
    def _matrix(self) -> imatrix.Imatrix | None:
        return None if self.given is None else imatrix.read(open_file(self.given))

    @property
    def name(self) -> str:
        is_legacy = self._matrix and self._matrix.chunk_size is None
        return file_stem(self.maker.metadata, "imatrix") + (".dat" if is_legacy else ".gguf")

    @property
    def origin(self) -> str:
        """As the card names it."""
        return CALIBRATION.name if self._matrix is None else Path(self._matrix.dataset).name or "a text of its maker's"

    @property
    def fingerprint(self) -> str:
        if self._matrix:
            return fingerprint(self._matrix.source)
        return fingerprint(self.maker.source_fingerprint, self.chunks, self.context)

    @property
    def is_in_place(self) -> bool:
        """Whether the given matrix is the release's own file."""
        source, path = self._matrix and self._matrix.source, self.maker.folder / self.name
        return isinstance(source, FileSource) and path.exists() and path.samefile(source.path)

    def planned(self) -> Artifact:
        """A matrix that is still to be measured has no size yet."""
        size = self._matrix.source.size if self._matrix else 0
        return Artifact("imatrix", "imatrix", (ReleasedFile(self.name, size, ""),))

    def make(self) -> Artifact:
        maker, path = self.maker, self.maker.folder / self.name
        if self._matrix is None:
            request = Request.of("an importance matrix", None, self.chunks, self.context, self.device)
            write_imatrix(maker.loaded, request, path, maker.writers.report)
        elif not self.is_in_place:
            maker.require_unused([path])
            write_whole(path, self._matrix.source.read(0, self._matrix.source.size).tobytes())
        if self._matrix and Path(self._matrix.dataset).is_absolute():
            cause = f"it is published as it is, and names the path of its text, {self._matrix.dataset:.200}"
            warn("bad-metadata", path, cause, "to keep that private, measure it with a relative path")
        file = ReleasedFile(self.name, path.stat().st_size, "")
        return maker.described([Artifact("imatrix", "imatrix", (file,))])[0]
