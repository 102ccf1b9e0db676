"""From the scores of single tokens, or of queries and documents, to the figures that `eval` reports."""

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
class Retrieval:
    """How near an embedder or a reranker is to its base model. Each `_error` is one standard error."""

    queries: int
    documents: int
    """How many each query ranks."""
    rank_agreement: float
    """The share of pairs of documents that both models put in the same order. Chance gives a half."""
    rank_agreement_error: float
    cosine: float | None = None
    """Of an embedder: the mean cosine similarity between the two models' embeddings of a text."""
    cosine_error: float | None = None
    cosine_min: float | None = None
    score_difference: float | None = None
    """Of a reranker: the mean absolute difference between the two models' scores, as logits."""
    score_difference_error: float | None = None


@dataclass(frozen=True)
class Evaluation:
    """Each `_error` is one standard error, with tokens taken as independent, as llama-perplexity takes them.

    An encoder predicts no tokens, so it has 0 `tokens`, and NaN for all but `retrieval`.
    """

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
    retrieval: Retrieval | None = None
    """For an embedder or a reranker."""


NO_PREDICTIONS = Evaluation(0, *(math.nan,) * 11)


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


def summarise_embeddings(own: NDArray[np.float64], base: NDArray[np.float64], queries: int) -> Retrieval:
    """The first rows are those of the queries, and the rest those of the documents."""
    own, base = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(min=1e-30) for each in (own, base))
    cosines = (own * base).sum(1)
    ranks = _rank_agreement(*(each[:queries] @ each[queries:].T for each in (own, base)))
    return Retrieval(queries, len(own) - queries, *ranks, *_mean(cosines), float(cosines.min()))


def summarise_rankings(own: NDArray[np.float64], base: NDArray[np.float64]) -> Retrieval:
    """Each is a reranker's scores, as (queries, documents)."""
    difference, error = _mean(abs(own - base).mean(1))
    ranks = _rank_agreement(own, base)
    return Retrieval(len(own), own.shape[1], *ranks, score_difference=difference, score_difference_error=error)


def _rank_agreement(own: NDArray[np.float64], base: NDArray[np.float64]) -> tuple[float, float]:
    first, second = np.triu_indices(own.shape[1], 1)
    shares = [
        np.mean(np.sign(given[first] - given[second]) == np.sign(expected[first] - expected[second]))
        for given, expected in zip(own, base, strict=True)
    ]
    return _mean(np.array(shares))


def _mean(values: NDArray[np.float64]) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.nan


def _quantile(values: NDArray[np.float64], share: float) -> tuple[float, float]:
    # The share of a sample that lies below the true quantile is binomial.
    spread = math.sqrt(share * (1 - share) / len(values))
    low, middle, high = np.quantile(values, [share - spread, share, min(share + spread, 1)])
    return float(middle), float(high - low) / 2


def _perplexity(nlls: NDArray[np.float64]) -> tuple[float, float]:
    mean, error = _mean(nlls)
    perplexity = math.exp(mean) if mean < 709 else math.inf
    return perplexity, perplexity * error
