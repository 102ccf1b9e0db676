"""Measures what each file of a release has lost, and verifies it in llama.cpp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from .convert.source import Source
from .formats.containers import read_model
from .formats.locations import StrPath
from .formats.sources import FileSource, is_local
from .measuring import Reference
from .publish.ledger import Entry
from .publish.record import Artifact
from .quant.errors import UnsupportedError, collecting_warnings, note
from .release_making import Maker
from .run.built_in import EVALUATION
from .run.request import Request, lacking_libraries, text_file
from .run.verify.check import Check
from .run.verify.runtime import find_program
from .verifying import verify_model
from .write.journal import fingerprint

INSTALL_TORCH = 'run `pip install ".[torch]"` in the source folder, and then this command again'


@dataclass
class Scale:
    """The loss of each file. The base model is run once, for the first of them."""

    folder: Path
    text: str
    """As the card names it."""
    fingerprint: str
    reference: Reference | None
    """None if nothing is to be measured."""

    @classmethod
    def of(cls, maker: Maker, texts: Sequence[StrPath], device: str | None, *, wanted: bool) -> Self:
        files = list(map(text_file, texts))
        names = ", ".join(file.filename if file else EVALUATION.name for file in files or [None])
        scale = cls(maker.folder, names, fingerprint(files or [None]), None)
        if wanted and (lacking := lacking_libraries()):
            note("left-out", "", f"no loss is measured, as that needs {' and '.join(lacking)} or later", INSTALL_TORCH)
        elif wanted:
            request = Request.of("measuring", texts or None, None, None, device, EVALUATION)
            scale.reference = Reference(maker.loaded, request, maker.writers.report)
        return scale

    def is_due(self, entry: Entry) -> bool:
        return bool(self.reference) and entry.artifact.kind == "model" and entry.measured != self.fingerprint

    def measured(self, entry: Entry) -> Entry:
        if self.reference and self.is_due(entry):
            try:
                with collecting_warnings() as notices:
                    model = read_model(FileSource.open(self.folder / entry.artifact.name))
                    self.reference.require_fit(model)
                    found = self.reference.evaluate(model)
                if any(notice.code == "wrong-base" for notice in notices):
                    raise UnsupportedError.of("wrong-base", "--override-kv", "the files compute with other settings")
                return replace(entry, artifact=replace(entry.artifact, evaluation=found), measured=self.fingerprint)
            except UnsupportedError as error:
                note("left-out", error.notice.subject, f"no loss is measured: {error.notice.cause}")
                self.reference = None
        return entry

    def shown(self, entry: Entry) -> Artifact:
        """A figure from another text does not belong beside the others."""
        return entry.artifact if entry.measured == self.fingerprint else replace(entry.artifact, evaluation=None)


@dataclass(frozen=True)
class Verifier:
    folder: Path
    fingerprint: str = ""
    """Empty if nothing is to be verified."""
    verify: Callable[[Path, Path | None], tuple[Check, ...]] = field(default=lambda *_: ())

    @classmethod
    def of(cls, maker: Maker, source: Source, llama_cpp: StrPath | None, *, streams: bool) -> Self:
        server = find_program("llama-server", None if llama_cpp is None else Path(llama_cpp))
        if server is None and llama_cpp is not None:
            cause = f"there is no llama-server in {llama_cpp}"
            raise UnsupportedError.of("missing-dependency", "--llama-cpp", cause, "give the folder of its programs")
        if maker.original or any((source.lora, source.base, source.tokenizer.path)):
            note("left-out", "", "no file is verified, as that needs one checkpoint that is the whole model")
            return cls(maker.folder)
        if streams and not all(map(is_local, maker.loaded.inputs)):
            note("left-out", "--stream", "no file is verified, as that would download the source")
            return cls(maker.folder)
        if server is None:
            remedy = "give the folder of llama.cpp's programs with --llama-cpp"
            note("left-out", "", "no file is verified, as there is no llama-server on PATH", remedy)
            return cls(maker.folder)

        def verify(model: Path, projector: Path | None) -> tuple[Check, ...]:
            report = maker.writers.report
            return verify_model(model, source.location, mmproj=projector, llama_cpp=llama_cpp, progress=report).checks

        return cls(maker.folder, fingerprint(FileSource.open(server), lacking_libraries()), verify)

    def is_due(self, entry: Entry) -> bool:
        """A failure is tried again, as its cause may have been llama.cpp's or the machine's."""
        is_current = entry.verified == self.fingerprint and not entry.artifact.failed
        return bool(self.fingerprint) and entry.artifact.kind != "imatrix" and not is_current

    def verified(self, model: Entry, projector: Entry | None) -> list[Entry]:
        """llama.cpp runs a projector only beside a model."""
        beside = self.folder / projector.artifact.name if projector else None
        checks = self.verify(self.folder / model.artifact.name, beside)
        entries = [self._with(model, [check for check in checks if check.name != "projector"])]
        if projector:
            entries.append(self._with(projector, [check for check in checks if check.name == "projector"]))
        return entries

    def _with(self, entry: Entry, checks: Sequence[Check]) -> Entry:
        return replace(entry, artifact=replace(entry.artifact, checks=tuple(checks)), verified=self.fingerprint)
