"""Models that generate speech, and their codecs."""

from .. import cache, shapes
from .. import parts as p
from ..architecture import Architecture, Runtime
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs
from ..requirements import attention, blocks, keys, model, moe, recurrent
from ..shapes import Shapes, Table


def _delta_net_of_inner_size(hparams: HParams, block: Block) -> Table:
    return shapes.delta_net(hparams, block, length=hparams.number("ssm.inner_size"))


RECORDS = (
    Architecture("kokoro", runtime=Runtime.NEWER_LLAMA_CPP, cache=cache.NONE),
    Architecture("moshi", p.LLAMA | p.WINDOW | p.UNTIED, runtime=Runtime.NEWER_LLAMA_CPP),
    Architecture(
        "pockettts",
        p.ATTENTION | p.LAYER_NORM | p.PLAIN | p.FFN_NORM | blocks("attn_norm' ffn_norm'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
    ),
    Architecture("tiny-voca", runtime=Runtime.NEWER_LLAMA_CPP, cache=cache.NONE),
    Architecture(
        "wavtokenizer-dec",
        p.LAYER_NORM | p.UNTIED | keys("attention.group_norm_epsilon attention.group_norm_groups")
        | model("conv1d+ output' token_embd_norm+ posnet.N.attn_norm+?")
        | model.together("convnext.N.dw+ convnext.N.gamma convnext.N.norm+ convnext.N.pw1+ convnext.N.pw2+")
        | model.together("posnet.N.attn_k+ posnet.N.attn_output+ posnet.N.attn_q+ posnet.N.attn_v+")
        | model.together("posnet.N.conv1+ posnet.N.conv2+ posnet.N.norm1+ posnet.N.norm2+"),
        shapes=None,
        cache=cache.NONE,
    ),
    Architecture(
        "zonos3",
        p.MIXTRAL | p.SSM | p.GATED | p.GROUPS | p.EXPERT_LENGTH
        | keys("full_attention_interval leading_dense_block_count moe_latent_size") | model("output_res_score")
        | blocks("attn_res_score ffn_res_score") | attention("attn_gate attn_q_norm")
        | recurrent("attn_gate attn_qkv ssm_alpha ssm_beta ssm_dt' ssm_norm")
        | moe("exp_probs_b' ffn_latent_down ffn_latent_up"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.BETWEEN_ATTENTION, interval=4),
        shapes=Shapes(attention=shapes.qk_norm_by_head, recurrent=_delta_net_of_inner_size),
    ),
)  # fmt: skip
