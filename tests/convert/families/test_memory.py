"""Peak memory at the layer sizes of published models, whose weights are zeros here.

A conversion holds its tables, and one chunk on each thread. Every family is held to a bound on those two, which takes
no file. The families that need most, or that repack large tensors, are then measured as whole commands.
"""

import json
import tracemalloc
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from ggufsmith.convert.family import in_working_precision, text_config
from ggufsmith.convert.mapping.rules import apply_rules, reverse_rules
from ggufsmith.formats import safetensors, views
from ggufsmith.formats.model import Entry
from ggufsmith.formats.tensors import Stored
from ggufsmith.quant.errors import FormatError
from ggufsmith.quant.types import TensorType
from ggufsmith.write.chunks import CHUNK_VALUES, Division
from support import needs, published_sizes
from support.cases import CASES
from support.families import family_of
from support.memory import on_linux, peak_bytes
from support.tokenizers import save_bpe

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

LIMIT = 400e6
TABLES_LIMIT = CHUNK_LIMIT = 50e6
THREADS = "--threads", 2
CUT = {"num_hidden_layers": 1, "vocab_size": 320, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
FEW = {"num_experts": 4, "num_experts_per_tok": 2}
GROUPED = {"n_routed_experts": 2, "num_experts_per_tok": 2, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}
REARRANGED = {
    "deepseek_v3": GROUPED,
    "gpt2": {"n_embd": 1600, "n_head": 25},
    "gpt_oss": {"num_local_experts": 4},
    "qwen3_5_moe_text": FEW,
    "qwen3_next": FEW,
}


@dataclass(frozen=True)
class Zeros:
    name = "zeros"
    size = 1 << 62

    def read(self, offset, count):
        return np.zeros(count, np.uint8)


@contextmanager
def allocations():
    """Gives a function for the most bytes that were held at once, NumPy's among them."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@cache
def chunk_peak(tensor):
    """Of the first, middle and last chunks in which the writer would read it. Equal views of zeros cost the same."""
    division = Division.of(tensor, CHUNK_VALUES, by_matrix=False)
    with allocations() as peak:
        for chunk in {0, division.chunks // 2, division.chunks - 1}:
            tensor.rows(division.start_of(chunk), division.start_of(chunk + 1))
        return peak()


def chunk_peaks(tensors):
    return {name: chunk_peak(tensor) for name, tensor in tensors.items()}


@pytest.mark.parametrize("name", CASES)
def test_no_family_holds_much_beside_a_chunk_or_in_one(name):
    built = published_sizes.config_of(name)
    model = published_sizes.hollow_model(built)
    raw = json.loads(json.dumps(built.to_dict())) | {"architectures": built.architectures or [type(model).__name__]}
    source = {
        weight: Stored(
            TensorType.BF16 if tensor.is_floating_point() else TensorType.I64, tuple(tensor.shape), Zeros(), 0
        )
        for weight, tensor in model.state_dict().items()
    }
    config = (family := family_of(raw)).read_config(text_config(raw))
    assert getattr(config, family.keys["embedding_length"]) >= 512
    with allocations() as peak:
        converted = apply_rules(rules := list(family.rules(config)), source)
        with suppress(FormatError):  # some hash constants cannot be zeros
            family.tensor_metadata(config, converted)
        tables = peak()
    peaks = chunk_peaks(in_working_precision(converted))
    if CASES[name].exports:
        stored = {target: Stored(TensorType.F32, tensor.shape, Zeros(), 0) for target, tensor in converted.items()}
        peaks |= chunk_peaks(reverse_rules(rules, stored))
    worst = max(peaks, key=peaks.get)
    print(f"{name}: tables {tables / 1e6:.1f} MB, a chunk of {worst} {peaks[worst] / 1e6:.0f} MB")
    assert tables < TABLES_LIMIT
    assert peaks[worst] < CHUNK_LIMIT, worst


def test_a_view_that_reads_a_whole_tensor_for_each_chunk_is_found_out():
    one_row = Stored(TensorType.BF16, (1, 1 << 25), Zeros(), 0)
    assert chunk_peak(views.reshape(views.widen(one_row), (1 << 13, 1 << 12))) > CHUNK_LIMIT


def packed(entry):
    count, inputs, outputs = entry.shape
    by_block = count, outputs, inputs // 32
    yield Entry(f"{entry.name}_blocks", TensorType.I8, (*by_block, 16), entry.nbytes // 4)
    yield Entry(f"{entry.name}_scales", TensorType.I8, by_block, entry.nbytes // 64)


def save_zeros(folder, model_type, mxfp4):
    """As a sparse file, which takes no disk."""
    config = needs.module("transformers").AutoConfig.for_model(model_type, **CUT | REARRANGED[model_type])
    weights = published_sizes.hollow_model(config).state_dict()
    entries = [Entry(name, TensorType.BF16, tuple(t.shape), 2 * t.numel()) for name, t in weights.items()]
    layout = safetensors.layout([e for w in entries for e in (packed(w) if mxfp4 and len(w.shape) == 3 else [w])])
    config.save_pretrained(folder)
    save_bpe(folder)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(layout.headers[0])
        file.truncate(layout.size)
    return folder


@on_linux
@pytest.mark.parametrize(("model_type", "mxfp4"), [("gpt_oss", True), *((name, False) for name in REARRANGED)])
def test_convert_and_export_stay_within_400_mb(model_type, mxfp4, tmp_path):
    path, back = tmp_path / "model.gguf", tmp_path / "back"
    try:
        converting = peak_bytes("convert", save_zeros(tmp_path / "source", model_type, mxfp4), "-o", path, *THREADS)
        exporting = peak_bytes("export", path, "-o", back, *THREADS, *(() if mxfp4 else ("-t", "BF16")))
    finally:
        for large in (path, back / "model.safetensors"):
            large.unlink(missing_ok=True)
    print(f"{model_type}: convert {converting / 1e6:.0f} MB, export {exporting / 1e6:.0f} MB")
    assert max(converting, exporting) < LIMIT
