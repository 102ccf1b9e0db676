"""One probe, put to llama.cpp and to the twin."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...formats.tensors import Tensor
from ...quant.errors import note
from ...quant.threads import Progress
from .check import Check, Edits
from .probe import Answer, Comparison, Errors, Probe, compare, first_beyond
from .runtime import Runtime
from .source import Source
from .twin import Pass, Twin

_LAX = 0.3


@dataclass(frozen=True)
class Trial:
    """Each side runs when it is first needed, and never while the other holds memory."""

    runtime: Runtime
    source: Source
    probe: Probe
    tensors: Mapping[str, Tensor]
    progress: Progress
    _asked: dict[object, list[Answer]] = field(default_factory=dict, init=False)

    def ask(self, overrides: Edits) -> list[Answer]:
        """llama.cpp's answers, had the file these keys."""
        if (key := frozenset(overrides.items())) not in self._asked:
            stage = f"trying {', '.join(overrides)}" if overrides else "running llama.cpp"
            options, context = self.probe.options, self.probe.context
            with self.runtime.serve_without_chat(*options, context=context, overrides=overrides) as server:
                self._asked[key] = self.probe.ask_all(server, self.progress, stage)
        return self._asked[key]

    @property
    def answers(self) -> list[Answer]:
        return self.ask({})

    @cached_property
    def twin(self) -> Twin:
        return Twin(self.source, self.probe.auto_class, self.tensors, self.progress)

    @cached_property
    def exact(self) -> Pass:
        return self.twin.run(self.probe.compute)

    @cached_property
    def noisy(self) -> Pass:
        return self.twin.run(self.probe.compute, noisy=True)

    def compare(self, answers: list[Answer]) -> Comparison:
        errors = self.probe.errors(answers, self.exact.outputs)
        # Under the floor, there is no need to measure rounding.
        if (found := compare(errors, np.zeros_like(errors), self.probe.band)).excess <= 1:
            return found
        return compare(errors, self._noise(answers), self.probe.band)

    def is_unmoved(self, answers: list[Answer]) -> bool:
        """Whether other answers are the very same as the file's own."""
        return all(np.array_equal(a.values, b.values) for a, b in zip(answers, self.answers, strict=True))

    def first_difference(self, answers: list[Answer]) -> int:
        return first_beyond(self.probe.errors(answers, self.exact.outputs), self._noise(answers))

    def describe(self, answers: list[Answer]) -> str:
        found, number = self.compare(answers), self.first_difference(answers)
        amount = (
            f"by {found.error:.1%}, where rounding explains {found.limit:.1%}" if found.error < np.inf else "wholly"
        )
        example = self.probe.describe(number, answers[number], self.exact.outputs.numpy())
        return f"The {self.probe.noun} differ {amount}. {example}."

    def passed(self, name: str, answers: list[Answer], inputs: str) -> Check:
        if (found := self.compare(answers)).limit > _LAX:
            cause = f"so much of this file's rounding cannot be cancelled that `{name}` finds only gross faults"
            note("runtime-differs", self.runtime.file, cause, "verify a 16-bit file of the same conversion too")
        detail = f"the {self.probe.noun} {inputs} agree to {found.error:.3%}, within a limit of {found.limit:.2%}"
        return measured(Check(name, "pass", detail), found)

    def _noise(self, answers: list[Answer]) -> Errors:
        return np.nan_to_num(self.probe.noise(answers, self.exact.outputs, self.noisy.outputs), posinf=0)


def measured(check: Check, found: Comparison) -> Check:
    return replace(check, error=found.error, limit=found.limit)
