from typing import Any

import click

from ...exporting import export_model
from .. import options
from ..outputs import report
from ..progress import showing_progress


@click.command("export", epilog=options.examples("export model.gguf -o ./my-model -t BF16"))
@click.argument("source", metavar="FILE")
@click.option("-o", "--output", metavar="FOLDER", required=True, help="A new or empty folder.")
@click.option("-t", "--type", metavar="TYPE", help="F32, F16 or BF16.  [default: the file's own; F32 if quantized]")
@options.threads
def command(**arguments: Any) -> None:
    """Turn a GGUF back into a folder that transformers loads."""
    with showing_progress() as progress:
        result = export_model(**arguments, progress=progress)
    report(result)
