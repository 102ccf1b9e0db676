"""Dense models that have no close relatives here."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Pruning, Quantizing, Runtime
from ..hparams import Block, HParams
from ..layers import Windows
from ..requirements import attention, blocks, keys, model
from ..shapes import Shapes, Table


def _gain_by_head(hparams: HParams, block: Block) -> Table:
    return shapes.attention(hparams, block) | {"attn_q_norm": (block.heads, 1), "attn_k_norm": (block.kv_heads, 1)}


RECORDS = (
    Architecture(
        "apertus",
        p.ATTENTION | p.ROPE_FACTORS | p.RMS | p.QK_NORM | p.PLAIN | p.UNTIED | p.OUTPUT_BIAS | p.FFN_NORM
        | keys("xielu.alpha_n xielu.alpha_p xielu.beta xielu.eps") | attention("attn_k_norm'? attn_q_norm'?"),
    ),
    Architecture("baichuan", p.LLAMA | p.UNTIED, pruning=Pruning(by_depth=("position encoding", (32, 40)))),
    Architecture(
        "bitnet",
        p.PROJECTIONS | p.RMS | p.GATED | p.FFN_NORM | blocks("attn_norm attn_sub_norm ffn_sub_norm"),
    ),
    Architecture(
        "chameleon",
        p.QWEN3 | p.TIED | attention("attn_k_norm'? attn_q_norm'?"),
        shapes=Shapes(attention=shapes.qk_norm_by_head),
    ),
    Architecture(
        "cogvlm",
        p.FUSED_ATTENTION | p.RMS | p.GATED | p.TIED | p.FREQUENCIES | p.FFN_NORM
        | blocks("vis_attn_output vis_attn_qkv vis_down vis_gate vis_up"),
    ),
    Architecture(
        "domynedge",
        p.LLAMA | p.WINDOW_FLAGS | p.POST_NORMS | p.TIED | keys("attention.rope_pattern rope.dimension_count_swa")
        | attention("attn_k_norm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture("internlm2", p.LLAMA | p.UNTIED),
    Architecture(
        "limite",
        p.FUSABLE | p.GATED | p.WINDOW | p.TIED | p.RMS_EPSILON | p.EMBEDDED | keys("attention.scale")
        | model("value_embd") | blocks("attn_resid_scale ffn_resid_scale attn_gate? attn_ve_gate? attn_xsa_alpha?")
        | blocks.together("mudd_down mudd_up+"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=4),
        uneven_blocks=True,
        quantizing=Quantizing(never=r"attn_(ve_)?gate\.weight|mudd_"),
    ),
    Architecture("maincoder", p.QWEN3 | p.TIED),
    Architecture("openelm", p.FUSED_ATTENTION | p.RMS | p.GATED | p.QK_NORM | p.FFN_NORM),
    Architecture(
        "orion",
        p.ATTENTION | p.LAYER_NORM | p.GATED | p.UNTIED | p.FFN_NORM | blocks("attn_norm' ffn_norm'"),
    ),
    Architecture("pangu-embedded", p.LLAMA | p.ROPE_FACTORS | p.TIED | attention("attn_output'")),
    Architecture("refact", p.DENSE_OR_MOE_LLAMA | p.TIED, shapes=Shapes(feed_forward=shapes.full_length_experts)),
    Architecture(
        "ricursive",
        p.PROJECTIONS | p.RMS | p.GATED | p.QK_NORM | p.POST_NORMS | p.WINDOW | p.TIED | p.FFN_NORM
        | blocks("attn_norm attn_gate? attn_vres_lambda?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=5),
        uneven_blocks=True,
    ),
    Architecture("seed_oss", p.ATTENTION | p.RMS | p.GATED | p.TIED | blocks("post_attention_norm")),
    Architecture("sensenova_u1", p.QWEN3 | p.TIED | keys("rope.freq_base_spatial"), runtime=Runtime.NEWER_LLAMA_CPP),
    Architecture(
        "spark2_5",
        p.LLAMA | p.WINDOW_FLAGS | p.TIED | blocks("attn_gate"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
    ),
    Architecture(
        "stablelm",
        p.ATTENTION | p.LAYER_NORM | p.GATED | p.UNTIED | blocks("attn_norm' ffn_norm+?")
        | attention("attn_k_norm? attn_q_norm?"),
        shapes=Shapes(attention=shapes.qk_norm_by_head),
    ),
    Architecture(
        "talkie",
        p.FUSABLE | p.GATED | p.UNTIED | p.RMS_EPSILON | p.EMBEDDED | keys("logit_scale")
        | blocks("layer_output_scale") | attention("attn_q_norm"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        shapes=Shapes(attention=_gain_by_head),
    ),
    Architecture("xverse", p.LLAMA | p.UNTIED),
)  # fmt: skip
