"""Qwen3-ASR and the Omni models: their text models, and the forms in which they are published and trained."""

import json
import re
import shutil
from functools import cache

import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.checkpoints import stored_tensors
from support.cli import refusal
from support.families import EXACT, PROMPT, worst_error
from support.projector_cases.omni import CASES
from support.projector_cases.qwenvl import COLUMNS
from support.projectors import save_sound
from support.tokenizers import update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning", "ignore:::peft")

OMNIS = "qwen2.5 omni", "qwen3 omni"
IMAGE_TOKEN = 7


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


def convert(folder, **options):
    return ggufsmith.convert_model(folder, folder.parent / "m.gguf", "F32", mmproj_type="F32", **options)


def contents(result):
    """Of both files, all that llama.cpp computes with."""
    keys = [ggufsmith.open_model(output.path).metadata for output in result.outputs]
    settings = [{key: str(value) for key, value in each.items() if not key.startswith("general.")} for each in keys]
    return settings, [stored_tensors(output.path) for output in result.outputs]


def assert_measured_as_in_llama_cpp(model, source):
    """At the last matrix of attention, which every setting of the layers before it reaches."""
    text, ours, theirs = (source.parent / name for name in ("text.txt", "ours.gguf", "theirs.gguf"))
    text.write_text(PROMPT * 4)
    ggufsmith.compute_imatrix(source, text, ours, chunks=1, context=64)
    exactly = "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1
    llama.run("llama-imatrix", "-m", model, "-f", text, "--chunks", 1, "-c", 64, "-b", 64, *exactly, "-o", theirs)
    ours, theirs = (ggufsmith.open_model(path).tensors for path in (ours, theirs))
    last = max(name for name in ours if name.endswith("attn_output.weight.in_sum2"))
    assert llama.relative_error(ours[last].numpy().ravel(), theirs[last].numpy().ravel()) < 1e-3


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("name", OMNIS)
def test_text_and_an_image_give_the_logits_of_transformers(name, saved, source):
    torch, case, (model, _) = needs.module("torch"), CASES[name], saved(name)
    path, embeddings = convert(source).path, case.expected(model)
    assert worst_error(llama.evaluate(path, PROMPT), model.thinker) < EXACT
    model.thinker.config.image_token_id = IMAGE_TOKEN
    rows, columns = torch.arange(len(embeddings)) // (COLUMNS // 2), torch.arange(len(embeddings)) % (COLUMNS // 2)
    places = {"position_ids": torch.stack([0 * rows, rows, columns])[:, None]}
    with torch.no_grad():
        ids = torch.full((1, len(embeddings)), IMAGE_TOKEN)
        output = model.thinker(input_ids=ids, **places, **case.inputs(case.image, case.processor))
    logits = llama.logits_of_image(path, embeddings, COLUMNS // 2)
    assert llama.row_errors(logits, output.logits[0].numpy()).max() < EXACT


@pytest.mark.parametrize("name", OMNIS)
def test_the_importance_matrix_is_that_of_llama_imatrix(source):
    assert_measured_as_in_llama_cpp(convert(source).path, source)


@pytest.mark.parametrize("name", OMNIS)
def test_the_parts_that_speak_are_left_out_and_published_keys_are_known(name, source):
    before = convert(source)
    expected, config = contents(before), config_of(source)
    thinker = config["thinker_config"]
    thinker |= {"ignore_index": -100, "seconds_per_chunk": 2, "architectures": ["Qwen2OmniNaViTThinker"]}
    thinker["text_config"]["rope_parameters"] |= {"interleaved": True, "type": "default"}
    thinker["audio_config"] |= {"num_hidden_layers": 1, "init_std": 0.02}
    if name == "qwen2.5 omni":
        config |= {"architectures": ["Qwen2_5OmniModel"], "enable_talker": True}
        thinker["vision_config"]["embed_dim"] = 64
    else:
        thinker["vision_config"] |= {"apply_vit_abs_pos_embed": True, "image_size": 768}
    write_json(source / "config.json", config)
    update_json(source / "preprocessor_config.json", chunk_length=300)
    speech = "talker.model.layers.0.mlp.up_proj.weight", "token2wav.proj.weight", "code2wav.decoder.0.conv.weight"
    tiny_models.rewrite(source, lambda weights: weights | dict.fromkeys(speech, needs.module("torch").ones(4, 4)))

    after = convert(source)
    assert contents(after) == expected
    (added,) = set(after.warnings) - set(before.warnings)
    assert "3 tensors of code2wav, talker, token2wav" in added.cause


@pytest.mark.parametrize("name", OMNIS)
def test_the_thinker_alone_gives_the_same_files(name, saved, source, tmp_path):
    expected = contents(convert(source))
    assert contents(convert(CASES[name].save(saved(name)[0].thinker, tmp_path / "thinker"))) == expected


@pytest.mark.parametrize("name", ["qwen2.5 omni"])
def test_an_adapter_of_the_thinker_is_merged_into_the_whole_model(name, source, tmp_path):
    peft = needs.module("peft")
    settings = peft.LoraConfig(r=4, target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(CASES[name].build().thinker, settings).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    assert worst_error(llama.evaluate(convert(source, lora=tmp_path / "adapter").path, PROMPT), adapted) < EXACT


@pytest.mark.parametrize("name", ["qwen3 asr"])
def test_qwen3_asr_gives_the_logits_of_transformers_in_qwens_own_layout_too(name, saved, source):
    expected = contents(before := convert(source))
    assert worst_error(llama.evaluate(before.path, PROMPT), saved(name)[0]) < EXACT
    config = config_of(source)
    thinker = {section: config.pop(section) for section in ("text_config", "audio_config")}
    thinker["text_config"]["rope_parameters"] |= {"mrope_section": [8, 4, 4], "interleaved": True}
    write_json(source / "config.json", config | {"thinker_config": thinker, "support_languages": ["English"]})

    def as_qwen_names_it(name):
        bare = re.sub(r"^model\.", "", name).replace("language_model.", "model.")
        return "thinker." + bare.replace("multi_modal_projector.linear_", "audio_tower.proj")

    tiny_models.rewrite(source, lambda weights: {as_qwen_names_it(name): each for name, each in weights.items()})
    after = convert(source)
    assert (contents(after), after.warnings) == (expected, before.warnings)
    assert_measured_as_in_llama_cpp(after.path, source)


@pytest.mark.parametrize("name", ["qwen3 asr"])
def test_qwen3_asrs_template_keeps_the_place_of_the_sound(name, source, tmp_path):
    without_the_users_text = "{{ '<|im_start|>user\\n<|im_end|>\\n<|im_start|>assistant\\n' }}"
    (source / "chat_template.jinja").write_text(without_the_users_text)
    text, projector = (output.path for output in convert(source).outputs)
    save_sound(CASES[name].image[:16000], sound := tmp_path / "sound")
    quickly = "--ctx-size", 256, "--predict", 1, "--threads", 1, "--no-warmup", "--fit", "off", "--jinja"
    files = "-m", text, "--mmproj", projector, "--audio", sound
    said = llama.run("llama-mtmd-cli", *files, "-p", "?", "-v", *quickly, until="audio decoded")
    assert "prompt: <|im_start|>system\n<|im_end|>\n<|im_start|>user\n<__media__>?<|im_end|>\n" in said
    assert "audio decoded" in said
    assert "reasoning_end: '<asr_text>'" in said


@pytest.mark.parametrize("name", ["qwen3 asr"])
@pytest.mark.parametrize("change", [{"n_window": 100}, {"n_window_infer": 400}, {"d_model": 10**9}])
def test_an_audio_tower_that_llama_cpp_cannot_follow_is_refused(source, change, tmp_path):
    update_json(source / "config.json", audio_config=config_of(source)["audio_config"] | change)
    assert f"is {next(iter(change.values()))}" in refusal("convert", source, "-o", tmp_path, "--mmproj")
