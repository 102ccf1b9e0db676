"""Projects the time that 70B and 671B models would take on several machines, from rates measured on this one.

Needs the `ray` extra. The slowest of four resources sets each time: the cores, each machine's network, the storage
that all share, and the one process that hands out Ray's tasks.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from measure import print_table
from scale import DEEPSEEK_671B, Shapes, llama_layer, outside_layers, save_bpe, save_shard, write_json

import ggufsmith
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from ggufsmith.recipes.variant import copy_of
from ggufsmith.write import cluster
from ggufsmith.write.chunks import CHUNK_VALUES, transfers_of
from ggufsmith.write.plan import plan
from ggufsmith.write.tasks import Backlog, Report

LAYERS = 4
LLAMA_70B = {
    "model_type": "llama", "vocab_size": 32000, "hidden_size": 8192, "intermediate_size": 28672,
    "num_attention_heads": 64, "num_key_value_heads": 8,
}  # fmt: skip
Q4_K_M_BYTES = 0.605
"""For each weight, in the 671B model of scale.py."""


class Rates(NamedTuple):
    """In weights a second."""

    core: float
    coordinator: float


def as_fp8(shapes: Shapes) -> tuple[Shapes, Shapes]:
    """The matrices, and the rest."""
    matrices = {name: ("F8_E4M3", shape) for name, (_, shape) in shapes.items() if len(shape) == 2}
    scales = {f"{name}_scale_inv": ("F32", tuple(n // 128 for n in shape)) for name, (_, shape) in matrices.items()}
    return matrices, scales | {name: entry for name, entry in shapes.items() if name not in matrices}


def save_model(folder: Path, fp8: bool) -> None:
    rng = np.random.default_rng(0)
    floats = (0.02 * rng.standard_normal(8_000_009, np.float32)).view(np.uint32) >> 16
    halves = floats.astype(np.uint16).tobytes()
    config = LLAMA_70B | {"num_hidden_layers": LAYERS}
    layers = {name: entry for number in range(LAYERS) for name, entry in llama_layer(number, config).items()}
    index = save_shard(folder / "ends.safetensors", outside_layers(config), halves)
    if fp8:
        matrices, rest = as_fp8(layers)
        finite = rng.integers(0x30, 0x70, 8_000_009, np.uint8) | rng.integers(0, 2, 8_000_009, np.uint8) << 7
        index |= save_shard(folder / "matrices.safetensors", matrices, finite.tobytes())
        index |= save_shard(folder / "rest.safetensors", rest, np.full(1024, 2**-10, np.float32).tobytes())
        config["quantization_config"] = DEEPSEEK_671B["quantization_config"]
    else:
        index |= save_shard(folder / "layers.safetensors", layers, halves)
    save_bpe(folder)
    write_json(folder / "config.json", config)
    write_json(folder / "model.safetensors.index.json", {"weight_map": index})


def measure(fp8: bool, weights: float) -> Rates:
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), fp8)
        return Rates(core_rate(Path(folder)), coordinator_rate(Path(folder), weights))


def core_rate(folder: Path) -> float:
    """One Ray worker does the work. The clock runs from its first result to its last."""
    marks = []

    def mark(stage: str, done: int, total: int) -> None:
        marks.append((done, time.perf_counter()))

    ggufsmith.convert_model(folder, folder / "out.gguf", threads=1, executor="ray", progress=mark)
    weights, seconds = np.subtract(marks[-1], marks[0])
    return weights / seconds


def coordinator_rate(folder: Path, weights: float) -> float:
    """The model's tensors, over and over up to so many weights, go to a worker that answers at once."""
    files = plan(copy_of(load_checkpoint(Source(folder)).model), folder / "unwritten.gguf")
    once = list(transfers_of([files], CHUNK_VALUES))
    repeats = round(weights / sum(each.tensor.size for each in once))
    backlog = Backlog([replace(each) for _ in range(repeats) for each in once], 0, ())
    with mock.patch.object(cluster, "_run", lambda *_: Report(0, 0, {})):
        marks = [time.perf_counter() for _ in cluster.on_ray(backlog, 1)]
    return backlog.size * (1 - 1 / len(marks)) / (marks[-1] - marks[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=16, help="of each machine")
    parser.add_argument("--network", type=float, default=1.25, help="GB/s into each machine")
    parser.add_argument("--storage", type=float, default=10, help="GB/s read and written, for all machines")
    options = parser.parse_args()

    rows = []
    for name, weights, width in (("70B, BF16", 70.6e9, 2), ("671B, FP8", 671e9, 1)):
        rates = measure(width == 1, weights)
        cells = [name, *(f"{rate / 1e9:.2f} G weights/s" for rate in rates)]
        for machines in (1, 8, 64):
            seconds = {
                "cores": weights / (rates.core * options.cores * machines),
                "network": weights * width / (options.network * 1e9 * machines),
                "storage": weights * (width + Q4_K_M_BYTES) / (options.storage * 1e9),
                "coordinator": weights / rates.coordinator * (machines > 1),
            }
            limit = max(seconds, key=seconds.get)
            cells.append(f"{seconds[limit]:.0f} s ({limit})")
        rows.append(cells)
    print_table(("Model", "One core", "Coordinator", "1 machine", "8 machines", "64 machines"), rows)


if __name__ == "__main__":
    main()
