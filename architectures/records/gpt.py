"""GPT-2, the decoders with LayerNorm that follow it, and gpt-oss."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Quantizing
from ..layers import Windows
from ..requirements import attention, blocks, dense, keys, model, moe
from ..shapes import Shapes

RECORDS = (
    Architecture("gpt2", p.GPT2 | p.TIED | model("position_embd output'?")),
    Architecture("gptneox", p.GPT2 | p.UNTIED | keys("use_parallel_residual")),
    Architecture(
        "gpt-oss",
        p.ATTENTION | p.EXPERTS | p.RMS | p.WINDOW | p.UNTIED | p.EXPERT_LENGTH
        | blocks("attn_sinks post_attention_norm") | attention("attn_output'")
        | moe("ffn_down_exps' ffn_gate_exps' ffn_gate_inp' ffn_up_exps'"),
        windows=Windows(period=2),
    ),
    Architecture("bloom", p.GPT2 | p.TIED | model("token_embd_norm+")),
    Architecture(
        "codeshell",
        p.ATTENTION | p.PLAIN | p.UNTIED | p.FFN_NORM | p.EPSILON | model("output_norm+ token_embd?")
        | blocks("attn_norm' ffn_norm'") | attention("attn_output'") | dense("ffn_down' ffn_up'"),
    ),
    Architecture("jais", p.GPT2 | p.UNTIED | p.GATED | dense("ffn_gate'")),
    Architecture(
        "jais2",
        p.BIASED | p.TIED | p.FFN_NORM | blocks("ffn_norm'") | dense("ffn_up'"),
        quantizing=Quantizing(layers_of_70b=68),
    ),
    Architecture(
        "mpt",
        p.FUSED_ATTENTION | p.PLAIN | p.TIED | p.OUTPUT_BIAS | p.FFN_NORM | p.EPSILON | p.EMBEDDED
        | model("output_norm output_norm'? position_embd?") | blocks("attn_norm'? ffn.act.scales!? ffn_norm'?")
        | attention("attn_k_norm+? attn_q_norm+? attn_qkv'?") | dense("ffn_down'? ffn_up'?"),
        shapes=Shapes(attention=shapes.qk_norm_of_model_width),
    ),
    Architecture("starcoder", p.GPT2 | p.TIED | model("position_embd")),
    Architecture("starcoder2", p.BIASED | p.TIED | p.FFN_NORM | blocks("ffn_norm'") | dense("ffn_up'")),
)  # fmt: skip
