import os
from pathlib import Path

import click

from ... import Difference
from ...comparing import diff_models
from ...models import open_model
from .. import options, pages, wording
from ..progress import showing_progress
from ..terminal import print_result, say

_MOST_SHOWN = 10


@click.command(
    "diff",
    epilog=options.examples(
        "diff model-F16.gguf model-Q4_K_M.gguf --html diff.html", "diff model.gguf owner/model/model.gguf --header-only"
    ),
)
@click.argument("a")
@click.argument("b")
@click.option("--all", "every", is_flag=True, help=f"List every tensor that differs, and not the worst {_MOST_SHOWN}.")
@click.option("--header-only", is_flag=True, help="Compare keys, types and shapes, and leave the weights unread.")
@options.as_json
@pages.option
def command(a: str, b: str, every: bool, header_only: bool, as_json: bool, html: Path | None) -> None:
    """Compare two files' metadata, types and tensor values.

    Each is a path, a URL, or owner/model/file.gguf on the Hugging Face Hub. Errors are those of B against A.
    """
    if html:
        for model in filter(os.path.isfile, (a, b)):
            pages.refuse_replacing(html, open_model(model).files)
    with showing_progress() as progress:
        difference = diff_models(a, b, header_only=header_only, progress=progress)
    if html:
        pages.write_difference(html, difference, a, b)
    if as_json:
        lists = {name: list(map(vars, getattr(difference, name))) for name in ("metadata", "tensors", "by_role")}
        print_result(vars(difference) | lists)
    else:
        _print(difference, limit=None if every else _MOST_SHOWN)


def _print(difference: Difference, *, limit: int | None) -> None:
    wording.changed_roles(difference).print()
    wording.changed_keys(difference).print()
    say(wording.outcome(difference))
    # Each kind has its own share of the lines, so that a pruned layer does not push out the worst errors.
    unmeasured = [tensor for tensor in difference.tensors if tensor.error is None]
    shown = [*unmeasured[:limit], *difference.tensors[len(unmeasured) :][:limit]]
    if shown:
        say()
        if len(shown) < len(difference.tensors):
            say(f"{len(shown)} of {len(difference.tensors):,}, worst first; --all lists the others too")
        wording.changed_tensors(shown).print(gap=False)
