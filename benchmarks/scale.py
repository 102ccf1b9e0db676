"""Time and memory as models grow: 135M against 1.3B, a synthetic 13B, the headers of a 671B, and calibration.

The 13B model needs 35 GB of free disk in the temporary folder.
"""

import argparse
import json
import math
import re
import struct
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from measure import GGUFSMITH, GRANITE, SMOLLM, Cost, checkpoint, print_table, run, warm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.checkpoints import save_llama
from support.server import REPOSITORY, serving
from support.tokenizers import save_bpe, write_json

Shapes = Mapping[str, tuple[str, tuple[int, ...]]]
WIDTHS = {"F8_E4M3": 1, "BF16": 2, "F32": 4}

LLAMA_13B = {
    "model_type": "llama", "vocab_size": 32000, "hidden_size": 5120, "intermediate_size": 13824,
    "num_attention_heads": 40, "num_hidden_layers": 40,
}  # fmt: skip
DEEPSEEK_671B = {
    "model_type": "deepseek_v3", "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
    "moe_intermediate_size": 2048, "num_hidden_layers": 61, "first_k_dense_replace": 3, "num_attention_heads": 128,
    "num_key_value_heads": 128, "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8,
    "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
}  # fmt: skip


def mlp(prefix: str, hidden: int, width: int) -> dict[str, tuple[int, ...]]:
    return {
        f"{prefix}.gate_proj": (width, hidden),
        f"{prefix}.up_proj": (width, hidden),
        f"{prefix}.down_proj": (hidden, width),
    }


def outside_layers(c: Mapping[str, Any]) -> Shapes:
    table = "BF16", (c["vocab_size"], c["hidden_size"])
    return {"model.embed_tokens.weight": table, "lm_head.weight": table, "model.norm.weight": ("BF16", table[1][1:])}


def llama_layer(number: int, c: Mapping[str, Any]) -> Shapes:
    hidden, heads = c["hidden_size"], c["num_attention_heads"]
    shared = hidden // heads * c.get("num_key_value_heads", heads)
    shapes = {f"self_attn.{part}_proj": (shared if part in "kv" else hidden, hidden) for part in "qkvo"}
    shapes |= mlp("mlp", hidden, c["intermediate_size"])
    shapes |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    return {f"model.layers.{number}.{name}.weight": ("BF16", shape) for name, shape in shapes.items()}


def deepseek_layer(number: int) -> Iterator[tuple[str, tuple[str, tuple[int, ...]]]]:
    attention = {
        "q_a_proj": (1536, 7168), "q_a_layernorm": (1536,), "q_b_proj": (24576, 1536),
        "kv_a_proj_with_mqa": (576, 7168), "kv_a_layernorm": (512,), "kv_b_proj": (32768, 512),
        "o_proj": (7168, 16384),
    }  # fmt: skip
    shapes = {f"self_attn.{name}": shape for name, shape in attention.items()}
    shapes |= {"input_layernorm": (7168,), "post_attention_layernorm": (7168,)}
    prefix = f"model.layers.{number}."
    if number < 3:
        shapes |= mlp("mlp", 7168, 18432)
    else:
        for expert in ("shared_experts", *(f"experts.{n}" for n in range(256))):
            shapes |= mlp(f"mlp.{expert}", 7168, 2048)
        yield prefix + "mlp.gate.weight", ("BF16", (256, 7168))
        yield prefix + "mlp.gate.e_score_correction_bias", ("F32", (256,))
    for name, shape in shapes.items():
        yield f"{prefix}{name}.weight", ("F8_E4M3" if len(shape) == 2 else "BF16", shape)
        if len(shape) == 2:
            yield f"{prefix}{name}.weight_scale_inv", ("F32", tuple(-(-length // 128) for length in shape))


def save_shard(path: Path, shapes: Shapes, filling: bytes = b"") -> dict[str, str]:
    """A safetensors file whose data is `filling` over and over, or else a hole. Returns its part of the index."""
    header, size = {}, 0
    for name, (dtype, shape) in shapes.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [size, size := size + WIDTHS[dtype] * math.prod(shape)],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    with path.open("wb") as file:
        end = file.write(struct.pack("<Q", len(text)) + text) + size
        while filling and file.tell() < end:
            file.write(filling)
        file.truncate(end)
    return dict.fromkeys(shapes, path.name)


def convert(source: Path, folder: Path) -> Cost:
    cost = run(GGUFSMITH, "convert", source, "-o", folder / "out.gguf")
    (folder / "out.gguf").unlink()
    return cost


def published(folder: Path) -> None:
    costs = {}
    for name in (SMOLLM, GRANITE):
        warm(source := checkpoint(name))
        costs[name] = convert(source, folder)
    rows = [
        (name, f"{c.seconds:.2f} s", f"{c.megabytes:.0f} MB", f"{c.megabytes / costs[SMOLLM].megabytes:.2f}")
        for name, c in costs.items()
    ]
    print_table(("Model", "Time", "Peak memory", "Memory ratio"), rows)


def synthetic(folder: Path) -> None:
    weights = 0.02 * np.random.default_rng(0).standard_normal(8_000_009, np.float32)
    filling = (weights.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    save_bpe(folder)
    index, rows = save_shard(folder / "ends.safetensors", outside_layers(LLAMA_13B), filling), []
    for layers in range(1, 41):
        index |= save_shard(folder / f"layer-{layers}.safetensors", llama_layer(layers - 1, LLAMA_13B), filling)
        if layers in (10, 20, 40):
            write_json(folder / "config.json", LLAMA_13B | {"num_hidden_layers": layers})
            write_json(folder / "model.safetensors.index.json", {"weight_map": index})
            billions = sum(path.stat().st_size for path in folder.glob("*.safetensors")) / 2e9
            seconds, megabytes, _ = convert(folder, folder)
            rows.append((f"{billions:.1f}B", f"{seconds:.1f} s", f"{seconds / billions:.2f} s", f"{megabytes:.0f} MB"))
    print_table(("Parameters", "Time", "For each billion", "Peak memory"), rows)


def headers(folder: Path) -> None:
    """DeepSeek V3's tensors in 163 shards, from a local stand-in for the Hub that takes 30 ms to answer."""
    tensors = [*outside_layers(DEEPSEEK_671B).items(), *(item for n in range(61) for item in deepseek_layer(n))]
    (model := folder / "model").mkdir()
    save_bpe(model)
    index, step = {}, -(-len(tensors) // 163)
    for number in range(163):
        index |= save_shard(
            model / f"model-{number + 1:05}-of-00163.safetensors", dict(tensors[number * step :][:step])
        )
    write_json(model / "config.json", DEEPSEEK_671B)
    write_json(model / "model.safetensors.index.json", {"weight_map": index})
    with serving(model) as server:
        server.latency = 0.03
        cost = run(GGUFSMITH, "convert", REPOSITORY, "--stream", "--dry-run", **server.hub_environment(folder / "hub"))
    (size,) = re.findall(r"\((\d+) bytes\)", cost.output)
    row = len(tensors), f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB", f"{server.bytes_sent / 1e6:.0f} MB", size
    print_table(("Source tensors", "Time", "Peak memory", "Fetched", "Output bytes"), [row])


def calibration(folder: Path) -> None:
    """Layers of SmolLM2's size, with a small vocabulary, on the default 32 chunks of 512 tokens."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    (text := folder / "text.txt").write_text(Path(argparse.__file__).read_text())
    rows = []
    for layers in (2, 4, 8):
        model = save_llama(folder / "model", num_hidden_layers=layers, max_position_embeddings=512, **sizes)
        commands = ("imatrix", model, "--text", text), ("convert", model, "--calibrate", text)
        costs = [run(GGUFSMITH, *words, "-o", folder / "out.gguf") for words in commands]
        rows.append((layers, *(f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB" for cost in costs)))
    print_table(("Layers", "`imatrix`", "`convert --calibrate`"), rows)


def main() -> None:
    parts = {part.__name__: part for part in (published, synthetic, headers, calibration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    for name in parser.parse_args().only or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
