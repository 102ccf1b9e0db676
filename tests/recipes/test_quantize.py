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


def test_unknown_things_are_kept(tmp_path, out):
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


def test_a_later_shard_cannot_be_the_output(checkpoint, out):
    shards = ggufsmith.convert_model(checkpoint, out, "F16", split_max_size=1_000_000).outputs[0].paths
    assert "would overwrite an input" in cli.refusal("quantize", shards[0], shards[1], "Q4_0")


def test_a_nan_scale_is_not_copied(source, out):
    path = ggufsmith.quantize_model(source, out / "q.gguf", "Q8_0").path
    with path.open("r+b") as file:
        file.seek(ggufsmith.open_model(path).tensors[UP].offset + 5 * 272)
        file.write(np.float16("nan").tobytes())
    assert f"{UP}: row 5" in cli.refusal("quantize", path, out / "copy.gguf", "COPY")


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
def test_a_wrong_imatrix_is_refused_by_entry(source, save, out, name, entry, cause):
    imatrix = save(random_importance(SHAPES) | {name: entry.astype(np.float32)})
    line = cli.refusal("quantize", "--imatrix", imatrix, source, out / "q.gguf", "Q4_K_M")
    assert repr(name) in line
    assert cause in line
    assert not list(out.iterdir())


def test_a_file_that_is_no_imatrix_is_refused(source, save, out):
    assert "no importance entries" in cli.refusal("quantize", "--imatrix", source, source, out / "q.gguf", "Q4_0")
    os.truncate(imatrix := save(random_importance(SHAPES)), 2000)
    assert "cut short" in cli.refusal("quantize", "--imatrix", imatrix, source, out / "q.gguf", "Q4_0")


def test_what_saw_no_input_gets_uniform_importance(source, save, out):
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


def test_a_tensor_that_the_imatrix_lacks_gets_a_type_that_needs_none(source, save, out):
    imatrix = save({name: means for name, means in random_importance(SHAPES).items() if name != EXPERTS})
    said = cli.succeed("quantize", "--imatrix", imatrix, source, out / "q.gguf", "IQ2_XXS").stderr
    assert f"1 tensors, such as {EXPERTS!r}, are stored as IQ3_S" in said
    assert [stored_tensors(out / "q.gguf")[name][0] for name in (UP, EXPERTS)] == ["IQ2_XXS", "IQ3_S"]


def test_of_several_matrices_the_wrong_one_is_named(source, save, out, tmp_path):
    good, wrong = save_imatrix(tmp_path / "good", random_importance(SHAPES)), save({UP: np.ones((1, 8), np.float32)})
    line = cli.refusal("quantize", "--imatrix", wrong, "--imatrix", good, source, out / "q.gguf", "Q4_0")
    assert line.startswith(f"error: {wrong}: entry")


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--tensor-type ffn_upp=q8_0 Q4_0", "'ffn_upp=Q8_0' matches no tensor"),
        ("--tensor-type ffn=q8_0 --tensor-type exps=q5_0 Q4_0", "'exps=Q5_0' has no effect"),
        ("--tensor-type ffn=q8_0 --tensor-type ffn=q5_0 Q4_0", "'q8_0' is used, and 'q5_0' is not"),
        ("--tensor-type embd=q8_0 --token-embedding-type q5_0 Q4_0", "'embd=Q8_0' has no effect"),
        ("--tensor-type ffn=q8_0 F16", "no effect with F16"),
        ("--tensor-type ffn=q8_0 COPY", "no effect"),
        ("--override-kv x=int:1 --override-kv x=int:2 Q4_0", "2 is used, and 1 is not"),
        ("--exclude-weights ffn Q4_0", "--exclude-weights: 'ffn' has no effect"),
    ],
)
def test_an_option_without_effect_gets_a_warning(source, out, flags, warning):
    said = cli.succeed("quantize", source, out / "q.gguf", *flags.split()).stderr
    assert [warning in line for line in said.splitlines() if line.startswith("warning")] == [True]


def test_a_tensor_type_file_is_read_as_meant(source, out, tmp_path):
    first, second = tmp_path / "a.txt", tmp_path / "b.txt"
    first.write_bytes(b"\xef\xbb\xbf# attn_q=q2_k\r\n\r\n  up(?=_exps) = q5_0\tffn_up =q8_0 # the rest\r\n")
    second.write_text("attn_q= Q6_K#last")
    flags = "--tensor-type-file", first, "--tensor-type-file", second
    assert "warning" not in cli.succeed("quantize", *flags, source, out / "q.gguf", "Q4_0").stderr
    assert [stored_tensors(out / "q.gguf")[name][0] for name in list(SHAPES)[1:]] == ["Q8_0", "Q5_0", "Q6_K"]


@pytest.mark.parametrize("line", ["attn_q q8_0", "attn_q=q9", "(=q4_0", "attn_q= ffn_up=q8_0", "// note", "attn_q="])
def test_a_wrong_tensor_type_file_is_refused_by_line(source, out, tmp_path, line):
    (rules := tmp_path / "types.txt").write_text(f"ffn=q8_0\n\n{line}\n")
    said = cli.refusal("quantize", "--tensor-type-file", rules, source, out / "q.gguf", "Q4_0", status=2)
    assert f"{rules}: line 3: " in said


@pytest.mark.parametrize("option", ["--tensor-type-file", "--imatrix"])
def test_no_input_can_be_the_output(source, tmp_path, option):
    files = [tmp_path / "a", tmp_path / "b"]
    for file in files:
        save_imatrix(file, random_importance(SHAPES)) if option == "--imatrix" else file.write_text("ffn=q8_0")
    before = files[0].read_bytes()
    said = cli.refusal("quantize", option, files[0], option, files[1], source, files[0], "Q4_0")
    assert "would overwrite an input" in said
    assert files[0].read_bytes() == before


def test_a_small_buffer_gives_the_same_bytes_in_more_steps(tmp_path, out):
    source, steps = save_gguf(tmp_path / "in.gguf", seeded({UP: (1024, 256)}), "novel"), []
    whole = ggufsmith.quantize_model(source, out / "a.gguf", "Q4_0").path
    options = {"max_buffer_size": 1, "threads": 2, "progress": lambda _, done, __: steps.append(done)}
    assert ggufsmith.quantize_model(source, out / "b.gguf", "Q4_0", **options).path.read_bytes() == whole.read_bytes()
    assert 2 * 4 * np.diff([0, *steps]).max() < 1 << 20
    assert "at least 1" in cli.refusal("quantize", "--max-buffer-size", 0, source, "Q4_0", status=2)


def test_damaged_files():
    program = shlex.join(cli.PROGRAM)
    jobs = "--inspect", f"{program} inspect {{input}}", "--quantize", f"{program} quantize {{input}} {{output}} Q4_K_M"
    done = subprocess.run([sys.executable, needs.shared("tools/damaged.py"), *jobs], capture_output=True, text=True)
    assert done.stdout == "72 of 72 cases handled\n"
