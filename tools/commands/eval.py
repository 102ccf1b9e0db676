from dataclasses import asdict
from typing import Any

import click

from ... import Evaluation, Retrieval, evaluate_model
from .. import options
from ..progress import showing_progress
from ..terminal import print_result, table

_EXAMPLES = options.examples(
    "eval model-Q4_K_M.gguf --base ./my-model", "eval model-Q4_K_M.gguf --base ./my-model --text wiki.txt"
)


@click.command("eval", epilog=_EXAMPLES)
@click.argument("path", metavar="FILE")
@click.option("--base", required=True, metavar="SOURCE", help="The checkpoint that FILE was made from.")
@options.text
@options.source
@options.running
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Measure KL divergence and perplexity against the checkpoint.

    For an embedder or a reranker, measure cosine similarity and rank agreement.
    """
    with showing_progress() as progress:
        found = evaluate_model(**arguments, progress=progress)
    if as_json:
        print_result(asdict(found))
        return
    if found.tokens:
        _show_predictions(found)
    if found.retrieval:
        _show_retrieval(found.retrieval)


def _show_predictions(found: Evaluation) -> None:
    rows = [
        ("KL divergence, mean", f"{found.kld:.5f}", f"{found.kld_error:.5f}"),
        ("KL divergence, 99th percentile", f"{found.kld_99:.5f}", f"{found.kld_99_error:.5f}"),
        ("KL divergence, maximum", f"{found.kld_max:.5f}", ""),
        ("same top token", f"{found.top1:.2%}", f"{found.top1_error:.2%}"),
        ("perplexity", f"{found.perplexity:.3f}", f"{found.perplexity_error:.3f}"),
        ("perplexity of the base", f"{found.base_perplexity:.3f}", f"{found.base_perplexity_error:.3f}"),
    ]
    table((f"over {found.tokens} tokens", "value", "standard error"), rows, right={1, 2})


def _show_retrieval(found: Retrieval) -> None:
    figures = (
        ("cosine similarity, mean", found.cosine, found.cosine_error, ".6f"),
        ("cosine similarity, minimum", found.cosine_min, None, ".6f"),
        ("difference of scores, mean", found.score_difference, found.score_difference_error, ".5f"),
        ("pairs of documents in the same order", found.rank_agreement, found.rank_agreement_error, ".2%"),
    )
    rows = [
        (name, format(value, form), "" if error is None else format(error, form))
        for name, value, error, form in figures
        if value is not None
    ]
    heading = f"over {found.queries} queries, each with {found.documents} documents"
    table((heading, "value", "standard error"), rows, right={1, 2})
