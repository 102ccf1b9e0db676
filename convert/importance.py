"""Matches importance matrices to a model's tensors."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np

from ..formats import imatrix as files
from ..formats.imatrix import Imatrix, Importance
from ..formats.locations import StrPath, open_file
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.codec import NEEDS_IMPORTANCE
from ..quant.errors import FormatError, OptionError, UnsupportedError, warn
from ..quant.mixes import Mix, needs_imatrix
from ..quant.roles import Role, is_quantizable, layer_of, role_of
from ..quant.types import TensorType
from .selection import Choice

_VOCABULARY_ROLES = (Role.EMBEDDING, Role.OUTPUT)
# llama-imatrix's default, by which it weighs a matrix of the older form if no other matrix states a size.
_CHUNK_SIZE = 512
# The smallest type that no mix refuses without importance. Its blocks are as long as those of the types it replaces.
_SUBSTITUTE = TensorType.IQ3_S


def read(paths: StrPath | Sequence[StrPath] | None) -> list[Imatrix]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths or ()
    return [files.read(open_file(path)) for path in listed]


def match(
    matrices: Sequence[Imatrix], model: Model, include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> dict[str, Tensor]:
    """For each tensor that has one, its importance as (experts, columns). The filters are parts of names.

    Several matrices are merged as llama-imatrix merges them.
    """
    if include and exclude:
        raise OptionError("--include-weights and --exclude-weights cannot be used together")
    for part in (*include, *exclude):
        if not any(part in name for matrix in matrices for name in matrix.entries):
            option = "--include-weights" if include else "--exclude-weights"
            warn(f"{option} {part!r} has no effect: no entry of an --imatrix has that text in its name")
    if not matrices:
        return {}

    def wanted(name: str) -> bool:
        return any(part in name for part in include) if include else not any(part in name for part in exclude)

    chunk_size = next((matrix.chunk_size for matrix in matrices if matrix.chunk_size), _CHUNK_SIZE)
    entries, tokens_per_count = defaultdict(list), defaultdict(list)
    for matrix in matrices:
        for name in filter(wanted, matrix.entries):
            if name in model.tensors or role_of(name) not in _VOCABULARY_ROLES:  # a tied model has one of the two
                entries[name].append(_checked(matrix, name, model.tensors.get(name)))
                tokens_per_count[name].append(chunk_size if matrix.chunk_size is None else 1)
    matched = {name: files.merged(entries[name], tokens_per_count[name]) for name in entries}

    named = ", ".join(matrix.source.name for matrix in matrices)
    _warn_of_idle(named, matched)
    lacking = [
        name
        for name, tensor in model.tensors.items()
        if name not in matched and wanted(name) and layer_of(name) is not None
        if is_quantizable(name, tensor.shape, model.architecture)
    ]
    if lacking:
        warn(f"{named}: no entry for {len(lacking)} tensors, such as {lacking[0]!r}; they are quantized without one")
    return dict(matched)


def _checked(matrix: Imatrix, name: str, tensor: Tensor | None) -> Importance:
    file, entry = matrix.source.name, matrix.entries[name]
    if tensor is None:
        raise FormatError(f"{file}: entry {name!r} names no tensor of this model; it was made for another one")
    experts = math.prod(tensor.shape[:-2])
    if entry.size != experts * tensor.columns or entry.row_count not in (1, experts):
        raise FormatError(
            f"{file}: entry {name!r} has {entry.row_count} x {entry.columns} values, and the tensor needs "
            f"{experts} x {tensor.columns}; it was made for another model"
        )
    entry = entry.per_expert(experts)
    means = entry.measured(0, experts)
    if not (np.isfinite(means) & (means >= 0)).all():
        raise FormatError(f"{file}: entry {name!r} holds NaN, infinity or a negative value; compute it again")
    return entry


def _warn_of_idle(named: str, matched: Mapping[str, Importance]) -> None:
    experts = columns = 0
    for entry in matched.values():
        means = entry.measured(0, entry.row_count)
        chosen = means.any(axis=1)
        experts += int((~chosen).sum())
        columns += int((means[chosen] == 0).sum())
    if experts or columns:
        warn(f"{named}: {experts} expert matrices and {columns} columns saw no input and get uniform importance")


def require(
    model: Model, choices: Mapping[str, Choice], mix: Mix, importance: Mapping[str, Tensor], *, dry_run: bool
) -> dict[str, Choice]:
    """New choices for the tensors whose type needs importance that the given matrix lacks, as for MTP layers.

    With no matrix at all, such a type is refused. A dry run only warns of that.
    """

    def lacks(name: str, type: TensorType) -> bool:
        needed = type in NEEDS_IMPORTANCE if role_of(name) in _VOCABULARY_ROLES else needs_imatrix(type, mix)
        return needed and type is not model.tensors[name].type and name not in importance

    lacking = {name: choice.type for name, choice in choices.items() if lacks(name, choice.type)}
    if not lacking:
        return {}
    first = next(iter(lacking))
    if importance:
        warn(
            f"{len(lacking)} tensors, such as {first!r}, are stored as {_SUBSTITUTE}: the type that {mix.name} "
            "gives them needs importance, and the imatrix has none for them"
        )
        return {name: Choice(_SUBSTITUTE, f"{type} needs an imatrix entry") for name, type in lacking.items()}
    message = (
        f"{mix.name} stores {first!r} as {lacking[first]}, which needs an importance matrix for it; "
        "make one with `ggufsmith imatrix` and pass --imatrix"
    )
    if not dry_run:
        raise UnsupportedError(message)
    warn(message)
    return {}


def provenance(matrices: Sequence[Imatrix], entries: int) -> Metadata:
    """The keys that llama-quantize records, with no folder names, since files get published."""
    keys: Metadata = {
        "quantize.imatrix.file": ", ".join(PurePath(matrix.source.name).name for matrix in matrices),
        "quantize.imatrix.dataset": ", ".join(PurePath(matrix.dataset).name for matrix in matrices if matrix.dataset),
        "quantize.imatrix.entries_count": entries,
        "quantize.imatrix.chunks_count": sum(max(matrix.chunks, 0) for matrix in matrices),
    }
    return {key: value for key, value in keys.items() if value}
