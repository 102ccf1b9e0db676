from pathlib import Path

import click

from ...analysis import diff_models
from ...models import open_model
from .. import options, pages, wording
from ..progress import showing_progress
from ..terminal import print_result, say


@click.command("diff", epilog=options.examples("diff model-F16.gguf model-Q4_K_M.gguf --html diff.html"))
@click.argument("a")
@click.argument("b")
@options.as_json
@pages.option
def command(a: str, b: str, as_json: bool, html: Path | None) -> None:
    """Compare two files' metadata, types and tensor values.

    Errors are those of B against A, worst first.
    """
    if html:
        pages.refuse_replacing(html, (*open_model(a).files, *open_model(b).files))
    with showing_progress() as progress:
        difference = diff_models(a, b, progress=progress)
    if html:
        pages.write_difference(html, difference, a, b)
    if as_json:
        lists = {name: list(map(vars, getattr(difference, name))) for name in ("metadata", "tensors")}
        print_result(vars(difference) | lists)
        return
    wording.changed_keys(difference).print()
    wording.changed_tensors(difference).print()
    say(wording.outcome(difference))
