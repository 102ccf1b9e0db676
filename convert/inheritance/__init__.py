"""What a fine-tune lost of its base model: the towers, the MTP layers or the tokenizer.

Trainers save what they loaded, so these are often missing. Each is taken from `--base`, and only if it is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.checkpoint import Checkpoint
from ...formats.locations import StrPath
from ...formats.sources import ByteSource
from ...formats.tensors import Tensor
from ...quant.errors import FormatError, OptionError, ignoring_warnings, note, warn
from ..decoding.checkpoint import DecodedCheckpoint
from ..families import stated_classes
from ..family import Family
from ..mapping.images import find_settings
from ..source import Source
from ..unknown_classes import as_family
from ..vocabulary.places import Places
from .fit import TextModel, require_fit
from .towers import is_text_only, nested_name, whole_config
from .weights import Excerpt, Part, mtp_parts, tower_parts


def inherit(checkpoint: Checkpoint, source: Source) -> tuple[Checkpoint, Source, Path]:
    """The fine-tune with what it lacks taken from `source.base`, the source to convert it by, and the base's folder."""
    base = _open_base(source.base or "")
    if source.family is not None:
        if stated_classes(base) == stated_classes(checkpoint):
            with ignoring_warnings():
                base = as_family(base, source.family)
        checkpoint, source = as_family(checkpoint, source.family), replace(source, family=None)
    ours, theirs = TextModel.of(checkpoint), TextModel.of(base)
    places = _find_tokenizer(source.tokenizer.path, checkpoint.folder, base.folder)
    require_fit(ours, theirs, places)

    config, files, parts = whole_config(ours, theirs), [], []
    if "text" in source.components:
        files += _tokenizer_parts(places, base.folder) if places and base.folder != checkpoint.folder else []
        parts += mtp_parts(ours, theirs, is_requested=source.mtp)
    if "projector" in source.components:
        is_taken = find_settings([base.folder]) and not find_settings([checkpoint.folder])
        files += ["the processor's settings"] if is_taken else []
        parts += tower_parts(config)
    if config != checkpoint.config:
        files.append("the multimodal config")
    if places and not isinstance(ours.family, Family) and places.main.parent == base.folder:
        source = replace(source, tokenizer=replace(source.tokenizer, path=base.folder))  # Whisper has no fallbacks
    lacking = _Lacking(config, files, parts)
    whole = Inherited(checkpoint.repository, checkpoint.weights_file, own=checkpoint, base=base, lacking=lacking)
    return whole, source, base.folder


def _open_base(location: StrPath) -> Checkpoint:
    """It is streamed, so that no weight is downloaded but those that are taken."""
    if Source(location).is_model_file():
        cause, remedy = f"{location} is a GGUF", "give the checkpoint; `edit --from` takes a GGUF's chat template"
        raise OptionError.of("option-not-applicable", "--base", cause, remedy)
    return DecodedCheckpoint.open(location, stream=True)


def _find_tokenizer(chosen: Path | None, own: Path, base: Path) -> Places | None:
    if chosen:
        return Places.find(Places.find(chosen).main, [own, base])
    try:
        return Places.find(own, [base])
    except FormatError:  # a projector needs none, and the text model will ask for one
        return None


def _tokenizer_parts(places: Places, base: Path) -> list[str]:
    found = {
        "the tokenizer": places.main.parent,
        "the tokenizer's settings": None if places.main.parent == base else places.settings,
        "the chat template": places.templates,
        places.generation.name: places.generation.parent,
    }
    return [title for title, folder in found.items() if folder == base]


class _Lacking(NamedTuple):
    config: dict[str, Any]
    """The fine-tune's, completed."""
    files: Sequence[str]
    """What is taken from the base's small files."""
    parts: Sequence[Part]
    """The weights that it may lack."""


@dataclass(frozen=True)
class Inherited(Checkpoint):
    own: Checkpoint = field(kw_only=True)
    base: Checkpoint = field(kw_only=True)
    lacking: _Lacking = field(kw_only=True, compare=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.lacking.config

    @property
    def fallbacks(self) -> tuple[Path, ...]:
        return self.own.folder, self.base.folder

    @cached_property
    def sources(self) -> tuple[ByteSource, ...]:
        return *self.own.sources, *(self._excerpt.sources if self._taken else ())

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        own = self.own.tensors
        if is_text_only(self.own.config, self.base.config):
            towers = [part.pattern for part in tower_parts(self.config)]
            own = {n if any(each.match(n) for each in towers) else nested_name(n): t for n, t in own.items()}
        self._report()
        return own | self._taken

    @cached_property
    def _excerpt(self) -> Excerpt:
        parts = [part for part in self.lacking.parts if not any(map(part.pattern.match, self.own.tensors))]
        return Excerpt(self.base.repository, self.base.weights_file, parts=parts)

    @cached_property
    def _taken(self) -> dict[str, Tensor]:
        if not (excerpt := self._excerpt).parts:
            return {}
        try:
            if not excerpt.filenames:
                return {}
        except FormatError as error:
            titles = ", ".join(part.title for part in excerpt.parts)
            notice = error.notice
            warn("left-out", notice.subject, f"{titles} cannot be looked for here: {notice.cause}", notice.remedy)
            return {}
        # Towers are often plain floats in a quantized base, and that is no fault.
        with ignoring_warnings():
            return {name: tensor for name, tensor in excerpt.tensors.items() if excerpt.holds(name)}

    def _report(self) -> None:
        parts = [part.title for part in self._excerpt.parts if any(map(part.pattern.match, self._taken))]
        if taken := [*self.lacking.files, *parts]:
            cause = f"what it lacks is taken from {self.base.repository.name}: {', '.join(taken)}"
            note("not-found", self.repository.name, cause)
        else:
            cause = f"{self.repository.name} lacks nothing that {self.base.repository.name} has and that is written"
            warn("option-ignored", "--base", cause, "a tower is written with --mmproj, and some MTP layers with --mtp")
