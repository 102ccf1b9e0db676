"""`convert` and `quantize` share their options, and give the same files for them."""

import inspect
import json

import pytest

import ggufsmith
from support import cli


def tensors(path):
    content = path.read_bytes()
    return {n: (t.type, content[t.offset : t.offset + t.nbytes]) for n, t in ggufsmith.open_model(path).tensors.items()}


def test_convert_has_every_option_of_quantize_that_a_checkpoint_can_use():
    ours, theirs = (inspect.signature(f).parameters for f in (ggufsmith.convert_model, ggufsmith.quantize_model))
    assert theirs.keys() - ours.keys() == {"allow_requantize", "keep_split"}
    assert all(ours[name] == theirs[name].replace(kind=ours[name].kind) for name in theirs.keys() & ours.keys())


@pytest.mark.parametrize(
    ("words", "name", "type"),
    [
        (["--tensor-type", "attn_v=q8_0"], "blk.1.attn_v.weight", "Q8_0"),
        (["--output-tensor-type", "q5_0"], "output.weight", "Q5_0"),
        (["--token-embedding-type", "f16"], "token_embd.weight", "F16"),
        (["--pure"], "output.weight", "Q4_K"),
        (["--prune-layers", "0"], "blk.1.attn_v.weight", None),
    ],
)
def test_one_pass_equals_two(checkpoint, out, words, name, type):
    wide = ggufsmith.convert_model(checkpoint, out / "wide.gguf", "F32").path
    cli.succeed("convert", checkpoint, "-o", out / "one.gguf", *words)
    cli.succeed("quantize", wide, out / "two.gguf", "Q4_K_M", *words)
    found = tensors(out / "one.gguf")
    assert found == tensors(out / "two.gguf")
    assert found.get(name, [None])[0] == type


def test_quantize_writes_several_types_as_it_writes_each(originals, out):
    words = ("quantize", originals["F16"], out / "several", "Q8_0", "-t", "Q4_K_S", "--target-bpw", 6, "--json")
    outputs = json.loads(cli.succeed(*words).stdout)["outputs"]
    assert [output["type"] for output in outputs] == ["Q8_0", "Q4_K_S", "6BPW"]
    for output, alone in zip(outputs, ({"type": "Q8_0"}, {"type": "Q4_K_S"}, {"target_bpw": 6}), strict=True):
        expected = ggufsmith.quantize_model(originals["F16"], out / "alone.gguf", **alone).path.read_bytes()
        assert (out / output["paths"][0]).read_bytes() == expected
        assert output["size"] == len(expected)


def test_quantize_fits_a_size(originals, out):
    limit = originals["F16"].stat().st_size // 3
    cli.succeed("quantize", originals["F16"], out / "small.gguf", "--target-size", limit)
    assert 0.9 * limit < (out / "small.gguf").stat().st_size <= limit
    assert ggufsmith.check_model(out / "small.gguf").ok


def test_several_types_are_not_written_to_one_file(originals, out):
    assert "folder" in cli.refusal("quantize", originals["F16"], out / "a.gguf", "-t", "Q8_0", "-t", "Q4_0", status=2)
    assert not list(out.iterdir())


def test_families_lists_classes_and_components():
    families = json.loads(cli.succeed("families", "--json").stdout)
    by_class = {name: family for family in families for name in family["classes"]}
    assert by_class["LlamaForCausalLM"]["components"] == ["text"]
    assert by_class["Gemma3ForConditionalGeneration"]["components"] == ["text", "vision"]
    assert len(cli.succeed("families").stdout.splitlines()) == 1 + len(families)
