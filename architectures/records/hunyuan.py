"""Tencent's Hunyuan and Hy."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import Block, HParams
from ..requirements import blocks, keys, model, moe
from ..shapes import Shapes, Table


def _unmixed_streams(hparams: HParams, block: Block) -> Table:
    """Hyper-connections that weigh the streams before and after a layer, and have no matrix that mixes them."""
    streams = hparams.number("hyper_connection.count")
    return shapes.residual(hparams, block) | {
        "hc_attn_fn hc_ffn_fn": (2 * streams, streams * hparams.width),
        "hc_attn_base hc_ffn_base": (2 * streams,),
        "hc_attn_scale hc_ffn_scale": (2,),
    }


RECORDS = (
    Architecture(
        "hunyuan-dense",
        p.QWEN3 | p.TIED | keys("rope.dimension_sections?"),
        experts=Experts(one_is_none=True),
    ),
    Architecture("hunyuan_vl", p.QWEN3 | p.TIED | keys("rope.dimension_sections?"), experts=Experts(one_is_none=True)),
    Architecture(
        "hunyuan-moe",
        p.MIXTRAL | p.SHARED | p.QK_NORM | p.TIED | p.EXPERT_LENGTH,
        experts=Experts(shared_length=experts.stated_or_feed_forward),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture(
        "hy_v3",
        p.ATTENTION | p.MTP | p.RMS | p.QK_NORM | p.TIED | p.FFN_NORM | p.EXPERT_LENGTH
        | blocks("ffn_down? ffn_gate? ffn_up?")
        | moe("exp_probs_b!? ffn_down_exps? ffn_down_shexp? ffn_gate_exps? ffn_gate_inp? ffn_gate_shexp?")
        | moe("ffn_gate_up_exps? ffn_up_exps? ffn_up_shexp?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(
            in_block=experts.by_router, shared_length=experts.stated_or_one_expert, divide_feed_forward=True
        ),
    ),
    Architecture(
        "hy_v4",
        p.HYPER_CONNECTIONS | p.MLA | p.INDEXER | p.LEADING_DENSE | p.EXPERTS | p.SHARED | p.RMS | p.LOW_RANK_QUERY
        | p.SHARED_COUNT | p.MLA_LENGTHS | p.ABSORBED | p.UNTIED | p.FFN_NORM
        | keys("attention.q_lora_rank hyper_connection.magnitude")
        | model("output_hc_base output_hc_fn output_hc_scale") | blocks("attn_gate attn_sinks") | moe("exp_probs_b'?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(shared_length=experts.counted),
        uneven_blocks=True,
        shapes=Shapes(residual=_unmixed_streams, attention=shapes.mla),
        cache=Cache(indexer_vectors=cache.where_indexed),
    ),
)  # fmt: skip
