"""Options that several commands share."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import click

from ..quant.codec import SEARCHES

search = click.option(
    "--search",
    type=click.Choice(SEARCHES, case_sensitive=False),
    default="fast",
    show_default=True,
    help="How scales are found: ggml's own bytes, ggml's error or less at full speed, or the least error.",
)
threads = click.option("--threads", type=click.IntRange(0), metavar="N", help="Threads to use.  [default: all cores]")
imatrix = click.option("--imatrix", metavar="FILE", help="An importance matrix, as GGUF or in the older .dat form.")
dry_run = click.option("--dry-run", is_flag=True, help="Print each tensor's type and the exact size; write nothing.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
text = click.option("--text", required=True, metavar="FILE", help="The text to run the model on, in UTF-8.")


def running(command: Callable[..., None]) -> Callable[..., None]:
    """The options of whatever runs a model over text."""
    chunks = click.option("--chunks", type=int, metavar="N", help="How many chunks of text to use.  [default: 32]")
    context = click.option("--context", type=int, metavar="N", help="The tokens in each chunk.  [default: 512]")
    device = click.option("--device", metavar="D", help="A torch device.  [default: cuda if there is one, else cpu]")
    return chunks(context(device(command)))


class Size(click.ParamType[int]):
    """Bytes, with an optional unit: K, M, G and T count in thousands, as llama.cpp does; KiB to TiB in 1024s."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,18})?) ?(?:([KMGT])(I)?)?B?", str(value).strip().upper())
        size = found and int(Decimal(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " "))
        return size or self.fail(f"{value!r} is not a size such as 500M, 4.5G or 2GiB", param, ctx)
