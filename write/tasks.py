"""What a thread or a Ray worker is given: ranges of chunks, so that handing work out costs little beside doing it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .chunks import Outcome, Transfer
from .context import WriteContext


class Span(NamedTuple):
    transfer: Transfer
    chunks: range


class Report(NamedTuple):
    """Of a finished task."""

    chunks: int
    size: int
    refusals: Outcome


class Task(NamedTuple):
    spans: list[Span]
    failed: frozenset[int]
    """The outputs that an earlier task could not write."""

    def run(self, context: WriteContext) -> Report:
        refusals: Outcome = {}
        for transfer, chunks in self.spans:
            refusals |= transfer.run(chunks, self.failed.union(refusals), context)
        return Report(sum(len(span.chunks) for span in self.spans), size_of(self.spans), refusals)


class Backlog:
    """The chunks that are still to be handed out, in the plan's order."""

    def __init__(self, transfers: Sequence[Transfer], finished: int, failed: Collection[int]) -> None:
        """The caller adds to `failed` as the work goes on."""
        self._spans, self._failed = list[Span](), failed
        for transfer in transfers:
            if chunks := range(transfer.division.chunks)[finished:]:
                self._spans.append(Span(transfer, chunks))
            finished = max(0, finished - transfer.division.chunks)
        self.size = size_of(self._spans)
        self._spans.reverse()

    def take(self, values: int) -> Task | None:
        """A task of about so many values, and of one chunk at least."""
        spans, room = [], max(values, 1)
        while self._spans and room > 0:
            transfer, chunks = self._spans.pop()
            count = -(-room // transfer.size(range(1)))
            spans.append(Span(transfer, chunks[:count]))
            room -= transfer.size(chunks[:count])
            if rest := chunks[count:]:
                self._spans.append(Span(transfer, rest))
                break
        return Task(spans, frozenset(self._failed)) if spans else None

    def tasks(self, least: int, most: int, shares: int = 1) -> Iterator[Task]:
        """Each is one of so many shares of what is left, within those sizes. So the last ones are short."""
        left = self.size
        while task := self.take(min(max(left // shares, least), most)):
            left -= size_of(task.spans)
            yield task


def size_of(spans: Sequence[Span]) -> int:
    return sum(transfer.size(chunks) for transfer, chunks in spans)
