"""The ways in which published checkpoints differ from what transformers saves today."""

import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.cases import CASES
from support.checkpoints import llama_weights, save_llama, stored_tensors
from support.cli import refusal, succeed
from support.families import GELU_TABLE, PROMPT, worst_error
from support.tokenizers import update_json, write_json

POOLING = {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}


def convert(folder, type="F32"):
    return ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), type).path


def renamed(weights, old, new):
    return {name.replace(old, new, 1): tensor for name, tensor in weights.items()}


def with_pooling(folder, settings, *modules):
    write_json(folder / "modules.json", [POOLING, *modules])
    (folder / "1_Pooling").mkdir()
    write_json(folder / "1_Pooling/config.json", settings)
    return folder


def test_a_base_model_has_no_prefix_and_no_head(tmp_path):
    weights = llama_weights(tie_word_embeddings=True)
    tied = save_llama(tmp_path / "tied", weights, tie_word_embeddings=True)
    base = save_llama(tmp_path / "base", renamed(weights, "model.", ""), architectures=["LlamaModel"])
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="no output head"):
        assert stored_tensors(convert(base)) == stored_tensors(convert(tied))


def test_of_two_tied_tensors_the_head_may_be_the_one_kept(tmp_path):
    weights = llama_weights(tie_word_embeddings=True)
    forms = weights, renamed(weights, "model.embed_tokens", "lm_head")
    usual, other = (save_llama(tmp_path / str(n), w, tie_word_embeddings=True) for n, w in enumerate(forms))
    assert stored_tensors(convert(other)) == stored_tensors(convert(usual))


def test_stale_buffers_are_dropped_but_an_unknown_weight_is_not(tmp_path):
    stale = llama_weights() | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(32, np.float32)}
    clean = stored_tensors(convert(save_llama(tmp_path / "clean")))
    assert stored_tensors(convert(save_llama(tmp_path / "stale", stale))) == clean
    unknown = save_llama(tmp_path / "unknown", stale | {"score.weight": np.ones(256, np.float32)})
    assert "score.weight: this weight has no place" in refusal("convert", unknown, "-o", tmp_path)


def test_the_first_berts_have_a_prefix_a_pretraining_head_and_other_names_for_norms(tmp_path):
    def as_first_published(weights):
        weights = renamed(renamed(weights, "LayerNorm.weight", "LayerNorm.gamma"), "LayerNorm.bias", "LayerNorm.beta")
        weights["embeddings.position_ids"] = needs.module("torch").arange(256)[None]
        return renamed(weights, "", "bert.") | {"cls.predictions.bias": weights["pooler.dense.bias"]}

    folder = CASES["bert"].save(tmp_path / "bert")
    expected = stored_tensors(convert(folder))
    assert stored_tensors(convert(tiny_models.rewrite(folder, as_first_published))) == expected


def test_gemma_2_with_a_copy_of_its_tied_head_loads(tmp_path):
    model = CASES["gemma 2"].build()
    folder = tiny_models.save(model, tmp_path / "gemma")
    tiny_models.rewrite(folder, lambda weights: weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
    with pytest.warns(match="takes the embeddings as the head"):
        path = convert(folder)
    assert worst_error(llama.evaluate(path, PROMPT), model) < GELU_TABLE


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda each: each.mean(axis=0)),
        ({"pooling_mode_cls_token": True}, lambda each: each[0]),
        ({"pooling_mode": "lasttoken"}, lambda each: each[-1]),
    ],
)
def test_pooling_is_read_from_sentence_transformers_and_exported(settings, pool, tmp_path):
    model = CASES["bert"].build()
    path = convert(with_pooling(tiny_models.save(model, tmp_path / "bert"), settings))
    succeed("export", path, "-o", tmp_path / "back")
    for file in (path, convert(tmp_path / "back")):
        tokens, embedding = llama.embeddings(file, PROMPT)
        expected = pool(tiny_models.logits(model, tokens).reshape(len(tokens), -1))
        assert llama.relative_error(embedding, expected) < GELU_TABLE


@pytest.mark.parametrize(
    ("settings", "modules", "said"),
    [
        ({"pooling_mode_max_tokens": True}, [], "cannot pool by"),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, [], "cannot pool by"),
        ({"pooling_mode": "mean"}, [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}], "Dense"),
    ],
)
def test_modules_that_llama_cpp_lacks_are_named(settings, modules, said, tmp_path):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=said):
        convert(with_pooling(save_llama(tmp_path / "model"), settings, *modules))


@pytest.mark.parametrize("modules", [{}, [1], [POOLING], [POOLING | {"path": "../elsewhere"}]])
def test_damaged_modules_are_refused(modules, tmp_path):
    write_json(save_llama(tmp_path / "model") / "modules.json", modules)
    assert "modules.json" in refusal("convert", tmp_path / "model", "-o", tmp_path)


def test_gpt_oss_experts_are_repacked_without_loss_both_ways(tmp_path):
    torch, decode = needs.module("torch"), needs.module("transformers.integrations.mxfp4").convert_moe_packed_tensors
    model = CASES["gpt-oss"].build()
    packed = {}
    for name, tensor in model.state_dict().items():
        if name.endswith("_proj"):
            count, inputs, outputs = tensor.shape
            blocks = packed[f"{name}_blocks"] = torch.randint(
                256, (count, outputs, inputs // 32, 16), dtype=torch.uint8
            )
            scales = packed[f"{name}_scales"] = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
            tensor.copy_(decode(blocks, scales, dtype=torch.float32))
    plain, published = (tiny_models.save(model, tmp_path / name) for name in ("plain", "published"))
    tiny_models.rewrite(
        published, lambda weights: {n: t for n, t in weights.items() if not n.endswith("_proj")} | packed
    )
    update_json(published / "config.json", quantization_config={"quant_method": "mxfp4"})

    expected = ggufsmith.open_model(convert(plain)).tensors
    path = convert(published, "Q8_0")
    experts = {name: tensor for name, tensor in ggufsmith.open_model(path).tensors.items() if "_exps.weight" in name}
    assert [tensor.type for tensor in experts.values()] == ["MXFP4"] * 6
    assert all(np.array_equal(tensor.numpy(), expected[name].numpy()) for name, tensor in experts.items())
    run = llama.evaluate(path, PROMPT)
    assert np.median(llama.row_errors(run.values, tiny_models.outputs(model, run.tokens))) < 0.05

    succeed("export", path, "-o", tmp_path / "packed")
    back = tiny_models.weights(tmp_path / "packed")
    assert all(back[name].dtype == torch.uint8 and back[name].equal(tensor) for name, tensor in packed.items())
    succeed("export", path, "-o", tmp_path / "floats", "-t", "bf16")
    name = "model.layers.1.mlp.experts.gate_up_proj"
    assert tiny_models.weights(tmp_path / "floats")[name].float().equal(model.state_dict()[name])


@pytest.mark.parametrize("ends", [[2, 7], 7, 0])
def test_the_models_end_tokens_hold_with_a_tokenizer_from_elsewhere(ends, tmp_path):
    source, elsewhere = save_llama(tmp_path / "source"), save_llama(tmp_path / "elsewhere")
    write_json(source / "generation_config.json", {"eos_token_id": ends})
    path = ggufsmith.convert_model(source, tmp_path, "F16", tokenizer=elsewhere).path
    metadata = ggufsmith.open_model(path).metadata
    assert {metadata[f"tokenizer.ggml.{role}_token_id"] for role in ("eos", "eot")} == {2, *np.atleast_1d(ends)}
