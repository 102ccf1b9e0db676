"""Ant Group's Ling and Ring."""

from .. import experts, shapes
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Mtp, Recurrence, Recurs
from ..requirements import attention, keys, moe, mtp, recurrent
from ..shapes import Shapes, Table


def _stated_for_each(hparams: HParams) -> int:
    return (hparams.number(experts.SHARED_LENGTH) or hparams.expert_length) * experts.shared_count(hparams)


def _full_rank_kda(hparams: HParams, block: Block) -> Table:
    """Each gate is one matrix, not two factors."""
    inner = block.heads * hparams.number("kda.head_dim")
    return shapes.kda(hparams, block) | {"ssm_f_a ssm_g_a": (inner, hparams.width)}


RECORDS = (
    Architecture(
        "bailingmoe",
        p.MIXTRAL | p.SHARED | p.SHARED_COUNT | p.UNTIED,
        experts=Experts(shared_length=experts.counted),
    ),
    Architecture(
        "bailingmoe2",
        p.MTP | p.LEADING_DENSE | p.FUSED_ATTENTION | p.EXPERTS | p.SHARED | p.RMS | p.SHARED_COUNT | p.QK_NORM
        | p.UNTIED | p.GATING | p.FFN_NORM | moe("exp_probs_b'?") | mtp("layer_output_norm"),
        experts=Experts(shared_length=_stated_for_each),
        mtp=Mtp(mandatory=True),
    ),
    Architecture(
        "bailingmoe3",
        p.KDA | p.MLA | p.EXPERTS | p.EITHER_QUERY | p.SHARED | p.RMS | p.GATED | p.SHARED_COUNT | p.MLA_LENGTHS
        | p.ABSORBED | p.TIED | p.GATING | p.FFN_NORM
        | keys("kda.gate_lower_bound leading_dense_block_count rope.dimension_sections?") | attention("attn_gate")
        | recurrent("ssm_g_a") | moe("exp_probs_b'") | mtp("layer_output_norm nextn.eh_proj nextn.enorm nextn.hnorm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        shapes=Shapes(attention=shapes.mla, recurrent=_full_rank_kda),
    ),
)  # fmt: skip
