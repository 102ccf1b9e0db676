"""Time and peak memory of `convert --calibrate` at each effort, beside llama.cpp's three steps and a dry run's figures.

With `--large-layer`, the model is a seeded mixture of experts whose one layer is 10 GB in float32. That needs 15 GB of
free disk in the temporary folder.
"""

import argparse
import json
import shlex
import tempfile
from pathlib import Path

import numpy as np
from measure import GGUFSMITH, GRANITE, Cost, checkpoint, llama_cpp, print_table, run
from scale import outside_layers, save_bpe, save_shard, write_json

WIDTH, EXPERT_WIDTH = 2048, 1536


def save_large_layer(folder: Path, experts: int) -> Path:
    config = {
        "model_type": "mixtral", "vocab_size": 32000, "hidden_size": WIDTH, "intermediate_size": EXPERT_WIDTH,
        "num_hidden_layers": 1, "num_attention_heads": 16, "num_key_value_heads": 16, "num_local_experts": experts,
        "num_experts_per_tok": 8,
    }  # fmt: skip
    shapes: dict[str, tuple[int, ...]] = {f"self_attn.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"}
    shapes |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes["block_sparse_moe.gate"] = experts, WIDTH
    for expert in range(experts):
        own = {"w1": (EXPERT_WIDTH, WIDTH), "w2": (WIDTH, EXPERT_WIDTH), "w3": (EXPERT_WIDTH, WIDTH)}
        shapes |= {f"block_sparse_moe.experts.{expert}.{name}": shape for name, shape in own.items()}
    layer = {f"model.layers.0.{name}.weight": ("BF16", shape) for name, shape in shapes.items()}
    weights = 0.02 * np.random.default_rng(0).standard_normal(8_000_009, np.float32)
    folder.mkdir()
    filling = (weights.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    save_shard(folder / "model.safetensors", {**outside_layers(config), **layer}, filling)
    save_bpe(folder)
    write_json(folder / "config.json", config)
    return folder


def baseline(converter: str, source: Path, text: Path, type: str, threads: int, folder: Path) -> dict[str, Cost]:
    half, matrix, output = folder / "F16.gguf", folder / "imatrix.gguf", folder / f"{type}.gguf"
    measuring = "-m", half, "-f", text, "--chunks", 32, "-t", threads, "-o", matrix
    steps = {
        "converter": run(*shlex.split(converter), source, "--outtype", "f16", "--outfile", half),
        "llama-imatrix": run(llama_cpp("llama-imatrix"), *measuring),
        "llama-quantize": run(llama_cpp("llama-quantize"), "--imatrix", matrix, half, output, type, threads),
    }
    total = Cost(sum(cost.seconds for cost in steps.values()), max(cost.megabytes for cost in steps.values()), "")
    return steps | {"all three": total}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="the baseline's")
    parser.add_argument("--our-text", default="auto", help="what `--calibrate` gets")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    parser.add_argument("--model", default=GRANITE, help="a name on the Hub, or a folder")
    parser.add_argument("--large-layer", type=int, nargs="?", const=270, metavar="EXPERTS")
    parser.add_argument("--type", default="Q4_K_M")
    parser.add_argument("--efforts", nargs="*", default=["quick", "full"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--converter", help="the command of llama.cpp's converter; without it, there is no baseline")
    parser.add_argument("--earlier", help="the command of an earlier ggufsmith, to time that too")
    options = parser.parse_args()
    threads = options.threads

    with tempfile.TemporaryDirectory() as temporary:
        folder, source = options.keep or Path(temporary), Path(options.model)
        if options.large_layer:
            source = save_large_layer(folder / "model", options.large_layer)
        elif not source.is_dir():
            source = checkpoint(options.model)

        def calibrate(program: list[object], name: str, text: object, *flags: str) -> Cost:
            output = folder / f"{name}-{Path(str(text)).stem}"
            words = source, "--calibrate", text, "-t", options.type, "--threads", threads, *flags
            return run(*program, "convert", *words, "-o", f"{output}/", OMP_NUM_THREADS=str(threads))

        costs, expected = {}, {}
        if options.converter:
            costs |= baseline(options.converter, source, options.text, options.type, threads, folder)
        if options.earlier:
            costs["earlier ggufsmith"] = calibrate([*shlex.split(options.earlier)], "earlier", options.text)
        for effort in options.efforts:
            name = f"`--effort {effort}`"
            job = [GGUFSMITH], effort, options.our_text, "--effort", effort
            plan = json.loads(calibrate(*job, "--dry-run", "--json").output)["calibration"]
            expected[name] = f"{plan['seconds']:.0f} s, {plan['memory'] / 1e6:.0f} MB"
            costs[name] = calibrate(*job)

    peers = [name for name in ("all three", "earlier ggufsmith") if name in costs]
    rows = [
        (
            name,
            f"{cost.seconds:.0f} s",
            f"{cost.megabytes:.0f} MB",
            *(f"{cost.seconds / costs[peer].seconds:.2f}" for peer in peers),
            expected.get(name, ""),
        )
        for name, cost in costs.items()
    ]
    print_table(("Step", "Time", "Peak memory", *(f"Time over {peer}" for peer in peers), "Dry run"), rows)


if __name__ == "__main__":
    main()
