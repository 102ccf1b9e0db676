"""One module for each projector. Every module's `PROJECTORS` is found by itself, so there is no list to extend."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

from ..projector import Projector


@cache
def all_projectors() -> tuple[Projector, ...]:
    modules = (importlib.import_module(f".{module.name}", __name__) for module in pkgutil.iter_modules(__path__))
    return tuple(projector for module in modules for projector in module.PROJECTORS)


def find_projector(config: Mapping[str, Any]) -> Projector | None:
    """Trainers may save a whole multimodal model under its text class, so the model type counts too."""
    classes = config.get("architectures")
    stated = [*(classes if isinstance(classes, list) else ()), config.get("model_type")]
    return next((each for name in stated for each in all_projectors() if name in each.architectures), None)
