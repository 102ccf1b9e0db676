from typing import Any

import click

from ... import quantize_model
from ...frontend import MIXES, is_mix
from .. import job_options, options
from ..help import Sectioned
from ..outputs import report
from ..progress import showing_progress

_TYPES = ", ".join(f"{mix.name} ({mix.id})" for mix in MIXES.values())
_EXAMPLES = options.examples(
    "quantize model-F16.gguf model-Q4_K_M.gguf Q4_K_M",
    "quantize model-F16.gguf ./gguf/ -t IQ3_M -t Q5_K_M --imatrix imatrix.gguf",
    "quantize model-F16.gguf small.gguf --target-size 4G",
    "quantize model-Q8_0.gguf small.gguf --fit 8G --allow-requantize --calibrate auto",
)


@click.command(
    "quantize",
    cls=Sectioned,
    epilog=f"TYPE, by name in any letter case or by number: {_TYPES}, or COPY.\n\n{_EXAMPLES}",
)
@click.argument("words", nargs=-1, metavar="IN [OUT] TYPE [THREADS]")
@options.of_types(
    "-t",
    "--type",
    multiple=True,
    metavar="TYPE",
    help="In place of the TYPE argument. Repeat it to write several in one pass; OUT is then a folder.",
)
@job_options.recipe
@options.lora
@job_options.writing
def command(
    words: tuple[str, ...], type: tuple[str, ...], threads: int | None, as_json: bool, **arguments: Any
) -> None:
    """Quantize a GGUF, rwkv.cpp or whisper.cpp file.

    It takes llama-quantize's arguments. With no OUT, it writes ggml-model-TYPE.gguf beside IN.
    """
    named = type or any(arguments[name] for name in ("target_size", "target_bpw", "fit", "like"))
    source, output, types, count = _positionals(words, needs_type=not named)
    with showing_progress() as progress:
        result = quantize_model(
            source, output, (*types, *type), threads=count or threads, progress=progress, **arguments
        )
    report(result, as_json=as_json, with_compression=True)


def _positionals(words: tuple[str, ...], *, needs_type: bool) -> tuple[str, str | None, tuple[str, ...], int | None]:
    """IN, OUT, TYPE and THREADS. As in llama-quantize, the second word is the type if it reads as one."""
    threads = None
    if not needs_type and words[1:] and words[-1].isdecimal():  # a type's number is then given with -t
        words, threads = words[:-1], click.INT(words[-1])
    is_last = needs_type and len(words) == 2 and not words[1].endswith((".gguf", ".bin"))
    has_output = len(words) > 1 and not (is_last or is_mix(words[1]) or words[1].upper() == "COPY")
    rest = words[1 + has_output :]
    if not words or not needs_type <= len(rest) <= 1 + needs_type:
        raise click.UsageError("expected IN [OUT] TYPE [THREADS]")
    return words[0], words[1] if has_output else None, rest[:1], click.INT(rest[1]) if rest[1:] else threads
