"""From a checkpoint to finished model files."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path

from .arguments import Size, checked, listed, size_in_bytes
from .calibrate.budget import candidates, estimate_losses
from .calibrate.request import Request
from .calibrate.scratch import scratch_folder
from .calibrate.sizing import goals_of
from .convert import importance
from .convert.outputs import Outputs
from .convert.pipeline import Executor, Progress, Run, check_destinations, write_files
from .convert.plan import Variant
from .convert.selection import Choice, Recipe
from .convert.targets import ADAPTER, TARGETS, target_of
from .formats.locations import StrPath
from .formats.model import Model
from .quant.codec import Search
from .quant.errors import OptionError, UnsupportedError
from .quant.mixes import Mix, parse_mix
from .results import Result, output_of


@checked
def convert_model(
    source: StrPath,
    output: StrPath | None = None,
    type: str | int | Sequence[str | int] | None = None,
    *,
    format: str | None = None,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    base: StrPath | None = None,
    mtp: bool = False,
    search: Search = "fast",
    threads: int | None = None,
    imatrix: StrPath | Sequence[StrPath] | None = None,
    calibrate: StrPath | Sequence[StrPath] | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    target_size: Size | Sequence[Size] | None = None,
    target_bpw: float | Sequence[float] | None = None,
    stream: bool = False,
    split_max_size: Size | None = None,
    resume: bool = False,
    executor: Executor = "local",
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Converts and quantizes a checkpoint (a folder, a file or a Hub name) in one pass.

    `type` is Q4_K_M unless the format has another default. With several types the source is still read once, and
    `output` is a folder. Files in a folder are named by the GGUF naming convention.

    `lora` is a PEFT adapter to merge into the source. A source that is itself an adapter becomes an adapter file for
    llama.cpp; `base` then replaces the base model that its config names. `mtp` also writes the multi-token
    prediction layers that older llama.cpp builds refuse.

    `calibrate` is one or more text files, of which `chunks` (32) runs of `context` (512) tokens pass through the model
    on `device`, so that rounding errors make up for each other. Each `target_size`, such as "7.5G", and each
    `target_bpw`, in bits per weight, stands in for a type: it is one output, whose tensors get the types that lose
    least within it.

    `stream` reads a Hub model by range requests, without downloading it. `split_max_size` writes shards.
    `resume` goes on from an interrupted call with the same arguments. None of these, nor `threads` or `executor`,
    changes a tensor's bytes.
    """
    # These bring in the tokenizer and model card libraries, which no other command should wait for.
    from .convert.family import TokenizerChoice
    from .convert.loading import load_checkpoint

    run = Run(search, threads, progress, None if calibrate else resume, executor)
    if format not in (None, *TARGETS):
        raise OptionError(f"unknown format {format!r}; choose from {', '.join(TARGETS)}")
    mixes = list(dict.fromkeys(map(parse_mix, listed(type))))
    goals = goals_of(map(size_in_bytes, listed(target_size)), listed(target_bpw))
    split_max_size = None if split_max_size is None else size_in_bytes(split_max_size)
    outputs = Outputs.at(output, split_max_size, several=len(mixes) + len(goals) > 1)
    request = _calibration(listed(calibrate), chunks, context, device, resume)
    matrices = importance.read(imatrix)
    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    headers_suffice = dry_run and not goals
    loaded = load_checkpoint(source, format, choice, lora=lora, base=base, mtp=mtp, stream=stream or headers_suffice)
    model = loaded.model
    if model.format != "gguf" and (goals or request):
        raise UnsupportedError(f"--calibrate and size targets are for GGUF, and this would be a {model.format} file")
    if target_of(model) is ADAPTER and (goals or request):
        raise UnsupportedError("--calibrate and size targets are for whole models; use `convert BASE --lora ADAPTER`")
    inputs = loaded.inputs + [matrix.source for matrix in matrices] + list(request.text.files if request else ())
    weights = importance.match(matrices, model)
    recorded = importance.provenance(matrices, len(weights))

    with ExitStack() as stack:
        calibrator = None
        if request:
            from .calibrate.calibrator import Calibrator

            # Its work is as large as the output, so it goes on the output's disk.
            scratch = stack.enter_context(scratch_folder(None if dry_run else outputs.folder))
            calibrator = Calibrator(loaded, request, scratch, run)
            recorded |= calibrator.provenance
        plain = Variant(replace(model, metadata=model.metadata | recorded), {}, weights)
        if not (mixes or goals):
            mixes = [parse_mix(target_of(model).default_type)]
        variants = {mix.name: _mixed(mix, plain, calibrated=bool(request), dry_run=dry_run) for mix in mixes}
        if goals:
            allowed = candidates(model, weights, calibrated=bool(request))
            for goal in goals:  # before the long measurement
                goal.require_within_reach(plain, allowed, split_max_size)
            options = estimate_losses(model, allowed, calibrator.sensitivities() if calibrator else {}, weights, run)
            variants |= {goal.label: goal.fit(plain, options, split_max_size) for goal in goals}

        plans = {label: outputs.plan(label, variant) for label, variant in variants.items()}
        files = list(chain(*plans.values()))
        if calibrator and not dry_run:
            check_destinations(files, inputs, calibrator.disk_needed(list(variants.values())))
            rounded = zip(variants, calibrator.quantize(list(variants.values())), strict=True)
            files = [file for label, variant in rounded for file in outputs.plan(label, variant)]
        if not dry_run:
            write_files(files, inputs, run)
    written = tuple(starmap(output_of, plans.items()))
    return Result(written, sum(source.size for source in model.sources), written=not dry_run)


def _calibration(
    texts: Sequence[StrPath], chunks: int | None, context: int | None, device: str | None, resume: bool
) -> Request | None:
    if not texts:
        if (chunks, context, device) != (None, None, None):
            raise OptionError("--chunks, --context and --device are for --calibrate")
        return None
    if resume:
        raise OptionError("a calibration cannot be resumed; leave out --resume")
    return Request.of("--calibrate", texts, chunks, context, device)


def _mixed(mix: Mix, base: Variant, *, calibrated: bool, dry_run: bool) -> Variant:
    model, target = base.model, target_of(base.model)
    choices = target.choose_types(model, Recipe(mix, has_imatrix=calibrated or bool(base.importance)))
    choices |= _already_smaller(model, choices)
    if not calibrated:
        choices |= importance.require(model, choices, mix, base.importance, dry_run=dry_run)
    return replace(base, model=replace(model, metadata=model.metadata | target.stamp(mix)), choices=choices)


def _already_smaller(model: Model, choices: dict[str, Choice]) -> dict[str, Choice]:
    """Weights published in a ggml type are kept where the mix would round them again for no saving."""
    return {
        name: Choice(own, f"published as {own}; kept without loss")
        for name, (type, *_) in choices.items()
        if (own := model.tensors[name].type).is_quantized and type.is_quantized
        if own.bits_per_weight <= type.bits_per_weight
    }
