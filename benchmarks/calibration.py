"""Loss at equal types and at equal size: `convert --calibrate` against llama-imatrix followed by llama-quantize.

Each calibrates on 32 chunks of 512 tokens: the baseline of the given text, and we of the built-in one. Both are judged
on `test`, and on Python's own code and manual. Give the types from small to large. calibration_cost.py measures time
and memory, and the two can share a `--keep` folder.
"""

import argparse
import inspect
import json
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from measure import GGUFSMITH, SMOLLM, checkpoint, llama_cpp, print_table, run

from ggufsmith.publish.plot import Point, draw

Judge = Callable[[Path], float]
BASELINE = "llama-quantize --imatrix"
METHODS = {"quick": "--calibrate --effort quick", "full": "--calibrate", "size": "--calibrate --target-size"}


def make(path: Path, *command: object, **environment: str) -> None:
    if not path.exists():
        run(*command, **environment)


def write_other_kind(path: Path) -> Path:
    code, manual = inspect.getsource(argparse), "\n".join(topics.values())
    path.write_text("\n".join(text[at : at + 4000] for at in range(0, 80_000, 4000) for text in (code, manual)))
    return path


def by_llama_cpp(half: Path, text: Path, chunks: int, threads: int) -> Judge:
    logits = half.with_name(f"{text.stem}-{chunks}.logits")
    command = [llama_cpp("llama-perplexity"), "-f", text, "--chunks", chunks, "-t", threads, "-b", 512]
    make(logits, *command, "-m", half, "--kl-divergence-base", logits)

    def judge(path: Path) -> float:
        said = run(*command, "-m", path, "--kl-divergence-base", logits, "--kl-divergence").output
        return float(re.findall(r"Mean +KLD: +(\S+)", said)[0])

    return judge


def by_auto_round(command: str, source: Path, text: Path, type: str, iterations: int, folder: Path) -> Path:
    """It takes the first 512 tokens of each sample, so the text is cut into pieces that are a little longer."""
    whole, samples = text.read_text(), folder / "samples.json"
    samples.write_text(json.dumps([whole[at : at + 3000] for at in range(0, 32 * 3000, 3000)]))
    output = folder / f"auto-round-{iterations}-{type}"
    data = "--dataset", samples, "--nsamples", 32, "--seqlen", 512, "--batch_size", 2
    wanted = "--format", f"gguf:{type.lower()}", "--iters", iterations, "--output_dir", output
    make(output, *shlex.split(command), "--model_name", source, *data, *wanted)
    return next(output.rglob("*.gguf"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path, help="the baseline's text")
    parser.add_argument("test", type=Path, help="WikiText-2's test text")
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--types", nargs="+", default=["Q4_K_M"])
    parser.add_argument("--chunks", type=int, default=12, help="of each text that is judged")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--our-text", default="auto", help="what `--calibrate` gets")
    parser.add_argument("--auto-round", metavar="COMMAND", help="Intel's; it gets the baseline's text")
    parser.add_argument("--iterations", type=int, nargs="+", default=[0, 200], help="of auto-round's tuning")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="an SVG to draw, of loss against size")
    parser.add_argument("--keep", type=Path, help="a folder for the files; those that it has are not made again")
    options = parser.parse_args()
    source, text, threads = checkpoint(options.model), options.calibration, options.threads

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        half, matrix = folder / "F16.gguf", folder / "imatrix.gguf"
        make(half, GGUFSMITH, "convert", source, "-t", "F16", "-o", half)
        make(matrix, llama_cpp("llama-imatrix"), "-m", half, "-f", text, "--chunks", 32, "-t", threads, "-o", matrix)
        theirs = [folder / f"{type}.gguf" for type in options.types]
        for type, path in zip(options.types, theirs, strict=True):
            make(path, llama_cpp("llama-quantize"), "--imatrix", matrix, half, path, type, threads)

        files = {BASELINE: theirs}
        for count in options.iterations if options.auto_round else ():
            paths = [by_auto_round(options.auto_round, source, text, type, count, folder) for type in options.types]
            files[f"auto-round --iters {count}"] = paths
        for method in options.methods:
            wanted = [f"--type={type}" for type in options.types]
            if method == "size":
                wanted = [f"--target-size={path.stat().st_size}" for path in theirs]
            wanted += ["--calibrate", options.our_text, "--effort", "quick" if method == "quick" else "full"]
            ours = folder / f"{method}-{Path(options.our_text).stem}"
            command = GGUFSMITH, "convert", source, *wanted, "--threads", threads, "-o", f"{ours}/"
            make(ours, *command, OMP_NUM_THREADS=str(threads))
            files[METHODS[method]] = sorted(ours.glob("*.gguf"), key=lambda path: path.stat().st_size)

        texts = options.test, write_other_kind(folder / "other.txt")
        judges = [by_llama_cpp(half, each, options.chunks, threads) for each in texts]
        losses = {path: [judge(path) for judge in judges] for paths in files.values() for path in paths}
        megabytes = {path: path.stat().st_size / 1e6 for path in losses}

    def row(method: str, index: int) -> list[str]:
        path = files[method][index]
        ratios = [
            f"{own:.4f} ({own / base:.2f})" for own, base in zip(losses[path], losses[theirs[index]], strict=True)
        ]
        return [options.types[index], f"`{method}`", f"{megabytes[path]:.1f} MB", *ratios]

    rows = [row(method, index) for index in range(len(theirs)) for method in files]
    print_table(("Mix", "Method", "Size", "WikiText-2", "Code and manuals"), rows)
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
