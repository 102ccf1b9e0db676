"""A GGUF in a checkpoint's place. families/test_machinery.py runs one of every family."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from support import llama, needs, tiny_models
from support.checkpoints import save_gguf, seeded, stored_tensors
from support.cli import refusal, succeed
from support.families import outputs_by_layer
from support.server import serving

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

SHORT = {"chunks": 4, "context": 32}
FLAGS = "--chunks", 4, "--context", 32
TOKENS = list(range(5, 35))
CONVERTED_BY_LLAMA_CPP = (
    *("llama 3", "mistral 3", "qwen2", "qwen3", "qwen3 moe", "qwen3.5", "qwen3.5 moe", "smollm3"),
    *("granite moe", "lfm2", "olmo 3", "glm 4 moe"),
)


@pytest.fixture(scope="module")
def theirs(saved, tmp_path_factory):
    """By row, the file that llama.cpp's converter makes."""
    place = tmp_path_factory.mktemp("theirs")
    folders = {name: shutil.copytree(saved(name), place / name) for name in CONVERTED_BY_LLAMA_CPP}
    script = needs.ROOT / "tests/support/convert_with_llama_cpp.py"
    done = subprocess.run(
        [sys.executable, script, needs.llama_cpp("src"), *folders.values()], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return {name: folder / "theirs.gguf" for name, folder in folders.items()}


@pytest.fixture
def exact(saved, tmp_path):
    return ggufsmith.convert_model(saved("llama 3"), tmp_path / "exact.gguf", "F32").path


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        *((name, True) for name in ("missing.gguf", "owner/name/file.gguf", "hf://owner/name@v2/folder/file.gguf")),
        *((url, True) for url in ("https://huggingface.co/owner/name/resolve/main/file", "http://127.0.0.1/blob")),
        *((name, False) for name in ("owner/name", "owner/name/folder", "https://huggingface.co/owner/name/tree/main")),
    ],
)
def test_a_name_alone_tells_a_file_that_is_not_here_from_a_checkpoint(location, expected):
    assert Source(location).is_model_file() is expected


def test_a_local_file_is_known_by_its_content(model, checkpoint):
    assert Source(model.rename(model.with_name("sha256-0123abcd"))).is_model_file()
    assert not Source(checkpoint / "model.safetensors").is_model_file()
    assert not Source(checkpoint.rename(checkpoint.with_name("folder.gguf"))).is_model_file()


@pytest.mark.parametrize("name", ["llama", "qwen3 moe", "bert"])
def test_it_gives_what_its_checkpoint_gives(name, saved, text, tmp_path):
    exact, small = (output.path for output in ggufsmith.convert_model(saved(name), tmp_path, ["F32", "Q4_0"]).outputs)
    results = []
    for label, source in {"checkpoint": saved(name), "file": exact}.items():
        matrix = ggufsmith.compute_imatrix(source, text, tmp_path / f"{label}.imatrix", **SHORT).path
        calibrated = ggufsmith.convert_model(source, tmp_path / f"{label}.gguf", "Q4_0", calibrate=text, **SHORT).path
        figures = json.loads(succeed("eval", small, "--base", source, "--text", text, *FLAGS, "--json").stdout)
        results.append((stored_tensors(matrix), stored_tensors(calibrated), figures | {"warnings": None}))
    assert results[0] == results[1]
    assert results[0][1] != stored_tensors(small)


@pytest.mark.parametrize("name", CONVERTED_BY_LLAMA_CPP)
def test_a_file_from_llama_cpps_converter_runs_as_it_does_there(name, theirs):
    ours = outputs_by_layer(load_checkpoint(Source(theirs[name])), TOKENS)
    assert llama.row_errors(ours, llama.evaluate(theirs[name], TOKENS).values).max() < 1e-4


def test_the_matrices_that_llama_cpps_converter_joins_are_measured_and_calibrated_whole(theirs, saved, text, tmp_path):
    path, joined = theirs["qwen3.5"], "blk.0.attn_qkv_gate.weight"
    matrices = [
        ggufsmith.open_model(ggufsmith.compute_imatrix(source, text, tmp_path / name, **SHORT).path).tensors
        for name, source in {"joined": path, "apart": saved("qwen3.5")}.items()
    ]
    for part in ("in_sum2", "counts"):
        own, expected = matrices[0][f"{joined}.{part}"], matrices[1][f"blk.0.attn_qkv.weight.{part}"]
        assert np.allclose(own.numpy(), expected.numpy(), rtol=1e-4)
    calibrated = ggufsmith.quantize_model(path, tmp_path / "calibrated.gguf", "Q4_0", calibrate=text, **SHORT)
    assert "calibration-gap" not in [notice.code for notice in calibrated.warnings]
    plain = ggufsmith.quantize_model(path, tmp_path / "plain.gguf", "Q4_0")
    for base in (path, saved("qwen3.5")):
        found = ggufsmith.evaluate_models([path, calibrated.path, plain.path], base, text, **SHORT)
        assert found[0].kld < 1e-6 < found[1].kld < found[2].kld


def test_an_adapter_is_merged_into_joined_matrices(theirs, saved, tmp_path):
    torch, peft = needs.module("torch"), needs.module("peft")
    settings = peft.LoraConfig(r=2, target_modules=["in_proj_z", "in_proj_b"], init_lora_weights=False)
    torch.manual_seed(0)
    adapted = peft.get_peft_model(tiny_models.load(saved("qwen3.5")), settings)
    adapted.save_pretrained(tmp_path / "adapter")
    merged = ggufsmith.convert_model(theirs["qwen3.5"], tmp_path / "merged.gguf", "F32", lora=tmp_path / "adapter").path
    expected = tiny_models.outputs(adapted.merge_and_unload(), TOKENS)
    assert llama.row_errors(llama.evaluate(merged, TOKENS).values, expected).max() < 2e-4
    assert stored_tensors(merged).keys() == stored_tensors(theirs["qwen3.5"]).keys()


def test_a_file_from_llama_quantize_runs_with_its_decoded_weights(theirs, tmp_path):
    llama.run("llama-quantize", theirs["qwen3 moe"], small := tmp_path / "small.gguf", "Q4_K_M", 1)
    expected = llama.evaluate(small, TOKENS, exact_products=True).values
    assert llama.row_errors(outputs_by_layer(load_checkpoint(Source(small)), TOKENS), expected).max() < 1e-4


def test_shards_on_a_server_give_the_same_matrix(exact, text, tmp_path):
    (served := tmp_path / "served").mkdir()
    succeed("split", exact, served / "model", "--max-size", "1M")
    first, *others = sorted(served.iterdir())
    with serving(served) as server:
        remote = ggufsmith.compute_imatrix(f"{server.url}/{first.name}", text, tmp_path / "remote.gguf", **SHORT).path
    local = ggufsmith.compute_imatrix(exact, text, tmp_path / "local.gguf", **SHORT).path
    assert others
    assert stored_tensors(remote) == stored_tensors(local)


def test_the_files_beside_it_are_not_read(exact, saved, text, tmp_path):
    beside = shutil.copy(exact, shutil.copytree(saved("gpt2"), tmp_path / "other"))
    assert ggufsmith.evaluate_model(exact, beside, text, **SHORT).kld_max < 1e-6


def test_it_is_not_replaced_by_its_own_matrix(exact, text):
    before = exact.read_bytes()
    refusal("imatrix", exact, "--text", text, *FLAGS, "-o", exact)
    assert exact.read_bytes() == before


def test_any_architecture_is_loaded_and_only_a_run_is_refused_by_name(text, tmp_path):
    path = save_gguf(tmp_path / "model.gguf", seeded({"token_embd.weight": (8, 32)}), "novel")
    assert list(load_checkpoint(Source(path)).model.tensors) == ["token_embd.weight"]
    needs.module("transformers")
    for command in (("imatrix", path, "-o", tmp_path / "i.gguf"), ("eval", path, "--base", path)):
        line = refusal(*command, "--text", text)
        assert "model.gguf: a GGUF of the architecture 'novel' cannot be run" in line
        assert "quantize" not in line


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("llama", "llama.attention.max_alibi_bias=8", "no setting for attention.max_alibi_bias"),
        ("llama", "llama.attention.causal=false", "no setting for attention.causal"),
        ("llama", "prism.hadamard.version=1", "no setting for prism.hadamard.version"),
        ("llama", "llama.block_count=1", "blk.1.attn_k.weight"),
        ("llama 3", "llama.rope.scaling.factor=2", "beside a table of RoPE factors"),
        ("granite", "granite.rope.scaling.finetuned=false", "switches RoPE off"),
        ("deepseek v3", "deepseek2.expert_gating_func=0", "taken as 1"),
        ("olmo 3", "olmo2.rope.freq_base_swa=100", "no setting for rope.freq_base_swa"),
    ],
)
def test_a_key_that_transformers_would_not_obey_is_refused(name, setting, cause, saved, text, tmp_path):
    path = ggufsmith.convert_model(saved(name), tmp_path / "model.gguf", "F32").path
    succeed("edit", path, "--set", setting)
    assert cause in refusal("imatrix", path, "--text", text, *FLAGS, "-o", tmp_path / "i.gguf")


def test_a_pre_tokenizer_that_is_not_known_can_be_replaced(exact, saved, text, tmp_path):
    def matrix(*options):
        succeed("imatrix", exact, "--text", text, *FLAGS, "-o", tmp_path / "i.gguf", *options)
        return stored_tensors(tmp_path / "i.gguf")

    expected, own = matrix(), ggufsmith.open_model(exact).metadata["tokenizer.ggml.pre"]
    succeed("edit", exact, "--set", "tokenizer.ggml.pre=novel")
    assert "'novel'" in refusal("imatrix", exact, "--text", text, *FLAGS, "-o", tmp_path / "i.gguf")
    assert matrix("--pre-tokenizer", own) == matrix("--tokenizer", saved("llama 3")) == expected


@pytest.mark.parametrize("option", [("--mtp",), ("--mmproj",), ("--as", "Llama"), ("--base", "other")])
def test_options_for_checkpoints_are_refused(option, model, out):
    assert f"{option[0]}: it is for a checkpoint" in refusal("convert", model, "-o", out, *option, status=2)
