"""What `verify` catches and what it lets pass: sound files, and the same files with one fault written into each.

The parts: `quick` times the command on SmolLM2, `granite` gives its time and memory on a mixture of experts, `sound`
verifies files of many types and origins, and `faults` is the fault matrix.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from measure import GRANITE, SMOLLM, checkpoint, llama_cpp, print_table, run

import ggufsmith
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from ggufsmith.run.verify import logits, outputs
from ggufsmith.run.verify.trial import Trial

ROOT = Path(__file__).parents[1]
SIBLING = "HuggingFaceTB/SmolLM2-135M"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
TINY_GEMMA = "gemma 3"  # no published model here has a sliding window
FAULTY_TYPES = ("F16", "Q8_0", "Q4_K_M")
# The peak of this process alone. GNU time would give llama-server's, if that is higher.
TIMED = """
import resource, sys
from ggufsmith.tools.start import main
try:
    main()
finally:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""


class Fault(NamedTuple):
    name: str
    model: str
    check: str
    keys: dict[str, object] | None = None
    tensors: Callable[[Path], None] | None = None
    made_from: str | None = None


def rows_of(path: Path, pattern: str) -> list[np.memmap]:
    """The bytes of each tensor that matches, to be changed in place."""
    tensors = [each for name, each in read_model(FileSource.open(path)).tensors.items() if re.search(pattern, name)]
    return [np.memmap(path, np.uint8, "r+", each.offset, (each.row_count, each.row_bytes)) for each in tensors]


def unpermute(path: Path) -> None:
    for rows in rows_of(path, r"attn_[qk]\."):
        rows[:] = rows.reshape(-1, 32, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape).copy()  # heads of 64


def swap(path: Path) -> None:
    gate, up = rows_of(path, r"blk\.14\.ffn_(gate|up)")
    gate[:], up[:] = up.copy(), gate.copy()


def shift_norm(path: Path) -> None:
    rows_of(path, r"blk\.14\.attn_norm")[0].view(np.float32)[:] += 1


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
FAULTS = (
    Fault("Pre-tokenizer `llama-bpe`", SMOLLM, "tokens", {"tokenizer.ggml.pre": "llama-bpe"}),
    Fault("BOS flag on", SMOLLM, "tokens", {"tokenizer.ggml.add_bos_token": True}),
    Fault("End token is a line break", SMOLLM, "stop", {"tokenizer.ggml.eos_token_id": 198}),
    Fault("Template without its default system message", SMOLLM, "template", {"tokenizer.chat_template": CHATML}),
    Fault("RoPE base 10,000 for 100,000", SMOLLM, "outputs", {"llama.rope.freq_base": 1e4}),
    Fault("Linear RoPE scaling by 2", SMOLLM, "outputs", {"llama.rope.scaling.factor": 2.0}),
    Fault("Norm epsilon 1e-6 for 1e-5", SMOLLM, "outputs", {"llama.attention.layer_norm_rms_epsilon": 1e-6}),
    Fault("Q and K left unpermuted", SMOLLM, "outputs", tensors=unpermute),
    Fault("`ffn_gate` and `ffn_up` swapped in one layer", SMOLLM, "outputs", tensors=swap),
    Fault("One norm off by one", SMOLLM, "outputs", tensors=shift_norm),
    Fault("The base model's weights", SMOLLM, "outputs", made_from=SIBLING),
    Fault("Sliding window 10 for 5", TINY_GEMMA, "outputs", {"gemma3.attention.sliding_window": 10}),
    Fault("CLS pooling for mean", MINILM, "outputs", {"bert.pooling_type": 2}),
    Fault("7 experts in use for 8", GRANITE, "outputs", {"granitemoe.expert_used_count": 7}),
)


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.programs = folder, llama_cpp("llama-server").parent

    def source(self, model: str) -> Path:
        if model != TINY_GEMMA:
            return checkpoint(model)
        sys.path.append(str(ROOT / "tests"))
        from support.cases import CASES

        return folder if (folder := self.folder / "gemma").exists() else CASES[model].save(folder)

    def file(self, model: str, type: str, maker: str = "ggufsmith") -> Path:
        path = self.folder / f"{model.rpartition('/')[2]}-{type}-{maker}.gguf"
        if path.exists():
            return path
        if maker == "llama.cpp" and type == "F16":
            script = self.programs.parent / "src" / "convert_hf_to_gguf.py"
            run(sys.executable, script, self.source(model), "--outtype", "f16", "--outfile", path)
        elif maker == "llama.cpp":
            run(llama_cpp("llama-quantize"), self.file(model, "F16", maker), path, type)
        else:
            # With little text, calibration moves the weights furthest.
            calibration = {"calibrate": ROOT / "docs" / "tokenizers.md", "chunks": 4 if model == SMOLLM else 1}
            ggufsmith.convert_model(self.source(model), path, type, **calibration if maker == "calibrated" else {})
        return path

    def verify(self, path: Path, model: str) -> ggufsmith.Verification:
        return ggufsmith.verify_model(path, self.source(model), llama_cpp=self.programs)

    def timed(self, model: str, *types: str) -> None:
        rows = []
        for type in types:
            options = "--base", self.source(model), "--llama-cpp", self.programs
            cost = run(sys.executable, "-P", "-c", TIMED, "verify", self.file(model, type), *options)
            rows.append((model, type, "passes", f"{cost.seconds:.1f}", f"{int(cost.output.split()[-1]) / 1e6:.0f}"))
        print_table(("Model", "Type", "Result", "Seconds", "Our peak, MB"), rows)

    def sound(self, wanted: str) -> Iterator[tuple[object, ...]]:
        cases = [(SMOLLM, type, "ggufsmith") for type in ("F32", "F16", "Q8_0", "Q4_K_M", "Q2_K")]
        cases += [(SMOLLM, "Q4_K_M", "calibrated")]
        cases += [(SMOLLM, type, "llama.cpp") for type in ("F16", "Q2_K")]
        cases += [(GPT2, "Q2_K", maker) for maker in ("ggufsmith", "calibrated")]  # llama.cpp's converter refuses it
        cases += [(MINILM, type, maker) for type in ("F16", "Q2_K") for maker in ("ggufsmith", "llama.cpp")]
        for model, type, maker in cases:
            if re.search(wanted, f"{model} {type} {maker}"):
                found = self.verify(self.file(model, type, maker), model)
                yield model, type, maker, "passes" if found.ok else f"FAILS {failures(found)}", excess(found)

    def faulty(self, fault: Fault, type: str) -> str:
        sound, path = self.file(fault.model, type), self.folder / f"faulty-{os.getpid()}.gguf"
        if fault.made_from:
            ggufsmith.convert_model(self.source(fault.made_from), path, type, tokenizer=self.source(fault.model))
        elif fault.keys:
            ggufsmith.edit_model(sound, path, set=fault.keys)
        else:
            fault.tensors(shutil.copyfile(sound, path))
        with mock.patch.object(outputs, "Trial", sharing_twin(sound) if fault.keys else Trial):
            found = self.verify(path, fault.model)
        path.unlink()
        failed = failures(found)
        return ("caught" if failed == [fault.check] else f"MISSED {failed}") + (
            f" ({excess(found)})" if fault.check == "outputs" else ""
        )


_first_trials: dict[Path, Trial] = {}


def sharing_twin(sound: Path) -> Callable[..., Trial]:
    """Files that differ only in their keys have the same twin, which is run once."""

    class Sharing(Trial):
        @cached_property
        def first(self) -> Trial:
            return _first_trials.setdefault(sound, Trial(self.runtime, self.source, self.probe, tensors, self.progress))

        twin = property(lambda self: self.first.twin)
        exact = property(lambda self: self.first.exact)
        noisy = property(lambda self: self.first.noisy)

    tensors = read_model(FileSource.open(sound)).tensors
    return lambda runtime, source, probe, _, progress: Sharing(runtime, source, probe, tensors, progress)


def failures(found: ggufsmith.Verification) -> list[str]:
    for check in found.checks:
        if check.status == "fail":
            print(f"{check.name}: {check.detail:.600}", file=sys.stderr, flush=True)
    return [check.name for check in found.checks if check.status == "fail"]


def excess(found: ggufsmith.Verification) -> str:
    (check,) = (check for check in found.checks if check.name == "outputs")
    return check.detail if check.error is None else f"{check.error:.3%} / {check.limit:.2%}"


def logged(rows: Iterator[tuple[object, ...]]) -> list[tuple[object, ...]]:
    """The runs are long, so each row is also shown as it comes."""
    return [row for row in rows if not print(*row, sep=" | ", file=sys.stderr, flush=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=("quick", "granite", "sound", "faults"))
    parser.add_argument("--only", default="", help="a pattern for the model, type or name of the rows to run")
    parser.add_argument("--types", nargs="+", default=FAULTY_TYPES, help="for the faults")
    parser.add_argument("--keep", type=Path, help="a folder in which sound files stay from one run to the next")
    parser.add_argument("--context", type=int, default=logits.CONTEXT, help="a shorter text, for `sound` and `faults`")
    options = parser.parse_args()
    logits.CONTEXT = options.context
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.keep or Path(scratch))
        bench.folder.mkdir(parents=True, exist_ok=True)
        if "quick" in options.parts:
            bench.timed(SMOLLM, "F16", "Q4_K_M")
        if "granite" in options.parts:
            bench.timed(GRANITE, "Q4_K_M")
        if "sound" in options.parts:
            print_table(("Model", "Type", "Made by", "Result", "Error / limit"), logged(bench.sound(options.only)))
        if "faults" in options.parts:
            faults = [fault for fault in FAULTS if re.search(options.only, f"{fault.model} {fault.name}")]
            rows = ((f.name, f.model, f.check, *(bench.faulty(f, type) for type in options.types)) for f in faults)
            print_table(("Fault", "Model", "Check", *options.types), logged(rows))


if __name__ == "__main__":
    main()
