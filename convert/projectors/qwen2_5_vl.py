"""Qwen2.5-VL: Qwen2-VL's tower with RMS norms and a gated MLP, in which most blocks attend within windows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..mapping import decoder, qwen_vit, smart_resize
from ..mapping.config import unsupported
from ..mapping.rules import Rule
from ..projector import Encoder, Projector
from . import qwen2_vl

_USUAL_MAX_TOKENS = 4096  # llama.cpp's, for a file that states none


@dataclass(frozen=True, kw_only=True)
class Qwen25VLVisionConfig(qwen_vit.VitConfig):
    FIXED = qwen_vit.VitConfig.FIXED | {"window_size": 112}

    hidden_size: int = 3584
    hidden_act: str = "silu"
    intermediate_size: int = 3420
    window_size: int = 112
    fullatt_block_indexes: list[int] = field(default_factory=lambda: [7, 15, 23, 31])


def metadata(c: Qwen25VLVisionConfig) -> Metadata:
    c.require_at_most("token_side", c.window_size)
    full = sorted({index for index in c.fullatt_block_indexes if index < c.depth})
    period = 1 + min(full, default=c.depth)
    if full != list(range(period - 1, c.depth, period)):
        cause = f"fullatt_block_indexes is {c.fullatt_block_indexes!r:.60}"
        raise unsupported(cause, "llama.cpp needs full attention in every nth block")
    return qwen_vit.metadata(c) | {"vision.n_wa_pattern": period}


def preprocessing(c: Qwen25VLVisionConfig, folders: Sequence[Path]) -> Metadata:
    """llama.cpp masks the windows with a dense matrix, which at the published limit would take 17 GB."""
    keys, least, most = smart_resize.read(smart_resize.SmartResize, c, folders)
    area, cap = c.token_side**2, _USUAL_MAX_TOKENS
    if most > cap * area >= least:
        cause = f"images are scaled down to {cap} tokens, since llama.cpp's memory grows with the square of the count"
        warn(
            "runtime-differs",
            "max_pixels",
            cause,
            f"for the model's limit, run it with --image-max-tokens {most // area}",
        )
        most = cap * area
    return keys | smart_resize.area_keys(least, most)


def tower(c: Qwen25VLVisionConfig, attention: Iterable[Rule]) -> Iterator[Rule]:
    mlp = decoder.mlp("mlp", c.hidden_size, c.intermediate_size, bias=True)
    return qwen2_vl.tower(c, decoder.norm, c.intermediate_size, attention, mlp)


VISION = Encoder(
    modality="vision",
    target="qwen2.5vl_merger",
    modules=("visual",),
    config=Qwen25VLVisionConfig,
    keys=qwen_vit.KEYS,
    metadata=metadata,
    preprocessing=preprocessing,
    rules=lambda c: tower(c, qwen_vit.split_attention(c)),
)
PROJECTORS = [
    Projector(architectures=("qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", "Qwen2_5_VLModel"), encoders=(VISION,))
]
