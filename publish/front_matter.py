"""The YAML that opens a model card. The Hub refuses a card with a value that breaks its patterns, so none does."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import yaml

from ..formats.metadata import Value
from .markdown import one_line
from .purpose import Purpose, purpose
from .record import Record

HUB = "https://huggingface.co"

_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_IDENTIFIER = re.compile(r"[a-z0-9.-]+")
_LANGUAGE = re.compile(r"[a-z]{2,3}|code|multilingual")
_WEB_ADDRESS = re.compile(r"https?://[\w.-]+[!-~]*", re.ASCII)
_FILE_NAME = re.compile(r"(\./)?(\w[\w./-]*)", re.ASCII)
_PIPELINES: dict[Purpose, str] = {
    "chat": "text-generation",
    "completion": "text-generation",
    "embedding": "feature-extraction",
    "reranking": "text-ranking",
}
# The source's own pipeline is among its tags.
_OTHER_PIPELINES = "sentence-similarity", "text-classification", "translation", "summarization"
_MEDIA_PIPELINES = "image-text-to-text", "audio-text-to-text", "automatic-speech-recognition", "any-to-any"


class Origin(NamedTuple):
    """Each is empty if the file does not say."""

    repository: str
    revision: str
    licence: str
    licence_address: str


def origin(metadata: Mapping[str, Value]) -> Origin:
    repository = _matching(_REPOSITORY, metadata, "source.huggingface.repository")
    revision = _matching(_FILE_NAME, metadata, "source.revision")
    address = _matching(_WEB_ADDRESS, metadata, "license.link")
    if repository and (file := _matching(_FILE_NAME, metadata, "license.link")):  # which is not in the release
        address = f"{HUB}/{repository}/blob/{revision or 'main'}/{file.removeprefix('./')}"
    return Origin(repository, revision, _stated(metadata, "license.name") or _stated(metadata, "license"), address)


def front_matter(record: Record, metadata: Mapping[str, Value]) -> str:
    source, tags = origin(metadata), _listed(metadata, "tags")
    pipelines = (*_MEDIA_PIPELINES * bool(record.of("projector")), *_OTHER_PIPELINES)
    pipeline = next((tag for tag in tags if tag in pipelines), _PIPELINES.get(purpose(metadata)))
    own_tags = ["gguf", "ggufsmith", *["imatrix"] * bool(record.making.importance)]
    fields = {
        "base_model": source.repository,
        "base_model_relation": source.repository and "quantized",
        **_licence(metadata, source),
        "language": [language for language in _listed(metadata, "languages") if _LANGUAGE.fullmatch(language)],
        "pipeline_tag": pipeline,
        "quantized_by": _stated(metadata, "quantized_by"),
        "tags": [tag for tag in dict.fromkeys([*own_tags, *tags]) if tag not in (pipeline, *_MEDIA_PIPELINES)],
    }
    stated = {name: value for name, value in fields.items() if value}
    return f"---\n{yaml.safe_dump(stated, sort_keys=False, allow_unicode=True, width=1 << 16)}---"


def _licence(metadata: Mapping[str, Value], source: Origin) -> dict[str, object]:
    """One that is given in words becomes `other`, with a name made of those words."""
    stated = _stated(metadata, "license").lower().split(",")
    is_named = all(map(_IDENTIFIER.fullmatch, stated))
    licences = stated if is_named else ["other"] * bool(source.licence)
    has_name = not is_named or _stated(metadata, "license.name")
    return {
        "license": licences[0] if len(licences) == 1 else licences,
        "license_name": has_name and "-".join(_IDENTIFIER.findall(source.licence.lower())),
        "license_link": source.licence_address,
    }


def _stated(metadata: Mapping[str, Value], key: str) -> str:
    return one_line(metadata.get(f"general.{key}", ""))


def _matching(pattern: re.Pattern[str], metadata: Mapping[str, Value], key: str) -> str:
    return stated if pattern.fullmatch(stated := str(metadata.get(f"general.{key}", ""))) else ""


def _listed(metadata: Mapping[str, Value], key: str) -> list[str]:
    return list(filter(None, map(one_line, items))) if isinstance(items := metadata.get(f"general.{key}"), list) else []
