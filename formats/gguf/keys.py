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
SAMPLING = "general.sampling."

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

# A name that starts with a dot goes under the architecture's prefix.
_NAMES = {
    "string": """
        .classifier.activation .rope.scaling.type .rope.section_order adapter.type general.architecture
        general.author general.basename general.description general.finetune general.license general.name
        general.organization general.quantized_by general.sampling.sequence general.size_label
        general.source.huggingface.repository general.source.repo_url general.source.revision
        general.source.subfolder general.source.url general.type general.url general.version tokenizer.chat_template
        tokenizer.ggml.metaspace.prepend_scheme tokenizer.ggml.model tokenizer.ggml.pre""",
    "string[]": """
        .classifier.output_labels general.languages general.tags tokenizer.chat_templates tokenizer.ggml.merges
        tokenizer.ggml.tokens""",
    "bool": """
        .attention.causal .classifier_free_guidance .expert_weights_norm .rope.scaling.finetuned .ssm.dt_b_c_rms
        .swin_norm .use_parallel_residual prism.hadamard.tied_output tokenizer.ggml.add_bos_token
        tokenizer.ggml.add_eos_token tokenizer.ggml.add_sep_token tokenizer.ggml.add_space_prefix
        tokenizer.ggml.clean_spaces tokenizer.ggml.dna_auto_tags tokenizer.ggml.normalizer.lowercase
        tokenizer.ggml.normalizer.nfc tokenizer.ggml.normalizer.strip_accents
        tokenizer.ggml.remove_extra_whitespaces""",
    "uint32": """
        .attention.decay_lora_rank .attention.gate_lora_rank .attention.group_norm_groups .attention.head_count
        .attention.head_count_kv .attention.iclr_lora_rank .attention.indexer.block_size
        .attention.indexer.head_count .attention.indexer.key_length .attention.indexer.kpool
        .attention.indexer.local_blocks .attention.indexer.top_k .attention.key_length .attention.key_length_mla
        .attention.key_length_mla_swa .attention.key_length_swa .attention.kv_lora_rank .attention.kv_lora_rank_swa
        .attention.output_group_count .attention.output_lora_rank .attention.q_lora_rank
        .attention.relative_buckets_count .attention.shared_kv_layers .attention.sliding_window
        .attention.temperature_length .attention.value_length .attention.value_length_mla
        .attention.value_length_mla_swa .attention.value_length_swa .attention.value_residual_mix_lora_rank
        .attn_res.block_size .block_count .classifier.pooling_type .context_length .convnext.block_count
        .convnext.embedding_length .decision.block_count .decoder_block_count .embedding_length
        .embedding_length_out .embedding_length_per_layer_input .expert_chunk_feed_forward_length .expert_count
        .expert_feed_forward_length .expert_gating_func .expert_group_count .expert_group_used_count
        .expert_latent_length .expert_shared_count .expert_shared_feed_forward_length .expert_used_count
        .experts_per_group .features_length .feed_forward_length .full_attention_interval .hash_layer_count
        .hyper_connection.count .hyper_connection.low_rank .hyper_connection.sinkhorn_iterations
        .interleave_moe_layer_step .kda.head_dim
        .leading_dense_block_count .moe_every_n_layers .moe_latent_size .n_deepstack_layers .nextn_predict_layers
        .pooling_type .posnet.block_count .posnet.embedding_length .rescale_every_n_layers .rope.dimension_count
        .rope.dimension_count_swa .rope.scaling.original_context_length .shortconv.l_cache .ssm.conv_kernel
        .ssm.group_count .ssm.inner_size .ssm.state_size .ssm.time_step_rank .time_decay_extra_dim
        .time_mix_extra_dim .token_shift_count .vocab_size .wkv.head_size general.alignment general.file_type
        general.quantization_version prism.hadamard.version tokenizer.ggml.token_type_count""",
    "float32": """
        .activation.situ_beta .activation.situ_linear_beta .attention.clamp_kqv .attention.compress_rope_freq_base
        .attention.group_norm_epsilon .attention.layer_norm_epsilon .attention.layer_norm_rms_epsilon
        .attention.max_alibi_bias .attention.output_scale .attention.scale .attention.temperature_scale
        .attention.value_scale .attn_logit_softcapping .embedding_scale .expert_group_scale .expert_weights_scale
        .final_logit_softcapping .hyper_connection.epsilon .hyper_connection.magnitude .kda.gate_lower_bound
        .logit_scale .post_norm_epsilon .residual_scale .rope.freq_base .rope.freq_base_spatial .rope.freq_base_swa
        .rope.scale_linear .rope.scaling.alpha .rope.scaling.attn_factor .rope.scaling.factor
        .rope.scaling.yarn_attn_factor .rope.scaling.yarn_beta_fast .rope.scaling.yarn_beta_slow
        .rope.scaling.yarn_ext_factor .rope.scaling.yarn_log_multiplier .router_logit_softcapping .swiglu_clamp
        .swiglu_clamp_exp .swiglu_clamp_shexp adapter.lora.alpha xielu.alpha_n xielu.alpha_p xielu.beta xielu.eps""",
    "float32[]": "tokenizer.ggml.scores",
    "int32[]": "tokenizer.ggml.token_type tokenizer.ggml.suppress_tokens .rope.dimension_sections",
    "uint32[]": ".attention.compress_ratios",
}
_TYPES = {name: type for type, names in _NAMES.items() for name in names.split()}
_OTHER_ROLES = "cls fim_pre fim_suf fim_mid fim_pad fim_rep fim_sep prefix suffix middle"
_TYPES |= dict.fromkeys(TOKEN_IDS.values(), "uint32")
_TYPES |= {f"tokenizer.ggml.{role}_token_id": "uint32" for role in _OTHER_ROLES.split()}
# These may also be arrays, with a value for each block.
PER_BLOCK = (
    "feed_forward_length", "attention.head_count", "attention.head_count_kv", "expert_feed_forward_length",
    "expert_used_count", "swiglu_clamp", "swiglu_clamp_exp", "swiglu_clamp_shexp",
)  # fmt: skip
# llama.cpp parses these from their text, so any type of number will do.
_SAMPLERS = """
    min_p mirostat mirostat_eta mirostat_tau penalty_last_n penalty_repeat temp top_k top_p xtc_probability
    xtc_threshold"""
# These are flags for each block, or one number for all.
BLOCK_FLAGS = (
    "attention.sliding_window_pattern", "attention.rope_pattern", "attention.indexer.types",
    "attention.recurrent_layers",
)  # fmt: skip


def is_token_id(key: str) -> bool:
    return bool(re.fullmatch(r"tokenizer\.ggml\.\w+_token_id", key))


def standard_type(key: str, architecture: str) -> str | None:
    if key.startswith(f"{TEMPLATE}."):
        return "string"
    if is_token_id(key):
        return "uint32"
    if key.startswith(f"{architecture}.") and (type := _TYPES.get(key.removeprefix(architecture))):
        return type
    return None if key.startswith(".") else _TYPES.get(key)


def standard_keys(architecture: str) -> list[str]:
    names = (*_TYPES, *(f".{name}" for name in BLOCK_FLAGS), *(SAMPLING + name for name in _SAMPLERS.split()))
    return [architecture + name if name.startswith(".") else name for name in names]


def templates(metadata: Mapping[str, Value]) -> list[tuple[str, str]]:
    """The key and text of each chat template."""
    return [(k, v) for k, v in metadata.items() if isinstance(v, str) and f"{k}.".startswith(f"{TEMPLATE}.")]
