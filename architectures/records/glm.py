"""Zhipu's ChatGLM and GLM."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Quantizing, Runtime
from ..cache import Cache
from ..experts import Experts
from ..layers import Mtp, Recurrence, Recurs
from ..requirements import attention, blocks, keys, moe, recurrent
from ..shapes import Shapes

_GLM5_KEPT = (
    r"indexer\.(attn_q_b|attn_k|proj)|indexer_compressor_(gate|ape)|hc_"
    r"|(ssm_([fg]_[ab]|beta)|attn_(kv_a_mqa|[kv]_b))\.weight"
)

RECORDS = (
    Architecture(
        "chatglm",
        p.ATTENTION | p.RMS | p.PLAIN | p.TIED | p.FFN_NORM,
        shapes=Shapes(feed_forward=shapes.fused_gate),
    ),
    Architecture(
        "glm4",
        p.ATTENTION | p.MTP | p.RMS | p.POST_NORMS | p.PLAIN | p.TIED | p.FFN_NORM | keys("rope.dimension_sections?"),
        mtp=Mtp(mandatory=True),
        shapes=Shapes(feed_forward=shapes.fused_gate),
    ),
    Architecture(
        "glm4moe",
        p.ATTENTION | p.MTP | p.LEADING_DENSE | p.EXPERTS | p.RMS | p.COUNTED_SHARED | p.SHARED_COUNT | p.TIED
        | keys("rope.dimension_sections?") | blocks("post_attention_norm") | attention("attn_k_norm? attn_q_norm?")
        | moe("exp_probs_b'"),
        experts=Experts(shared_length=experts.counted, divide_feed_forward=True),
    ),
    Architecture(
        "glm-dsa",
        p.MTP | p.MLA | p.LEADING_DENSE | p.EXPERTS | p.SHARED | p.RMS | p.LOW_RANK_QUERY | p.INDEXER_SIZES
        | p.SHARED_COUNT | p.ABSORBED | p.TIED | p.FFN_NORM | keys("attention.q_lora_rank rope.dimension_sections?")
        | attention("indexer.attn_k? indexer.attn_q_b? indexer.k_norm+? indexer.proj?") | moe("exp_probs_b'?"),
        experts=Experts(shared_length=experts.counted),
        uneven_blocks=True,
        shapes=Shapes(attention=shapes.mla),
        cache=Cache(indexer_vectors=cache.where_indexed),
    ),
    Architecture(
        "glm5-next",
        p.KDA | p.HYPER_CONNECTIONS | p.MTP | p.MLA | p.LEADING_DENSE | p.EXPERTS | p.SHARED | p.RMS | p.LOW_RANK_QUERY
        | p.INDEXER_SIZES | p.SHARED_COUNT | p.MLA_LENGTHS | p.ABSORBED | p.UNTIED | p.FFN_NORM
        | keys("attention.indexer.kpool attention.q_lora_rank hyper_connection.sinkhorn_iterations")
        | attention.together(
            "indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj indexer_compressor_ape "
            "indexer_compressor_gate"
        ) | attention("indexer.attn_k", when="attention.indexer.types") | recurrent("ssm_f_b ssm_g_a ssm_g_b")
        | moe("exp_probs_b'"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        experts=Experts(shared_length=experts.counted),
        mtp=Mtp(own_layout=True),
        uneven_blocks=True,
        shapes=Shapes(attention=shapes.mla, recurrent=shapes.kda),
        cache=Cache(indexer_vectors=lambda hparams, block: 3 * cache.where_indexed(hparams, block)),
        quantizing=Quantizing(never=_GLM5_KEPT, as_q8_0=r"attn_q_[ab]|nextn\.eh_proj"),
    ),
)  # fmt: skip
