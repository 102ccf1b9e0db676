"""How a multimodal checkpoint is divided between its files, in the forms in which people have one."""

import re
import shutil

import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.checkpoints import save_llama, stored_tensors
from support.cli import refusal, succeed
from support.projector_cases import CASES
from support.projectors import PROCESSOR, TOLERANCE
from support.tokenizers import update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning", "ignore:::peft")

CASE = CASES["gemma 3"]
TOWER_MATRIX = re.compile(r"vision_tower.*(_proj|fc\d)\.weight")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return CASE.save(CASE.build(), tmp_path_factory.mktemp("saved") / "gemma-3-4b-it")


@pytest.fixture
def source(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / saved.name)


def projector(folder, **options):
    return ggufsmith.convert_model(folder, folder.parent / "p.gguf", mmproj_only=True, mmproj_type="F32", **options)


def normalization(result):
    metadata = ggufsmith.open_model(result.path).metadata
    return {name: pytest.approx(list(metadata[f"clip.vision.{name}"])) for name in PROCESSOR}


def codes(result):
    return [warning.code for warning in result.warnings]


def in_layout(weights, tower):
    return {re.sub(r"^(model\.)?vision_tower\.(vision_model\.)?", tower, name): w for name, w in weights.items()}


def test_each_file_is_the_same_alone_or_with_the_other(source, tmp_path):
    both = ggufsmith.convert_model(source, tmp_path / "both", "Q8_0", mmproj=True)
    text = ggufsmith.convert_model(source, tmp_path / "text", "Q8_0")
    alone = ggufsmith.convert_model(source, tmp_path / "alone", mmproj_only=True)
    assert [output.path.read_bytes() for output in both.outputs] == [text.path.read_bytes(), alone.path.read_bytes()]
    assert (codes(both), codes(text), codes(alone)) == ([], ["left-out"], [])
    assert "mmproj=True" in text.warnings[0].remedy


def test_the_projector_is_named_after_the_text_model(source, tmp_path):
    (tmp_path / "out").mkdir()
    succeed("convert", source, "-o", tmp_path / "out", "-t", "F16", "--mmproj")
    text, other = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert other == f"mmproj-{text}"


def test_the_projector_alone_needs_no_tokenizer_and_no_text_weights(source):
    expected = stored_tensors(projector(source).path)
    (source / "tokenizer.json").unlink()
    tiny_models.rewrite(source, lambda weights: {n: w for n, w in weights.items() if "language_model" not in n})
    assert stored_tensors(projector(source).path) == expected


@pytest.mark.parametrize("tower", ["vision_tower.", "vision_tower.vision_model.", "model.vision_tower.vision_model."])
def test_every_layout_of_names_gives_the_same_tensors(source, tower):
    expected = stored_tensors(projector(source).path)
    tiny_models.rewrite(source, lambda weights: in_layout(weights, tower))
    assert stored_tensors(projector(source).path) == expected


def test_a_bf16_source_leaves_no_bf16_tensor(source, tmp_path):
    tiny_models.rewrite(source, lambda weights: {name: tensor.bfloat16() for name, tensor in weights.items()})
    tensors = stored_tensors(ggufsmith.convert_model(source, tmp_path, mmproj_only=True).path)
    assert {type for type, _ in tensors.values()} == {"F16", "F32"}


@pytest.mark.parametrize("flag", ["--mmproj", "--mmproj-only"])
@pytest.mark.parametrize("stray", ["vision_tower.extra.weight", "model.audio_tower.weight", "resampler.weight"])
def test_a_tensor_of_no_component_is_refused(source, stray, flag, tmp_path):
    tiny_models.rewrite(source, lambda weights: weights | {stray: needs.module("torch").ones(4)})
    assert f"{stray.removeprefix('model.')}: this weight has no place" in refusal(
        "convert", source, "-o", tmp_path, flag
    )


def test_a_processors_nested_settings_win_over_a_file_of_their_own(source):
    nested = {"image_mean": [0.1, 0.2, 0.3], "image_std": 0.5}
    write_json(source / "processor_config.json", {"image_seq_length": 9})
    assert normalization(projector(source)) == PROCESSOR
    update_json(source / "processor_config.json", image_processor=nested)
    assert normalization(projector(source)) == nested | {"image_std": [0.5] * 3}


def test_without_a_processor_the_defaults_are_taken_with_a_warning(source):
    (source / "preprocessor_config.json").unlink()
    assert normalization(result := projector(source)) == dict.fromkeys(PROCESSOR, [0.5] * 3)
    assert codes(result) == ["not-found"]


@pytest.mark.parametrize("change", [{"resample": 3}, {"do_pan_and_scan": True}, {"size": {"height": 48, "width": 96}}])
def test_preprocessing_that_llama_cpp_does_otherwise_is_warned_of(source, change):
    update_json(source / "preprocessor_config.json", resample=2, size={"height": 48, "width": 48})
    assert codes(projector(source)) == []
    update_json(source / "preprocessor_config.json", **change)
    (warning,) = projector(source).warnings
    assert warning.cause.startswith(*change)


def test_an_unknown_key_of_the_tower_is_warned_of(source):
    update_json(source / "config.json", vision_config=CASE.settings["vision_config"] | {"use_rope": True})
    (warning,) = projector(source).warnings
    assert "'vision_config.use_rope'" in warning.cause


@pytest.mark.parametrize(
    ("filename", "changes", "said"),
    [
        ("config.json", {"mm_tokens_per_image": 25}, "cannot be pooled evenly"),
        ("config.json", {"mm_tokens_per_image": 0}, "cannot be pooled evenly"),
        ("config.json", {"vision_config": {"hidden_act": "relu"}}, "in vision_config, hidden_act is 'relu'"),
        ("config.json", {"vision_config": {"model_type": "clip_vision_model"}}, "model_type"),
        ("config.json", {"vision_config": {"patch_size": 0}}, "patch_size is 0"),
        ("config.json", {"vision_config": {"patch_size": 500}}, "patch_size is 500"),
        ("config.json", {"vision_config": [1]}, "vision_config"),
        ("preprocessor_config.json", {"image_std": [1, 0, 1]}, "image_std"),
        ("preprocessor_config.json", {"image_mean": [0.5, 0.5]}, "image_mean has 2 values"),
        ("preprocessor_config.json", {"rescale_factor": "1/255"}, "rescale_factor"),
    ],
)
def test_bad_settings_are_refused_before_any_weight_is_read(source, filename, changes, said, tmp_path):
    (source / "model.safetensors").unlink()
    update_json(source / filename, **changes)
    line = refusal("convert", source, "-o", tmp_path, "--mmproj")
    assert f"{filename}: " in line
    assert said in line


def test_a_model_with_no_projector_to_write_is_refused_before_anything_is_written(source, tmp_path):
    tiny_models.rewrite(source, lambda weights: {n: w for n, w in weights.items() if "language_model" in n})
    other = save_llama(tmp_path / "other", vision_config={"hidden_size": 32})
    causes = {
        save_llama(tmp_path / "llama"): "has no vision or audio tower",
        other: "its vision tower cannot be converted; projectors are written only for audioflamingo3, ",
        source: "its weights are only the text model's",
    }
    (out := tmp_path / "out").mkdir()
    for folder, cause in causes.items():
        assert cause in refusal("convert", folder, "-o", out, "--mmproj")
    assert list(out.iterdir()) == []
    assert "--mmproj" not in succeed("convert", other, "-o", out).stderr


def as_fp8(name, weight):
    torch = needs.module("torch")
    scale = weight.abs().max()[None] / 448
    codes = (weight / scale).to(torch.float8_e4m3fn)
    return {name: codes, f"{name}_scale": scale}, codes.float() * scale


def as_nf4(name, weight):
    functional = needs.module("bitsandbytes.functional")
    with needs.module("torch").compiler.set_stance("force_eager"):
        packed, state = functional.quantize_4bit(weight, quant_type="nf4")
        parts = {f"{name}.{key}": part for key, part in state.as_dict(packed=True).items()}
        return {name: packed} | parts, functional.dequantize_4bit(packed, state)


@pytest.mark.parametrize(
    ("quantize", "settings"),
    [(as_fp8, {"quant_method": "fp8"}), (as_nf4, {"quant_method": "bitsandbytes", "load_in_4bit": True})],
)
def test_a_quantized_tower_is_decoded(source, quantize, settings, tmp_path):
    stored, decoded = tiny_models.weights(source), {}
    for name in list(filter(TOWER_MATRIX.search, stored)):
        parts, decoded[name] = quantize(name, stored[name])
        stored |= parts
    tiny_models.rewrite(source, lambda weights: weights | decoded)
    expected = {
        name: tensor.numpy().copy() for name, tensor in ggufsmith.open_model(projector(source).path).tensors.items()
    }
    tiny_models.rewrite(source, lambda _: stored)
    update_json(source / "config.json", quantization_config=settings)
    tensors = ggufsmith.open_model(projector(source).path).tensors
    assert len(decoded) == 12
    for name, values in expected.items():
        np.testing.assert_allclose(tensors[name].numpy(), values, atol=1e-6)


def trained(folder, **settings):
    torch, peft = needs.module("torch"), needs.module("peft")
    adapted = peft.get_peft_model(CASE.build(), peft.LoraConfig(r=4, **settings)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter.add_(0.05 * parameter.requires_grad * torch.randn_like(parameter))
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize("tower", ["vision_tower.", "vision_tower.vision_model."])
def test_an_adapter_is_merged_into_both_files(source, tower, tmp_path):
    adapter = tmp_path / "adapter"
    adapted = trained(adapter, target_modules=["q_proj", "fc1"], modules_to_save=["multi_modal_projector"])
    write_json(adapter / "processor_config.json", {"image_processor": PROCESSOR})
    update_json(source / "preprocessor_config.json", image_mean=0.9)
    tiny_models.rewrite(source, lambda weights: in_layout(weights, tower))

    result = ggufsmith.convert_model(source, tmp_path / "m.gguf", "F32", lora=adapter, mmproj_type="F32")
    run = llama.embed_image(*(output.path for output in result.outputs), CASE.image)
    assert llama.row_errors(run.values, CASE.expected(adapted)).max() < TOLERANCE
    assert llama.row_errors(run.values, CASE.expected(CASE.build())).min() > 0.05
    assert codes(result) == []

    text = ggufsmith.convert_model(source, tmp_path / "text.gguf", "F32", lora=adapter)
    assert text.path.read_bytes() == result.path.read_bytes()
    assert any("adapted weights" in warning.cause for warning in text.warnings)
    assert "for whole models" in refusal("convert", adapter, "--base", source, "--mmproj", status=2)


def test_an_adapter_that_leaves_the_projector_as_it_is_says_so(source, tmp_path):
    trained(tmp_path / "adapter", target_modules=["up_proj"])
    assert codes(projector(source, lora=tmp_path / "adapter")) == ["option-ignored"]


def test_a_text_model_and_a_projector_do_not_replace_each_other(source, out):
    assert "--mmproj-only" in refusal("convert", source, "--mmproj", "-o", out / "mmproj-m.gguf", status=2)
    text, tower = (output.path for output in ggufsmith.convert_model(source, out, "F16", mmproj=True).outputs)
    first = ggufsmith.quantize_model(text, None, "Q8_0").path
    assert "holds a text model" in refusal("quantize", tower, "Q8_0")
    assert ggufsmith.open_model(first).metadata["general.architecture"] == "gemma3"


def test_a_projector_is_never_split(source, out):
    result = ggufsmith.quantize_model(projector(source).path, out / "p.gguf", "Q8_0", split_max_size="50K")
    assert result.outputs[0].paths == (out / "p.gguf",)
    assert "option-ignored" in codes(result)


def test_each_component_gets_its_own_overrides(source, out):
    overrides = {"clip.vision.attention.layer_norm_epsilon": 0.5, "general.author": "someone"}
    outputs = ggufsmith.convert_model(source, out, mmproj=True, override_kv=overrides).outputs
    found = [overrides.keys() & ggufsmith.open_model(output.path).metadata.keys() for output in outputs]
    assert found == [{"general.author"}, {"clip.vision.attention.layer_norm_epsilon"}]
