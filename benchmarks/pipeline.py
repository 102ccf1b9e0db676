"""Checkpoint to GGUF: `ggufsmith convert` against llama.cpp's converter followed by llama-quantize."""

import argparse
import hashlib
import shlex
import tempfile
from pathlib import Path

import gguf
from measure import GGUFSMITH, GRANITE, Cost, checkpoint, llama_cpp, print_table, run, warm


def tensor_digests(path: Path) -> dict[str, tuple[str, str]]:
    return {t.name: (t.tensor_type.name, hashlib.sha256(t.data).hexdigest()) for t in gguf.GGUFReader(path).tensors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--converter", required=True, help="the command of llama.cpp's converter")
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--type", default="Q4_K_M")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3, help="the median round of each step counts")
    options = parser.parse_args()
    source, type, threads = checkpoint(options.model), options.type, options.threads

    with tempfile.TemporaryDirectory() as folder:
        half, theirs = Path(folder, "bf16.gguf"), Path(folder, "theirs.gguf")
        steps = {
            "converter": (half, [*shlex.split(options.converter), source, "--outtype", "bf16", "--outfile", half]),
            "llama-quantize": (theirs, [llama_cpp("llama-quantize"), half, theirs, type, threads]),
        }
        for search in ("reference", "fast", "best"):
            path = Path(folder, f"{search}.gguf")
            flags = ["-o", path, "-t", type, "--threads", threads, "--search", search]
            steps[f"convert --search {search}"] = path, [GGUFSMITH, "convert", source, *flags]
        path = Path(folder, "quantized.gguf")
        steps["ggufsmith quantize"] = path, [GGUFSMITH, "quantize", half, path, type, threads]

        rounds: dict[str, list[Cost]] = {name: [] for name in steps}
        for _ in range(options.rounds):
            for name, (output, command) in steps.items():
                output.unlink(missing_ok=True)
                warm(half if name.endswith("quantize") else source)
                rounds[name].append(run(*command, OMP_NUM_THREADS=threads))
        same = tensor_digests(theirs) == tensor_digests(Path(folder, "reference.gguf"))

    costs = {name: sorted(each)[len(each) // 2] for name, each in rounds.items()}
    chain = costs["converter"].seconds + costs["llama-quantize"].seconds

    def speed_up(name: str) -> str:
        if name == "ggufsmith quantize":
            return f"{costs['llama-quantize'].seconds / costs[name].seconds:.1f}x llama-quantize"
        return f"{chain / costs[name].seconds:.1f}x both steps" if name.startswith("convert ") else ""

    rows = [(name, f"{c.seconds:.2f} s", f"{c.megabytes:.0f} MB", speed_up(name)) for name, c in costs.items()]
    print_table(("Step", "Time", "Peak memory", "Speed"), rows)
    print("--search reference gives", "the same tensors as" if same else "OTHER TENSORS THAN", "the two steps")


if __name__ == "__main__":
    main()
