"""Multimodal classes that take any language model, whose family is then that of their `text_config`."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Wrapper(NamedTuple):
    architectures: tuple[str, ...]
    """Its model type and its class."""
    text_types: tuple[str, ...]
    """The model types that it is published with. transformers takes the first, where the config names none."""
    own_keys: tuple[str, ...] = ()
    """Settings that are not the language model's, though some configs repeat them there."""
    text_defaults: Mapping[str, Any] = {}

    def text_config(self, raw: Mapping[str, Any], nested: Mapping[str, Any]) -> dict[str, Any]:
        merged = {**raw, "model_type": self.text_types[0], **self.text_defaults, **nested}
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

IDEFICS3 = Wrapper(("idefics3", "Idefics3ForConditionalGeneration"), ("llama",), _IDEFICS_KEYS + _IDEFICS_KEYS_UNUSED)
SMOLVLM = IDEFICS3._replace(architectures=("smolvlm", "SmolVLMForConditionalGeneration"))
INTERNVL = Wrapper(
    ("internvl", "InternVLForConditionalGeneration"), ("qwen2", "qwen3", "qwen3_moe"), ("downsample_ratio",)
)
LLAVA = Wrapper(
    ("llava", "LlavaForConditionalGeneration"), ("llama", "mistral", "qwen2"), ("ignore_index", "is_composition")
)
QWEN2_AUDIO = Wrapper(("qwen2_audio", "Qwen2AudioForConditionalGeneration"), ("qwen2",), ("ignore_index",))
VOXTRAL = Wrapper(("voxtral", "VoxtralForConditionalGeneration"), ("llama",), text_defaults=_VOXTRAL_TEXT)
ALL = IDEFICS3, SMOLVLM, INTERNVL, LLAVA, QWEN2_AUDIO, VOXTRAL


def named(name: object) -> Wrapper | None:
    return next((wrapper for wrapper in ALL if name in wrapper.architectures), None)


def classes_around(model_type: str) -> tuple[str, ...]:
    return tuple(wrapper.architectures[1] for wrapper in ALL if model_type in wrapper.text_types)
