"""Speed and error of the kernels against libggml: one thread, real weights, both in the same run.

    GGUFSMITH_LLAMA_CPP=/prefix python benchmarks/encoding.py [--type Q4_K]... [--search fast]...

Speed is CPU time, the best of several interleaved runs. Error is the squared error, weighted by importance where
there is one, as a ratio to libggml's: the geometric mean over the tensors, and the worst of them.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import click
import numpy as np
from huggingface_hub import snapshot_download

from ggufsmith.quant import codec, isa
from ggufsmith.quant.types import TensorType

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.ggml import Ggml, squared_error

MODELS = ("ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct")
TENSORS_PER_MODEL = 8
VALUES_PER_TENSOR = 1 << 16
RUNS = 5
SECONDS_PER_TURN = 0.02  # a single pass of under a millisecond would mostly time the caches that the last encoder left
SECONDS_PER_ROW = 1.5  # after which no further run is started


def sample_weights(model):
    """The middle rows of matrices from every depth of a checkpoint, cut to whole blocks of 256."""
    matrices = []
    for path in sorted(Path(snapshot_download(model, allow_patterns=["*.safetensors"])).glob("*.safetensors")):
        data = np.memmap(path, np.uint8, "r")
        start = 8 + int(data[:8].view("<u8")[0])
        for entry in json.loads(bytes(data[8:start])).values():
            shape = entry.get("shape", ())
            if len(shape) > 1 and shape[-1] >= 256 and np.prod(shape) >= 1.5 * VALUES_PER_TENSOR:
                first, last = entry["data_offsets"]
                type = TensorType[entry["dtype"]]
                matrices.append((data[start + first : start + last].reshape(-1, type.nbytes(shape[-1])), type))
    for index in np.random.default_rng(0).permutation(len(matrices))[:TENSORS_PER_MODEL]:
        rows, type = matrices[index]
        columns = rows.shape[1] // type.block_bytes // 256 * 256
        count = min(len(rows), VALUES_PER_TENSOR // columns)
        first = (len(rows) - count) // 2
        yield np.ascontiguousarray(codec.decode(rows[first : first + count], type)[:, :columns])


def synthetic_importance(columns, seed):
    """Log-normal, like the mean squares of activations: most columns alike, a few far above them."""
    return np.random.default_rng(seed).lognormal(size=columns).astype(np.float32)


def race(encoders, samples):
    """For each encoder, its least CPU time over all the samples, and its blocks."""
    seconds = dict.fromkeys(encoders, float("inf"))
    blocks = {}
    deadline = time.thread_time() + SECONDS_PER_ROW
    for _ in range(RUNS):
        for name, encode in encoders.items():
            turn_ends = time.thread_time() + SECONDS_PER_TURN
            while (start := time.thread_time()) < turn_ends:
                blocks[name] = [encode(values, importance=importance) for values, importance in samples]
                seconds[name] = min(seconds[name], time.thread_time() - start)
        if time.thread_time() > deadline:
            break
    return seconds, blocks


def table_row(ggml, type, samples, searches):
    encoders = {"ggml": partial(ggml.encode, type=type)}
    encoders |= {search: partial(codec.encode, type=type, search=search) for search in searches}
    for encode in encoders.values():  # builds codebooks, which is not what is being timed
        encode(samples[0][0][:1], importance=samples[0][1])
    seconds, blocks = race(encoders, samples)

    def errors(name):
        pairs = zip(samples, blocks[name], strict=True)
        return np.array([squared_error(x, codec.decode(b, type), importance) for (x, importance), b in pairs])

    cells = [f"{sum(values.size for values, _ in samples) / seconds['ggml'] / 1e6:.1f}"]
    peer_errors = errors("ggml")
    for search in searches:
        cells.append(f"{seconds['ggml'] / seconds[search]:.1f}x")
        if all(map(np.array_equal, blocks[search], blocks["ggml"])):
            cells.append("same bytes")
        else:
            ratios = errors(search) / peer_errors
            cells.append(f"{np.exp(np.log(ratios).mean()):.3f} ({ratios.max():.3f})")
    return cells


@click.command(help=__doc__)
@click.option("--llama-cpp", envvar="GGUFSMITH_LLAMA_CPP", required=True, type=Path, help="Prefix with lib/ in it.")
@click.option("--type", "types", multiple=True, type=TensorType.parse, help="Default: all.")
@click.option("--search", "searches", multiple=True, type=click.Choice(codec.SEARCHES), default=codec.SEARCHES)
@click.option("--importance/--no-importance", default=None, help="Default: both.")
@click.option("--model", "models", multiple=True, default=MODELS, help="Hub id of a safetensors checkpoint.")
def main(llama_cpp, types, searches, importance, models):
    ggml = Ggml(llama_cpp / "lib/libggml-base.so")
    weights = [values for model in models for values in sample_weights(model)]
    print(f"{isa.active()}, {len(weights)} tensors, {sum(values.size for values in weights):,} weights\n")
    header = ["Type", "Importance", "ggml, M weights/s"]
    header += [title for search in searches for title in (f"`{search}` speed", "error (worst)")]
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for type in types or sorted(codec.ENCODABLE - {TensorType.F32}, key=lambda type: type.id):
        for weighted in (False, True) if importance is None else (importance,):
            if (weighted and not type.is_quantized) or (not weighted and type in codec.NEEDS_IMPORTANCE):
                continue
            samples = [(x, synthetic_importance(x.shape[1], i) if weighted else None) for i, x in enumerate(weights)]
            cells = table_row(ggml, type, samples, searches)
            print("|", " | ".join([type.name, "yes" if weighted else "no", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
