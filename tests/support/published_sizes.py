"""Each row of `CASES` at the layer sizes of a published model, which are transformers' defaults."""

import copy
import re

from . import needs, tiny_models
from .cases import CASES

# A row keeps the settings that choose its layers and features, and loses those that make it tiny.
_SIZES = re.compile(
    r"""
      \w*(size|_dim|dim_\w+|_rank|heads?|_mlp|_ff|_kv|n_inner|d_model|_state|_d_ssm)(_per_layer_input)?
    | (n_routed|(moe_)?num|num_local)_experts | (mamba_)?n_groups | o_groups | expand | hc_lowrank
    | rope_parameters | partial_rotary_factor | \w*max_position_embeddings | ngram_vocab_size_base | split_ngram_parts
    """,
    re.VERBOSE,
)
# Where transformers has no default, or one that no published model has.
_PUBLISHED = {
    "hunyuan": {"head_dim": 128},
    "hunyuan moe": {"head_dim": 128, "num_experts": 64},
    "hunyuan vl": {"head_dim": 128},
    "bloom": {"hidden_size": 14336, "n_head": 112},
    "dots1": {"n_routed_experts": 128},
    "gemma 4, experts": {"num_experts": 128, "moe_intermediate_size": 704, "hidden_size_per_layer_input": 0},
    "glm 4 moe": {"head_dim": 128},
    "glm 4v moe": {"head_dim": 128},
    "nemotron 4": {"num_key_value_heads": 8},
    "qwen4 exp": {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 128, "partial_rotary_factor": 0.25},
}


def config_of(name):
    case = CASES[name]
    text = case.settings.get("text_config", case.settings)
    settings = {key: value for key, value in text.items() if not _SIZES.fullmatch(key)}
    settings = {"num_hidden_layers": 2} | settings | _PUBLISHED.get(name, {})
    if "text_config" in case.settings:
        settings = case.settings | {"text_config": settings}
    return needs.module("transformers").AutoConfig.for_model(case.model_type, **copy.deepcopy(settings))


def hollow_model(config):
    """Its weights have shapes and no values."""
    with needs.module("torch").device("meta"):
        return tiny_models.auto_class(config).from_config(config)
