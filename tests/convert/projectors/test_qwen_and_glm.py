"""Qwen's and GLM's multimodal models: what only an image shows of the text model, and their published forms."""

import json
import re
import shutil

import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.cases import qwenvl as text
from support.checkpoints import stored_tensors
from support.cli import refusal
from support.families import EXACT, PROMPT, SHARED, worst_error
from support.projector_cases.qwenvl import CASES, COLUMNS
from support.projectors import TOLERANCE
from support.tokenizers import update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

IMAGE_TOKEN = 7


def variant(name, model_type, **changes):
    case = CASES[name]
    settings = case.settings | {"text_config": case.settings["text_config"] | changes, "image_token_id": IMAGE_TOKEN}
    return case._replace(model_type=model_type, settings=settings)


PUBLISHED_QWEN3 = {"head_dim": 128} | text.mrope(24, 20, 20, rope_theta=5e6)
MODELS = {
    "glm 4v": variant("glm 4v", "glm46v"),
    "glm 4v moe": variant("glm 4v", "glm4v_moe", **text.GLM4V_MOE),
    "glm ocr": variant("glm ocr", "glm_ocr"),
    "qwen2 vl": variant("qwen2 vl", "qwen2_vl"),
    "qwen2.5 vl": variant("qwen2.5 vl", "qwen2_5_vl"),
    "qwen3 vl": variant("qwen3 vl", "qwen3_vl", **PUBLISHED_QWEN3),
    # With experts half as wide as the model, gate and up make a square, whose shape does not say which way it lies.
    "qwen3 vl moe": variant(
        "qwen3 vl", "qwen3_vl_moe", **text.EXPERTS | PUBLISHED_QWEN3 | {"moe_intermediate_size": 128}
    ),
    "qwen3.5 moe": variant("qwen3.5", "qwen3_5_moe", **SHARED),
    "qwen4 exp": variant("qwen3.5", "qwen4_exp", **text.QWEN4),
    "qwen4 moe": variant("qwen3.5", "qwen4_moe", **text.QWEN4),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    made = {}

    def model_and_folder(name):
        if name not in made:
            model = MODELS[name].build()
            made[name] = model, MODELS[name].save(model, tmp_path_factory.mktemp("saved"))
        return made[name]

    return model_and_folder


@pytest.fixture
def source(saved, tmp_path):
    return lambda name: shutil.copytree(saved(name)[1], tmp_path / "source")


def convert(folder, place, warning=None):
    result = ggufsmith.convert_model(folder, place, "F32", mmproj_type="F32")
    causes = [notice.cause for notice in result.warnings if not re.search("pads an image|b9222", notice.cause)]
    assert len(causes) == bool(warning), causes
    assert all(warning in cause for cause in causes)
    return [output.path for output in result.outputs]


def edit_section(folder, section, **changes):
    config = json.loads((folder / "config.json").read_text())
    update_json(folder / "config.json", **{section: config[section] | changes})


def limits(folder):
    """In the projector, and any warnings."""
    result = ggufsmith.convert_model(folder, folder.parent / "p.gguf", mmproj_only=True)
    metadata = ggufsmith.open_model(result.path).metadata
    return [metadata.get(f"clip.vision.image_{end}_pixels") for end in ("min", "max")], result.warnings


@pytest.mark.parametrize("name", MODELS)
def test_an_image_gives_the_logits_of_transformers(name, saved, tmp_path):
    """Text has one position for all three of M-RoPE's sections, and no DeepStack features."""
    torch, case, (model, folder) = needs.module("torch"), MODELS[name], saved(name)
    path, projector = convert(folder, tmp_path)
    embeddings = case.expected(model)
    assert llama.row_errors(llama.embed_image(path, projector, case.image).values, embeddings).max() < TOLERANCE
    ids = torch.full((1, len(embeddings)), IMAGE_TOKEN)
    with torch.no_grad():
        output = model(input_ids=ids, mm_token_type_ids=torch.ones_like(ids), **case.inputs(case.image, case.processor))
    logits = llama.logits_of_image(path, embeddings, COLUMNS // 2)
    assert llama.row_errors(logits, output.logits[0].numpy()).max() < EXACT


def test_qwen3_vl_moe_is_published_with_transposed_experts(source, tmp_path):
    expected = stored_tensors(convert(folder := source("qwen3 vl moe"), tmp_path)[0])
    stacks = {name for name, weight in tiny_models.weights(folder).items() if ".experts." in name and weight.ndim == 3}
    tiny_models.rewrite(folder, lambda weights: weights | {name: weights[name].mT.contiguous() for name in stacks})
    assert len(stacks) == 6
    assert stored_tensors(convert(folder, tmp_path)[0]) == expected


def test_qwen2_vl_is_published_with_a_flat_config(source, tmp_path):
    folder = source("qwen2 vl")
    expected = [path.read_bytes() for path in convert(folder, tmp_path)]
    config = json.loads((folder / "config.json").read_text())
    flat = config.pop("text_config") | config
    rope = flat.pop("rope_parameters")
    flat |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    flat["vision_config"] = CASES["qwen2 vl"].settings["vision_config"] | {"in_chans": 3, "spatial_patch_size": 14}
    write_json(folder / "config.json", flat)
    assert [path.read_bytes() for path in convert(folder, tmp_path)] == expected


def test_llama_cpp_ignores_qwen2_vls_epsilon_as_the_warning_says(source, saved, tmp_path):
    edit_section(folder := source("qwen2 vl"), "text_config", rms_norm_eps=0.1)
    path, _ = convert(folder, tmp_path, "takes it as zero")
    assert worst_error(llama.evaluate(path, PROMPT), saved("qwen2 vl")[0]) < EXACT


@pytest.mark.parametrize(("lost", "said"), [("shard_3.", "the weights are incomplete"), ("shard_1.", "has no place")])
def test_qwen4_is_refused_without_a_shard_of_its_table(source, lost, said, tmp_path):
    folder = tiny_models.rewrite(
        source("qwen4 exp"), lambda weights: {n: w for n, w in weights.items() if lost not in n}
    )
    assert said in refusal("convert", folder, "-o", tmp_path, "--mmproj")


def test_qwen4_is_not_run_layer_by_layer(saved, tmp_path):
    (words := tmp_path / "text").write_text(PROMPT * 9)
    line = refusal("imatrix", saved("qwen4 exp")[1], "--text", words, "--context", 32, "-o", tmp_path / "i.gguf")
    assert "cannot run this model" in line


def test_the_mtp_layer_of_glm_ocr_is_left_out(source, tmp_path):
    layer = {"model.language_model.layers.2.eh_proj.weight": needs.module("torch").ones(256, 512)}
    convert(tiny_models.rewrite(source("glm ocr"), lambda weights: weights | layer), tmp_path, "runs no MTP layer")


@pytest.mark.parametrize(
    "settings",
    [
        {"min_pixels": 4000, "max_pixels": 9000},
        {"size": {"min_pixels": 4000, "max_pixels": 9000}},
        {"size": {"shortest_edge": 4000, "longest_edge": 9000}, "min_pixels": None},
        {"size": {"shortest_edge": 4000, "longest_edge": 5000}, "max_pixels": 9000},
    ],
)
def test_the_limits_on_an_images_area_are_read_in_every_spelling(source, settings):
    write_json((folder := source("qwen2 vl")) / "processor_config.json", {"image_processor": settings})
    assert limits(folder)[0] == [4000, 9000]


def test_llama_cpp_scales_an_image_down_to_the_limit(source, tmp_path):
    update_json((folder := source("qwen3 vl")) / "preprocessor_config.json", max_pixels=7 * 28 * 28)
    assert len(llama.embed_image(*convert(folder, tmp_path), CASES["qwen3 vl"].image).values) == 2 * 3


@pytest.mark.parametrize(
    ("name", "size", "written", "flags"),
    [
        ("qwen2.5 vl", (3136, 12845056), [3136, 4096 * 28 * 28], "--image-max-tokens 16384"),
        ("glm 4v", (12544, 9633792), [None, None], "--image-min-tokens 8 --image-max-tokens 6144"),
    ],
)
def test_a_limit_that_the_file_does_not_hold_is_given_as_a_flag(source, name, size, written, flags):
    stated = dict(zip(("shortest_edge", "longest_edge"), size, strict=True))
    update_json((folder := source(name)) / "preprocessor_config.json", size=stated)
    keys, (warning,) = limits(folder)
    assert keys == written
    assert warning.remedy.endswith(flags)


@pytest.mark.parametrize(
    ("name", "section", "changes"),
    [
        ("glm 4v", "text_config", text.mrope(4, 6, 6)),
        ("qwen3 vl", "text_config", text.mrope(48, 8, 8)),
        ("qwen3 vl", "vision_config", {"deepstack_visual_indexes": [0, 3]}),
        ("qwen3 vl", "vision_config", {"deepstack_visual_indexes": [0, 1, 2]}),
        ("qwen3 vl", "vision_config", {"spatial_merge_size": 3}),
        ("qwen3 vl", "vision_config", {"rope_parameters": {"rope_theta": 100}}),
        ("qwen2.5 vl", "vision_config", {"window_size": 56}),
        ("qwen2.5 vl", "vision_config", {"fullatt_block_indexes": [0]}),
    ],
)
def test_settings_that_llama_cpp_cannot_follow_are_refused(source, name, section, changes, tmp_path):
    edit_section(folder := source(name), section, **changes)
    named = "mrope_section" if section == "text_config" else next(iter(changes))
    assert f"{named} is " in refusal("convert", folder, "-o", tmp_path, "--mmproj")
