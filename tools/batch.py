"""A command's work on several models, in which one that is refused does not hide the others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import click

from .. import GGUFSmithError, Notice, OptionError
from ..frontend import collecting_warnings, shown_name
from ..models import find_models
from .terminal import notice_of, print_json, print_result, say

T = TypeVar("T")

files = click.argument("files", nargs=-1, required=True, metavar="FILE...")


class Batch:
    def __init__(self, files: Sequence[str], *, as_json: bool) -> None:
        self.is_list = len(files) > 1
        """Whether several files or a folder were given, however many models that makes."""
        self.count = 0
        self.failures = 0
        self._as_json = as_json
        self._entries: list[dict[str, Any]] = []
        self._warnings: list[Notice] = []
        found: list[str] = []
        for file in files:
            with self._on_its_own(file):
                found += find_models(file)
        self._models = find_models(found)
        self.is_list |= self._models != list(files)

    def results(self, work: Callable[[str], T]) -> Iterator[tuple[str, T]]:
        """The name to show for each model that `work` takes, and its result."""
        for model in self._models:
            results = []
            with self._on_its_own(model):
                results.append(work(model))
            for result in results:
                self.count += 1
                yield shown_name(model), result

    def add_json(self, file: str, fields: Mapping[str, Any]) -> None:
        if self.is_list:
            self._entries.append({"file": file, **fields, "warnings": list(map(vars, self._warnings))})
        else:
            print_result({"file": file, **fields})

    def fail(self, notice: Notice | None = None) -> None:
        """Makes the exit status 1."""
        self.failures += 1
        if notice:
            say(f"error: {notice}", err=True, fg="red")

    def finish(self) -> NoReturn:
        if self._as_json and self.is_list:
            print_json(self._entries)
        raise click.exceptions.Exit(1 if self.failures else 0)

    @contextmanager
    def _on_its_own(self, file: str) -> Iterator[None]:
        """The refusal of a lone file is the command's own, and so is that of an option."""
        try:
            with collecting_warnings() as self._warnings:
                yield
        except (GGUFSmithError, OSError) as error:
            if not self.is_list or isinstance(error, OptionError):
                raise
            self.count += 1
            self.fail(notice := notice_of(error))
            self.add_json(shown_name(file), {"error": vars(notice)})
