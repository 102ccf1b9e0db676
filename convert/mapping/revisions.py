"""The keys of a text model that must be otherwise inside some multimodal class."""

from ...formats.gguf.keys import TEMPLATE
from ...formats.metadata import Metadata
from ...quant.errors import warn

# llama.cpp marks a sound's place in the user's text, all of which the published template leaves out. It parts what the
# model says of the language from the transcript, if the template shows that as reasoning.
_ASR_TEMPLATE = """\
{%- if messages[0].role != 'system' %}{{ '<|im_start|>system\\n<|im_end|>\\n' }}{% endif %}
{%- for turn in messages %}
    {%- set language = turn.reasoning_content ~ '<asr_text>' if turn.reasoning_content else '' %}
    {{- '<|im_start|>' ~ turn.role ~ '\\n' ~ language ~ turn.content ~ '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


def asr_template(_: Metadata) -> Metadata:
    cause = "the file has a chat template of its own, since the published one would leave the sound out in llama.cpp"
    warn("chat-template", TEMPLATE, cause, f"to replace it, run `ggufsmith edit FILE --set-file {TEMPLATE}=TEMPLATE`")
    return {TEMPLATE: _ASR_TEMPLATE}


def unscaled_logits(metadata: Metadata) -> Metadata:
    if (scale := metadata.get(key := f"{metadata['general.architecture']}.logit_scale", 1)) == 1:
        return {}
    cause = f"logit_scale is {scale}, but transformers ignores it in this class, so the file has 1"
    warn("unknown-config-key", "config.json", cause, f"to keep it, run `ggufsmith edit FILE --set {key}={scale}`")
    return {key: 1.0}
