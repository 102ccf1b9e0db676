"""One module for each projector. Every module's `PROJECTORS` is found by itself, so there is no list to extend."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from ...quant.lazy import modules_of
from ..family import spellings
from ..mapping import wrappers
from ..projector import Projector


@cache
def all_projectors() -> tuple[Projector, ...]:
    return tuple(projector for module in modules_of(__name__) for projector in module.PROJECTORS)


def find_projector(config: Mapping[str, Any]) -> Projector | None:
    """Trainers may save a whole multimodal model under its text class, so the model type counts too."""
    classes = config.get("architectures")
    stated = [*(classes if isinstance(classes, list) else ()), config.get("model_type")]
    texts = spellings(stated) | ({"wrappers."} if any(map(wrappers.named, stated)) else set())
    found = [each for module in modules_of(__name__, texts) for each in module.PROJECTORS]
    return next((each for name in stated for each in found if name in each.architectures), None)
