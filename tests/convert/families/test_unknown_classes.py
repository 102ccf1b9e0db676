"""`--as FAMILY`, the refusal that suggests it, and the list of families."""

import re

import pytest

import ggufsmith
from support.cases import CASES
from support.checkpoints import llama_weights, save_llama, stored_tensors
from support.cli import refusal, succeed
from support.projector_cases import CASES as PROJECTORS
from support.tokenizers import update_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

UNKNOWN = {"architectures": ["NovelForCausalLM"], "model_type": "novel"}


def convert(folder, **options):
    return ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), "F16", **options)


def suggestion(folder):
    line = refusal("convert", folder, "-o", folder.parent)
    assert "unknown architecture 'Novel" in line
    assert "warning" not in line
    found = re.search(r"try `--as (\S+)`.*`ggufsmith verify", line)
    return found and found[1]


@pytest.mark.parametrize("name", ["Llama", "LLAMA", "LlamaForCausalLM", "llamaforcausallm"])
def test_an_unknown_class_gives_the_file_of_the_named_family(name, tmp_path):
    expected = convert(folder := save_llama(tmp_path / "model")).path.read_bytes()
    assert convert(folder, as_family=name).warnings == ()
    update_json(folder / "config.json", **UNKNOWN)
    result = convert(folder, as_family=name)
    assert result.path.read_bytes() == expected
    (warning,) = result.warnings
    assert "ggufsmith verify" in warning.remedy


def test_a_wrong_name_lists_the_choices(tmp_path):
    line = refusal("convert", save_llama(tmp_path / "model", **UNKNOWN), "-o", tmp_path, "--as", "lama", status=2)
    assert all(family.name in line for family in ggufsmith.list_families())


def test_a_family_that_does_not_fit_is_refused(tmp_path):
    folder = save_llama(tmp_path / "model", **UNKNOWN)
    assert "q_proj.bias: this weight is missing" in refusal("convert", folder, "-o", tmp_path, "--as", "qwen2")


def test_an_unknown_base_model_needs_no_head(tmp_path):
    folder = save_llama(tmp_path / "model", llama_weights(tie_word_embeddings=True), architectures=["NovelModel"])
    assert suggestion(folder) == "llama"
    assert any("no output head" in warning.cause for warning in convert(folder, as_family="llama").warnings)


@pytest.mark.parametrize(
    ("case", "name"),
    [("llama", "llama"), ("granite", "granite"), ("qwen3", "qwen3"), ("deepseek v3", "deepseek-v3"), ("gpt2", "gpt-2")],
)
def test_the_refusal_suggests_the_family_that_fits(case, name, tmp_path):
    expected = convert(folder := CASES[case].save(tmp_path / "model")).path.read_bytes()
    update_json(folder / "config.json", **UNKNOWN)
    assert suggestion(folder) == name
    assert convert(folder, as_family=name).path.read_bytes() == expected


def test_nothing_is_suggested_where_nothing_fits(tmp_path):
    weights = llama_weights()
    extra = weights | {"model.layers.0.gate.weight": weights["model.norm.weight"]}
    (save_llama(tmp_path / "no weights", **UNKNOWN) / "model.safetensors").unlink()
    save_llama(tmp_path / "extra", extra, **UNKNOWN)
    save_llama(tmp_path / "relu", hidden_act="relu", **UNKNOWN)
    assert [suggestion(tmp_path / name) for name in ("no weights", "extra", "relu")] == [None] * 3


def test_a_suggestion_names_the_keys_that_the_family_does_not_know(tmp_path):
    folder = save_llama(tmp_path / "model", scale_emb=12, **UNKNOWN)
    assert "(but for 'scale_emb') fit Llama" in refusal("convert", folder, "-o", tmp_path)


def test_an_unknown_multimodal_class_gets_the_familys_projector(tmp_path):
    case = PROJECTORS["gemma 3"]
    folder = case.save(case.build(), tmp_path / "model")
    expected = [stored_tensors(output.path) for output in convert(folder, mmproj=True).outputs]
    update_json(folder / "config.json", architectures=["NovelForConditionalGeneration"], model_type="novel")
    outputs = convert(folder, mmproj=True, as_family="gemma 3").outputs
    assert [stored_tensors(output.path) for output in outputs] == expected


def test_the_list_has_each_family_once_with_its_components():
    families = ggufsmith.list_families()
    by_name = {family.name: family for family in families}
    assert len(by_name) == len(families)
    assert (by_name["Gemma 3"].components, by_name["RWKV"].components) == (("text", "vision"), ("text",))
    assert by_name["Gemma 4 Assistant"].components == ("draft",)
    assert by_name["Qwen2"].classes[:3] == ("Qwen2ForCausalLM", "Qwen2Model", "InternVLForConditionalGeneration")
    assert "Gemma 3" in succeed("families").stdout
