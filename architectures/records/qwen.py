"""Alibaba's Qwen, and the hybrids of Gated DeltaNet and attention that are built like Qwen 3.5."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Quantizing, Runtime
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs
from ..requirements import attention, keys, model, moe, recurrent
from ..shapes import Shapes, Table


def _half_length(hparams: HParams, block: Block) -> Table:
    """The first Qwen's feed_forward_length counts the gate and the up projection together."""
    return shapes.feed_forward(hparams, block, length=block.feed_forward // 2)


def _gated_queries(hparams: HParams, block: Block) -> Table:
    """Each query has a gate, in the same matrix."""
    queries = 2 * block.heads * block.key_length
    keys_and_values = block.kv_heads * (block.key_length + block.value_length)
    return shapes.attention(hparams, block) | {
        "attn_q": (queries, hparams.width),
        "attn_qkv": (queries + keys_and_values, hparams.width),
    }


RECORDS = (
    Architecture(
        "qwen",
        p.FUSED_ATTENTION | p.RMS | p.GATED | p.UNTIED | p.FFN_NORM | attention("attn_qkv'"),
        shapes=Shapes(feed_forward=_half_length),
    ),
    Architecture("qwen2", p.LLAMA | p.TIED | model("output'?"), quantizing=Quantizing(layers_of_70b=80)),
    Architecture(
        "qwen2moe",
        p.MIXTRAL | p.SHARED | p.UNTIED | moe("ffn_gate_inp_shexp"),
        experts=Experts(shared_length=experts.stated_or_feed_forward, divide_feed_forward=True),
    ),
    Architecture("qwen2vl", p.LLAMA | p.TIED | p.SECTIONS | model("output'?")),
    Architecture("qwen3", p.QWEN3 | p.TIED | model("cls.output? dense_2+?")),
    Architecture("qwen3moe", p.MIXTRAL | p.QK_NORM | p.TIED, experts=Experts(divide_feed_forward=True)),
    Architecture("qwen3vl", p.QWEN3 | p.TIED | p.SECTIONS | model("cls.output?")),
    Architecture("qwen3vlmoe", p.MIXTRAL | p.QK_NORM | p.TIED | p.SECTIONS, experts=Experts(divide_feed_forward=True)),
    Architecture(
        "qwen3tts",
        p.QWEN3 | p.TIED | p.SECTIONS | model("cls.output?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        outputs_tokens=False,
    ),
    Architecture(
        "qwen3next",
        p.DELTA_NET | p.MTP | p.FUSABLE_EXPERTS | p.SHARED | p.TIED | recurrent("ssm_ba attn_gate? attn_qkv? ssm_in?")
        | moe("ffn_gate_inp_shexp"),
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        experts=Experts(shared_length=experts.stated_or_feed_forward, divide_feed_forward=True),
        shapes=Shapes(attention=_gated_queries, recurrent=shapes.delta_net),
    ),
    Architecture(
        "qwen35",
        p.DELTA_NET | p.MTP | p.GATED | p.TIED | p.SECTIONS | model("cls.output+?")
        | recurrent("attn_gate? attn_qkv? attn_qkv_gate? ssm_beta_alpha?") | recurrent.together("ssm_alpha ssm_beta"),
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        shapes=Shapes(attention=_gated_queries, recurrent=shapes.delta_net),
    ),
    Architecture(
        "qwen35moe",
        p.DELTA_NET | p.MTP | p.FUSABLE_EXPERTS | p.SHARED | p.TIED | p.SECTIONS
        | recurrent("ssm_alpha ssm_beta attn_gate? attn_qkv?") | moe("ffn_gate_inp_shexp"),
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        experts=Experts(shared_length=experts.stated_or_feed_forward, divide_feed_forward=True),
        shapes=Shapes(attention=_gated_queries, recurrent=shapes.delta_net),
    ),
    Architecture(
        "qwen4exp",
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
    ),
    Architecture(
        "clef",
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        cache=cache.NONE,
    ),
    Architecture(
        "clover_moe",
        p.DELTA_NET | p.FUSABLE_EXPERTS | p.COUNTED_SHARED | p.SHARED_COUNT | p.TIED
        | keys("expert_shared_feed_forward_length full_attention_interval")
        | recurrent("attn_gate attn_qkv ssm_alpha ssm_beta") | moe("ffn_gate_inp_shexp", when="expert_shared_count"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        shapes=Shapes(attention=_gated_queries, recurrent=shapes.delta_net),
    ),
)  # fmt: skip
