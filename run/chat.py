"""Lays out conversations by a model's chat template, in simpler forms where it cannot take them as they are."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

from ..architectures.tokenizers.chat_templates import MAX_TEMPLATE_CHARACTERS
from ..formats.gguf import keys
from ..formats.metadata import Value
from ..quant.errors import note
from .conversations import Conversation, Message

# Some templates write today's date, and the same command should make the same file tomorrow.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])([^'"]*)\1\s*\)""")
_FIXED_DATE = datetime(2025, 3, 14, 9, 30)


class ChatLayout:
    def __init__(self, metadata: Mapping[str, Value], special_tokens: Mapping[str, str]) -> None:
        """`special_tokens` are the variables of a template, such as `bos_token`."""
        self._template = _template(metadata.get(keys.TEMPLATE))
        self._tool_template = _template(metadata.get(f"{keys.TEMPLATE}.tool_use")) or self._template
        self._special_tokens = special_tokens

    def text(self, conversation: Conversation) -> str:
        """Templates pass over what they do not know more often than they refuse it, so marks show what gets through."""
        if self._template:
            for form in _simpler_forms(conversation):
                marked, marks = _marked(form)
                for trial, spelled in zip(_spellings(marked), _spellings(form), strict=True):
                    shown = self._render(trial)
                    if all(mark in shown for mark in marks) and (text := self._render(spelled)):
                        return text
            cause = "the chat template cannot lay out some of the conversations, which are run as plain transcripts"
            note("chat-template", "", cause)
        messages = _without_tools(conversation).messages
        return "".join(f"{message['role'].title()}: {message['content']}\n\n" for message in messages)

    def _render(self, conversation: Conversation) -> str:
        """In transformers' sandbox. Empty if the template refuses."""
        from transformers.utils.chat_template_utils import render_jinja_template

        template = self._tool_template if conversation.tools else self._template
        options: dict[str, Any] = {"tools": conversation.tools or None, **self._special_tokens}
        try:
            return str(render_jinja_template([conversation.messages], chat_template=template, **options)[0][0])
        except Exception:
            return ""


def _template(stated: object) -> str:
    if not isinstance(stated, str) or len(stated) > MAX_TEMPLATE_CHARACTERS:
        return ""
    return _TODAY.sub(lambda call: call[1] + _FIXED_DATE.strftime(call[2]) + call[1], stated)


def _simpler_forms(conversation: Conversation) -> Iterator[Conversation]:
    yield conversation
    yield (simpler := _without_tools(conversation))
    yield _alternating([each | {"role": "user"} if each["role"] == "system" else each for each in simpler.messages])


def _without_tools(conversation: Conversation) -> Conversation:
    """Tools are listed in the system message, calls are JSON in the assistant's, and results come from the user."""
    listing = "\n".join(["You can call these tools:", *(_json(tool["function"]) for tool in conversation.tools)])
    messages = list(conversation.messages)
    if conversation.tools:
        messages.insert(int(messages[0]["role"] == "system"), {"role": "system", "content": listing})

    def plain(message: Message) -> Message:
        parts = message["content"], *(_json(call["function"]) for call in message.get("tool_calls", ()))
        role = "user" if message["role"] == "tool" else message["role"]
        return {"role": role, "content": "\n".join(filter(None, parts))}

    return _alternating(list(map(plain, messages)))


def _alternating(messages: list[Message]) -> Conversation:
    turns = groupby(messages, lambda message: message["role"])
    return Conversation([{"role": role, "content": "\n\n".join(m["content"] for m in run)} for role, run in turns], [])


def _spellings(conversation: Conversation) -> Iterator[Conversation]:
    """Some templates take a call's arguments only as a string, and some multimodal ones content only as a list."""

    def with_string_arguments(message: Message) -> Message:
        calls = [
            call | {"function": call["function"] | {"arguments": _json(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ]
        return message | {"tool_calls": calls} if calls else message

    messages, tools = conversation
    yield conversation
    yield Conversation(list(map(with_string_arguments, messages)), tools)
    yield Conversation([each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages], tools)


def _marked(conversation: Conversation) -> tuple[Conversation, list[str]]:
    """A copy in which each text, tool and call ends in a mark of its own; and the marks."""
    marks: list[str] = []

    def mark(text: str) -> str:
        marks.append(f"mark{len(marks)}kram")
        return text + marks[-1]

    def function(stated: dict[str, Any]) -> dict[str, Any]:
        return stated | {"function": stated["function"] | {"name": mark(stated["function"]["name"])}}

    def message(stated: Message) -> Message:
        if calls := stated.get("tool_calls"):  # beside which many templates have no place for a text
            return stated | {"tool_calls": list(map(function, calls))}
        return stated | {"content": mark(stated["content"])}

    return Conversation(list(map(message, conversation.messages)), list(map(function, conversation.tools))), marks


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
