"""Google's T5, whose blocks are named enc.blk and dec.blk."""

from .. import parts as p
from ..architecture import Architecture
from ..cache import Cache, all_scores
from ..requirements import keys, model

_ENCODER = (
    p.TIED | p.RMS_EPSILON | p.EMBEDDED | keys("attention.relative_buckets_count")
    | model("enc.output_norm enc.blk.N.attn_rel_b? enc.blk.N.ffn_gate?")
    | model.together(
        "enc.blk.N.attn_k enc.blk.N.attn_norm enc.blk.N.attn_o enc.blk.N.attn_q enc.blk.N.attn_v enc.blk.N.ffn_down "
        "enc.blk.N.ffn_norm enc.blk.N.ffn_up"
    )
)  # fmt: skip

RECORDS = (
    Architecture(
        "t5",
        _ENCODER | model("dec.output_norm dec.blk.N.attn_rel_b? dec.blk.N.cross_attn_rel_b? dec.blk.N.ffn_gate?")
        | model.together(
            "dec.blk.N.attn_k dec.blk.N.attn_norm dec.blk.N.attn_o dec.blk.N.attn_q dec.blk.N.attn_v "
            "dec.blk.N.cross_attn_k dec.blk.N.cross_attn_norm dec.blk.N.cross_attn_o dec.blk.N.cross_attn_q "
            "dec.blk.N.cross_attn_v dec.blk.N.ffn_down dec.blk.N.ffn_norm dec.blk.N.ffn_up"
        ),
        cache=Cache(scores=lambda hparams: 4 * all_scores(hparams)),  # with a position bias for each, and its buckets
    ),
    Architecture("t5encoder", _ENCODER),
)  # fmt: skip
