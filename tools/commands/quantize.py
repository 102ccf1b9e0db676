import re
from collections.abc import Iterable
from typing import Any

import click

from ... import quantize_model
from ...quant.errors import warn
from ...recipes.mixes import MIXES, is_mix
from ...recipes.type_patterns import split_rule
from .. import options
from ..outputs import report, report_compression
from ..progress import showing_progress

_TYPES = ", ".join(f"{mix.name} ({mix.id})" for mix in MIXES.values())
_PARSERS = {"int": int, "float": float, "str": str, "bool": {"true": True, "false": False}.__getitem__}


@click.command("quantize", epilog=f"TYPE, by name in any case or by number: {_TYPES}, or COPY.")
@click.argument("words", nargs=-1, metavar="IN [OUT] TYPE [THREADS]")
@options.search
@options.imatrix
@click.option("--include-weights", multiple=True, metavar="NAME", help="Use the imatrix only for names that hold NAME.")
@click.option("--exclude-weights", multiple=True, metavar="NAME", help="Use no imatrix for names that hold NAME.")
@click.option("--pure", is_flag=True, help="Give every tensor the mix's base type.")
@click.option("--allow-requantize", is_flag=True, help="Take tensors that are already quantized.")
@click.option("--leave-output-tensor", is_flag=True, help="Keep output.weight as it is.")
@click.option("--output-tensor-type", metavar="TYPE", help="The type of output.weight.")
@click.option("--token-embedding-type", metavar="TYPE", help="The type of the token embeddings.")
@click.option("--tensor-type", multiple=True, metavar="REGEX=TYPE", help="The type of the tensors that match.")
@click.option("--tensor-type-file", multiple=True, metavar="FILE", help="A file of such rules; # starts a comment.")
@click.option("--prune-layers", multiple=True, metavar="N,N,...", help="Remove these layers.")
@click.option("--override-kv", multiple=True, metavar="KEY=KIND:VALUE", help="Set a key to an int, float, bool or str.")
@click.option("--keep-split", is_flag=True, help="Write the same shards as the input has.")
@click.option("--max-buffer-size", type=int, metavar="MIB", help="Hold at most this much of the weights at once.")
@options.dry_run
def command(
    words: tuple[str, ...],
    tensor_type: tuple[str, ...],
    prune_layers: tuple[str, ...],
    override_kv: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Quantize a model file, with llama-quantize's arguments."""
    source, output, type, threads = _positionals(words)
    # As in llama-quantize, the first rule for a pattern holds, and the last value for a key.
    tensor_types = _first_of_each("--tensor-type", map(split_rule, tensor_type))
    settings = list(map(_override, override_kv))
    overrides = dict(settings) | _first_of_each("--override-kv", reversed(settings))
    with showing_progress() as progress:
        result = quantize_model(
            source,
            output,
            type,
            threads=threads,
            tensor_types=tensor_types,
            prune_layers=[click.INT(word) for listed in prune_layers for word in listed.split(",")],
            override_kv=overrides,
            progress=progress,
            **arguments,
        )
    report_compression(result)
    report(result)


def _positionals(words: tuple[str, ...]) -> tuple[str, str | None, str, int | None]:
    """As in llama-quantize, the second word is the type if it reads as one, and otherwise the output."""
    has_output = len(words) > 2 and not (is_mix(words[1]) or words[1].upper() == "COPY")
    rest = words[1 + has_output :]
    if len(rest) not in (1, 2):
        raise click.UsageError("expected IN [OUT] TYPE [THREADS]")
    return words[0], words[1] if has_output else None, rest[0], click.INT(rest[1]) if rest[1:] else None


def _first_of_each(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in pairs:
        if kept.setdefault(key, value) != value:
            warn(f"{option} gives {key!r} two values; {kept[key]!r} is used, and {value!r} is not")
    return kept


def _override(text: str) -> tuple[str, Any]:
    if not (found := re.fullmatch(r"([^=]+)=(int|float|bool|str):(.*)", text, re.DOTALL)):
        raise click.UsageError(f"--override-kv: cannot read {text!r}")
    key, kind, value = found.groups()
    try:
        return key, _PARSERS[kind](value)  # type: ignore[operator]
    except (ValueError, KeyError):
        raise click.UsageError(f"--override-kv: {value!r} is not a valid {kind}") from None
