from collections.abc import Sequence
from typing import Any

import click

from ...editing import edit_model
from ...frontend import Argument
from .. import options
from ..progress import showing_progress
from ..wording import print_changes, print_written


def _pairs(context: click.Context, option: click.Parameter, words: Sequence[str]) -> list[list[str]]:
    if odd := [word for word in words if "=" not in word]:
        raise click.BadParameter(f"{odd[0]!r} is not {option.metavar}")
    return [word.split("=", 1) for word in words]


@click.command(
    "edit",
    epilog=options.examples(
        "edit model.gguf --from HuggingFaceTB/SmolLM2-135M-Instruct --dry-run",
        "edit model.gguf --set general.name='My Model' --set tokenizer.ggml.eos_token_id='</s>'",
        "edit model.gguf --set-file tokenizer.chat_template=template.jinja -o mended.gguf",
    ),
)
@click.argument("file")
@click.option("-o", "--output", metavar="OUT", help="Write a new file.  [default: change FILE]")
@click.option("--set", "values", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="Set a metadata key.")
@click.option(
    "--set-file", "files", multiple=True, metavar="KEY=PATH", callback=_pairs, help="Set a key to a file's text."
)
@click.option("--remove", multiple=True, metavar="KEY", help="Remove a key.")
@click.option(
    "--from",
    "from_source",
    metavar="SOURCE",
    help="Take the chat templates, end tokens and sampling settings of a checkpoint or another GGUF.",
)
@click.option("--dry-run", is_flag=True, help="Show the old and new values, and write nothing.")
def command(file: str, output: str | None, values: list[list[str]], files: list[list[str]], **arguments: Any) -> None:
    """Change the metadata of a GGUF file, and none of its tensors.

    A key has its standard type, or the one it has now. To choose another, write KEY:TYPE, with a TYPE such as string,
    bool, uint32, float32 or int32[]. Arrays are written as JSON. A key that holds a token's id also takes its text.

    With no change to make, it undoes an edit that was interrupted.
    """
    if len(dict(values + files)) < len(values + files):
        raise click.UsageError("a key is set more than once")
    settings = {key: Argument(text) for key, text in values}
    with showing_progress() as progress:
        result = edit_model(file, output, set=settings, set_file=dict(files), **arguments, progress=progress)
    print_changes(result.changes)
    print_written(result)
