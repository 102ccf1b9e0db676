"""RWKV as llama.cpp has it, and the models that were distilled into it from Qwen."""

from .. import parts as p
from ..architecture import Architecture
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs
from ..requirements import blocks, keys, model
from ..shapes import Shapes, Table

_TIME_MIX = keys("wkv.head_size") | blocks("attn_norm time_mix_key time_mix_value time_mix_receptance time_mix_output")
_TIME_MIX_6 = (
    _TIME_MIX
    | keys("time_mix_extra_dim time_decay_extra_dim")
    | blocks("time_mix_w1 time_mix_w2 time_mix_lerp_x time_mix_gate time_mix_decay time_mix_decay_w1 time_mix_decay_w2")
)
_TIME_MIX_7 = (
    _TIME_MIX
    | keys("attention.decay_lora_rank attention.iclr_lora_rank attention.value_residual_mix_lora_rank")
    | blocks(" ".join(f"time_mix_{factor}{number}" for factor in "wav" for number in range(3)))
    | blocks("time_mix_k_k time_mix_k_a time_mix_r_k time_mix_lerp_fused")
)
_RWKV = model("token_embd token_embd_norm+ output_norm+ output") | blocks(
    "attn_norm+ attn_norm_2+ time_mix_ln+ channel_mix_lerp_k channel_mix_key channel_mix_value"
)
_RWKV_DISTILLED = model("token_embd output_norm output") | p.FFN_NORM | p.GATED


def _time_mix(hparams: HParams) -> Table:
    width = hparams.width
    vectors = "ln decay k_k k_a r_k w0 a0 v0 lerp_x lerp_w lerp_k lerp_v lerp_r lerp_g"
    return {
        " ".join(f"time_mix_{name}" for name in vectors.split()): (width,),
        "time_mix_key time_mix_value time_mix_receptance time_mix_gate time_mix_output": (width, width),
        "time_mix_lerp_fused": [(5, 1, 1, width), (6, 1, 1, width)],
        "channel_mix_lerp_k channel_mix_lerp_r": (width,),
        "channel_mix_receptance": (width, width),
    }


def _time_mix_6(hparams: HParams, block: Block) -> Table:
    width, head = hparams.width, hparams.number("wkv.head_size")
    extra, decay = hparams.number("time_mix_extra_dim"), hparams.number("time_decay_extra_dim")
    return _time_mix(hparams) | {
        "time_mix_w1": (5 * extra, width),
        "time_mix_w2": (5, width, extra),
        "time_mix_decay_w1": (decay, width),
        "time_mix_decay_w2": (width, decay),
        "time_mix_first": (width // max(head, 1), head),
    }


def _grouped_time_mix_6(hparams: HParams, block: Block) -> Table:
    """It keeps Qwen's grouped keys and values."""
    rows = hparams.number("attention.head_count_kv") * hparams.number("wkv.head_size") or hparams.width
    return _time_mix_6(hparams, block) | {"time_mix_key time_mix_value": (rows, hparams.width)}


def _time_mix_7(hparams: HParams, block: Block) -> Table:
    table = _time_mix(hparams)
    # The first block's value residual is never applied, and llama.cpp loads it with another rank.
    ranks = {"w": "decay", "a": "iclr", "g": "gate", "v": "value_residual_mix" if block.number else "iclr"}
    for factor, name in ranks.items():
        rank = hparams.number(f"attention.{name}_lora_rank")
        table |= {f"time_mix_{factor}1": (rank, hparams.width), f"time_mix_{factor}2": (hparams.width, rank)}
    return table


RECORDS = (
    Architecture(
        "rwkv6",
        _TIME_MIX_6 | _RWKV
        | blocks("channel_mix_lerp_r channel_mix_receptance time_mix_first time_mix_lerp_fused? time_mix_lerp_g?")
        | blocks("time_mix_lerp_k? time_mix_lerp_r? time_mix_lerp_v? time_mix_lerp_w?"),
        recurrence=Recurrence(Recurs.INSTEAD_OF_ATTENTION),
        shapes=Shapes(recurrent=_time_mix_6),
    ),
    Architecture(
        "rwkv6qwen2",
        _TIME_MIX_6 | _RWKV_DISTILLED | model("output_norm'?")
        | blocks("time_mix_lerp_fused time_mix_first? time_mix_key'? time_mix_receptance'? time_mix_value'?"),
        recurrence=Recurrence(Recurs.INSTEAD_OF_ATTENTION),
        shapes=Shapes(recurrent=_grouped_time_mix_6),
    ),
    Architecture(
        "rwkv7",
        _TIME_MIX_7 | _RWKV | blocks("time_mix_g1 time_mix_g2"),
        recurrence=Recurrence(Recurs.INSTEAD_OF_ATTENTION),
        shapes=Shapes(recurrent=_time_mix_7),
    ),
    Architecture(
        "arwkv7",
        _TIME_MIX_7 | _RWKV_DISTILLED | blocks("time_mix_g1? time_mix_g2? time_mix_ln+?"),
        recurrence=Recurrence(Recurs.INSTEAD_OF_ATTENTION),
        shapes=Shapes(recurrent=_time_mix_7),
    ),
)  # fmt: skip
