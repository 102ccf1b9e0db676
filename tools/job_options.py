"""The options that `convert` and `quantize` share: those of a recipe, and of where and how it is written."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from ..frontend import EFFORTS, EXECUTORS, SEARCHES, split_rule, warn
from .options import as_json, of_output, of_quality, of_types, parsed_by, running, size, threads, together

_KINDS: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "str": str,
    "bool": {"true": True, "false": False}.__getitem__,
}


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


override_kv = of_output(
    "--override-kv",
    multiple=True,
    callback=parsed_by(_overrides),
    metavar="KEY=KIND:VALUE",
    help="Set a metadata key. KIND is int, float, bool or str.",
)
quantized_by = of_output("--quantized-by", metavar="NAME", help="Record who made the file, as general.quantized_by.")
calibrate = of_quality(
    "--calibrate",
    multiple=True,
    metavar="TEXT|auto",
    help="Calibrate on this text file, or with `auto` on a built-in text (GPTQ-style error feedback). Slower, with "
    "lower loss at the same size.",
)
effort = of_quality(
    "--effort",
    type=click.Choice(EFFORTS, case_sensitive=False),
    help="For --calibrate: quick takes less time, and full loses less.  [default: full]",
)
search = of_quality(
    "--search",
    type=click.Choice(SEARCHES, case_sensitive=False),
    default="fast",
    show_default=True,
    help="How block scales are found. reference gives ggml's bytes, fast has ggml's error or less, "
    "and best has the least error.",
)
executor = click.option(
    "--executor",
    type=click.Choice(EXECUTORS),
    default="local",
    show_default=True,
    help="Where to quantize: on this machine's threads, or on a Ray cluster.",
)

recipe = together(
    of_types(
        "--target-size",
        type=size,
        multiple=True,
        help="In place of a TYPE: choose the tensor types that lose least within a file size, such as 7.5G.",
    ),
    of_types("--target-bpw", type=float, multiple=True, metavar="N", help="The same, within N bits per weight."),
    of_types(
        "--fit",
        type=size,
        multiple=True,
        metavar="MEMORY",
        help="The same, so that llama.cpp runs the model in this much memory, such as 8G: weights, cache and buffers.",
    ),
    of_types("--fit-context", type=int, metavar="N", help="For --fit: tokens of context.  [default: 4096]"),
    of_types("--like", metavar="FILE", help="In place of a TYPE: the tensor types of this GGUF, local or on the Hub."),
    of_types("--allow-requantize", is_flag=True, help="Also round those tensors of a GGUF that are already quantized."),
    of_types("--pure", is_flag=True, help="Give every tensor the mix's base type."),
    of_types("--leave-output-tensor", is_flag=True, help="Do not quantize output.weight."),
    of_types("--output-tensor-type", metavar="TYPE", help="The ggml type of output.weight, such as q8_0."),
    of_types("--token-embedding-type", metavar="TYPE", help="The ggml type of the token embeddings."),
    of_types(
        "--tensor-type",
        "tensor_types",
        multiple=True,
        callback=parsed_by(_tensor_types),
        metavar="REGEX=TYPE",
        help="The ggml type of the tensors whose names match, such as attn_v=q6_k.",
    ),
    of_types("--tensor-type-file", multiple=True, metavar="FILE", help="A file of such rules; # starts a comment."),
    search,
    of_quality("--imatrix", multiple=True, metavar="FILE", help="An importance matrix, GGUF or .dat. Several merge."),
    of_quality("--include-weights", multiple=True, metavar="NAME", help="Use the imatrix only for matching tensors."),
    of_quality("--exclude-weights", multiple=True, metavar="NAME", help="Do not use the imatrix for matching tensors."),
    of_output(
        "--prune-layers", multiple=True, callback=parsed_by(_layers), metavar="N,N,...", help="Remove these layers."
    ),
    override_kv,
    quantized_by,
    calibrate,
    effort,
    running,
)

writing = together(
    of_output("--keep-split", is_flag=True, help="Write the same shards as the GGUF that is read."),
    of_output("--split-max-size", type=size, help="Write shards of at most this size, such as 45G."),
    of_output("--resume", is_flag=True, help="Continue an interrupted run of the same command."),
    of_output("--dry-run", is_flag=True, help="Print each tensor's type and the exact size, and write nothing."),
    threads,
    executor,
    click.option("--max-buffer-size", type=int, metavar="MIB", help="Hold at most this much of the weights at once."),
    as_json,
)
