"""Muse."""

from .. import parts as p
from ..architecture import Architecture, Quantizing, Runtime
from ..layers import Windows
from ..requirements import blocks, keys, moe

RECORDS = (
    Architecture(
        "muse-glimmer",
        p.QWEN3 | p.POST_NORMS | p.WINDOW | p.UNTIED | keys("logit_scale") | blocks("attn_gate"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(period=4),
    ),
    Architecture(
        "muse-spark",
        p.MIXTRAL | p.WINDOW_FLAGS | p.QK_NORM | p.UNTIED | p.GATING
        | keys("expert_weights_norm expert_weights_scale final_logit_softcapping logit_scale moe_latent_size")
        | keys("post_norm_epsilon rope.freq_base_swa")
        | blocks("attn_gate attn_resid_alpha attn_resid_beta ffn_latent_down ffn_latent_up ffn_post_exp_norm")
        | blocks("ffn_pre_exp_norm ffn_resid_alpha ffn_resid_beta post_ffw_norm") | moe("exp_probs_b'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
        quantizing=Quantizing(as_q8_0=r"ffn_latent|attn_gate\.weight"),
    ),
)  # fmt: skip
