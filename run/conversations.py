"""Reads conversations in JSON Lines, in OpenAI's form or in ShareGPT's, and gives them the form of transformers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..quant.errors import FormatError, note

Message: TypeAlias = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_SUFFIXES = ".jsonl", ".ndjson", ".json"
_KEY = re.compile(r'"(messages|conversations)"\s*:\s*"?\[\s*\{')
_ARRAY = re.compile(r"\s*\[\s*\{")
_LINE_OF_PROSE = re.compile(r"^[ \t]*[^{\s]", re.MULTILINE)
# Brackets and commas are passed over, so that one JSON array of conversations is read too.
_BETWEEN_RECORDS = re.compile(r"[\s\[\],\ufeff]*")
_FORM = 'each line should be like {"messages": [{"role": "user", "content": "Hello"}]}'


class Conversation(NamedTuple):
    messages: list[Message]
    """Each has a `role`, which is system, user, assistant or tool, and a `content`, which is a string."""
    tools: list[dict[str, Any]]


class _Fault(Exception):
    pass


def holds_conversations(path: Path, text: str) -> bool:
    """Under a name that does not say JSON, the text must look like nothing else, so prose can quote a conversation."""
    is_named_json = path.suffix.lower() in _SUFFIXES
    if _KEY.search(text):
        return is_named_json or bool(_ARRAY.match(text)) or not _LINE_OF_PROSE.search(text)
    if is_named_json:
        cause = "it has no list of `messages` or `conversations`, so it is run as plain text, with all its JSON syntax"
        note("bad-text", path, cause)
    return False


def read_conversations(path: Path, text: str) -> Iterator[Conversation]:
    """One at a time, since the start of a large data set is all that is needed."""
    decoder, end = json.JSONDecoder(), 0
    while (gap := _BETWEEN_RECORDS.match(text, end)) and (start := gap.end()) < len(text):
        try:
            record, end = decoder.raw_decode(text, start)
            conversation = conversation_of(record)
        except (ValueError, RecursionError, _Fault) as error:
            line = text.count("\n", 0, start) + 1
            cause = str(error) if isinstance(error, _Fault) else f"not valid JSON ({error})"
            raise FormatError.of("bad-text", path, f"line {line}: {cause}", _FORM) from None
        if conversation.messages:  # scraped data sets have empty ones
            yield conversation


def conversation_of(record: object) -> Conversation:
    if not isinstance(record, dict) or (listed := record.get("messages", record.get("conversations"))) is None:
        raise _Fault("no `messages` or `conversations`")
    messages = []
    for number, stated in enumerate(_objects(listed, "the messages"), 1):
        try:
            messages.append(_message(stated))
        except _Fault as fault:
            raise _Fault(f"message {number}: {fault}") from None
    if messages and (system := record.get("system")) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _text(system)})
    return Conversation(messages, [_function(tool) for tool in _objects(record.get("tools") or [], "`tools`")])


def _message(stated: Message) -> Message:
    message = {key: value for key, value in stated.items() if value is not None}  # tables fill absent fields with null
    role, content = message.pop("role", message.pop("from", None)), message.pop("content", message.pop("value", None))
    if not isinstance(role, str):
        raise _Fault("no `role` or `from`")
    if (known := _ROLES.get(role.strip().lower())) is None:
        raise _Fault(f"the role {role!r:.40} is none of system, user, assistant and tool")
    if calls := _objects(message.pop("tool_calls", None) or [], "`tool_calls`"):
        message["tool_calls"] = [_function(call, arguments={}) for call in calls]
    elif content is None:
        raise _Fault("no `content` or `value`")
    return message | {"role": known, "content": "" if content is None else _text(content)}


def _text(content: object) -> str:
    match content:
        case str():
            return content
        case list():
            return "\n".join(map(_text, content))
        case {"text": str(text)}:
            return text
    raise _Fault(f"the content must be text, and holds {json.dumps(content):.60}")


def _function(stated: dict[str, Any], **defaults: object) -> dict[str, Any]:
    """A tool, or a call of one. Either may come without its wrapper."""
    wrapper = stated if "function" in stated else {"function": stated}
    if not isinstance(function := wrapper["function"], dict) or not isinstance(function.get("name"), str):
        raise _Fault("a tool or a tool call has no `name`")
    arguments = {"arguments": _decoded(function["arguments"])} if "arguments" in function else {}
    return {"type": "function", **wrapper, "function": function | (arguments or defaults)}


def _objects(value: object, what: str) -> list[dict[str, Any]]:
    if not isinstance(items := _decoded(value), list) or not all(isinstance(item, dict) for item in items):
        raise _Fault(f"{what} must be a list of objects")
    return items


def _decoded(value: object) -> object:
    """OpenAI's arguments, and the tools of many data sets, are JSON inside a string."""
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value)
    return value
