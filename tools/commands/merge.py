import click

from ... import GGUFSmithError
from ...editing import merge_model
from .. import options
from ..progress import showing_progress
from ..wording import print_written


@click.command(
    "merge",
    epilog=options.examples("merge model-00001-of-00003.gguf model.gguf"),
    context_settings={"allow_extra_args": True},
)
@click.argument("first_shard")
@click.argument("out")
@click.pass_context
def command(context: click.Context, first_shard: str, out: str) -> None:
    """Join the shards of a GGUF model into one file.

    The other shards are found beside FIRST_SHARD.
    """
    if context.args:
        cause = f"{2 + len(context.args)} files were named"
        raise GGUFSmithError.of("bad-option", "", cause, "give only the first shard, then the output")
    with showing_progress() as progress:
        result = merge_model(first_shard, out, progress=progress)
    print_written(result)
