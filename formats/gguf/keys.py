"""The standard keys, and the one type in which llama.cpp reads each. The gguf package has them, but imports slowly."""

import re
from collections.abc import Mapping

from ..metadata import Value

MODEL = "tokenizer.ggml.model"
PRE = "tokenizer.ggml.pre"
TOKENS = "tokenizer.ggml.tokens"
TYPES = "tokenizer.ggml.token_type"
SCORES = "tokenizer.ggml.scores"
MERGES = "tokenizer.ggml.merges"
SEGMENT_COUNT = "tokenizer.ggml.token_type_count"
CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
ADD_BOS = "tokenizer.ggml.add_bos_token"
ADD_EOS = "tokenizer.ggml.add_eos_token"
ADD_SEP = "tokenizer.ggml.add_sep_token"
ADD_SPACE_PREFIX = "tokenizer.ggml.add_space_prefix"
SQUEEZE_SPACES = "tokenizer.ggml.remove_extra_whitespaces"
LOWERCASE = "tokenizer.ggml.normalizer.lowercase"
STRIP_ACCENTS = "tokenizer.ggml.normalizer.strip_accents"
TEMPLATE = "tokenizer.chat_template"
TEMPLATE_NAMES = "tokenizer.chat_templates"

# By the role's name in transformers, where it has one.
TOKEN_IDS = {
    "bos": "tokenizer.ggml.bos_token_id",
    "eos": "tokenizer.ggml.eos_token_id",
    "unk": "tokenizer.ggml.unknown_token_id",
    "sep": "tokenizer.ggml.seperator_token_id",  # GGUF's spelling
    "pad": "tokenizer.ggml.padding_token_id",
    "mask": "tokenizer.ggml.mask_token_id",
    "eot": "tokenizer.ggml.eot_token_id",
    "eom": "tokenizer.ggml.eom_token_id",
}

# SentencePiece numbers its piece types the same way.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

# In these patterns, * stands for the architecture's name.
_TYPES = {
    "string": r"""
        general\.(architecture|type|name|author|version|organization|finetune|basename|description|license|url
                  |quantized_by|size_label)
        | tokenizer\.ggml\.(model|pre) | tokenizer\.chat_template(\..+)? | adapter\.type | \*\.rope\.scaling\.type""",
    "string[]": r"general\.(tags|languages) | tokenizer\.ggml\.(tokens|merges) | tokenizer\.chat_templates",
    "bool": r"""
        tokenizer\.ggml\.(add_(bos|eos|sep)_token|add_space_prefix|remove_extra_whitespaces)
        | \*\.(attention\.causal|rope\.scaling\.finetuned|use_parallel_residual|expert_weights_norm)""",
    "uint32": r"""
        general\.(alignment|file_type|quantization_version) | tokenizer\.ggml\.(\w+_token_id|token_type_count)
        | \*\.( (context|embedding|(expert_(shared_)?)?feed_forward)_length | vocab_size | pooling_type
              | (block|leading_dense_block|expert(_used|_shared|_group|_group_used)?)_count | expert_gating_func
              | attention\.(head_count(_kv)?|(key|value)_length(_mla|_swa)?|sliding_window|\w+_lora_rank)
              | rope\.(dimension_count|scaling\.original_context_length) | nextn_predict_layers
              | ssm\.(conv_kernel|inner_size|state_size|time_step_rank|group_count)
              | wkv\.head_size | shortconv\.l_cache | full_attention_interval )""",
    "float32": r"""
        adapter\.lora\.alpha
        | \*\.( attention\.(layer_norm(_rms)?_epsilon|scale|clamp_kqv|max_alibi_bias) | \w+_logit_softcapping
              | rope\.(freq_base(_swa)?|scale_linear|scaling\.(factor|attn_factor|yarn_\w+))
              | (logit|residual|embedding|expert_weights)_scale )""",
    "float32[]": r"tokenizer\.ggml\.scores",
    "int32[]": r"tokenizer\.ggml\.token_type | \*\.rope\.dimension_sections",
}
# These may also be arrays, with a value for each block.
PER_BLOCK = ("feed_forward_length", "attention.head_count", "attention.head_count_kv")


def standard_type(key: str, architecture: str) -> str | None:
    if key.startswith(architecture + "."):
        key = "*" + key.removeprefix(architecture)
    return next((type for type, pattern in _TYPES.items() if re.fullmatch(pattern, key, re.VERBOSE)), None)


def templates(metadata: Mapping[str, Value]) -> list[tuple[str, str]]:
    """The key and text of each chat template."""
    return [(k, v) for k, v in metadata.items() if isinstance(v, str) and f"{k}.".startswith(f"{TEMPLATE}.")]
