"""What may stand in a chat template's key: a chat in Jinja, or the name of a template that is built into llama.cpp."""

import difflib
import re
from typing import TYPE_CHECKING

from ...formats.gguf import keys

if TYPE_CHECKING:
    from jinja2.nodes import Template

# The longest published templates are near 20 kB, and parsing takes some seconds a megabyte.
MAX_TEMPLATE_CHARACTERS = 1 << 19
_BUILT_IN = """
    bailing bailing-think bailing2 chatglm3 chatglm4 chatml command-r deepseek deepseek-ocr deepseek2 deepseek3
    exaone-moe exaone3 exaone4 falcon3 gemma gigachat glmedge gpt-oss granite granite-4.0 granite-4.1 grok-2
    hunyuan-dense hunyuan-moe hunyuan-vl kimi-k2 llama2 llama2-sys llama2-sys-bos llama2-sys-strip llama3 llama4 megrez
    minicpm mistral-v1 mistral-v3 mistral-v3-tekken mistral-v7 mistral-v7-tekken monarch openchat orion pangu-embedded
    phi3 phi4 rwkv-world seed_oss smolvlm solar-open vicuna vicuna-orca yandex zephyr
"""
BUILT_IN_NAMES = tuple(_BUILT_IN.split())
# llama.cpp gives these other inputs than a chat, such as a {query} and a {document}.
OTHER_TASKS = tuple(f"{keys.TEMPLATE}.{task}" for task in ("rerank", "asr", "tts", "systemone"))
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*"\{[{%#]')
_FILE_NAME = re.compile(r".{0,1000}\.(jinja2?|j2|json|txt|tmpl)", re.IGNORECASE)
# transformers' own tag, which marks the assistant's text. To the parser it is like any other block.
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation\b")


def parse_template(text: str) -> "Template":
    """A template is only parsed, never rendered."""
    import jinja2

    return jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(GENERATION_TAG.sub(r"\1with", text))


def is_jinja(text: str) -> bool:
    """By its look alone. JSON that holds a template is not one."""
    return ("{{" in text or "{%" in text) and not _JSON_START.match(text)


def template_fault(key: str, text: str) -> str:
    """Why this text would not lay out a chat, and what was probably meant; or nothing. Syntax is not judged."""
    if key in OTHER_TASKS or text in BUILT_IN_NAMES:
        return ""
    if is_jinja(text):
        is_chat = "messages" in text or key != keys.TEMPLATE  # a named template may have inputs of its own
        return "" if is_chat else "it never reads `messages`, so no prompt would hold the chat"
    if not (text := text.strip()):
        return "it is empty"
    if _JSON_START.match(text):
        return "it is JSON, such as a whole tokenizer_config.json; the template is the text of its chat_template field"
    if _FILE_NAME.fullmatch(text):
        return f"it is a file's name, {text!r:.80}, and not the template in that file"
    nearest = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(text[:80], BUILT_IN_NAMES, 1))
    return f"{text!r:.60} is neither Jinja nor the name of a template in llama.cpp{nearest}"
