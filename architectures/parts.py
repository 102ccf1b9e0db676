"""Keys and tensors that many architectures load alike. Records join them with `|`."""

from .requirements import attention, blocks, dense, keys, model, moe, mtp, recurrent

COMMON = keys("context_length embedding_length block_count")
"""Every model needs these, so no record lists them."""

# Embeddings, final norms, heads and positions.
EMBEDDED = model("token_embd")
TIED = model("output?")
UNTIED = model("output")
RMS_EPSILON = keys("attention.layer_norm_rms_epsilon")
EPSILON = keys("attention.layer_norm_epsilon")
RMS = EMBEDDED | RMS_EPSILON | model("output_norm")
LAYER_NORM = EMBEDDED | EPSILON | model("output_norm+")
WINDOW = keys("attention.sliding_window")
WINDOW_FLAGS = WINDOW | keys("attention.sliding_window_pattern")
SECTIONS = keys("rope.dimension_sections")
FREQUENCIES = model("rope_freqs?")
LONG_ROPE = model("rope_factors_long? rope_factors_short?")
ROPE_FACTORS = FREQUENCIES | LONG_ROPE
CLASSIFIER = model("cls+? cls.output+?")

# Attention. FUSABLE takes attn_qkv in place of the three matrices; FUSED_ATTENTION takes nothing else.
HEADS = keys("attention.head_count")
PROJECTIONS = HEADS | attention("attn_q attn_k attn_v attn_output")
FUSABLE = PROJECTIONS | attention("attn_qkv+? attn_q'? attn_k'? attn_v'?")
ATTENTION = FUSABLE | blocks("attn_norm")
FUSED_ATTENTION = HEADS | blocks("attn_norm") | attention("attn_qkv attn_output")
OUTPUT_BIAS = attention("attn_output'?")
QK_NORM = attention("attn_q_norm attn_k_norm")
POST_NORMS = blocks("post_attention_norm post_ffw_norm")

# Multi-head latent attention (MLA), sparse attention's indexer, and hyper-connections.
MLA = HEADS | keys("attention.kv_lora_rank") | blocks("attn_norm")
MLA |= attention("attn_kv_a_mqa attn_kv_a_norm attn_output")
LOW_RANK_QUERY = attention("attn_q_a attn_q_a_norm attn_q_b")
EITHER_QUERY = attention("attn_q_a attn_q_a_norm attn_q_b", when="attention.q_lora_rank")
EITHER_QUERY |= attention("attn_q", unless="attention.q_lora_rank")
ABSORBED = attention("attn_k_b attn_v_b")
MLA_LENGTHS = keys("attention.key_length_mla attention.value_length_mla")
INDEXER_SIZES = keys("attention.indexer.head_count attention.indexer.key_length attention.indexer.top_k")
INDEXER = attention.together("indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj")
INDEXER |= attention("indexer.attn_k", when="attention.indexer.types")
HYPER_CONNECTIONS = keys("hyper_connection.count hyper_connection.epsilon")
HYPER_CONNECTIONS |= blocks("hc_attn_base hc_attn_fn hc_attn_scale hc_ffn_base hc_ffn_fn hc_ffn_scale")

# Feed-forward layers and experts.
FFN_NORM = blocks("ffn_norm")
PLAIN = dense("ffn_up ffn_down")
GATED = PLAIN | dense("ffn_gate")
FFN_BIASES = dense("ffn_gate'? ffn_up'? ffn_down'?")
ROUTER = moe("ffn_gate_inp ffn_up_exps ffn_down_exps")
EXPERTS = ROUTER | moe("ffn_gate_exps")
FUSABLE_EXPERTS = EXPERTS | moe("ffn_gate_up_exps?")
SHARED = moe("ffn_gate_shexp ffn_up_shexp ffn_down_shexp")
COUNTED_SHARED = moe("ffn_gate_shexp ffn_up_shexp ffn_down_shexp", when="expert_shared_count")
SIZED_SHARED = moe("ffn_gate_shexp ffn_up_shexp ffn_down_shexp", when="expert_shared_feed_forward_length")
LEADING_DENSE = GATED | keys("leading_dense_block_count?")
EXPERT_LENGTH = keys("expert_feed_forward_length")
SHARED_COUNT = EXPERT_LENGTH | keys("expert_shared_count")
GATING = keys("expert_gating_func")

# Multi-token prediction layers.
MTP = mtp("nextn.eh_proj nextn.enorm nextn.hnorm")
MTP |= mtp("nextn.embed_tokens? nextn.shared_head_head? nextn.shared_head_norm?")

# Recurrent layers.
SSM = keys("ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank") | recurrent("ssm_conv1d ssm_a! ssm_out")
GROUPS = keys("ssm.group_count")
MAMBA = SSM | blocks("attn_norm") | recurrent("ssm_in ssm_x ssm_dt+ ssm_d! ssm_conv1d+")
MAMBA2 = SSM | GROUPS | blocks("attn_norm") | recurrent("ssm_in ssm_dt' ssm_d!")
DELTA_NET = RMS | ATTENTION | QK_NORM | SSM | GROUPS | recurrent("ssm_dt' ssm_norm") | blocks("post_attention_norm")
KDA = keys("ssm.conv_kernel kda.head_dim") | recurrent("ssm_a! ssm_beta ssm_dt' ssm_f_a ssm_norm attn_output")
KDA |= recurrent("ssm_conv1d_q ssm_conv1d_k ssm_conv1d_v")
KDA |= recurrent("attn_q attn_k attn_v attn_qkv+? attn_q'? attn_k'? attn_v'?")
SHORT_CONVOLUTION = keys("shortconv.l_cache") | recurrent("shortconv.conv shortconv.in_proj shortconv.out_proj")

# Whole models, but for their output heads.
LLAMA = RMS | ATTENTION | FFN_NORM | GATED
QWEN3 = LLAMA | QK_NORM
MIXTRAL = RMS | ATTENTION | FFN_NORM | EXPERTS
GPT2 = LAYER_NORM | HEADS | blocks("attn_norm+ ffn_norm+") | attention("attn_qkv+ attn_output+")
GPT2 |= dense("ffn_up+ ffn_down+")
BIASED = LAYER_NORM | FUSABLE | blocks("attn_norm+") | attention("attn_output+") | dense("ffn_up ffn_down+")
BERT = EMBEDDED | EPSILON | FUSABLE | model("token_embd_norm+") | blocks("attn_output_norm+ layer_output_norm+")
PARALLEL = EMBEDDED | EPSILON | model("output_norm") | ATTENTION | GATED
OLMO2 = RMS | FUSABLE | QK_NORM | POST_NORMS | GATED
DENSE_OR_MOE_LLAMA = LLAMA | ROUTER | ROPE_FACTORS | FFN_BIASES | OUTPUT_BIAS | moe("ffn_gate_exps?")
