"""The ids with a role: what frames a text, what pads it, and what ends generation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...architectures.tokenizers.end_tokens import ENDS_BY_NAME, TURN_ENDS
from ...formats.gguf import keys
from ...formats.metadata import Value
from ...quant.errors import UnsupportedError, warn
from .checks import differs, expect, some
from .patterns import GEMMA4
from .settings import Settings, read_object
from .table import Frame, Vocabulary


def special_keys(vocabulary: Vocabulary, settings: Settings) -> dict[str, Value]:
    roles = _roles(vocabulary, settings)
    ends = [roles["eos"]] if "eos" in roles else []
    ends += _stated_ends(settings, len(vocabulary.tokens))
    frame = _frame(vocabulary, settings, roles)
    # llama.cpp frames a text with its bos and eos ids, so the frame decides which they are.
    if frame.before:
        roles["bos"] = frame.before[0]
    if vocabulary.model == "bert":
        # It ends a WordPiece text with the separator whatever the keys say, and warns if that is also the eos.
        frame = Frame(frame.before, (), frame.after)
        roles.pop("eos", None)
    if frame.after:
        roles["eos"] = frame.after[0]
    separator = frame.between[len(frame.after) :]
    adds_separator = len(separator) == 1 and separator != frame.before
    if adds_separator:
        roles["sep"] = separator[0]
    if vocabulary.model != "bert":
        roles |= _end_roles(vocabulary, list(dict.fromkeys([*frame.after, *ends])))
    metadata: dict[str, Value] = {key: roles[role] for role, key in keys.TOKEN_IDS.items() if role in roles}
    return metadata | {keys.ADD_BOS: bool(frame.before), keys.ADD_EOS: bool(frame.after), keys.ADD_SEP: adds_separator}


def _roles(vocabulary: Vocabulary, settings: Settings) -> dict[str, int]:
    size = len(vocabulary.tokens)
    roles = {}
    for role in ("bos", "eos", "pad", "sep"):
        if stated := _ids(settings.config, f"{role}_token_id", settings.path.with_name("config.json"), size):
            roles[role] = stated[0]
    roles |= {role: index for role, index in vocabulary.roles.items() if index < size}
    added = {token.text: index for index, token in vocabulary.added.items()}
    return roles | {role: added[text] for role, text in settings.roles.items() if text in added}


def _ids(stated: Mapping[str, Any], name: str, path: Path, size: int) -> list[int]:
    """One id or several, without those that no row has: configs use -1 for none, and keep stale defaults."""
    value = stated.get(name)
    listed = [] if value is None else value if isinstance(value, list) else [value]
    return [index for index in listed if 0 <= expect(index, int, path, name) < size]


def _stated_ends(settings: Settings, size: int) -> list[int]:
    path = settings.path.with_name("generation_config.json")
    return _ids(read_object(path), "eos_token_id", path, size) or _ids(
        settings.config, "eos_token_id", path.with_name("config.json"), size
    )


def _frame(vocabulary: Vocabulary, settings: Settings, roles: Mapping[str, int]) -> Frame:
    """The source's frame, cut down to what llama.cpp can add: one token at each end."""
    frame = vocabulary.frame
    if frame is None:
        before, after = (
            (roles[role],) if role in roles and settings.flag(f"add_{role}_token", False) else ()
            for role in ("bos", "eos")
        )
        frame = Frame(before, after)
    for index in (*frame.before, *frame.after, *frame.between):
        if index >= len(vocabulary.tokens):
            raise UnsupportedError(
                f"{vocabulary.path}: the tokenizer adds the id {index} to each text, but the embedding has "
                f"{len(vocabulary.tokens)} rows; give the model's own tokenizer with --tokenizer"
            )
    if vocabulary.extra.get(keys.PRE) in GEMMA4 and not frame.before:
        differs(vocabulary.path, "puts the start token before every text of a Gemma 4 model")
    for end, ids in (("before", frame.before), ("after", frame.after)):
        if len(ids) > 1:
            differs(vocabulary.path, f"does not put {some([vocabulary.tokens[index] for index in ids])} {end} the text")
    before, after = (ids if len(ids) == 1 else () for ids in (frame.before, frame.after))
    return Frame(before, after, frame.between)


def _end_roles(vocabulary: Vocabulary, ends: list[int]) -> dict[str, int]:
    """Shares the three keys that stop generation among the end tokens."""
    tokens = vocabulary.tokens
    if not ends:
        warn(
            f"{vocabulary.path}: no end token is named, so llama.cpp will assume one; "
            "set eos_token in tokenizer_config.json"
        )
        return {}
    others = sorted(ends[1:], key=lambda index: tokens[index] in ENDS_BY_NAME)
    if left_over := [tokens[index] for index in others[2:] if tokens[index] not in ENDS_BY_NAME]:
        warn(
            f"{vocabulary.path}: GGUF has keys for three end tokens, so llama.cpp will not stop at {some(left_over)}; "
            "give them to it as stop strings"
        )
    keyed = sorted(others[:2], key=lambda index: (tokens[index] not in TURN_ENDS, tokens[index] == "<|eom_id|>"))
    return dict(zip(("eos", "eot", "eom"), [ends[0], *keyed], strict=False))
