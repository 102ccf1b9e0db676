"""The forms in which RWKV checkpoints come."""

import re

import numpy as np
import pytest

import ggufsmith
from support import needs, rwkv
from support.checkpoints import stored_tensors
from support.cli import refusal, succeed
from support.tokenizers import write_json

TEXT = b"The quick brown fox"
# The repositories of versions 5 and 6, which follow transformers' version 4.
TRANSFORMERS_NAMES = {
    r"^emb\.": "embeddings.",
    r"\.ln0\.": ".pre_ln.",
    r"\.att\.": ".attention.",
    r"\.ffn\.": ".feed_forward.",
    **{f"time_mix_{word[0]}$": f"time_mix_{word}" for word in ("key", "value", "receptance", "gate")},
    r"^(?!head)": "rwkv.",
}
FLA_NAMES = {
    r"^emb\.": "model.embeddings.",
    r"^blocks\.": "model.layers.",
    r"^ln_out\.": "model.norm.",
    r"^head\.": "lm_head.",
    r"\.ln0\.": ".pre_norm.",
    r"\.ln1\.": ".attn_norm.",
    r"\.ln2\.": ".ffn_norm.",
    r"\.ln_x\.": ".g_norm.",
    r"\.att\.(?=receptance|key|value|output)(\w)\w+": r".attn.\1_proj",
    r"\.att\.([wavg])0$": r".attn.\1_lora.lora.2.bias",
    r"\.att\.([wavg])1$": r".attn.\1_lora.lora.0.weight",
    r"\.att\.([wavg])2$": r".attn.\1_lora.lora.2.weight",
    r"\.att\.": ".attn.",
}


def renamed(tensors, names):
    for pattern, replacement in names.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def save_folder(folder, tensors, **config):
    folder.mkdir()
    write_json(folder / "config.json", config)
    needs.module("safetensors.torch").save_file(tensors, folder / "model.safetensors")
    return folder


def converted(source, folder):
    return stored_tensors(ggufsmith.convert_model(source, folder / "model.gguf", "Q8_0").path)


def test_version_4_from_transformers(tmp_path):
    torch, transformers = needs.module("torch"), needs.module("transformers")
    config = transformers.RwkvConfig(vocab_size=256, hidden_size=128, num_hidden_layers=3, intermediate_size=256)
    model = transformers.RwkvForCausalLM(config).eval()
    model.load_state_dict(renamed(rwkv.weights("4"), TRANSFORMERS_NAMES))
    model.save_pretrained(tmp_path / "source")
    with torch.no_grad():
        expected = model(torch.tensor([list(TEXT)])).logits[0, -1]
    succeed("convert", tmp_path / "source", "--format", "rwkv.cpp", "-t", "FP32", "-o", tmp_path / "model.bin")
    for path in tmp_path / "source", tmp_path / "model.bin":
        np.testing.assert_allclose(ggufsmith.load_rwkv(path).forward(TEXT)[0], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("version", ["5.2", "6"])
def test_a_hugging_face_folder_gives_the_tensors_of_its_pth(trained, version, tmp_path):
    tensors = renamed(rwkv.weights(version), TRANSFORMERS_NAMES)
    folder = save_folder(tmp_path / "source", tensors, architectures=[f"Rwkv{version[0]}ForCausalLM"], hidden_size=128)
    assert converted(folder, tmp_path) == converted(trained(version), tmp_path)


@pytest.mark.parametrize("fused", [False, True])
def test_the_layout_of_flash_linear_attention(trained, fused, tmp_path):
    tensors = {name: t for name, t in rwkv.weights("7").items() if not re.match(r"blocks\.0\.att\.v\d", name)}
    tensors = {name: t.T.contiguous() if re.search(r"[12]$", name) else t.squeeze() for name, t in tensors.items()}
    for prefix in (f"blocks.{number}.att.x_" for number in range(3) if fused):
        tensors[prefix + "x"] = needs.module("torch").stack([tensors.pop(prefix + letter) for letter in "rwkvag"])
    folder = save_folder(tmp_path / "source", renamed(tensors, FLA_NAMES), model_type="rwkv7", head_dim=64)
    assert converted(folder, tmp_path) == converted(trained("7"), tmp_path)


@pytest.mark.parametrize("prefix", ["_forward_module.", "module._orig_mod."])
def test_the_wrappers_of_training_are_seen_through(trained, prefix, tmp_path):
    source = rwkv.save(tmp_path / "run" / "rwkv-12.pth", renamed(rwkv.weights("6"), {"^": prefix}))
    assert converted(source.parent, tmp_path) == converted(trained("6"), tmp_path)


def test_a_lone_file_is_named_after_itself_and_ignores_its_neighbours(tmp_path):
    source = rwkv.save(tmp_path / "downloads" / "RWKV-x070-Poems.pth", rwkv.weights("7"))
    write_json(source.with_name("config.json"), {"model_type": "llama", "hidden_size": 4096})
    path = ggufsmith.convert_model(source, tmp_path, "Q8_0").path
    assert path.name.startswith("RWKV-x070-Poems") and path.name.endswith("-Q8_0.gguf")


def test_no_code_in_a_checkpoint_is_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    source = rwkv.save(tmp_path / "model.pth", rwkv.weights("7") | {"hook": Touch()})
    assert "open" in refusal("convert", source, "-o", tmp_path / "model.gguf")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("version", rwkv.VERSIONS)
def test_any_missing_or_misshapen_weight_is_refused(version, tmp_path):
    whole = rwkv.weights(version, hidden=128, layers=2)
    for name in (name for name in whole if not re.match(r"blocks\.0\.att\.v\d", name)):
        others = {other: tensor for other, tensor in whole.items() if other != name}
        for tensors in others, others | {name: whole["ln_out.bias"][:3]}:
            with pytest.raises(ggufsmith.GGUFSmithError, match=r"model\.pth: "):
                ggufsmith.load_rwkv(rwkv.save(tmp_path / "model.pth", tensors))


def test_a_weight_that_no_runtime_uses_is_refused(tmp_path):
    tensors = rwkv.weights("7")
    source = rwkv.save(tmp_path / "model.pth", tensors | {"blocks.0.ffn.s_emb.weight": tensors["emb.weight"]})
    assert "'blocks.0.ffn.s_emb.weight' has no place" in refusal("convert", source, "-o", tmp_path)


@pytest.mark.parametrize(
    ("config", "said"), [({"hidden_size": 256}, "hidden_size 256 and the weights 128"), ({"norm_eps": 1e-6}, "1e-06")]
)
def test_a_config_that_contradicts_is_refused(config, said, tmp_path):
    folder = save_folder(tmp_path / "source", rwkv.weights("7"), model_type="rwkv7", **config)
    assert said in refusal("convert", folder, "-o", tmp_path)
