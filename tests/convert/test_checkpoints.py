"""Checkpoints as people really have them."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from huggingface_hub.repocard import metadata_load
from safetensors.numpy import save_file

import ggufsmith
from ggufsmith.formats.wrappers import unwrapped
from support import cli, needs
from support.checkpoints import LLAMA, llama_weights, save_llama, stored_tensors
from support.tokenizers import update_json, write_json

INDEX = "model.safetensors.index.json"
SHARDS = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


@pytest.fixture
def converted(tmp_path):
    return lambda source: ggufsmith.convert_model(source, tmp_path / "converted.gguf").path.read_bytes()


@pytest.fixture
def refusal(out):
    def refused(source, *flags, **options):
        line = cli.refusal("convert", source, "-o", out / "m.gguf", *flags, **options)
        assert not list(out.iterdir())
        return line

    return refused


def shard(folder):
    weights = llama_weights()
    places = {name: SHARDS[number % 2] for number, name in enumerate(weights)}
    for filename in SHARDS:
        save_file({name: weights[name] for name in places if places[name] == filename}, folder / filename)
    write_json(folder / INDEX, {"weight_map": places})
    (folder / "model.safetensors").unlink()


def test_only_what_the_index_names_is_read(checkpoint, converted):
    clean = converted(checkpoint)
    shard(checkpoint)
    stale = {name: 2 * values for name, values in llama_weights().items()}
    for filename in ("consolidated.safetensors", "model-00001-of-00003.safetensors"):
        save_file(stale, checkpoint / filename)
    assert converted(checkpoint) == clean
    assert converted(checkpoint / SHARDS[1]) == clean


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "git lfs pull"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "cut short"),
        (lambda path: os.truncate(path, 50), "cut short"),
        (lambda path: os.truncate(path, 0), "empty"),
        (lambda path: path.unlink(), "folder lacks"),
        (lambda path: shutil.copy(path.with_name(SHARDS[0]), path), "the index puts there"),
    ],
)
def test_a_bad_shard_is_named(checkpoint, refusal, damage, cause):
    shard(checkpoint)
    damage(checkpoint / SHARDS[1])
    line = refusal(checkpoint)
    assert SHARDS[1] in line
    assert cause in line


def test_a_single_file_wins_over_the_shards_of_an_earlier_save(checkpoint, converted):
    old = converted(checkpoint)
    shard(checkpoint)
    weights = {name: 2 * values for name, values in llama_weights().items()}
    new = converted(save_llama(checkpoint.parent / "fresh" / checkpoint.name, weights))
    save_file(weights, checkpoint / "model.safetensors")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=f"reading model.safetensors.*{SHARDS[0]}"):
        assert converted(checkpoint) == new != old
    assert converted(checkpoint / SHARDS[0]) == old
    for filename in SHARDS:  # transformers removes them, and leaves their index
        (checkpoint / filename).unlink()
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=INDEX):
        assert converted(checkpoint) == new


def test_the_config_may_name_the_weights(checkpoint, converted, refusal):
    clean = converted(checkpoint)
    update_json(checkpoint / "config.json", transformers_weights="final.safetensors")
    assert "lacks 'final.safetensors'" in refusal(checkpoint)
    (checkpoint / "model.safetensors").rename(checkpoint / "final.safetensors")
    save_file({name: 2 * values for name, values in llama_weights().items()}, checkpoint / "model.safetensors")
    assert converted(checkpoint) == clean


@pytest.mark.parametrize(
    "names",
    [
        SHARDS,
        ("model-1-of-2.safetensors", "model-2-of-2.safetensors"),
        ("model-00000-of-00001.safetensors", "model-00001-of-00001.safetensors"),
        ("model.safetensors-00001-of-00002.safetensors", "model.safetensors-00002-of-00002.safetensors"),
    ],
)
def test_complete_shards_need_no_index(checkpoint, converted, names):
    clean = converted(checkpoint)
    shard(checkpoint)
    (checkpoint / INDEX).unlink()
    for old, new in zip(SHARDS, names, strict=True):
        (checkpoint / old).rename(checkpoint / new)
    save_file({"other": np.ones(1)}, checkpoint / "consolidated.safetensors")
    assert converted(checkpoint) == converted(checkpoint / names[1]) == clean


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "lacks shard 2 of 2"),
        (lambda path: path.with_name(SHARDS[0]).unlink(), "lacks shard 1 of 2"),
        (lambda path: shutil.copy(path.with_name(SHARDS[0]), path), "in an earlier shard too"),
        (lambda path: shutil.copy(path, path.with_name("model-00001-of-00003.safetensors")), "several weight files"),
    ],
)
def test_shards_with_no_index_must_be_one_whole_save(checkpoint, refusal, damage, cause):
    shard(checkpoint)
    (checkpoint / INDEX).unlink()
    damage(checkpoint / SHARDS[1])
    assert cause in refusal(checkpoint)


@pytest.mark.parametrize(
    ("pattern", "wrapped"),
    [
        ("^", "_orig_mod."),
        ("^", "module._orig_mod.module."),
        (r"^|(?<=\d\.)", "_fsdp_wrapped_module."),
        (r"(?<=\d\.)", "_fsdp_wrapped_module._checkpoint_wrapped_module._orig_mod."),
        (r"^model\.", "model.language_model.language_model.language_model."),
        ("^", "language_model.language_model."),
    ],
)
def test_names_left_by_a_training_wrapper_change_nothing(checkpoint, converted, pattern, wrapped):
    clean = converted(checkpoint)
    weights = {re.sub(pattern, wrapped, name): values for name, values in llama_weights().items()}
    weights["model.language_model.visual.norm.weight"] = np.ones(4, np.float16)
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="visual"):
        assert converted(save_llama(checkpoint, weights, architectures=["FSDPLlamaForCausalLM"])) == clean


def test_the_wrappers_of_torch_are_taken_off():
    torch = needs.module("torch")
    wrappers = needs.module("torch.distributed.algorithms._checkpoint.checkpoint_wrapper")
    model = torch.nn.ModuleDict({"submodule": torch.nn.Linear(1, 1), "mlp": torch.nn.Linear(1, 1)})
    bare = list(model.state_dict())
    model["mlp"] = wrappers.checkpoint_wrapper(model["mlp"])
    wrapped = [name for name, _ in torch.nn.DataParallel(torch.compile(model, backend="eager")).named_parameters()]
    assert list(map(unwrapped, wrapped)) == bare != wrapped


def test_a_weight_both_wrapped_and_bare_is_refused(checkpoint, refusal):
    weights = llama_weights() | {"_orig_mod.model.norm.weight": np.ones(256, np.float16)}
    assert "two copies of one weight" in refusal(save_llama(checkpoint, weights))


def test_weights_that_sharded_training_did_not_gather_are_refused(checkpoint, refusal):
    weights = {name: values if values.ndim == 1 else values.ravel()[:0] for name, values in llama_weights().items()}
    line = refusal(save_llama(checkpoint, weights))
    assert "ZeRO-3" in line and "stage3_gather_16bit_weights_on_model_save" in line
    assert "FULL_STATE_DICT" in refusal(save_llama(checkpoint, {"model._flat_param": np.ones(9, np.float16)}))
    (checkpoint / "model.safetensors").rename(checkpoint / "zero_to_fp32.py")
    assert "zero_to_fp32.py" in refusal(checkpoint)


def test_an_index_cannot_reach_outside_its_folder(checkpoint, refusal):
    shutil.move(checkpoint / "model.safetensors", checkpoint.parent / "other.safetensors")
    places = dict.fromkeys(llama_weights(), "../other.safetensors")
    write_json(checkpoint / INDEX, {"weight_map": places})
    assert "folder lacks" in refusal(checkpoint)


def test_a_decoder_that_attends_both_ways_is_refused(tmp_path, refusal):
    assert "is_causal is False" in refusal(save_llama(tmp_path / "m", is_causal=False))


def test_a_tied_head_may_be_stored_or_not(tmp_path, refusal):
    weights = llama_weights(tie_word_embeddings=True)
    copied = weights | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    bare, both = (
        stored_tensors(ggufsmith.convert_model(save_llama(tmp_path / "m", w, tie_word_embeddings=True), tmp_path).path)
        for w in (weights, copied)
    )
    assert "output.weight" not in bare
    assert both["output.weight"] == bare["token_embd.weight"]
    assert "lm_head.weight: this weight is missing" in refusal(save_llama(tmp_path / "untied", weights))


@pytest.mark.parametrize(
    "spelling",
    [
        LLAMA | {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2}},
        LLAMA | {"rope_theta": 500000, "rope_scaling": {"rope_type": "linear", "factor": 2.0}, "rope_parameters": None},
        LLAMA | {"rope_theta": 5e5, "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": None}},
        LLAMA | {"rope_theta": None, "rope_scaling": None, "head_dim": None, "rms_norm_eps": 1e-6, "mlp_bias": None,
                 "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 5e5}},
        LLAMA | {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5},
                 "rope_scaling": {"type": "linear", "factor": 2}},
        {"text_config": LLAMA | {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2}}},
    ],
)  # fmt: skip
def test_every_spelling_gives_the_same_file(checkpoint, converted, spelling, tmp_path):
    update_json(checkpoint / "config.json", rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 5e5})
    expected = converted(checkpoint)
    metadata = ggufsmith.open_model(tmp_path / "converted.gguf").metadata
    assert (metadata["llama.rope.freq_base"], metadata["llama.rope.scaling.factor"]) == (5e5, 2)
    write_json(checkpoint / "config.json", spelling)
    assert converted(checkpoint) == expected


def test_windows_text_odd_paths_and_links(checkpoint, converted, tmp_path):
    (checkpoint / "README.md").write_text("---\nlicense: mit\nlanguage:\n- no\n---\n# Tiny\n")
    clean = converted(checkpoint)
    assert ggufsmith.open_model(tmp_path / "converted.gguf").metadata["general.languages"] == ["no"]
    odd = tmp_path / "мои модели [v2] & co" / checkpoint.name
    odd.mkdir(parents=True)
    (odd / "model.safetensors").symlink_to((checkpoint / "model.safetensors").rename(tmp_path / "blob"))
    for path in checkpoint.iterdir():
        text = path.read_text("utf-8")
        text = json.dumps(json.loads(text), indent=2) if path.suffix == ".json" else text
        (odd / path.name).write_text(text, "utf-8-sig", newline="\r\n")
    assert converted(odd) == clean
    assert converted(odd / "model.safetensors") == clean


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["NewForCausalLM"], "model_type": "new"}, "unknown architecture 'NewForCausalLM'; "),
        ({"hidden_size": "256"}, "hidden_size is '256'"),
        ({"num_attention_heads": 0}, "must be positive"),
        ({"intermediate_size": 512}, "the config implies (512, 256)"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight: "),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"rope_scaling": {"type": "novel"}}, "'novel'"),
        ({"max_position_embeddings": 1 << 40}, "max_position_embeddings"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(checkpoint, refusal, changes, cause):
    update_json(checkpoint / "config.json", **changes)
    assert cause in refusal(checkpoint)


def test_missing_parts_are_named(checkpoint, refusal):
    assert "no such file or folder" in refusal(checkpoint / "absent")
    (checkpoint / "model.safetensors").unlink()
    assert "no weights" in refusal(checkpoint)
    (checkpoint / "config.json").write_text("{")
    assert "config.json: not valid JSON" in refusal(checkpoint)


@pytest.mark.parametrize("type", ["Q4_K_M", "Q8_0", "F16"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_a_weight_that_cannot_be_stored_is_located(tmp_path, refusal, type, value):
    weights = {name: values.astype(np.float32) for name, values in llama_weights().items()}
    weights["model.layers.1.mlp.up_proj.weight"][201, 3] = value
    assert "blk.1.ffn_up.weight: row 201" in refusal(save_llama(tmp_path / "bad", weights), "-t", type)


def test_spaces_after_the_dashes_of_a_model_card_change_nothing(checkpoint, converted):
    card = "---\nlicense: mit\n---\n"
    bare = converted(checkpoint)
    (checkpoint / "README.md").write_text(card)
    clean = converted(checkpoint)
    (checkpoint / "README.md").write_text(card.replace("\n", " \n"))
    assert converted(checkpoint) == clean != bare


@pytest.mark.parametrize(
    "card",
    [
        "\n---\nlicense: mit\ntags:\n- a\n- b\n---\n# Tiny\n",
        " \r\n\r\n---\r\n\r\nlicense: mit\r\ntags: [a]\r\n\r\n---",
        "---\nlicense: null\nbase_model:\ndatasets: ~\ntags: ['null', null]\n---\n",
        "---\nlicense: mit\nbase_model: [null]\nmodel-index:\n- name: x\n  results: []\n---\n",
        "# Tiny\n---\nlicense: mit\n---\n",
    ],
)
def test_the_licence_and_tags_are_those_that_the_hub_reads(checkpoint, out, card):
    (checkpoint / "README.md").write_bytes(card.encode())
    theirs = metadata_load(checkpoint / "README.md") or {}
    metadata = ggufsmith.open_model(ggufsmith.convert_model(checkpoint, out).path).metadata
    assert metadata.get("general.license") == theirs.get("license")
    assert metadata.get("general.tags", []) == list(filter(None, theirs.get("tags", [])))


@pytest.mark.parametrize(
    ("name", "value"), [("temperature", "0.7"), ("top_p", [0.9]), ("min_p", np.nan), ("top_k", True), ("top_k", 0.5)]
)
def test_a_sampling_setting_that_is_not_a_number_is_named(checkpoint, out, name, value):
    write_json(checkpoint / "generation_config.json", {"repetition_penalty": 2, "top_k": None} | {name: value})
    (line,) = [
        line for line in cli.succeed("convert", checkpoint, "-o", out).stderr.splitlines() if "generation_" in line
    ]
    assert f"{name} is {value!r}" in line
    metadata = ggufsmith.open_model(next(out.iterdir())).metadata
    assert [key for key in metadata if ".sampling." in key] == ["general.sampling.penalty_repeat"]


def test_a_damaged_model_card_costs_only_its_own_keys(checkpoint, out):
    (checkpoint / "README.md").write_text("---\nlicense: [\n---\n")
    assert "README.md" in cli.succeed("convert", checkpoint, "-o", out).stderr
    assert [path.name for path in out.iterdir()] == ["Tiny-1M-Q4_K_M.gguf"]


def test_a_name_in_the_model_card_cannot_steer_the_output(checkpoint, out):
    (checkpoint / "README.md").write_text('---\nbasename: "../../x\\\\y\\e[2J"\n---\n')
    assert list(ggufsmith.convert_model(checkpoint, out).outputs[0].paths) == list(out.iterdir())
