"""The first GLM-4 and GLM-Edge, in transformers' form: GLM-4 without the norms after its blocks."""

from collections.abc import Iterator

from ..family import Family, classes
from ..mapping import decoder
from ..mapping.rules import Rule
from . import glm4


def rules(c: glm4.Glm4Config) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c, *decoder.pre_norms(c), *decoder.attention(c, output_bias=False), *decoder.fused_gate_up(c)
    )


FAMILIES = [
    Family(
        name="GLM",
        architectures=classes("glm", "Glm"),
        target="chatglm",
        config=glm4.Glm4Config,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=glm4.restore,
        recognises=lambda file: "blk.0.attn_q.weight" in file.tensors,  # ChatGLM's own form has them fused
    )
]
