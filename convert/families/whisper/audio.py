"""Whisper's mel filterbank, and the feature extractor settings that whisper.cpp assumes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ....formats.tensors import Floats
from ....formats.whisper_cpp import FREQUENCY_BINS
from ....quant.errors import UnsupportedError

# Compiled into whisper.cpp.
_FEATURES = {"sampling_rate": 16_000, "n_fft": 400, "hop_length": 160}

# Slaney's scale is linear up to its knee, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS = 1000, 15
_LOG_STEP = np.log(6.4) / 27


def check_features(stated: Mapping[str, Any]) -> None:
    for key, value in _FEATURES.items():
        if stated.get(key) not in (None, value):
            raise UnsupportedError.of(
                "unsupported-config",
                "preprocessor_config.json",
                f"{key} is {stated[key]!r:.40}, and whisper.cpp has only {value}",
            )


def mel_filters(bands: int) -> Floats:
    """(bands, frequency bins): triangles of equal area, evenly spaced in mels up to half the sampling rate."""
    highest = _FEATURES["sampling_rate"] / 2
    mels = np.linspace(0, _KNEE_MELS + np.log(highest / _KNEE_HERTZ) / _LOG_STEP, bands + 2)[:, None]
    edges = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, highest, FREQUENCY_BINS)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(min=0)
    return np.asarray(triangles * 2 / (high - low), np.float32)
