import click

from ... import info
from .. import options
from ..terminal import table


@click.command("info", epilog=options.examples("info"))
def command() -> None:
    """Show the version, the instruction set and the threads in use."""
    system = info()
    rows = [
        ("version", system.version),
        ("instruction set", system.isa),
        ("available", ", ".join(system.available_isas)),
        ("threads", system.threads),
    ]
    table((), rows)
