"""Options that several commands share."""

from collections.abc import Callable

import click

from ..arguments import size_in_bytes
from ..quant.codec import SEARCHES
from ..quant.errors import OptionError


def _one_adapter(context: click.Context, option: click.Parameter, adapters: tuple[str, ...]) -> str | None:
    if len(set(adapters)) > 1:
        raise click.BadParameter("one adapter can be merged; combine them first with PEFT's add_weighted_adapter")
    return adapters[0] if adapters else None


search = click.option(
    "--search",
    type=click.Choice(SEARCHES, case_sensitive=False),
    default="fast",
    show_default=True,
    help="How scales are found: ggml's own bytes, ggml's error or less at full speed, or the least error.",
)
threads = click.option("--threads", type=click.IntRange(0), metavar="N", help="Threads to use.  [default: all cores]")
imatrix = click.option(
    "--imatrix", multiple=True, metavar="FILE", help="An importance matrix, as GGUF or .dat. Several are merged."
)
dry_run = click.option("--dry-run", is_flag=True, help="Print each tensor's type and the exact size; write nothing.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
text = click.option(
    "--text",
    required=True,
    multiple=True,
    metavar="FILE",
    help="UTF-8 text to run the model on. Several share the chunks.",
)
lora = click.option(
    "--lora",
    multiple=True,
    callback=_one_adapter,
    metavar="ADAPTER",
    help="A PEFT adapter to merge into the checkpoint.",
)


def running(command: Callable[..., None]) -> Callable[..., None]:
    """The options of whatever runs a model over text."""
    chunks = click.option("--chunks", type=int, metavar="N", help="How many chunks of text to use.  [default: 32]")
    context = click.option("--context", type=int, metavar="N", help="The tokens in each chunk.  [default: 512]")
    device = click.option("--device", metavar="D", help="A torch device.  [default: cuda if there is one, else cpu]")
    return chunks(context(device(command)))


def tokenizer(command: Callable[..., None]) -> Callable[..., None]:
    path = click.option(
        "--tokenizer", metavar="PATH", help="A tokenizer's folder or file, in place of the checkpoint's."
    )
    pre = click.option("--pre-tokenizer", metavar="NAME", help="llama.cpp's name for it, if it is not recognised.")
    return path(pre(command))


def size(text: str) -> int:
    """A type of option, which click shows under this function's name."""
    try:
        return size_in_bytes(text)
    except OptionError as error:
        raise click.BadParameter(str(error)) from None
