"""tokenizer_config.json, with the older special_tokens_map.json and added_tokens.json."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...formats.text import read_object
from .checks import damaged, expect, optional
from .table import AddedToken

SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json")
ROLES = ("bos", "eos", "unk", "sep", "pad", "mask", "cls")
_SPECIAL_LISTS = ("additional_special_tokens", "extra_special_tokens")


@dataclass(frozen=True)
class TokenizerConfig:
    path: Path
    values: Mapping[str, Any]
    config: Mapping[str, Any]  # the model's
    roles: Mapping[str, str]  # "bos" -> "<s>"
    specials: frozenset[str]
    added: Mapping[int, AddedToken]

    def flag(self, name: str, default: bool) -> bool:
        return optional(self.values.get(name), default, self.path, name)

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", ""))

    @property
    def family(self) -> str:
        """The tokenizer's class, or else the model's type, spelled alike: "gpt2", "xlmroberta"."""
        name = optional(self.values.get("tokenizer_class"), "", self.path, "tokenizer_class")
        stem = name.partition("Tokenizer")[0].removeprefix("PreTrained")
        return (stem or self.model_type).lower().replace("-", "")


def read_settings(folder: Path, config: Mapping[str, Any]) -> TokenizerConfig:
    path, older_path = (folder / name for name in SETTINGS_FILES)
    values = read_object(path)
    sources = [(older_path, read_object(older_path)), (path, values)]
    # As in transformers, the older file has the last word until the newer one lists the added tokens.
    if "added_tokens_decoder" not in values:
        sources.reverse()
    roles: dict[str, str] = {}
    specials: set[str] = set()
    for source, stated in sources:
        for role in ROLES:
            if token := stated.get(f"{role}_token"):
                roles[role] = _text(token, source, f"{role}_token")
        specials.update(_listed_specials(stated, source))
    return TokenizerConfig(path, values, config, roles, frozenset(specials | {*roles.values()}), _added(values, path))


def added_token(entry: object, path: Path) -> AddedToken:
    fields = expect(entry, dict, path, "an added token")
    text = expect(fields.get("content"), str, path, "the content of an added token")

    def flag(name: str) -> bool:
        return optional(fields.get(name), False, path, f"{name} of {text!r}")

    return AddedToken(text, flag("special"), flag("normalized"), flag("lstrip") or flag("rstrip"), flag("single_word"))


def token_id(value: object, path: Path, text: str) -> int:
    index = expect(value, int, path, f"the id of {text!r}")
    if index < 0:
        raise damaged(path, f"the id of {text!r} is negative")
    return index


def _text(token: object, path: Path, what: str) -> str:
    return expect(token.get("content") if isinstance(token, dict) else token, str, path, what)


def _listed_specials(stated: Mapping[str, Any], path: Path) -> Iterator[str]:
    for name in _SPECIAL_LISTS:
        listed = stated.get(name) or []
        for token in listed.values() if isinstance(listed, dict) else expect(listed, list, path, name):
            yield _text(token, path, f"an entry of {name}")


def _added(values: Mapping[str, Any], path: Path) -> dict[int, AddedToken]:
    older_path = path.with_name("added_tokens.json")
    added = {token_id(index, older_path, text): AddedToken(text) for text, index in read_object(older_path).items()}
    for index, entry in expect(values.get("added_tokens_decoder") or {}, dict, path, "added_tokens_decoder").items():
        if not index.isdecimal():
            raise damaged(path, f"added_tokens_decoder has {index!r} for an id")
        added[int(index)] = added_token(entry, path)
    return added
