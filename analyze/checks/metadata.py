"""Keys that are missing, of the wrong type, or at odds with each other."""

import math
from collections.abc import Iterator

import numpy as np

from ...formats.gguf import keys
from ...formats.gguf.values import type_of
from ...formats.metadata import Value, plain
from ...formats.model import Model
from ..structure import Structure
from .architectures import ARCHITECTURES, LLAMA_CPP_BUILD, Scope
from .findings import Finding, edit, error, warning

# llama.cpp's limits.
_MAX_BLOCKS = _MAX_EXPERTS = 512
_WHOLE_HEAD_ROTATES = ("deci", "falcon", "llama", "llama-embed")
_ROPE_SCALINGS = ("none", "linear", "yarn", "longrope")
_READ_GENERAL_KEYS = ("general.architecture", "general.name", "general.file_type")


def check_types(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    for key, value in model.metadata.items():
        wanted = keys.standard_type(key, structure.architecture)
        if wanted and not _fits(key, value, wanted, structure):
            # Another runtime may have rules of its own, and llama.cpp never looks at most descriptive keys.
            is_read = key in _READ_GENERAL_KEYS or not key.startswith("general.")
            report = error if is_read and structure.architecture in ARCHITECTURES else warning
            shown = plain(value) if isinstance(value, int | float | np.generic) else "VALUE"
            yield report(key, f"it is {type_of(value)}, and llama.cpp wants {wanted}", edit("set", f"{key}={shown}"))
        elif wanted and isinstance(value, float) and not math.isfinite(value):
            yield error(key, f"it is {value}", edit("set", f"{key}=VALUE"))


def check_sizes(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    if not structure.architecture:
        yield error("general.architecture", "it is missing, or not a name", edit("set", "general.architecture=NAME"))
    elif structure.architecture not in ARCHITECTURES:
        cause = f"llama.cpp {LLAMA_CPP_BUILD} does not know {structure.architecture!r:.60}, so fewer checks apply"
        yield warning("general.architecture", cause, "use a runtime that knows it")
    else:
        needed = [name for scope, name in sorted(ARCHITECTURES[structure.architecture], key=str) if scope is Scope.KEYS]
        faults = [(name, "it is missing") for name in needed if structure.key(name) not in model.metadata]
        for name, cause in (*faults, *_contradictions(model, structure)):
            key = structure.key(name)
            yield error(key, cause, edit("set", f"{key}=VALUE") + " with the value from the model's config.json")


def _fits(key: str, value: Value, wanted: str, structure: Structure) -> bool:
    if wanted == "int32[]" or (isinstance(value, np.ndarray) and key in map(structure.key, keys.PER_BLOCK)):
        return type_of(value) in ("int32[]", "uint32[]")
    return type_of(value) == wanted


def _contradictions(model: Model, structure: Structure) -> Iterator[tuple[str, str]]:
    for name in ("block_count", "embedding_length"):
        if structure.number(name, 1) == 0:
            yield name, "it is 0"
    if structure.block_count > _MAX_BLOCKS:
        yield "block_count", f"it is {structure.block_count:,}, and llama.cpp takes {_MAX_BLOCKS} at most"
    for name in keys.PER_BLOCK:
        value = model.metadata.get(structure.key(name))
        if isinstance(value, np.ndarray) and len(value) != structure.block_count:
            yield name, f"it has {len(value)} values for {structure.block_count} blocks"
    scaling = model.metadata.get(structure.key("rope.scaling.type"))
    if isinstance(scaling, str) and scaling not in _ROPE_SCALINGS:
        yield "rope.scaling.type", f"{scaling!r:.60} is none of {', '.join(_ROPE_SCALINGS)}"

    count, used = structure.expert_count, structure.experts_used
    if count > _MAX_EXPERTS:
        yield "expert_count", f"it is {count:,}, and llama.cpp takes {_MAX_EXPERTS} at most"
    if used > count or (count > 1 and not used):
        yield "expert_used_count", f"it is {used}, of {count} experts"

    attending = [block for block in structure.blocks if block.attends]
    if block := next((block for block in attending if block.heads % block.kv_heads), None):
        yield "attention.head_count_kv", f"{block.kv_heads} does not divide the {block.heads} heads"
    if attending and structure.architecture in _WHOLE_HEAD_ROTATES:
        length = attending[0].key_length
        if (rotated := structure.number("rope.dimension_count", length)) != length:
            yield "rope.dimension_count", f"it is {rotated}, and the heads are {length} long"
