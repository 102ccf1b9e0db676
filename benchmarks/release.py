"""A ladder of eight types: `ggufsmith release` against llama.cpp's converter and a run of llama-quantize for each.

Neither side uses an importance matrix, measures or verifies. Ours also hashes the files and writes the card.
"""

import argparse
import shlex
import tempfile
from pathlib import Path

from measure import GGUFSMITH, GRANITE, checkpoint, llama_cpp, print_table, run, warm

from ggufsmith.publish.ladder import LADDER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--converter", required=True, help="the command of llama.cpp's converter")
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--threads", default="2")
    options = parser.parse_args()
    source, threads = checkpoint(options.model), options.threads

    with tempfile.TemporaryDirectory() as folder:
        half, plain = Path(folder, "bf16.gguf"), ("--no-imatrix", "--no-measure", "--no-verify")
        warm(source)
        ours = run(GGUFSMITH, "release", source, "-o", Path(folder, "release"), "--threads", threads, *plain)
        warm(source)
        converting = source, "--outtype", "bf16", "--outfile", half
        theirs = {"converter": run(*shlex.split(options.converter), *converting, OMP_NUM_THREADS=threads)}
        for type in LADDER:
            theirs[type] = run(llama_cpp("llama-quantize"), half, Path(folder, f"{type}.gguf"), type, threads)

    rows = [(name, f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB") for name, cost in theirs.items()]
    print_table(
        ("Step", "Time", "Peak memory"), [*rows, ("release", f"{ours.seconds:.1f} s", f"{ours.megabytes:.0f} MB")]
    )
    total = sum(cost.seconds for cost in theirs.values())
    print(f"The peer takes {total:.0f} s in all, which is {total / ours.seconds:.1f} times as long.")


if __name__ == "__main__":
    main()
