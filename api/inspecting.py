"""What a model file is, and what it holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from .analyze.memory import Memory, estimate
from .analyze.scanning import scan_of
from .analyze.statistics import Statistics, measure
from .analyze.summary import Summary, summarize
from .arguments import checked, listed, with_warnings
from .formats.containers import read_model
from .formats.gguf import shards
from .formats.gguf.unknown_types import Opaque, UnknownTypeError
from .formats.locations import StrPath, open_file
from .formats.model import Model
from .models import OpenModel, TensorInfo
from .quant.errors import GGUFSmithError, Notice, OptionError, UnsupportedError
from .quant.threads import Progress

_MAX_CONTEXT = (1 << 32) - 1


@dataclass(frozen=True)
class Inspection:
    model: OpenModel
    summary: Summary
    memory: Memory | None
    """None if no context was given."""
    tensors: tuple[TensorInfo, ...]
    """Those that were asked for."""
    statistics: dict[str, Statistics]
    unknown_type: str = ""
    """Says which tensor has a type that this version does not know, if one does. Such sizes are taken from offsets."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)


@with_warnings
@checked
def inspect_model(
    path: StrPath,
    *,
    context: int | None = None,
    tensor: str | Sequence[str] | None = None,
    stats: bool = False,
    progress: Progress | None = None,
) -> Inspection:
    """Describes a file, a URL or a Hub file. Only `stats` reads more than the header.

    `tensor` is a name, a shell pattern or several, and narrows `tensors` and `statistics`. `context` counts tokens.
    """
    if context is not None and not 0 < context <= _MAX_CONTEXT:
        cause = f"the context must be between 1 and {_MAX_CONTEXT:,} tokens, not {context}"
        raise OptionError.of("bad-option", "--context", cause)
    source = open_file(path)
    try:
        model = read_model(source)
    except UnknownTypeError:
        model = shards.read(source, keep_unknown=True)
    if context and model.format != "gguf":
        cause = "memory is estimated for GGUF only"
        raise UnsupportedError.of("option-not-applicable", model.sources[0].name, cause, "leave out --context")
    opened, names = OpenModel(model), _selected(model, tensor)
    return Inspection(
        opened,
        summarize(model),
        estimate(model, context) if context else None,
        tuple(opened.tensors[name] for name in names),
        measure({name: model.tensors[name] for name in names}, scan_of(progress, model)) if stats else {},
        next((str(found.error()) for found in model.tensors.values() if isinstance(found, Opaque)), ""),
    )


def _selected(model: Model, patterns: str | Sequence[str] | None) -> list[str]:
    if patterns is None:
        return list(model.tensors)
    each: tuple[str, ...] = listed(patterns)
    return list(dict.fromkeys(name for pattern in each for name in _matching(model, pattern)))


def _matching(model: Model, pattern: str) -> list[str]:
    if names := [pattern] if pattern in model.tensors else [n for n in model.tensors if fnmatchcase(n, pattern)]:
        return names
    cause = f"no tensor matches {pattern!r}"
    raise GGUFSmithError.of("not-found", model.sources[0].name, cause, "`--tensor *` lists them all")
