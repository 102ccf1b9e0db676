"""`eval` of six files in one command, against a command for each. The figures must be the same."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measure import GGUFSMITH, SMOLLM, checkpoint, print_table, run

TYPES = "Q3_K_M", "IQ4_XS", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--chunks", type=int, default=16, help="of 512 tokens of the built-in text")
    options = parser.parse_args()

    base = checkpoint(options.model)
    with tempfile.TemporaryDirectory() as folder:
        run(GGUFSMITH, "convert", base, "-o", folder, *(word for type in TYPES for word in ("-t", type)))
        files, common = sorted(Path(folder).glob("*.gguf")), ("--base", base, "--chunks", options.chunks, "--json")
        apart = [run(GGUFSMITH, "eval", file, *common) for file in files]
        together = run(GGUFSMITH, "eval", *files, *common)
    if json.loads(together.output) != [json.loads(cost.output) for cost in apart]:
        sys.exit("the figures differ")
    seconds = sum(cost.seconds for cost in apart)
    rows = [
        (f"{len(files)} commands", seconds, max(cost.megabytes for cost in apart)),
        ("one command", together.seconds, together.megabytes),
    ]
    print_table(
        (f"`eval` of {len(files)} files", "Time", "Peak memory", "Share of the time"),
        [(name, f"{own:.0f} s", f"{megabytes:.0f} MB", f"{own / seconds:.2f}") for name, own, megabytes in rows],
    )


if __name__ == "__main__":
    main()
