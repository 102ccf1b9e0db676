"""Options that several commands share. Each is named as the argument of the public function that it fills."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import click

from .. import OptionError
from ..frontend import size_in_bytes
from .help import Option
from .help import examples as examples
from .terminal import expect_json

Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

of_source = partial(click.option, cls=Option, heading="Source")
of_output = partial(click.option, cls=Option, heading="Output")
of_types = partial(click.option, cls=Option, heading="Tensor types")
of_quality = partial(click.option, cls=Option, heading="Quality")


def size(text: str) -> int:
    """A type of option, which click shows under this function's name."""
    try:
        return size_in_bytes(text)
    except OptionError as error:
        raise click.BadParameter(str(error)) from None


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def parsed_by(parse: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    return lambda context, option, value: parse(value)


def _one_adapter(adapters: tuple[str, ...]) -> str | None:
    if len(set(adapters)) > 1:
        raise click.BadParameter("one adapter can be merged; combine them first with PEFT's add_weighted_adapter")
    return adapters[0] if adapters else None


as_json = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=parsed_by(expect_json), help="Print the result as JSON."
)
threads = click.option("--threads", type=click.IntRange(0), metavar="N", help="Threads to use.  [default: all cores]")
text = click.option(
    "--text",
    multiple=True,
    callback=parsed_by(lambda files: files or None),
    metavar="FILE",
    help="UTF-8 text, or conversations in JSON Lines. Several share the chunks.  [default: auto, a built-in text]",
)

lora = of_source(
    "--lora",
    multiple=True,
    callback=parsed_by(_one_adapter),
    metavar="ADAPTER",
    help="A PEFT LoRA adapter to merge into the model.",
)
source = together(
    of_source("--tokenizer", metavar="PATH", help="A tokenizer folder or file to use in place of the checkpoint's."),
    of_source("--pre-tokenizer", metavar="NAME", help="The value of tokenizer.ggml.pre, if it is not recognised."),
    lora,
)

running = together(
    of_quality(
        "--chunks",
        type=int,
        metavar="N",
        help="How many chunks of the text to run.  [default: 32; 16 of eval's built-in text]",
    ),
    of_quality("--context", type=int, metavar="N", help="Tokens in each chunk.  [default: 512]"),
    of_quality("--device", metavar="D", help="The torch device to run on.  [default: cuda if there is one, else cpu]"),
)
