"""Moonshot's hybrids of Kimi Delta Attention and MLA. Kimi K2 is a deepseek2."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Quantizing, Runtime
from ..cache import Cache
from ..experts import Experts
from ..layers import Recurrence, Recurs
from ..requirements import attention, blocks, keys, model, moe, recurrent
from ..shapes import Shapes

_K3 = (
    p.KDA | p.MLA | p.LEADING_DENSE | p.EXPERTS | p.EITHER_QUERY | p.RMS | p.SHARED_COUNT | p.MLA_LENGTHS | p.UNTIED
    | p.GATING | p.FFN_NORM | keys("activation.situ_beta activation.situ_linear_beta attn_res.block_size")
    | model("output_res_score", when="attn_res.block_size")
    | blocks("attn_res_score ffn_res_score", when="attn_res.block_size") | attention("attn_gate? attn_kv_b?")
    | attention.together("attn_k_b attn_v_b") | recurrent("ssm_f_b ssm_g")
    | moe("exp_probs_b' ffn_down_shexp? ffn_gate_shexp? ffn_routed_norm? ffn_up_shexp?")
    | moe("ffn_routed_down ffn_routed_up", when="expert_latent_length")
)  # fmt: skip

RECORDS = (
    Architecture(
        "kimi-linear",
        p.KDA | p.MLA | p.LEADING_DENSE | p.EXPERTS | p.RMS | p.SHARED_COUNT | p.MLA_LENGTHS | p.UNTIED | p.GATING
        | p.FFN_NORM | attention("attn_q attn_kv_b?") | attention.together("attn_k_b attn_v_b")
        | recurrent("ssm_f_b ssm_g_a ssm_g_b") | moe("exp_probs_b' ffn_down_shexp? ffn_gate_shexp? ffn_up_shexp?"),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        experts=Experts(shared_length=experts.counted),
        shapes=Shapes(attention=shapes.mla, recurrent=shapes.kda),
    ),
    Architecture(
        "kimi-k3",
        _K3,
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        experts=Experts(shared_length=experts.counted),
        shapes=Shapes(attention=shapes.mla, recurrent=shapes.kda),
    ),
    Architecture(
        "kimi-k31",
        _K3 | p.INDEXER | p.INDEXER_SIZES,
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        experts=Experts(shared_length=experts.counted),
        uneven_blocks=True,
        shapes=Shapes(attention=shapes.mla, recurrent=shapes.kda),
        cache=Cache(indexer_vectors=cache.where_indexed),
        quantizing=Quantizing(never=r"indexer\.(attn_q_b|attn_k|proj)"),
    ),
)  # fmt: skip
