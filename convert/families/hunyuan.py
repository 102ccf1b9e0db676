"""Hunyuan: Llama whose heads are normalized after RoPE."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..family import Family, classes
from ..mapping import decoder
from ..mapping.config import checked
from ..mapping.rules import Rule

HEAD_NORMS = {"self_attn.query_layernorm": "attn_q_norm", "self_attn.key_layernorm": "attn_k_norm"}


@dataclass(frozen=True, kw_only=True)
class HunyuanConfig(decoder.DecoderConfig):
    FIXED = decoder.DecoderConfig.FIXED | {"attention_bias": False}
    # The published configs are those of a larger code base, and list its other models' settings too.
    HARMLESS = (
        "(im|text)_(start|end|newline)_id|(mask_init|pad)_id|org_vocab_size|(anyres|vit)_.*|num_media_embeds",
        "add_classification_head|class_num|dense_list|pool_type|skip_cls_token|cla_share_factor",
        "attention_head_dim|use_(cla|mla|mixed_mlp_moe)|moe_(intermediate_size|layer_num_skipped)|num_shared_expert",
    )
    ASSUMED = {"norm_type": "rms", "use_qk_norm": True, "use_rotary_pos_emb": True, "position_embedding_xdrope": False}

    vocab_size: int = 290943
    rms_norm_eps: float = 1e-5

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        """With an `alpha`, RoPE that is called dynamic, or xdrope, only has a larger base."""
        stated = super().stated_rope
        if (stated.get("rope_type") or stated.get("type")) not in ("dynamic", "xdrope") or not stated.get("alpha"):
            return stated
        base = checked("rope_theta", stated.get("rope_theta") or self.rope_theta, float)
        alpha = checked("alpha", stated["alpha"], float)
        return {**stated, "rope_type": "default", "rope_theta": base * stretch(alpha, self.head_size)}

    def unknown_keys(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in super().unknown_keys(raw).items() if not name.endswith(".alpha")}


def stretch(alpha: float, head_size: int) -> float:
    """What NTK-aware scaling multiplies the base of RoPE by."""
    return float(alpha ** (head_size / max(head_size - 2, 1)))


def model(c: HunyuanConfig, *feed_forward: Rule) -> Iterator[Rule]:
    yield from decoder.embeddings_and_head(c)
    yield from decoder.layers(
        c, *decoder.pre_norms(c), *decoder.attention(c), *decoder.norms(HEAD_NORMS, c.head_size), *feed_forward
    )


def rules(c: HunyuanConfig) -> Iterator[Rule]:
    return model(c, *decoder.mlp("mlp", c.hidden_size, c.intermediate_size))


FAMILIES = [
    Family(
        name="Hunyuan",
        architectures=classes("hunyuan_v1_dense", "HunYuanDenseV1"),
        target="hunyuan-dense",
        config=HunyuanConfig,
        keys=decoder.KEYS,
        metadata=decoder.rope_metadata,
        rules=rules,
        restore=decoder.restore,
    )
]
