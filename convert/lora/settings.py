"""adapter_config.json: which kind of adapter this is, and the scale of each update."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...formats.text import read_json
from ...formats.wrappers import unwrapped
from ...quant.errors import FormatError, UnsupportedError

FILENAME = "adapter_config.json"
REMEDY = "merge it with PEFT's merge_and_unload(), and convert the result"

# PEFT names its variants of LoRA `use_*` and `*_config`. Any but these may compute something else.
_VARIANT = re.compile(r"use_.*|.*_config|layer_replication|alora_invocation_tokens|lora_bias")
_UNDERSTOOD = frozenset({"use_rslora", "use_dora", "eva_config", "megatron_config", "runtime_config"})
# Other values of init_lora_weights, such as PiSSA, also change the base weights, and the adapter does not record how.
_PLAIN_INITS = (True, False, None, "gaussian", "eva", "orthogonal", "nora")

_PLAIN_NAME = re.compile(r"[\w.]+")
_MAX_PATTERNS = 256
_MAX_BRANCHES = 3


@dataclass(frozen=True)
class AdapterConfig:
    base: str | None
    alpha: float
    alphas: Mapping[str, tuple[int, float]]
    """By the end of a module's name, each with its place in the file: the first that matches wins."""
    alpha_patterns: Mapping[re.Pattern[str], tuple[int, float]]
    use_rslora: bool
    dora: bool
    modules_to_save: tuple[str, ...]
    """Modules that were trained as copies, and so are no longer tied to others."""
    token_indices: Mapping[str, tuple[int, ...]]
    """trainable_token_indices, by the end of a module's name: "" where PEFT chose the module."""
    peft_version: tuple[int, ...] | None

    @classmethod
    def read(cls, path: Path) -> Self:
        raw = read_json(path)
        _refuse_variants(path, raw)
        stated, copied = raw.get("alpha_pattern") or {}, raw.get("modules_to_save") or []
        if not (isinstance(stated, dict) and isinstance(copied, list)):
            raise FormatError.of(
                "bad-adapter", path, "alpha_pattern must be an object, and modules_to_save a list", "correct the file"
            )
        alphas = {unwrapped(key): (place, _alpha(path, alpha)) for place, (key, alpha) in enumerate(stated.items())}
        patterns = [key for key in alphas if not _PLAIN_NAME.fullmatch(key)]
        if len(patterns) > _MAX_PATTERNS:
            raise UnsupportedError.of(
                "over-limit", path, f"alpha_pattern has more than {_MAX_PATTERNS} patterns", REMEDY
            )
        base, revision = raw.get("base_model_name_or_path"), raw.get("revision")
        version = re.match(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", str(raw.get("peft_version")))
        return cls(
            base=(f"{base}@{revision}" if revision else str(base)) if base else None,
            alpha=_alpha(path, raw.get("lora_alpha", 8)),
            alphas=alphas,
            alpha_patterns={_compile(path, key): alphas[key] for key in patterns},
            use_rslora=bool(raw.get("use_rslora")),
            dora=bool(raw.get("use_dora")),
            modules_to_save=() if raw.get("ensure_weight_tying") else tuple(unwrapped(str(name)) for name in copied),
            token_indices=_token_indices(path, raw.get("trainable_token_indices") or {}),
            peft_version=tuple(map(int, version.groups())) if version else None,
        )

    def scale(self, module: str, rank: int) -> float:
        endings = [module.split(".", depth)[-1] for depth in range(module.count(".") + 1)]
        matches = [self.alphas[ending] for ending in endings if ending in self.alphas]
        matches += [entry for pattern, entry in self.alpha_patterns.items() if pattern.fullmatch(module)]
        _, alpha = min(matches, default=(0, self.alpha))
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def _refuse_variants(path: Path, raw: Mapping[str, Any]) -> None:
    if (kind := raw.get("peft_type")) != "LORA":
        raise UnsupportedError.of(
            "unsupported-adapter", path, f"the adapter's peft_type is {kind!r:.40}, and only LORA is read", REMEDY
        )
    if (init := raw.get("init_lora_weights")) not in _PLAIN_INITS:
        raise UnsupportedError.of(
            "unsupported-adapter", path, f"init_lora_weights {init!r:.40} changes the base weights too", REMEDY
        )
    for key, value in raw.items():
        if value and _VARIANT.fullmatch(key) and key not in _UNDERSTOOD:
            raise UnsupportedError.of(
                "unsupported-adapter", path, f"adapters with {key!r:.40} are not supported", REMEDY
            )


def _alpha(path: Path, value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < 1e30:
        raise FormatError.of("bad-adapter", path, f"an alpha is {value!r:.40}", "it must be a positive number")
    return float(value)


def _token_indices(path: Path, stated: Any) -> dict[str, tuple[int, ...]]:
    lists = stated if isinstance(stated, dict) else {"": stated}
    if not all(isinstance(ids, list) and all(type(n) is int and n >= 0 for n in ids) for ids in lists.values()):
        raise FormatError.of(
            "bad-adapter",
            path,
            "trainable_token_indices must be a list of token ids, or one for each module",
            "correct the file",
        )
    return {unwrapped(module): tuple(ids) for module, ids in lists.items()}


def _compile(path: Path, key: str) -> re.Pattern[str]:
    """Only patterns that are quick to match: no group repeats, and there are few places to backtrack to."""
    if re.search(r"\)[*+{]", key) or len(re.findall(r"[*+?{(]", key)) > _MAX_BRANCHES or len(key) > 1024:
        raise UnsupportedError.of(
            "over-limit",
            path,
            f"the alpha_pattern {key!r:.60} is too complex a regular expression",
            "list the modules by name",
        )
    try:
        return re.compile(rf"(.*\.)?({key})")
    except (re.error, OverflowError) as error:
        raise FormatError.of(
            "bad-adapter",
            path,
            f"the alpha_pattern {key!r:.60} is not a regular expression: {error}",
            "correct it, or list the modules by name",
        ) from None
