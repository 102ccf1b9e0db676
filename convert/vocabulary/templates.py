"""Chat templates, wherever a checkpoint keeps them."""

import re
from pathlib import Path

from ...formats.gguf import keys
from ...formats.metadata import Value
from ...formats.text import read_text
from .checks import expect
from .settings import Settings, read_object

DEFAULT_FILE = "chat_template.jinja"
NAMED_FOLDER = "additional_chat_templates"


def template_keys(settings: Settings) -> dict[str, Value]:
    templates = {safe_name(name): text for name, text in _find(settings).items() if text}
    metadata: dict[str, Value] = {}
    if "default" in templates:
        metadata[keys.TEMPLATE] = templates.pop("default")
    if templates:
        metadata[keys.TEMPLATE_NAMES] = list(templates)
    return metadata | {f"{keys.TEMPLATE}.{name}": text for name, text in templates.items()}


def safe_name(name: str) -> str:
    """A template's name becomes part of a key, and of a file name."""
    return re.sub("[^A-Za-z0-9]", "_", name)


def _find(settings: Settings) -> dict[str, str]:
    """The first of the three places that has any, in the order in which transformers looks."""
    folder = settings.path.parent
    files = {path.stem: path for path in sorted((folder / NAMED_FOLDER).glob("*.jinja"))}
    if (folder / DEFAULT_FILE).exists():
        files["default"] = folder / DEFAULT_FILE
    if files:
        return {name: read_text(path) for name, path in files.items()}
    if stated := settings.values.get("chat_template"):
        return _named(stated, settings.path)
    path = folder / "chat_template.json"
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
