"""Quality of the default search: the KL divergence of our files over that of llama-quantize's.

Both programs quantize the same F32 file, without and with the same importance matrix, and llama-perplexity measures
each result against that file. A ratio under 1 means that ours is nearer.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from measure import GGUFSMITH, SMOLLM, checkpoint, llama_cpp, print_table, run

# Most rows of SmolLM2 are 576 long and fall back to the 32-value types. Those of GPT-2 take the k-quants.
MODELS = (SMOLLM, "openai-community/gpt2")
MIXES = ("Q2_K", "Q3_K_M", "IQ4_XS", "Q4_K_M", "Q5_K_M", "Q6_K")
CONTEXT = 512


class Comparison(NamedTuple):
    model: str
    mix: str
    weighted: bool
    theirs: float
    ours: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def cells(self) -> tuple[str, ...]:
        numbers = f"{self.theirs:.5f}", f"{self.ours:.5f}", f"{self.ratio:.3f}"
        return self.model, self.mix, "yes" if self.weighted else "no", *numbers


def compare(model: str, folder: Path, options: argparse.Namespace) -> Iterator[Comparison]:
    base, logits, imatrix, small = (folder / name for name in ("base.gguf", "logits", "imatrix.gguf", "small.gguf"))
    sizes = "--ctx-size", CONTEXT, "--batch-size", CONTEXT, "--chunks", options.chunks, "--threads", options.threads
    perplexity = llama_cpp("llama-perplexity"), "--kl-divergence-base", logits, *sizes
    run(GGUFSMITH, "convert", checkpoint(model), "-t", "F32", "-o", base)
    run(*perplexity, "-m", base, "-f", options.text)
    if options.calibration_text:
        run(llama_cpp("llama-imatrix"), "-m", base, "-f", options.calibration_text, "-o", imatrix, "--no-ppl", *sizes)

    def divergence(*quantizer: object, mix: str) -> float:
        run(*quantizer, base, small, mix, options.threads)
        report = run(*perplexity, "-m", small, "--kl-divergence").output
        (mean,) = re.findall(r"Mean +KLD: +([\d.]+)", report)
        return float(mean)

    for weighted in (False, True) if options.calibration_text else (False,):
        flags = ("--imatrix", imatrix) if weighted else ()
        for mix in options.mix or MIXES:
            theirs = divergence(llama_cpp("llama-quantize"), *flags, mix=mix)
            ours = divergence(GGUFSMITH, "quantize", "--search", options.search, *flags, mix=mix)
            yield Comparison(model.rpartition("/")[2], mix, weighted, theirs, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", required=True, help="to measure on, such as WikiText-2's test part")
    parser.add_argument("--calibration-text", help="another text, for the runs with an importance matrix")
    parser.add_argument("--model", action="append", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--mix", action="append", help=f"default: {', '.join(MIXES)}")
    parser.add_argument("--search", default="fast")
    parser.add_argument("--chunks", type=int, default=8, help=f"of {CONTEXT} tokens each")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    results: list[Comparison] = []
    for model in options.model or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            results += compare(model, Path(folder), options)
    print_table(("Model", "Mix", "Importance", "llama-quantize", "ggufsmith", "Ratio"), map(Comparison.cells, results))
    print(f"Geometric mean of {len(results)} ratios: {geometric_mean(result.ratio for result in results):.3f}")


if __name__ == "__main__":
    main()
