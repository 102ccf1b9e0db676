"""From the arguments that `convert` and `quantize` share to a recipe, a destination and a calibration.

Each takes a public function's arguments whole, so that an option is read in this one place.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .architectures import projectors
from .arguments import Size, listed, size_in_bytes
from .calibrate.effort import Effort
from .convert.source import Component
from .formats.locations import StrPath
from .formats.metadata import Metadata, Value
from .quant.codec import Search
from .quant.errors import OptionError
from .quant.types import TensorType
from .recipes import type_patterns
from .recipes.mixes import parse_mix
from .recipes.provenance import QUANTIZED_BY
from .recipes.recipe import COPY, ImatrixChoice, Measure, Overrides, Recipe, SizeTarget
from .write.destination import Destination

if TYPE_CHECKING:
    from .run.request import Request

_STORED_DTYPES = {"bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def recipe_of(
    *,
    type: str | int | Sequence[str | int] | None,
    target_size: Size | Sequence[Size] | None,
    target_bpw: float | Sequence[float] | None,
    fit: Size | Sequence[Size] | None,
    fit_context: int | None,
    like: StrPath | None,
    search: Search,
    imatrix: StrPath | Sequence[StrPath] | None,
    include_weights: str | Sequence[str],
    exclude_weights: str | Sequence[str],
    pure: bool,
    leave_output_tensor: bool,
    output_tensor_type: str | None,
    token_embedding_type: str | None,
    tensor_types: Mapping[str, str] | None,
    tensor_type_file: StrPath | Sequence[StrPath],
    prune_layers: int | Collection[int],
    override_kv: Mapping[str, Value] | None,
    quantized_by: str | None,
    allow_requantize: bool,
    **_: object,
) -> Recipe:
    types: list[str] = [str(name) for name in listed(type)]
    targets = [SizeTarget(size_in_bytes(size), Measure.FILE) for size in listed(target_size)]
    targets += [SizeTarget(bits, Measure.WEIGHT) for bits in listed(target_bpw)]
    targets += _fits(listed(fit), fit_context)
    patterns = list(starmap(type_patterns.compile_rule, (tensor_types or {}).items()))
    patterns += chain(*(type_patterns.read_rules(Path(file)) for file in listed(tensor_type_file)))
    ends = (None if name is None else TensorType.parse(name) for name in (output_tensor_type, token_embedding_type))
    return Recipe(
        mixes=tuple(dict.fromkeys(parse_mix(name) for name in types if name.upper() != COPY)),
        size_targets=tuple(dict.fromkeys(targets)),
        like=like,
        copy=any(name.upper() == COPY for name in types),
        overrides=Overrides(pure, leave_output_tensor, next(ends), next(ends), tuple(patterns)),
        imatrix=ImatrixChoice(listed(imatrix), listed(include_weights), listed(exclude_weights)),
        search=search,
        allow_requantize=allow_requantize,
        pruned_layers=frozenset(listed(prune_layers)),
        metadata=metadata_of(override_kv, quantized_by),
        rule_files=listed(tensor_type_file),
    )


def metadata_of(override_kv: Mapping[str, Value] | None, quantized_by: str | None) -> Metadata:
    keys: Metadata = {QUANTIZED_BY: quantized_by} if quantized_by else {}
    for key, value in (override_kv or {}).items():
        is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
        is_numpy = isinstance(value, np.generic | np.ndarray) and value.dtype.name in _STORED_DTYPES
        if not (is_texts or is_numpy or isinstance(value, str | int | float | tuple)):
            cause = f"{key!r} must be a string, a number, True or False, not {value!r:.80}"
            raise OptionError.of("bad-option", "override_kv", cause)
        keys[key] = value
    return keys


def divided(recipe: Recipe, components: Sequence[Component], projector_type: str | None) -> tuple[Recipe, Recipe]:
    """The text model's recipe, and the projector's. Each gets its own metadata keys, and both say who made them."""
    prefix = f"{projectors.ARCHITECTURE}." if "text" in components else ""
    own = {key: value for key, value in recipe.metadata.items() if "projector" in components and key.startswith(prefix)}
    rest = {key: value for key, value in recipe.metadata.items() if key not in own}
    own |= {key: value for key, value in rest.items() if key == QUANTIZED_BY}
    mixes = (parse_mix(projector_type or "F16"),)
    return replace(recipe, metadata=rest), Recipe(mixes, search=recipe.search, metadata=own)


def destination_of(
    recipe: Recipe, *, output: StrPath | None, split_max_size: Size | None, resume: bool, keep_split: bool, **_: object
) -> Destination:
    shard_size = None if split_max_size is None else size_in_bytes(split_max_size)
    unplaced = Destination(
        pruned=bool(recipe.pruned_layers), shard_size=shard_size, keep_split=keep_split, resume=resume
    )
    return unplaced.at(output, several=recipe.output_count > 1)


def calibration_of(
    recipe: Recipe,
    *,
    calibrate: StrPath | Sequence[StrPath] | None,
    effort: Effort | None,
    chunks: int | None,
    context: int | None,
    device: str | None,
    **_: object,
) -> "tuple[Request, Effort] | None":
    if not (texts := listed(calibrate)):
        if (effort, chunks, context, device) != (None, None, None, None):
            cause = "--effort, --chunks, --context and --device are for --calibrate"
            fits = context is not None and any(target.measure is Measure.MEMORY for target in recipe.size_targets)
            remedy = "for --fit, the context is --fit-context" if fits else "add --calibrate TEXT, or leave them out"
            raise OptionError.of("conflicting-options", "", cause, remedy)
        return None
    if recipe.pruned_layers:
        cause = "a calibration needs every layer"
        raise OptionError.of("conflicting-options", "--calibrate", cause, "leave out --prune-layers")
    from .run.request import Request  # with the readers of text, which plain quantizing does not wait for

    return Request.of("--calibrate", texts, chunks, context, device), effort or "full"


def _fits(sizes: Sequence[Size], context: int | None) -> list[SizeTarget]:
    if context is not None and not sizes:
        raise OptionError.of("conflicting-options", "--fit-context", "it is for --fit", "add that, or leave it out")
    if context is not None and not 0 < context < 1 << 32:
        raise OptionError.of("bad-option", "--fit-context", f"it must be a positive number of tokens, not {context}")
    return [SizeTarget(size_in_bytes(size), Measure.MEMORY, context) for size in sizes]
