"""Which of a release's files to take."""

from collections.abc import Iterator, Sequence
from itertools import count

from .ladder import loss_of
from .record import Artifact

_USUAL_TYPE, _USUAL_BITS = "Q4_K_M", 4.85
_LEAST_MEMORY = 250_000_000


def default_model(models: Sequence[Artifact]) -> Artifact:
    """Q4_K_M or the nearest to it. A whole file comes before shards, which fewer programs take."""

    def distance(model: Artifact) -> tuple[bool, bool, float]:
        return len(model.files) > 1, model.type != _USUAL_TYPE, abs((model.bits_per_weight or 0) - _USUAL_BITS)

    return min(models, key=distance)


def best_for_memory(models: Sequence[Artifact], *, beside: int = 0) -> dict[int, Artifact]:
    """By each usual amount of memory at which the choice changes. `beside` is what the projector takes of it."""
    needs = [(model.memory + beside, model) for model in models if model.memory is not None]
    is_measured = all(loss_of(model) is not None for _, model in needs)
    choices: dict[int, Artifact] = {}
    amounts = _usual_amounts()
    while needs:
        amount = next(amounts)
        if fitting := [model for need, model in needs if need <= amount]:
            best = min(fitting, key=lambda model: (loss_of(model) or 0) if is_measured else -model.size)
            if best not in choices.values():
                choices[amount] = best
        if len(fitting) == len(needs):
            break
    return choices


def _usual_amounts() -> Iterator[int]:
    """250 and 500 MB; then 1, 1.5, 2, 3, 4, 6, 8 and 12 GB, and so on."""
    yield from (_LEAST_MEMORY, 2 * _LEAST_MEMORY)
    for power in count():
        yield from (10**9 << power, 15 * 10**8 << power)
