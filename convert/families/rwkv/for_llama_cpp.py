"""RWKV as llama.cpp's architectures rwkv6 and rwkv7."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from ....formats import views
from ....formats.metadata import Metadata, plain, whole_number
from ....formats.model import Model
from ....formats.records import MAX_LAYERS
from ....formats.tensors import Shape, Tensor
from ....quant.errors import FormatError, UnsupportedError
from ...mapping.rules import Rule, Weight, apply_rules
from ...mapping.steps import Reshape, Scale, Step, Transpose
from .transforms import Fuse
from .weights import LERPS, NORM_EPSILON, Sizes, Weights, zeros

# The first that matches renames a tensor of a layer.
_NAMES = {
    r"ln1": "attn_norm",
    r"ln2": "attn_norm_2",
    r"att\.ln_x": "time_mix_ln",
    r"att\.time_faaaa": "time_mix_first",
    r"att\.time_maa_x": "time_mix_lerp_x",
    r"att\.(?:time_maa_|time_)?(\w+)": r"time_mix_\1",
    r"ffn\.(?:time_maa|x)_(\w)": r"channel_mix_lerp_\1",
    r"ffn\.(\w+)": r"channel_mix_\1",
}
_OUTSIDE_BLOCKS = {"emb": "token_embd", "blocks.0.ln0": "token_embd_norm", "ln_out": "output_norm", "head": "output"}
_FUSED = "time_mix_lerp_fused.weight"

# For each low-rank pair, the key of its rank, and how many pairs of that rank it holds.
_RANK_KEYS = {
    "6": {"time_maa_w": ("time_mix_extra_dim", 5), "time_decay_w": ("time_decay_extra_dim", 1)},
    "7": {
        "w": ("attention.decay_lora_rank", 1),
        "a": ("attention.iclr_lora_rank", 1),
        "g": ("attention.gate_lora_rank", 1),
        "v": ("attention.value_residual_mix_lora_rank", 1),
    },
}
_SIZE_KEYS = {"layers": "block_count", "hidden": "embedding_length", "width": "feed_forward_length"}
# A recurrent model has no limit. This is the number that llama.cpp's own converter states.
_CONTEXT_LENGTH = 1 << 20
_ZERO_LORA_RANK = 8


def write(weights: Weights, file: str) -> Model:
    """The model, but for its vocabulary."""
    if weights.sizes.version == "5.2":
        weights = _as_version_6(weights)
    s = weights.sizes
    if s.version not in _RANK_KEYS:
        raise UnsupportedError.of(
            "unsupported-model", file, f"llama.cpp cannot run RWKV {s.version}", "convert it with --format rwkv.cpp"
        )
    ranks = {"v": s.ranks.get("a", 0), **s.ranks}
    own: Metadata = {
        "context_length": _CONTEXT_LENGTH,
        **{key: getattr(s, size) for size, key in _SIZE_KEYS.items()},
        "attention.head_count": 0,
        "attention.layer_norm_epsilon": NORM_EPSILON,
        "wkv.head_size": s.head_size,
        **{key: ranks[stem] // pairs for stem, (key, pairs) in _RANK_KEYS[s.version].items()},
    }
    architecture = f"rwkv{s.version}"
    metadata = {"general.architecture": architecture} | {f"{architecture}.{key}": value for key, value in own.items()}
    unused = {name: zeros(shape) for name, shape in _unused(s).items()}
    return Model("gguf", metadata, apply_rules(_rules(s), weights.tensors) | unused)


def read(model: Model) -> Weights:
    file, architecture = model.sources[0].name, model.architecture
    if architecture not in ("rwkv6", "rwkv7"):
        raise UnsupportedError.of(
            "unsupported-model", file, f"its architecture is {architecture!r:.40}", "give a RWKV model"
        )
    epsilon = plain(model.metadata.get(key := f"{architecture}.attention.layer_norm_epsilon", 0.0))
    if not (isinstance(epsilon, float) and math.isclose(epsilon, NORM_EPSILON, rel_tol=1e-3)):
        raise UnsupportedError.of(
            "unsupported-config",
            file,
            f"{key} is {epsilon!r:.40}, and only RWKV's own {NORM_EPSILON} is supported",
            "run this file in llama.cpp",
        )
    s = _sizes(model)
    unused = _unused(s)
    tensors = {name: tensor for name, tensor in model.tensors.items() if name not in unused}
    for number in range(s.layers):
        _fuse_lerps(tensors, f"blk.{number}.", s)
    rescale_every = whole_number(model.metadata, "rwkv6.rescale_every_n_layers") if s.version == "6" else 0
    return Weights.restore(s, _rules(s, rescale_every), tensors, file)


def _as_version_6(weights: Weights) -> Weights:
    """Version 6 adds low-rank terms, which may be zero, and its lerp weight is one minus version 5's."""
    sizes = replace(
        weights.sizes, version="6", ranks={"time_maa_w": 5 * _ZERO_LORA_RANK, "time_decay_w": _ZERO_LORA_RANK}
    )
    tensors = {name: zeros(shape) for name, shape in sizes.shapes().items()}
    for name, tensor in weights.tensors.items():
        if ".time_mix_" in name:
            tensor = views.apply(views.apply(tensor, "multiply", -1), "add", 1)
        tensors[name.replace(".time_mix_", ".time_maa_")] = tensor
    return Weights(sizes, tensors)


def _rules(s: Sizes, rescale_every: int = 0) -> Iterator[Rule]:
    """With `rescale_every_n_layers`, the hidden state is halved that often, and what is added to it is scaled too."""
    for name, shape in s.shapes().items():
        module, _, part = name.rpartition(".")
        if module in _OUTSIDE_BLOCKS:
            yield Weight(name, f"{_OUTSIDE_BLOCKS[module]}.{part}", shape)
    lerps = [f"att.{'x' if s.version == '7' else 'time_maa'}_{letter}" for letter in LERPS[s.version]]
    steps: dict[str, list[Step]] = {f"att.{stem}{half}": [Transpose()] for stem in s.ranks for half in "12"}
    steps["att.r_k"] = [Reshape((s.hidden,))]
    for number in range(s.layers):
        source, target = f"blocks.{number}.", f"blk.{number}."
        if rescale_every > 0 and number >= rescale_every:
            steps |= {
                name: [Scale(0.5 ** (number // rescale_every))] for name in ("att.output.weight", "ffn.value.weight")
            }
        yield Fuse([source + name for name in lerps], target + _FUSED, (len(lerps), 1, 1, s.hidden))
        for name, shape in s.block(number).items():
            if name not in lerps:
                yield Weight(source + name, target + _renamed(name), shape, steps.get(name, ()))


def _renamed(name: str) -> str:
    module = name.removesuffix(".weight").removesuffix(".bias")
    renamed = next(found.expand(new) for old, new in _NAMES.items() if (found := re.fullmatch(old, module)))
    return renamed + (name.removeprefix(module) or ".weight")


def _unused(s: Sizes) -> dict[str, Shape]:
    """llama.cpp loads a value residual for the first layer too, and never applies it."""
    if s.version != "7":
        return {}
    shapes = (s.hidden,), (s.ranks["a"], s.hidden), (s.hidden, s.ranks["a"])
    return {f"blk.0.time_mix_v{number}.weight": shape for number, shape in enumerate(shapes)}


def _sizes(model: Model) -> Sizes:
    def number(key: str, most: int = 1 << 31) -> int:
        if not 0 < (value := whole_number(model.metadata, f"{model.architecture}.{key}")) <= most:
            raise FormatError.of(
                "bad-metadata",
                model.sources[0].name,
                f"{model.architecture}.{key} is missing or out of range",
                "convert the model again",
            )
        return value

    version, embedding = model.architecture[-1], model.tensors.get("token_embd.weight")
    hidden = number(_SIZE_KEYS["hidden"])
    return Sizes(
        version=version,
        layers=number(_SIZE_KEYS["layers"], MAX_LAYERS),
        vocabulary=max(embedding.row_count, 1) if embedding else 1,
        hidden=hidden,
        width=number(_SIZE_KEYS["width"]),
        heads=math.gcd(hidden, hidden // number("wkv.head_size", hidden)),
        ranks={stem: pairs * number(key) for stem, (key, pairs) in _RANK_KEYS[version].items()},
    )


def _fuse_lerps(tensors: dict[str, Tensor], prefix: str, s: Sizes) -> None:
    """Files from before 2025 hold these one by one."""
    names = [f"{prefix}time_mix_lerp_{letter}.weight" for letter in LERPS[s.version]]
    if all(name in tensors and tensors[name].size == s.hidden for name in names):
        tensors[prefix + _FUSED] = views.stack([views.reshape(tensors.pop(name), (s.hidden,)) for name in names])
