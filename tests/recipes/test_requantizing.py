"""A GGUF that is quantized already, as the source of `quantize` and `convert`."""

import json

import pytest

import ggufsmith
from support import cli, needs
from support.checkpoints import seeded, stored_tensors
from support.imatrices import random_importance, save_imatrix
from support.server import serving
from support.tokenizers import write_json
from support.writers import save_safetensors


def history(path):
    keys = ggufsmith.open_model(path).metadata
    return {key: value for key, value in keys.items() if key.startswith(("quantize.", "general.quantized_by"))}


def codes(result):
    return [notice.code for notice in result.warnings]


def requantized(source, output, *types, **options):
    return ggufsmith.quantize_model(source, output, *types, allow_requantize=True, **options)


@pytest.fixture
def imatrix(originals, tmp_path):
    shapes = {name: tensor.shape for name, tensor in ggufsmith.open_model(originals["F16"]).tensors.items()}
    return save_imatrix(tmp_path / "theirs.gguf", random_importance(shapes))


@pytest.mark.parametrize("asked", [{"type": "Q4_K_S"}, {"target_bpw": 4.4}, {"fit": "0.03G"}])
def test_a_tensor_that_has_its_type_is_copied_and_none_gets_a_finer_one(model, imatrix, out, asked):
    before = stored_tensors(model)
    after = stored_tensors(requantized(model, out / "a.gguf", imatrix=imatrix, search="best", **asked).path)
    kept = [name for name in before if after[name][0] == before[name][0] != "F32"]
    assert kept and all(after[name] == before[name] for name in kept)
    if "type" not in asked:
        assert all(len(after[name][1]) <= len(before[name][1]) for name in before)


def test_calibration_rounds_only_what_changes_type(model, text, out):
    needs.module("transformers")
    options = {"tensor_types": {"ffn_up": "q3_k"}, "calibrate": text, "effort": "quick", "chunks": 2, "context": 32}
    before, path = stored_tensors(model), requantized(model, out / "a.gguf", "Q4_K_M", **options).path
    changed = {name for name, stored in stored_tensors(path).items() if stored != before[name]}
    assert changed == {"blk.0.ffn_up.weight", "blk.1.ffn_up.weight"}
    assert history(path).items() >= {"quantize.source.requantized_count": 2, "quantize.calibration.chunks": 2}.items()
    assert list(out.iterdir()) == [path]


def test_merging_an_adapter_counts_as_rounding_again(model, tmp_path, out):
    (adapter := tmp_path / "adapter").mkdir()
    write_json(adapter / "adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": 8})
    module = "base_model.model.model.layers.1.mlp.up_proj"
    factors = seeded({f"{module}.lora_A.weight": (4, 256), f"{module}.lora_B.weight": (256, 4)})
    save_safetensors(adapter / "adapter_model.safetensors", factors)
    assert "--allow-requantize" in cli.refusal("quantize", model, out / "a.gguf", "Q4_K_M", "--lora", adapter)
    assert "--keep-split" in cli.refusal("quantize", model, "COPY", "--lora", adapter, "--keep-split", status=2)
    before, path = stored_tensors(model), requantized(model, out / "a.gguf", "Q4_K_M", lora=adapter).path
    assert [name for name, stored in stored_tensors(path).items() if stored != before[name]] == ["blk.1.ffn_up.weight"]
    assert history(path)["quantize.source.requantized_count"] == 1
    roomy = ggufsmith.quantize_model(model, out / "b.gguf", target_size="10M", lora=adapter, allow_requantize=True)
    assert (stored_tensors(roomy.path)["blk.1.ffn_up.weight"][0], codes(roomy)) == ("Q8_0", ["larger-output"])


def test_of_an_address_only_the_files_name_is_recorded(model, out, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(model.parent) as server:
        address = f"{server.url}/model.gguf?{server.signature}"
        path = ggufsmith.convert_model(address, out, target_bpw=4, allow_requantize=True).path
    assert history(path)["quantize.source.file"] == "model.gguf"


def test_a_target_above_the_source_copies_it(model, out):
    result = ggufsmith.quantize_model(model, out / "a.gguf", target_size="1G")
    assert stored_tensors(result.path) == stored_tensors(model)
    assert history(result.path) == {"quantize.target": "1000MB"}
    assert not result.warnings


@pytest.mark.parametrize("command", [["quantize", "{model}", "{out}"], ["convert", "{model}", "-o", "{out}"]])
def test_a_size_target_needs_leave_to_round_again_and_asks_before_it_reads(model, out, command, monkeypatch):
    words = [word.format(model=model, out=out / "a.gguf") for word in command] + ["--target-bpw", 4]
    with monkeypatch.context() as patch:
        patch.delattr("ggufsmith.recipes.budget.estimate_losses")
        assert "--allow-requantize" in cli.refusal(*words)
    assert not list(out.iterdir())
    cli.succeed(*words, "--allow-requantize")


def test_a_file_says_what_it_was_made_from_and_claims_nothing_of_its_source(originals, imatrix, out):
    first = ggufsmith.quantize_model(originals["F16"], out / "q8.gguf", "Q8_0", imatrix=imatrix, quantized_by="A").path
    assert not [key for key in history(first) if key.startswith("quantize.source.")]
    assert history(ggufsmith.quantize_model(first, out / "copy.gguf", "COPY").path) == history(first)
    second = requantized(first, out / "q5.gguf", "Q5_K_M", output_tensor_type="q8_0").path
    assert history(second) == {
        "quantize.source.file": "q8.gguf",
        "quantize.source.types": ["Q8_0"],
        "quantize.source.requantized_count": 15,
        "quantize.source.quantized_by": "A",
        **{key.replace(".", ".source.", 1): value for key, value in history(first).items() if "imatrix" in key},
    }
    decoded = requantized(second, out / "f16.gguf", "F16").path
    assert history(ggufsmith.quantize_model(decoded, out / "q4.gguf", "Q4_0", quantized_by="B").path) == {
        "general.quantized_by": "B",
        "quantize.source.file": "f16.gguf",
        "quantize.source.types": ["Q8_0", "Q5_K_M", "F16"],
        "quantize.source.requantized_count": 0,
    }


def test_an_importance_matrix_that_rounded_nothing_is_not_recorded(model, imatrix, out):
    assert not history(ggufsmith.quantize_model(model, out / "a.gguf", "COPY", imatrix=imatrix).path)


@pytest.mark.parametrize(
    ("source", "type", "grows"), [("Q4_K_M", "Q8_0", True), ("F16", "F32", True), ("Q4_K_M", "Q4_K_M", False)]
)
def test_a_request_that_only_makes_the_file_larger_is_warned_of(originals, out, source, type, grows):
    assert codes(requantized(originals[source], out / "a.gguf", type)) == ["larger-output"] * grows


@pytest.mark.parametrize("words", [["-t", "Q3_K_M", "--keep-split"], ["--target-size", "500K", "--quantized-by", "Me"]])
def test_convert_gives_what_quantize_does(checkpoint, out, words):
    first, *_ = ggufsmith.convert_model(checkpoint, out / "in.gguf", "Q8_0", split_max_size="400K").outputs[0].paths
    files = []
    for command in (["quantize", first, out / "a.gguf"], ["convert", first, "-o", out / "b.gguf"]):
        (output,) = json.loads(cli.succeed(*command, *words, "--allow-requantize", "--json").stdout)["outputs"]
        files.append([(out / path).read_bytes() for path in output["paths"]])
    assert files[0] == files[1]
    assert (len(files[0]) > 1) == ("--keep-split" in words)


def test_a_widened_file_gives_the_tensors_of_its_checkpoint(checkpoint, out):
    wide = ggufsmith.convert_model(checkpoint, out / "wide.gguf", "F32").path
    direct, through = (
        [stored_tensors(output.path) for output in convert(source, out / name, target_size=["600K", "1.4M"]).outputs]
        for convert, source, name in ((ggufsmith.convert_model, checkpoint, "a"), (ggufsmith.quantize_model, wide, "b"))
    )
    assert direct == through
    assert "F16" in {type for type, _ in through[1].values()}


@pytest.mark.parametrize(
    "words", [["--calibrate", "auto"], ["--lora", "adapter"], ["--fit", "1G"], ["--quantized-by", "Me"]]
)
def test_what_is_for_gguf_is_refused_by_name_for_other_formats(words, out):
    if "--calibrate" in words:
        needs.module("transformers")
    source = needs.shared("data/rwkv/tiny-rwkv-7v0-834K-FP32.bin")
    assert f"{words[0]}: it is for GGUF" in cli.refusal("quantize", source, out, "-t", "Q8_0", *words)


def test_a_file_that_just_fits_is_copied(model, out):
    result = ggufsmith.quantize_model(model, out / "a.gguf", target_size=model.stat().st_size + 100)
    assert stored_tensors(result.path) == stored_tensors(model)


def test_a_gguf_is_refused_by_name_where_only_a_checkpoint_or_an_adapter_will_do(model, out):
    assert "this is a GGUF" in cli.refusal("verify", model, "--base", model)
    assert "this is a GGUF" in cli.refusal("quantize", model, out / "a.gguf", "Q8_0", "--lora", model)
