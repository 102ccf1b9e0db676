"""Qwen's later audio models, two of which see images too."""

import numpy as np

from .. import tiny_models
from ..cases import qwenvl as text
from ..projectors import PROCESSOR
from .qwenvl import DEEPSTACK, QWEN3, TOWER, WIDTHS, AnySize, patches
from .towers import NEW_AUDIO, SMALL, Heard, extracted

AUDIO = {"num_mel_bins": 16, "d_model": 64, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 96}
AUDIO |= {"output_dim": 256}
SPECTROGRAM = {"feature_size": 16}


class Transcribed(Heard):
    seconds = 9.345
    """More than one window of attention, and no whole number of chunks or of frames."""

    def features(self, model, **inputs):
        return model.get_audio_features(**inputs).pooler_output


class OmniSees(AnySize):
    def expected(self, model):
        return super().expected(model.thinker)


class OmniHears(Transcribed):
    def expected(self, model):
        """Where an image's tokens have DeepStack's features, those of a sound have zeros."""
        tokens = super().expected(model.thinker)
        taps = getattr(model.thinker.config.vision_config, "deepstack_visual_indexes", ())
        return np.pad(tokens, [(0, 0), (0, len(taps) * tokens.shape[1])])


class InOneWindow(OmniHears):
    seconds = 30

    def build(self):
        """As llama.cpp has it."""
        model = super().build()
        model.thinker.model.audio_tower.n_window = 1500
        return model


def unpadded(kind, mask):
    def inputs(sound, processor):
        options = {"padding": True, "truncation": False, "return_attention_mask": True}
        features = extracted(kind, "attention_mask", **options)(sound, SPECTROGRAM)
        return {mask: features.pop("attention_mask"), **features}

    return inputs


def omni(name, model_type, hearing, text, vision, audio, **options):
    """A row for each tower."""
    thinker = {"text_config": tiny_models.SIZES | text, "vision_config": TOWER | vision, "audio_config": AUDIO | audio}
    shared = model_type, {"thinker_config": thinker, "enable_audio_output": False}, PROCESSOR | SPECTROGRAM
    options |= {"load_warning": f"1024|issues/16842|{NEW_AUDIO}", "older": False, "sensitivity": 1.5}
    sound = unpadded("WhisperFeatureExtractor", "feature_attention_mask")
    return {
        name: OmniSees(*shared, patches, **options),
        f"{name}, audio": hearing(*shared, sound, **options),
    }


QWEN3_AUDIO = {"downsample_hidden_size": 16}

CASES = {
    "qwen3 asr": Transcribed(
        "qwen3_asr",
        {"text_config": SMALL | {"head_dim": 32}, "audio_config": AUDIO | QWEN3_AUDIO},
        SPECTROGRAM,
        unpadded("Qwen3ASRFeatureExtractor", "input_features_mask"),
        NEW_AUDIO,
        older=False,
        sensitivity=2,
        warning="chat template of its own",
    ),
    **omni(
        "qwen2.5 omni",
        "qwen2_5_omni",
        InOneWindow,
        text.QWEN2 | SMALL,
        WIDTHS | {"fullatt_block_indexes": [1]},
        {"encoder_attention_heads": 1},
        warning="and transformers 2 at a time",
    ),
    **omni(
        "qwen3 omni",
        "qwen3_omni_moe",
        OmniHears,
        text.QWEN3_MOE | text.mrope(6, 5, 5) | {"num_hidden_layers": 3},
        QWEN3 | DEEPSTACK,
        QWEN3_AUDIO,
    ),
}
