"""A feature extractor's settings. llama.cpp has them built into each audio projector, so they are only checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...formats.metadata import Metadata
from ...quant.errors import UnsupportedError
from .images import find_settings

_NESTED_AS = ("feature_extractor", "audio_processor")
_SAMPLING_RATE = 16000


def require_built_in(folders: Sequence[Path], built_in: Mapping[str, object]) -> Metadata:
    """As an encoder's `preprocessing`, which gives no keys."""
    if found := find_settings(folders, _NESTED_AS):
        path, raw = found
        for name, value in {"sampling_rate": _SAMPLING_RATE, **built_in}.items():
            if raw.get(name) not in (None, value):
                cause = f"{name} is {raw[name]!r:.60}, but llama.cpp prepares sound only as with {value}"
                raise UnsupportedError.of("unsupported-config", path, cause)
    return {}
