"""The vocabularies of RWKV models: World, bytes, and whatever a Hugging Face tokenizer holds."""

import ast
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....formats.gguf import keys
from ....formats.metadata import Metadata
from ....formats.sources import FileSource, head
from ....formats.text import read_text
from ....quant.errors import FormatError, OptionError
from ...source import TokenizerChoice
from ...vocabulary import read_vocabulary
from ...vocabulary.checks import damaged
from ...vocabulary.settings import read_settings
from ...vocabulary.table import MAX_TOKENS, AddedToken, Vocabulary, fit, table_keys
from ...vocabulary.templates import template_keys

_WORLD_FILE, _PILE_FILE = "rwkv_vocab_v20230424.txt", "20B_tokenizer.json"
# The Pile's 50,277 tokens, which some models pad.
_PILE_SIZES = range(50_254, 50_689)
_BYTES = 256

# A Python literal between its id and its length in bytes. Some repositories have the literal alone, from id 0.
_LITERAL = r"""b?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_LINE = re.compile(rf"(\d{{1,7}}) ({_LITERAL}) (\d{{1,7}})|({_LITERAL})")
_FIRST_LINE = re.compile(rb"""(\xef\xbb\xbf)?(\d+ )?b?['"]""")

# llama.cpp matches every token in plain text, so the text of this one must never occur there.
_END_OF_TEXT = "<|rwkv_tokenizer_end_of_text|>"
_END_OF_TURN = r"\n\n"
_FIM_ENDS = {"pad": "eos", "sep": "eot"}
# The comment is how llama.cpp recognises the template when it does not run Jinja.
_CHAT_TEMPLATE = (
    "{#- rwkv-world -#}"
    "{%- for message in messages -%}"
    "{{- message['role'] | capitalize }}: {{ message['content'] | trim }}{{ '\\n\\n' }}"
    "{%- endfor -%}"
    "{%- if add_generation_prompt -%}Assistant:{%- endif -%}"
)


def read(choice: TokenizerChoice, folder: Path, size: int, config: Mapping[str, Any]) -> Metadata:
    """The `tokenizer.*` keys for an embedding of `size` rows, from the user's choice or else from `folder`."""
    path = choice.path or _beside(folder, size, config)
    world = path and _world_file(path)
    if path and not world:
        return read_vocabulary(path, size=size, config={"bos_token_id": 0, "eos_token_id": 0, **config}, pre=choice.pre)
    if choice.pre:
        raise OptionError.of(
            "option-not-applicable", "--pre-tokenizer", "llama.cpp uses none with a RWKV vocabulary", "leave it out"
        )
    if world:
        return _world_keys(world, size, config)
    return table_keys(Vocabulary(folder, "rwkv", [_escaped(bytes([byte])) for byte in range(_BYTES)]))


def _beside(folder: Path, size: int, config: Mapping[str, Any]) -> Path | None:
    """None stands for bytes. A folder of lone files may hold several models, so their sizes choose the vocabulary."""
    if config and (folder / "tokenizer.json").exists() and not _world_file(folder):
        return folder
    if size == _BYTES:
        return None
    usual = _PILE_FILE if size in _PILE_SIZES else _WORLD_FILE
    if found := (folder / usual if (folder / usual).exists() else usual == _WORLD_FILE and _world_file(folder)):
        return found
    raise FormatError.of(
        "bad-tokenizer",
        folder,
        f"a GGUF needs the vocabulary of this model's {size:,} tokens, which is probably {usual} from "
        "github.com/BlinkDL/ChatRWKV",
        "put that beside the checkpoint, or name the tokenizer with --tokenizer",
    )


def _world_file(place: Path) -> Path | None:
    candidates = [place / _WORLD_FILE, place / "vocab.txt"] if place.is_dir() else [place]
    return next(
        (
            path
            for path in filter(Path.is_file, candidates)
            if path.name == _WORLD_FILE or _FIRST_LINE.match(head(FileSource.open(path)))
        ),
        None,
    )


def _world_keys(path: Path, size: int, config: Mapping[str, Any]) -> Metadata:
    tokens, settings = _read_world(path), read_settings(path.parent, config)
    known = set(tokens)
    added = {index: token._replace(text=_escaped(token.text.encode())) for index, token in settings.added.items()}
    # Repositories also "add" tokens that the vocabulary has, at ids that the model never saw.
    added = {index: token for index, token in added.items() if index >= len(tokens) and token.text not in known}
    vocabulary = Vocabulary(path, "rwkv", tokens, added={0: AddedToken(_END_OF_TEXT, special=True)} | added)
    if 0 in settings.added and template_keys(settings):
        vocabulary.added[0] = AddedToken(_escaped(settings.added[0].text.encode()), special=True)
    fit(vocabulary, size)
    roles = {"bos": 0, "eos": 0} | ({"eot": tokens.index(_END_OF_TURN)} if _END_OF_TURN in known else {})
    ids = {keys.TOKEN_IDS[role]: index for role, index in roles.items()}
    # llama.cpp warns of an end token whose text it does not know, unless one of these keys names it too. They serve
    # only infill, which stays off without a prefix, a suffix and a middle token.
    ids |= {f"tokenizer.ggml.fim_{key}_token_id": roles[role] for key, role in _FIM_ENDS.items() if role in roles}
    return table_keys(vocabulary) | ids | {keys.TEMPLATE: _CHAT_TEMPLATE} | template_keys(settings)


def _read_world(path: Path) -> list[str]:
    """Tokens by id. The first is left empty: it ends a text, and has no bytes."""
    tokens = [""]
    for number, line in enumerate(read_text(path).rstrip("\n").split("\n"), 1):
        found = _LINE.fullmatch(line)
        token = found and _bytes_of(found[2] or found[4])
        if not (found and token) or (found[3] and int(found[3]) != len(token)):
            raise damaged(path, f"line {number} is not an id, a quoted token and its length: {line!r:.60}")
        index = int(found[1] or number - 1)
        if index or len(tokens) > 1:
            if not len(tokens) <= index < MAX_TOKENS:
                raise damaged(path, f"line {number} has the id {index}, which is out of order or range")
            tokens += [""] * (index - len(tokens)) + [_escaped(token)]
    return tokens


def _bytes_of(literal: str) -> bytes | None:
    if "\\" not in literal and not literal.startswith("b"):
        return literal[1:-1].encode()
    try:
        with warnings.catch_warnings(action="error"):  # of escapes that Python does not know
            value = ast.literal_eval(literal)
        return value if isinstance(value, bytes) else str(value).encode()
    except (SyntaxError, ValueError):
        return None


def _escaped(token: bytes) -> str:
    """llama.cpp reads a token as the inside of a Python bytes literal."""
    return repr(token)[2:-1]
