"""Models that are a known family under another class name: `--as FAMILY`, and the search that suggests it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from ..formats.checkpoint import Checkpoint
from ..formats.locations import Folder
from ..quant.errors import GGUFSmithError, OptionError, ignoring_warnings, warn
from .decoding.checkpoint import DecodedCheckpoint
from .families import all_families, classes_of, family_names, stated_classes
from .family import Converter, Family, text_config
from .mapping.config import TextConfig
from .mapping.encoder import EncoderConfig
from .mapping.rules import apply_rules

_VERIFY = "check the result with `ggufsmith verify FILE --base SOURCE`"
_TASK = re.compile(r"(For[A-Z]\w*|LMHeadModel|Model)$")
# Trying a family's rules on 100,000 tensors takes a while, so only those that know most of the config are tried.
_EXTRA_UNKNOWN_KEYS = 2


@dataclass(frozen=True)
class _Relabelled(DecodedCheckpoint):
    """Its config names another class, so that all that reads it, calibration too, takes it for that family."""

    changes: Mapping[str, Any] = field(kw_only=True)

    @cached_property
    def config(self) -> dict[str, Any]:
        return Checkpoint(self.repository).config | dict(self.changes)


def as_family(checkpoint: Checkpoint, name: str) -> Checkpoint:
    """`name` is a family's, or one of its model types or classes, in any case and with any punctuation."""
    family = _named(name)
    stated = stated_classes(checkpoint)[0]
    if isinstance(family, Family) and family.selected_by and checkpoint.config.get(family.selected_by) is not True:
        cause = f"{family.name} has {family.selected_by} set in its config, and this model has not"
        raise OptionError.of("option-not-applicable", "--as", cause)
    named_class = next((each for each in classes_of(family) if _folded(each) == _folded(name)), None)
    if stated in family.architectures and named_class in (None, stated):
        return checkpoint
    cause = f"converting {stated!r:.200} as {family.name}; whatever its own code does differently is lost"
    warn("runtime-differs", "--as", cause, _VERIFY)
    changes = _labels(checkpoint.config, family, named_class or _class_like(checkpoint, family))
    return _Relabelled(checkpoint.repository, checkpoint.weights_file, changes=changes)


def advice(checkpoint: Checkpoint) -> str:
    """What to try with a checkpoint of an unknown class. It reads the headers of the weights, and downloads none."""
    with ignoring_warnings():
        try:
            fit = _best_fit(_streamed(checkpoint))
        except (GGUFSmithError, OSError):
            return ""
    if fit is None:
        return ""
    but = f" (but for {', '.join(map(repr, fit.unknown_keys)):.200})" if fit.unknown_keys else ""
    return f"its tensors and config{but} fit {fit.family.name}, so try `--as {_option(fit.family)}`, and {_VERIFY}"


def _streamed(checkpoint: Checkpoint) -> Checkpoint:
    if isinstance(checkpoint.repository, Folder):
        return checkpoint
    from ..formats.hub import HubRepository  # slow to import

    return replace(checkpoint, repository=replace(cast(HubRepository, checkpoint.repository), stream=True))


def _named(name: str) -> Converter:
    for family in all_families():
        if _folded(name) in map(_folded, (family.name, *family.architectures)):
            return family
    raise OptionError.of("bad-option", "--as", f"unknown family {name!r:.80}", f"choose from {family_names()}")


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _option(family: Converter) -> str:
    """Its name, in a form that needs no quotes."""
    return family.name.lower().replace(" ", "-")


def _class_like(checkpoint: Checkpoint, family: Converter) -> str:
    """The family's class for the same task, since that decides whether there is an output head."""
    classes = classes_of(family)
    task = _TASK.search(str(stated_classes(checkpoint)[0]))
    if checkpoint.config.get("vision_config") and not (task and task[0] == "Model"):
        classes = tuple(name for name in classes if name.endswith("ForConditionalGeneration")) or classes
    return next((name for name in classes if task and name.endswith(task[0])), classes[0])


def _labels(config: Mapping[str, Any], family: Converter, class_name: str) -> dict[str, Any]:
    """The entries of a config that say which model it describes."""
    own_type = {"model_type": family.architectures[0]}
    if not isinstance(nested := config.get("text_config"), dict):
        return {"architectures": [class_name]} | own_type
    # A wrapper's text model has its own defaults, if it is of a type that is known.
    is_known = any(nested.get("model_type") in each.architectures for each in all_families())
    return {"architectures": [class_name], "text_config": nested if is_known else nested | own_type}


class _Candidate(NamedTuple):
    family: Family[Any]
    config: TextConfig
    unknown_keys: list[str]
    defaults_taken: int


def _best_fit(checkpoint: Checkpoint) -> _Candidate | None:
    """Of the families that take every tensor, the one that ignores the fewest settings, and then assumes the fewest."""
    found = (_candidate(checkpoint, family) for family in all_families() if isinstance(family, Family))
    model_type = text_config(checkpoint.config).get("model_type")
    ranked = sorted(
        filter(None, found),
        key=lambda each: (len(each.unknown_keys), model_type not in each.family.architectures, each.defaults_taken),
    )
    for each in ranked:
        if len(each.unknown_keys) > len(ranked[0].unknown_keys) + _EXTRA_UNKNOWN_KEYS:
            break
        tensors = checkpoint.tensors
        with suppress(GGUFSmithError):
            apply_rules(each.family.rules(each.config), tensors)
            return each
    return None


def _candidate(checkpoint: Checkpoint, family: Family[Any]) -> _Candidate | None:
    """None if the family refuses the config."""
    if issubclass(family.config, EncoderConfig) and not str(stated_classes(checkpoint)[0]).endswith("ForMaskedLM"):
        return None  # an encoder may have the very tensors of a decoder
    class_name = _class_like(checkpoint, family)
    raw = text_config(checkpoint.config | _labels(checkpoint.config, family, class_name))
    try:
        config = family.read_config(raw)
        family.metadata(config)
        unknown = list(config.unknown_keys(raw))
    except GGUFSmithError:
        return None
    return _Candidate(family, config, unknown, sum(each.name not in raw for each in fields(config)))
