"""Will a file load, and is it sane? Each module here yields the findings about one side of it."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from ...formats.model import Model
from ..scanning import Scan
from ..summary import kind_of
from . import companions, container, metadata, shapes, tensors, values, vocabulary
from .findings import Finding

Check: TypeAlias = Callable[[Model], Iterator[Finding]]

_FOR_ALL_GGUF: tuple[Check, ...] = (container.check, metadata.check_types)
_BY_KIND: dict[str, tuple[Check, ...]] = {
    "model": (metadata.check_sizes, tensors.check, shapes.check, vocabulary.check),
    "vocabulary": (vocabulary.check,),
    "adapter": (companions.check_adapter,),
    "imatrix": (companions.check_imatrix,),
    "projector": (tensors.check_numbering,),
    "control vector": (),
}


def check_header(model: Model) -> list[Finding]:
    """What holds wherever the tensors lie, and so also of a model that is yet to be written."""
    # The other formats have one architecture each, and their readers hold a file to it.
    checks = (*_FOR_ALL_GGUF, *_BY_KIND[kind_of(model)]) if model.format == "gguf" else ()
    return [finding for check in checks for finding in check(model)]


def check_all(model: Model, scan: Scan) -> list[Finding]:
    """Errors first."""
    packing = container.check_packing(model) if model.format == "gguf" else ()
    return sorted([*check_header(model), *packing, *values.check(model, scan)], key=lambda finding: finding.severity)
