"""Peak memory at the layer sizes of real models. Their weights are zeros in sparse files, which take no disk.

By default this runs the families that transpose, reorder or repack large tensors; GGUFSMITH_ALL_SIZES=1 runs all.
"""

import os

import pytest

from ggufsmith.convert.families import all_families
from ggufsmith.convert.family import Family
from ggufsmith.formats import safetensors
from ggufsmith.formats.model import Entry
from ggufsmith.quant.types import TensorType
from support import needs, tiny_models
from support.memory import on_linux, peak_bytes
from support.tokenizers import save_bpe

LIMIT = 400e6
THREADS = "--threads", 2
EVERYTHING = os.environ.get("GGUFSMITH_ALL_SIZES")
# transformers' defaults are the sizes of published models. Only the counts of layers, experts and tokens are cut.
CUT = {"num_hidden_layers": 1, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
CUT |= {} if EVERYTHING else {"vocab_size": 320}
FEW = {"num_experts": 4, "num_experts_per_tok": 2}
GROUPED = {"n_routed_experts": 2, "num_experts_per_tok": 2, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}
REARRANGED = {
    "deepseek_v3": GROUPED,
    "gpt2": {"n_embd": 1600, "n_head": 25},
    "gpt_oss": {"num_local_experts": 4},
    "qwen3_5_moe_text": FEW,
    "qwen3_next": FEW,
}
OTHERS = {
    "deepseek_v2": GROUPED | {"moe_intermediate_size": 1408},
    "gemma4_text": {"num_hidden_layers": 6},
    "glm4_moe": GROUPED | {"head_dim": 128},
    "lfm2_moe": {"layer_types": ["conv"], "num_dense_layers": 0},
    "qwen3_moe": {"norm_topk_prob": True},
    "xlm-roberta": {"pad_token_id": 1, "vocab_size": 250002},
}
ALL = list(dict.fromkeys(family.architectures[0] for family in all_families() if isinstance(family, Family)))


def packed(entry):
    count, inputs, outputs = entry.shape
    by_block = count, outputs, inputs // 32
    yield Entry(f"{entry.name}_blocks", TensorType.I8, (*by_block, 16), entry.nbytes // 4)
    yield Entry(f"{entry.name}_scales", TensorType.I8, by_block, entry.nbytes // 64)


def save_zeros(folder, model_type, mxfp4):
    config = needs.module("transformers").AutoConfig.for_model(
        model_type, **CUT | (REARRANGED | OTHERS).get(model_type, {})
    )
    with needs.module("torch").device("meta"):
        weights = tiny_models.auto_class(config).from_config(config).state_dict()
    entries = [Entry(name, TensorType.BF16, tuple(t.shape), 2 * t.numel()) for name, t in weights.items()]
    layout = safetensors.layout([e for w in entries for e in (packed(w) if mxfp4 and len(w.shape) == 3 else [w])])
    config.save_pretrained(folder)
    save_bpe(folder)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(layout.headers[0])
        file.truncate(layout.size)
    return folder


@on_linux
@pytest.mark.parametrize(
    ("model_type", "mxfp4"), [("gpt_oss", True), *((name, False) for name in (ALL if EVERYTHING else REARRANGED))]
)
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
