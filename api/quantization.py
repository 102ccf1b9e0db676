"""From one model file to others of different types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .analyze.histogram import count_codes
from .architectures import projectors
from .arguments import Size, checked
from .convert.source import Source
from .formats.containers import read_model
from .formats.locations import StrPath
from .formats.metadata import Value
from .formats.sources import FileSource
from .jobs import Job, destination_of, recipe_of
from .quant.codec import Search
from .quant.errors import GGUFSmithError, OptionError
from .quant.threads import Progress, Workers
from .results import Output, Result, with_warnings
from .write.pipeline import Executor, Writers


@with_warnings
@checked
def quantize_model(
    source: StrPath,
    output: StrPath | None = None,
    type: str | int | Sequence[str | int] | None = None,
    *,
    target_size: Size | Sequence[Size] | None = None,
    target_bpw: float | Sequence[float] | None = None,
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

    `tensor_types` maps regular expressions to types, and the first that is found in a tensor's name decides; those in
    a `tensor_type_file` come after them. Several importance matrices are merged.

    `split_max_size` writes shards. `resume` goes on from an interrupted call with the same arguments.
    `max_buffer_size` is in MiB. None of these, nor `threads` or `executor`, changes a tensor's bytes.
    """
    arguments = dict(locals())
    writers = Writers(threads, progress, executor, max_buffer_size)
    recipe = replace(recipe_of(**arguments), requantize="always" if allow_requantize else "never")
    if not (recipe.mixes or recipe.size_targets or recipe.copy):
        raise OptionError.of("bad-option", "type", "none is given", "name one, such as Q4_K_M, or a size target")
    destination = destination_of(recipe, **arguments)
    model = Source(source).read_file()
    if output is None:
        first = model.sources[0]
        folder = Path(first.name).parent if isinstance(first, FileSource) else Path()
        destination = replace(destination, folder=folder, stem="ggml-model")
    if is_projector := model.architecture == projectors.ARCHITECTURE:
        destination = destination.for_projector(alone=True)

    job = Job(list(model.sources), writers, dry_run)
    job.add(job.apply(recipe, model, converted=False), destination, "projector" if is_projector else "text")
    if output is None:
        _refuse_replacing_other_component(job.outputs, is_projector)
    outputs = job.finish(destination)
    if model.format == "rwkv.cpp" and not dry_run:
        outputs = tuple(_with_histogram(output, writers) for output in outputs)
    return Result(outputs, sum(file.size for file in model.sources), written=not dry_run)


def _refuse_replacing_other_component(outputs: Sequence[Output], is_projector: bool) -> None:
    """A model and its projector share a folder, and llama-quantize's default name is the same for both."""
    for path in (output.path for output in outputs if output.path.is_file()):
        try:
            older = read_model(FileSource.open(path))
        except (GGUFSmithError, OSError):
            continue
        if (older.architecture == projectors.ARCHITECTURE) != is_projector:
            cause = f"it holds a {'text model' if is_projector else 'projector'}, which would be lost"
            raise GGUFSmithError.of("bad-output", path, cause, "name an output")


def _with_histogram(output: Output, workers: Workers) -> Output:
    return replace(output, histogram=count_codes(read_model(FileSource.open(output.path)), workers))
