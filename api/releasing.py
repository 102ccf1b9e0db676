"""From a model's name to a folder, or a repository on the Hub, that people can download from and trust."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .arguments import Size, checked, with_warnings
from .calibrate.effort import CalibrationCost, Effort
from .formats.locations import StrPath
from .formats.metadata import Value
from .publish.record import Artifact
from .quant.codec import Search
from .quant.errors import Notice
from .quant.threads import Progress
from .write.pipeline import Executor


@dataclass(frozen=True)
class Release:
    folder: Path
    artifacts: tuple[Artifact, ...]
    """Models from small to large, then any projector and importance matrix."""
    made: tuple[str, ...]
    """The names of those that this call made, or in a dry run would make. The others were up to date."""
    documents: tuple[str, ...]
    """The names of the card, the Modelfile and the like."""
    repository: str | None
    written: bool
    calibration: CalibrationCost | None = field(default=None, compare=False)
    """From a dry run with `calibrate`."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)

    @property
    def ok(self) -> bool:
        """Whether no file failed verification."""
        return not any(artifact.failed for artifact in self.artifacts)


@with_warnings
@checked
def release_model(
    source: StrPath,
    output: StrPath,
    type: str | int | Sequence[str | int] | None = None,
    *,
    as_family: str | None = None,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    base: StrPath | None = None,
    mtp: bool = False,
    stream: bool = False,
    search: Search = "fast",
    imatrix: StrPath | None = None,
    no_imatrix: bool = False,
    calibrate: StrPath | Sequence[StrPath] | None = None,
    effort: Effort | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    text: StrPath | Sequence[StrPath] | None = None,
    no_measure: bool = False,
    llama_cpp: StrPath | None = None,
    no_verify: bool = False,
    override_kv: Mapping[str, Value] | None = None,
    quantized_by: str | None = None,
    split_max_size: Size | None = None,
    upload: str | None = None,
    public: bool = False,
    max_disk: Size | None = None,
    threads: int | None = None,
    executor: Executor = "local",
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Release:
    """Fills the folder `output` with a ladder of types, any projector, a model card, a Modelfile and checksums.

    `source` is a checkpoint or a GGUF. With no `type`, there are eight, from IQ3_M to Q8_0. They use an importance
    matrix: `imatrix`, or else one that is measured on the built-in text, unless `calibrate` or `no_imatrix` is given.
    Each file's loss is measured on `text`, as by `evaluate_model`, and each is verified in the llama.cpp whose programs
    are in `llama_cpp` or on PATH. What cannot be done for want of torch or llama.cpp is left out, with a warning.

    A later call does only what is missing or out of date. `upload` is a repository on the Hub, which is private unless
    `public`. With `max_disk`, the folder holds no more than that: models are made, uploaded and deleted in waves.
    A file that fails verification is not uploaded, and the result is then not `ok`.

    The other options are those of `convert_model`.
    """
    arguments = dict(locals())
    from .release_run import run_release  # with the tokenizer libraries, which `--help` should not wait for

    return run_release(arguments)
