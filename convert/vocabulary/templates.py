"""Chat templates, wherever a checkpoint keeps them."""

import re
from collections.abc import Mapping
from pathlib import Path

from ...architectures.tokenizers.chat_templates import template_fault
from ...architectures.tokenizers.end_tokens import missed_ends
from ...formats.gguf import keys
from ...formats.metadata import Value
from ...formats.text import read_object, read_text, refuse_placeholder
from ...quant.errors import warn
from .checks import expect
from .settings import TokenizerConfig

DEFAULT_FILE = "chat_template.jinja"
NAMED_FOLDER = "additional_chat_templates"


def template_keys(settings: TokenizerConfig) -> dict[str, Value]:
    templates = {safe_name(name): text for name, text in _find(settings).items() if text}
    metadata: dict[str, Value] = {}
    if "default" in templates:
        metadata[keys.TEMPLATE] = templates.pop("default")
    if templates:
        metadata[keys.TEMPLATE_NAMES] = list(templates)
    return metadata | {f"{keys.TEMPLATE}.{name}": text for name, text in templates.items()}


def report_templates(metadata: Mapping[str, Value], folder: Path) -> None:
    for key, text in keys.templates(metadata):
        if fault := template_fault(key, text):
            warn(
                "chat-template",
                folder,
                f"{key} is written as found, but {fault}",
                f"to replace it, run `ggufsmith edit FILE --set-file {key}={DEFAULT_FILE}`",
            )
    for missed in missed_ends(metadata):
        warn(
            "chat-template",
            folder,
            f"the chat template {missed.cause}",
            f"run `ggufsmith edit FILE --set {missed.setting}`",
        )


def safe_name(name: str) -> str:
    """A template's name becomes part of a key, and of a file name."""
    return re.sub("[^A-Za-z0-9]", "_", name)


def _find(settings: TokenizerConfig) -> dict[str, str]:
    """The .jinja files come before tokenizer_config.json, as in transformers. An empty one is passed over."""
    folder = settings.path.parent
    files = {path.stem: path for path in sorted((folder / NAMED_FOLDER).glob("*.jinja"))}
    if (folder / DEFAULT_FILE).exists():
        files["default"] = folder / DEFAULT_FILE
    texts = {name: read_text(path) for name, path in files.items()}
    found = {name: text for name, text in texts.items() if text.strip()}
    for name, text in found.items():
        refuse_placeholder(files[name], text[:64].encode())
    if files and found == texts:
        return found
    stated = _stated(settings)
    for name in sorted(texts.keys() - found.keys()):
        outcome = "the one in the tokenizer's JSON files is used" if stated.get(name) else "the GGUF will lack this one"
        warn(
            "chat-template",
            files[name],
            f"the chat template is empty, so {outcome}",
            "download or write the file again",
        )
    return stated if not found else {name: found.get(name) or stated.get(name, "") for name in files}


def _stated(settings: TokenizerConfig) -> dict[str, str]:
    if stated := settings.values.get("chat_template"):
        return _named(stated, settings.path)
    path = settings.path.with_name("chat_template.json")
    return _named(read_object(path).get("chat_template") or {}, path)


def _named(stated: object, path: Path) -> dict[str, str]:
    if isinstance(stated, list):
        entries = [expect(entry, dict, path, "an entry of chat_template") for entry in stated]
        pairs = [(entry.get("name"), entry.get("template")) for entry in entries]
    else:
        pairs = list(stated.items()) if isinstance(stated, dict) else [("default", stated)]
    return {
        expect(name, str, path, "the name of a chat template"): expect(text, str, path, "a chat template")
        for name, text in pairs
    }
