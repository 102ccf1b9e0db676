"""One record for each architecture. Every module here has a tuple of them, `RECORDS`, and is found by being here.

A record's name must stand in its module as a literal, in double quotes: `find` imports no module that lacks it, so that
start-up does not grow with the number of records.
"""

import pkgutil
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from ...formats.gguf import keys
from ...formats.model import Model
from ..architecture import Architecture, Runtime
from ..hparams import HParams


@lru_cache
def find(name: str) -> Architecture:
    """The record for a general.architecture. A name that has none gets a partial record with the defaults."""
    modules = (module.name for module in pkgutil.iter_modules(__path__) if name and _may_hold(module.name, name))
    found = (record for module in modules for record in _records_in(module) if record.name == name)
    return next(found, None) or Architecture(name, runtime=Runtime.OTHER)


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


def all_records() -> list[Architecture]:
    return [record for module in pkgutil.iter_modules(__path__) for record in _records_in(module.name)]


def _records_in(module: str) -> tuple[Architecture, ...]:
    records: tuple[Architecture, ...] = import_module(f"{__name__}.{module}").RECORDS
    return records


def _may_hold(module: str, name: str) -> bool:
    try:
        return f'"{name}"' in Path(__file__).with_name(f"{module}.py").read_text("utf-8")
    except OSError:  # installed without its source
        return True
