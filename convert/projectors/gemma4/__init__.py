"""Gemma 4's projectors. A model may have either of its two encoders, or both."""

from ...projector import Projector
from . import audio, unified, vision

PROJECTORS = [
    Projector(architectures=("gemma4", "Gemma4ForConditionalGeneration"), encoders=(vision.ENCODER, audio.ENCODER)),
    Projector(
        architectures=("gemma4_unified", "Gemma4UnifiedForConditionalGeneration"),
        encoders=(unified.VISION, unified.AUDIO),
    ),
]
