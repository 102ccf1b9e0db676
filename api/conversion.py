"""From a checkpoint to finished model files."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from .architectures import projectors
from .arguments import Size, checked, listed
from .calibrate.effort import Effort
from .convert.source import Component, Source, TokenizerChoice
from .formats.gguf.naming import file_stem
from .formats.locations import StrPath
from .formats.metadata import Value
from .formats.model import Model
from .jobs import Job, destination_of, recipe_of
from .quant.codec import Search
from .quant.errors import OptionError
from .quant.threads import Progress
from .recipes.by_format import BY_FORMAT
from .recipes.mixes import parse_mix
from .recipes.recipe import Recipe
from .results import Result, with_warnings
from .run.request import Request
from .write.destination import Destination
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
    calibrate: StrPath | Sequence[StrPath] | None = None,
    effort: Effort | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    split_max_size: Size | None = None,
    resume: bool = False,
    threads: int | None = None,
    executor: Executor = "local",
    max_buffer_size: int | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Converts and quantizes a checkpoint (a folder, a file or a Hub name) in one pass.

    `type` is Q4_K_M unless the format has another default. The options from `target_size` to `override_kv`, and those
    from `split_max_size` on, are described at `quantize_model`.

    `as_family` treats a model class that no family knows as one that `list_families` names.

    `lora` is a PEFT adapter to merge into the source. A source that is itself an adapter becomes an adapter file for
    llama.cpp; `base` then replaces the base model that its config names. `mtp` also writes the multi-token
    prediction layers that older llama.cpp builds refuse. `stream` reads a Hub model by range requests.

    `mmproj` also writes the vision or audio projector, as the last output, and `mmproj_only` nothing else.
    It is F16 unless `mmproj_type` says otherwise.

    `calibrate` is one or more text files, or "auto" for the built-in text. `chunks` (32) runs of `context` (512) tokens
    of it pass through the model on `device`. Weights are then rounded with GPTQ-style error feedback. `effort` is
    "full" unless it is "quick", which takes less time and loses more. A dry run gives what calibration would take, as
    the result's `calibration`.
    """
    arguments = dict(locals())
    from .convert.loading import load_checkpoint  # with the tokenizer libraries, which no other command waits for

    if format not in (None, *BY_FORMAT):
        raise OptionError.of(
            "bad-option", "--format", f"unknown format {format!r}", f"choose from {', '.join(BY_FORMAT)}"
        )
    writers = Writers(threads, progress, executor, max_buffer_size)
    recipe = recipe_of(**arguments)
    destination = destination_of(recipe, **arguments)
    request = _calibration(listed(calibrate), effort, chunks, context, device, bool(recipe.pruned_layers))
    components = _components(mmproj or mmproj_type is not None, mmproj_only)
    recipe, projector_recipe = _divided(recipe, components, mmproj_type)
    if mmproj_only and (request or recipe != Recipe(search=search)):
        cause = "the options for types, layers, importance and calibration are for the text model"
        raise OptionError.of("conflicting-options", "--mmproj-only", cause, "use --mmproj-type, or --mmproj for both")
    projector_destination = destination.for_projector(alone=mmproj_only) if "projector" in components else destination
    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    headers_suffice = dry_run and not recipe.size_targets
    stream = stream or headers_suffice
    loaded = load_checkpoint(Source(source, format, choice, lora, base, components, mtp, stream, as_family))

    job = Job([*loaded.inputs, *(request.text.files if request else ())], writers, dry_run)
    with ExitStack() as stack:
        if projector := loaded.components.get("projector"):
            job.add(job.apply(projector_recipe, projector), projector_destination, "projector")
        if text := loaded.components.get("text"):
            application, calibrator = job.apply(recipe, text, calibrated=bool(request)), None
            if request:
                from .calibrate.calibrator import calibrating

                folder = None if dry_run else _scratch_folder(recipe, destination, text)
                calibration = calibrating(loaded, request, effort or "full", search, writers, folder, resume)
                calibrator = stack.enter_context(calibration)
                # Copying the rounded blocks is quick, so a resumed run does all of it again.
                destination = replace(destination, resume=None)
            job.add(application, destination, "text", calibrator)
        outputs = job.finish(destination)
    return Result(outputs, loaded.size, written=not dry_run, calibration=job.calibration)


def _components(with_projector: bool, only_projector: bool) -> tuple[Component, ...]:
    if only_projector:
        return ("projector",)
    return ("text", "projector") if with_projector else ("text",)


def _divided(recipe: Recipe, components: Sequence[Component], projector_type: str | None) -> tuple[Recipe, Recipe]:
    """The text model's recipe, and the projector's. Each gets its own metadata keys."""
    prefix = f"{projectors.ARCHITECTURE}." if "text" in components else ""
    own = {key: value for key, value in recipe.metadata.items() if "projector" in components and key.startswith(prefix)}
    rest = {key: value for key, value in recipe.metadata.items() if key not in own}
    return replace(recipe, metadata=rest), Recipe(
        (parse_mix(projector_type or "F16"),), search=recipe.search, metadata=own
    )


def _scratch_folder(recipe: Recipe, destination: Destination, model: Model) -> Path:
    """On the output's disk, as it is as large. It is named after the first output, so that --resume finds it."""
    labels = [*(mix.name for mix in recipe.mixes), *(target.label for target in recipe.size_targets)]
    label = labels[0] if labels else BY_FORMAT["gguf"].default_type
    return destination.folder / f"{destination.filename or file_stem(model.metadata, label)}.calibration.partial"


def _calibration(
    texts: Sequence[StrPath],
    effort: Effort | None,
    chunks: int | None,
    context: int | None,
    device: str | None,
    prunes: bool,
) -> Request | None:
    if not texts:
        if (effort, chunks, context, device) != (None, None, None, None):
            cause = "--effort, --chunks, --context and --device are for --calibrate"
            raise OptionError.of("conflicting-options", "", cause, "add --calibrate TEXT, or leave them out")
        return None
    if prunes:
        cause = "a calibration needs every layer"
        raise OptionError.of("conflicting-options", "--calibrate", cause, "leave out --prune-layers")
    return Request.of("--calibrate", texts, chunks, context, device)
