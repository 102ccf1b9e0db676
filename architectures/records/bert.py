"""BERT and the encoders that follow it."""

from collections.abc import Collection

from .. import cache, shapes
from .. import parts as p
from ..architecture import Architecture
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Windows
from ..requirements import after_first, attention, blocks, dense, model
from ..shapes import Shapes, Table


def _maybe_fused_gate(hparams: HParams, block: Block) -> Table:
    either: Table = {"ffn_up": [(times * block.feed_forward, hparams.width) for times in (1, 2)]}
    return shapes.feed_forward(hparams, block) | either


def _second_of_every_n(hparams: HParams, block: int, tensors: Collection[str]) -> bool:
    return (step := hparams.number("moe_every_n_layers")) > 0 and block % step == 1


RECORDS = (
    Architecture(
        "bert",
        p.BERT | p.CLASSIFIER | p.PLAIN | p.OUTPUT_BIAS | model("position_embd token_types?")
        | dense("ffn_down'? ffn_up'?"),
        cache=cache.NONE,
    ),
    Architecture("eurobert", p.LLAMA, cache=cache.NONE),
    Architecture(
        "jina-bert-v2",
        p.BERT | p.PLAIN | model("token_types cls+?") | blocks("attn_norm_2+?")
        | attention("attn_output' attn_k_norm+? attn_q_norm+?") | dense("ffn_down' ffn_gate? ffn_up'?"),
        shapes=Shapes(feed_forward=_maybe_fused_gate, attention=shapes.qk_norm_of_model_width),
        cache=cache.NONE,
    ),
    Architecture(
        "jina-bert-v3",
        p.BERT | p.PLAIN | p.OUTPUT_BIAS | model("token_types?") | dense("ffn_down'? ffn_up'?"),
        cache=cache.NONE,
    ),
    Architecture(
        "modern-bert",
        p.PLAIN | p.HEADS | p.FFN_NORM | p.EPSILON | p.EMBEDDED
        | model("output_norm token_embd_norm cls? cls.norm? cls.output+?")
        | model("cls' cls.norm' token_types", when="decision.block_count") | blocks("attn_norm?")
        | blocks.together("attn_norm' ffn_norm'") | after_first("attn_norm") | attention("attn_output attn_qkv")
        | attention.together("attn_output' attn_qkv'") | dense.together("ffn_down' ffn_up'"),
        windows=Windows(period=3, full_first=True),
        uneven_blocks=True,
        shapes=Shapes(feed_forward=shapes.fused_gate),
        cache=cache.NONE,
    ),
    Architecture(
        "neo-bert",
        p.FUSED_ATTENTION | p.CLASSIFIER | p.PLAIN | p.RMS_EPSILON | p.FFN_NORM | p.EMBEDDED | model("enc.output_norm"),
        shapes=Shapes(feed_forward=shapes.fused_gate),
        cache=cache.NONE,
    ),
    Architecture(
        "nomic-bert",
        p.BERT | p.GATED | p.OUTPUT_BIAS | model("token_types?") | dense("ffn_down'? ffn_up'?"),
        cache=cache.NONE,
    ),
    Architecture(
        "nomic-bert-moe",
        p.BERT | p.ROUTER | p.PLAIN | p.OUTPUT_BIAS | model("token_types?") | dense("ffn_down'? ffn_up'?"),
        experts=Experts(in_block=_second_of_every_n),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
        cache=cache.NONE,
    ),
)  # fmt: skip
