from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ... import UnsupportedError
from ...analysis import Inspection, inspect_model
from .. import options, pages, wording
from ..progress import showing_progress
from ..terminal import print_result

_FIELDS = ("name", "type", "shape", "offset", "nbytes", "file")


@click.command(
    "inspect",
    epilog=options.examples("inspect model.gguf --context 32768", "inspect model.gguf --tensor 'blk.0.*' --stats"),
)
@click.argument("file")
@click.option("--context", type=int, metavar="N", help="Add the memory needed for a context of N tokens.")
@click.option("--metadata", is_flag=True, help="List every key.")
@click.option(
    "--tensor", multiple=True, metavar="NAME", help="Show a tensor, or all that match a pattern such as 'blk.0.*'."
)
@click.option("--stats", is_flag=True, help="Read the tensors, and show statistics of their values.")
@options.as_json
@pages.option
def command(
    file: str, metadata: bool, as_json: bool, html: Path | None, tensor: tuple[str, ...], **arguments: Any
) -> None:
    """Show what a model file is, and what it holds.

    FILE is a path, a URL, or owner/model/file.gguf on the Hugging Face Hub. Without --stats, only its header is read.
    """
    with showing_progress() as progress:
        inspection = inspect_model(file, **arguments, tensor=tensor or None, progress=progress)
    if html:
        pages.write_inspection(html, inspection)
    refusal = UnsupportedError.of("unsupported-type", "", inspection.unknown_type)
    if as_json:
        print_result(_as_json(inspection) | ({"error": vars(refusal.notice)} if inspection.unknown_type else {}))
    else:
        _print(inspection, metadata=metadata, stats=arguments["stats"], selected=bool(tensor))
    if inspection.unknown_type:
        raise refusal


def _print(inspection: Inspection, *, metadata: bool, stats: bool, selected: bool) -> None:
    lists_tensors = stats or selected
    if not (metadata or lists_tensors) or inspection.memory:
        wording.Table((), wording.facts(inspection)).print()
        wording.shares("type", inspection.summary.by_type).print()
        wording.shares("role", inspection.summary.by_role).print()
    if metadata:
        wording.metadata(inspection).print()
    if lists_tensors:
        wording.tensors(inspection).print()
    if selected and len(inspection.tensors) == 1:
        (tensor,) = inspection.tensors
        values = " ".join(f"{value:.6g}" for value in tensor.head()) or "-"
        wording.Table((), [("stored at", f"byte {tensor.offset:,} of {tensor.file}"), ("starts with", values)]).print()


def _as_json(inspection: Inspection) -> dict[str, Any]:
    tensors = {tensor.name: {field: getattr(tensor, field) for field in _FIELDS} for tensor in inspection.tensors}
    for name, statistics in inspection.statistics.items():
        tensors[name]["stats"] = asdict(statistics)
    return {
        "format": inspection.model.format,
        "summary": asdict(inspection.summary),
        "memory": inspection.memory and asdict(inspection.memory),
        "metadata": inspection.model.metadata,
        "tensors": list(tensors.values()),
    }
