"""The layout of `--help`: options under headings, and examples at the end."""

from typing import Any

import click


class Option(click.Option):
    def __init__(self, *args: Any, heading: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.heading = heading


class Sectioned(click.Command):
    """A command with so many options that its help lists them under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                sections.setdefault(option.heading if isinstance(option, Option) else "General", []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=32)


def examples(*commands: str) -> str:
    """An epilog. Its first character keeps click from wrapping it."""
    return f"\b\nExample{'s' * (len(commands) > 1)}:\n" + "\n".join(f"  ggufsmith {words}" for words in commands)
