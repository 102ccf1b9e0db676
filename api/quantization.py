"""From one model file to another of a different type."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .convert import importance, pruning
from .convert.histogram import count_codes
from .convert.pipeline import Progress, Run, write_files
from .convert.plan import Variant
from .convert.selection import Choice, Recipe
from .convert.targets import TARGETS
from .formats.containers import CONTAINERS, read_model
from .formats.locations import StrPath, open_file
from .formats.model import Model
from .formats.sources import FileSource
from .formats.tensors import Stored
from .quant.codec import Search
from .quant.errors import OptionError, UnsupportedError, warn
from .quant.mixes import parse_mix
from .quant.roles import file_order
from .quant.types import TensorType
from .results import Result, output_of


def quantize_model(
    source: StrPath,
    output: StrPath | None,
    type: str | int,
    *,
    search: Search = "fast",
    threads: int | None = None,
    imatrix: StrPath | Sequence[StrPath] | None = None,
    include_weights: Sequence[str] = (),
    exclude_weights: Sequence[str] = (),
    pure: bool = False,
    allow_requantize: bool = False,
    leave_output_tensor: bool = False,
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    tensor_types: Mapping[str, str] | None = None,
    prune_layers: Collection[int] = (),
    override_kv: Mapping[str, str | bool | int | float] | None = None,
    keep_split: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Quantizes a model file of any architecture, and keeps its metadata. The options are llama-quantize's.

    `type` is a mix's name or number, or "COPY". `tensor_types` maps regular expressions to types, and the first that
    is found in a tensor's name decides. With no `output`, the file is `ggml-model-TYPE.gguf` beside the source.
    """
    run = Run(search, threads, progress)
    recipe = None
    if str(type).upper() != "COPY":
        recipe = Recipe(
            parse_mix(type),
            pure=pure,
            leave_output=leave_output_tensor,
            output_type=_optional_type(output_tensor_type),
            embedding_type=_optional_type(token_embedding_type),
            patterns=tuple((_pattern(text), TensorType.parse(name)) for text, name in (tensor_types or {}).items()),
        )
        if recipe.patterns and (pure or not recipe.mix.base.is_quantized):
            warn("--tensor-type has no effect with --pure or an unquantized type, as in llama-quantize")

    model = read_model(open_file(source))
    if model.format != "gguf" and (prune_layers or override_kv or keep_split):
        raise UnsupportedError(
            f"{source}: --prune-layers, --override-kv and --keep-split are for GGUF, and this is a {model.format} file"
        )
    matrices = importance.read(imatrix)
    weights = importance.match(matrices, model, include_weights, exclude_weights)
    recorded = importance.provenance(matrices, len(weights)) if weights else {}
    overrides = dict(override_kv or {})
    names = pruning.renumber(model.tensors, set(prune_layers))
    model = replace(
        model, metadata=model.metadata | overrides, tensors={new: model.tensors[old] for old, new in names.items()}
    )
    weights = {names[old]: vector for old, vector in weights.items() if old in names}

    if recipe:
        target = TARGETS[model.format]
        choices = target.choose_types(model, replace(recipe, has_imatrix=bool(recorded)))
        recorded |= target.stamp(recipe.mix)
        choices |= importance.require(model, choices, recipe.mix, weights, dry_run=dry_run)
        if not (allow_requantize or dry_run):
            _refuse_requantizing(model, choices)
    else:
        order = sorted(model.tensors, key=file_order) if model.format == "gguf" else model.tensors
        choices = {name: Choice(model.tensors[name].type, "copied") for name in order}
    model = pruning.shorten_metadata(replace(model, metadata=model.metadata | recorded | overrides), set(prune_layers))

    label = recipe.mix.name if recipe else "COPY"
    path = _default_path(model, label) if output is None else Path(output)
    files = Variant(model, choices, weights).plan(path, groups=_shards_of(model) if keep_split else ())
    written = output_of(label, files)
    if not dry_run:
        write_files(files, [*model.sources, *(matrix.source for matrix in matrices)], run)
        if model.format == "rwkv.cpp":
            written = replace(written, histogram=count_codes(read_model(FileSource.open(path)), run))
    return Result((written,), sum(source.size for source in model.sources), written=not dry_run)


def _optional_type(name: str | None) -> TensorType | None:
    return None if name is None else TensorType.parse(name)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise OptionError(f"the tensor pattern {text!r} is not a regular expression: {error}") from None


def _refuse_requantizing(model: Model, choices: Mapping[str, Choice]) -> None:
    for name, tensor in model.tensors.items():
        if tensor.type.is_quantized and choices[name].type is not tensor.type:
            raise UnsupportedError(
                f"{model.sources[0].name}: {name!r} is already {tensor.type}, and rounding twice loses quality; "
                "start from 16-bit weights, or pass --allow-requantize"
            )


def _default_path(model: Model, label: str) -> Path:
    name, first = f"ggml-model-{label}{CONTAINERS[model.format].suffix}", model.sources[0]
    return Path(first.name).with_name(name) if isinstance(first, FileSource) else Path(name)


def _shards_of(model: Model) -> list[list[str]]:
    groups: dict[str, list[str]] = {source.name: [] for source in model.sources}
    for name, tensor in model.tensors.items():
        assert isinstance(tensor, Stored)
        groups[tensor.source.name].append(name)
    return list(groups.values())
