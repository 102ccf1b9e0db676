"""NVIDIA's Nemotron, and DeciLM, whose blocks were found by architecture search."""

from dataclasses import replace

from .. import parts as p
from ..architecture import Architecture, Quantizing
from ..experts import Experts
from ..layers import Mtp, Recurrence, Recurs
from ..requirements import blocks, dense, model, moe, mtp, recurrent
from .llama import whole_head_rotates

_NEMOTRON_H = Architecture(
    "nemotron_h",
    p.MAMBA2 | p.FUSABLE | p.ROUTER | p.PLAIN | p.TIED | p.OUTPUT_BIAS | p.EPSILON | p.EMBEDDED | model("output_norm")
    | recurrent("ssm_norm ssm_conv1d'?") | dense("ffn_down'? ffn_up'?")
    | moe("exp_probs_b' ffn_down_shexp ffn_up_shexp ffn_latent_down? ffn_latent_up?")
    | mtp("nextn.eh_proj nextn.enorm nextn.hnorm nextn.shared_head_norm post_attention_norm"),
    recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS_OR_FFN),
    experts=Experts(divide_feed_forward=True),
    mtp=Mtp(own_layout=True),
)  # fmt: skip

RECORDS = (
    Architecture(
        "nemotron",
        p.ATTENTION | p.LAYER_NORM | p.PLAIN | p.UNTIED | p.OUTPUT_BIAS | p.FFN_NORM | blocks("attn_norm' ffn_norm'")
        | dense("ffn_down'? ffn_up'?"),
    ),
    _NEMOTRON_H,
    replace(_NEMOTRON_H, name="nemotron_h_moe"),
    Architecture(
        "deci",
        p.FUSABLE | p.ROPE_FACTORS | p.RMS | p.TIED | blocks("attn_output'? ffn_down'? ffn_gate'? ffn_up'?")
        | blocks("attn_norm attn_output", when="attention.head_count")
        | blocks("ffn_down ffn_gate ffn_norm ffn_up", when="feed_forward_length"),
        key_faults=whole_head_rotates,
        quantizing=Quantizing(layers_of_70b=80),
    ),
)  # fmt: skip
