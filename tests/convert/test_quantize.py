"""`quantize` on files that llama-quantize refuses or mishandles."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

import ggufsmith
from support import cli, needs
from support.checkpoints import save_gguf, seeded, stored_tensors
from support.imatrices import random_importance, save_imatrix, save_legacy_imatrix

UP, EXPERTS = "blk.0.ffn_up.weight", "blk.1.ffn_up_exps.weight"
SHAPES = {"token_embd.weight": (8, 256), UP: (8, 256), EXPERTS: (3, 8, 256), "blk.2.attn_q.weight": (8, 256)}


@pytest.fixture
def source(tmp_path):
    return save_gguf(tmp_path / "in.gguf", seeded(SHAPES), "novel", block_count=3)


@pytest.fixture(params=[save_imatrix, save_legacy_imatrix])
def save(request, tmp_path):
    return lambda importance: request.param(tmp_path / "imatrix", importance)


def test_q6_unknown_things_are_kept(tmp_path, out):
    extras = {"x.nested": [[1, 2], [3]], "x.texts": ["", "é"], "x.raw": b"\xff\xfe"}
    tensors = seeded(SHAPES) | {"table": np.arange(6, dtype=np.int32).reshape(2, 3)}
    source = save_gguf(tmp_path / "in.gguf", tensors, "novel", alignment=64, **extras)
    before, after = map(ggufsmith.open_model, (source, ggufsmith.quantize_model(source, out / "q.gguf", "Q5_K_S").path))
    assert after.metadata == before.metadata | {"general.file_type": 16, "general.quantization_version": 2}
    assert after.metadata["x.nested"] == [[1, 2], [3]]
    assert all(tensor.offset % 64 == 0 for tensor in after.tensors.values())
    assert after.tensors[EXPERTS].type == "Q5_K"
    for name, values in tensors.items():
        assert np.abs(after.tensors[name].numpy() - values).max() < 0.01


def test_the_default_output_lies_beside_the_input(source):
    cli.succeed("quantize", source, "q8_0", 2)
    assert stored_tensors(source.with_name("ggml-model-Q8_0.gguf"))[UP][0] == "Q8_0"


@pytest.mark.parametrize(
    "words", [[], ["x.gguf"], ["x.gguf", "Q9"], ["Q4_0", "many"], ["--tensor-type", "(=q4_0", "Q4_0"]]
)
def test_wrong_usage_has_status_2(source, words):
    assert cli.invoke("quantize", source, *words).exit_code == 2
    assert list(source.parent.iterdir()) == [source]


def test_q8_a_later_shard_cannot_be_the_output(checkpoint, out):
    shards = ggufsmith.convert_model(checkpoint, out, "F16", split_max_size=1_000_000).outputs[0].paths
    assert "would overwrite an input" in cli.refusal("quantize", shards[0], shards[1], "Q4_0")


def test_q2_a_nan_scale_is_not_copied(source, out):
    path = ggufsmith.quantize_model(source, out / "q.gguf", "Q8_0").path
    with path.open("r+b") as file:
        file.seek(ggufsmith.open_model(path).tensors[UP].offset + 5 * 272)
        file.write(np.float16("nan").tobytes())
    assert f"{UP!r}, row 5" in cli.refusal("quantize", path, out / "copy.gguf", "COPY")


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        (UP, np.full((1, 256), np.nan), "NaN"),
        (UP, -np.ones((1, 256)), "negative"),
        (UP, np.ones((1, 512)), "another model"),
        (EXPERTS, np.ones((2, 256)), "another model"),
        ("blk.7.ffn_up.weight", np.ones((1, 256)), "names no tensor"),
    ],
)
def test_q4_a_wrong_imatrix_is_refused_by_entry(source, save, out, name, entry, cause):
    imatrix = save(random_importance(SHAPES) | {name: entry.astype(np.float32)})
    line = cli.refusal("quantize", "--imatrix", imatrix, source, out / "q.gguf", "Q4_K_M")
    assert repr(name) in line
    assert cause in line
    assert not list(out.iterdir())


def test_q4_a_file_that_is_no_imatrix_is_refused(source, save, out):
    assert "no importance entries" in cli.refusal("quantize", "--imatrix", source, source, out / "q.gguf", "Q4_0")
    os.truncate(imatrix := save(random_importance(SHAPES)), 2000)
    assert "cut short" in cli.refusal("quantize", "--imatrix", imatrix, source, out / "q.gguf", "Q4_0")


def test_q5_what_saw_no_input_gets_uniform_importance(source, save, out):
    importance = {name: np.full_like(means, 4) for name, means in random_importance(SHAPES).items()}
    importance[EXPERTS][:] = [[4], [1], [2]]
    expected = ggufsmith.quantize_model(source, out / "a.gguf", "Q3_K_S", imatrix=save(importance)).path
    importance[EXPERTS][1] = importance[UP][0, :40] = 0
    said = cli.succeed("quantize", "--imatrix", save(importance), source, out / "b.gguf", "Q3_K_S").stderr
    assert "1 expert matrices and 40 columns" in said
    assert stored_tensors(out / "b.gguf") == stored_tensors(expected)


def test_each_expert_has_its_own_importance(source, out, tmp_path):
    importance = {name: np.exp2(np.round(np.log2(means))) for name, means in random_importance(SHAPES).items()}
    path = ggufsmith.quantize_model(source, out / "q", "Q4_K_S", imatrix=save_imatrix(tmp_path / "i", importance)).path
    expected = ggufsmith.quantize_array(seeded(SHAPES)[EXPERTS], "Q4_K", importance[EXPERTS])
    assert stored_tensors(path)[EXPERTS] == ("Q4_K", expected.tobytes())


@pytest.mark.parametrize("type", ["IQ2_XXS", "IQ1_M", "Q2_K_S"])
def test_a_type_that_needs_an_imatrix_is_refused_at_once(source, checkpoint, out, type):
    assert "--imatrix" in cli.refusal("quantize", source, out / "q.gguf", type)
    assert "--imatrix" in cli.refusal("convert", checkpoint, "-o", out, "-t", "Q8_0", "-t", type)
    assert not list(out.iterdir())


def test_convert_takes_an_imatrix_as_quantize_does(checkpoint, out):
    half = ggufsmith.convert_model(checkpoint, out, "F16").path
    shapes = {name: tensor.shape for name, tensor in ggufsmith.open_model(half).tensors.items()}
    imatrix = save_imatrix(out / "imatrix.gguf", random_importance(shapes))
    direct = ggufsmith.convert_model(checkpoint, out, "Q2_K_S", imatrix=imatrix).path
    assert stored_tensors(direct) == stored_tensors(
        ggufsmith.quantize_model(half, None, "Q2_K_S", imatrix=imatrix).path
    )


def test_pruning_shortens_settings_given_by_layer(tmp_path, out):
    keys = {"block_count": 3, "novel.attention.head_count_kv": [1, 2, 4]}
    source = save_gguf(tmp_path / "in.gguf", seeded(SHAPES), "novel", **keys)
    pruned = ggufsmith.open_model(ggufsmith.quantize_model(source, out / "q.gguf", "COPY", prune_layers=[1]).path)
    assert list(pruned.tensors) == ["token_embd.weight", UP, "blk.1.attn_q.weight"]
    assert (pruned.metadata["novel.block_count"], pruned.metadata["novel.attention.head_count_kv"]) == (2, [1, 4])
    assert "cannot prune layer 9" in cli.refusal("quantize", "--prune-layers", 9, source, "Q4_0", status=2)


def test_damaged_files():
    program = shlex.join(cli.PROGRAM)
    jobs = "--inspect", f"{program} inspect {{input}}", "--quantize", f"{program} quantize {{input}} {{output}} Q4_K_M"
    done = subprocess.run([sys.executable, needs.shared("tools/damaged.py"), *jobs], capture_output=True, text=True)
    assert done.stdout == "72 of 72 cases handled\n"
