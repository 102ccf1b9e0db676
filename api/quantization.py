"""From one model file to another of a different type."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path

import numpy as np

from .arguments import checked, listed
from .convert import importance, pruning, type_patterns
from .convert.executors import thread_count
from .convert.histogram import count_codes
from .convert.pipeline import Progress, Run, write_files
from .convert.plan import Variant
from .convert.selection import Choice, Recipe
from .convert.targets import TARGETS
from .formats.containers import CONTAINERS, read_model
from .formats.locations import StrPath, open_file
from .formats.metadata import Metadata, Value
from .formats.model import Model
from .formats.sources import FileSource
from .formats.tensors import Stored
from .quant.codec import Search
from .quant.errors import OptionError, UnsupportedError, warn
from .quant.mixes import parse_mix
from .quant.roles import file_order
from .quant.types import TensorType
from .results import Result, output_of

# A value is held as it was read, as float32, and encoded: in 4 bytes each, at most.
_BYTES_PER_VALUE = 12


@checked
def quantize_model(
    source: StrPath,
    output: StrPath | None,
    type: str | int,
    *,
    search: Search = "fast",
    threads: int | None = None,
    imatrix: StrPath | Sequence[StrPath] | None = None,
    include_weights: str | Sequence[str] = (),
    exclude_weights: str | Sequence[str] = (),
    pure: bool = False,
    allow_requantize: bool = False,
    leave_output_tensor: bool = False,
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    tensor_types: Mapping[str, str] | None = None,
    tensor_type_file: StrPath | Sequence[StrPath] = (),
    prune_layers: int | Collection[int] = (),
    override_kv: Mapping[str, Value] | None = None,
    keep_split: bool = False,
    max_buffer_size: int | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Quantizes a model file of any architecture, and keeps its metadata. The options are llama-quantize's.

    `type` is a mix's name or number, or "COPY". `tensor_types` maps regular expressions to types, and the first that
    is found in a tensor's name decides; those in a `tensor_type_file` come after them. Several importance matrices
    are merged. `max_buffer_size` is in MiB. With no `output`, the file is `ggml-model-TYPE.gguf` beside the source.
    """
    run = Run(search, threads, progress, max_chunk_values=_chunk_limit(max_buffer_size, threads))
    pruned, overrides = set(listed(prune_layers)), _storable(override_kv or {})
    rule_files = [Path(file) for file in listed(tensor_type_file)]
    rules = list(starmap(type_patterns.compile_rule, (tensor_types or {}).items()))
    rules += chain(*map(type_patterns.read_rules, rule_files))
    recipe = None
    if str(type).upper() != "COPY":
        recipe = Recipe(
            parse_mix(type),
            pure=pure,
            leave_output=leave_output_tensor,
            output_type=_optional_type(output_tensor_type),
            embedding_type=_optional_type(token_embedding_type),
            patterns=tuple(rules),
        )
    elif rules or output_tensor_type or token_embedding_type:
        warn("COPY changes no tensor's type, so the options that name a type have no effect")

    model = read_model(open_file(source))
    if model.format != "gguf" and (pruned or overrides or keep_split):
        raise UnsupportedError(
            f"{source}: --prune-layers, --override-kv and --keep-split are for GGUF, and this is a {model.format} file"
        )
    matrices = importance.read(imatrix)
    weights = importance.match(matrices, model, listed(include_weights), listed(exclude_weights))
    recorded = importance.provenance(matrices, len(weights)) if weights else {}
    names = pruning.renumber(model.tensors, pruned)
    after_pruning = pruning.changed_metadata(model, pruned)
    model = replace(
        model, metadata=model.metadata | overrides, tensors={new: model.tensors[old] for old, new in names.items()}
    )
    weights = {names[old]: vector for old, vector in weights.items() if old in names}

    if recipe:
        target = TARGETS[model.format]
        choices = target.choose_types(model, replace(recipe, has_imatrix=bool(recorded)))
        type_patterns.warn_of_idle(recipe, choices)
        recorded |= target.stamp(recipe.mix)
        choices |= importance.require(model, choices, recipe.mix, weights, dry_run=dry_run)
        if not (allow_requantize or dry_run):
            _refuse_requantizing(model, choices)
    else:
        order = sorted(model.tensors, key=file_order) if model.format == "gguf" else model.tensors
        choices = {name: Choice(model.tensors[name].type, "copied") for name in order}
    # Only now, as llama-quantize chooses types by the layer count that the model had.
    model = replace(model, metadata=model.metadata | recorded | after_pruning | overrides)

    label = recipe.mix.name if recipe else "COPY"
    path = _default_path(model, label) if output is None else Path(output)
    files = Variant(model, choices, weights).plan(path, groups=_shards_of(model) if keep_split else ())
    written = output_of(label, files)
    if not dry_run:
        rule_sources = map(FileSource.open, filter(Path.is_file, rule_files))  # not a pipe
        write_files(files, [*model.sources, *(matrix.source for matrix in matrices), *rule_sources], run)
        if model.format == "rwkv.cpp":
            written = replace(written, histogram=count_codes(read_model(FileSource.open(path)), run))
    return Result((written,), sum(source.size for source in model.sources), written=not dry_run)


def _optional_type(name: str | None) -> TensorType | None:
    return None if name is None else TensorType.parse(name)


def _storable(overrides: Mapping[str, Value]) -> Metadata:
    for key, value in overrides.items():
        is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
        if not (is_texts or isinstance(value, str | int | float | np.generic | np.ndarray | tuple)):
            raise OptionError(f"override_kv[{key!r}] must be a string, a number, True or False, not {value!r:.80}")
    return dict(overrides)


def _chunk_limit(mebibytes: int | None, threads: int | None) -> int | None:
    if mebibytes is None:
        return None
    if mebibytes < 1:
        raise OptionError(f"--max-buffer-size is a number of MiB, and must be at least 1, not {mebibytes}")
    return max(1, (mebibytes << 20) // (_BYTES_PER_VALUE * thread_count(threads)))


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
