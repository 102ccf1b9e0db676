from dataclasses import asdict
from functools import partial
from typing import Any

import click

from ... import Artifact, Release, release_model
from ...frontend import describe_files
from .. import job_options, options
from ..help import Option, Sectioned
from ..outputs import print_cost
from ..progress import showing_progress
from ..terminal import format_size, print_result, say, table

_EXAMPLES = options.examples(
    "release HuggingFaceTB/SmolLM2-135M-Instruct -o release",
    "release ./my-model -o release -t Q4_K_M -t Q8_0 --calibrate auto",
    "release Qwen/Qwen3-32B -o release --upload me/Qwen3-32B-GGUF --max-disk 80G",
)
_of_judging = partial(click.option, cls=Option, heading="Measuring and verifying")
_of_upload = partial(click.option, cls=Option, heading="Upload")


@click.command("release", cls=Sectioned, epilog=_EXAMPLES)
@click.argument("source")
@options.of_output(
    "-o", "--output", required=True, metavar="FOLDER", help="The folder to fill, or to bring up to date."
)
@options.of_output(
    "-t", "--type", multiple=True, metavar="TYPE", help="Repeat it for each type.  [default: eight, IQ3_M to Q8_0]"
)
@options.of_output("--mtp", is_flag=True, help="Also write the MTP layers that older llama.cpp builds refuse.")
@job_options.quantized_by
@job_options.override_kv
@options.of_output("--split-max-size", type=options.size, help="Write a larger file in shards.  [default: 50G]")
@options.of_output("--dry-run", is_flag=True, help="Print the files and which are still to make, and write nothing.")
@job_options.search
@options.of_quality("--imatrix", metavar="FILE", help="An importance matrix.  [default: measured on a built-in text]")
@options.of_quality("--no-imatrix", is_flag=True, help="Use none. Faster, with more loss at the same size.")
@job_options.calibrate
@job_options.effort
@options.of_quality("--chunks", type=int, metavar="N", help="Chunks for the imatrix or calibration.  [default: 32]")
@options.of_quality("--context", type=int, metavar="N", help="Tokens in each of those chunks.  [default: 512]")
@_of_judging("--text", multiple=True, metavar="FILE", help="The text to measure loss on.  [default: a built-in one]")
@_of_judging("--no-measure", is_flag=True, help="Do not measure the loss of each file.")
@_of_judging("--llama-cpp", metavar="DIR", help="The folder that holds llama-server.  [default: search PATH]")
@_of_judging("--no-verify", is_flag=True, help="Do not verify each file in llama.cpp.")
@_of_upload("--upload", metavar="REPO", help="Send the release to this repository on the Hub, which is made private.")
@_of_upload("--public", is_flag=True, help="Make the repository public, or upload to one that is.")
@_of_upload("--max-disk", type=options.size, help="Keep the folder this small: make, upload and delete in waves.")
@options.of_source("--as", "as_family", metavar="FAMILY", help="Treat an unknown model class as this family.")
@options.source
@options.of_source("--base", metavar="MODEL", help="The base model, for the parts that a fine-tune lacks.")
@options.of_source("--stream", is_flag=True, help="Read a Hub model by range requests, without downloading it to disk.")
@click.option("--device", metavar="D", help="The torch device to run on.  [default: cuda if there is one, else cpu]")
@options.threads
@job_options.executor
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Make a ladder of types, with a model card that gives each one's measured loss.

    SOURCE is a checkpoint or a GGUF, here or on the Hub. The folder also gets any projector, the importance matrix, a
    Modelfile for Ollama, SHA256SUMS and release.json. A second run does only what is missing or out of date. The exit
    status is 1 if a file fails verification.
    """
    with showing_progress() as progress:
        release = release_model(**arguments, progress=progress)
    (_print_json if as_json else _print)(release)
    raise click.exceptions.Exit(0 if release.ok else 1)


def _print_json(release: Release) -> None:
    files = [file for artifact in release.artifacts for file in describe_files(artifact)]
    fields = {name: getattr(release, name) for name in ("ok", "made", "documents", "repository", "written")}
    cost = {"calibration": asdict(release.calibration)} if release.calibration else {}
    print_result({"folder": str(release.folder), "files": files, **fields, **cost})


def _print(release: Release) -> None:
    made = "made" if release.written else "to make"
    rows = [_cells(each) | {"state": made if each.name in release.made else "up to date"} for each in release.artifacts]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    numbers = {place for place, column in enumerate(columns) if column not in ("file", "verify", "state")}
    table(columns, [[row[column] for column in columns] for row in rows], right=numbers)
    if release.calibration:
        print_cost(release.calibration)
    total = format_size(sum(artifact.size for artifact in release.artifacts))
    if not release.written:
        say(f"{release.folder}: {total} in all" + (f", for {release.repository}" if release.repository else ""))
        return
    say(f"{release.folder}: {total} in all, with {', '.join(release.documents)}")
    if release.repository and any(each.kind == "model" and not each.failed for each in release.artifacts):
        say(f"uploaded to {release.repository}" + ("" if release.ok else ", but for what failed"))


def _cells(artifact: Artifact) -> dict[str, str]:
    figures = next(describe_files(artifact))
    forms = {"kld": ("KL divergence", ".5f"), "top1": ("same top token", ".1%")}
    forms |= {"cosine": ("cosine", ".5f"), "rank_agreement": ("same order", ".1%")}
    return {
        "file": artifact.name,
        "size": format_size(artifact.size) if artifact.size else "",
        "memory": format_size(artifact.memory) if artifact.memory else "",
        **{column: format(figures[name], form) if name in figures else "" for name, (column, form) in forms.items()},
        "verify": _verdict(artifact),
    }


def _verdict(artifact: Artifact) -> str:
    passed = {check.name for check in artifact.checks if check.status == "pass"}
    if artifact.failed or not artifact.checks:
        return "fail" if artifact.failed else ""
    return "pass" if passed & {"outputs", "projector"} else "skipped"
