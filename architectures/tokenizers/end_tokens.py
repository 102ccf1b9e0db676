"""The tokens at which llama.cpp stops generating, and chat templates that end a turn with another."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...formats.gguf import keys
from ...formats.metadata import Value, whole_number
from .chat_templates import MAX_TEMPLATE_CHARACTERS, OTHER_TASKS, is_jinja

TURN_ENDS = frozenset({"<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<end_of_utterance>"})
# llama.cpp stops at these whatever the keys say. Builds after b9222 also stop at the others.
ENDS_BY_NAME = TURN_ENDS | {
    *("<|eom_id|>", "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>", "<｜end▁of▁sentence｜>"),
}
NEWER_ENDS_BY_NAME = frozenset({"<|eot|>", "[e~[", "<|ifm|im_end|>"})
# Where a vocabulary has all of a group, <|end|> ends only one part of an answer.
_HARMONY = ({"<|return|>", "<|call|>"}, {"<|calls|>", "<|flush|>"})
_AFTER_CONTENT = re.compile(r"content\b[^{%<\[]{0,24}(?=(.{1,80}))")


class MissedEnd(NamedTuple):
    key: str  # the template's
    cause: str
    setting: str  # KEY=ID, which mends it


def missed_ends(metadata: Mapping[str, Value]) -> Iterator[MissedEnd]:
    """Each control token that ends the assistant's turn in a template, and at which generation does not stop."""
    tokens, types = metadata.get(keys.TOKENS), metadata.get(keys.TYPES)
    templates = [(key, text) for key, text in keys.templates(metadata) if is_jinja(text) and key not in OTHER_TASKS]
    if not (templates and isinstance(tokens, list) and isinstance(types, np.ndarray)):
        return
    if sum(len(text) for _, text in templates) > MAX_TEMPLATE_CHARACTERS:
        return
    ids = {role: whole_number(metadata, key, -1) for role, key in keys.TOKEN_IDS.items()}
    roles = {role: tokens[index] for role, index in ids.items() if 0 <= index < len(tokens)}
    by_name = ends_by_name(tokens)
    ends = by_name | {roles[role] for role in ("eos", "eot", "eom") if roles.get(role)}
    controls = {tokens[index]: index for index in np.flatnonzero(types[: len(tokens)] == keys.CONTROL).tolist()}
    # A key is spare if it is not set, or if its token stops generation without it.
    spare = [role for role in ("eot", "eom") if role not in roles or roles[role] in {*by_name, roles.get("eos")}]
    for key, text in templates:
        if _ends_plainly(text, ends, controls):
            continue
        from .turns import CONTENT, assistant_turns

        turns = assistant_turns(text, {f"{role}_token": token for role, token in roles.items()})
        if not turns or any(end in turn.partition(CONTENT)[2] for turn in turns for end in ends):
            continue
        tail = turns[-1].rpartition(CONTENT)[2][-256:]
        if closers := [token for token in controls if token and token in tail]:
            token = max(closers, key=lambda token: (tail.rindex(token) + len(token), len(token)))
            runtime = "llama.cpp b9222" if token in NEWER_ENDS_BY_NAME else "llama.cpp"
            cause = f"ends the assistant's turn with {token!r:.60}, at which {runtime} does not stop generating"
            ends.add(token)
            yield MissedEnd(key, cause, f"{keys.TOKEN_IDS[spare.pop(0) if spare else 'eom']}={controls[token]}")


def _ends_plainly(template: str, ends: set[str], controls: Collection[str]) -> bool:
    """Most templates put an end token right after the content, and never another. That spares importing Jinja."""
    followers = _AFTER_CONTENT.findall(template)[:200]
    closers = {token for token in controls if token in template and any(text.startswith(token) for text in followers)}
    return bool(closers) and closers <= ends


def ends_by_name(tokens: list[str]) -> set[str]:
    present = set(ENDS_BY_NAME.intersection(tokens))
    return present - {"<|end|>"} if any(group <= present for group in _HARMONY) else present
