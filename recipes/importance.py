"""Matches importance matrices to a model's tensors."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np

from ..architectures.roles import Role, is_quantizable, layer_of, role_of
from ..formats import imatrix as files
from ..formats.imatrix import Imatrix, Importance
from ..formats.metadata import Metadata
from ..formats.model import Model
from ..formats.tensors import Floats, Tensor
from ..quant.codec import NEEDS_IMPORTANCE
from ..quant.errors import FormatError, UnsupportedError, warn
from ..quant.types import TensorType
from .mixes import needs_imatrix
from .recipe import ImatrixChoice
from .variant import Choice

_VOCABULARY_ROLES = (Role.EMBEDDING, Role.OUTPUT)
# llama-imatrix's default, by which it weighs a matrix of the older form if no other matrix states a size.
_CHUNK_SIZE = 512
# The smallest type that no mix refuses without importance. Its blocks are as long as those of the types it replaces.
_SUBSTITUTE = TensorType.IQ3_S
_REMAKE = "make one for this model with `ggufsmith imatrix`"


def match(matrices: Sequence[Imatrix], model: Model, choice: ImatrixChoice) -> dict[str, Tensor]:
    """For each tensor that has one, its importance as (experts, columns).

    Several matrices are merged as llama-imatrix merges them.
    """
    include, exclude = choice.include, choice.exclude
    for part in (*include, *exclude):
        if not any(part in name for matrix in matrices for name in matrix.entries):
            option = "--include-weights" if include else "--exclude-weights"
            warn(
                "option-ignored", option, f"{part!r} has no effect: no entry of an --imatrix has that text in its name"
            )
    if not matrices:
        return {}

    def wanted(name: str) -> bool:
        return any(part in name for part in include) if include else not any(part in name for part in exclude)

    chunk_size = next((matrix.chunk_size for matrix in matrices if matrix.chunk_size), _CHUNK_SIZE)
    matched: dict[str, Tensor] = {}
    idle_experts = idle_columns = 0
    for name in filter(wanted, dict.fromkeys(name for matrix in matrices for name in matrix.entries)):
        if name not in model.tensors and role_of(name) in _VOCABULARY_ROLES:  # one of a tied pair
            continue
        holders = [matrix for matrix in matrices if name in matrix.entries]
        entries, means = zip(*(_checked(matrix, name, model.tensors.get(name)) for matrix in holders), strict=True)
        matched[name] = files.merged(entries, [chunk_size if matrix.chunk_size is None else 1 for matrix in holders])
        seen = np.any(means, axis=0)
        chosen = seen.any(axis=1)
        idle_experts += int((~chosen).sum())
        idle_columns += int((~seen[chosen]).sum())

    named = ", ".join(matrix.source.name for matrix in matrices)
    if idle_experts or idle_columns:
        idle = f"{idle_experts} expert matrices and {idle_columns} columns"
        warn("imatrix-gap", named, f"{idle} saw no input and get uniform importance", "a longer text would reach more")
    lacking = [
        name
        for name, tensor in model.tensors.items()
        if name not in matched and wanted(name) and layer_of(name) is not None
        if is_quantizable(name, tensor.shape, model.architecture)
    ]
    if lacking:
        cause = f"no entry for {len(lacking)} tensors, such as {lacking[0]!r}, which are quantized without one"
        warn("imatrix-gap", named, cause)
    return matched


def _checked(matrix: Imatrix, name: str, tensor: Tensor | None) -> tuple[Importance, Floats]:
    """An entry with a row for each expert of its tensor, and its means."""
    file, entry = matrix.source.name, matrix.entries[name]
    if tensor is None:
        cause = f"entry {name!r} names no tensor of this model, so it was made for another one"
        raise FormatError.of("wrong-imatrix", file, cause, _REMAKE)
    experts = math.prod(tensor.shape[:-2])
    if entry.size != experts * tensor.columns or entry.row_count not in (1, experts):
        raise FormatError.of(
            "wrong-imatrix",
            file,
            f"entry {name!r} has {entry.row_count} x {entry.columns} values, and the tensor needs "
            f"{experts} x {tensor.columns}, so it was made for another model",
            _REMAKE,
        )
    entry = entry.per_expert(experts)
    means = entry.measured(0, experts)
    if not (np.isfinite(means) & (means >= 0)).all():
        cause = f"entry {name!r} holds NaN, infinity or a negative value"
        raise FormatError.of("damaged-file", file, cause, "compute it again")
    return entry, means


def require(
    model: Model, choices: Mapping[str, Choice], asker: str, importance: Mapping[str, Tensor], *, dry_run: bool
) -> dict[str, Choice]:
    """New choices for the tensors whose type needs importance that the given matrix lacks, as for MTP layers.

    With no matrix at all, such a type is refused. A dry run only warns of that. `asker` is the mix, or the option.
    """

    def lacks(name: str, type: TensorType) -> bool:
        needed = type in NEEDS_IMPORTANCE if role_of(name) in _VOCABULARY_ROLES else needs_imatrix(type, asker)
        return needed and type is not model.tensors[name].type and name not in importance

    lacking = {name: choice.type for name, choice in choices.items() if lacks(name, choice.type)}
    if not lacking:
        return {}
    first = next(iter(lacking))
    if importance:
        warn(
            "imatrix-gap",
            "",
            f"{len(lacking)} tensors, such as {first!r}, are stored as {_SUBSTITUTE}: the type that {asker} "
            "gives them needs importance, and the imatrix has none for them",
        )
        return {name: Choice(_SUBSTITUTE, f"{type} needs an imatrix entry") for name, type in lacking.items()}
    cause = f"{asker} stores it as {lacking[first]}, which needs an importance matrix"
    remedy = "make one with `ggufsmith imatrix` and pass --imatrix"
    if not dry_run:
        raise UnsupportedError.of("imatrix-needed", first, cause, remedy)
    warn("imatrix-needed", first, cause, remedy)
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
