"""`--like`: the types of another GGUF."""

import pytest

import ggufsmith
from support import cli
from support.checkpoints import save_gguf, save_llama, seeded, stored_tensors
from support.imatrices import random_importance, save_imatrix
from support.server import serving

MIX = {"type": "Q3_K_M", "tensor_types": {r"blk\.1\.ffn_up": "iq4_xs", "attn_k": "f16"}, "output_tensor_type": "q8_0"}


def types(result):
    return {tensor.name: tensor.type for tensor in result.outputs[0].tensors}


@pytest.fixture
def example(checkpoint, tmp_path):
    return ggufsmith.convert_model(checkpoint, tmp_path / "example.gguf", **MIX)


def test_the_file_is_made_again_from_its_header_on_a_server(example, checkpoint, originals, out, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with example.path.open("r+b") as file:  # so that reading all of it would show
        file.truncate(50_000_000)
    with serving(example.path.parent) as server:
        made = ggufsmith.convert_model(checkpoint, out, like=f"{server.url}/example.gguf")
        assert server.bytes_sent < 2_000_000
    assert made.path.name.endswith("-like-Q3_K_M.gguf") and not made.warnings
    assert made.path.read_bytes() == example.path.read_bytes()[: example.outputs[0].size]
    cli.succeed("quantize", originals["F16"], out / "b.gguf", "--like", example.path)
    assert stored_tensors(out / "b.gguf") == stored_tensors(made.path)


def test_the_users_own_types_come_first(example, checkpoint, out):
    made = ggufsmith.convert_model(checkpoint, out, like=example.path, tensor_types={r"0\.attn_k": "q5_0"})
    assert types(made) == types(example) | {"blk.0.attn_k.weight": "Q5_0"}


def test_whatever_gives_the_logits_gets_the_type_of_the_head(example, checkpoint, tmp_path):
    folder = save_llama(tmp_path / "tied", tie_word_embeddings=True, vocab_size=352)
    tied = ggufsmith.convert_model(folder, tmp_path / "tied.gguf", like=example.path)
    untied = ggufsmith.convert_model(checkpoint, like=tied.path, dry_run=True)
    assert types(example)["token_embd.weight"] == "Q3_K"
    assert types(tied)["token_embd.weight"] == types(untied)["output.weight"] == "Q8_0"
    assert "wrong-base" not in {notice.code for notice in (*tied.warnings, *untied.warnings)}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"num_hidden_layers": 3}, "it lacks 7 tensors, such as 'blk.2."),
        ({"num_hidden_layers": 1}, "this model lacks 7 of its tensors"),
        ({"intermediate_size": 288}, "or has them in other shapes"),
    ],
)
def test_a_model_of_another_size_is_warned_of(example, tmp_path, out, changes, said):
    result = cli.succeed("convert", save_llama(tmp_path / "other", **changes), "-o", out, "--like", example.path)
    assert said in result.stderr
    assert ggufsmith.check_model(next(out.iterdir())).ok


def test_an_unrelated_file_is_refused(checkpoint, tmp_path, out):
    other = save_gguf(tmp_path / "other.gguf", seeded({"enc.blk.0.ffn_up.weight": (8, 256)}), "novel")
    assert "lacks 16 of this model's 16 matrices" in cli.refusal("convert", checkpoint, "-o", out, "--like", other)


def test_a_type_that_needs_importance_is_refused_without(example, checkpoint, tmp_path, out):
    shapes = {tensor.name: tensor.shape for tensor in example.outputs[0].tensors}
    imatrix = save_imatrix(tmp_path / "imatrix.gguf", random_importance(shapes))
    low = ggufsmith.convert_model(checkpoint, tmp_path / "low.gguf", "IQ2_XS", imatrix=imatrix)
    assert "--imatrix" in cli.refusal("convert", checkpoint, "-o", out, "--like", low.path)
    assert (
        ggufsmith.convert_model(checkpoint, out, like=low.path, imatrix=imatrix).path.read_bytes()
        == low.path.read_bytes()
    )


def test_the_example_cannot_be_the_output(example, checkpoint):
    assert "would overwrite an input" in cli.refusal("convert", checkpoint, "-o", example.path, "--like", example.path)
