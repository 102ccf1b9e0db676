"""Loss at equal types and at equal size: `convert --calibrate` against llama-imatrix followed by llama-quantize.

Both calibrate on the first 32 chunks of 512 tokens of one text. Both are judged on two others: `--test`, and a text
of another kind, which is Python's own code and manual. calibration_cost.py measures time and memory.
"""

import argparse
import inspect
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from measure import GGUFSMITH, SMOLLM, checkpoint, llama_cpp, print_table, run
from plot import Point, draw

Judge = Callable[[Path], float]
BASELINE, SAME_TYPES, SAME_SIZE = "llama-quantize --imatrix", "--calibrate", "--calibrate --target-size"


def write_other_kind(path: Path) -> Path:
    code, manual = inspect.getsource(argparse), "\n".join(topics.values())
    path.write_text("\n".join(text[at : at + 4000] for at in range(0, 80_000, 4000) for text in (code, manual)))
    return path


def by_llama_cpp(half: Path, text: Path, chunks: int, threads: int) -> Judge:
    logits = half.with_name(f"{text.stem}.logits")
    command = [llama_cpp("llama-perplexity"), "-f", text, "--chunks", chunks, "-t", threads, "-b", 512]
    run(*command, "-m", half, "--kl-divergence-base", logits)

    def judge(path: Path) -> float:
        said = run(*command, "-m", path, "--kl-divergence-base", logits, "--kl-divergence").output
        return float(re.findall(r"Mean +KLD: +(\S+)", said)[0])

    return judge


def by_eval(source: Path, text: Path, chunks: int) -> Judge:
    command = [GGUFSMITH, "eval", "--base", source, "--text", text, "--chunks", chunks, "--json"]
    return lambda path: json.loads(run(*command, path).output)["kld"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--types", nargs="+", default=["Q3_K_M", "Q4_K_M"])
    parser.add_argument("--chunks", type=int, default=16, help="of each text that is judged")
    parser.add_argument("--effort", choices=("quick", "full"), default="full")
    parser.add_argument("--our-text", help="what `--calibrate` gets, if not the baseline's text")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--own-judge", action="store_true", help="use `imatrix` and `eval`, which are quicker")
    parser.add_argument("--plot", type=Path, help="an SVG to draw, of loss against size")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    options = parser.parse_args()
    source, text, threads = checkpoint(options.model), options.calibration, options.threads

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        half, matrix = folder / "F16.gguf", folder / "imatrix.gguf"
        run(GGUFSMITH, "convert", source, "-t", "F16", "-o", half)
        if options.own_judge:
            run(GGUFSMITH, "imatrix", source, "--text", text, "-o", matrix)
        else:
            run(llama_cpp("llama-imatrix"), "-m", half, "-f", text, "--chunks", 32, "-t", threads, "-o", matrix)
        theirs = [folder / f"{type}.gguf" for type in options.types]
        for type, path in zip(options.types, theirs, strict=True):
            run(llama_cpp("llama-quantize"), "--imatrix", matrix, half, path, type, threads)

        wanted = [f"--type={type}" for type in options.types] + [f"--target-size={p.stat().st_size}" for p in theirs]
        wanted += ["--calibrate", options.our_text or text, "--effort", options.effort, "--threads", threads]
        cost = run(GGUFSMITH, "convert", source, *wanted, "-o", folder / "ours", OMP_NUM_THREADS=str(threads))
        ours = [Path(line.rsplit(": ", 1)[0]) for line in cost.output.splitlines()]
        print(f"{len(ours)} calibrated files took {cost.seconds:.0f} s and {cost.megabytes:.0f} MB\n", flush=True)

        files = {BASELINE: theirs, SAME_TYPES: ours[: len(theirs)], SAME_SIZE: ours[len(theirs) :]}
        judges = [
            by_eval(source, each, options.chunks)
            if options.own_judge
            else by_llama_cpp(half, each, options.chunks, threads)
            for each in (options.test, write_other_kind(folder / "other.txt"))
        ]
        losses = {path: [judge(path) for judge in judges] for paths in files.values() for path in paths}
        megabytes = {path: path.stat().st_size / 1e6 for path in losses}

    def row(method: str, index: int) -> list[str]:
        path = files[method][index]
        ratios = [
            f"{own:.4f} ({own / base:.2f})" for own, base in zip(losses[path], losses[theirs[index]], strict=True)
        ]
        return [options.types[index], f"`{method}`", f"{megabytes[path]:.1f} MB", *ratios]

    rows = [row(method, index) for index in range(len(theirs)) for method in files]
    print_table(("Mix", "Method", "Size", "Same kind of text", "Code and manuals"), rows)
    if options.plot:
        lines = {
            method: [
                Point(megabytes[p], losses[p][0], t * (method == BASELINE))
                for p, t in zip(paths, options.types, strict=True)
            ]
            for method, paths in files.items()
        }
        options.plot.write_text(draw(lines, f"{options.model}: size in MB", "KL divergence"))


if __name__ == "__main__":
    main()
