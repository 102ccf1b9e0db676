"""RWKV checkpoints: a .pth from training, and the Hugging Face layouts, which differ from it in little but names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ....formats import views
from ....formats.rwkv_cpp import VALUE_RESIDUAL
from ....formats.tensors import Tensor
from ....quant.errors import FormatError, warn
from ...mapping.config import Config
from ...mapping.rules import Pool, Rename
from .transforms import Fuse
from .weights import HEAD_NORM_EPSILON, LERPS, NORM_EPSILON, Sizes, Weights, conform

_RENAMES = {
    # Lightning, DataParallel and torch.compile, then transformers' base models.
    r"^((_forward_module|module|_orig_mod|model|rwkv\d?)\.)+": "",
    # transformers, and the repositories of versions 5 to 7 that bring their own code.
    r"^embeddings\.": "emb.",
    r"\.(pre_ln|pre_norm)\.": ".ln0.",
    r"\.(attention|attn)\.": ".att.",
    r"\.feed_forward\.": ".ffn.",
    r"(?<=\.time_mix_[kvrg])(ey|alue|eceptance|ate)$": "",
    # flash-linear-attention.
    r"^layers\.": "blocks.",
    r"^norm\.": "ln_out.",
    r"^lm_head\.": "head.",
    r"\.attn_norm\.": ".ln1.",
    r"\.ffn_norm\.": ".ln2.",
    r"\.g_norm\.": ".ln_x.",
    **{rf"\.{name[0]}_proj\.": f".{name}." for name in ("receptance", "key", "value", "output")},
    r"_lora\.lora\.0\.weight$": "1.weight",
    r"_lora\.lora\.2\.weight$": "2.weight",
    r"_lora\.lora\.2\.bias$": "0",
}
_FIRST_LAYER_NORM = re.compile(r"(^|\.)(blocks|layers)\.0\.(ln0|pre_ln|pre_norm)\.weight$")
_LINEAR_LOW_RANK = re.compile(r"\.att\.[wavg][12]\.weight$")


@dataclass(frozen=True, kw_only=True)
class RwkvConfig(Config):
    """What a config.json can add to the tensors, or be checked against."""

    ALIASES = {"layer_norm_epsilon": ("norm_eps",)}
    HARMLESS = (
        # Shown by the weights.
        "(attention_hidden|intermediate|head)_size|hidden_ratio|num_(attention_)?heads|value_dim|.*_low_rank_dim",
        "time_(mix|decay)_extra_dim|norm_bias",
        # The length in training, and the choice of kernels.
        "context_length|max_position_embeddings|rescale_every|attn_mode|fuse_.*|use_l2warp",
    )
    ASSUMED = {"norm_first": True, "embedding_layer_norm_fused": False, "group_norm_epsilon": HEAD_NORM_EPSILON}

    vocab_size: int | None = None
    hidden_size: int | None = None
    num_hidden_layers: int | None = None
    head_dim: int | None = None
    head_size_divisor: int = 8
    layer_norm_epsilon: float = NORM_EPSILON
    hidden_act: str = "sqrelu"
    tie_word_embeddings: bool = False


def is_rwkv(names: Iterable[str]) -> bool:
    """No other family has a norm that only its first layer applies."""
    return any(map(_FIRST_LAYER_NORM.search, names))


def read(stored: Mapping[str, Tensor], settings: Mapping[str, Any], file: str) -> Weights:
    """`settings` are those of the model's config.json, and empty for a checkpoint that has none."""
    config = RwkvConfig.read(settings)
    config.require(layer_norm_epsilon=NORM_EPSILON, head_size_divisor=8, hidden_act="sqrelu")
    config.warn_of_unknown_keys(settings)
    pool = Pool(dict(stored))
    for pattern, replacement in _RENAMES.items():
        pool.left.update(Rename(pattern, replacement).forward(pool))
    if config.tie_word_embeddings and "emb.weight" in pool:
        pool.left.setdefault("head.weight", pool.left["emb.weight"])
    tensors = _with_plain_low_rank(pool.left)
    sizes = Sizes.measure(tensors, file)
    _compare(config, sizes, file)
    for number in range(sizes.layers):
        _upgrade_early_layout(Pool(tensors, f"blocks.{number}.att."), sizes)
    for name in VALUE_RESIDUAL:
        tensors.pop(f"blocks.0.{name}", None)
    return Weights(sizes, conform(tensors, sizes.shapes(), file))


def _with_plain_low_rank(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """flash-linear-attention keeps the low-rank pairs as linear layers, whose weights are transposed."""
    linear = {name for name, tensor in tensors.items() if _LINEAR_LOW_RANK.search(name) and len(tensor.shape) == 2}
    plain = {name.removesuffix(".weight"): views.swapaxes(tensors[name], 0, 1) for name in linear}
    return plain | {name: tensor for name, tensor in tensors.items() if name not in linear}


def _upgrade_early_layout(attention: Pool, sizes: Sizes) -> None:
    """Rewrites what early checkpoints of a version store in another form."""

    def put(name: str, tensor: Tensor) -> None:
        attention.left[attention.prefix + name] = tensor

    if sizes.version == "7" and "x_x" in attention:
        names = [f"x_{letter}" for letter in LERPS["7"]]
        for name, vector in Fuse(names, "x_x", (len(names), sizes.hidden)).backward(attention):
            put(name, vector)
    if sizes.version.startswith("5") and "time_first" in attention and "time_faaaa" not in attention:
        put("time_faaaa", views.apply(attention.take("time_first"), "exp"))
    # Between 5.1 and 5.2 came models with a gate, but still one decay for each head.
    for name in filter(attention.__contains__, ("time_decay", "time_faaaa") if sizes.version == "5.2" else ()):
        if (tensor := attention.take(name)).size == sizes.heads:
            tensor = views.concatenate([views.reshape(tensor, (sizes.heads, 1))] * sizes.head_size, axis=1)
        put(name, tensor)


def _compare(config: RwkvConfig, sizes: Sizes, file: str) -> None:
    measured = {"vocab_size": sizes.vocabulary, "hidden_size": sizes.hidden, "num_hidden_layers": sizes.layers}
    for key, value in measured.items():
        if (stated := getattr(config, key)) not in (None, value):
            raise FormatError.of(
                "wrong-shape", file, f"config.json has {key} {stated} and the weights {value}", "download both again"
            )
    if config.head_dim not in (None, 64):
        warn(
            "runtime-differs",
            file,
            "the group norm (ln_x) gets the epsilon of a head size of 64, which is slightly off for this model's",
        )
