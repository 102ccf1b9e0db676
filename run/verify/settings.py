"""Where the file's keys say otherwise than the source's config.

These are the keys that mean the same in every architecture. A difference is only a suspicion, since a converter may
have had a reason, so `outputs` tries each one in llama.cpp.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .check import Edits, spelled
from .retrieval import pooling_of
from .runtime import Runtime
from .source import Source

WINDOW = "attention.sliding_window"
_EPSILONS = "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps"
# By key: the type of its value, and the names that configs have for it. They are compared where both sides have one.
_STATED: dict[str, tuple[type, tuple[str, ...]]] = {
    "attention.layer_norm_rms_epsilon": (float, _EPSILONS),
    "attention.layer_norm_epsilon": (float, _EPSILONS),
    "expert_used_count": (int, ("num_experts_per_tok", "top_k_experts")),
    "expert_weights_scale": (float, ("routed_scaling_factor",)),
    "expert_weights_norm": (bool, ("norm_topk_prob",)),
    "attn_logit_softcapping": (float, ("attn_logit_softcapping",)),
    "final_logit_softcapping": (float, ("final_logit_softcapping",)),
    "attention.scale": (float, ("attention_multiplier",)),
    "embedding_scale": (float, ("embedding_multiplier",)),
    "residual_scale": (float, ("residual_multiplier",)),
    "logit_scale": (float, ("logits_scaling", "logit_scale")),
}
# RoPE scalings that a file holds as a tensor, and not as keys.
_TABLES = {"llama3": "rope_freqs.weight", "longrope": "rope_factors_long.weight"}


class Suspect(NamedTuple):
    difference: str
    edits: Edits


def suspects(runtime: Runtime, source: Source) -> list[Suspect]:
    return [suspect for wanted in _wanted(runtime, source) if (suspect := _suspect(runtime, wanted))]


def window_of(source: Source) -> int:
    """Zero if no layer has one."""
    config = source.text_config
    is_used = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    return window if is_used and isinstance(window := getattr(config, "sliding_window", None), int) else 0


def window_width(source: Source) -> int:
    """As llama.cpp states it. For an encoder, transformers has the reach to either side."""
    return window_of(source) * (2 if source.is_encoder else 1)


def missing_rope_table(runtime: Runtime, source: Source) -> str:
    kind = _ropes(source)[0].get("rope_type", "")
    if kind in _TABLES and _TABLES[kind] not in runtime.model.tensors:
        return f"the file lacks {_TABLES[kind]}, which holds the source's RoPE scaling ({kind})"
    return ""


def _wanted(runtime: Runtime, source: Source) -> Iterator[Edits]:
    """The source's values, in groups that only make sense together."""
    for key, (kind, names) in _STATED.items():
        values = [value for name in names if isinstance(value := getattr(source.text_config, name, None), int | float)]
        if values and isinstance(runtime.setting(key), int | float):
            yield {key: kind(values[0])}
    stated = runtime.setting(WINDOW)
    if (width := window_width(source)) and not (source.is_encoder and stated == width + 1):  # llama.cpp halves it
        yield {WINDOW: width}
    if pooling := pooling_of(source):
        yield {"pooling_type": pooling}
    rope, local = _ropes(source)
    base = max(getattr(source.text_config, "layer_rope_theta", None) or [rope.get("rope_theta")])
    if base and base != runtime.setting("rope.freq_base", 10000):
        yield {"rope.freq_base": float(base)}
    if (base := local.get("rope_theta")) and base != runtime.setting("rope.freq_base_swa", 10000):
        yield {"rope.freq_base_swa": float(base)}
    if rope:
        yield _scaling(runtime, rope)


def _ropes(source: Source) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the layers with full attention, and of those with a window if theirs is stated apart."""
    stated = getattr(source.text_config, "rope_parameters", None) or {}
    return stated.get("full_attention") or stated, stated.get("sliding_attention") or {}


def _scaling(runtime: Runtime, rope: dict[str, Any]) -> Edits:
    kind, factor = rope.get("rope_type"), float(rope.get("factor") or 1)
    if kind in ("linear", "yarn") and factor != 1:
        wanted: dict[str, str | float] = {"rope.scaling.factor": factor}
        if kind != runtime.setting("rope.scaling.type", "linear"):
            wanted["rope.scaling.type"] = kind
        if kind == "yarn" and (original := rope.get("original_max_position_embeddings")):
            wanted["rope.scaling.original_context_length"] = int(original)
        return wanted
    is_scaled = runtime.setting("rope.scaling.factor", runtime.setting("rope.scale_linear", 1)) not in (0, 1)
    if is_scaled and kind in ("default", "llama3") and runtime.setting("rope.scaling.type") != "none":
        is_linear = runtime.setting("rope.scaling.type", "linear") == "linear"
        return {"rope.scaling.factor": 1.0} if is_linear else {"rope.scaling.type": "none"}
    return {}


def _suspect(runtime: Runtime, wanted: Edits) -> Suspect | None:
    differing = {name: value for name, value in wanted.items() if not _same(runtime.setting(name), value)}
    differences = [
        f"{runtime.key(name)} is {_shown(runtime.setting(name))} where the source has {_shown(value)}"
        for name, value in differing.items()
    ]
    edits = {runtime.key(name): value for name, value in differing.items()}
    return Suspect(", and ".join(differences), edits) if edits else None


def _same(stated: object, wanted: object) -> bool:
    if isinstance(stated, float) and isinstance(wanted, float):
        return math.isclose(stated, wanted, rel_tol=1e-6)
    return stated == wanted


def _shown(value: object) -> str:
    return "not set" if value is None else f"{value:.7g}" if isinstance(value, float) else f"{spelled(value):.60}"
