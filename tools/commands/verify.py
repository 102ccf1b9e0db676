from dataclasses import asdict
from typing import Any

import click

from ...verifying import Verification, verify_model
from .. import options
from ..progress import showing_progress
from ..terminal import print_json, say

_COLOURS = {"pass": "green", "fail": "red", "skipped": "yellow"}


@click.command("verify", epilog=options.examples("verify model.gguf --base HuggingFaceTB/SmolLM2-135M-Instruct"))
@click.argument("path", metavar="FILE")
@click.option("--base", required=True, metavar="SOURCE", help="The checkpoint that FILE was made from.")
@click.option("--mmproj", metavar="FILE", help="A projector to check too, on a generated image or sound.")
@click.option("--llama-cpp", metavar="DIR", help="The folder that holds llama-server.  [default: search PATH]")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Check that a GGUF file, in llama.cpp, behaves like its source.

    It compares token ids, the chat template, the end tokens and the outputs with those of transformers. The file may
    come from any converter. The exit status is 1 if a check fails, or if the outputs could not be compared.
    """
    with showing_progress() as progress:
        verification = verify_model(**arguments, progress=progress)
    if as_json:
        print_json({"ok": verification.ok} | asdict(verification))
    else:
        _print(arguments["path"], verification)
    raise click.exceptions.Exit(0 if verification.ok else 1)


def _print(file: str, verification: Verification) -> None:
    for check in verification.checks:
        detail = check.detail.removesuffix(check.command).rstrip()
        say(f"{check.name:<10} {check.status:<8} {detail}", fg=_COLOURS[check.status])
        if check.command:
            say(f"    {check.command}")
    if verification.ok:
        say(f"{file}: behaves like its source", bold=True)
    elif any(check.status == "fail" for check in verification.checks):
        say(f"{file}: failed verification", bold=True)
    else:
        say(f"{file}: not verified", bold=True)
