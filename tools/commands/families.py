from dataclasses import asdict

import click

from ... import list_families
from .. import options
from ..terminal import print_json, table


@click.command("families", epilog=options.examples("families | grep Qwen3"))
@options.as_json
def command(as_json: bool) -> None:
    """List the model families that `convert` takes.

    A checkpoint belongs to the family that has the class named under "architectures" in its config.json.
    """
    families = list_families()
    if as_json:
        print_json(list(map(asdict, families)))
    else:
        rows = [(family.name, ", ".join(family.components), " ".join(family.classes)) for family in families]
        table(("family", "components", "classes"), rows)
