import click

from ... import open_model
from .. import options
from ..terminal import format_shape, format_size, print_json, say, table

_FIELDS = ("name", "type", "shape", "offset", "nbytes", "file")


@click.command("inspect")
@click.argument("file")
@options.as_json
def command(file: str, as_json: bool) -> None:
    """Show what a model file holds."""
    with open_model(file) as model:
        if as_json:
            tensors = [{field: getattr(tensor, field) for field in _FIELDS} for tensor in model.tensors.values()]
            print_json({"format": model.format, "metadata": model.metadata, "tensors": tensors})
            return
        table(
            ("key", "value"),
            [
                (key, f"{value[:8] if isinstance(value, list) else value!s:.100}")
                for key, value in model.metadata.items()
            ],
        )
        say()
        rows = [(t.name, t.type, format_shape(t.shape), format_size(t.nbytes)) for t in model.tensors.values()]
        table(("tensor", "type", "shape", "size"), rows, right={3})
