"""Will a file load, and is it sane? Each module here yields the findings about one side of it."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from ...architectures.architecture import LLAMA_CPP_BUILD
from ...architectures.records import architecture_of, kind_of
from ...formats.model import Model
from ..scanning import Scan
from . import companions, container, metadata, ollama, projector, shapes, tensors, values, vocabulary
from .findings import Finding

Check: TypeAlias = Callable[[Model], Iterator[Finding]]

_FOR_ALL_GGUF: tuple[Check, ...] = (container.check, container.check_text, metadata.check_types)
_BY_KIND: dict[str, tuple[Check, ...]] = {
    "model": (ollama.check, metadata.check_sizes, tensors.check, shapes.check, vocabulary.check),
    "vocabulary": (vocabulary.check,),
    "adapter": (companions.check_adapter,),
    "imatrix": (companions.check_imatrix,),
    "projector": (tensors.check_numbering, projector.check),
    "control vector": (),
}


def check_header(model: Model) -> list[Finding]:
    """What holds wherever the tensors lie, and so also of a model that is yet to be written."""
    # The other formats have one architecture each, and their readers hold a file to it.
    checks = (*_FOR_ALL_GGUF, *_BY_KIND[kind_of(model)]) if model.format == "gguf" else ()
    return [finding for check in checks for finding in check(model)]


def check_all(model: Model, scan: Scan | None) -> list[Finding]:
    """Errors first. Without a `scan`, no value is read."""
    packing = container.check_packing(model) if model.format == "gguf" else ()
    weights = values.check(model, scan) if scan else ()
    return sorted([*check_header(model), *packing, *weights], key=lambda finding: finding.severity)


def unverified(model: Model) -> str:
    """Why these checks cannot tell whether llama.cpp loads the file, or nothing if they can."""
    kind = kind_of(model) if model.format == "gguf" else None
    if kind == "projector":
        return "ggufsmith has no record of the tensors that each type of projector needs"
    if kind != "model":
        return ""
    architecture = architecture_of(model)
    if not architecture.is_for_llama_cpp:
        return f"llama.cpp {LLAMA_CPP_BUILD} does not know its architecture"
    if architecture.is_partial:
        return f"ggufsmith has no record of the keys and tensors that {architecture.name} needs"
    return "" if architecture.shapes else f"ggufsmith has no record of the shapes that {architecture.name} needs"
