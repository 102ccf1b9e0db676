from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import click

from ... import Evaluation, Retrieval, evaluate_models
from .. import options
from ..progress import showing_progress
from ..terminal import print_json, say, table

_EXAMPLES = options.examples(
    "eval model-Q4_K_M.gguf --base ./my-model",
    "eval model-Q3_K_M.gguf model-Q4_K_M.gguf --base model-Q8_0.gguf --text wiki.txt",
)
_READING_PREDICTIONS = (
    "KL divergence is 0 for the base itself, and lower is closer; it ranks files more surely than perplexity. "
    "Files within two standard errors of each other are not told apart."
)
_READING_RETRIEVAL = (
    "The base itself has a similarity of 1, a difference of 0, and 100% of pairs in the same order; chance gives 50%."
)


class _Figure(NamedTuple):
    name: str
    heading: str
    """Its shorter name, above a column."""
    value: str
    error: str


@click.command("eval", epilog=_EXAMPLES)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--base", required=True, metavar="SOURCE", help="The checkpoint or GGUF that each FILE was made from.")
@options.text
@options.source
@options.running
@options.as_json
def command(paths: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Measure KL divergence and perplexity against the base model.

    Several files share one run of the base, and one table. For an embedder or a reranker, measure cosine similarity
    and rank agreement.
    """
    with showing_progress() as progress:
        found = evaluate_models(paths, **arguments, progress=progress)
    if as_json:
        documents = list(map(asdict, found))
        print_json(documents if len(paths) > 1 else documents[0])
        return
    if tokens := found[0].tokens:
        _show(f"over {tokens} tokens", paths, list(map(_predictions, found)), _READING_PREDICTIONS)
    if retrievals := [each.retrieval for each in found if each.retrieval]:
        heading = f"over {retrievals[0].queries} queries, each with {retrievals[0].documents} documents"
        _show(heading, paths, list(map(_retrieval, retrievals)), _READING_RETRIEVAL)


def _show(heading: str, paths: Sequence[str], figures: Sequence[Sequence[_Figure]], reading: str) -> None:
    """One file has a row for each figure. Several have a row each, with the error of the first figure."""
    if len(paths) == 1:
        table((heading, "value", "standard error"), [(f.name, f.value, f.error) for f in figures[0]], right={1, 2})
    else:
        first, *others = (figure.heading for figure in figures[0])
        header = heading, first, "standard error", *others
        rows = [
            (path, own[0].value, own[0].error, *(figure.value for figure in own[1:]))
            for path, own in zip(paths, figures, strict=True)
        ]
        table(header, rows, right=range(1, len(header)))
    say(reading, dim=True)


def _predictions(found: Evaluation) -> list[_Figure]:
    return _formatted(
        ("KL divergence, mean", "KL divergence", found.kld, found.kld_error, ".5f"),
        ("KL divergence, 99th percentile", "99th percentile", found.kld_99, found.kld_99_error, ".5f"),
        ("KL divergence, maximum", "maximum", found.kld_max, None, ".5f"),
        ("same top token", "same top token", found.top1, found.top1_error, ".2%"),
        ("perplexity", "perplexity", found.perplexity, found.perplexity_error, ".3f"),
        ("perplexity of the base", "of the base", found.base_perplexity, found.base_perplexity_error, ".3f"),
    )


def _retrieval(found: Retrieval) -> list[_Figure]:
    difference = found.score_difference, found.score_difference_error
    return _formatted(
        ("cosine similarity, mean", "cosine similarity", found.cosine, found.cosine_error, ".6f"),
        ("cosine similarity, minimum", "minimum", found.cosine_min, None, ".6f"),
        ("difference of scores, mean", "difference of scores", *difference, ".5f"),
        ("pairs of documents in the same order", "same order", found.rank_agreement, found.rank_agreement_error, ".2%"),
    )


def _formatted(*figures: tuple[str, str, float | None, float | None, str]) -> list[_Figure]:
    return [
        _Figure(name, heading, format(value, form), "" if error is None else format(error, form))
        for name, heading, value, error, form in figures
        if value is not None
    ]
