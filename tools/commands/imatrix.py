from typing import Any

import click

from ...measuring import compute_imatrix
from .. import options
from ..progress import showing_progress
from ..terminal import say


@click.command("imatrix", epilog=options.examples("imatrix ./my-model --text wiki.txt -o imatrix.gguf"))
@click.argument("source")
@options.text
@click.option("-o", "--output", required=True, metavar="OUT", help="The file to write.")
@options.source
@options.running
def command(**arguments: Any) -> None:
    """Compute an importance matrix (imatrix) from a checkpoint."""
    with showing_progress() as progress:
        matrix = compute_imatrix(**arguments, progress=progress)
    say(f"{matrix.path}: {matrix.entries} entries, from {matrix.chunks} chunks of {matrix.context} tokens")
