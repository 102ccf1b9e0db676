"""The two halves of a RWKV layer, for each version.

Inputs are (tokens, channels): `x`, and `before`, which is `x` one token earlier. Matrices take all tokens at once;
only the memory goes token by token. No function changes the memory that it is given.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...convert.families.rwkv.weights import HEAD_NORM_EPSILON, LERPS, NORM_EPSILON
from .parameters import Parameters

Array: TypeAlias = NDArray[Any]


def norm(p: Parameters, module: str, x: Array, epsilon: float = NORM_EPSILON) -> Array:
    """Over the last axis, which for (tokens, heads, channels) is each head by itself. Gives (tokens, channels)."""
    centred = x - x.mean(axis=-1, keepdims=True)
    scaled = centred / np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + epsilon)
    normed: Array = scaled.reshape(len(x), -1) * p[f"{module}.weight"] + p[f"{module}.bias"]
    return normed


def mix_channels(p: Parameters, x: Array, before: Array) -> Array:
    out = p.linear("value", np.square(np.maximum(p.linear("key", _blend(p, "k", x, before)), 0)))
    return out * _sigmoid(p.linear("receptance", _blend(p, "r", x, before))) if "receptance.weight" in p else out


def mix_time_4(p: Parameters, x: Array, before: Array, memory: Array) -> tuple[Array, Array]:
    """An average of past values, weighted by exp(key). Its two sums are stored divided by exp(scale)."""

    def add(sums: Array, scale: Array, key: Array, value: Array) -> Array:
        top = np.maximum(scale, key)
        return np.vstack([sums * np.exp(scale - top) + np.exp(key - top) * np.stack([value, np.ones_like(key)]), top])

    r, k, v = _project(p, {letter: _blend(p, letter, x, before) for letter in "rkv"})
    bonus, decay, out = p["time_first"], np.exp(p["time_decay"]), np.empty_like(x)
    for t in range(len(x)):
        total, weight, _ = add(memory[:2], memory[2], bonus + k[t], v[t])
        out[t] = total / weight
        memory = add(memory[:2], memory[2] - decay, k[t], v[t])
    return p.linear("output", _sigmoid(r) * out), memory


def mix_time_5(p: Parameters, x: Array, before: Array, memory: Array) -> tuple[Array, Array]:
    inputs = {letter: _blend(p, letter, x, before) for letter in LERPS["5.2"] if f"time_mix_{letter}" in p}
    return _attend(p, inputs, np.tile(p["time_decay"], (len(x), 1)), memory)


def mix_time_6(p: Parameters, x: Array, before: Array, memory: Array) -> tuple[Array, Array]:
    """Version 5, with blends and a decay that depend on the token."""
    low = np.tanh(_blend(p, "x", x, before) @ p["time_maa_w1"])
    shifts = low.reshape(len(x), len(LERPS["6"]), -1).swapaxes(0, 1) @ p["time_maa_w2"]
    inputs = {
        letter: _blend(p, letter, x, before) + (before - x) * shift
        for letter, shift in zip(LERPS["6"], shifts, strict=True)
    }
    return _attend(p, inputs, p["time_decay"] + np.tanh(inputs["w"] @ p["time_decay_w1"]) @ p["time_decay_w2"], memory)


def mix_time_7(
    p: Parameters, x: Array, before: Array, memory: Array, first_values: Array | None
) -> tuple[Array, Array, Array]:
    """Each head's (value, key) matrix also forgets along one direction. Also gives the first layer's values."""
    inputs = {letter: _blend(p, letter, x, before) for letter in LERPS["7"]}
    r, k, v = _project(p, inputs)
    decay = np.exp(-math.exp(-0.5) * _sigmoid(p["w0"] + np.tanh(inputs["w"] @ p["w1"]) @ p["w2"]))
    rate = _sigmoid(p["a0"] + inputs["a"] @ p["a1"] @ p["a2"])
    gate = _sigmoid(inputs["g"] @ p["g1"]) @ p["g2"]
    if first_values is None:
        first_values = v
    else:
        v = v + (first_values - v) * _sigmoid(p["v0"] + inputs["v"] @ p["v1"] @ p["v2"])
    stale, k = k * p["k_k"], k * (1 + (rate - 1) * p["k_a"])
    r, k, v, decay, rate, stale = _by_head(memory, r, k, v, decay, rate, stale)
    stale = stale / np.maximum(np.linalg.norm(stale, axis=-1, keepdims=True), 1e-12)
    out = np.empty_like(v)
    for t in range(len(x)):
        forgotten = memory @ stale[t, :, :, None] * (stale[t] * rate[t])[:, None]
        memory = memory * decay[t, :, None] - forgotten + v[t, :, :, None] * k[t, :, None]
        out[t] = (memory @ r[t, :, :, None])[..., 0]
    bonus = ((r * k * p["r_k"]).sum(axis=-1, keepdims=True) * v).reshape(x.shape)
    return p.linear("output", (norm(p, "ln_x", out, HEAD_NORM_EPSILON) + bonus) * gate), memory, first_values


def _attend(p: Parameters, inputs: dict[str, Array], log_log_decay: Array, memory: Array) -> tuple[Array, Array]:
    """Each head keeps a (key, value) matrix. A token sees that, and itself with a bonus."""
    r, k, v, decay = _by_head(memory, *_project(p, inputs), np.exp(-np.exp(log_log_decay)))
    bonus, out = p["time_faaaa"].reshape(len(memory), -1, 1), np.empty_like(v)
    for t in range(len(r)):
        pairs = k[t, :, :, None] * v[t, :, None]
        out[t] = (r[t, :, None] @ (bonus * pairs + memory))[:, 0]
        memory = pairs + decay[t, :, :, None] * memory
    out = norm(p, "ln_x", out, HEAD_NORM_EPSILON)
    if "g" in inputs:
        gate = p.linear("gate", inputs["g"])
        out = out * gate * _sigmoid(gate)
    return p.linear("output", out), memory


def _blend(p: Parameters, letter: str, x: Array, before: Array) -> Array:
    """Up to version 5 a parameter is the share of this token; after that, of the one before."""
    if f"time_mix_{letter}" in p:
        blended: Array = before + (x - before) * p[f"time_mix_{letter}"]
    else:
        blended = x + (before - x) * p[f"x_{letter}" if f"x_{letter}" in p else f"time_maa_{letter}"]
    return blended


def _project(p: Parameters, inputs: dict[str, Array]) -> list[Array]:
    return [p.linear(module, inputs[module[0]]) for module in ("receptance", "key", "value")]


def _by_head(memory: Array, *arrays: Array) -> list[Array]:
    return [array.reshape(len(array), len(memory), -1) for array in arrays]


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))
