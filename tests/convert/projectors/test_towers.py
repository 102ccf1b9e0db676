"""Multimodal classes around other families, as they are published; and the settings of their towers and processors."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

import ggufsmith
from support import llama, tiny_models
from support.cli import refusal
from support.families import EXACT, GELU_TABLE, PROMPT, worst_error
from support.projector_cases import CASES
from support.projectors import TOLERANCE
from support.tokenizers import save_bpe, update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def build(name):
        model = CASES[name].build()
        return model, CASES[name].save(model, tmp_path_factory.mktemp("saved"))

    return build


@pytest.fixture
def source(saved, name, tmp_path):
    return shutil.copytree(saved(name)[1], tmp_path / "source")


def change(path, changes):
    """Sections are changed key by key."""
    stated = json.loads(path.read_text())
    sections = {key: stated[key] | value for key, value in changes.items() if key.endswith("_config") and value}
    update_json(path, **changes | sections)


def projector(folder):
    return ggufsmith.convert_model(folder, folder.parent / "p.gguf", mmproj_only=True)


@pytest.mark.parametrize(
    "name",
    [
        *("command a vision", "exaone 4.5", "gemma 4 unified", "idefics3", "internvl", "janus", "llama 4", "llava"),
        *("audio flamingo 3", "minicpm ocr", "minicpm v 4.6", "pixtral", "qwen2 audio", "smolvlm", "voxtral"),
    ],
)
def test_the_language_model_inside_gives_the_logits_of_transformers(name, saved, tmp_path):
    model, folder = saved(name)
    result = ggufsmith.convert_model(folder, tmp_path, "F32")
    more = {"command a vision": ["unknown-config-key"], "janus": ["left-out"]}
    assert [warning.code for warning in result.warnings] == ["left-out", *more.get(name, ())]
    assert worst_error(llama.evaluate(result.path, PROMPT), model) < (GELU_TABLE if "gemma" in name else EXACT)


SMOLVLM = {
    "text_config": {"pixel_shuffle_factor": 4, "use_resampler": False, "qk_layer_norms": False}
    | {"perceiver_config": {"resampler_depth": 6}, "neftune_noise_alpha": 0.0, "architectures": ["VLlama3ForCausalLM"]},
    "vision_config": {"model_type": "idefics3", "size": {"longest_edge": 32}, "use_base_siglip": True},
}
PIXTRAL = {"is_composition": True, "rope_parameters": None, "rope_theta": 10000.0}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("exaone 4.5", {"text_config": {"model_type": "exaone4_5_text"}}),
        ("llama 4", {"vision_config": {"rope_parameters": None, "rope_theta": 10000, "vision_feature_layer": -1}}),
        ("llava", {"ignore_index": -100, "vision_config": {"vocab_size": 32000}}),
        ("pixtral", {"text_config": PIXTRAL, "vision_config": PIXTRAL}),
        ("smolvlm", SMOLVLM),
        ("qwen2 audio", {"ignore_index": -100}),
    ],
)
def test_the_spellings_of_published_configs_change_nothing(name, changes, source, tmp_path):
    def converted():
        result = ggufsmith.convert_model(source, tmp_path / "m.gguf", "F16", mmproj=True)
        return [output.path.read_bytes() for output in result.outputs], result.warnings

    expected = converted()
    change(source / CONFIG, changes)
    assert converted() == expected


@pytest.mark.parametrize(
    ("name", "filename", "changes", "said"),
    [
        ("audio flamingo 3", CONFIG, {"projector_bias": False}, "projector_bias"),
        ("gemma 4", CONFIG, {"vision_config": None}, "no vision or audio tower"),
        ("gemma 4", CONFIG, {"vision_config": {"rope_parameters": {"rope_theta": 1e4}}}, "rope_base is 10000"),
        ("gemma 4, audio", CONFIG, {"audio_config": {"attention_context_right": 1}}, "attention_context_right"),
        ("gemma 4, audio", PROCESSOR, {"preemphasis": 0.97}, "preemphasis"),
        ("internvl", CONFIG, {"vision_config": {"norm_type": "rms_norm"}}, "norm_type"),
        ("internvl", CONFIG, {"vision_config": {"image_size": [32, 64]}}, "only squares"),
        ("internvl", CONFIG, {"text_config": {"model_type": "nonesuch"}}, "unknown architecture 'nonesuch'"),
        ("janus", CONFIG, {"vision_config": {"use_qk_norm": True}}, "use_qk_norm"),
        ("lfm2 vl", PROCESSOR, {"min_tiles": 11}, "from 11 to 10 tiles"),
        ("llama 4", CONFIG, {"vision_config": {"rope_parameters": {"rope_theta": 100}}}, "rope_base is 100"),
        ("llava", CONFIG, {"vision_feature_layer": [2, 1]}, "vision_feature_layer"),
        ("llava", CONFIG, {"vision_feature_layer": -9}, "vision_feature_layer"),
        ("llava", CONFIG, {"vision_feature_select_strategy": "full"}, "vision_feature_select_strategy"),
        ("minicpm v 4.6", CONFIG, {"insert_layer_id": 2}, "insert_layer_id is 2"),
        ("minicpm v 4.6", PROCESSOR, {"downsample_mode": "4x"}, "downsample_mode is '4x'"),
        ("mistral 3", CONFIG, {"vision_feature_layer": -2}, "vision_feature_layer"),
        ("mistral 3", PROCESSOR, {"size": {"height": 96}}, "longest_edge"),
        ("smolvlm", CONFIG, {"scale_factor": 3}, "multiple of 3"),
        ("voxtral", "processor_config.json", {"feature_extractor": {"sampling_rate": 8000}}, "sampling_rate"),
    ],
)
def test_what_llama_cpp_cannot_follow_is_refused(name, filename, changes, said, source, tmp_path):
    (change if (source / filename).exists() else write_json)(source / filename, changes)
    assert said in refusal("convert", source, "-o", tmp_path, "--mmproj")


@pytest.mark.parametrize("name", ["lfm2 vl"])
def test_llama_cpp_tiles_as_the_processor_says(source, tmp_path):
    def tokens(**settings):
        update_json(source / PROCESSOR, **settings)
        result = ggufsmith.convert_model(source, tmp_path / "m.gguf", "F16", mmproj=True)
        image = CASES["lfm2 vl"].image[:64, :64].repeat(2, 0).repeat(4, 1)
        return len(llama.embed_image(*(output.path for output in result.outputs), image).values)

    overview = tokens(max_pixels_tolerance=1.5, do_image_splitting=False)
    assert tokens(do_image_splitting=True, tile_size=32, max_tiles=3) == overview + 2 * 16
    update_json(source / PROCESSOR, max_image_tokens=512)
    assert "--image-max-tokens 512" in projector(source).warnings[0].remedy


@pytest.mark.parametrize("name", ["command a vision"])
@pytest.mark.parametrize(("settings", "tiles"), [({}, 4), ({"max_patches": 2}, 3), ({"crop_to_patches": False}, 1)])
def test_command_a_vision_gets_as_many_tiles_as_its_processor_allows(source, settings, tiles, tmp_path):
    update_json(source / PROCESSOR, **settings)
    result = ggufsmith.convert_model(source, tmp_path / "m.gguf", "F16", mmproj=True)
    image = CASES["command a vision"].image.repeat(3, 1)
    assert len(llama.embed_image(*(output.path for output in result.outputs), image).values) == 16 * tiles


@pytest.mark.parametrize("name", ["exaone 4.5"])
def test_exaones_mtp_layer_is_left_out(source, tmp_path):
    tiny_models.rewrite(source, lambda weights: weights | {"mtp.fc.weight": weights["lm_head.weight"]})
    (warning,) = ggufsmith.convert_model(source, tmp_path, "F16", mmproj=True).warnings
    assert "MTP layer" in warning.cause


@pytest.mark.parametrize("name", ["mistral 3"])
def test_the_tokenizer_says_which_embedding_ends_a_row(source, tmp_path):
    (table,) = [weight for name, weight in tiny_models.weights(source).items() if "embed_tokens" in name]
    save_bpe(source)
    assert "no [IMG_BREAK]" in refusal("convert", source, "-o", tmp_path, "--mmproj")
    (source / "tokenizer.json").unlink()
    result = projector(source)
    assert [warning.code for warning in result.warnings] == ["not-found"]
    assert ggufsmith.open_model(result.path).tensors["v.token_embd.img_break"].numpy().tolist() == table[12].tolist()


def test_build_9222_runs_whispers_encoder_and_adds_30_seconds_of_silence(saved, tmp_path):
    case, (model, folder) = CASES["qwen2 audio"], saved("qwen2 audio")
    result = ggufsmith.convert_model(folder, tmp_path / "m.gguf", "F16", mmproj_type="F32")
    run = llama.embed_image(*(output.path for output in result.outputs), case.image, older=True)
    sound, _ = np.split(run.values, 2)
    assert llama.row_errors(sound, case.expected(model)).max() < TOLERANCE
