"""`convert` and `quantize` share their options, and give the same files for them."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pytest

import ggufsmith
from support import cli


def tensors(path):
    content = path.read_bytes()
    return {n: (t.type, content[t.offset : t.offset + t.nbytes]) for n, t in ggufsmith.open_model(path).tensors.items()}


def test_convert_has_every_option_of_quantize():
    ours, theirs = (inspect.signature(f).parameters for f in (ggufsmith.convert_model, ggufsmith.quantize_model))
    assert theirs.keys() - ours.keys() == set()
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


def codes(result):
    return [notice.code for notice in result.warnings]


def test_a_number_after_a_named_type_is_the_thread_count(originals, out):
    cli.succeed("quantize", originals["F16"], out / "a.gguf", "-t", "Q8_0", 8)
    assert [path.name for path in out.iterdir()] == ["a.gguf"]
    assert "TYPE" in cli.invoke("quantize", originals["F16"], out / "b.gguf").stderr


def test_a_pruned_model_does_not_take_the_whole_ones_name(checkpoint, out):
    whole, pruned = (ggufsmith.convert_model(checkpoint, out, prune_layers=layers).path for layers in ((), 1))
    assert pruned.name == whole.name.replace("Q4_K_M", "pruned-Q4_K_M")


@pytest.mark.parametrize(
    "override", [{"llama.rope.freq_base": 500000}, {"llama.context_lenght": 9}, {"tokenizer.ggml.eos_token_id": 9999}]
)
def test_an_override_that_spoils_the_file_is_warned_of(checkpoint, out, override):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=next(iter(override))):
        ggufsmith.convert_model(checkpoint, out, override_kv=override)
    assert not ggufsmith.convert_model(checkpoint, out, override_kv={"llama.rope.freq_base": 5e5}).warnings


@pytest.mark.parametrize("value", [np.float16(1), np.array(["a"])])
def test_an_override_that_gguf_cannot_hold_is_refused(checkpoint, out, value):
    with pytest.raises(ggufsmith.OptionError, match="'key'"):
        ggufsmith.convert_model(checkpoint, out, override_kv={"key": value})


def test_a_dry_run_says_that_the_real_one_would_requantize(model):
    assert "already-quantized" in codes(ggufsmith.quantize_model(model, None, "Q4_0", dry_run=True))


def test_a_mix_does_not_keep_the_size_target_of_its_source(originals, out):
    sized = ggufsmith.quantize_model(originals["F16"], out / "sized.gguf", target_bpw=6).path
    mixed = ggufsmith.quantize_model(sized, out / "mixed.gguf", "Q4_0", allow_requantize=True).path
    assert ["quantize.target" in ggufsmith.open_model(path).metadata for path in (sized, mixed)] == [True, False]


def test_families_lists_classes_and_components():
    families = json.loads(cli.succeed("families", "--json").stdout)
    by_class = {name: family for family in families for name in family["classes"]}
    assert by_class["GPT2LMHeadModel"]["components"] == ["text"]
    assert by_class["Gemma3ForConditionalGeneration"]["components"] == ["text", "vision"]
    assert len(cli.succeed("families").stdout.splitlines()) == 1 + len(families)


def test_a_dry_run_of_several_types_opens_with_a_line_for_each(checkpoint, originals, out):
    for command in (("convert", checkpoint, "-o", out), ("quantize", originals["F16"], out)):
        lines = cli.succeed(*command, "-t", "Q8_0", "-t", "Q4_0", "--target-bpw", 5, "--dry-run").stdout.splitlines()
        assert [line.partition(": ")[2].partition(",")[0] for line in lines[:4]] == ["Q8_0", "Q4_0", "5BPW", ""]


def test_plain_quantizing_loads_no_family_and_no_text(originals, out):
    program = "import sys; from ggufsmith.tools.main import cli; cli(standalone_mode=False); print(*sys.modules)"
    words = [sys.executable, "-c", program, "quantize", originals["F16"], out / "a.gguf", "Q4_0"]
    loaded = subprocess.check_output(words, text=True).split()
    assert "ggufsmith.jobs" in loaded
    assert not {"ggufsmith.convert.loading", "ggufsmith.run", "gguf", "tokenizers"} & set(loaded)
