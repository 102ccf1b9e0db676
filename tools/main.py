"""The `ggufsmith` program: finds the command, and turns every refusal into one line and an exit status."""

import errno
import importlib
import warnings
from collections import Counter
from functools import partial
from typing import Any

import click

from .. import GGUFSmithError, GGUFSmithWarning, Notice, OptionError
from . import commands
from .help import examples
from .terminal import notice_of, print_refusal, show_error, show_warning


class _Commands(click.Group):
    """Imports a command only to run it, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(commands.SUMMARIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(commands.SUMMARIES.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f".{cmd_name}", commands.__name__).command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _warn_of_repeats(ctx, command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        from ..arguments import naming_flags
        from ..frontend import collecting_warnings

        try:
            with naming_flags(), warnings.catch_warnings(), collecting_warnings(partial(show_warning, ctx)):
                warnings.showwarning = lambda message, *_, **__: show_warning(ctx, _as_notice(message))
                return super().invoke(ctx)
        except GGUFSmithError as error:
            show_error(error.notice)
            ctx.exit(2 if isinstance(error, OptionError) else 1)
        except click.UsageError as error:
            print_refusal(Notice("bad-option", "", error.format_message()))
            raise
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when a pager closes
                raise
            show_error(notice_of(error))
        except MemoryError:
            show_error(Notice("no-space", "", "out of memory", "try fewer --threads"))
        raise click.exceptions.Exit(1)


def _as_notice(warning: Warning | str) -> Notice:
    return warning.notice if isinstance(warning, GGUFSmithWarning) else Notice("other", "", str(warning))


def _warn_of_repeats(context: click.Context, command: click.Command, words: list[str]) -> None:
    """Of an option that takes one value, click keeps the last without a word."""
    parser = command.make_parser(click.Context(command, parent=context, resilient_parsing=True))
    values, _, given = parser.parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            flag, last = option.opts[-1], values[option.name or ""]
            cause = f"it takes one value and was given {count}; only the last, {last}, is used"
            show_warning(context, Notice("option-ignored", flag, cause))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog=examples(
        "convert HuggingFaceTB/SmolLM2-135M-Instruct -o model.gguf", "inspect model.gguf", "convert --help"
    ),
)
@click.version_option(package_name="ggufsmith")
def cli() -> None:
    """Convert, quantize and inspect GGUF models."""
