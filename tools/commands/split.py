from typing import Any

import click

from ...editing import split_model
from .. import options
from ..progress import showing_progress
from ..wording import print_written


@click.command("split", epilog=options.examples("split model.gguf model --max-size 45G"))
@click.argument("path", metavar="FILE")
@click.argument("prefix")
@click.option("--max-size", type=options.size, required=True, help="The most that a shard may take: 500M, 45G, 2GiB.")
@click.option("--no-tensor-first-split", is_flag=True, help="Put only metadata in the first shard.")
def command(**arguments: Any) -> None:
    """Split a GGUF file into shards, named PREFIX-00001-of-0000N.gguf."""
    with showing_progress() as progress:
        result = split_model(**arguments, progress=progress)
    print_written(result)
