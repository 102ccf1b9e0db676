from typing import Any

import click

from ... import convert_model
from ...recipes.by_format import BY_FORMAT
from ...write.pipeline import EXECUTORS
from .. import options
from ..outputs import report
from ..progress import showing_progress


@click.command("convert")
@click.argument("source")
@click.option(
    "-o", "--output", metavar="OUT", help="The file to write, or a folder.  [default: a conventional name, here]"
)
@click.option("-t", "--type", multiple=True, metavar="TYPE", help="Repeat it to write several.  [default: Q4_K_M]")
@click.option("--format", type=click.Choice(list(BY_FORMAT)), help="The runtime to write for.  [default: by the model]")
@options.tokenizer
@options.lora
@click.option("--base", metavar="MODEL", help="When SOURCE is an adapter: the model it was trained on, or its config.")
@click.option(
    "--mtp", is_flag=True, help="Also write the multi-token prediction (MTP) layers that older llama.cpp builds refuse."
)
@options.search
@options.threads
@options.imatrix
@click.option(
    "--calibrate", multiple=True, metavar="TEXT", help="Run the model on this text, and round so as to lose less."
)
@options.running
@click.option("--target-size", type=options.size, multiple=True, help="Choose types to fit a size, such as 7.5G.")
@click.option("--target-bpw", type=float, multiple=True, metavar="N", help="Choose types to fit N bits per weight.")
@click.option("--stream", is_flag=True, help="Read a Hub model by range requests; only the output touches the disk.")
@click.option("--split-max-size", type=options.size, help="Write shards of at most this size, such as 45G.")
@click.option("--resume", is_flag=True, help="Go on from an interrupted run of the same command.")
@click.option("--executor", type=click.Choice(EXECUTORS), default="local", help="Threads here, or Ray tasks.")
@options.dry_run
def command(**arguments: Any) -> None:
    """Convert and quantize a checkpoint in one pass.

    SOURCE is a folder, a weight file, or a name on the Hugging Face Hub (owner/model[@revision][/subfolder]).
    """
    with showing_progress() as progress:
        result = convert_model(**arguments, progress=progress)
    report(result)
