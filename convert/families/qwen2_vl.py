"""The text model of Qwen2-VL and Qwen2.5-VL: Qwen2 with M-RoPE."""

from dataclasses import dataclass

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..family import Family
from ..mapping import decoder, mrope, rope
from . import qwen

_NEGLIGIBLE_EPS = 1e-10


@dataclass(frozen=True, kw_only=True)
class Qwen2VLConfig(qwen.Qwen2Config):
    ROPE_TYPES = (*rope.BASIC_TYPES, "mrope")  # the published configs' name for the default

    vocab_size: int = 152064
    hidden_size: int = 8192
    intermediate_size: int = 29568
    num_hidden_layers: int = 80
    num_attention_heads: int = 64
    num_key_value_heads: int | None = 8
    rms_norm_eps: float = 1e-5
    rope_theta: float = 1e6


def metadata(c: Qwen2VLConfig) -> Metadata:
    if c.rms_norm_eps > _NEGLIGIBLE_EPS:
        cause = "llama.cpp takes it as zero for this architecture, which changes the logits slightly"
        warn("runtime-differs", "rms_norm_eps", cause)
    return qwen.metadata(c) | mrope.in_blocks(c, [16, 24, 24])


FAMILIES = [
    Family(
        name="Qwen2-VL",
        architectures=(
            *("qwen2_vl_text", "Qwen2VLForConditionalGeneration", "Qwen2VLModel", "qwen2_vl"),
            *("qwen2_5_vl_text", "Qwen2_5_VLForConditionalGeneration", "Qwen2_5_VLModel", "qwen2_5_vl"),
            *("Qwen2VLTextModel", "Qwen2_5_VLTextModel"),
        ),
        target="qwen2vl",
        config=Qwen2VLConfig,
        keys=decoder.KEYS,
        metadata=metadata,
        rules=qwen.qwen2_rules,
        restore=lambda file: mrope.restored(file, decoder.restore(file)),
        unexported=mrope.WITH_TOWER_ONLY,
    )
]
