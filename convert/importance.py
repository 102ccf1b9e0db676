"""Matches an importance matrix to a model's tensors."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np

from ..formats.imatrix import Imatrix
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.codec import NEEDS_IMPORTANCE
from ..quant.errors import FormatError, OptionError, UnsupportedError, warn
from ..quant.mixes import Mix, needs_imatrix
from ..quant.roles import Role, is_quantizable, layer_of, role_of
from .selection import Choice

_VOCABULARY_ROLES = (Role.EMBEDDING, Role.OUTPUT)


def match(
    imatrix: Imatrix, model: Model, include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> dict[str, Tensor]:
    """For each tensor that has one, its importance as (experts, columns). The filters are parts of names."""
    if include and exclude:
        raise OptionError("--include-weights and --exclude-weights cannot be used together")

    def wanted(name: str) -> bool:
        return any(part in name for part in include) if include else not any(part in name for part in exclude)

    file = imatrix.source.name
    matched: dict[str, Tensor] = {}
    idle_experts = idle_columns = 0
    for name in filter(wanted, imatrix.entries):
        entry, tensor = imatrix.entries[name], model.tensors.get(name)
        if tensor is None:
            if role_of(name) in _VOCABULARY_ROLES:  # one of a tied pair
                continue
            raise FormatError(f"{file}: entry {name!r} names no tensor of this model; it was made for another one")
        experts = tensor.shape[-3] if len(tensor.shape) > 2 else 1
        if entry.size != experts * tensor.columns or entry.row_count not in (1, experts):
            raise FormatError(
                f"{file}: entry {name!r} has {entry.row_count} x {entry.columns} values, and the tensor needs "
                f"{experts} x {tensor.columns}; it was made for another model"
            )
        matched[name] = entry = entry.per_expert(experts)
        means = entry.measured(0, experts)
        if not (np.isfinite(means) & (means >= 0)).all():
            raise FormatError(f"{file}: entry {name!r} holds NaN, infinity or a negative value; compute it again")
        chosen = means.any(axis=1)
        idle_experts += int((~chosen).sum())
        idle_columns += int((means[chosen] == 0).sum())
    if idle_experts or idle_columns:
        warn(
            f"{file}: {idle_experts} expert matrices and {idle_columns} columns saw no input and get uniform importance"
        )
    lacking = [
        name
        for name, tensor in model.tensors.items()
        if name not in matched and wanted(name) and layer_of(name) is not None and is_quantizable(name, tensor.shape)
    ]
    if lacking:
        warn(f"{file}: no entry for {len(lacking)} tensors, such as {lacking[0]!r}; they are quantized without one")
    return matched


def require(
    model: Model, choices: Mapping[str, Choice], mix: Mix, importance: Mapping[str, Tensor], *, dry_run: bool
) -> None:
    """Refuses types that would give a useless model for want of an importance matrix. A dry run only warns."""
    for name, (type, *_) in choices.items():
        needed = type in NEEDS_IMPORTANCE if role_of(name) in _VOCABULARY_ROLES else needs_imatrix(type, mix)
        if needed and type is not model.tensors[name].type and name not in importance:
            message = (
                f"{mix.name} stores {name!r} as {type}, which needs an importance matrix for it; "
                "make one with `ggufsmith imatrix` and pass --imatrix"
            )
            if not dry_run:
                raise UnsupportedError(message)
            warn(message)
            return


def provenance(imatrix: Imatrix, entries: int) -> Metadata:
    """The keys that llama-quantize records, but with no folder names, since files get published."""
    keys: Metadata = {
        "quantize.imatrix.file": PurePath(imatrix.source.name).name,
        "quantize.imatrix.dataset": PurePath(imatrix.dataset).name,
        "quantize.imatrix.entries_count": entries,
        "quantize.imatrix.chunks_count": max(imatrix.chunks, 0),
    }
    return {key: value for key, value in keys.items() if value}
