"""Seeded RWKV checkpoints, in the names and shapes that training saves, and the `rwkv` package as their judge."""

import importlib.util
import os
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from . import needs

# "5.1 gated" came between 5.1 and 5.2: it has a gate, and still one decay for each head.
VERSIONS = ("4", "5.1", "5.1 gated", "5.2", "6", "7")
HEAD_SIZE = 64


def shapes(version, *, hidden=128, layers=3, vocabulary=256):
    heads, vector, square = hidden // HEAD_SIZE, (1, 1, hidden), (hidden, hidden)

    def norm(name):
        return {f"{name}.weight": (hidden,), f"{name}.bias": (hidden,)}

    def vectors(stem, endings):
        return {stem + ending: vector for ending in endings}

    att = {f"{name}.weight": square for name in ("receptance", "key", "value", "output")}
    att |= {} if version == "4" else norm("ln_x")
    att |= {"gate.weight": square} if version in ("5.1 gated", "5.2", "6") else {}
    ffn = {"key.weight": (2 * hidden, hidden), "value.weight": (hidden, 2 * hidden)}
    if version == "7":
        att |= vectors("x_", "rwkvag") | vectors("", ("w0", "a0", "v0", "k_k", "k_a")) | {"r_k": (heads, HEAD_SIZE)}
        for stem, rank in {"w": 32, "a": 24, "v": 16, "g": 64}.items():
            att |= {f"{stem}1": (hidden, rank), f"{stem}2": (rank, hidden)}
        ffn |= vectors("x_", "k")
    elif version == "6":
        att |= vectors("time_maa_", "xwkvrg") | {"time_decay": vector, "time_faaaa": (heads, HEAD_SIZE)}
        att |= {"time_maa_w1": (hidden, 5 * 32), "time_maa_w2": (5, 32, hidden)}
        att |= {"time_decay_w1": (hidden, 64), "time_decay_w2": (64, hidden)}
        ffn |= vectors("time_maa_", "kr") | {"receptance.weight": square}
    else:
        decay = {"4": (hidden,), "5.2": (heads, HEAD_SIZE)}.get(version, (heads,))
        bonus = "time_first" if version in ("4", "5.1") else "time_faaaa"
        att |= vectors("time_mix_", "kvrg" if "gate.weight" in att else "kvr") | {"time_decay": decay, bonus: decay}
        ffn |= vectors("time_mix_", "kr") | {"receptance.weight": square}
    block = (
        norm("ln1") | norm("ln2") | {f"att.{k}": v for k, v in att.items()} | {f"ffn.{k}": v for k, v in ffn.items()}
    )
    blocks = {f"blocks.{number}.{name}": shape for number in range(layers) for name, shape in block.items()}
    table = vocabulary, hidden
    return {"emb.weight": table} | norm("blocks.0.ln0") | blocks | norm("ln_out") | {"head.weight": table}


def weights(version, **sizes):
    """In bfloat16. Norms and biases are random too, so that a swapped pair shows."""
    torch, rng = needs.module("torch"), np.random.default_rng(0)

    def draw(name, shape):
        if len(shape) == 1 or shape[0] == 1:
            return rng.uniform(0.1, 0.9, shape) - 0.5 * name.endswith(".bias")
        return rng.normal(0, 0.5 if name.endswith(("decay", "faaaa")) else 0.06, shape)

    return {name: torch.tensor(draw(name, shape)).bfloat16() for name, shape in shapes(version, **sizes).items()}


def save(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    needs.module("torch").save(tensors, path)
    return path


def logits(path, version, tokens):
    """What the `rwkv` package computes from a .pth, in float32."""
    # It would apply the first norm in the checkpoint's own precision.
    widened = {name: tensor.float() for name, tensor in needs.module("torch").load(path).items()}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, RWKV_JIT_ON="0", RWKV_CUDA_ON="0"):
        copy = save(Path(folder, "model.pth"), widened)
        model = _package(version == "7").RWKV(str(copy.with_suffix("")), "cpu fp32")
        return model.forward(list(tokens), None)[0].numpy()


@cache
def _package(version_7):
    """The package reads its version from the environment as it is imported, so each gets a copy of the module."""
    needs.module("rwkv")
    spec = importlib.util.find_spec("rwkv.model")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(os.environ, RWKV_V7_ON=str(int(version_7))):
        spec.loader.exec_module(module)
    return module


def tiny(name, type):
    """One of the byte-level models from rwkv.cpp's tests."""
    return needs.shared(f"data/rwkv/tiny-rwkv-{name}-{type}.bin")
