"""Opening a header, start-up included: `ggufsmith inspect` against the `gguf` package's gguf-dump.

Install the package first, or let Python write bytecode: otherwise every start compiles it.
"""

import argparse
import random
import string
import tempfile
from pathlib import Path

import gguf
import numpy as np
from measure import GGUFSMITH, SMOLLM, Cost, checkpoint, print_table, run

GGUF_DUMP = GGUFSMITH.with_name("gguf-dump")


def save_large_vocabulary(path: Path, size: int) -> Path:
    """A header like Qwen's: a token, a type and a merge for each id, and 291 tensors, which here are small."""
    rng = random.Random(0)
    merges = [["".join(rng.choices(string.ascii_letters, k=rng.randint(1, 6))) for _ in "ab"] for _ in range(size)]
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(["".join(pair) for pair in merges])
    writer.add_token_types([gguf.TokenType.NORMAL] * size)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    for number in range(291):
        writer.add_tensor(f"blk.{number // 12}.part_{number % 12}.weight", np.zeros((32, 32), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def compare(label: str, path: Path, rounds: int) -> list[tuple[str, ...]]:
    commands = {
        "gguf-dump": [GGUF_DUMP, path],
        "inspect": [GGUFSMITH, "inspect", path],
        "inspect --metadata --tensor '*'": [GGUFSMITH, "inspect", path, "--metadata", "--tensor", "*"],
        "inspect --json": [GGUFSMITH, "inspect", path, "--json"],
    }
    each: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            each[name].append(run(*command))
    costs = {name: sorted(found)[len(found) // 2] for name, found in each.items()}
    peer = costs["gguf-dump"].seconds
    return [
        (label, name, f"{c.seconds:.2f} s", f"{c.megabytes:.0f} MB", f"{peer / c.seconds:.1f}x")
        for name, c in costs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--tokens", type=int, default=150_000, help="the size of the made-up vocabulary")
    parser.add_argument("--rounds", type=int, default=3, help="the median round of each command counts")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        real, large = Path(folder, "real.gguf"), save_large_vocabulary(Path(folder, "large.gguf"), options.tokens)
        run(GGUFSMITH, "convert", checkpoint(options.model), "-o", real)
        files = {f"{options.tokens:,} tokens": large, options.model.rpartition("/")[2]: real}
        rows = [row for label, path in files.items() for row in compare(label, path, options.rounds)]
    print_table(("File", "Command", "Time", "Peak memory", "Speed"), rows)


if __name__ == "__main__":
    main()
