"""The keys that llama.cpp requires of each architecture, and every tensor that it loads. It refuses any other tensor.

Every model also needs `COMMON`. A few architectures that llama.cpp knows have no record here: draft, speech and
decision models, and those whose blocks run in loops or follow tables of their own.
"""

from .needs import (  # fmt: skip
    ABSORBED,
    ATTENTION,
    BERT,
    BIASED,
    CLASSIFIER,
    COMMON,
    COUNTED_SHARED,
    DELTA_NET,
    EITHER_QUERY,
    EMBEDDED,
    EPSILON,
    EXPERT_LENGTH,
    EXPERTS,
    FFN_BIASES,
    FFN_NORM,
    FREQUENCIES,
    FUSABLE,
    FUSABLE_EXPERTS,
    FUSED_ATTENTION,
    GATED,
    GATING,
    GPT2,
    GROUPS,
    HEADS,
    HYPER_CONNECTIONS,
    INDEXER,
    INDEXER_SIZES,
    KDA,
    LATENT,
    LAYER_NORM,
    LEADING_DENSE,
    LFM2,
    LLAMA,
    LONG_ROPE,
    LOW_RANK_QUERY,
    MAMBA,
    MAMBA2,
    MIXTRAL,
    MLA_LENGTHS,
    MTP,
    OLMO2,
    OUTPUT_BIAS,
    PARALLEL,
    PLAIN,
    POST_NORMS,
    PROJECTIONS,
    QK_NORM,
    QWEN3,
    RMS,
    RMS_EPSILON,
    ROPE_FACTORS,
    ROUTER,
    RWKV,
    RWKV_DISTILLED,
    SECTIONS,
    SHARED,
    SHARED_COUNT,
    SHORT_CONVOLUTION,
    SIZED_SHARED,
    SSM,
    TIED,
    TIME_MIX_6,
    TIME_MIX_7,
    UNTIED,
    WINDOW,
    WINDOW_FLAGS,
    Needs,
    attending,
    blocks,
    caching,
    dense,
    keys,
    later,
    model,
    predicting,
    recurring,
    routing,
)

LLAMA_CPP_BUILD = "f5e6915c2"

_ROWS: dict[str, Needs] = {
    "afmoe": QWEN3 | EXPERTS | COUNTED_SHARED | SHARED_COUNT | POST_NORMS | TIED | LEADING_DENSE | blocks("attn_gate")
        | routing("exp_probs_b'"),
    "apertus": ATTENTION | ROPE_FACTORS | RMS | QK_NORM | PLAIN | UNTIED | OUTPUT_BIAS | FFN_NORM
        | keys("xielu.alpha_n xielu.alpha_p xielu.beta xielu.eps") | attending("attn_k_norm'? attn_q_norm'?"),
    "arcee": ATTENTION | RMS | PLAIN | TIED | FREQUENCIES | FFN_NORM,
    "arctic": MIXTRAL | TIED | blocks("ffn_down ffn_gate ffn_up") | routing("ffn_norm_exps"),
    "arwkv7": TIME_MIX_7 | RWKV_DISTILLED | blocks("time_mix_g1? time_mix_g2? time_mix_ln+?"),
    "baichuan internlm2 xverse": LLAMA | UNTIED,
    "bailingmoe": MIXTRAL | SHARED | SHARED_COUNT | UNTIED,
    "bailingmoe2": MTP | LEADING_DENSE | FUSED_ATTENTION | EXPERTS | SHARED | RMS | SHARED_COUNT | QK_NORM | UNTIED
        | GATING | FFN_NORM | routing("exp_probs_b'?") | predicting("layer_output_norm"),
    "bailingmoe3": KDA | LATENT | EXPERTS | EITHER_QUERY | SHARED | RMS | GATED | SHARED_COUNT | MLA_LENGTHS | ABSORBED
        | TIED | GATING | FFN_NORM | keys("kda.gate_lower_bound leading_dense_block_count rope.dimension_sections?")
        | attending("attn_gate") | recurring("ssm_g_a") | routing("exp_probs_b'")
        | predicting("layer_output_norm nextn.eh_proj nextn.enorm nextn.hnorm"),
    "beam": QWEN3 | EXPERTS | WINDOW_FLAGS | POST_NORMS | TIED | EXPERT_LENGTH
        | keys("expert_weights_norm expert_weights_scale leading_dense_block_count") | blocks("attn_gate+")
        | routing("exp_probs_b'"),
    "bert": BERT | CLASSIFIER | PLAIN | OUTPUT_BIAS | model("position_embd token_types?")
        | dense("ffn_down'? ffn_up'?"),
    "bitnet": PROJECTIONS | RMS | GATED | FFN_NORM | blocks("attn_norm attn_sub_norm ffn_sub_norm"),
    "bloom": GPT2 | TIED | model("token_embd_norm+"),
    "chameleon": QWEN3 | TIED | attending("attn_k_norm'? attn_q_norm'?"),
    "chatglm": ATTENTION | RMS | PLAIN | TIED | FFN_NORM,
    "clover_moe": DELTA_NET | FUSABLE_EXPERTS | COUNTED_SHARED | SHARED_COUNT | TIED
        | keys("expert_shared_feed_forward_length full_attention_interval")
        | recurring("attn_gate attn_qkv ssm_alpha ssm_beta")
        | routing("ffn_gate_inp_shexp", when="expert_shared_count"),
    "codeshell": ATTENTION | PLAIN | UNTIED | FFN_NORM | EPSILON | model("output_norm+ token_embd?")
        | blocks("attn_norm' ffn_norm'") | attending("attn_output'") | dense("ffn_down' ffn_up'"),
    "cogvlm": FUSED_ATTENTION | RMS | GATED | TIED | FREQUENCIES | FFN_NORM
        | blocks("vis_attn_output vis_attn_qkv vis_down vis_gate vis_up"),
    "cohere2": PARALLEL | WINDOW | keys("logit_scale"),
    "cohere2moe": ATTENTION | MTP | FUSABLE_EXPERTS | GATED | COUNTED_SHARED | WINDOW | TIED | EXPERT_LENGTH | EMBEDDED
        | keys("leading_dense_block_count logit_scale") | model("output_norm"),
    "command-r": PARALLEL | attending.together("attn_k_norm attn_q_norm"),
    "dbrx": FUSED_ATTENTION | EXPERTS | UNTIED | EPSILON | EMBEDDED | keys("attention.clamp_kqv")
        | model("output_norm") | blocks("attn_output_norm"),
    "deci": FUSABLE | ROPE_FACTORS | RMS | TIED | blocks("attn_output'? ffn_down'? ffn_gate'? ffn_up'?")
        | blocks("attn_norm attn_output", when="attention.head_count")
        | blocks("ffn_down ffn_gate ffn_norm ffn_up", when="feed_forward_length"),
    "deepseek": MIXTRAL | LEADING_DENSE | SHARED | SHARED_COUNT | TIED,
    "deepseek2 mistral4": MTP | LATENT | FUSABLE_EXPERTS | LEADING_DENSE | EITHER_QUERY | SHARED | RMS | SHARED_COUNT
        | TIED | FFN_NORM | attending("attn_kv_b", unless="attention.key_length_mla")
        | attending("attn_k_b attn_v_b", when="attention.key_length_mla") | routing("exp_probs_b'?"),
    "deepseek2-ocr": MIXTRAL | LEADING_DENSE | SHARED | SHARED_COUNT | TIED | FUSABLE_EXPERTS
        | routing("exp_probs_b'?"),
    "deepseek32": MTP | LATENT | LEADING_DENSE | EXPERTS | SHARED | RMS | LOW_RANK_QUERY | INDEXER_SIZES | SHARED_COUNT
        | ABSORBED | TIED | GATING | FFN_NORM | keys("attention.q_lora_rank rope.dimension_sections?")
        | attending("indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj") | routing("exp_probs_b'?"),
    "deepseek4": HYPER_CONNECTIONS | MTP | EXPERTS | SHARED | RMS | LOW_RANK_QUERY | INDEXER_SIZES | SHARED_COUNT
        | WINDOW | UNTIED | HEADS | GATING | FFN_NORM
        | keys("attention.compress_ratios attention.compress_rope_freq_base attention.output_group_count")
        | keys("attention.output_lora_rank attention.q_lora_rank expert_weights_norm expert_weights_scale")
        | keys("hash_layer_count hyper_connection.sinkhorn_iterations swiglu_clamp_exp")
        | model("output_hc_base output_hc_fn output_hc_scale")
        | blocks("attn_kv attn_norm attn_output_a attn_output_b attn_sinks ffn_gate_tid2eid?")
        | blocks.together("attn_compressor_ape attn_compressor_gate attn_compressor_kv attn_compressor_norm")
        | blocks.together(
            "indexer_compressor_ape indexer_compressor_gate indexer_compressor_kv "
            "indexer_compressor_norm"
        )
        | blocks("attn_compressor_kv", when="attention.compress_ratios") | attending("attn_kv_a_norm")
        | attending.together("indexer.attn_q_b indexer.proj") | routing("exp_probs_b'? exp_probs_b_vl'?"),
    "domynedge": LLAMA | WINDOW_FLAGS | POST_NORMS | TIED | keys("attention.rope_pattern rope.dimension_count_swa")
        | attending("attn_k_norm"),
    "dots1": QWEN3 | EXPERTS | SHARED | SHARED_COUNT | UNTIED | LEADING_DENSE | routing("exp_probs_b'?"),
    "dots3note": LATENT | INDEXER | EXPERTS | SHARED | RMS | LOW_RANK_QUERY | INDEXER_SIZES | GATED | WINDOW_FLAGS
        | SHARED_COUNT | MLA_LENGTHS | ABSORBED | TIED | GATING | FFN_NORM
        | keys("attention.indexer.types attention.key_length_mla_swa attention.kv_lora_rank_swa")
        | keys("attention.q_lora_rank attention.value_length_mla_swa leading_dense_block_count")
        | keys("rope.freq_base_swa") | blocks("attn_gate") | attending("attn_k_norm") | routing("exp_probs_b'")
        | predicting("nextn.eh_proj nextn.embed_tokens nextn.enorm nextn.hnorm nextn.shared_head_norm"),
    "dream qwen2": LLAMA | TIED | model("output'?"),
    "ernie4_5 paddleocr": LLAMA | TIED | OUTPUT_BIAS | keys("rope.dimension_sections?"),
    "ernie4_5-moe": LLAMA | SIZED_SHARED | ROUTER | TIED | OUTPUT_BIAS | EXPERT_LENGTH | LEADING_DENSE
        | keys("interleave_moe_layer_step rope.dimension_sections?") | routing("exp_probs_b'? ffn_gate_exps?"),
    "eurobert gemma": LLAMA,
    "exaone": LLAMA | TIED | FREQUENCIES,
    "exaone-moe": QWEN3 | MTP | EXPERTS | SHARED | WINDOW | UNTIED | GATING | FREQUENCIES | EXPERT_LENGTH
        | LEADING_DENSE | routing("exp_probs_b'?"),
    "exaone4": OLMO2 | TIED | FREQUENCIES | predicting("nextn.eh_proj nextn.enorm nextn.hnorm nextn.shared_head_norm?"),
    "falcon": LAYER_NORM | FUSED_ATTENTION | PLAIN | TIED | blocks("attn_norm' attn_norm_2+?"),
    "falcon-h1": MAMBA2 | FUSABLE | RMS | GATED | FFN_BIASES | TIED | OUTPUT_BIAS | FREQUENCIES | blocks("ffn_norm!")
        | recurring("ssm_conv1d'? ssm_norm?"),
    "flint": QWEN3 | EXPERTS | SHARED | WINDOW_FLAGS | SHARED_COUNT | UNTIED | GATING
        | keys("attention.rope_pattern expert_shared_feed_forward_length expert_weights_norm")
        | keys("leading_dense_block_count") | blocks("attn_sinks") | routing("exp_probs_b'?"),
    "gemma-embedding": QWEN3 | POST_NORMS | WINDOW | TIED | model("dense_2? dense_3?"),
    "gemma-embedding2": PROJECTIONS | RMS | GATED | QK_NORM | POST_NORMS | WINDOW | UNTIED | FFN_NORM
        | keys("embedding_length_per_layer_input") | model("per_layer_model_proj per_layer_proj_norm")
        | blocks("attn_norm inp_gate layer_output_scale post_norm proj"),
    "gemma2": LLAMA | POST_NORMS,
    "gemma3": QWEN3 | POST_NORMS | TIED | model("dense_2? dense_3?"),
    "gemma3n": QWEN3 | POST_NORMS | WINDOW | TIED
        | model("altup_proj altup_unembd_proj per_layer_model_proj per_layer_proj_norm per_layer_token_embd")
        | blocks("altup_correct_coef altup_correct_scale altup_predict_coef altup_router altup_router_norm")
        | blocks("inp_gate laurel_l laurel_post_norm laurel_r post_norm proj"),
    "gemma4": RMS | WINDOW_FLAGS | POST_NORMS | TIED | HEADS | FFN_NORM
        | keys("attention.key_length_swa attention.value_length_swa embedding_length_per_layer_input")
        | model("rope_freqs")
        | model("per_layer_model_proj per_layer_proj_norm", when="embedding_length_per_layer_input")
        | model("per_layer_token_embd", when="embedding_length_per_layer_input")
        | blocks("attn_norm ffn_down ffn_gate ffn_up ffn_gate_inp? layer_output_scale?")
        | blocks("inp_gate post_norm proj", when="embedding_length_per_layer_input")
        | attending("attn_output attn_q attn_q_norm attn_k? attn_k_norm? attn_qkv? attn_v?")
        | caching("attn_k attn_k_norm")
        | routing("ffn_down_exps ffn_gate_inp.scale! post_ffw_norm_1 post_ffw_norm_2 pre_ffw_norm_2")
        | routing("ffn_gate_up_exps?") | routing.together("ffn_gate_exps ffn_up_exps"),
    "glm-dsa": MTP | LATENT | LEADING_DENSE | EXPERTS | SHARED | RMS | LOW_RANK_QUERY | INDEXER_SIZES | SHARED_COUNT
        | ABSORBED | TIED | FFN_NORM | keys("attention.q_lora_rank rope.dimension_sections?")
        | attending("indexer.attn_k? indexer.attn_q_b? indexer.k_norm+? indexer.proj?") | routing("exp_probs_b'?"),
    "glm4": ATTENTION | MTP | RMS | POST_NORMS | PLAIN | TIED | FFN_NORM | keys("rope.dimension_sections?"),
    "glm4moe": ATTENTION | MTP | LEADING_DENSE | EXPERTS | RMS | COUNTED_SHARED | SHARED_COUNT | TIED
        | keys("rope.dimension_sections?") | blocks("post_attention_norm") | attending("attn_k_norm? attn_q_norm?")
        | routing("exp_probs_b'"),
    "glm5-next": KDA | HYPER_CONNECTIONS | MTP | LATENT | LEADING_DENSE | EXPERTS | SHARED | RMS | LOW_RANK_QUERY
        | INDEXER_SIZES | SHARED_COUNT | MLA_LENGTHS | ABSORBED | UNTIED | FFN_NORM
        | keys("attention.indexer.kpool attention.q_lora_rank hyper_connection.sinkhorn_iterations")
        | attending.together(
            "indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj indexer_compressor_ape "
            "indexer_compressor_gate"
        )
        | attending("indexer.attn_k", when="attention.indexer.types") | recurring("ssm_f_b ssm_g_a ssm_g_b")
        | routing("exp_probs_b'"),
    "gpt-oss": ATTENTION | EXPERTS | RMS | WINDOW | UNTIED | EXPERT_LENGTH | blocks("attn_sinks post_attention_norm")
        | attending("attn_output'") | routing("ffn_down_exps' ffn_gate_exps' ffn_gate_inp' ffn_up_exps'"),
    "gpt2": GPT2 | TIED | model("position_embd output'?"),
    "gptneox": GPT2 | UNTIED | keys("use_parallel_residual"),
    "granite granitemoe": LLAMA | SIZED_SHARED | ROUTER | ROPE_FACTORS | FFN_BIASES | TIED | OUTPUT_BIAS
        | keys("logit_scale") | routing("ffn_gate_exps?"),
    "granite_swa": MIXTRAL | ROPE_FACTORS | GATED | FFN_BIASES | WINDOW_FLAGS | TIED | OUTPUT_BIAS | FUSABLE_EXPERTS
        | keys("logit_scale") | blocks("attn_sinks")
        | routing("ffn_down_shexp ffn_up_shexp", when="expert_shared_feed_forward_length"),
    "granitehybrid": MAMBA2 | FUSABLE | SIZED_SHARED | ROUTER | RMS | GATED | FFN_BIASES | TIED | OUTPUT_BIAS
        | FREQUENCIES | recurring("ssm_norm ssm_conv1d'?") | dense("ffn_norm") | routing("ffn_norm ffn_gate_exps?"),
    "grok": ATTENTION | ROUTER | RMS | TIED | FFN_NORM
        | blocks("attn_output_norm ffn_down? ffn_gate? ffn_up? layer_output_norm? post_ffw_norm?")
        | routing("ffn_gate_exps?"),
    "grovemoe": MIXTRAL | QK_NORM | TIED | EXPERT_LENGTH | keys("expert_group_scale experts_per_group")
        | blocks("ffn_down_chexps ffn_gate_chexps ffn_up_chexps"),
    "hunyuan-dense hunyuan_vl": QWEN3 | TIED | keys("rope.dimension_sections?"),
    "hunyuan-moe": MIXTRAL | SHARED | QK_NORM | TIED | EXPERT_LENGTH,
    "hy_v3": ATTENTION | MTP | RMS | QK_NORM | TIED | FFN_NORM | EXPERT_LENGTH | blocks("ffn_down? ffn_gate? ffn_up?")
        | routing("exp_probs_b!? ffn_down_exps? ffn_down_shexp? ffn_gate_exps? ffn_gate_inp? ffn_gate_shexp?")
        | routing("ffn_gate_up_exps? ffn_up_exps? ffn_up_shexp?"),
    "hy_v4": HYPER_CONNECTIONS | LATENT | INDEXER | LEADING_DENSE | EXPERTS | SHARED | RMS | LOW_RANK_QUERY
        | SHARED_COUNT | MLA_LENGTHS | ABSORBED | UNTIED | FFN_NORM
        | keys("attention.q_lora_rank hyper_connection.magnitude")
        | model("output_hc_base output_hc_fn output_hc_scale") | blocks("attn_gate attn_sinks")
        | routing("exp_probs_b'?"),
    "jais": GPT2 | UNTIED | GATED | dense("ffn_gate'"),
    "jais2 starcoder2": BIASED | TIED | FFN_NORM | blocks("ffn_norm'") | dense("ffn_up'"),
    "jamba": LLAMA | MAMBA | TIED | blocks("ffn_gate_inp?") | recurring("ssm_b_norm ssm_c_norm ssm_dt_norm")
        | routing("ffn_down_exps ffn_gate_exps ffn_up_exps"),
    "jina-bert-v2": BERT | PLAIN | model("token_types cls+?") | blocks("attn_norm_2+?")
        | attending("attn_output' attn_k_norm+? attn_q_norm+?") | dense("ffn_down' ffn_gate? ffn_up'?"),
    "jina-bert-v3": BERT | PLAIN | OUTPUT_BIAS | model("token_types?") | dense("ffn_down'? ffn_up'?"),
    "k2-horizon": LEADING_DENSE | EXPERTS | RMS | COUNTED_SHARED | TIED | HEADS | FFN_NORM
        | blocks("attn_norm attn_gate? attn_v_gate'?") | blocks.together("attn_v_exps attn_v_gate")
        | attending("attn_k attn_output attn_q attn_k_norm? attn_q_norm? attn_v?") | routing("exp_probs_b'?"),
    "kimi-k3": KDA | LATENT | LEADING_DENSE | EXPERTS | EITHER_QUERY | RMS | SHARED_COUNT | MLA_LENGTHS | UNTIED
        | GATING | FFN_NORM | keys("activation.situ_beta activation.situ_linear_beta attn_res.block_size")
        | model("output_res_score", when="attn_res.block_size")
        | blocks("attn_res_score ffn_res_score", when="attn_res.block_size") | attending("attn_gate? attn_kv_b?")
        | attending.together("attn_k_b attn_v_b") | recurring("ssm_f_b ssm_g")
        | routing("exp_probs_b' ffn_down_shexp? ffn_gate_shexp? ffn_routed_norm? ffn_up_shexp?")
        | routing("ffn_routed_down ffn_routed_up", when="expert_latent_length"),
    "kimi-k31": KDA | LATENT | INDEXER | LEADING_DENSE | EXPERTS | EITHER_QUERY | RMS | INDEXER_SIZES | SHARED_COUNT
        | MLA_LENGTHS | UNTIED | GATING | FFN_NORM
        | keys("activation.situ_beta activation.situ_linear_beta attn_res.block_size")
        | model("output_res_score", when="attn_res.block_size")
        | blocks("attn_res_score ffn_res_score", when="attn_res.block_size") | attending("attn_gate? attn_kv_b?")
        | attending.together("attn_k_b attn_v_b") | recurring("ssm_f_b ssm_g")
        | routing("exp_probs_b' ffn_down_shexp? ffn_gate_shexp? ffn_routed_norm? ffn_up_shexp?")
        | routing("ffn_routed_down ffn_routed_up", when="expert_latent_length"),
    "kimi-linear": KDA | LATENT | LEADING_DENSE | EXPERTS | RMS | SHARED_COUNT | MLA_LENGTHS | UNTIED | GATING
        | FFN_NORM | attending("attn_q attn_kv_b?") | attending.together("attn_k_b attn_v_b")
        | recurring("ssm_f_b ssm_g_a ssm_g_b") | routing("exp_probs_b' ffn_down_shexp? ffn_gate_shexp? ffn_up_shexp?"),
    "kolibri1": MIXTRAL | SHARED | WINDOW_FLAGS | SHARED_COUNT | QK_NORM | POST_NORMS | UNTIED | GATING
        | keys("expert_shared_feed_forward_length expert_weights_norm") | routing("exp_probs_b'"),
    "laguna": QWEN3 | EXPERTS | SHARED | TIED | EXPERT_LENGTH | keys("leading_dense_block_count") | blocks("attn_gate")
        | routing("exp_probs_b'"),
    "lfm2": LFM2 | TIED | model("dense_2+?")
        | model("cls+ cls.norm+ cls.output+ token_types", when="decision.block_count")
        | blocks.together("attn_norm' attn_output' ffn_norm'")
        | blocks("attn_output? attn_qkv+?", when="decision.block_count") | dense.together("ffn_down' ffn_up'"),
    "lfm2moe": LFM2 | EXPERTS | TIED | GATING | EXPERT_LENGTH | LEADING_DENSE | model("dense_2+?")
        | routing("exp_probs_b'"),
    "lfm3": QWEN3 | SHORT_CONVOLUTION | WINDOW_FLAGS | TIED | FREQUENCIES | keys("rope.freq_base_swa")
        | blocks.together("post_attention_norm post_ffw_norm") | attending("attn_gate"),
    "limite": FUSABLE | GATED | WINDOW | TIED | RMS_EPSILON | EMBEDDED | keys("attention.scale") | model("value_embd")
        | blocks("attn_resid_scale ffn_resid_scale attn_gate? attn_ve_gate? attn_xsa_alpha?")
        | blocks.together("mudd_down mudd_up+"),
    "llada": LLAMA | FFN_BIASES | TIED | OUTPUT_BIAS | FREQUENCIES,
    "llada-moe olmoe": MIXTRAL | QK_NORM | UNTIED,
    "llama llama-embed minicpm refact": LLAMA | ROUTER | ROPE_FACTORS | FFN_BIASES | TIED | OUTPUT_BIAS
        | routing("ffn_gate_exps?"),
    "llama4": MIXTRAL | SHARED | GATED | TIED | FREQUENCIES | EXPERT_LENGTH | keys("interleave_moe_layer_step"),
    "maincoder": QWEN3 | TIED,
    "maion-coder": QWEN3 | EXPERTS | WINDOW_FLAGS | POST_NORMS | UNTIED | EXPERT_LENGTH
        | keys("interleave_moe_layer_step moe_latent_size") | routing("ffn_latent_down ffn_latent_up"),
    "mamba": MAMBA | RMS | TIED,
    "mamba2": MAMBA2 | RMS | TIED | recurring("ssm_conv1d' ssm_norm"),
    "maple": MIXTRAL | WINDOW_FLAGS | QK_NORM | UNTIED | EXPERT_LENGTH | keys("swiglu_clamp_exp"),
    "mellum": MIXTRAL | QK_NORM | UNTIED | EXPERT_LENGTH
        | predicting("nextn.eh_proj nextn.enorm nextn.hnorm nextn.shared_head_norm"),
    "mimo2": ATTENTION | MTP | RMS | WINDOW_FLAGS | UNTIED | FFN_NORM | EXPERT_LENGTH
        | blocks("attn_sinks? ffn_down? ffn_gate? ffn_up?")
        | routing("exp_probs_b'? ffn_down_exps? ffn_gate_exps? ffn_gate_inp? ffn_up_exps?")
        | predicting("layer_output_norm?"),
    "minicpm3": LATENT | RMS | LOW_RANK_QUERY | GATED | LONG_ROPE | TIED | FFN_NORM | keys("attention.q_lora_rank")
        | attending("attn_kv_b"),
    "minimax-01": ROUTER | RMS | TIED | HEADS | FFN_NORM | keys("residual_scale") | blocks("attn_norm attn_output")
        | attending("attn_k attn_q attn_v attn_k'? attn_q'? attn_qkv+? attn_v'?")
        | recurring("attn_gate attn_norm_2 attn_qkv") | routing("ffn_gate_exps?"),
    "minimax-m2": MIXTRAL | QK_NORM | UNTIED | EXPERT_LENGTH | routing("exp_probs_b'"),
    "minimax-m3": QWEN3 | EXPERTS | SHARED | INDEXER_SIZES | SHARED_COUNT | UNTIED | GATING | LEADING_DENSE
        | keys("attention.indexer.block_size attention.indexer.local_blocks")
        | attending.together("indexer.k_norm indexer.k_proj indexer.q_norm indexer.q_proj") | routing("exp_probs_b'"),
    "mistral-large4": LEADING_DENSE | EXPERTS | SHARED | RMS | INDEXER_SIZES | SHARED_COUNT | MLA_LENGTHS | ABSORBED
        | UNTIED | HEADS | GATING | FREQUENCIES | FFN_NORM | EPSILON | keys("attention.kv_lora_rank")
        | blocks("attn_norm attn_ssmax+") | attending("attn_output attn_q")
        | attending.together(
            "indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj indexer.q_norm+ "
            "indexer.ssmax+"
        )
        | attending("indexer.attn_k", when="attention.indexer.types") | caching("attn_kv_a_mqa attn_kv_a_norm"),
    "mistral3": LLAMA | ROUTER | ROPE_FACTORS | FFN_BIASES | TIED | OUTPUT_BIAS
        | blocks.together("ffn_norm_ada_down ffn_norm_ada_up") | routing("ffn_gate_exps?"),
    "modern-bert": PLAIN | HEADS | FFN_NORM | EPSILON | EMBEDDED
        | model("output_norm token_embd_norm cls? cls.norm? cls.output+?")
        | model("cls' cls.norm' token_types", when="decision.block_count") | blocks("attn_norm?")
        | blocks.together("attn_norm' ffn_norm'") | later("attn_norm") | attending("attn_output attn_qkv")
        | attending.together("attn_output' attn_qkv'") | dense.together("ffn_down' ffn_up'"),
    "moshi": LLAMA | WINDOW | UNTIED,
    "mpt": FUSED_ATTENTION | PLAIN | TIED | OUTPUT_BIAS | FFN_NORM | EPSILON | EMBEDDED
        | model("output_norm output_norm'? position_embd?") | blocks("attn_norm'? ffn.act.scales!? ffn_norm'?")
        | attending("attn_k_norm+? attn_q_norm+? attn_qkv'?") | dense("ffn_down'? ffn_up'?"),
    "muse-glimmer": QWEN3 | POST_NORMS | WINDOW | UNTIED | keys("logit_scale") | blocks("attn_gate"),
    "muse-spark": MIXTRAL | WINDOW_FLAGS | QK_NORM | UNTIED | GATING
        | keys("expert_weights_norm expert_weights_scale final_logit_softcapping logit_scale moe_latent_size")
        | keys("post_norm_epsilon rope.freq_base_swa")
        | blocks("attn_gate attn_resid_alpha attn_resid_beta ffn_latent_down ffn_latent_up ffn_post_exp_norm")
        | blocks("ffn_pre_exp_norm ffn_resid_alpha ffn_resid_beta post_ffw_norm") | routing("exp_probs_b'"),
    "nemotron": ATTENTION | LAYER_NORM | PLAIN | UNTIED | OUTPUT_BIAS | FFN_NORM | blocks("attn_norm' ffn_norm'")
        | dense("ffn_down'? ffn_up'?"),
    "nemotron_h nemotron_h_moe": MAMBA2 | FUSABLE | ROUTER | PLAIN | TIED | OUTPUT_BIAS | EPSILON | EMBEDDED
        | model("output_norm") | recurring("ssm_norm ssm_conv1d'?") | dense("ffn_down'? ffn_up'?")
        | routing("exp_probs_b' ffn_down_shexp ffn_up_shexp ffn_latent_down? ffn_latent_up?")
        | predicting("nextn.eh_proj nextn.enorm nextn.hnorm nextn.shared_head_norm post_attention_norm"),
    "neo-bert": FUSED_ATTENTION | CLASSIFIER | PLAIN | RMS_EPSILON | FFN_NORM | EMBEDDED | model("enc.output_norm"),
    "nomic-bert": BERT | GATED | OUTPUT_BIAS | model("token_types?") | dense("ffn_down'? ffn_up'?"),
    "nomic-bert-moe": BERT | ROUTER | PLAIN | OUTPUT_BIAS | model("token_types?") | dense("ffn_down'? ffn_up'?"),
    "olmo": FUSABLE | GATED | TIED | EPSILON | EMBEDDED,
    "olmo2": OLMO2 | UNTIED,
    "openelm": FUSED_ATTENTION | RMS | GATED | QK_NORM | FFN_NORM,
    "orion": ATTENTION | LAYER_NORM | GATED | UNTIED | FFN_NORM | blocks("attn_norm' ffn_norm'"),
    "pangu-embedded": LLAMA | ROPE_FACTORS | TIED | attending("attn_output'"),
    "phi2": BIASED | UNTIED | model("output'") | dense("ffn_up'"),
    "phi3": ATTENTION | RMS | PLAIN | LONG_ROPE | TIED | FFN_NORM,
    "phimoe": MIXTRAL | LONG_ROPE | UNTIED | model("output' output_norm'") | blocks("attn_norm' ffn_norm'")
        | attending("attn_output'"),
    "plamo": ATTENTION | RMS | GATED | UNTIED,
    "plamo2": MAMBA2 | RMS | FUSED_ATTENTION | QK_NORM | PLAIN | TIED | FFN_NORM
        | blocks("post_attention_norm! post_ffw_norm!")
        | recurring("ssm_b_norm! ssm_c_norm! ssm_dt ssm_dt_norm! ssm_x"),
    "plamo3": FUSED_ATTENTION | RMS | QK_NORM | PLAIN | TIED | FFN_NORM | blocks("post_attention_norm! post_ffw_norm!"),
    "plm": LATENT | RMS | PLAIN | FFN_NORM | attending("attn_kv_b attn_q"),
    "pockettts": ATTENTION | LAYER_NORM | PLAIN | FFN_NORM | blocks("attn_norm' ffn_norm'"),
    "qwen": FUSED_ATTENTION | RMS | GATED | UNTIED | FFN_NORM | attending("attn_qkv'"),
    "qwen2moe": MIXTRAL | SHARED | UNTIED | routing("ffn_gate_inp_shexp"),
    "qwen2vl": LLAMA | TIED | SECTIONS | model("output'?"),
    "qwen3": QWEN3 | TIED | model("cls.output? dense_2+?"),
    "qwen35": DELTA_NET | MTP | GATED | TIED | SECTIONS | model("cls.output+?")
        | recurring("attn_gate? attn_qkv? attn_qkv_gate? ssm_beta_alpha?") | recurring.together("ssm_alpha ssm_beta"),
    "qwen35moe": DELTA_NET | MTP | FUSABLE_EXPERTS | SHARED | TIED | SECTIONS
        | recurring("ssm_alpha ssm_beta attn_gate? attn_qkv?") | routing("ffn_gate_inp_shexp"),
    "qwen3moe rnd1": MIXTRAL | QK_NORM | TIED,
    "qwen3next": DELTA_NET | MTP | FUSABLE_EXPERTS | SHARED | TIED | recurring("ssm_ba attn_gate? attn_qkv? ssm_in?")
        | routing("ffn_gate_inp_shexp"),
    "qwen3tts qwen3vl": QWEN3 | TIED | SECTIONS | model("cls.output?"),
    "qwen3vlmoe": MIXTRAL | QK_NORM | TIED | SECTIONS,
    "ricursive": PROJECTIONS | RMS | GATED | QK_NORM | POST_NORMS | WINDOW | TIED | FFN_NORM
        | blocks("attn_norm attn_gate? attn_vres_lambda?"),
    "rwkv6": TIME_MIX_6 | RWKV
        | blocks("channel_mix_lerp_r channel_mix_receptance time_mix_first time_mix_lerp_fused? time_mix_lerp_g?")
        | blocks("time_mix_lerp_k? time_mix_lerp_r? time_mix_lerp_v? time_mix_lerp_w?"),
    "rwkv6qwen2": TIME_MIX_6 | RWKV_DISTILLED | model("output_norm'?")
        | blocks("time_mix_lerp_fused time_mix_first? time_mix_key'? time_mix_receptance'? time_mix_value'?"),
    "rwkv7": TIME_MIX_7 | RWKV | blocks("time_mix_g1 time_mix_g2"),
    "seed_oss": ATTENTION | RMS | GATED | TIED | blocks("post_attention_norm"),
    "sensenova_u1": QWEN3 | TIED | keys("rope.freq_base_spatial"),
    "smallthinker": MIXTRAL | TIED | EXPERT_LENGTH,
    "smollm3": LLAMA | TIED,
    "spark2_5": LLAMA | WINDOW_FLAGS | TIED | blocks("attn_gate"),
    "stablelm": ATTENTION | LAYER_NORM | GATED | UNTIED | blocks("attn_norm' ffn_norm+?")
        | attending("attn_k_norm? attn_q_norm?"),
    "starcoder": GPT2 | TIED | model("position_embd"),
    "step35": ATTENTION | MTP | ROPE_FACTORS | RMS | WINDOW_FLAGS | UNTIED | FFN_NORM | EXPERT_LENGTH
        | blocks("attn_gate? ffn_down? ffn_gate? ffn_up?") | attending("attn_k_norm? attn_q_norm?")
        | routing("exp_probs_b'? ffn_down_exps? ffn_down_shexp? ffn_gate_exps? ffn_gate_inp? ffn_gate_shexp?")
        | routing("ffn_up_exps? ffn_up_shexp?"),
    "t5": TIED | RMS_EPSILON | EMBEDDED | keys("attention.relative_buckets_count")
        | model("dec.output_norm enc.output_norm dec.blk.N.attn_rel_b? dec.blk.N.cross_attn_rel_b?")
        | model("dec.blk.N.ffn_gate? enc.blk.N.attn_rel_b? enc.blk.N.ffn_gate?")
        | model.together(
            "dec.blk.N.attn_k dec.blk.N.attn_norm dec.blk.N.attn_o dec.blk.N.attn_q "
            "dec.blk.N.attn_v dec.blk.N.cross_attn_k dec.blk.N.cross_attn_norm "
            "dec.blk.N.cross_attn_o dec.blk.N.cross_attn_q dec.blk.N.cross_attn_v "
            "dec.blk.N.ffn_down dec.blk.N.ffn_norm dec.blk.N.ffn_up"
        )
        | model.together(
            "enc.blk.N.attn_k enc.blk.N.attn_norm enc.blk.N.attn_o enc.blk.N.attn_q "
            "enc.blk.N.attn_v enc.blk.N.ffn_down enc.blk.N.ffn_norm enc.blk.N.ffn_up"
        ),
    "t5encoder": TIED | RMS_EPSILON | EMBEDDED | keys("attention.relative_buckets_count")
        | model("enc.output_norm enc.blk.N.attn_rel_b? enc.blk.N.ffn_gate?")
        | model.together(
            "enc.blk.N.attn_k enc.blk.N.attn_norm enc.blk.N.attn_o enc.blk.N.attn_q "
            "enc.blk.N.attn_v enc.blk.N.ffn_down enc.blk.N.ffn_norm enc.blk.N.ffn_up"
        ),
    "talkie": FUSABLE | GATED | UNTIED | RMS_EPSILON | EMBEDDED | keys("logit_scale") | blocks("layer_output_scale")
        | attending("attn_q_norm"),
    "wavtokenizer-dec": LAYER_NORM | UNTIED | keys("attention.group_norm_epsilon attention.group_norm_groups")
        | model("conv1d+ output' token_embd_norm+ posnet.N.attn_norm+?")
        | model.together("convnext.N.dw+ convnext.N.gamma convnext.N.norm+ convnext.N.pw1+ convnext.N.pw2+")
        | model.together("posnet.N.attn_k+ posnet.N.attn_output+ posnet.N.attn_q+ posnet.N.attn_v+")
        | model.together("posnet.N.conv1+ posnet.N.conv2+ posnet.N.norm1+ posnet.N.norm2+"),
    "xing4_0": HYPER_CONNECTIONS | MTP | LATENT | FUSABLE_EXPERTS | LEADING_DENSE | SHARED | RMS | LOW_RANK_QUERY
        | SHARED_COUNT | ABSORBED | TIED | FFN_NORM
        | keys("attention.q_lora_rank hyper_connection.sinkhorn_iterations") | routing("exp_probs_b'?"),
    "zonos3": MIXTRAL | SSM | GATED | GROUPS | EXPERT_LENGTH
        | keys("full_attention_interval leading_dense_block_count moe_latent_size") | model("output_res_score")
        | blocks("attn_res_score ffn_res_score") | attending("attn_gate attn_q_norm")
        | recurring("attn_gate attn_qkv ssm_alpha ssm_beta ssm_dt' ssm_norm")
        | routing("exp_probs_b' ffn_latent_down ffn_latent_up"),
}  # fmt: skip
ARCHITECTURES = {name: COMMON | needs for names, needs in _ROWS.items() for name in names.split()}


def reads(architecture: str, key: str) -> bool:
    """Whether its record names this key. With no record, it may."""
    return architecture not in ARCHITECTURES or any(need.name == key for need in ARCHITECTURES[architecture])
