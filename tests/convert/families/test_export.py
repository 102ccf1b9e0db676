"""Export, judged by transformers, and by the checkpoint that the file was made from."""

import json
import random

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import ggufsmith
from ggufsmith import export_model
from ggufsmith.convert import export
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from support import llama, needs, tiny_models
from support.cases import CASES
from support.checkpoints import llama_weights, save_gguf, save_llama, seeded
from support.cli import refusal, succeed
from support.families import EXACT, LLAMA3, PROMPT, family_of, rope
from support.tokenizers import write_json

# Of these the GGUF does not hold what the source had: a scale is folded into them, some rows are dropped or added,
# or their exponential has lost the digits of a value near zero.
CHANGED = {
    "gemma 2, own scale and pattern": "q_proj.weight",
    "gemma 3, own scale, no window": "q_norm.weight",
    "gemma 3n": "embed_tokens_per_layer.weight",
    "jamba": "A_log",
    "xlm-roberta": "position_embeddings.weight",
}


@pytest.fixture
def converted(tmp_path):
    return ggufsmith.convert_model(save_llama(tmp_path / "source"), tmp_path / "model.gguf", "F16").path


def rewritten(path, *, without=(), change=lambda tensors: tensors, **keys):
    """The file as another producer might have written it, with no tokenizer."""
    model = ggufsmith.open_model(path)
    architecture = model.metadata["general.architecture"]
    own = {key.partition(".")[2]: value for key, value in model.metadata.items() if key.startswith(architecture)}
    numbers = {key: value for key, value in own.items() if key not in without and isinstance(value, int | float)}
    tensors = change({name: tensor.numpy() for name, tensor in model.tensors.items()})
    return save_gguf(path.with_name("other.gguf"), tensors, architecture, **numbers | keys)


@pytest.mark.filterwarnings("error::ggufsmith.GGUFSmithWarning")
@pytest.mark.rows_with("exports")
def test_transformers_loads_it_with_the_same_logits(tiny, tmp_path):
    folder = export_model(tiny.path, tmp_path / "back").path
    back, source = (tiny_models.outputs(model, tiny.tokens) for model in (tiny_models.load(folder), tiny.model))
    assert llama.row_errors(back, source).max() < 2e-5
    config = json.loads((folder / "config.json").read_text())
    assert family_of(config).read_config(config).unknown_keys(config) == {}
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids == tiny.tokens


@pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")
@pytest.mark.rows_with("exports")
def test_the_source_comes_back_at_its_own_precision(tiny, tmp_path):
    source = tiny_models.save(tiny.model, tmp_path / "source")
    tiny_models.rewrite(source, lambda weights: {name: tensor.bfloat16() for name, tensor in weights.items()})
    path = ggufsmith.convert_model(source, tmp_path, "BF16").path
    back = tiny_models.weights(export_model(path, tmp_path / "back").path)
    back |= {name.removeprefix("model."): tensor for name, tensor in back.items()}  # as a base model has them
    back |= {name.replace("model.", "backbone."): tensor for name, tensor in back.items()}  # and Nemotron-H
    for name, tensor in tiny_models.weights(source).items():
        name = name.replace("language_model.", "")
        if not (name.startswith("pooler") or "vis" in name or "multi_modal" in name):
            assert back[name].dtype == tensor.dtype or name.endswith(CHANGED[tiny.name]), name
            assert back[name].equal(tensor) or name.endswith(CHANGED[tiny.name]), name


@pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")
@pytest.mark.rows_with("exports")
def test_no_value_of_any_key_gives_a_traceback(tiny):
    model = read_model(FileSource.open(tiny.path))
    keys = [key for key in model.metadata if key.startswith(model.architecture)]
    values = [
        None,
        0,
        1,
        3,
        2**31 - 1,
        2**40,
        np.int32(-1),
        0.0,
        -1.0,
        np.float32("nan"),
        "",
        True,
        [],
        np.zeros(3),
        ((),),
    ]
    rng, refused = random.Random(tiny.name), 0
    for _ in range(40):
        metadata = model.metadata | {rng.choice(keys): rng.choice(values)}
        try:
            export.reverse(type(model)("gguf", {k: v for k, v in metadata.items() if v is not None}, model.tensors))
        except ggufsmith.GGUFSmithError:
            refused += 1
    assert refused


def test_a_file_from_llama_quantize_is_decoded_exactly(converted, tmp_path):
    llama.run("llama-quantize", converted, tmp_path / "small.gguf", "Q4_K_M", 1)
    assert "F32" in succeed("export", tmp_path / "small.gguf", "-o", tmp_path / "back").stdout
    (stored,) = [t for t in gguf.GGUFReader(tmp_path / "small.gguf").tensors if t.name == "blk.1.ffn_up.weight"]
    back = load_file(tmp_path / "back/model.safetensors")["model.layers.1.mlp.up_proj.weight"]
    assert np.array_equal(back, gguf.quants.dequantize(stored.data, stored.tensor_type))


def test_f32_weights_beside_narrow_ones_are_not_rounded(tmp_path):
    weights = llama_weights() | seeded({"model.norm.weight": (256,)}, np.float32)
    path = ggufsmith.convert_model(save_llama(tmp_path / "source", weights), tmp_path, "F16").path
    back = load_file(export_model(path, tmp_path / "back").path / "model.safetensors")
    assert {n: (t.dtype, t.tobytes()) for n, t in back.items()} == {
        n: (t.dtype, t.tobytes()) for n, t in weights.items()
    }


def test_llama_3_gets_its_published_rope_settings_back(tmp_path):
    settings = rope("llama3", **LLAMA3, factor=32.0, rope_theta=5e5, original_max_position_embeddings=8192)
    path = ggufsmith.convert_model(save_llama(tmp_path / "source", **settings), tmp_path, "F16").path
    config = json.loads((export_model(path, tmp_path / "back").path / "config.json").read_text())
    assert config["rope_scaling"] | {"rope_theta": config["rope_theta"]} == settings["rope_parameters"]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"temperature": 0.6, "top_p": 0.9, "top_k": 20, "eos_token_id": [2, 7]}, {"do_sample": True}),
        ({"temperature": 0.0, "top_p": 0.9, "repetition_penalty": 1.05}, {"temperature": None, "top_p": None}),
        ({}, {"eos_token_id": 2, "do_sample": None}),
    ],
)
def test_generation_settings_come_back(stated, expected, tmp_path):
    write_json(save_llama(tmp_path / "source") / "generation_config.json", stated)
    folder = export_model(ggufsmith.convert_model(tmp_path / "source", tmp_path, "F16").path, tmp_path / "back").path
    config = needs.module("transformers").GenerationConfig.from_pretrained(folder)
    config.validate(strict=True)
    assert {name: getattr(config, name) for name in stated | expected} == stated | expected


def test_a_tokenizer_that_cannot_be_written_is_warned_of_with_the_files_name(converted, tmp_path):
    other = rewritten(converted)
    assert "other.gguf: the export has no tokenizer" in succeed("export", other, "-o", tmp_path / "back").stderr


def fuse_experts(tensors):
    for name in [name for name in tensors if "gate_exps" in name]:
        halves = tensors.pop(name), tensors.pop(name.replace("gate_exps", "up_exps"))
        tensors[name.replace("gate_exps", "gate_up_exps")] = np.concatenate(halves, axis=1)
    return tensors


def join_latent_heads(tensors):
    for name in [name for name in tensors if "attn_k_b" in name]:
        halves = tensors.pop(name).swapaxes(1, 2), tensors.pop(name.replace("k_b", "v_b"))
        tensors[name.replace("k_b", "kv_b")] = np.concatenate(halves, axis=1).reshape(-1, 64)
    return tensors


@pytest.mark.parametrize(
    ("case", "differences"),
    [
        (
            "mixtral",
            {"without": ["vocab_size", "attention.key_length", "attention.value_length", "rope.dimension_count"]},
        ),
        ("qwen2 moe", {"without": ["expert_feed_forward_length", "expert_shared_feed_forward_length"]}),
        ("qwen3 next", {"change": fuse_experts}),
        (
            "deepseek v3, one group",
            {
                "change": join_latent_heads,
                "without": ["attention.key_length_mla", "attention.value_length_mla", "expert_weights_norm"],
                "attention.key_length": 48,
                "attention.value_length": 48,
                "attention.head_count_kv": 4,
            },
        ),
    ],
)
def test_older_and_other_producers_files(case, differences, tmp_path):
    model = CASES[case].build()
    path = ggufsmith.convert_model(tiny_models.save(model, tmp_path / "source"), tmp_path, "F32").path
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="no tokenizer"):
        back = tiny_models.load(export_model(rewritten(path, **differences), tmp_path / "back").path)
    assert llama.relative_error(*(tiny_models.logits(each, range(20)) for each in (back, model))) < EXACT


def test_a_key_that_transformers_has_no_setting_for_is_named(converted, tmp_path):
    other = rewritten(converted, **{"attention.max_alibi_bias": 8.0})
    assert "attention.max_alibi_bias" in succeed("export", other, "-o", tmp_path / "back").stderr


def test_a_large_model_is_sharded(converted, tmp_path, monkeypatch):
    monkeypatch.setattr("ggufsmith.write.plan.SAFETENSORS_SHARD_BYTES", 500_000)
    folder = export_model(converted, tmp_path / "back").path
    assert len(list(folder.glob("model-*-of-*.safetensors"))) > 2
    sharded, whole = (tiny_models.logits(tiny_models.load(f), range(20)) for f in (folder, tmp_path / "source"))
    assert np.array_equal(sharded, whole)


@pytest.mark.parametrize(
    ("differences", "cause"),
    [
        ({"without": ["embedding_length"]}, "llama.embedding_length: this key is missing"),
        ({"block_count": 3}, "blk.2.attn_norm.weight: this weight is missing"),
        ({"block_count": 1}, "blk.1.attn_k.weight: "),
        ({"feed_forward_length": 128}, "has the shape (256, 256)"),
        ({"general.type": "adapter"}, "adapter"),
        ({"change": lambda tensors: tensors | {"output.weight": tensors["output.weight"] * np.nan}}, "NaN"),
    ],
)
def test_a_refused_file_leaves_nothing(differences, cause, converted, tmp_path):
    other = rewritten(converted, **differences)
    before = set(tmp_path.iterdir())
    assert cause in refusal("export", other, "-o", tmp_path / "back")
    assert set(tmp_path.iterdir()) == before


def test_a_family_that_cannot_be_reversed_says_so(tmp_path):
    path = save_gguf(tmp_path / "model.gguf", seeded({"token_embd.weight": (8, 32)}), "rwkv7")
    assert "this 'rwkv7' model cannot be exported; the families that can: " in refusal(
        "export", path, "-o", tmp_path / "b"
    )


def test_only_a_new_or_empty_folder_is_written(converted, tmp_path):
    for taken in (tmp_path / "source", converted):
        assert "name a new folder" in refusal("export", converted, "-o", taken)
    (tmp_path / "empty").mkdir()
    succeed("export", converted, "-o", tmp_path / "empty")
    assert (tmp_path / "empty/config.json").exists()
    assert (tmp_path / "empty").stat().st_mode == (tmp_path / "source").stat().st_mode
