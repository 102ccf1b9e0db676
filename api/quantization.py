"""From one model file to others of different types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .analyze.histogram import count_codes
from .architectures import projectors
from .arguments import Size, checked, with_warnings
from .calibrate.effort import Effort
from .convert.source import Component, Source
from .formats.containers import read_model
from .formats.locations import StrPath
from .formats.metadata import Value
from .formats.model import Model
from .formats.sources import ByteSource, FileSource
from .job_arguments import calibration_of, destination_of, recipe_of
from .jobs import Calibration, write_model
from .quant.codec import Search
from .quant.errors import OptionError, UnsupportedError
from .quant.threads import Progress, Workers
from .recipes.recipe import Recipe
from .results import Output, Result
from .write.destination import Destination
from .write.pipeline import Executor, Writers

if TYPE_CHECKING:
    from .run.request import Request


@with_warnings
@checked
def quantize_model(
    source: StrPath,
    output: StrPath | None = None,
    type: str | int | Sequence[str | int] | None = None,
    *,
    lora: StrPath | None = None,
    target_size: Size | Sequence[Size] | None = None,
    target_bpw: float | Sequence[float] | None = None,
    fit: Size | Sequence[Size] | None = None,
    fit_context: int | None = None,
    like: StrPath | None = None,
    search: Search = "fast",
    imatrix: StrPath | Sequence[StrPath] | None = None,
    include_weights: str | Sequence[str] = (),
    exclude_weights: str | Sequence[str] = (),
    pure: bool = False,
    leave_output_tensor: bool = False,
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    tensor_types: Mapping[str, str] | None = None,
    tensor_type_file: StrPath | Sequence[StrPath] = (),
    prune_layers: int | Collection[int] = (),
    override_kv: Mapping[str, Value] | None = None,
    quantized_by: str | None = None,
    calibrate: StrPath | Sequence[StrPath] | None = None,
    effort: Effort | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    allow_requantize: bool = False,
    keep_split: bool = False,
    split_max_size: Size | None = None,
    resume: bool = False,
    threads: int | None = None,
    executor: Executor = "local",
    max_buffer_size: int | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Quantizes a model file of any architecture, and keeps its metadata. It takes llama-quantize's options.

    `type` is a mix's name or number, or "COPY". Each `target_size`, such as "7.5G", and each `target_bpw`, in bits per
    weight, stands in for a type: it is one output, whose tensors get the types that lose least within it. With several
    outputs the source is still read once, and `output` is a folder, in which files get their conventional names.
    With no `output`, a file is `ggml-model-TYPE.gguf` beside the source.

    Each `fit` is such an output too: the best that llama.cpp runs in that much memory, with `fit_context` (4096) tokens
    of context. So is `like`, a GGUF whose tensors' types are taken.

    A tensor that already has its type is copied. One that is quantized gets another only with `allow_requantize`.
    `lora` is a PEFT adapter to merge. `quantized_by` is a name to record as `general.quantized_by`.

    `calibrate` is one or more text files, or "auto" for the built-in text. `chunks` (32) runs of `context` (512) tokens
    of it pass through the model on `device`. Weights are then rounded with GPTQ-style error feedback. `effort` is
    "full" unless it is "quick", which takes less time and loses more. A dry run gives what calibration would take, as
    the result's `calibration`.

    `tensor_types` maps regular expressions to types, and the first that is found in a tensor's name decides; those in
    a `tensor_type_file` come after them. Several importance matrices are merged.

    `split_max_size` writes shards. `resume` goes on from an interrupted call with the same arguments.
    `max_buffer_size` is in MiB. None of these, nor `threads` or `executor`, changes a tensor's bytes.
    """
    arguments = dict(locals())
    writers = Writers(threads, progress, executor, max_buffer_size)
    recipe = recipe_of(**arguments)
    if not recipe.names_an_output:
        raise OptionError.of("bad-option", "type", "none is given", "name one, such as Q4_K_M, or a size target")
    destination, run = destination_of(recipe, **arguments), calibration_of(recipe, **arguments)
    if output is None:
        folder = Path(source).parent if Path(source).is_file() else Path()
        destination = replace(destination, folder=folder, stem="ggml-model")
    return quantize_file(Source(source, lora=lora), recipe, destination, writers, run, dry_run=dry_run)


def quantize_file(
    source: Source,
    recipe: Recipe,
    destination: Destination,
    writers: Writers,
    run: "tuple[Request, Effort] | None",
    *,
    dry_run: bool,
) -> Result:
    """What `quantize` and `convert` both do with a model file."""
    original = source.read_file()
    write = partial(write_model, destination=destination, writers=writers, original=original, dry_run=dry_run)
    if run or source != Source(source.location, source.format and original.format, stream=source.stream):
        if run or source.lora is not None:
            _require_replaceable(original, "--calibrate" if run else "--lora", destination)
        from .convert.loading import load_checkpoint  # with the families, which plain quantizing does not wait for

        loaded = load_checkpoint(source)
        return write(loaded, recipe, None, calibration=Calibration(loaded, *run) if run else None)

    component: Component = "projector" if original.architecture == projectors.ARCHITECTURE else "text"
    opened = _File({component: original}, original.sources, sum(shard.size for shard in original.sources))
    result = write(opened, recipe, recipe)
    if original.format == "rwkv.cpp" and not dry_run:
        return replace(result, outputs=tuple(_with_histogram(output, writers) for output in result.outputs))
    return result


class _File(NamedTuple):
    components: Mapping[Component, Model]
    inputs: Sequence[ByteSource]
    size: int


def _require_replaceable(model: Model, flag: str, destination: Destination) -> None:
    """For an option that replaces the file's tensors with computed ones."""
    if model.format != "gguf":
        cause = f"it is for GGUF, and this is a {model.format} file"
        raise UnsupportedError.of("option-not-applicable", flag, cause, "leave it out")
    if destination.keep_split:
        cause = f"it and {flag} cannot be used together"
        raise OptionError.of("conflicting-options", "--keep-split", cause, "use --split-max-size")


def _with_histogram(output: Output, workers: Workers) -> Output:
    return replace(output, histogram=count_codes(read_model(FileSource.open(output.path)), workers))
