from typing import Any

import click

from ...measuring import compute_imatrix
from .. import options
from ..progress import showing_progress
from ..terminal import say

_EXAMPLES = options.examples(
    "imatrix ./my-model -o imatrix.gguf",
    "imatrix model-Q8_0.gguf -o imatrix.gguf",
    "imatrix ./my-model --text auto --text chats.jsonl -o imatrix.gguf",
)


@click.command("imatrix", epilog=_EXAMPLES)
@click.argument("source")
@options.text
@click.option("-o", "--output", required=True, metavar="OUT", help="The file to write.")
@options.source
@options.running
def command(**arguments: Any) -> None:
    """Compute an importance matrix (imatrix) from a checkpoint or a GGUF."""
    with showing_progress() as progress:
        matrix = compute_imatrix(**arguments, progress=progress)
    say(f"{matrix.path}: {matrix.entries} entries, from {matrix.chunks} chunks of {matrix.context} tokens")
