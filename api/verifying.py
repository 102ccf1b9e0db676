"""Whether a GGUF file, run by llama.cpp, behaves as its checkpoint does in transformers."""

from dataclasses import dataclass, field
from pathlib import Path

from .arguments import checked, with_warnings
from .formats.containers import read_model
from .formats.locations import StrPath
from .formats.model import Model
from .formats.sources import FileSource
from .quant.errors import FormatError, Notice
from .quant.threads import Progress, Workers
from .run.verify.check import Check

_NOT_MODELS = {
    "mmproj": ("a projector", "give the text model as FILE, and this with --mmproj"),
    "adapter": ("a LoRA adapter", "verify a model that it has been merged into"),
    "imatrix": ("an importance matrix", "give a model"),
}


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...]
    """`tokens`, `template`, `stop`, `outputs` and `projector`, in that order."""
    ok: bool
    """Whether no check failed, `outputs` ran, and so did `projector` if one was given."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)


@with_warnings
@checked
def verify_model(
    path: StrPath,
    base: StrPath,
    *,
    mmproj: StrPath | None = None,
    llama_cpp: StrPath | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Compares a GGUF file from any converter with `base`, the checkpoint that it was made from.

    `llama_cpp` is the folder that holds llama-server; without it, PATH is searched. `mmproj` is the model's projector.
    A check that cannot run, for want of llama.cpp or torch, is skipped with its reason.
    """
    # These are slow to import, and `--help` should not wait for them.
    from .convert.decoding.checkpoint import DecodedCheckpoint
    from .run.verify.checks import run_checks
    from .run.verify.runtime import Runtime
    from .run.verify.source import Source

    model, projector = _read_gguf(path), None if mmproj is None else _read_gguf(mmproj)
    kind = "mmproj" if model.architecture == "clip" else str(model.metadata.get("general.type"))
    if kind in _NOT_MODELS:
        raise FormatError.of("wrong-format", path, f"this is {_NOT_MODELS[kind][0]}", _NOT_MODELS[kind][1])
    source = Source.of(DecodedCheckpoint.open(base))
    runtime = Runtime(model, None if llama_cpp is None else Path(llama_cpp))
    checks = tuple(run_checks(runtime, source, projector, Workers(progress=progress).report))
    needed = {"outputs"} if projector is None else {"outputs", "projector"}
    ok = all(check.status == "pass" if check.name in needed else check.status != "fail" for check in checks)
    return Verification(checks, ok)


def _read_gguf(path: StrPath) -> Model:
    if (model := read_model(FileSource.open(path))).format != "gguf":
        raise FormatError.of("wrong-format", path, f"this is a {model.format} file", "llama.cpp runs only GGUF")
    return model
