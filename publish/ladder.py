"""The types that a release has by default, and the rungs of a ladder that are not worth a download."""

from collections.abc import Sequence
from itertools import pairwise

from ..quant.errors import note
from .record import Artifact

LADDER = "IQ3_M", "Q3_K_M", "IQ4_XS", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"
# Files that differ by less than this share are of one size to anyone who chooses between them.
_SAME_SIZE = 0.01


def point_out_needless_rungs(models: Sequence[Artifact]) -> None:
    """`models` go from small to large."""
    for smaller, larger in pairwise(models):
        losses = loss_of(smaller), loss_of(larger)
        is_same_size = larger.size - smaller.size < _SAME_SIZE * larger.size
        if losses[0] is not None and losses[1] is not None and losses[1] >= losses[0]:
            _note(
                larger, f"it is no smaller than {smaller.type} and no better ({losses[1]:.3g} against {losses[0]:.3g})"
            )
        elif is_same_size:
            _note(smaller, f"it is less than {_SAME_SIZE:.0%} smaller than {larger.type}")


def loss_of(model: Artifact) -> float | None:
    """The KL divergence; or for an encoder, how far its embeddings or scores are from the source's."""
    if (found := model.evaluation) is None:
        return None
    if found.retrieval is None:
        return found.kld
    return found.retrieval.score_difference if found.retrieval.cosine is None else 1 - found.retrieval.cosine


def _note(model: Artifact, cause: str) -> None:
    note("needless-type", model.name, cause, "to drop it, delete the file and name the other types with -t")
