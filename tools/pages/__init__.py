"""Self-contained HTML pages. They hold no script, and every string is escaped."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import click

from ... import GGUFSmithError
from ...frontend import check_destination, write_whole
from .. import wording
from ..terminal import format_size, printable
from . import maps

if TYPE_CHECKING:
    import jinja2

    from ... import Difference, Inspection


def _destination(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Only a page is replaced. Any other file may be an input, one of its shards, or the result of a forgotten OUT."""
    if path:
        check_destination(path, ())
        if path.exists() and path.suffix.lower() not in (".html", ".htm") and path.stat().st_size:
            raise GGUFSmithError.of(
                "bad-output", path, "exists and is not named as a web page", "choose another output"
            )
    return path


option = click.option(
    "--html", type=click.Path(path_type=Path), callback=_destination, metavar="OUT", help="Also write a web page."
)


def refuse_replacing(path: Path, files: Iterable[str]) -> None:
    """A model may have any name, a page's too, or be linked from one. Some of `files` may be URLs."""
    check_destination(path, [Path(file) for file in filter(os.path.isfile, files)])


def write_inspection(path: Path, inspection: "Inspection") -> None:
    refuse_replacing(path, inspection.model.files)
    summary, tensors = inspection.summary, inspection.model.tensors.values()
    _write(
        path,
        "inspect.html.jinja",
        title=wording.shorten(summary.name) or PurePath(inspection.model.files[0]).name,
        facts=[fact for fact in wording.facts(inspection) if fact[0] not in ("name", "chat template")],
        summary=summary,
        colours=(colours := maps.type_colours([share.name for share in summary.by_type])),
        maps=maps.of_types(tensors, colours),
        by_type=wording.shares("type", summary.by_type),
        by_role=wording.shares("role", summary.by_role),
        metadata=wording.metadata(inspection),
        tensors=wording.tensors(inspection),
    )


def write_difference(path: Path, difference: "Difference", *files: str) -> None:
    # A link may carry a signature, which does not belong in a page that is passed on.
    names = [PurePath(file.partition("?")[0]).name for file in files]
    error_maps, scale = maps.of_errors(difference.tensors)
    _write(
        path,
        "diff.html.jinja",
        title="How B differs from A",
        facts=[("A", names[0]), ("B", names[1]), ("result", wording.outcome(difference))],
        colours=scale,
        maps=error_maps,
        metadata=wording.changed_keys(difference),
        by_role=wording.changed_roles(difference),
        tensors=wording.changed_tensors(difference.tensors),
    )


def _write(path: Path, template: str, **content: Any) -> None:
    write_whole(path, _environment().get_template(template).render(content).encode())


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters["size"] = format_size
    return environment


def _visible(value: object) -> object:
    """Control characters and direction marks become escapes, as on the terminal. Line breaks stay."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value
