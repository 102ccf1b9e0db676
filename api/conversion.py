"""From a checkpoint to finished model files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .convert import importance
from .convert.pipeline import Executor, Progress, Run, write_files
from .convert.plan import Variant
from .convert.selection import Choice, Recipe
from .convert.targets import TARGETS
from .formats import imatrix as imatrix_files
from .formats.containers import CONTAINERS
from .formats.locations import StrPath, open_file
from .formats.model import Model
from .formats.sources import ByteSource
from .quant.codec import Search
from .quant.errors import OptionError
from .quant.mixes import parse_mix
from .results import Result, output_of


def convert_model(
    source: StrPath,
    output: StrPath | None = None,
    type: str | Sequence[str] | None = None,
    *,
    format: str | None = None,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    base: StrPath | None = None,
    search: Search = "fast",
    threads: int | None = None,
    imatrix: StrPath | None = None,
    stream: bool = False,
    split_max_size: int | None = None,
    resume: bool = False,
    executor: Executor = "local",
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Converts and quantizes a checkpoint (a folder, a file or a Hub name) in one pass.

    `type` is Q4_K_M unless the format has another default. With several types the source is still read once, and
    `output` is a folder. Files in a folder are named by the GGUF naming convention.

    `lora` is a PEFT adapter to merge into the source. A source that is itself an adapter becomes an adapter file for
    llama.cpp; `base` then replaces the base model that its config names.

    `stream` reads a Hub model by range requests, without downloading it. `split_max_size`, in bytes, writes shards.
    `resume` goes on from an interrupted call with the same arguments. None of these, nor `threads` or `executor`,
    changes a tensor's bytes.
    """
    # These bring in the tokenizer and model card libraries, which no other command should wait for.
    from .convert.card import file_stem
    from .convert.family import TokenizerChoice
    from .convert.loading import load_checkpoint

    run = Run(search, threads, progress, resume, executor)
    if format not in (None, *TARGETS):
        raise OptionError(f"unknown format {format!r}; choose from {', '.join(TARGETS)}")
    mixes = list(dict.fromkeys(map(parse_mix, [type] if isinstance(type, str) else type or ())))
    folder = _output_folder(output, several=len(mixes) > 1)
    matrix = None if imatrix is None else imatrix_files.read(open_file(imatrix))
    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    model, companions = load_checkpoint(source, format, choice, lora=lora, base=base, stream=stream or dry_run)

    target = TARGETS[model.format]
    weights = importance.match(matrix, model) if matrix else {}
    metadata = model.metadata | (importance.provenance(matrix, len(weights)) if matrix else {})
    plans = {}
    for mix in mixes or [parse_mix(target.default_type)]:
        choices = target.choose_types(model, Recipe(mix, has_imatrix=bool(weights)))
        choices |= _already_smaller(model, choices)
        importance.require(model, choices, mix, weights, dry_run=dry_run)
        name = file_stem(metadata, mix.name) + CONTAINERS[model.format].suffix
        variant = Variant(replace(model, metadata=metadata | target.stamp(mix)), choices, weights)
        plans[mix.name] = variant.plan(folder / name if folder else Path(output or ""), max_size=split_max_size)

    if not dry_run:
        inputs: list[ByteSource] = [*model.sources, *companions, *([matrix.source] if matrix else [])]
        write_files([file for files in plans.values() for file in files], inputs, run)
    outputs = tuple(output_of(label, files) for label, files in plans.items())
    return Result(outputs, sum(source.size for source in model.sources), written=not dry_run)


def _output_folder(output: StrPath | None, *, several: bool) -> Path | None:
    """The folder in which files get conventional names, or None if `output` is itself the file."""
    if output is None:
        return Path()
    if Path(output).is_dir() or os.fspath(output).endswith(("/", os.sep)):
        return Path(output)
    if several and (Path(output).exists() or Path(output).suffix in (".gguf", ".bin")):
        raise OptionError(f"{output}: with several types, the output must be a folder")
    return Path(output) if several else None


def _already_smaller(model: Model, choices: dict[str, Choice]) -> dict[str, Choice]:
    """Weights published in a ggml type are kept where the mix would round them again for no saving."""
    return {
        name: Choice(own, f"published as {own}; kept without loss")
        for name, (type, *_) in choices.items()
        if (own := model.tensors[name].type).is_quantized and type.is_quantized
        if own.bits_per_weight <= type.bits_per_weight
    }
