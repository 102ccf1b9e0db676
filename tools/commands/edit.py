from collections.abc import Sequence
from pathlib import Path

import click

from ...editing import edit_model
from ...formats.gguf.values import Argument
from ...formats.output import check_destination
from ...formats.text import read_text
from ..progress import showing_progress
from ..wording import print_written


def _pairs(context: click.Context, option: click.Parameter, words: Sequence[str]) -> list[list[str]]:
    if odd := [word for word in words if "=" not in word]:
        raise click.BadParameter(f"{odd[0]!r} is not {option.metavar}")
    return [word.split("=", 1) for word in words]


@click.command("edit")
@click.argument("file")
@click.option("-o", "--output", metavar="OUT", help="Write a new file.  [default: change FILE]")
@click.option("--set", "values", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="Set a key.")
@click.option(
    "--set-file", "files", multiple=True, metavar="KEY=PATH", callback=_pairs, help="Set it to a file's text."
)
@click.option("--remove", multiple=True, metavar="KEY", help="Remove a key.")
def command(
    file: str, output: str | None, values: list[list[str]], files: list[list[str]], remove: Sequence[str]
) -> None:
    """Change the metadata of a GGUF file, and none of its tensors.

    A key has its standard type, or the one it has now. To choose another, write KEY:TYPE, with a TYPE such as string,
    bool, uint32, float32 or int32[]. Arrays are written as JSON.

    With no change to make, it undoes an edit that was interrupted.
    """
    settings = {key: Argument(text) for key, text in values} | {key: read_text(Path(path)) for key, path in files}
    if len(settings) < len(values) + len(files):
        raise click.UsageError("a key is set more than once")
    if output or files:
        check_destination(Path(output or file), [Path(path) for _, path in files])
    with showing_progress() as progress:
        result = edit_model(file, output, set=settings, remove=remove, progress=progress)
    print_written(result)
