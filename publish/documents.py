"""Writes the small files of a release. A card or a Modelfile that its owner has edited is left as it is."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from ..formats.metadata import Value
from ..formats.output import write_whole
from ..quant.errors import warn
from .card import card
from .ledger import Ledger
from .manifest import MANIFEST, SUMS, manifest, sha256_of, sums
from .modelfile import MODELFILE, hub_settings, modelfile
from .ollama.settings import settings
from .purpose import NOT_IN_OLLAMA, purpose
from .record import Record, ReleasedFile

_NEVER_EDITED = SUMS, MANIFEST


def documents(record: Record, metadata: Mapping[str, Value]) -> dict[str, bytes]:
    ollama = settings(metadata)
    texts = card(record, metadata, ollama) | {SUMS: sums(record), MANIFEST: manifest(record)}
    if record.of("model") and purpose(metadata) not in NOT_IN_OLLAMA:
        texts[MODELFILE] = modelfile(record, metadata, ollama)
        texts |= hub_settings(ollama) if record.repository else {}
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def write_documents(contents: Mapping[str, bytes], ledger: Ledger) -> list[ReleasedFile]:
    """Gives the documents as they then stand in the folder."""
    for name in ledger.documents.keys() - contents.keys():
        if (path := ledger.folder / name).is_file() and sha256_of(path) == ledger.documents.pop(name):
            path.unlink()
    for name, content in contents.items():
        _write(name, content, ledger)
    ledger.save()
    return [as_it_stands(ledger.folder / name) for name in contents]


def as_it_stands(path: Path) -> ReleasedFile:
    return ReleasedFile(path.name, path.stat().st_size, sha256_of(path))


def _write(name: str, content: bytes, ledger: Ledger) -> None:
    path, digest = ledger.folder / name, hashlib.sha256(content).hexdigest()
    present, last = sha256_of(path) if path.is_file() else None, ledger.documents.get(name)
    if name in _NEVER_EDITED or present in (None, last, digest):
        if present != digest:
            write_whole(path, content)
        ledger.documents[name] = digest
    elif digest != last:
        write_whole(beside := path.with_name(f"{name}.new"), content)
        cause = f"it was edited or is not ggufsmith's, so it is kept, and the up-to-date one is {beside.name}"
        warn("output-kept", path, cause, f"carry over what has changed, or delete {name} and run this again")
