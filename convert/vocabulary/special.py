"""Special token ids (BOS, EOS, EOT, SEP, PAD and so on), and whether llama.cpp adds them to each text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...architectures.tokenizers.end_tokens import ENDS_BY_NAME, TURN_ENDS
from ...formats.gguf import keys
from ...formats.metadata import Value
from ...formats.text import read_object
from ...quant.errors import UnsupportedError, warn
from .checks import differs, expect, some
from .pre_tokenizers import GEMMA4
from .settings import TokenizerConfig
from .table import PostProcessor, Vocabulary


def special_keys(vocabulary: Vocabulary, settings: TokenizerConfig, generation: Path) -> dict[str, Value]:
    """`generation` is the path of generation_config.json, which need not exist."""
    roles = _roles(vocabulary, settings)
    ends = [roles["eos"]] if "eos" in roles else []
    ends += _eos_token_ids(settings, generation, len(vocabulary.tokens))
    post_processor = _post_processor(vocabulary, settings, roles)
    # llama.cpp can add only its BOS and EOS ids to a text, so the post-processor decides which they are.
    if post_processor.before:
        roles["bos"] = post_processor.before[0]
    if vocabulary.model == "bert":
        # It ends a WordPiece text with the separator whatever the keys say, and warns if that is also the eos.
        post_processor = PostProcessor(post_processor.before, (), post_processor.after)
        roles.pop("eos", None)
    if post_processor.after:
        roles["eos"] = post_processor.after[0]
    separator = post_processor.between[len(post_processor.after) :]
    adds_separator = len(separator) == 1 and separator != post_processor.before
    if adds_separator:
        roles["sep"] = separator[0]
    if vocabulary.model != "bert":
        roles |= _eos_eot_and_eom(vocabulary, list(dict.fromkeys([*post_processor.after, *ends])))
    metadata: dict[str, Value] = {key: roles[role] for role, key in keys.TOKEN_IDS.items() if role in roles}
    return metadata | {
        keys.ADD_BOS: bool(post_processor.before),
        keys.ADD_EOS: bool(post_processor.after),
        keys.ADD_SEP: adds_separator,
    }


def _roles(vocabulary: Vocabulary, settings: TokenizerConfig) -> dict[str, int]:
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


def _eos_token_ids(settings: TokenizerConfig, path: Path, size: int) -> list[int]:
    return _ids(read_object(path), "eos_token_id", path, size) or _ids(
        settings.config, "eos_token_id", path.with_name("config.json"), size
    )


def _post_processor(vocabulary: Vocabulary, settings: TokenizerConfig, roles: Mapping[str, int]) -> PostProcessor:
    """The source's post-processor, cut down to what llama.cpp can add: one token at each end."""
    post_processor = vocabulary.post_processor
    if post_processor is None:
        before, after = (
            (roles[role],) if role in roles and settings.flag(f"add_{role}_token", False) else ()
            for role in ("bos", "eos")
        )
        post_processor = PostProcessor(before, after)
    for index in (*post_processor.before, *post_processor.after, *post_processor.between):
        if index >= len(vocabulary.tokens):
            raise UnsupportedError.of(
                "bad-tokenizer",
                vocabulary.path,
                f"the tokenizer adds the id {index} to each text, but the embedding has {len(vocabulary.tokens)} rows",
                "give the model's own tokenizer with --tokenizer",
            )
    if vocabulary.extra.get(keys.PRE) in GEMMA4 and not post_processor.before:
        differs(vocabulary.path, "puts BOS before every text of a Gemma 4 model")
    for end, ids in (("before", post_processor.before), ("after", post_processor.after)):
        if len(ids) > 1:
            tokens = some([vocabulary.tokens[index] for index in ids])
            differs(
                vocabulary.path, f"does not put {tokens} {end} the text", "write them in the prompt or chat template"
            )
    before, after = (ids if len(ids) == 1 else () for ids in (post_processor.before, post_processor.after))
    return PostProcessor(before, after, post_processor.between)


def _eos_eot_and_eom(vocabulary: Vocabulary, ends: list[int]) -> dict[str, int]:
    """Assigns the end-of-generation tokens to the three keys that GGUF has for them."""
    tokens = vocabulary.tokens
    if not ends:
        warn(
            "special-token",
            vocabulary.path,
            "no end token (EOS) is named, so llama.cpp will assume one",
            "set eos_token in tokenizer_config.json",
        )
        return {}
    others = sorted(ends[1:], key=lambda index: tokens[index] in ENDS_BY_NAME)
    if left_over := [tokens[index] for index in others[2:] if tokens[index] not in ENDS_BY_NAME]:
        warn(
            "special-token",
            vocabulary.path,
            f"GGUF has keys for three end tokens, so llama.cpp will not stop at {some(left_over)}",
            "give them to it as stop strings",
        )
    keyed = sorted(others[:2], key=lambda index: (tokens[index] not in TURN_ENDS, tokens[index] == "<|eom_id|>"))
    return dict(zip(("eos", "eot", "eom"), [ends[0], *keyed], strict=False))
