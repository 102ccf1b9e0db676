"""The `ggufsmith` program: finds the command, and turns every refusal into one line and an exit status."""

import errno
import importlib
import logging
import pkgutil
import signal
import sys
import warnings
from typing import Any

import click

from ..quant.errors import GGUFSmithError, OptionError
from . import commands
from .terminal import complain


class _Commands(click.Group):
    """Imports a command only to run it, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f".{cmd_name}", commands.__name__).command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
                return super().invoke(ctx)
        except GGUFSmithError as error:
            complain("error", str(error))
            ctx.exit(2 if isinstance(error, OptionError) else 1)
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when a pager closes
                raise
            complain("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except MemoryError:
            complain("error", "out of memory; try fewer --threads")
        raise click.exceptions.Exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="ggufsmith")
def cli() -> None:
    """Convert, quantize and inspect GGUF models."""


def main() -> None:
    # Unwinding removes unfinished files, which the default action would leave behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The libraries log retries and guesses. Whatever matters reaches the user as our warning or error.
    logging.disable(logging.ERROR)
    cli(prog_name="ggufsmith")
