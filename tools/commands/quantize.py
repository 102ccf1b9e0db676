import re
from pathlib import Path
from typing import Any

import click

from ... import quantize_model
from ...formats.text import read_text
from ...quant.mixes import MIXES, is_mix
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
@click.option("--tensor-type-file", multiple=True, metavar="FILE", help="More of these, between spaces or lines.")
@click.option("--prune-layers", multiple=True, metavar="N,N,...", help="Remove these layers.")
@click.option("--override-kv", multiple=True, metavar="KEY=KIND:VALUE", help="Set a key to an int, float, bool or str.")
@click.option("--keep-split", is_flag=True, help="Write the same shards as the input has.")
@options.dry_run
def command(
    words: tuple[str, ...],
    tensor_type: tuple[str, ...],
    tensor_type_file: tuple[str, ...],
    prune_layers: tuple[str, ...],
    override_kv: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Quantize a model file, with llama-quantize's arguments."""
    source, output, type, threads = _positionals(words)
    rules = [*tensor_type, *(word for file in tensor_type_file for word in read_text(Path(file)).split())]
    tensor_types: dict[str, str] = {}
    for rule in rules:
        tensor_types.setdefault(*_parts(r"(.+)=(\w+)", rule, "--tensor-type"))
    with showing_progress() as progress:
        result = quantize_model(
            source,
            output,
            type,
            threads=threads,
            tensor_types=tensor_types,
            prune_layers=[click.INT(word) for listed in prune_layers for word in listed.split(",")],
            override_kv=dict(map(_override, override_kv)),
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


def _override(text: str) -> tuple[str, Any]:
    key, setting = _parts(r"([^=]+)=((?:int|float|bool|str):.*)", text, "--override-kv")
    kind, _, value = setting.partition(":")
    try:
        return key, _PARSERS[kind](value)  # type: ignore[operator]
    except (ValueError, KeyError):
        raise click.UsageError(f"--override-kv: {value!r} is not a valid {kind}") from None


def _parts(pattern: str, text: str, option: str) -> tuple[str, str]:
    if not (found := re.fullmatch(pattern, text, re.DOTALL)):
        raise click.UsageError(f"{option}: cannot read {text!r}")
    return found[1], found[2]
