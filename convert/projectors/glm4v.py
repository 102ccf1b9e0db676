"""GLM-4V and GLM-OCR: Qwen's kind of tower, whose patches are merged by a convolution and projected by a gated MLP."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, qwen_vit, smart_resize
from ..mapping.decoder import linear, norm
from ..mapping.rules import Drop, Group, Rule, Weight
from ..projector import Encoder, Projector


@dataclass(frozen=True, kw_only=True)
class Glm4vVisionConfig(qwen_vit.VitConfig):
    depth: int = 24
    hidden_size: int = 1536
    hidden_act: str = "silu"
    intermediate_size: int = 13696
    num_heads: int = 12
    attention_bias: bool = False
    image_size: int = 336
    rms_norm_eps: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class GlmOcrVisionConfig(Glm4vVisionConfig):
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_heads: int = 16
    attention_bias: bool = True


class GlmProcessor(smart_resize.SmartResize):
    DEFAULT_AREAS = 112 * 112, 28 * 28 * 15000


def preprocessing(c: Glm4vVisionConfig, folders: Sequence[Path]) -> Metadata:
    keys, *areas = smart_resize.read(GlmProcessor, c, folders)
    # This processor counts the pixels of both frames.
    fewest, most = (max(1, area // (qwen_vit.FRAMES * c.token_side**2)) for area in areas)
    cause = "llama.cpp pads an image to whole tokens, where transformers stretches it, and reads no limits on its size"
    warn("runtime-differs", "--mmproj", cause, f"run it with --image-min-tokens {fewest} --image-max-tokens {most}")
    return keys


def tower(c: Glm4vVisionConfig, merger_width: int, *block: Rule) -> Iterator[Rule]:
    hidden, out, side = c.hidden_size, c.text_hidden_size, c.spatial_merge_size
    yield from qwen_vit.patch_embedding(c, bias=True)
    yield from qwen_vit.blocks(c, *decoder.norms({"norm1": "ln1", "norm2": "ln2"}, hidden), *block)
    yield norm("visual.post_layernorm", "v.post_ln", hidden)
    yield Weight("visual.downsample.weight", "mm.patch_merger.weight", (out, hidden, side, side))
    yield Weight("visual.downsample.bias", "mm.patch_merger.bias", (out,))
    merger = (
        linear("proj", "model.fc", (out, out)),
        decoder.layer_norm("post_projection_norm", "post_norm", out),
        linear("gate_proj", "gate", (merger_width, out)),
        linear("up_proj", "up", (merger_width, out)),
        linear("down_proj", "down", (out, merger_width)),
    )
    yield Group("visual.merger.", "mm.", merger)


def rules(c: Glm4vVisionConfig) -> Iterator[Rule]:
    positions = (c.image_size // c.patch_size) ** 2, c.hidden_size
    attention = qwen_vit.fused_attention(c, qkv_bias=c.attention_bias, output_bias=False)
    yield from tower(c, c.intermediate_size, *attention, *decoder.mlp("mlp", c.hidden_size, c.text_hidden_size))
    yield norm("visual.post_conv_layernorm", "v.norm_embd", c.hidden_size)
    yield linear("visual.embeddings.position_embedding", "v.position_embd", positions)
    yield Drop(r"^visual\.embeddings\.position_ids$", "follows from the config")


def ocr_rules(c: GlmOcrVisionConfig) -> Iterator[Rule]:
    return tower(
        c,
        c.in_channels * c.text_hidden_size,
        *qwen_vit.fused_attention(c, qkv_bias=c.attention_bias, output_bias=c.attention_bias),
        *decoder.norms({"attn.q_norm": "attn_q_norm", "attn.k_norm": "attn_k_norm"}, c.hidden_size // c.num_heads),
        *decoder.mlp("mlp", c.hidden_size, c.intermediate_size, bias=c.attention_bias),
    )


def encoder(config: type[Glm4vVisionConfig], rules: Callable[[Any], Iterator[Rule]], mlp_width: str) -> Encoder[Any]:
    own = {"vision.feed_forward_length": mlp_width, "vision.attention.layer_norm_epsilon": "rms_norm_eps"}
    return Encoder(
        modality="vision",
        target="glm4v",
        modules=("visual",),
        config=config,
        keys=qwen_vit.KEYS | own,
        metadata=qwen_vit.metadata,
        preprocessing=preprocessing,
        rules=rules,
    )


PROJECTORS = [
    Projector(
        architectures=(
            *("glm4v", "Glm4vForConditionalGeneration", "Glm4vModel"),
            *("glm46v", "Glm46VForConditionalGeneration", "Glm46VModel"),
            *("glm4v_moe", "Glm4vMoeForConditionalGeneration", "Glm4vMoeModel"),
        ),
        encoders=(encoder(Glm4vVisionConfig, rules, "text_hidden_size"),),
    ),
    Projector(
        architectures=("glm_ocr", "GlmOcrForConditionalGeneration", "GlmOcrModel"),
        encoders=(encoder(GlmOcrVisionConfig, ocr_rules, "intermediate_size"),),
    ),
]
