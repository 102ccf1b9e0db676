"""generation_config.json: where generation ends and how it samples, as GGUF keys and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.metadata import Metadata, Value, plain
from ..formats.text import read_json
from .mapping.header import Settings, shortest

FILENAME = "generation_config.json"
_SAMPLING = {
    "temperature": "general.sampling.temp",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
    "top_k": "general.sampling.top_k",
}


def end_tokens(folder: Path) -> Settings:
    """A checkpoint's end tokens, as config.json would state them."""
    return {"eos_token_id": ends} if (ends := _read(folder).get("eos_token_id")) not in (None, []) else {}


def sampling_keys(folder: Path) -> Metadata:
    settings = _read(folder)
    return {
        key: np.int32(settings[name]) if name == "top_k" else float(settings[name])
        for name, key in _SAMPLING.items()
        if _is_modest(settings.get(name))
    }


def restore(metadata: Mapping[str, Value], tokens: Settings) -> Settings:
    """The file's contents for an export. `tokens` holds the ids that its config.json states."""
    stated = {name: plain(metadata[key]) for name, key in _SAMPLING.items() if key in metadata}
    # In llama.cpp a setting that is not positive is switched off, and such a temperature means no sampling.
    settings = {
        name: int(value) if name == "top_k" else shortest(value)
        for name, value in stated.items()
        if _is_modest(value) and value > 0
    }
    if "temperature" in stated.keys() - settings.keys():
        settings = {name: settings[name] for name in settings.keys() & {"repetition_penalty"}}
    elif settings.keys() - {"repetition_penalty"}:
        settings["do_sample"] = True
    return {name: index for name, index in tokens.items() if index is not None} | settings


def _read(folder: Path) -> dict[str, Any]:
    return read_json(path) if (path := folder / FILENAME).exists() else {}


def _is_modest(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1 << 31
