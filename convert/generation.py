"""generation_config.json: where generation ends and how it samples, as GGUF keys and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.metadata import Metadata, Value, plain
from ..formats.text import first_with, read_object
from ..quant.errors import warn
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
    ends = read_object(folder / FILENAME).get("eos_token_id")
    return {} if ends in (None, []) else {"eos_token_id": ends}


def sampling_keys(*folders: Path) -> Metadata:
    """From the first of these folders that has the file."""
    keys: Metadata = {}
    path = first_with([FILENAME], folders) / FILENAME
    settings = read_object(path)
    for name, key in _SAMPLING.items():
        if (value := settings.get(name)) is None:
            continue
        is_whole = name == "top_k"
        if _is_modest(value) and not (is_whole and value % 1):
            keys[key] = np.int32(value) if is_whole else float(value)
        else:
            warn(
                "bad-config",
                path,
                f"{name} is {value!r:.40}, so llama.cpp will use its own default",
                f"write it as a {'whole ' * is_whole}number below 2^31, without quotes",
            )
    return keys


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


def _is_modest(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1 << 31
