"""The keys and tensors without which llama.cpp refuses a model, for each architecture that it knows.

Optional ones are not listed. Every model also needs `COMMON`.
"""

from enum import Enum
from typing import TypeAlias

LLAMA_CPP_BUILD = "b9222"


class Scope(Enum):
    """Where something is needed."""

    KEYS = "under the architecture's prefix"
    MODEL = "outside the blocks"
    BLOCKS = "in every block"
    ATTENDING = "in every block with attention"
    RECURRING = "in every recurrent block"

    def __call__(self, names: str) -> "Needs":
        """A tensor's name ends in .weight, unless it is marked + for .weight and .bias, or ! for no further ending."""
        endings = {"+": (".weight", ".bias"), "!": ("",)}
        return frozenset(
            (self, name.rstrip("+!") + ending)
            for name in names.split()
            for ending in (("",) if self is Scope.KEYS else endings.get(name[-1], (".weight",)))
        )


Needs: TypeAlias = frozenset[tuple[Scope, str]]
keys, model, blocks, attending, recurring = Scope

# A block that has one of these may lack the tensors listed for it.
STAND_INS = {
    "attn_qkv.weight": ("attn_q.", "attn_k.", "attn_v."),
    "ffn_gate_up_exps.weight": ("ffn_gate_exps.", "ffn_up_exps."),
    "ffn_gate_inp.weight": ("ffn_gate.", "ffn_up.", "ffn_down."),
}

COMMON = keys("context_length embedding_length block_count")
EMBEDDED = model("token_embd")
UNTIED = model("output")
RMS_EPSILON = keys("attention.layer_norm_rms_epsilon")
EPSILON = keys("attention.layer_norm_epsilon")
RMS = EMBEDDED | RMS_EPSILON | model("output_norm")
LAYER_NORM = EMBEDDED | EPSILON | model("output_norm+")
WINDOW = keys("attention.sliding_window")
WINDOW_FLAGS = WINDOW | keys("attention.sliding_window_pattern")
SECTIONS = keys("rope.dimension_sections")

HEADS = keys("attention.head_count")
PROJECTIONS = HEADS | attending("attn_q attn_k attn_v attn_output")
ATTENTION = PROJECTIONS | blocks("attn_norm")
FUSED_ATTENTION = HEADS | blocks("attn_norm attn_qkv attn_output")
LATENT = HEADS | keys("attention.kv_lora_rank") | attending("attn_norm attn_kv_a_mqa attn_kv_a_norm attn_output")
QK_NORM = attending("attn_q_norm attn_k_norm")
POST_NORMS = blocks("post_attention_norm post_ffw_norm")

FFN_NORM = blocks("ffn_norm")
PLAIN = blocks("ffn_up ffn_down")
GATED = PLAIN | blocks("ffn_gate")
ROUTED = keys("expert_count expert_used_count")
EXPERTS = ROUTED | blocks("ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps")
SHARED = blocks("ffn_gate_shexp ffn_up_shexp ffn_down_shexp")
EXPERT_LENGTH = keys("expert_feed_forward_length")
SHARED_COUNT = EXPERT_LENGTH | keys("expert_shared_count")
GATING = keys("expert_gating_func")

SSM = keys("ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank") | recurring("ssm_conv1d ssm_a! ssm_out")
GROUPS = keys("ssm.group_count")
MAMBA = SSM | blocks("attn_norm") | recurring("ssm_in ssm_x ssm_dt+ ssm_d! ssm_conv1d+")
MAMBA2 = SSM | GROUPS | blocks("attn_norm") | recurring("ssm_in ssm_dt.bias! ssm_d!")
DELTA_NET = (
    RMS | ATTENTION | QK_NORM | SSM | GROUPS | recurring("ssm_dt.bias! ssm_norm") | blocks("post_attention_norm")
)
SHORT_CONVOLUTION = keys("shortconv.l_cache") | recurring("shortconv.conv shortconv.in_proj shortconv.out_proj")
TIME_MIX = keys("wkv.head_size") | blocks("attn_norm time_mix_key time_mix_value time_mix_receptance time_mix_output")
TIME_MIX_6 = (
    TIME_MIX
    | keys("time_mix_extra_dim time_decay_extra_dim")
    | blocks("time_mix_w1 time_mix_w2 time_mix_lerp_x time_mix_gate time_mix_decay time_mix_decay_w1 time_mix_decay_w2")
)
TIME_MIX_7 = (
    TIME_MIX
    | keys("attention.decay_lora_rank attention.iclr_lora_rank attention.value_residual_mix_lora_rank")
    | blocks(" ".join(f"time_mix_{part}" for part in ("w0", "w1", "w2", "a0", "a1", "a2", "k_k", "k_a", "r_k")))
)
RWKV = model("token_embd token_embd_norm+ output_norm+ output") | blocks(
    "attn_norm+ attn_norm_2+ time_mix_ln+ channel_mix_lerp_k channel_mix_key channel_mix_value"
)
RWKV_DISTILLED = model("token_embd output_norm output") | FFN_NORM | GATED

LLAMA = RMS | ATTENTION | FFN_NORM | GATED
QWEN3 = LLAMA | QK_NORM
GPT2 = LAYER_NORM | HEADS | blocks("attn_norm+ attn_qkv+ attn_output+ ffn_norm+ ffn_up+ ffn_down+")
BIASED = LAYER_NORM | PROJECTIONS | blocks("attn_norm+ attn_output+ ffn_up ffn_down+")
BERT = EMBEDDED | EPSILON | PROJECTIONS | model("token_embd_norm+") | blocks("attn_output_norm+ layer_output_norm+")
PARALLEL = EMBEDDED | EPSILON | model("output_norm") | ATTENTION | GATED
OLMO2 = RMS | PROJECTIONS | QK_NORM | POST_NORMS | GATED
LFM2 = EMBEDDED | RMS_EPSILON | model("token_embd_norm") | ATTENTION | QK_NORM | SHORT_CONVOLUTION | FFN_NORM | GATED
T5_ENCODER = EMBEDDED | RMS_EPSILON | HEADS | keys("attention.relative_buckets_count") | model("enc.output_norm")

_ROWS = {
    "afmoe": QWEN3 | POST_NORMS | SHARED_COUNT | blocks("attn_gate"),
    "apertus": RMS | UNTIED | ATTENTION | QK_NORM | FFN_NORM | PLAIN,
    "arcee chatglm phi3": RMS | ATTENTION | FFN_NORM | PLAIN,
    "arctic": LLAMA | EXPERTS | blocks("ffn_norm_exps"),
    "arwkv7": RWKV_DISTILLED | TIME_MIX_7,
    "baichuan internlm2 qwen xverse": LLAMA | UNTIED,
    "bailingmoe": LLAMA | UNTIED | EXPERTS | SHARED | SHARED_COUNT,
    "bailingmoe2": QWEN3 | UNTIED | SHARED_COUNT | GATING,
    "bert jina-bert-v3 nomic-bert nomic-bert-moe": BERT | PLAIN,
    "bitnet": LLAMA | blocks("attn_sub_norm ffn_sub_norm"),
    "bloom": GPT2 | model("token_embd_norm+"),
    "chameleon hunyuan-dense hunyuan_vl maincoder openelm qwen3": QWEN3,
    "codeshell": (BIASED | UNTIED | blocks("ffn_norm+ ffn_up+")) - EMBEDDED,
    "cogvlm": LLAMA | blocks("vis_attn_qkv vis_attn_output vis_gate vis_up vis_down"),
    "cohere2": PARALLEL | WINDOW | keys("logit_scale"),
    "command-r": PARALLEL,
    "dbrx": PARALLEL | UNTIED | EXPERTS | keys("attention.clamp_kqv") | blocks("attn_output_norm"),
    "deci": RMS | PROJECTIONS,
    "deepseek deepseek2-ocr": LLAMA | SHARED_COUNT,
    "deepseek2 glm-dsa mistral4": RMS | LATENT | FFN_NORM | GATED | SHARED_COUNT,
    "dots1": QWEN3 | UNTIED | SHARED_COUNT,
    "dream ernie4_5 ernie4_5-moe eurobert exaone gemma llada llama llama-embed minicpm mistral3": LLAMA,
    "paddleocr qwen2 refact smollm3": LLAMA,
    "exaone-moe": QWEN3 | UNTIED | WINDOW | EXPERT_LENGTH | GATING,
    "exaone4": OLMO2,
    "falcon": LAYER_NORM | FUSED_ATTENTION | PLAIN | blocks("attn_norm+"),
    "falcon-h1": RMS | ATTENTION | MAMBA2 | GATED | blocks("ffn_norm!"),
    "gemma-embedding": QWEN3 | POST_NORMS | WINDOW,
    "gemma2": LLAMA | POST_NORMS,
    "gemma3": QWEN3 | POST_NORMS,
    "gemma3n": QWEN3 | POST_NORMS | WINDOW | model("per_layer_token_embd per_layer_model_proj altup_proj"),
    "gemma4": RMS | WINDOW_FLAGS | POST_NORMS | FFN_NORM | GATED | blocks("attn_norm attn_q attn_q_norm attn_output"),
    "glm4": RMS | ATTENTION | POST_NORMS | FFN_NORM | PLAIN,
    "glm4moe": RMS | ATTENTION | GATED | ROUTED | SHARED_COUNT | blocks("post_attention_norm"),
    "gpt-oss": RMS | UNTIED | ATTENTION | EXPERTS | EXPERT_LENGTH | WINDOW
    | blocks("attn_sinks attn_output+ post_attention_norm ffn_gate_inp+ ffn_gate_exps+ ffn_up_exps+ ffn_down_exps+"),
    "gpt2 starcoder": GPT2 | model("position_embd"),
    "gptneox": GPT2 | UNTIED | keys("use_parallel_residual"),
    "granite granitemoe": LLAMA | keys("logit_scale"),
    "granitehybrid": LLAMA | MAMBA2 | recurring("ssm_norm"),
    "grok": RMS | ATTENTION | FFN_NORM | ROUTED | blocks("attn_output_norm ffn_gate_inp"),
    "grovemoe qwen3moe rnd1": QWEN3 | EXPERTS,
    "hunyuan-moe": QWEN3 | EXPERTS | SHARED | EXPERT_LENGTH,
    "jais": GPT2 | UNTIED | blocks("ffn_gate+"),
    "jais2 starcoder2": BIASED | blocks("ffn_norm+ ffn_up+"),
    "jamba": LLAMA | MAMBA | recurring("ssm_dt_norm ssm_b_norm ssm_c_norm"),
    "jina-bert-v2": BERT | PLAIN | model("token_types"),
    "kimi-linear": RMS | UNTIED | FFN_NORM | GATED | LATENT | SHARED_COUNT | GATING | keys("kda.head_dim"),
    "lfm2": LFM2,
    "lfm2moe": LFM2 | EXPERT_LENGTH | GATING,
    "llada-moe olmoe": QWEN3 | UNTIED | EXPERTS,
    "llama4": LLAMA | EXPERT_LENGTH | keys("interleave_moe_layer_step"),
    "mamba": RMS | MAMBA,
    "mamba2": RMS | MAMBA2 | recurring("ssm_norm ssm_conv1d+"),
    "mimo2 step35": LLAMA - GATED | UNTIED | WINDOW_FLAGS | EXPERT_LENGTH,
    "minicpm3": RMS | LATENT | FFN_NORM | GATED | blocks("attn_q_a attn_q_a_norm attn_q_b attn_kv_b"),
    "minimax-m2": QWEN3 | UNTIED | EXPERTS | EXPERT_LENGTH | blocks("exp_probs_b.bias!"),
    "modern-bert": EPSILON | model("token_embd token_embd_norm output_norm") | PROJECTIONS | FFN_NORM | PLAIN,
    "mpt": EPSILON | model("token_embd output_norm") | FUSED_ATTENTION | FFN_NORM | PLAIN,
    "nemotron": LAYER_NORM | UNTIED | PROJECTIONS | PLAIN | blocks("attn_norm+ ffn_norm+"),
    "nemotron_h nemotron_h_moe": RMS | ATTENTION | MAMBA2 | recurring("ssm_norm"),
    "neo-bert": RMS_EPSILON | model("token_embd enc.output_norm") | FUSED_ATTENTION | FFN_NORM | PLAIN,
    "olmo": EMBEDDED | EPSILON | PROJECTIONS | GATED,
    "olmo2": OLMO2 | UNTIED,
    "orion": LAYER_NORM | UNTIED | PROJECTIONS | GATED | blocks("attn_norm+ ffn_norm+"),
    "pangu-embedded": LLAMA | blocks("attn_output+"),
    "phi2": BIASED | model("output+") | blocks("ffn_up+"),
    "phimoe": RMS | PROJECTIONS | EXPERTS | model("output_norm+ output+") | blocks("attn_norm+ attn_output+ ffn_norm+"),
    "plamo": RMS | UNTIED | ATTENTION | GATED,
    "plamo2": RMS | ATTENTION | SSM | GROUPS | FFN_NORM | PLAIN | blocks("post_attention_norm! post_ffw_norm!"),
    "plamo3": RMS | ATTENTION | QK_NORM | FFN_NORM | PLAIN | blocks("post_attention_norm! post_ffw_norm!"),
    "plm": RMS | LATENT | FFN_NORM | PLAIN | blocks("attn_q attn_kv_b"),
    "qwen2moe": LLAMA | UNTIED | EXPERTS | SHARED | blocks("ffn_gate_inp_shexp"),
    "qwen2vl": LLAMA | SECTIONS,
    "qwen35": DELTA_NET | SECTIONS | GATED,
    "qwen35moe": DELTA_NET | SECTIONS | EXPERTS | SHARED | blocks("ffn_gate_inp_shexp"),
    "qwen3next": DELTA_NET | EXPERTS | SHARED | blocks("ffn_gate_inp_shexp"),
    "qwen3vl": QWEN3 | SECTIONS,
    "qwen3vlmoe": QWEN3 | SECTIONS | EXPERTS,
    "rwkv6": RWKV | TIME_MIX_6 | blocks("time_mix_first channel_mix_lerp_r channel_mix_receptance"),
    "rwkv6qwen2": RWKV_DISTILLED | TIME_MIX_6 | blocks("time_mix_lerp_fused"),
    "rwkv7": RWKV | TIME_MIX_7 | blocks("time_mix_lerp_fused time_mix_g1 time_mix_g2"),
    "seed_oss": RMS | ATTENTION | GATED | blocks("post_attention_norm"),
    "smallthinker": LLAMA | EXPERTS,
    "stablelm": LAYER_NORM | UNTIED | PROJECTIONS | GATED | blocks("attn_norm+"),
    "t5": T5_ENCODER | model("dec.output_norm"),
    "t5encoder": T5_ENCODER,
    "wavtokenizer-dec": EPSILON | model("token_embd conv1d+ token_embd_norm+ output+"),
}  # fmt: skip
ARCHITECTURES = {name: COMMON | needs for names, needs in _ROWS.items() for name in names.split()}
