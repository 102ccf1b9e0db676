from typing import Any

import click

from ...measuring import compute_imatrix
from .. import options
from ..progress import showing_progress
from ..terminal import say


@click.command("imatrix")
@click.argument("source")
@options.text
@click.option("-o", "--output", required=True, metavar="OUT", help="The file to write.")
@options.tokenizer
@options.lora
@options.running
def command(**arguments: Any) -> None:
    """Measure an importance matrix, straight from a checkpoint."""
    with showing_progress() as progress:
        matrix = compute_imatrix(**arguments, progress=progress)
    say(f"{matrix.path}: {matrix.entries} entries, from {matrix.chunks} chunks of {matrix.context} tokens")
