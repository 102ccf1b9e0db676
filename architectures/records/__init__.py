"""One record for each architecture. Every module here has a tuple of them, `RECORDS`, and is found by being here.

Name a module as its architectures' names begin, where you can: those that match best are read first, and the rest only
if none of them has the record.
"""

import pkgutil
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from os.path import commonprefix

from ...formats.gguf import keys
from ...formats.model import Model
from ..architecture import Architecture, Runtime
from ..hparams import HParams


@lru_cache
def find(name: str) -> Architecture:
    """The record for a general.architecture. A name that has none gets a partial record with the defaults."""
    recorded = (record for record in all_records(first=name) if record.name == name) if name else iter(())
    return next(recorded, None) or Architecture(name, runtime=Runtime.OTHER)


def architecture_of(model: Model) -> Architecture:
    name = model.metadata.get("general.architecture")
    return find(name if isinstance(name, str) else "")


def hparams_of(model: Model) -> HParams:
    return HParams(model, architecture_of(model))


def kind_of(model: Model) -> str:
    """One of model, vocabulary, adapter, imatrix, projector and control vector."""
    if (stated := str(model.metadata.get("general.type"))) in ("adapter", "imatrix"):
        return stated
    kind = architecture_of(model).kind
    return "vocabulary" if kind == "model" and keys.TOKENS in model.metadata and not model.tensors else kind


def all_records(first: str = "") -> Iterator[Architecture]:
    """Reads each module only when it is reached, from the one whose name is most like `first`."""
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    for module in sorted(modules, key=lambda module: -len(commonprefix([module, first]))):  # noqa: RUF071
        yield from import_module(f"{__name__}.{module}").RECORDS
