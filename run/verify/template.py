"""The `template` check: both sides make the same prompt of the same conversation."""

import os
from typing import Any

from ...convert.vocabulary.templates import DEFAULT_FILE
from ...formats.gguf import keys
from ...formats.metadata import whole_number
from ...quant.errors import note
from .check import CannotCheckError, Check, Edits, failed
from .runtime import Runtime
from .samples import CONVERSATIONS, QUESTION, Conversation
from .server import RefusedError, Server, ServerError
from .source import Source

NAME = "template"


def check_template(runtime: Runtime, source: Source) -> Check:
    if not source.tokenizer.chat_template:
        raise CannotCheckError("the source has no chat template")
    # A template that leaves out what the user says, as a transcriber's may, is of no use to llama.cpp.
    prompts = [(each, text) for each in CONVERSATIONS if QUESTION["content"] in (text := render(source, each) or "")]
    if not prompts:
        raise CannotCheckError("the source's chat template takes none of the built-in conversations")
    edits = _template_edits(runtime, source)
    cause = " Likely cause: the file's chat template is not the source's." if edits else ""
    try:
        with runtime.serve() as server:
            faults = [(each, fault) for each, prompt in prompts if (fault := _fault(server, source, each, prompt))]
    except ServerError as error:
        if "template" not in str(error):
            raise
        return failed(NAME, f"{error}.{cause}", runtime.file, edits)
    for conversation, fault in faults:
        if edits or conversation.is_plain:
            edits = edits or _token_edits(runtime, source)
            return failed(NAME, f"With {conversation.name}, {fault}.{cause}", runtime.file, edits)
        note("chat-template", runtime.file, f"the template is the source's, but with {conversation.name}, {fault}")
    return Check(NAME, "pass", f"{len(prompts) - len(faults)} of {len(prompts)} conversations give the same prompt")


def render(source: Source, conversation: Conversation, *, for_reply: bool = True) -> str | None:
    """None if the template refuses the conversation, as some do a system message."""
    options = {"tools": conversation.tools, "add_generation_prompt": for_reply, **_variables(conversation)}
    try:
        return str(source.tokenizer.apply_chat_template(conversation.messages, tokenize=False, **options))
    except Exception:
        return None


def _variables(conversation: Conversation) -> dict[str, Any]:
    """Where a request is silent, llama-server sets these and transformers does not."""
    return {"enable_thinking": bool(conversation.thinking), "date_string": "05 Apr 2031"}


def _fault(server: Server, source: Source, conversation: Conversation, wanted: str) -> str:
    request = {"messages": conversation.messages, "chat_template_kwargs": _variables(conversation)}
    try:
        given = server.ask("/apply-template", **request, **{"tools": conversation.tools} if conversation.tools else {})
    except RefusedError as error:
        return str(error)
    prompt, bos = given["prompt"], source.tokenizer.bos_token or ""
    # llama.cpp takes BOS off the prompt, if it is going to add that token itself.
    if (ours := wanted.removeprefix(bos)) != (theirs := prompt.removeprefix(bos)):
        start = max(0, len(os.path.commonprefix([ours, theirs])) - 20)  # noqa: RUF071
        return f"the source writes {ours[start : start + 70]!r} where llama.cpp writes {theirs[start : start + 70]!r}"
    # It adds one also to a prompt that has none, if the tokenizer does.
    written, seen = (_leading_bos(source, ids) for ids in (source.encode(wanted), server.tokenize(prompt, framed=True)))
    if seen not in (written, max(written, 1)):
        return f"llama.cpp's prompt starts with {seen} BOS tokens, and the source's with {written}"
    return ""


def _leading_bos(source: Source, ids: list[int]) -> int:
    return next((at for at, index in enumerate(ids) if index != source.tokenizer.bos_token_id), len(ids))


def _template_edits(runtime: Runtime, source: Source) -> Edits:
    stated = source.tokenizer.chat_template
    named = stated if isinstance(stated, dict) else {"default": stated}
    # These two are the only ones that llama-server uses for chat.
    wanted = {keys.TEMPLATE: named.get("default"), f"{keys.TEMPLATE}.tool_use": named.get("tool_use")}
    edits = {key: text for key, text in wanted.items() if text and runtime.model.metadata.get(key) != text}
    if keys.TEMPLATE in edits and (path := source.folder / DEFAULT_FILE).is_file():
        edits[keys.TEMPLATE] = path
    return edits


def _token_edits(runtime: Runtime, source: Source) -> Edits:
    """A template writes these two tokens by their role."""
    wanted = {keys.TOKEN_IDS[role]: getattr(source.tokenizer, f"{role}_token_id") for role in ("bos", "eos")}
    metadata = runtime.model.metadata
    return {key: index for key, index in wanted.items() if index not in (None, whole_number(metadata, key, -1))}
