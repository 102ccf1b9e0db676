"""Where a file came from: the checkpoint that was converted (`general.source.*`), and the models before that one.

In the GGUF specification a base model is a parent, which was tuned or merged into the model that the file holds.
Converting makes no new model, so the source is not among them.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gguf

from ..formats.checkpoint import Checkpoint
from ..formats.hub_names import HubName
from ..formats.metadata import Metadata
from .lora.merging import Merged

_SOURCE, _BASE_MODEL = "general.source.", "general.base_model."
# Never HF_ENDPOINT, which names a mirror on this network.
_HUB = "https://huggingface.co"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# Trainers write the paths that they were given into the card, where a name on the Hub has one slash at most.
_PATH = re.compile(r"(?!(https?|ssh)://)([/.~]|.*\\|.*/.*/|.*\.(jsonl?|csv|parquet|txt)\Z)", re.DOTALL)
_REFERENCES = ("base_model", "base_models", "base_model_sources", "datasets", "dataset", "dataset_sources")


def source_keys(checkpoint: Checkpoint) -> Metadata:
    """None for a folder of this machine, whose name means nothing elsewhere."""
    if (origin := _origin(checkpoint)) is None:
        return {}
    keys = {"huggingface.repository": origin.repository, **_link(origin)}
    return {_SOURCE + key: text for key, text in keys.items()}


def tuned(metadata: Metadata, merged: Merged) -> Metadata:
    """The keys of a file that holds an adapter, merged or not: that is its source, and its base the one parent."""
    # PEFT's record may be a path on the machine that trained.
    name, recorded = merged.base.title, (merged.adapter.settings.base or "").partition("@")[0]
    if "/" not in name and _HUB_NAME.fullmatch(recorded) and not Path(recorded).exists():
        name = recorded
    others = {key: value for key, value in metadata.items() if not key.startswith((_SOURCE, _BASE_MODEL))}
    return others | _parent_keys(merged.base, name) | source_keys(merged.adapter)


def descended_from(metadata: Metadata, base: Checkpoint) -> Metadata:
    """The keys of a fine-tune that took parts of `base`, which is then its parent if its card names none."""
    if f"{_BASE_MODEL}count" in metadata or (origin := _origin(base)) is None:
        return metadata
    return metadata | _parent_keys(base, origin.repository)


def reference_keys(kind: str, references: Sequence[Mapping[str, object]]) -> Metadata:
    """A list of base models or of datasets, as numbered keys."""
    keys: Metadata = {"count": len(references)} if references else {}
    for number, reference in enumerate(references):
        keys |= {f"{number}.{field}": text for field, text in reference.items() if isinstance(text, str)}
    return {f"general.{kind}.{key}": value for key, value in keys.items()}


def without_paths(card: dict[str, Any]) -> dict[str, Any]:
    """A model card, less the base models and datasets that it names by a path. One into the Hub's cache is renamed."""

    def public(reference: object) -> object:
        if not (isinstance(reference, str) and _PATH.match(reference)):
            return reference
        return cached.repository if (cached := HubName.of_cached(Path(reference))) else None

    lists = {key: card[key] if isinstance(card[key], list) else [card[key]] for key in _REFERENCES if key in card}
    return card | {key: list(filter(None, map(public, references))) for key, references in lists.items()}


def _parent_keys(base: Checkpoint, name: str) -> Metadata:
    (guessed,) = gguf.Metadata.apply_metadata_heuristic(gguf.Metadata(), {"base_model": name}).base_models or [{}]
    return reference_keys(
        "base_model", [{"name": name} | guessed | (_link(origin) if (origin := _origin(base)) else {})]
    )


def _origin(checkpoint: Checkpoint) -> HubName | None:
    """A model that is given by its name on the Hub has its small files in the cache too, even if it is streamed."""
    return HubName.of_cached(checkpoint.folder.resolve())


def _link(origin: HubName) -> dict[str, str]:
    keys = {"repo_url": f"{_HUB}/{origin.repository}", "revision": origin.revision, "subfolder": origin.path}
    return {key: text for key, text in keys.items() if text}
