"""A fine-tune that lost parts of its base. With `--base` it gives the bytes that the whole model does."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import ggufsmith
from support import cli, needs, tiny_models
from support.checkpoints import llama_weights, save_llama, seeded, stored_tensors
from support.mtp import FORMS, ON_REQUEST, saved_with_mtp
from support.projector_cases import CASES
from support.server import COMMIT, REPOSITORY, serving
from support.tokenizers import edit_tokenizer, save_bpe, update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
SMALL_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json")


@pytest.fixture
def places(tmp_path):
    """For the base, the whole fine-tune, and what was saved of it. All have one name, since a file holds that."""
    return [tmp_path / role / "Tiny-1M" for role in ("base", "whole", "saved")]


def convert(folder, **options):
    types = () if options.get("mmproj_only") else ("F32",)
    return ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), *types, **options)


def written(result):
    return [output.path.read_bytes() for output in result.outputs]


def taken(result):
    (notice,) = [notice for notice in result.warnings if "is taken from" in notice.cause]
    return notice.cause.rpartition(": ")[2].split(", ")


def tuned(model):
    """Training changes the language model, and leaves the towers frozen."""
    for parameter in (*model.get_decoder().parameters(), model.lm_head.weight):
        parameter.data += 0.01
    return model


def save_text_only(model, folder, whole, class_name, **changes):
    """Under a class of its own, as transformers saves it, with the tokenizer and no processor."""
    transformers = needs.module("transformers")
    kind, settings = getattr(transformers, class_name), model.config.text_config.to_dict()
    settings = {key: value for key, value in settings.items() if key != "model_type"} | changes
    text = kind(kind.config_class(**settings | {"tie_word_embeddings": model.config.tie_word_embeddings}))
    text.base_model.load_state_dict(model.get_decoder().state_dict())
    if hasattr(text, "lm_head"):
        text.lm_head.load_state_dict(model.lm_head.state_dict())
    text.save_pretrained(folder)
    for path in whole.glob("tokenizer*"):
        shutil.copy(path, folder)
    return folder


def multimodal(name, places, **changes):
    case = CASES[name]._replace(settings=CASES[name].settings | changes)
    case.save(model := case.build(), places[0])
    case.save(tuned(model), places[1])
    return model


PLAIN_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}


@pytest.mark.parametrize(
    ("name", "class_name", "changes"),
    [
        ("gemma 3", "Gemma3ForCausalLM", {}),
        ("gemma 4, audio", "Gemma4ForCausalLM", {}),
        ("mistral 3", "MistralForCausalLM", {}),
        ("qwen3.5", "Qwen3_5ForCausalLM", {}),
        ("qwen3 vl", "Qwen3VLTextModel", {}),
        ("qwen3 vl", "Qwen3ForCausalLM", PLAIN_ROPE),
        ("qwen2.5 vl", "Qwen2ForCausalLM", PLAIN_ROPE),
    ],
)
def test_a_text_only_save(places, name, class_name, changes):
    base, whole, saved = places
    model = multimodal(name, places, **{"tie_word_embeddings": True} if class_name.endswith("Model") else {})
    save_text_only(model, saved, whole, class_name, **changes)
    expected = written(convert(whole, mmproj=True))
    result = convert(saved, base=base, mmproj=True)
    assert written(result) == expected
    assert {"the processor's settings", "the multimodal config"} < set(taken(result))
    assert written(convert(saved, base=base)) == expected[:1]
    assert written(convert(saved, base=base, mmproj_only=True)) == expected[1:]


def test_a_base_in_the_flat_config_that_qwen_published(places):
    base, whole, saved = places
    save_text_only(multimodal("qwen2.5 vl", places), saved, whole, "Qwen2ForCausalLM", **PLAIN_ROPE)
    config = json.loads((base / "config.json").read_text())
    flat = config.pop("text_config") | config
    sections = flat.pop("rope_parameters")["mrope_section"]
    write_json(
        base / "config.json", flat | {"rope_theta": 7.0, "rope_scaling": {"type": "mrope", "mrope_section": sections}}
    )
    assert written(convert(saved, base=base, mmproj=True)) == written(convert(whole, mmproj=True))


def test_a_text_only_save_is_calibrated_and_merged_as_the_whole_is(places, text, tmp_path):
    base, whole, saved = places
    save_text_only(multimodal("gemma 3", places), saved, whole, "Gemma3ForCausalLM")
    (saved / "tokenizer.json").unlink()
    (adapter := tmp_path / "adapter").mkdir()
    write_json(adapter / "adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": 8})
    shapes = {"lora_A": (4, 256), "lora_B": (256, 4)}
    factors = {f"base_model.model.model.layers.1.mlp.up_proj.{part}.weight": size for part, size in shapes.items()}
    save_file(seeded(factors), adapter / "adapter_model.safetensors")
    options = {"lora": adapter, "mmproj": True, "calibrate": text, "chunks": 2, "context": 32}
    ours, theirs = (
        ggufsmith.convert_model(source, source.with_suffix(".gguf"), "Q4_0", **options, **more)
        for source, more in ((saved, {"base": base}), (whole, {}))
    )
    assert written(ours) == written(theirs)


@pytest.mark.parametrize("lost", ["vision_tower", "vision_tower|multi_modal_projector"])
def test_a_multimodal_config_without_the_towers_weights(places, out, lost):
    base, whole, saved = places
    multimodal("gemma 3", places)
    if "projector" not in lost:
        tiny_models.rewrite(whole, lambda weights: {n: w + ("multi_modal" in n) for n, w in weights.items()})
    shutil.copytree(whole, saved, ignore=shutil.ignore_patterns("preprocessor_config.json"))
    tiny_models.rewrite(saved, lambda weights: {n: w for n, w in weights.items() if not re.search(lost, n)})
    assert "--base" in cli.refusal("convert", saved, "-o", out, "--mmproj")
    result = convert(saved, base=base, mmproj=True)
    assert written(result) == written(convert(whole, mmproj=True))
    assert taken(result) == ["the processor's settings", *(f"the weights of {name}" for name in lost.split("|"))]


def test_one_tower_of_two(places):
    base, whole, saved = places
    multimodal("gemma 4, audio", places)
    update_json(shutil.copytree(whole, saved) / "config.json", audio_config=None)
    tiny_models.rewrite(saved, lambda weights: {n: w for n, w in weights.items() if "audio" not in n})
    assert written(convert(saved, base=base, mmproj=True)) == written(convert(whole, mmproj=True))


@pytest.mark.parametrize("case", FORMS)
def test_the_mtp_layer_that_transformers_drops(places, case):
    base, whole, saved = places
    model = saved_with_mtp(case, base)
    tiny_models.save(tuned(model), saved)
    stored = tiny_models.weights(base)
    tiny_models.rewrite(shutil.copytree(saved, whole), lambda weights: stored | weights)
    assert "`base`" in convert(saved, mtp=True).warnings[0].remedy
    result = convert(saved, base=base, mtp=True)
    assert taken(result) == ["the MTP layer"]
    assert written(result) == written(convert(whole, mtp=True))
    unasked = convert(saved, base=base)
    assert written(unasked) == written(convert(whole))
    assert [notice.code for notice in unasked.warnings] == ["option-ignored" if case in ON_REQUEST else "not-found"]


def test_a_base_without_weights_still_gives_its_tokenizer(places):
    base, _, saved = places
    expected = written(convert(tiny_models.save(saved_with_mtp("glm 4 moe", base), saved)))
    (base / "model.safetensors").unlink()
    (saved / "tokenizer.json").unlink()
    result = convert(saved, base=base)
    assert written(result) == expected
    assert "the MTP layer cannot be looked for" in result.warnings[0].cause


def chat_model(folder, end, **options):
    save_llama(folder, **options)
    write_json(folder / "tokenizer_config.json", {"add_bos_token": False})
    write_json(folder / "generation_config.json", {"eos_token_id": [end, end + 1], "temperature": 1 / end})
    (folder / "chat_template.jinja").write_text(f"{TEMPLATE}{end}")
    return folder


@pytest.mark.parametrize(
    ("lost", "titles"),
    [
        (SMALL_FILES, ["the tokenizer", "the chat template", "generation_config.json"]),
        (["tokenizer.json"], ["the tokenizer"]),
        (["chat_template.jinja"], ["the chat template"]),
        (["generation_config.json"], ["generation_config.json"]),
    ],
)
def test_a_trainers_checkpoint_keeps_what_it_has(places, lost, titles):
    base, whole, saved = places
    chat_model(base, end=5)
    chat_model(whole, end=7, weights={name: 2 * weight for name, weight in llama_weights().items()})
    shutil.copytree(whole, saved, ignore=shutil.ignore_patterns(*lost))
    for name in lost:
        shutil.copy(base / name, whole)
    result = convert(saved, base=base)
    assert written(result) == written(convert(whole))
    assert taken(result) == titles


def test_a_class_that_is_unknown_in_both(places):
    base, whole, saved = places
    for folder in (base, saved):
        save_llama(folder, architectures=["NovelForCausalLM"], model_type="novel")
    (saved / "tokenizer.json").unlink()
    assert written(convert(saved, base=base, as_family="llama")) == written(convert(save_llama(whole)))


def test_whisper_takes_its_tokenizer_too(places):
    base, _, saved = places
    shutil.copytree(source := needs.hub_model("openai/whisper-tiny"), base, copy_function=os.symlink)
    saved.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (saved / name).symlink_to(source / name)
    ours, theirs = (ggufsmith.convert_model(each, each.parent, "F16", base=base) for each in (saved, base))
    assert written(ours) == written(theirs)


def test_the_refusals_without_a_base_point_to_it(checkpoint, out):
    assert "--base" in cli.refusal("convert", checkpoint, "-o", out, "--mmproj", status=1)
    (checkpoint / "tokenizer.json").unlink()
    assert "--base" in cli.refusal("convert", checkpoint, "-o", out)


def test_a_tokenizer_that_is_given_is_never_replaced_by_the_bases(checkpoint, out):
    assert "no tokenizer here" in cli.refusal(
        "convert", checkpoint, "--base", checkpoint, "--tokenizer", out, "-o", out
    )


def test_a_base_that_has_nothing_more_is_warned_of(checkpoint):
    (notice,) = convert(checkpoint, base=checkpoint).warnings
    assert (notice.code, notice.subject) == ("option-ignored", "base")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_size": 512}, "its width is 256, and this one's 512"),
        ({"num_hidden_layers": 3}, "its number of layers is 2, and this one's 3"),
        ({"vocab_size": 288}, "its vocabulary has 320 rows, and this one's 288"),
        ({"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}, "its family is Llama, and this one's Qwen2"),
    ],
)
def test_a_base_that_does_not_fit_is_refused(places, out, changes, cause):
    base, _, saved = places
    save_bpe(save_llama(base, **changes), 288)
    (save_llama(saved) / "tokenizer.json").unlink()
    assert cause in cli.refusal("convert", saved, "--base", base, "-o", out)
    assert not list(out.iterdir())


def test_a_vocabulary_may_be_resized_if_its_tokens_are_known(places):
    base, whole, saved = places
    (save_llama(base, vocab_size=352) / "chat_template.jinja").write_text(TEMPLATE)
    (save_llama(saved) / "tokenizer.json").unlink()
    assert "the tokenizer" in taken(convert(saved, base=base))  # cut to the tokenizer's length

    added = [{"id": 320, "content": "<tool>", "special": True}]
    edit_tokenizer(save_llama(whole, vocab_size=384), lambda raw: raw["added_tokens"].extend(added))
    assert taken(convert(whole, base=base)) == ["the chat template"]
    edit_tokenizer(
        whole, lambda raw: raw["model"]["vocab"].update(a=raw["model"]["vocab"]["b"], b=raw["model"]["vocab"]["a"])
    )
    with pytest.raises(ggufsmith.FormatError, match="its vocabulary has 384 rows"):
        convert(whole, base=base)


def test_a_base_on_the_hub_gives_only_the_bytes_that_are_taken(places, out, tmp_path):
    base, whole, saved = places
    save_text_only(multimodal("gemma 3", places), saved, whole, "Gemma3ForCausalLM")
    weights, shards = tiny_models.weights(base), {}
    for name, weight in weights.items():
        shards.setdefault(f"model-{1 + ('layers.1.mlp.up' in name)}.safetensors", {})[name] = weight.numpy()
    for filename, held in shards.items():
        save_file(held, base / filename)
    write_json(base / "model.safetensors.index.json", {"weight_map": {n: f for f in shards for n in shards[f]}})
    (base / "model.safetensors").unlink()
    with serving(base) as server:
        words = "convert", saved, "--base", REPOSITORY, "--mmproj-only", "-o", out / "p.gguf"
        cli.finish(cli.start(*words, environment=server.hub_environment(tmp_path / "home")))
    assert stored_tensors(out / "p.gguf") == stored_tensors(convert(whole, mmproj=True).outputs[1].path)
    assert ggufsmith.open_model(out / "p.gguf").metadata["general.base_model.0.revision"] == COMMIT
    assert not [path for _, path, _ in server.requests if "model-2" in path]
    assert not list((tmp_path / "home").rglob("*.safetensors"))
    towers = np.sum([weight.nbytes for name, weight in weights.items() if "language_model" not in name])
    assert server.bytes_sent < towers + 300_000 < (base / "model-1.safetensors").stat().st_size
