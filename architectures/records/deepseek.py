"""DeepSeek up to V3.2, and Mistral 4, which llama.cpp loads as it does DeepSeek 2."""

from dataclasses import replace

from ...formats.metadata import Metadata
from ...quant.errors import UnsupportedError
from .. import experts, shapes
from .. import parts as p
from ..architecture import Architecture, Faults, Pruning, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import HParams
from ..requirements import attention, keys, moe
from ..shapes import Shapes

# llama.cpp recognises variants by their depth and the size of their vocabulary.
_LITE_DEPTHS, _KANANA_DEPTH, _GLM_DEPTHS = (26, 27), 48, (47, 48)
_KANANA_VOCABULARY, _GLM_VOCABULARY = 128256, 154880
_SIGMOID_GATING = 2
_QUERY_RANK = "attention.q_lora_rank"


def _query_rank_faults(hparams: HParams) -> Faults:
    if not (hparams.has(_QUERY_RANK) or hparams.depth in (*_LITE_DEPTHS, _KANANA_DEPTH)):
        yield _QUERY_RANK, "it is missing; it is 0 for queries of full rank"


def _restate_variant(hparams: HParams, depth: int) -> Metadata:
    """Writes out what llama.cpp inferred from the depth that the model had."""
    is_lite = depth in _LITE_DEPTHS or (depth, hparams.vocab_size) == (_KANANA_DEPTH, _KANANA_VOCABULARY)
    if is_lite and depth != hparams.depth and hparams.number(_QUERY_RANK):
        cause = f"with {depth} layers, llama.cpp takes a {hparams.architecture.name} model for a Lite model"
        raise UnsupportedError.of("unsupported-config", "--prune-layers", cause, "leave another number")
    restated: Metadata = {} if hparams.has(_QUERY_RANK) else {_QUERY_RANK: 0}
    is_glm = hparams.depth in _GLM_DEPTHS and hparams.vocab_size == _GLM_VOCABULARY
    if is_glm and not hparams.number("expert_gating_func"):
        restated["expert_gating_func"] = _SIGMOID_GATING
    return restated


_DEEPSEEK2 = Architecture(
    "deepseek2",
    p.MTP | p.MLA | p.FUSABLE_EXPERTS | p.LEADING_DENSE | p.EITHER_QUERY | p.SHARED | p.RMS | p.SHARED_COUNT | p.TIED
    | p.FFN_NORM | attention("attn_kv_b", unless="attention.key_length_mla")
    | attention("attn_k_b attn_v_b", when="attention.key_length_mla") | moe("exp_probs_b'?"),
    key_faults=_query_rank_faults,
    experts=Experts(shared_length=experts.counted),
    shapes=Shapes(attention=shapes.mla),
    pruning=Pruning(restate=_restate_variant),
)  # fmt: skip

RECORDS = (
    Architecture(
        "deepseek",
        p.MIXTRAL | p.LEADING_DENSE | p.SHARED | p.SHARED_COUNT | p.TIED,
        experts=Experts(shared_length=experts.counted),
    ),
    _DEEPSEEK2,
    Architecture(
        "deepseek2-ocr",
        p.MIXTRAL | p.LEADING_DENSE | p.SHARED | p.SHARED_COUNT | p.TIED | p.FUSABLE_EXPERTS | moe("exp_probs_b'?"),
        experts=Experts(shared_length=experts.counted),
    ),
    Architecture(
        "deepseek32",
        p.MTP | p.MLA | p.LEADING_DENSE | p.EXPERTS | p.SHARED | p.RMS | p.LOW_RANK_QUERY | p.INDEXER_SIZES
        | p.SHARED_COUNT | p.ABSORBED | p.TIED | p.GATING | p.FFN_NORM
        | keys("attention.q_lora_rank rope.dimension_sections?")
        | attention("indexer.attn_k indexer.attn_q_b indexer.k_norm+ indexer.proj") | moe("exp_probs_b'?"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        experts=Experts(shared_length=experts.counted),
        shapes=Shapes(attention=shapes.mla),
        cache=Cache(indexer_vectors=lambda *_: 1),
    ),
    replace(_DEEPSEEK2, name="mistral4", pruning=Pruning()),
)  # fmt: skip
