import click

from ... import info
from ..terminal import table


@click.command("info")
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
