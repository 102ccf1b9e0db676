"""Mixtures of experts that have no close relatives here."""

from collections.abc import Collection

from .. import experts, shapes
from .. import parts as p
from ..architecture import Architecture, Pruning, Quantizing, Runtime
from ..cache import Cache, all_scores
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Cycle, Mtp, Windows
from ..requirements import attention, blocks, keys, model, moe, mtp
from ..shapes import Shapes, Table


def _dense_beside_experts(hparams: HParams, block: Block) -> Table:
    """The dense layer is as long as the model is wide."""
    return shapes.feed_forward(hparams, block, length=hparams.width, each=block.feed_forward)


def _after_dense_blocks_if_counted(hparams: HParams, block: int, tensors: Collection[str]) -> bool:
    return hparams.expert_count > 0 and block >= hparams.number("leading_dense_block_count")


def _either_qk_norm(hparams: HParams, block: Block) -> Table:
    length = block.key_length
    return shapes.attention(hparams, block) | {
        "attn_q_norm": [(block.heads, length), (block.heads * length,)],
        "attn_k_norm": [(block.kv_heads, length), (block.kv_heads * length,)],
    }


def _any_rope_factors(hparams: HParams, vocabulary: int) -> Table:
    """Its blocks rotate different lengths."""
    return shapes.outside(hparams, vocabulary) | {shapes.ROPE_FACTORS: []}


RECORDS = (
    Architecture(
        "arctic",
        p.MIXTRAL | p.TIED | blocks("ffn_down ffn_gate ffn_up") | moe("ffn_norm_exps"),
        shapes=Shapes(feed_forward=_dense_beside_experts),
    ),
    Architecture(
        "beam",
        p.QWEN3 | p.EXPERTS | p.WINDOW_FLAGS | p.POST_NORMS | p.TIED | p.EXPERT_LENGTH
        | keys("expert_weights_norm expert_weights_scale leading_dense_block_count") | blocks("attn_gate+")
        | moe("exp_probs_b'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture(
        "dbrx",
        p.FUSED_ATTENTION | p.EXPERTS | p.UNTIED | p.EPSILON | p.EMBEDDED | keys("attention.clamp_kqv")
        | model("output_norm") | blocks("attn_output_norm"),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture(
        "flint",
        p.QWEN3 | p.EXPERTS | p.SHARED | p.WINDOW_FLAGS | p.SHARED_COUNT | p.UNTIED | p.GATING
        | keys("attention.rope_pattern expert_shared_feed_forward_length expert_weights_norm")
        | keys("leading_dense_block_count") | blocks("attn_sinks") | moe("exp_probs_b'?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture(
        "grok",
        p.ATTENTION | p.ROUTER | p.RMS | p.TIED | p.FFN_NORM
        | blocks("attn_output_norm ffn_down? ffn_gate? ffn_up? layer_output_norm? post_ffw_norm?")
        | moe("ffn_gate_exps?"),
        cache=Cache(scores=all_scores),
    ),
    Architecture(
        "grovemoe",
        p.MIXTRAL | p.QK_NORM | p.TIED | p.EXPERT_LENGTH | keys("expert_group_scale experts_per_group")
        | blocks("ffn_down_chexps ffn_gate_chexps ffn_up_chexps"),
        experts=Experts(divide_feed_forward=True),
    ),
    Architecture(
        "k2-horizon",
        p.LEADING_DENSE | p.EXPERTS | p.RMS | p.COUNTED_SHARED | p.TIED | p.HEADS | p.FFN_NORM
        | blocks("attn_norm attn_gate? attn_v_gate'?") | blocks.together("attn_v_exps attn_v_gate")
        | attention("attn_k attn_output attn_q attn_k_norm? attn_q_norm? attn_v?") | moe("exp_probs_b'?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(in_block=_after_dense_blocks_if_counted),
        uneven_blocks=True,
        shapes=Shapes(attention=_either_qk_norm),
    ),
    Architecture(
        "kolibri1",
        p.MIXTRAL | p.SHARED | p.WINDOW_FLAGS | p.SHARED_COUNT | p.QK_NORM | p.POST_NORMS | p.UNTIED | p.GATING
        | keys("expert_shared_feed_forward_length expert_weights_norm") | moe("exp_probs_b'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture(
        "laguna",
        p.QWEN3 | p.EXPERTS | p.SHARED | p.TIED | p.EXPERT_LENGTH | keys("leading_dense_block_count")
        | blocks("attn_gate") | moe("exp_probs_b'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=4, full_first=True),
    ),
    Architecture(
        "maion-coder",
        p.QWEN3 | p.EXPERTS | p.WINDOW_FLAGS | p.POST_NORMS | p.UNTIED | p.EXPERT_LENGTH
        | keys("interleave_moe_layer_step moe_latent_size") | moe("ffn_latent_down ffn_latent_up"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture(
        "maple",
        p.MIXTRAL | p.WINDOW_FLAGS | p.QK_NORM | p.UNTIED | p.EXPERT_LENGTH | keys("swiglu_clamp_exp"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture(
        "mellum",
        p.MIXTRAL | p.QK_NORM | p.UNTIED | p.EXPERT_LENGTH
        | mtp("nextn.eh_proj nextn.enorm nextn.hnorm nextn.shared_head_norm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=4),
        experts=Experts(divide_feed_forward=True),
    ),
    Architecture(
        "mimo2",
        p.ATTENTION | p.MTP | p.RMS | p.WINDOW_FLAGS | p.UNTIED | p.FFN_NORM | p.EXPERT_LENGTH
        | blocks("attn_sinks? ffn_down? ffn_gate? ffn_up?")
        | moe("exp_probs_b'? ffn_down_exps? ffn_gate_exps? ffn_gate_inp? ffn_up_exps?") | mtp("layer_output_norm?"),
        windows=Windows(),
        experts=Experts(in_block=experts.by_router),
    ),
    Architecture(
        "smallthinker",
        p.MIXTRAL | p.TIED | p.EXPERT_LENGTH,
        windows=Windows(period=4, full_first=True, fixed=4096),
        pruning=Pruning(without_rope=Cycle(4, offset=0), rope_unless_windowed=True),
    ),
    Architecture(
        "step35",
        p.ATTENTION | p.MTP | p.ROPE_FACTORS | p.RMS | p.WINDOW_FLAGS | p.UNTIED | p.FFN_NORM | p.EXPERT_LENGTH
        | blocks("attn_gate? ffn_down? ffn_gate? ffn_up?") | attention("attn_k_norm? attn_q_norm?")
        | moe("exp_probs_b'? ffn_down_exps? ffn_down_shexp? ffn_gate_exps? ffn_gate_inp? ffn_gate_shexp?")
        | moe("ffn_up_exps? ffn_up_shexp?"),
        windows=Windows(),
        experts=Experts(in_block=experts.by_router),
        shapes=Shapes(outside=_any_rope_factors),
    ),
    Architecture(
        "xing4_0",
        p.HYPER_CONNECTIONS | p.MTP | p.MLA | p.FUSABLE_EXPERTS | p.LEADING_DENSE | p.SHARED | p.RMS | p.LOW_RANK_QUERY
        | p.SHARED_COUNT | p.ABSORBED | p.TIED | p.FFN_NORM
        | keys("attention.q_lora_rank hyper_connection.sinkhorn_iterations") | moe("exp_probs_b'?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(shared_length=experts.counted),
        mtp=Mtp(own_layout=True),
        shapes=Shapes(attention=shapes.mla),
        quantizing=Quantizing(never="hc_"),
    ),
)  # fmt: skip
