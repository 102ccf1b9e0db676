"""Keys that are missing, of the wrong type, or at odds with each other."""

import math
from collections.abc import Iterator

import numpy as np

from ...architectures.needs import COMMON, Scope
from ...architectures.records import ARCHITECTURES, LLAMA_CPP_BUILD, reads
from ...architectures.runtimes import is_for_llama_cpp
from ...architectures.structure import Structure
from ...formats.gguf import keys
from ...formats.gguf.values import type_of
from ...formats.metadata import Value, plain
from ...formats.model import Model
from .findings import Finding, edit, error, warning

# llama.cpp's limits.
_MAX_BLOCKS, _MAX_EXPERTS = 512, 1024
_ROPE_SECTIONS = 4
_WHOLE_HEAD_ROTATES = ("deci", "falcon", "llama", "llama-embed")
_ONE_EXPERT_IS_NONE = ("hunyuan-dense", "hunyuan_vl")
_DEEPSEEK_LITE_BLOCKS = (26, 27, 48)
_ROPE_SCALINGS = ("none", "linear", "yarn", "longrope")
_INTEGER_ARRAYS = ("int32[]", "uint32[]")
_READ_GENERAL_KEYS = ("general.architecture", "general.name", "general.file_type")


def check_types(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    for key, value in model.metadata.items():
        wanted = keys.standard_type(key, structure.architecture)
        if wanted and not _fits(key, value, wanted, structure):
            # Another runtime may have rules of its own, and llama.cpp never looks at most descriptive keys.
            is_read = key in _READ_GENERAL_KEYS or not key.startswith("general.")
            report = error if is_read and is_for_llama_cpp(model.metadata) else warning
            shown = plain(value) if isinstance(value, int | float | np.generic) else "VALUE"
            yield report(key, f"it is {type_of(value)}, and llama.cpp wants {wanted}", edit("set", f"{key}={shown}"))
        elif wanted and isinstance(value, float) and not math.isfinite(value):
            yield error(key, f"it is {value}", edit("set", f"{key}=VALUE"))


def check_sizes(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    if not structure.architecture:
        yield error("general.architecture", "it is missing, or not a name", edit("set", "general.architecture=NAME"))
    elif not is_for_llama_cpp(model.metadata):
        cause = f"llama.cpp {LLAMA_CPP_BUILD} does not know {structure.architecture!r:.60}, so fewer checks apply"
        yield warning("general.architecture", cause, "use a runtime that knows it")
    else:
        needs = ARCHITECTURES.get(structure.architecture, COMMON)
        needed = sorted(need.name for need in needs if need.scope is Scope.KEYS and need.required)
        faults = [(name, "it is missing") for name in needed if structure.key(name) not in model.metadata]
        for name, cause in (*faults, *_wrong_arrays(model, structure), *_contradictions(model, structure)):
            key = structure.key(name)
            yield error(key, cause, edit("set", f"{key}=VALUE") + " with the value from the model's config.json")


def _fits(key: str, value: Value, wanted: str, structure: Structure) -> bool:
    if isinstance(value, np.ndarray) and (key in map(structure.key, keys.PER_BLOCK) or key.startswith("xielu.")):
        wanted += "[]"
    return type_of(value) in (_INTEGER_ARRAYS if wanted in _INTEGER_ARRAYS else (wanted,))


def _wrong_arrays(model: Model, structure: Structure) -> Iterator[tuple[str, str]]:
    trunk = structure.block_count - structure.predictor_count
    lengths = dict.fromkeys((*keys.PER_BLOCK, "attention.recurrent_layers"), structure.block_count)
    lengths |= dict.fromkeys((f"xielu.{name}" for name in ("alpha_n", "alpha_p", "beta", "eps")), trunk)
    lengths["attention.kv_source_map"] = trunk
    for name, length in lengths.items():
        if isinstance(value := model.metadata.get(structure.key(name)), np.ndarray) and len(value) != length:
            yield name, f"it has {len(value)} values for {length} blocks"
    for name in keys.BLOCK_FLAGS:
        value = model.metadata.get(structure.key(name))
        if value is not None and type_of(value) not in ("uint32", "bool[]", *_INTEGER_ARRAYS):
            yield name, f"it is {type_of(value)}, and llama.cpp wants bool[]"
        elif isinstance(value, int) and reads(structure.architecture, name) and structure.architecture in ARCHITECTURES:
            yield name, "it is one number, and llama.cpp wants a flag for each block"
        elif isinstance(value, np.ndarray) and len(value) < trunk and name not in lengths:
            yield name, f"it has {len(value)} values for {trunk} blocks"
    ratios = model.metadata.get(structure.key("attention.compress_ratios"))
    if isinstance(ratios, np.ndarray) and len(ratios) < structure.block_count:
        yield "attention.compress_ratios", f"it has {len(ratios)} values for {structure.block_count} blocks"
    name = "rope.dimension_sections"
    sections = model.metadata.get(structure.key(name))
    if isinstance(sections, np.ndarray) and len(sections) != _ROPE_SECTIONS and reads(structure.architecture, name):
        yield name, f"it has {len(sections)} values, and llama.cpp reads {_ROPE_SECTIONS}"


def _contradictions(model: Model, structure: Structure) -> Iterator[tuple[str, str]]:
    for name in ("block_count", "embedding_length"):
        if structure.number(name, 1) == 0:
            yield name, "it is 0"
    if str(model.metadata.get(keys.MODEL)) in ("none", "no_vocab") and not structure.number("vocab_size"):
        yield "vocab_size", "it is missing or 0, and there is no tokenizer to count"
    is_lite = structure.block_count - structure.predictor_count in _DEEPSEEK_LITE_BLOCKS
    is_ranked = structure.key("attention.q_lora_rank") in model.metadata
    if structure.architecture in ("deepseek2", "mistral4") and not (is_lite or is_ranked):
        yield "attention.q_lora_rank", "it is missing; it is 0 for queries of full rank"
    if structure.block_count > _MAX_BLOCKS:
        yield "block_count", f"it is {structure.block_count:,}, and llama.cpp takes {_MAX_BLOCKS} at most"
    if structure.predictor_count > structure.block_count:
        yield "nextn_predict_layers", f"it is {structure.predictor_count:,}, of {structure.block_count} blocks"
    scaling = model.metadata.get(structure.key("rope.scaling.type"))
    if isinstance(scaling, str) and scaling not in _ROPE_SCALINGS:
        yield "rope.scaling.type", f"{scaling!r:.60} is none of {', '.join(_ROPE_SCALINGS)}"

    count, used = structure.expert_count, structure.experts_used
    if count > _MAX_EXPERTS:
        yield "expert_count", f"it is {count:,}, and llama.cpp takes {_MAX_EXPERTS} at most"
    if (used > count or (count and not used)) and not (count <= 1 and structure.architecture in _ONE_EXPERT_IS_NONE):
        yield "expert_used_count", f"it is {used}, of {count} experts"
    if not count and any(name.endswith(".ffn_gate_inp.weight") for name in model.tensors):
        yield "expert_count", "it is missing or 0, and the model has experts"
    groups, groups_used = structure.number("expert_group_count"), structure.number("expert_group_used_count")
    if groups and (groups >= count or count % groups):
        yield "expert_group_count", f"{count} experts do not make {groups} equal groups of two or more"
    elif groups > 1 and not 0 < groups_used < groups:
        yield "expert_group_used_count", f"it is {groups_used}, of {groups} groups"

    attending = [block for block in structure.blocks if block.attends]
    if block := next((block for block in attending if block.heads % block.kv_heads), None):
        yield "attention.head_count_kv", f"{block.kv_heads} does not divide the {block.heads} heads"
    if attending and structure.architecture in _WHOLE_HEAD_ROTATES:
        length = attending[0].key_length
        if (rotated := structure.number("rope.dimension_count", length)) != length:
            yield "rope.dimension_count", f"it is {rotated}, and the heads are {length} long"
