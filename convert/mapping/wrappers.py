"""Multimodal classes that take any language model, whose family is then that of their `text_config`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...formats.gguf.keys import TEMPLATE
from ...formats.metadata import Metadata
from ...quant.errors import warn


class Wrapper(NamedTuple):
    architectures: tuple[str, ...]
    """Its model type and its class, and any others of either."""
    text_types: tuple[str, ...]
    """The model types that it is published with. transformers takes the first, where the config names none."""
    own_keys: tuple[str, ...] = ()
    """Settings that are not the language model's, though some configs repeat them there."""
    text_defaults: Mapping[str, Any] = {}
    chat_template: str = ""
    """For llama.cpp, where the published one cannot carry an image or a sound."""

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
    *("ignore_index", "support_languages"),
)
_TIED = {"tie_word_embeddings": True}
_OMNI_TEXT = {"num_attention_heads": 28, "num_key_value_heads": 4, "max_position_embeddings": 32768}
_OMNI_TEXT |= {"rms_norm_eps": 1e-6, "rope_theta": 1e6, "tie_word_embeddings": False}
# llama.cpp marks a sound's place in the user's text, all of which the published template leaves out. It parts what the
# model says of the language from the transcript, if the template shows that as reasoning.
_ASR_TEMPLATE = """\
{%- if messages[0].role != 'system' %}{{ '<|im_start|>system\\n<|im_end|>\\n' }}{% endif %}
{%- for turn in messages %}
    {%- set language = turn.reasoning_content ~ '<asr_text>' if turn.reasoning_content else '' %}
    {{- '<|im_start|>' ~ turn.role ~ '\\n' ~ language ~ turn.content ~ '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

AUDIO_FLAMINGO = Wrapper(("audioflamingo3", "AudioFlamingo3ForConditionalGeneration"), ("qwen2",))
COHERE2_VISION = Wrapper(
    ("cohere2_vision", "Cohere2VisionForConditionalGeneration"),
    ("cohere2",),
    ("downsample_factor", "alignment_intermediate_size"),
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
    _ASR_TEMPLATE,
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
    *(COHERE2_VISION, EXAONE4_5, IDEFICS3, SMOLVLM, INTERNVL, JANUS, LLAVA),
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
    outer = {key: value for key, value in raw.items() if key != "thinker_config"}
    # Qwen2.5-Omni is published under a class whose name would say that it has no output head.
    return outer | thinker | {"model_type": raw.get("model_type"), "architectures": None}


def template_keys(raw: Mapping[str, Any]) -> Metadata:
    if not ((wrapper := named(raw.get("model_type"))) and wrapper.chat_template):
        return {}
    cause = "the file has a chat template of its own, since the published one would leave the sound out in llama.cpp"
    warn("chat-template", TEMPLATE, cause, f"to replace it, run `ggufsmith edit FILE --set-file {TEMPLATE}=TEMPLATE`")
    return {TEMPLATE: wrapper.chat_template}
