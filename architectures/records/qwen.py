"""Alibaba's Qwen, and the hybrids of Gated DeltaNet and attention that are built like Qwen 3.5."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Faults, Quantizing, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs
from ..requirements import attention, blocks, keys, model, moe, mtp, recurrent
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


def _qwen4_faults(hparams: HParams) -> Faults:
    sizes = "attention.indexer.top_k", "attention.indexer.head_count", "attention.indexer.key_length", "ssm.inner_size"
    yield from ((key, "it is 0") for key in (*sizes, "hyper_connection.low_rank") if hparams.number(key, 1) == 0)
    if hparams.number("hyper_connection.count", 2) < 2:
        yield "hyper_connection.count", "it must be at least 2"
    if (ratio := hparams.largest("attention.compress_ratios")) and hparams.number("attention.indexer.top_k") % ratio:
        yield "attention.indexer.top_k", f"it must be a multiple of the compression ratio, {ratio}"


def _stream_mixer(hparams: HParams, name: str) -> Table:
    """One of Qwen4's hyper-connections. llama.cpp reshapes its norm."""
    count, rank = hparams.number("hyper_connection.count"), hparams.number("hyper_connection.low_rank")
    streams = count * hparams.width
    return {
        f"{name}_norm": [(streams,), (count, hparams.width)],
        f"{name}_down": (rank, streams),
        f"{name}_up": (streams, rank),
        f"{name}_inject": (count, streams),
        f"{name}_down_inject": (rank + count, streams),
    }


def _qwen4_outside(hparams: HParams, vocabulary: int) -> Table:
    return shapes.outside(hparams, vocabulary) | _stream_mixer(hparams, "output_hc")


def _low_rank_streams(hparams: HParams, block: Block) -> Table:
    width, table = hparams.width, shapes.residual(hparams, block)
    for name in ("hc_attn", "hc_ffn", "nextn.hc_head"):
        table |= _stream_mixer(hparams, name)
    streams = hparams.number("hyper_connection.count") * width
    return table | {
        "nextn.hnorm ple_norm_key ple_norm_query ple_norm_conv": table["hc_attn_norm"],
        "ple_key": (streams, width),
        "ple_value": (width, width),
        "ple_conv1d": (streams, hparams.number("ple.conv_kernel")),
    }


def _qwen4_delta_net(hparams: HParams, block: Block) -> Table:
    joined = 2 * hparams.number("ssm.time_step_rank"), hparams.width
    return shapes.delta_net(hparams, block) | {"ssm_beta_alpha_cat": joined}


def _with_pooled_keys(hparams: HParams, block: Block, context: int) -> int:
    """The indexer keeps each token's key, and that of its block."""
    indexed = 2 * hparams.number("attention.indexer.key_length")
    return cache.keys_and_values(hparams, block, context) + cache.cells(block, context) * indexed


def _with_ngram_history(hparams: HParams, block: Block) -> int:
    """The one layer with n-gram embeddings also has a dilated convolution."""
    number = hparams.number
    span = (
        max(number("ple.conv_kernel") - 1, 0) * number("ple.ngram_size") * (number("ple.layers", -1, 0) == block.number)
    )
    return cache.recurrent_state(hparams, block) + span * number("hyper_connection.count") * hparams.width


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
        p.EMBEDDED | p.RMS_EPSILON | p.FUSABLE | p.QK_NORM | p.SSM | p.GROUPS | p.FUSABLE_EXPERTS | p.SHARED | p.TIED
        | p.SECTIONS | p.INDEXER_SIZES | keys("hyper_connection.count hyper_connection.low_rank")
        | model("output_hc_down output_hc_norm output_hc_up") | model("per_layer_token_embd", when="ple.ngram_size")
        | blocks("hc_attn_norm hc_attn_up hc_attn_down hc_attn_inject hc_attn_down_inject?")
        | blocks("hc_ffn_norm hc_ffn_up hc_ffn_down hc_ffn_inject hc_ffn_down_inject?")
        | attention("indexer.k_norm indexer.k_proj indexer.q_norm indexer.q_proj")
        | recurrent("ssm_dt' ssm_norm attn_qkv_gate? ssm_beta_alpha_cat?") | recurrent.together("attn_gate attn_qkv")
        | recurrent.together("ssm_alpha ssm_beta") | moe("ffn_gate_inp_shexp")
        | recurrent.together("ple_conv1d ple_key ple_norm_conv ple_norm_key ple_norm_query ple_value")
        | mtp("nextn.eh_proj nextn.enorm nextn.hnorm nextn.hc_head_down nextn.hc_head_norm nextn.hc_head_up"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        experts=Experts(shared_length=experts.stated_or_feed_forward, divide_feed_forward=True),
        key_faults=_qwen4_faults,
        uneven_blocks=True,
        shapes=Shapes(
            outside=_qwen4_outside, residual=_low_rank_streams, attention=_gated_queries, recurrent=_qwen4_delta_net
        ),
        cache=Cache(kv_values=_with_pooled_keys, state_values=_with_ngram_history),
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
