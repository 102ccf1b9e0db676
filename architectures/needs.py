"""The terms in which `architectures` says what llama.cpp loads, and the parts that many architectures share."""

from enum import Enum
from typing import NamedTuple, TypeAlias

_ENDINGS = {"+": (".weight", ".bias"), "'": (".bias",), "!": ("",)}


class Scope(Enum):
    """Where something is needed."""

    KEYS = "under the architecture's prefix"
    MODEL = "outside the blocks, with N for any number in the name"
    BLOCKS = "in every block"
    LATER = "in every block but the first"
    ATTENDING = "in every block with attention"
    CACHING = "in every block with attention and a KV cache of its own"
    RECURRING = "in every recurrent block"
    DENSE = "in every block without experts"
    ROUTING = "in every block with experts"
    PREDICTING = "in every multi-token prediction (MTP) layer, beside what other blocks have"

    def __call__(self, names: str, *, when: str = "", unless: str = "") -> "Needs":
        """A tensor's name ends in .weight, unless it is marked: + for .weight and .bias, ' for .bias, ! for no ending.

        A last ? marks what may be left out. `when` and `unless` name a key, which holds in a block where it is not 0.
        """
        return frozenset(
            Need(self, name, not word.endswith("?"), when, unless)
            for word in names.split()
            for name in self._spelled_out(word.removesuffix("?"))
        )

    def together(self, names: str) -> "Needs":
        """Tensors of which there are all, or none."""
        group = frozenset(need.name for need in self(names))
        return frozenset(Need(self, name, False, companions=group) for name in group)

    def _spelled_out(self, word: str) -> list[str]:
        endings = ("",) if self is Scope.KEYS else _ENDINGS.get(word[-1], (".weight",))
        return [word.rstrip("+'!") + ending for ending in endings]


class Need(NamedTuple):
    scope: Scope
    name: str
    required: bool
    when: str = ""
    unless: str = ""
    companions: frozenset[str] = frozenset()


Needs: TypeAlias = frozenset[Need]
keys, model, blocks, later, attending, caching, recurring, dense, routing, predicting = Scope

COMMON = keys("context_length embedding_length block_count")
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

HEADS = keys("attention.head_count")
PROJECTIONS = HEADS | attending("attn_q attn_k attn_v attn_output")
FUSABLE = PROJECTIONS | attending("attn_qkv+? attn_q'? attn_k'? attn_v'?")
ATTENTION = FUSABLE | blocks("attn_norm")
FUSED_ATTENTION = HEADS | blocks("attn_norm") | attending("attn_qkv attn_output")
OUTPUT_BIAS = attending("attn_output'?")
QK_NORM = attending("attn_q_norm attn_k_norm")
POST_NORMS = blocks("post_attention_norm post_ffw_norm")

LATENT = HEADS | keys("attention.kv_lora_rank") | blocks("attn_norm")
LATENT |= attending("attn_kv_a_mqa attn_kv_a_norm attn_output")
LOW_RANK_QUERY = attending("attn_q_a attn_q_a_norm attn_q_b")
EITHER_QUERY = attending("attn_q_a attn_q_a_norm attn_q_b", when="attention.q_lora_rank")
EITHER_QUERY |= attending("attn_q", unless="attention.q_lora_rank")
ABSORBED = attending("attn_k_b attn_v_b")
MLA_LENGTHS = keys("attention.key_length_mla attention.value_length_mla")
INDEXER_SIZES = keys("attention.indexer.head_count attention.indexer.key_length attention.indexer.top_k")
INDEXER = attending.together("indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj")
INDEXER |= attending("indexer.attn_k", when="attention.indexer.types")
HYPER_CONNECTIONS = keys("hyper_connection.count hyper_connection.epsilon")
HYPER_CONNECTIONS |= blocks("hc_attn_base hc_attn_fn hc_attn_scale hc_ffn_base hc_ffn_fn hc_ffn_scale")

FFN_NORM = blocks("ffn_norm")
PLAIN = dense("ffn_up ffn_down")
GATED = PLAIN | dense("ffn_gate")
FFN_BIASES = dense("ffn_gate'? ffn_up'? ffn_down'?")
ROUTER = routing("ffn_gate_inp ffn_up_exps ffn_down_exps")
EXPERTS = ROUTER | routing("ffn_gate_exps")
FUSABLE_EXPERTS = EXPERTS | routing("ffn_gate_up_exps?")
SHARED = routing("ffn_gate_shexp ffn_up_shexp ffn_down_shexp")
COUNTED_SHARED = routing("ffn_gate_shexp ffn_up_shexp ffn_down_shexp", when="expert_shared_count")
SIZED_SHARED = routing("ffn_gate_shexp ffn_up_shexp ffn_down_shexp", when="expert_shared_feed_forward_length")
LEADING_DENSE = GATED | keys("leading_dense_block_count?")
EXPERT_LENGTH = keys("expert_feed_forward_length")
SHARED_COUNT = EXPERT_LENGTH | keys("expert_shared_count")
GATING = keys("expert_gating_func")

MTP = predicting("nextn.eh_proj nextn.enorm nextn.hnorm")
MTP |= predicting("nextn.embed_tokens? nextn.shared_head_head? nextn.shared_head_norm?")

SSM = keys("ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank") | recurring("ssm_conv1d ssm_a! ssm_out")
GROUPS = keys("ssm.group_count")
MAMBA = SSM | blocks("attn_norm") | recurring("ssm_in ssm_x ssm_dt+ ssm_d! ssm_conv1d+")
MAMBA2 = SSM | GROUPS | blocks("attn_norm") | recurring("ssm_in ssm_dt' ssm_d!")
DELTA_NET = RMS | ATTENTION | QK_NORM | SSM | GROUPS | recurring("ssm_dt' ssm_norm") | blocks("post_attention_norm")
KDA = keys("ssm.conv_kernel kda.head_dim") | recurring("ssm_a! ssm_beta ssm_dt' ssm_f_a ssm_norm attn_output")
KDA |= recurring("ssm_conv1d_q ssm_conv1d_k ssm_conv1d_v")
KDA |= recurring("attn_q attn_k attn_v attn_qkv+? attn_q'? attn_k'? attn_v'?")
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
    | blocks(" ".join(f"time_mix_{factor}{number}" for factor in "wav" for number in range(3)))
    | blocks("time_mix_k_k time_mix_k_a time_mix_r_k time_mix_lerp_fused")
)
RWKV = model("token_embd token_embd_norm+ output_norm+ output") | blocks(
    "attn_norm+ attn_norm_2+ time_mix_ln+ channel_mix_lerp_k channel_mix_key channel_mix_value"
)
RWKV_DISTILLED = model("token_embd output_norm output") | FFN_NORM | GATED

LLAMA = RMS | ATTENTION | FFN_NORM | GATED
QWEN3 = LLAMA | QK_NORM
MIXTRAL = RMS | ATTENTION | FFN_NORM | EXPERTS
GPT2 = LAYER_NORM | HEADS | blocks("attn_norm+ ffn_norm+") | attending("attn_qkv+ attn_output+")
GPT2 |= dense("ffn_up+ ffn_down+")
BIASED = LAYER_NORM | FUSABLE | blocks("attn_norm+") | attending("attn_output+") | dense("ffn_up ffn_down+")
BERT = EMBEDDED | EPSILON | FUSABLE | model("token_embd_norm+") | blocks("attn_output_norm+ layer_output_norm+")
PARALLEL = EMBEDDED | EPSILON | model("output_norm") | ATTENTION | GATED
OLMO2 = RMS | FUSABLE | QK_NORM | POST_NORMS | GATED
LFM2 = EMBEDDED | RMS_EPSILON | model("token_embd_norm") | ATTENTION | QK_NORM | SHORT_CONVOLUTION | FFN_NORM | GATED
