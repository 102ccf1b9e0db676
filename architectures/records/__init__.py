"""One record for each architecture. Every module here has a tuple of them, `RECORDS`, and is found by being here.

A record's name must stand in its module as a literal, in double quotes: `find` imports no module that lacks it, so that
start-up does not grow with the number of records.
"""

from functools import lru_cache

from ...formats.gguf import keys
from ...formats.model import Model
from ...quant.lazy import modules_of
from ..architecture import Architecture, Runtime
from ..hparams import HParams


@lru_cache
def find(name: str) -> Architecture:
    """The record for a general.architecture. A name that has none gets a partial record with the defaults."""
    modules = modules_of(__name__, [f'"{name}"'] if name else [])
    found = (record for module in modules for record in module.RECORDS if record.name == name)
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
    return [record for module in modules_of(__name__) for record in module.RECORDS]
