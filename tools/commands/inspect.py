import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from ... import Notice, Token
from ...inspecting import Inspection, inspect_model
from .. import batch, options, pages, wording
from ..progress import showing_progress
from ..terminal import print_raw, say

_FIELDS = ("name", "type", "shape", "offset", "nbytes", "file")


@click.command(
    "inspect",
    epilog=options.examples(
        "inspect model.gguf --context 32768",
        "inspect model.gguf --tensor 'blk.0.*' --stats",
        "inspect model.gguf --get tokenizer.chat_template",
        "inspect models/",
    ),
)
@batch.files
@click.option("--context", type=int, metavar="N", help="Add the memory needed for a context of N tokens.")
@click.option("--metadata", is_flag=True, help="List every key.")
@click.option(
    "--tensor", multiple=True, metavar="NAME", help="Show a tensor, or all that match a pattern such as 'blk.0.*'."
)
@click.option("--stats", is_flag=True, help="Read the tensors, and show statistics of their values.")
@click.option("--get", metavar="KEY", help="Print only this key's value, whole and raw.")
@click.option("--token", multiple=True, metavar="TEXT_OR_ID", help="Print only this token's id, text, type and keys.")
@options.as_json
@pages.option
def command(files: tuple[str, ...], get: str | None, token: tuple[str, ...], as_json: bool, **views: Any) -> None:
    """Show what model files are, and what they hold.

    FILE is a path, a URL, owner/model/file.gguf on the Hugging Face Hub, or a folder there or here. Several get a line
    each. Without --stats, only headers are read.
    """
    lookups = [flag for flag, is_given in {"--get": get is not None, "--token": token}.items() if is_given]
    if lookups and (others := lookups[1:] + [f"--{name}" for name, value in views.items() if value]):
        raise click.UsageError(f"{lookups[0]} prints nothing else, so it cannot be used with {others[0]}")
    models = batch.Batch(files, as_json=as_json)
    if get is not None:
        _show_values(models, get, as_json=as_json)
    elif token:
        _show_tokens(models, token, as_json=as_json)
    else:
        _show_models(models, as_json=as_json, **views)
    models.finish()


def _show_values(models: batch.Batch, key: str, *, as_json: bool) -> None:
    def read(file: str) -> tuple[Any, str]:
        model = inspect_model(file).model
        return model.value(key), model.metadata_types[key]

    for file, (value, type) in models.results(read):
        if as_json:
            models.add_json(file, {"key": key, "type": type, "value": value})
            continue
        text = value if isinstance(value, str) else json.dumps(wording.shortest(value), ensure_ascii=False)
        if models.is_list:
            say(f"{file}: {text}")
        else:
            print_raw(text if isinstance(value, str) else f"{text}\n")


def _show_tokens(models: batch.Batch, wanted: tuple[str, ...], *, as_json: bool) -> None:
    def find(file: str) -> list[Token]:
        model = inspect_model(file).model
        return [token for each in wanted for token in model.find_tokens(each)]

    for file, tokens in models.results(find):
        if as_json:
            models.add_json(file, {"tokens": list(map(asdict, tokens))})
        else:
            _print_heading(models, file)
            wording.tokens(tokens).print()


def _show_models(
    models: batch.Batch, *, as_json: bool, html: Path | None, metadata: bool, tensor: tuple[str, ...], **arguments: Any
) -> None:
    if html and models.is_list:
        raise click.UsageError("--html describes one model, so it takes one file")
    is_brief = models.is_list and not (metadata or tensor or arguments["stats"])
    rows = []
    for file, inspection in models.results(partial(_inspect, tensor=tensor or None, **arguments)):
        if html:
            pages.write_inspection(html, inspection)
        refusal = Notice("unsupported-type", "", inspection.unknown_type) if inspection.unknown_type else None
        if as_json:
            models.add_json(file, _as_json(inspection) | ({"error": vars(refusal)} if refusal else {}))
        elif is_brief:
            rows.append(wording.brief(file, inspection))
        else:
            _print_heading(models, file)
            _print(inspection, metadata=metadata, stats=arguments["stats"], selected=bool(tensor))
        if refusal:
            models.fail(refusal)
    wording.overview(rows).print()


def _inspect(file: str, **arguments: Any) -> Inspection:
    with showing_progress() as progress:
        return inspect_model(file, **arguments, progress=progress)


def _print_heading(models: batch.Batch, file: str) -> None:
    if models.is_list:
        say(f"{file}:", bold=True)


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
        "memory": inspection.memory and asdict(inspection.memory) | {"needed": inspection.memory.needed},
        "metadata": inspection.model.metadata,
        "tensors": list(tensors.values()),
    }
