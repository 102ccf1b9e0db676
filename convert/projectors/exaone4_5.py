"""EXAONE 4.5: Qwen2.5-VL's tower with grouped-query attention."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..mapping import qwen_vit, wrappers
from ..mapping.decoder import linear
from ..mapping.rules import Rule
from ..projector import Encoder, Projector
from . import qwen2_5_vl


@dataclass(frozen=True, kw_only=True)
class Exaone45VisionConfig(qwen2_5_vl.Qwen25VLVisionConfig):
    num_key_value_heads: int = 8


def rules(c: Exaone45VisionConfig) -> Iterator[Rule]:
    c.require_multiple("num_heads", c.num_key_value_heads)
    hidden = c.hidden_size
    fused = hidden + 2 * c.num_key_value_heads * (hidden // c.num_heads)
    attention = (
        linear("attn.qkv", "attn_qkv", (fused, hidden), bias=True),
        linear("attn.proj", "attn_out", (hidden, hidden), bias=True),
    )
    return qwen2_5_vl.tower(c, attention)


VISION = Encoder(
    modality="vision",
    target="exaone4_5",
    modules=("visual",),
    config=Exaone45VisionConfig,
    keys=qwen_vit.KEYS | {"vision.attention.head_count_kv": "num_key_value_heads"},
    metadata=qwen2_5_vl.metadata,
    preprocessing=qwen2_5_vl.preprocessing,
    rules=rules,
)
PROJECTORS = [Projector(architectures=wrappers.EXAONE4_5.architectures, encoders=(VISION,))]
