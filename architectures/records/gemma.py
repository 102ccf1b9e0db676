"""Google's Gemma and EmbeddingGemma."""

from .. import cache, experts, shapes
from .. import parts as p
from ..architecture import Architecture, Pruning, Runtime
from ..cache import Cache
from ..experts import Experts
from ..hparams import Block, HParams
from ..layers import Mtp, Windows
from ..requirements import attention, blocks, keys, model, moe, mtp, own_cache
from ..shapes import Shapes, Table

# Sizes that llama.cpp fixes for Gemma 3n.
_ALTUPS, _LAUREL_RANK, _GEMMA3N_PER_LAYER_LENGTH = 4, 64, 256
_PER_LAYER_LENGTH = "embedding_length_per_layer_input"


def _per_layer_embeddings(hparams: HParams, vocabulary: int, length: int) -> Table:
    if not length:
        return {}
    return {
        "per_layer_token_embd": (vocabulary, length * hparams.block_count),
        "per_layer_model_proj": (length * hparams.block_count, hparams.width),
        "per_layer_proj_norm": (length,),
    }


def _gemma3n_outside(hparams: HParams, vocabulary: int) -> Table:
    table = shapes.outside(hparams, vocabulary) | _per_layer_embeddings(hparams, vocabulary, _GEMMA3N_PER_LAYER_LENGTH)
    return table | {"altup_proj altup_unembd_proj": (_ALTUPS - 1, hparams.width, hparams.width)}


def _gemma4_outside(hparams: HParams, vocabulary: int) -> Table:
    per_layer = _per_layer_embeddings(hparams, vocabulary, hparams.number(_PER_LAYER_LENGTH))
    return shapes.whole_head_rope_factors(hparams, vocabulary) | per_layer


def _assistant_outside(hparams: HParams, vocabulary: int) -> Table:
    width, backbone = hparams.width, hparams.number("embedding_length_out")
    projections: Table = {"nextn.pre_projection": (width, 2 * backbone), "nextn.post_projection": (backbone, width)}
    return shapes.whole_head_rope_factors(hparams, vocabulary) | projections


def _embedding2_outside(hparams: HParams, vocabulary: int) -> Table:
    per_layer = _per_layer_embeddings(hparams, vocabulary, hparams.number(_PER_LAYER_LENGTH))
    return shapes.outside(hparams, vocabulary) | per_layer


def _per_layer_input(hparams: HParams, block: Block) -> Table:
    width, length = hparams.width, hparams.number(_PER_LAYER_LENGTH)
    return shapes.residual(hparams, block) | {"inp_gate": (length, width), "proj": (width, length)}


def _altup(hparams: HParams, block: Block) -> Table:
    """Gemma 3n's per-layer input, AltUp and LAuReL."""
    width = hparams.width
    return shapes.residual(hparams, block) | {
        "inp_gate": (_GEMMA3N_PER_LAYER_LENGTH, width),
        "proj": (width, _GEMMA3N_PER_LAYER_LENGTH),
        "altup_router": (_ALTUPS, width),
        "altup_correct_coef": (_ALTUPS, _ALTUPS),
        "altup_predict_coef": (_ALTUPS**2, _ALTUPS),
        "altup_correct_scale altup_router_norm laurel_post_norm": (width,),
        "laurel_l": (_LAUREL_RANK, width),
        "laurel_r": (width, _LAUREL_RANK),
    }


RECORDS = (
    Architecture("gemma", p.LLAMA),
    Architecture(
        "gemma2",
        p.LLAMA | p.POST_NORMS,
        windows=Windows(period=2, default=4096),
        pruning=Pruning(by_depth=("attention scale", (46,))),
    ),
    Architecture(
        "gemma3",
        p.QWEN3 | p.POST_NORMS | p.TIED | model("dense_2? dense_3?"),
        windows=Windows(period=6),
        pruning=Pruning(by_depth=("attention scale", (62,))),
    ),
    Architecture(
        "gemma3n",
        p.QWEN3 | p.POST_NORMS | p.WINDOW | p.TIED
        | model("altup_proj altup_unembd_proj per_layer_model_proj per_layer_proj_norm per_layer_token_embd")
        | blocks("altup_correct_coef altup_correct_scale altup_predict_coef altup_router altup_router_norm")
        | blocks("inp_gate laurel_l laurel_post_norm laurel_r post_norm proj"),
        windows=Windows(period=5),
        shapes=Shapes(outside=_gemma3n_outside, residual=_altup),
        cache=Cache(block_count=lambda _: 20),
    ),
    Architecture(
        "gemma4",
        p.RMS | p.WINDOW_FLAGS | p.POST_NORMS | p.TIED | p.HEADS | p.FFN_NORM
        | keys("attention.key_length_swa attention.value_length_swa embedding_length_per_layer_input")
        | model("rope_freqs")
        | model("per_layer_model_proj per_layer_proj_norm", when="embedding_length_per_layer_input")
        | model("per_layer_token_embd", when="embedding_length_per_layer_input")
        | blocks("attn_norm ffn_down ffn_gate ffn_up ffn_gate_inp? layer_output_scale?")
        | blocks("inp_gate post_norm proj", when="embedding_length_per_layer_input")
        | attention("attn_output attn_q attn_q_norm attn_k? attn_k_norm? attn_qkv? attn_v?")
        | own_cache("attn_k attn_k_norm")
        | moe("ffn_down_exps ffn_gate_inp.scale! post_ffw_norm_1 post_ffw_norm_2 pre_ffw_norm_2")
        | moe("ffn_gate_up_exps?") | moe.together("ffn_gate_exps ffn_up_exps"),
        windows=Windows(),
        experts=Experts(in_block=experts.by_router),
        uneven_blocks=True,
        shapes=Shapes(outside=_gemma4_outside, residual=_per_layer_input),
        cache=Cache(block_count=lambda hparams: hparams.block_count - hparams.number("attention.shared_kv_layers")),
    ),
    Architecture(
        "gemma4-assistant",
        p.RMS | p.WINDOW_FLAGS | p.POST_NORMS | p.HEADS | p.FFN_NORM
        | keys("attention.key_length_swa attention.value_length_swa embedding_length_out nextn_predict_layers")
        | model("nextn.pre_projection nextn.post_projection rope_freqs masked_embd_centroids? masked_embd_ordering!?")
        | mtp("attn_norm attn_output attn_q attn_q_norm ffn_down ffn_gate ffn_up layer_output_scale"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
        mtp=Mtp(mandatory=True),
        uneven_blocks=True,
        shapes=Shapes(outside=_assistant_outside),
        cache=cache.NONE,  # it reads that of the model that it drafts for
    ),
    Architecture(
        "gemma-embedding",
        p.QWEN3 | p.POST_NORMS | p.WINDOW | p.TIED | model("dense_2? dense_3?"),
        windows=Windows(period=6),
        cache=cache.NONE,
    ),
    Architecture(
        "gemma-embedding2",
        p.PROJECTIONS | p.RMS | p.GATED | p.QK_NORM | p.POST_NORMS | p.WINDOW | p.UNTIED | p.FFN_NORM
        | keys("embedding_length_per_layer_input") | model("per_layer_model_proj per_layer_proj_norm")
        | blocks("attn_norm inp_gate layer_output_scale post_norm proj"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        outputs_tokens=False,
        windows=Windows(period=6),
        shapes=Shapes(outside=_embedding2_outside, residual=_per_layer_input),
        cache=cache.NONE,
    ),
)  # fmt: skip
