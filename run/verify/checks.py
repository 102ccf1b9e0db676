"""Runs the checks in order, those that need no weights first."""

import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec

from ...formats.model import Model
from ...quant.threads import Progress
from .check import CannotCheckError, Check, failed
from .runtime import Runtime
from .server import RefusedError, ServerError
from .source import Source
from .stop import check_stop
from .template import check_template
from .tokens import check_tokens

_LEAST_VERSIONS = {"torch": 2, "transformers": 5}


def run_checks(runtime: Runtime, source: Source, projector: Model | None, progress: Progress) -> Iterator[Check]:
    # Activations are large and short-lived. In small pages, faulting them in takes as long as computing them.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

    def outputs() -> Check:
        _require("torch")
        from .outputs import check_outputs

        return check_outputs(runtime, source, progress)

    def media() -> Check:
        if projector is None:
            raise CannotCheckError("no --mmproj was given")
        _require("torch")
        from .projector import check_projector

        return check_projector(runtime, source, projector, progress)

    checks: dict[str, Callable[[], Check]] = {
        "tokens": lambda: check_tokens(runtime, source),
        "template": lambda: check_template(runtime, source),
        "stop": lambda: check_stop(runtime, source),
        "outputs": outputs,
        "projector": media,
    }
    obstacle = ""
    for done, (name, check) in enumerate(checks.items()):
        progress("checks", done, len(checks))
        try:
            if obstacle:
                raise CannotCheckError(obstacle)
            runtime.server_command()
            _require("transformers")
            yield check()
        except CannotCheckError as reason:
            yield Check(name, "skipped", str(reason))
        except ServerError as error:
            yield failed(name, f"{error}.")
            if not isinstance(error, RefusedError):
                obstacle = f"llama-server failed in the `{name}` check"
    progress("checks", len(checks), len(checks))


def _require(library: str) -> None:
    from importlib.metadata import version  # slow to import

    if not find_spec(library) or int(version(library).partition(".")[0]) < _LEAST_VERSIONS[library]:
        needed = f"{library} {_LEAST_VERSIONS[library]} or later"
        raise CannotCheckError(f'it needs {needed}; run `pip install ".[torch]"` in the source folder')
