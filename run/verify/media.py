"""A generated image and a generated sound, as arrays for transformers and as files for llama.cpp."""

import io
import wave

import numpy as np
from numpy.typing import NDArray

SAMPLING_RATE = 16000


def image(height: int, width: int) -> NDArray[np.uint8]:
    """Smooth waves, which all ways of resizing treat alike. No two channels, rows or columns are the same."""
    y, x = np.mgrid[:height, :width] / max(height, width)
    channels = np.sin(7 * x + 3 * y * y), np.cos(9 * x * y + 2 * y), np.sin(12 * np.hypot(x - 0.3, y - 0.6))
    return np.asarray(127.5 + 120 * np.stack(channels, -1), np.uint8)


def image_file(pixels: NDArray[np.uint8]) -> bytes:
    """In the PPM format."""
    return b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def sound(seconds: int) -> NDArray[np.int16]:
    """A rising tone over a pulsing one, in a little noise, so that no band of the spectrum is empty."""
    time = np.arange(seconds * SAMPLING_RATE) / SAMPLING_RATE
    tones = np.sin(2 * np.pi * (200 + 1500 * time / seconds) * time) + np.sin(2 * np.pi * 330 * time) * np.sin(5 * time)
    return np.asarray(8000 * tones + np.random.default_rng(0).normal(0, 300, len(time)), np.int16)


def sound_file(samples: NDArray[np.int16]) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, SAMPLING_RATE, len(samples), "NONE", ""))
        writer.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()
