"""Multimodal classes that take any language model, whose family is then that of their `text_config`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...formats.metadata import Metadata
from .revisions import asr_template, unscaled_logits


class Wrapper(NamedTuple):
    architectures: tuple[str, ...]
    """Its model type and its class, and any others of either."""
    text_types: tuple[str, ...]
    """The model types that it is published with. transformers takes the first, where the config names none."""
    own_keys: tuple[str, ...] = ()
    """Settings that are not the language model's, though some configs repeat them there."""
    text_defaults: Mapping[str, Any] = {}
    revisions: Callable[[Metadata], Metadata] = lambda _: {}
    """From the keys that the family wrote, to those that must be otherwise."""

    def text_config(self, raw: Mapping[str, Any], nested: Mapping[str, Any]) -> dict[str, Any]:
        merged = {**raw, "model_type": self.text_types[0], **self.text_defaults, **nested}
        if merged["model_type"] == f"{self.architectures[0]}_text":  # its own name for the usual one
            merged["model_type"] = self.text_types[0]
        return {key: value for key, value in merged.items() if key not in self.own_keys}


_IDEFICS_KEYS = ("scale_factor", "pixel_shuffle_factor")
# From the code that trained them.
_IDEFICS_KEYS_UNUSED = ("perceiver_config", "use_resampler", "qk_layer_norms", "neftune_noise_alpha")
_VOXTRAL_TEXT = {
    "vocab_size": 131072,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 30,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e8,
}
_THINKER_KEYS = (
    *("talker_config", "token2wav_config", "code2wav_config", "enable_talker"),  # for speech
    *("position_id_per_seconds", "seconds_per_chunk"),  # for video
    *("thinker_config", "ignore_index", "support_languages"),
)
_TIED = {"tie_word_embeddings": True}
_OMNI_TEXT: dict[str, Any] = {"num_attention_heads": 28, "num_key_value_heads": 4, "max_position_embeddings": 32768}
_OMNI_TEXT |= {"rms_norm_eps": 1e-6, "rope_theta": 1e6, "tie_word_embeddings": False}

AUDIO_FLAMINGO = Wrapper(("audioflamingo3", "AudioFlamingo3ForConditionalGeneration"), ("qwen2",))
COHERE2_VISION = Wrapper(
    ("cohere2_vision", "Cohere2VisionForConditionalGeneration"),
    ("cohere2", "cohere2_moe"),
    ("downsample_factor", "alignment_intermediate_size"),
    revisions=unscaled_logits,
)
EXAONE4_5 = Wrapper(("exaone4_5", "Exaone4_5_ForConditionalGeneration"), ("exaone4",))
JANUS = Wrapper(("janus", "JanusForConditionalGeneration"), ("llama",), ("vq_config",), _TIED)
IDEFICS3 = Wrapper(("idefics3", "Idefics3ForConditionalGeneration"), ("llama",), _IDEFICS_KEYS + _IDEFICS_KEYS_UNUSED)
SMOLVLM = IDEFICS3._replace(architectures=("smolvlm", "SmolVLMForConditionalGeneration"))
INTERNVL = Wrapper(
    ("internvl", "InternVLForConditionalGeneration"), ("qwen2", "qwen3", "qwen3_moe"), ("downsample_ratio",)
)
LLAVA = Wrapper(
    ("llava", "LlavaForConditionalGeneration"), ("llama", "mistral", "qwen2"), ("ignore_index", "is_composition")
)
MINICPM_V = Wrapper(
    ("minicpmv4_6", "MiniCPMV4_6ForConditionalGeneration"),
    ("qwen3_5_text",),
    ("insert_layer_id", "downsample_mode", "merge_kernel_size", "merger_times", "patch_size"),
)
MINICPM_OCR = MINICPM_V._replace(
    architectures=("minicpm_ocr", "MiniCPMOcrForConditionalGeneration"), text_defaults=_TIED
)
QWEN2_AUDIO = Wrapper(("qwen2_audio", "Qwen2AudioForConditionalGeneration"), ("qwen2",), ("ignore_index",))
QWEN2_5_OMNI = Wrapper(
    (
        *("qwen2_5_omni", "Qwen2_5OmniForConditionalGeneration", "Qwen2_5OmniModel"),
        *("qwen2_5_omni_thinker", "Qwen2_5OmniThinkerForConditionalGeneration"),
    ),
    ("qwen2_vl_text",),
    _THINKER_KEYS,
    _OMNI_TEXT,
)
QWEN3_ASR = Wrapper(
    ("qwen3_asr", "Qwen3ASRForConditionalGeneration"),
    ("qwen3",),
    (*_THINKER_KEYS, "token_classification_bias"),
    _TIED,
    asr_template,
)
QWEN3_OMNI = Wrapper(
    (
        *("qwen3_omni_moe", "Qwen3OmniMoeForConditionalGeneration"),
        *("qwen3_omni_moe_thinker", "Qwen3OmniMoeThinkerForConditionalGeneration"),
    ),
    ("qwen3_vl_moe_text",),
    _THINKER_KEYS,
    _OMNI_TEXT | {"num_experts_per_tok": 8},
)
VOXTRAL = Wrapper(("voxtral", "VoxtralForConditionalGeneration"), ("llama",), text_defaults=_VOXTRAL_TEXT)
ALL = (
    *(COHERE2_VISION, EXAONE4_5, IDEFICS3, SMOLVLM, INTERNVL, JANUS, LLAVA, MINICPM_V, MINICPM_OCR),
    *(AUDIO_FLAMINGO, QWEN2_AUDIO, QWEN2_5_OMNI, QWEN3_ASR, QWEN3_OMNI, VOXTRAL),
)


def named(name: object) -> Wrapper | None:
    return next((wrapper for wrapper in ALL if name in wrapper.architectures), None)


def classes_around(model_type: str) -> tuple[str, ...]:
    around = (wrapper for wrapper in ALL if model_type in wrapper.text_types)
    return tuple(name for wrapper in around for name in wrapper.architectures if not name.islower())


def with_thinker_lifted(raw: Mapping[str, Any]) -> Mapping[str, Any]:
    """Qwen's audio models nest a whole multimodal model, the thinker, beside the parts that speak."""
    if not isinstance(thinker := raw.get("thinker_config"), dict):
        return raw
    # Qwen2.5-Omni is published under a class whose name would say that it has no output head.
    return {**raw, **thinker} | {"model_type": raw.get("model_type"), "architectures": None}


def revised(raw: Mapping[str, Any], metadata: Metadata) -> Metadata:
    """A text model's keys, as the class around it needs them."""
    wrapper = named(raw.get("model_type"))
    return metadata | wrapper.revisions(metadata) if wrapper else metadata
