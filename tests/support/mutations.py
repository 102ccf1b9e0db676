"""Ways to damage a file. Each takes its bytes and a `random.Random`, and gives other bytes."""

import json
import math
import struct

import numpy as np

from ggufsmith.formats import gguf
from ggufsmith.formats.model import Entry
from ggufsmith.formats.sources import MemorySource
from ggufsmith.quant.types import TensorType

EDGES = [0, 1, 2, 3, 7, 31, 32, 255, 256, *(2**bits + step for bits in (16, 20, 31, 32, 63) for step in (-1, 0)), -1]
TEXTS = ["", " ", "a b", "0", "none", "\x00\x1b\n", "\udcff", "../x", "(", "{% if %}", "<s>", "x" * 300]
JSON_VALUES = [
    *EDGES, *TEXTS, None, True, False, 0.5, -1e300, math.inf, math.nan, 10**400,
    [], [0], [None], [[]], ["a"], ["a", "b"], [{}], {}, {"a": 1}, {"type": "a"},
]  # fmt: skip
GGUF_VALUES = [
    *(edge for edge in EDGES if 0 <= edge < 2**32), *TEXTS, True, 0.5, math.inf, math.nan,
    np.int8(-1), np.uint64(2**64 - 1), np.float64(1e300), [], ["a"], ["a"] * 3, (), (["a"], np.ones(2, "u1")),
    *(np.full(length, value, dtype) for length in (0, 2, 99) for value, dtype in ((0, "u4"), (-5, "i4"), (1, "?"))),
    np.full(2, math.nan, "f4"), np.full(2, 2**64 - 1, "u8"),
]  # fmt: skip
# Keys that the seeds lack, and that change how a model is understood.
OTHER_KEYS = """
    general.type general.alignment general.file_type split.count split.no adapter.type tokenizer.ggml.scores
    tokenizer.chat_template.tools *.expert_count *.expert_used_count *.expert_shared_count *.nextn_predict_layers
    *.attention.sliding_window *.attention.sliding_window_pattern *.attention.key_length *.attention.shared_kv_layers
    *.wkv.head_size *.ssm.conv_kernel *.rescale_every_n_layers *.full_attention_interval *.rope.scaling.type
"""
ARCHITECTURES = ["gemma3", "gemma4", "qwen3next", "jamba", "deepseek2", "bert", "t5", "clip", "rwkv6", "rwkv7"]


def of_bytes(data, rng):
    """The seeds' weights are zeros, so a place near a byte that is not zero is a place in a header."""
    at = max(0, int(rng.choice(np.flatnonzero(np.frombuffer(data, np.uint8)))) - rng.choice([0, 0, 0, 1, 3, 4, 8]))
    width = rng.choice([1, 1, 2, 4, 4, 8])
    before, field, after = data[:at], data[at : at + width], data[at + width :]
    match rng.randrange(10):
        case 0:
            return before
        case 1:
            return before + after
        case 2:
            return before + data[rng.randrange(len(data)) :][: rng.choice([1, 8, 64])] + field + after
        case 3 | 4:
            return before + rng.randbytes(width) + after
        case 5 | 6:
            number = int.from_bytes(field, "little") + rng.choice([-2, -1, 1, 2, 32])
        case _:
            number = rng.choice(EDGES)
    return before + (number % 256**width).to_bytes(width, "little") + after


def of_json(data, rng):
    """Still JSON, with one value or key changed or taken out, at any depth."""
    root = parent = [json.loads(data)]
    key = 0
    while isinstance(node := parent[key], dict | list) and node and (parent is root or rng.random() < 0.8):
        parent, key = node, rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    match rng.randrange(8):
        case 0 if parent is not root:
            del parent[key]
        case 1 if isinstance(parent, dict):
            parent[rng.choice(TEXTS)] = parent.pop(key)
        case 2:
            parent[key] = rng.choice(list(parent.values()) if isinstance(parent, dict) else parent)
        case _:
            parent[key] = rng.choice(JSON_VALUES)
    return json.dumps(root[0]).encode()


def of_safetensors_header(data, rng):
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = of_json(data[8:end], rng)
    return struct.pack("<Q", len(header)) + header + data[end:]


def of_gguf_contents(data, rng):
    """Still a well-formed GGUF, whose keys and tensors no longer make a model."""
    model = gguf.read_file(MemorySource(data))
    metadata, tensors = dict(model.metadata), {name: (t.type, t.shape) for name, t in model.tensors.items()}
    for _ in range(rng.choice([1, 1, 2, 4])):
        _change_tensor(tensors, rng) if tensors and rng.random() < 0.35 else _change_key(metadata, rng)
    entries = [Entry(name, type, shape, type.nbytes(math.prod(shape))) for name, (type, shape) in tensors.items()]
    laid = gguf.layout(metadata, entries)
    return laid.headers[0] + (rng.randbytes if rng.random() < 0.3 else bytes)(laid.size - len(laid.headers[0]))


def _change_key(metadata, rng):
    architecture = str(metadata.get("general.architecture"))
    key = rng.choice(list(metadata) if rng.random() < 0.7 else OTHER_KEYS.replace("*", architecture).split())
    if key == "general.alignment":
        metadata[key] = rng.choice([1, 8, 4096])
    elif rng.random() < 0.15:
        other = rng.choice(ARCHITECTURES)
        metadata |= {name.replace(f"{architecture}.", f"{other}."): value for name, value in metadata.items()}
        metadata["general.architecture"] = other
    elif rng.random() < 0.15:
        metadata.pop(key, None)
    else:
        metadata[key] = rng.choice(GGUF_VALUES)


def _change_tensor(tensors, rng):
    type, shape = tensors.pop(name := rng.choice(list(tensors)))
    match rng.randrange(4):
        case 0:
            other = rng.choice([name.replace("0", rng.choice(["7", "999999999"])), f"{name}.lora_a", *TEXTS[:-1]])
            tensors[other] = type, shape
        case 1:
            tensors[name] = TensorType.F32, tuple(rng.choices([0, 1, 2, 32], k=rng.randrange(4)))
        case 2:
            type = rng.choice(list(TensorType))
            tensors[name] = type, shape if shape and type.holds(shape[-1]) else (2, type.block_size)
