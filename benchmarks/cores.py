"""Where the time of a conversion to Q4_K_M goes, and how much of it more cores could not share.

The floor reads the source and writes as many bytes as the output has, and does nothing else. The GIL's share is an
upper bound: it counts all CPU time of the writing stage that is spent outside the native loop and the syncs.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from unittest import mock

from measure import GGUFSMITH, GRANITE, checkpoint, print_table, run, warm
from projection import save_model

import ggufsmith
from ggufsmith import jobs
from ggufsmith.convert import family
from ggufsmith.formats.output import PendingFile
from ggufsmith.write import native
from ggufsmith.write.unfinished import Unfinished

PIECE = 1 << 20
CORES = 64
WATCHED = {
    "vocabulary": (family, "read_vocabulary", time.perf_counter),
    "writing": (jobs, "write_outputs", time.perf_counter),
    "last sync": (Unfinished, "sync", time.perf_counter),
    "CPU": (jobs, "write_outputs", time.process_time),
    "user CPU": (jobs, "write_outputs", lambda: os.times().user),
    "native CPU": (native, "pump", time.thread_time),
    "sync CPU": (PendingFile, "sync", time.thread_time),
    "uncache CPU": (PendingFile, "uncache", time.thread_time),
}


@contextmanager
def watching() -> Iterator[list[tuple[str, float]]]:
    """Gives a list that gets the seconds of each call of the watched functions."""
    calls: list[tuple[str, float]] = []

    def timed(label: str, function: Callable, clock: Callable[[], float]) -> Callable:
        def call(*args: object, **kwargs: object) -> object:
            began = clock()
            result = function(*args, **kwargs)
            calls.append((label, clock() - began))
            return result

        return call

    with ExitStack() as stack:
        for label, (owner, name, clock) in WATCHED.items():
            stack.enter_context(mock.patch.object(owner, name, timed(label, getattr(owner, name), clock)))
        yield calls


def floor(source: Path, output: Path, size: int, threads: int) -> float:
    def move(first: int) -> None:
        buffer = memoryview(bytearray(PIECE))
        for piece in range(first, pieces, threads):
            os.preadv(reading.fileno(), [buffer], piece * PIECE)
            os.pwrite(writing.fileno(), buffer[: size // pieces], piece * (size // pieces))

    pieces, began = source.stat().st_size // PIECE, time.perf_counter()
    with source.open("rb") as reading, output.open("wb") as writing, ThreadPoolExecutor(threads) as pool:
        list(pool.map(move, range(threads)))
        os.fsync(writing.fileno())
    return time.perf_counter() - began


def one_round(source: Path, output: Path, threads: int) -> Counter[str]:
    seconds = Counter[str]()
    words = GGUFSMITH, "convert", source, "-o", output, "--threads", threads
    warm(source)
    seconds["whole"] = run(*words).seconds
    size = output.stat().st_size
    output.unlink()
    seconds["dry run"], seconds["help"] = run(*words, "--dry-run").seconds, run(*words, "--help").seconds
    with watching() as calls:
        ggufsmith.convert_model(source, output, threads=threads)
    output.unlink()
    for label, spent in calls:
        seconds[label] += spent
    seconds["GIL"] = seconds["CPU"] - seconds["native CPU"] - seconds["sync CPU"] - seconds["uncache CPU"]
    if len(files := list(source.glob("*.safetensors"))) == 1:
        seconds["floor"] = floor(files[0], output, size, threads)
        output.unlink()
    return seconds


def measure(source: Path, options: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        rounds = [one_round(source, Path(folder, "out.gguf"), options.threads) for _ in range(options.rounds)]
    return {label: median(each[label] for each in rounds) for label in rounds[0]}


def print_account(s: dict[str, float], threads: int) -> None:
    system = s["CPU"] - s["user CPU"]
    parts = {
        "Python, NumPy and the command's own imports": s["help"],
        "The converter's imports, the config and the plan": s["dry run"] - s["help"] - s["vocabulary"],
        "The vocabulary": s["vocabulary"],
        "Kernels": (s["user CPU"] - s["GIL"]) / threads,
        "The system's reads, writes and syncs": system / threads,
        "Python between the kernels": s["GIL"] / threads,
        "The last sync": s["last sync"],
        "Idle cores": s["writing"] - s["last sync"] - s["CPU"] / threads,
    }
    totals = {"Sum": sum(parts.values()), "The command, timed whole": s["whole"], "The floor": s["floor"]}
    print_table(("Part", "Time"), [(part, f"{seconds:.2f} s") for part, seconds in (parts | totals).items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="the median of each figure counts")
    options = parser.parse_args()

    measured = {GRANITE.partition("/")[2]: measure(checkpoint(GRANITE), options)}
    print_account(*measured.values(), options.threads)
    for name, fp8 in (("Four layers of a 70B Llama, BF16", False), ("The same in FP8", True)):
        with tempfile.TemporaryDirectory() as folder:
            save_model(Path(folder), fp8)
            measured[name] = measure(Path(folder), options)
    rows = []
    for name, s in measured.items():
        # Work under the GIL takes its turn, but other threads go on meanwhile.
        speed_up = min(CORES, s["CPU"] / s["GIL"])
        rows.append(
            (name, f"{s['CPU']:.2f} s", f"{s['GIL'] * 1e3:.0f} ms", f"{s['GIL'] / s['CPU']:.1%}", f"{speed_up:.0f}x")
        )
    print_table(("Model", "CPU time", "Of that, with the GIL", "Share", f"Projected to {CORES} cores"), rows)


if __name__ == "__main__":
    main()
