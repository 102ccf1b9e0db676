"""How one model differs from another, which is taken as the reference."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..architectures.names import role_of
from ..formats.gguf import shards, tokens, values
from ..formats.metadata import Metadata, plain
from ..formats.model import Model
from ..formats.tensors import Shape, Tensor
from ..quant.errors import Notice
from .scanning import Pieces, Scan, held, is_readable, read_through, sum_of_squares
from .summary import share_of


@dataclass(frozen=True)
class KeyDifference:
    """A side's type and value are None if it lacks the key."""

    key: str
    type_a: str | None
    type_b: str | None
    a: Any
    b: Any


@dataclass(frozen=True)
class KeyChange(KeyDifference):
    """An edit of one key, from `a` to `b`."""

    token_a: str | None
    token_b: str | None
    """The text of the token, where the value is a token's id."""


@dataclass(frozen=True)
class TensorDifference:
    """A side's type and shape are None if it lacks the tensor. The errors are None if there is nothing to subtract."""

    name: str
    type_a: str | None
    type_b: str | None
    shape_a: Shape | None
    shape_b: Shape | None
    error: float | None
    """|b - a| / |a|, in the Euclidean norm. It is infinite if a is zero, or a value that differs is not finite."""
    max_error: float | None
    """The largest absolute difference of one value."""


@dataclass(frozen=True)
class RoleDifference:
    """The tensors of one role, such as attention, in either model."""

    name: str
    tensors: int
    differing: int
    nbytes_a: int
    nbytes_b: int
    bits_per_weight_a: float
    bits_per_weight_b: float
    error: float | None
    """Over those that could be subtracted, or None if none could."""


@dataclass(frozen=True)
class Difference:
    metadata: tuple[KeyDifference, ...]
    tensors: tuple[TensorDifference, ...]
    """Those that differ, worst first."""
    identical_tensors: int
    """How many have the same type, shape and bytes."""
    error: float
    """Over all the tensors that could be subtracted, the identical ones too."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)
    by_role: tuple[RoleDifference, ...] = ()
    """The largest first."""
    unread_tensors: int = 0
    """How many have the same type and shape, and were not compared further because only headers were to be read."""


class _Sums(NamedTuple):
    identical: bool
    signal: float
    noise: float
    peak: float


def compare(a: Model, b: Model, scan: Scan | None) -> Difference:
    """Without a `scan`, no value is read."""
    paired = {name: t for name, t in a.tensors.items() if name in b.tensors and _same_shape(t, b.tensors[name])}
    sums = scan.map(lambda name, pieces: _subtract(pieces, read_through(b.tensors[name])), paired) if scan else {}
    identical = {name for name, found in sums.items() if found.identical}
    unread = {name for name, tensor in paired.items() if not scan and tensor.type is b.tensors[name].type}
    sums = {name: found for name, found in sums.items() if not math.isnan(found.noise)}
    differing = {
        name: _tensor_difference(name, a.tensors.get(name), b.tensors.get(name), sums.get(name))
        for name in {**a.tensors, **b.tensors}
        if name not in identical and name not in unread
    }
    return Difference(
        _key_differences(a.metadata, b.metadata),
        tuple(sorted(differing.values(), key=lambda tensor: (tensor.error is not None, -(tensor.error or 0)))),
        len(identical),
        _overall(sums.values()),
        by_role=tuple(_by_role(a, b, differing, sums)),
        unread_tensors=len(unread),
    )


def _key_differences(a: Metadata, b: Metadata) -> tuple[KeyDifference, ...]:
    """But for the keys that say how a model lies in its files."""
    a, b = shards.unsplit(a), shards.unsplit(b)

    def side(metadata: Metadata, key: str) -> tuple[str | None, Any]:
        return (values.type_of(metadata[key]), plain(metadata[key])) if key in metadata else (None, None)

    changed = [key for key in a | b if not (key in a and key in b and values.same(a[key], b[key]))]
    sides = [(key, *side(a, key), *side(b, key)) for key in changed]
    return tuple(KeyDifference(key, type_a, type_b, old, new) for key, type_a, old, type_b, new in sides)


def key_changes(old: Metadata, new: Metadata) -> tuple[KeyChange, ...]:
    return tuple(
        KeyChange(**vars(each), token_a=tokens.named_by(old, each.key), token_b=tokens.named_by(new, each.key))
        for each in _key_differences(old, new)
    )


def _same_shape(a: Tensor, b: Tensor) -> bool:
    """ggml does not tell (1, n) from (n,), and its tools write either."""
    return (1,) * len(b.shape) + a.shape == (1,) * len(a.shape) + b.shape


def _tensor_difference(name: str, a: Tensor | None, b: Tensor | None, sums: _Sums | None) -> TensorDifference:
    errors = (_relative(sums.noise, sums.signal), sums.peak) if sums else (None, None)
    (type_a, shape_a), (type_b, shape_b) = ((t.type.name, t.shape) if t else (None, None) for t in (a, b))
    return TensorDifference(name, type_a, type_b, shape_a, shape_b, *errors)


def _by_role(a: Model, b: Model, differing: Collection[str], sums: Mapping[str, _Sums]) -> list[RoleDifference]:
    groups = defaultdict(list)
    for name in {**a.tensors, **b.tensors}:
        groups[role_of(name)].append(name)
    roles = []
    for role, names in groups.items():
        in_a, in_b = (share_of(role, (side.tensors[n] for n in names if n in side.tensors)) for side in (a, b))
        measured = [sums[name] for name in names if name in sums]
        roles.append(
            RoleDifference(
                name=role,
                tensors=len(names),
                differing=sum(name in differing for name in names),
                nbytes_a=in_a.nbytes,
                nbytes_b=in_b.nbytes,
                bits_per_weight_a=in_a.bits_per_weight,
                bits_per_weight_b=in_b.bits_per_weight,
                error=_overall(measured) if measured else None,
            )
        )
    return sorted(roles, key=lambda role: -max(role.nbytes_a, role.nbytes_b))


def _overall(sums: Collection[_Sums]) -> float:
    return _relative(sum(found.noise for found in sums), sum(found.signal for found in sums))


def _relative(noise: float, signal: float) -> float:
    if not noise:
        return 0.0
    return math.sqrt(noise / signal) if signal and math.isfinite(noise) else math.inf


@np.errstate(all="ignore")
def _subtract(pieces_a: Pieces, pieces_b: Pieces) -> _Sums:
    """The noise is NaN if a type cannot be decoded."""
    identical, signal, noise, peak = True, 0.0, 0.0, 0.0
    # In memory, comparing and decoding a piece take one read.
    for a, b in zip(map(held, pieces_a), map(held, pieces_b), strict=True):
        same = a.type is b.type and a.source == b.source
        identical &= same
        if not (is_readable(a) and is_readable(b)):
            noise = math.nan
            continue
        reference = a.numpy().astype(np.float64)
        if not math.isfinite(own := sum_of_squares(reference)):
            own = sum_of_squares(reference[np.isfinite(reference)])
        signal += own
        if not same:
            errors = _errors(reference, b.numpy())
            noise += sum_of_squares(errors)
            peak = max(peak, float(errors.max()))
    return _Sums(identical, signal, noise, peak)


def _errors(a: NDArray[np.float64], b: NDArray[Any]) -> NDArray[np.float64]:
    errors: NDArray[np.float64] = np.abs(a - b)
    if np.isnan(errors.max()):
        agreed = (a == b) | (np.isnan(a) & np.isnan(b))
        errors = np.where(agreed, 0, np.where(np.isnan(errors), np.inf, errors))
    return errors
