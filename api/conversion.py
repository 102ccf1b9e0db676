"""From a checkpoint to finished model files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .arguments import Size, checked, with_warnings
from .calibrate.effort import Effort
from .convert.source import Component, Source, TokenizerChoice
from .formats.locations import StrPath
from .formats.metadata import Value
from .job_arguments import calibration_of, destination_of, divided, recipe_of
from .jobs import Calibration, write_model
from .quant.codec import Search
from .quant.errors import OptionError, UnsupportedError
from .quant.threads import Progress
from .quantization import quantize_file
from .recipes.by_format import BY_FORMAT
from .recipes.recipe import Recipe
from .results import Result
from .write.pipeline import Executor, Writers


@with_warnings
@checked
def convert_model(
    source: StrPath,
    output: StrPath | None = None,
    type: str | int | Sequence[str | int] | None = None,
    *,
    format: str | None = None,
    as_family: str | None = None,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    base: StrPath | None = None,
    mtp: bool = False,
    mmproj: bool = False,
    mmproj_only: bool = False,
    mmproj_type: str | None = None,
    stream: bool = False,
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
    """Converts and quantizes a checkpoint (a folder, a file or a Hub name) in one pass.

    `type` is Q4_K_M unless the format has another default. The options from `target_size` on are described at
    `quantize_model`. A source that is a GGUF is treated as it is there; `allow_requantize` concerns no other.

    `as_family` treats a model class that no family knows as one that `list_families` names.

    `lora` is a PEFT adapter to merge into the source. A source that is itself an adapter becomes an adapter file for
    llama.cpp; `base` then replaces the base model that its config names. For a fine-tune, `base` supplies the vision
    tower, MTP layers or tokenizer that it lost. `mtp` also writes the multi-token prediction (MTP) layers that older
    llama.cpp builds refuse. `stream` reads a Hub model by range requests.

    `mmproj` also writes the vision or audio projector, as the last output, and `mmproj_only` nothing else.
    It is F16 unless `mmproj_type` says otherwise.
    """
    arguments = dict(locals())
    if format not in (None, *BY_FORMAT):
        raise OptionError.of(
            "bad-option", "--format", f"unknown format {format!r}", f"choose from {', '.join(BY_FORMAT)}"
        )
    writers = Writers(threads, progress, executor, max_buffer_size)
    recipe = recipe_of(**arguments)
    destination, run = destination_of(recipe, **arguments), calibration_of(recipe, **arguments)
    components = _components(mmproj or mmproj_type is not None, mmproj_only)
    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    given = Source(source, format, choice, lora, base, components, mtp, stream, as_family)
    if given.is_model_file():
        return quantize_file(given, recipe, destination, writers, run, dry_run=dry_run)

    if keep_split:
        cause = "it is for a GGUF in shards, and this is a checkpoint"
        raise UnsupportedError.of("option-not-applicable", "--keep-split", cause, "use --split-max-size")
    recipe, projector_recipe = divided(recipe, components, mmproj_type)
    if mmproj_only and (run or recipe != Recipe(search=search, allow_requantize=allow_requantize)):
        cause = "the options for types, layers, importance and calibration are for the text model"
        raise OptionError.of("conflicting-options", "--mmproj-only", cause, "use --mmproj-type, or --mmproj for both")
    from .convert.loading import load_checkpoint  # with the tokenizer libraries, which no other command waits for

    headers_suffice = dry_run and not recipe.size_targets
    loaded = load_checkpoint(replace(given, stream=stream or headers_suffice))
    calibration = Calibration(loaded, *run) if run else None
    return write_model(
        loaded, recipe, projector_recipe, destination, writers, calibration, original=None, dry_run=dry_run
    )


def _components(with_projector: bool, only_projector: bool) -> tuple[Component, ...]:
    if only_projector:
        return ("projector",)
    return ("text", "projector") if with_projector else ("text",)
