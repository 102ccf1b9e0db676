"""From the scores of single tokens to the figures that `eval` reports."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..quant.errors import Notice


class Scores(NamedTuple):
    """One value for each scored token. Logarithms are natural."""

    divergence: NDArray[np.float64]
    nll: NDArray[np.float64]
    """The negative log-likelihood of the token that follows."""
    base_nll: NDArray[np.float64]
    agreement: NDArray[np.float64]


@dataclass(frozen=True)
class Evaluation:
    """Each `_error` is one standard error, with tokens taken as independent, as llama-perplexity takes them."""

    tokens: int
    kld: float
    """The mean KL divergence from the base model's predictions, in nats."""
    kld_error: float
    kld_99: float
    """The divergence that 1% of tokens exceed."""
    kld_99_error: float
    kld_max: float
    top1: float
    """The share of tokens at which both models rank the same token first."""
    top1_error: float
    perplexity: float
    perplexity_error: float
    base_perplexity: float
    base_perplexity_error: float
    warnings: tuple[Notice, ...] = field(default=(), compare=False)


def summarise(scores: Scores) -> Evaluation:
    return Evaluation(
        len(scores.divergence),
        *_mean(scores.divergence),
        *_quantile(scores.divergence, 0.99),
        float(scores.divergence.max()),
        *_mean(scores.agreement),
        *_perplexity(scores.nll),
        *_perplexity(scores.base_nll),
    )


def _mean(values: NDArray[np.float64]) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))


def _quantile(values: NDArray[np.float64], share: float) -> tuple[float, float]:
    # The share of a sample that lies below the true quantile is binomial.
    spread = math.sqrt(share * (1 - share) / len(values))
    low, middle, high = np.quantile(values, [share - spread, share, min(share + spread, 1)])
    return float(middle), float(high - low) / 2


def _perplexity(nlls: NDArray[np.float64]) -> tuple[float, float]:
    mean, error = _mean(nlls)
    perplexity = math.exp(mean) if mean < 709 else math.inf
    return perplexity, perplexity * error
