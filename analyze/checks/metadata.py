"""Keys that are missing, of the wrong type, or at odds with each other."""

import math
from collections.abc import Iterator

import numpy as np

from ...architectures.architecture import LLAMA_CPP_BUILD, Faults
from ...architectures.conformance import missing_keys
from ...architectures.hparams import HParams
from ...architectures.records import hparams_of
from ...architectures.tokenizers import kinds
from ...formats.gguf import keys
from ...formats.gguf.values import type_of
from ...formats.metadata import Value, plain
from ...formats.model import Model
from .findings import Finding, edit, error, warning

# llama.cpp's limits.
_MAX_BLOCKS, _MAX_EXPERTS = 512, 1024
_ROPE_SECTIONS = 4
_ROPE_SCALINGS = ("none", "linear", "yarn", "longrope")
_INTEGER_ARRAYS = ("int32[]", "uint32[]")
_READ_GENERAL_KEYS = ("general.architecture", "general.name", "general.file_type")


def check_types(model: Model) -> Iterator[Finding]:
    hparams = hparams_of(model)
    for key, value in model.metadata.items():
        wanted = keys.standard_type(key, hparams.architecture.name)
        if wanted and not _fits(key, value, wanted, hparams):
            # Another runtime may have rules of its own, and llama.cpp never looks at most descriptive keys.
            is_read = key in _READ_GENERAL_KEYS or not key.startswith("general.")
            report = error if is_read and hparams.architecture.is_for_llama_cpp else warning
            shown = plain(value) if isinstance(value, int | float | np.generic) else "VALUE"
            cause = f"it is {type_of(value)}, and llama.cpp wants {wanted}"
            yield report("bad-metadata", key, cause, edit("set", f"{key}={shown}"))
        elif wanted and isinstance(value, float) and not math.isfinite(value):
            yield error("bad-metadata", key, f"it is {value}", edit("set", f"{key}=VALUE"))


def check_sizes(model: Model) -> Iterator[Finding]:
    hparams = hparams_of(model)
    if not hparams.architecture.name:
        cause = "it is missing, or not a name"
        yield error("bad-metadata", "general.architecture", cause, edit("set", "general.architecture=NAME"))
    elif not hparams.architecture.is_for_llama_cpp:
        cause = f"llama.cpp {LLAMA_CPP_BUILD} does not know {hparams.architecture.name!r:.60}, so fewer checks apply"
        yield warning("unsupported-model", "general.architecture", cause, "use a runtime that knows it")
    else:
        faults = [(name, "it is missing") for name in missing_keys(hparams)]
        for name, cause in (*faults, *_wrong_arrays(model, hparams), *_contradictions(model, hparams)):
            key = hparams.key(name)
            remedy = edit("set", f"{key}=VALUE") + " with the value from the model's config.json"
            yield error("bad-metadata", key, cause, remedy)


def _fits(key: str, value: Value, wanted: str, hparams: HParams) -> bool:
    if isinstance(value, np.ndarray) and (key in map(hparams.key, keys.PER_BLOCK) or key.startswith("xielu.")):
        wanted += "[]"
    return type_of(value) in (_INTEGER_ARRAYS if wanted in _INTEGER_ARRAYS else (wanted,))


def _wrong_arrays(model: Model, hparams: HParams) -> Faults:
    depth = hparams.depth
    lengths = dict.fromkeys((*keys.PER_BLOCK, "attention.recurrent_layers"), hparams.block_count)
    lengths |= dict.fromkeys((f"xielu.{name}" for name in ("alpha_n", "alpha_p", "beta", "eps")), depth)
    lengths["attention.kv_source_map"] = depth
    for name, length in lengths.items():
        if isinstance(value := model.metadata.get(hparams.key(name)), np.ndarray) and len(value) != length:
            yield name, f"it has {len(value)} values for {length} blocks"
    for name in keys.BLOCK_FLAGS:
        value = model.metadata.get(hparams.key(name))
        if value is not None and type_of(value) not in ("uint32", "bool[]", *_INTEGER_ARRAYS):
            yield name, f"it is {type_of(value)}, and llama.cpp wants bool[]"
        elif isinstance(value, int) and hparams.architecture.reads(name) and not hparams.architecture.is_partial:
            yield name, "it is one number, and llama.cpp wants a flag for each block"
        elif isinstance(value, np.ndarray) and len(value) < depth and name not in lengths:
            yield name, f"it has {len(value)} values for {depth} blocks"
    ratios = model.metadata.get(hparams.key("attention.compress_ratios"))
    if isinstance(ratios, np.ndarray) and len(ratios) < hparams.block_count:
        yield "attention.compress_ratios", f"it has {len(ratios)} values for {hparams.block_count} blocks"
    name = "rope.dimension_sections"
    sections = model.metadata.get(hparams.key(name))
    if isinstance(sections, np.ndarray) and len(sections) != _ROPE_SECTIONS and hparams.architecture.reads(name):
        yield name, f"it has {len(sections)} values, and llama.cpp reads {_ROPE_SECTIONS}"


def _contradictions(model: Model, hparams: HParams) -> Faults:
    for name in ("block_count", "embedding_length"):
        if hparams.number(name, 1) == 0:
            yield name, "it is 0"
    if str(model.metadata.get(keys.MODEL)) in kinds.WITHOUT_TOKENS and not hparams.number("vocab_size"):
        yield "vocab_size", "it is missing or 0, and there is no tokenizer to count"
    if hparams.block_count > _MAX_BLOCKS:
        yield "block_count", f"it is {hparams.block_count:,}, and llama.cpp takes {_MAX_BLOCKS} at most"
    if hparams.mtp_layers > hparams.block_count:
        yield "nextn_predict_layers", f"it is {hparams.mtp_layers:,}, of {hparams.block_count} blocks"
    scaling = model.metadata.get(hparams.key("rope.scaling.type"))
    if isinstance(scaling, str) and scaling not in _ROPE_SCALINGS:
        yield "rope.scaling.type", f"{scaling!r:.60} is none of {', '.join(_ROPE_SCALINGS)}"

    count, used = hparams.expert_count, hparams.experts_used
    if count > _MAX_EXPERTS:
        yield "expert_count", f"it is {count:,}, and llama.cpp takes {_MAX_EXPERTS} at most"
    if (used > count or (count and not used)) and not (count <= 1 and hparams.architecture.experts.one_is_none):
        yield "expert_used_count", f"it is {used}, of {count} experts"
    if not count and any(name.endswith(".ffn_gate_inp.weight") for name in model.tensors):
        yield "expert_count", "it is missing or 0, and the model has experts"
    groups, groups_used = hparams.number("expert_group_count"), hparams.number("expert_group_used_count")
    if groups and (groups >= count or count % groups):
        yield "expert_group_count", f"{count} experts do not make {groups} equal groups of two or more"
    elif groups > 1 and not 0 < groups_used < groups:
        yield "expert_group_used_count", f"it is {groups_used}, of {groups} groups"

    if block := next((block for block in hparams.blocks if block.attends and block.heads % block.kv_heads), None):
        yield "attention.head_count_kv", f"{block.kv_heads} does not divide the {block.heads} heads"
    yield from hparams.architecture.key_faults(hparams)
