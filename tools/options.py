"""Options that several commands share. Each is named as the argument of the public function that it fills."""

import re
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, TypeAlias

import click

from .. import OptionError
from ..frontend import EXECUTORS, SEARCHES, size_in_bytes, split_rule, warn
from .help import Option
from .help import examples as examples
from .terminal import expect_json

Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

of_source = partial(click.option, cls=Option, heading="Source")
of_output = partial(click.option, cls=Option, heading="Output")
of_types = partial(click.option, cls=Option, heading="Tensor types")
of_quality = partial(click.option, cls=Option, heading="Quality")

_KINDS: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "str": str,
    "bool": {"true": True, "false": False}.__getitem__,
}


def size(text: str) -> int:
    """A type of option, which click shows under this function's name."""
    try:
        return size_in_bytes(text)
    except OptionError as error:
        raise click.BadParameter(str(error)) from None


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _parsed_by(parse: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    return lambda context, option, value: parse(value)


def _one_adapter(adapters: tuple[str, ...]) -> str | None:
    if len(set(adapters)) > 1:
        raise click.BadParameter("one adapter can be merged; combine them first with PEFT's add_weighted_adapter")
    return adapters[0] if adapters else None


def _tensor_types(rules: tuple[str, ...]) -> dict[str, str]:
    """As in llama-quantize, the first rule for a pattern holds."""
    return _first_of_each("--tensor-type", map(split_rule, rules))


def _overrides(texts: tuple[str, ...]) -> dict[str, object]:
    """As in llama-quantize, the last value for a key holds."""
    settings = list(map(_override, texts))
    return dict(settings) | _first_of_each("--override-kv", reversed(settings))


def _layers(lists: tuple[str, ...]) -> list[int]:
    return [click.INT(word) for listed in lists for word in listed.split(",")]


def _first_of_each(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in pairs:
        if kept.setdefault(key, value) != value:
            warn("option-ignored", option, f"{key!r} has two values; {kept[key]!r} is used, and {value!r} is not")
    return kept


def _override(text: str) -> tuple[str, object]:
    if not (found := re.fullmatch(r"([^=]+)=(int|float|bool|str):(.*)", text, re.DOTALL)):
        raise click.BadParameter(f"cannot read {text!r} as KEY=KIND:VALUE")
    key, kind, value = found.groups()
    try:
        return key, _KINDS[kind](value)
    except (ValueError, KeyError):
        raise click.BadParameter(f"{value!r} is not a valid {kind}") from None


as_json = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=_parsed_by(expect_json), help="Print the result as JSON."
)
threads = click.option("--threads", type=click.IntRange(0), metavar="N", help="Threads to use.  [default: all cores]")
text = click.option(
    "--text", required=True, multiple=True, metavar="FILE", help="UTF-8 text to run on. Several files share the chunks."
)

source = _together(
    of_source("--tokenizer", metavar="PATH", help="A tokenizer folder or file to use in place of the checkpoint's."),
    of_source("--pre-tokenizer", metavar="NAME", help="The value of tokenizer.ggml.pre, if it is not recognised."),
    of_source(
        "--lora",
        multiple=True,
        callback=_parsed_by(_one_adapter),
        metavar="ADAPTER",
        help="A PEFT LoRA adapter to merge into the checkpoint.",
    ),
)

running = _together(
    of_quality("--chunks", type=int, metavar="N", help="How many chunks of the text to run.  [default: 32]"),
    of_quality("--context", type=int, metavar="N", help="Tokens in each chunk.  [default: 512]"),
    of_quality("--device", metavar="D", help="The torch device to run on.  [default: cuda if there is one, else cpu]"),
)

recipe = _together(
    of_types(
        "--target-size",
        type=size,
        multiple=True,
        help="In place of a TYPE: choose the tensor types that lose least within a file size, such as 7.5G.",
    ),
    of_types("--target-bpw", type=float, multiple=True, metavar="N", help="The same, within N bits per weight."),
    of_types("--pure", is_flag=True, help="Give every tensor the mix's base type."),
    of_types("--leave-output-tensor", is_flag=True, help="Do not quantize output.weight."),
    of_types("--output-tensor-type", metavar="TYPE", help="The ggml type of output.weight, such as q8_0."),
    of_types("--token-embedding-type", metavar="TYPE", help="The ggml type of the token embeddings."),
    of_types(
        "--tensor-type",
        "tensor_types",
        multiple=True,
        callback=_parsed_by(_tensor_types),
        metavar="REGEX=TYPE",
        help="The ggml type of the tensors whose names match, such as attn_v=q6_k.",
    ),
    of_types("--tensor-type-file", multiple=True, metavar="FILE", help="A file of such rules; # starts a comment."),
    of_quality(
        "--search",
        type=click.Choice(SEARCHES, case_sensitive=False),
        default="fast",
        show_default=True,
        help="How block scales are found. reference gives ggml's bytes, fast has ggml's error or less, "
        "and best has the least error.",
    ),
    of_quality("--imatrix", multiple=True, metavar="FILE", help="An importance matrix, GGUF or .dat. Several merge."),
    of_quality("--include-weights", multiple=True, metavar="NAME", help="Use the imatrix only for matching tensors."),
    of_quality("--exclude-weights", multiple=True, metavar="NAME", help="Do not use the imatrix for matching tensors."),
    of_output(
        "--prune-layers", multiple=True, callback=_parsed_by(_layers), metavar="N,N,...", help="Remove these layers."
    ),
    of_output(
        "--override-kv",
        multiple=True,
        callback=_parsed_by(_overrides),
        metavar="KEY=KIND:VALUE",
        help="Set a metadata key. KIND is int, float, bool or str.",
    ),
)

writing = _together(
    of_output("--split-max-size", type=size, help="Write shards of at most this size, such as 45G."),
    of_output("--resume", is_flag=True, help="Continue an interrupted run of the same command."),
    of_output("--dry-run", is_flag=True, help="Print each tensor's type and the exact size, and write nothing."),
    threads,
    click.option(
        "--executor",
        type=click.Choice(EXECUTORS),
        default="local",
        show_default=True,
        help="Where to quantize: on this machine's threads, or on a Ray cluster.",
    ),
    click.option("--max-buffer-size", type=int, metavar="MIB", help="Hold at most this much of the weights at once."),
    as_json,
)
