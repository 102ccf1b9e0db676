"""Adapters written by hand, for what needs no torch: the arithmetic, the lookups and the refusals."""

import warnings

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.lora.factors import NotLowRankError, matrices
from ggufsmith.convert.lora.updates import Update, updated
from ggufsmith.formats import views
from ggufsmith.formats.tensors import constant
from support.checkpoints import LLAMA, llama_weights, save_llama, seeded, stored_tensors
from support.cli import refusal, succeed
from support.tokenizers import edit_tokenizer, save_bpe, write_json
from support.writers import Quantized, assert_any_rows, save_safetensors, save_state_dict

UP = "model.layers.1.mlp.up_proj"
TRAINED_ROWS = seeded({"base_model.model.model.embed_tokens.token_adapter.trainable_tokens_delta": (2, 256)})


def factors(module=UP, shape=(256, 256), rank=4):
    shapes = {"A": (rank, shape[1]), "B": (shape[0], rank)}
    return seeded({f"base_model.model.{module}.lora_{part}.weight": size for part, size in shapes.items()}, np.float32)


def save_adapter(folder, tensors=None, **settings):
    folder.mkdir(exist_ok=True)
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": 8} | settings)
    save_safetensors(folder / "adapter_model.safetensors", factors() if tensors is None else tensors)
    return folder


@pytest.fixture
def base(tmp_path):
    return save_llama(tmp_path / "base")


def arrays(path):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}


def test_a_merge_changes_only_what_is_adapted(tmp_path, base):
    succeed("convert", base, "--lora", save_adapter(tmp_path / "adapter"), "-t", "F32", "-o", tmp_path / "m.gguf")
    merged, expected = arrays(tmp_path / "m.gguf"), arrays(ggufsmith.convert_model(base, tmp_path, "F32").path)
    a, b = factors().values()
    np.testing.assert_allclose(
        merged.pop("blk.1.ffn_up.weight"), expected.pop("blk.1.ffn_up.weight") + 2 * b @ a, atol=1e-7
    )
    np.testing.assert_equal(merged, expected)


def test_a_pytorch_adapter_merges_into_a_quantized_base(tmp_path):
    q = Quantized.random((256, 256), symmetric=True, lowest_zero=1)
    base = save_llama(tmp_path / "base", quantization_config={"quant_method": "gptq", "bits": 4, "group_size": 32})
    weights = {name: weight for name, weight in llama_weights().items() if UP not in name}
    save_safetensors(base / "model.safetensors", weights | q.gptq(f"{UP}.", version=1))
    adapter = save_adapter(tmp_path / "adapter")
    (adapter / "adapter_model.safetensors").unlink()
    save_state_dict(adapter / "adapter_model.bin", factors())
    merged = arrays(ggufsmith.convert_model(base, tmp_path, "F32", lora=adapter).path)
    a, b = factors().values()
    np.testing.assert_allclose(merged["blk.1.ffn_up.weight"], q.values + 2 * b @ a, atol=1e-7)


def test_the_end_tokens_of_the_base_outlast_the_adapters_tokenizer(tmp_path, base):
    write_json(base / "generation_config.json", {"eos_token_id": [7]})
    adapter = save_adapter(tmp_path / "adapter")
    (adapter / "tokenizer.json").write_bytes((base / "tokenizer.json").read_bytes())
    fields = gguf.GGUFReader(ggufsmith.convert_model(base, tmp_path, "F16", lora=adapter).path).fields
    assert fields["tokenizer.ggml.eos_token_id"].contents() == 7


def test_an_adapter_file_for_the_base_that_its_config_names(tmp_path, base):
    adapter = save_adapter(tmp_path / "adapter", base_model_name_or_path=str(base))
    path = ggufsmith.convert_model(adapter, tmp_path, "F32").path
    fields = gguf.GGUFReader(path).fields
    keys = "general.type", "general.architecture", "adapter.type", "adapter.lora.alpha"
    assert [fields[key].contents() for key in keys] == ["adapter", "llama", "lora", 8]
    a, b = factors().values()
    np.testing.assert_equal(arrays(path), {"blk.1.ffn_up.weight.lora_a": a, "blk.1.ffn_up.weight.lora_b": b})


def test_an_adapter_file_holds_floats_only(tmp_path, base):
    adapter = save_adapter(tmp_path / "adapter", base_model_name_or_path=str(base))
    path = ggufsmith.convert_model(adapter, tmp_path).path
    assert path.name.endswith("-F16.gguf")
    assert {array.dtype for array in arrays(path).values()} == {np.dtype(np.float16)}
    assert "not as Q8_0" in refusal("convert", adapter, "-t", "Q8_0", "-o", tmp_path, status=2)
    assert "whole models" in refusal("convert", adapter, "--target-bpw", 4, "-o", tmp_path)


def test_a_merge_is_named_after_its_adapter(tmp_path, base):
    merged = ggufsmith.convert_model(base, tmp_path, lora=save_adapter(tmp_path / "pirate")).path
    assert merged != ggufsmith.convert_model(base, tmp_path).path
    assert "pirate" in merged.name
    assert "pirate" in gguf.GGUFReader(merged).fields["general.name"].contents()


def test_an_adapter_beside_a_whole_model_is_mentioned(tmp_path, base):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="give it with `lora`"):
        ggufsmith.convert_model(save_adapter(base), tmp_path)


@pytest.mark.parametrize(
    ("tensors", "settings", "cause"),
    [
        (None, {"peft_type": "IA3"}, "'IA3'"),
        (None, {"init_lora_weights": "pissa"}, "'pissa' changes the base"),
        (None, {"use_qalora": True}, "use_qalora"),
        (None, {"use_something_new": True}, "use_something_new"),
        (None, {"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        (None, {"alora_invocation_tokens": [1]}, "alora"),
        (None, {"lora_alpha": "8"}, "must be a positive number"),
        (None, {"alpha_pattern": {"(.*)*x": 1}}, "too complex"),
        (None, {"alpha_pattern": {"[": 1}}, "not a regular expression"),
        (None, {"use_dora": True}, "lacks lora_magnitude_vector"),
        (None, {"trainable_token_indices": [-1]}, "a list of token ids"),
        (None, {"trainable_token_indices": [1, 2]}, "lacks the rows"),
        (factors() | TRAINED_ROWS, {"trainable_token_indices": [1]}, "are not those of"),
        (factors() | TRAINED_ROWS, {"trainable_token_indices": [1, 320]}, "lie outside"),
        ({}, {}, "no LoRA weights"),
        (dict(list(factors().items())[:1]), {}, "lacks lora_B"),
        (factors() | dict(list(factors(rank=5).items())[:1]), {}, "make no matrix"),
        (factors(shape=(256, 128)), {"base_model_name_or_path": "/models/other"}, "/models/other"),
        (factors("model.layers.2.mlp.up_proj"), {}, "fits no matrix"),
        (factors() | seeded({"base_model.model.score.weight": (2, 256)}), {}, "'score.weight' is not in the base"),
        (factors() | seeded({"base_model.model.model.norm.weight": (128,)}), {}, "has the shape (128,)"),
    ],
)
def test_adapters_that_cannot_be_applied_are_refused(tmp_path, base, tensors, settings, cause):
    adapter = save_adapter(tmp_path / "adapter", tensors, **settings)
    assert cause in refusal("convert", base, "--lora", adapter, "-o", tmp_path / "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


def test_a_whole_head_is_merged_and_cannot_stand_alone(tmp_path, base):
    head = np.full((320, 256), 0.5, np.float32)
    adapter = save_adapter(tmp_path / "adapter", factors() | {"base_model.model.lm_head.weight": head})
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="taken from the adapter.*: head$"):
        merged = arrays(ggufsmith.convert_model(base, tmp_path, "F32", lora=adapter).path)
    np.testing.assert_array_equal(merged["output.weight"], head)
    line = refusal("convert", adapter, "--base", base, "-o", tmp_path / "m.gguf")
    assert "'lm_head.weight'" in line
    assert "convert BASE --lora ADAPTER" in line


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base_model.", "_orig_mod.base_model."),
        ("base_model.", "module.base_model."),
        ("model.model.", "model._orig_mod.model."),
        (".mlp.", "._fsdp_wrapped_module._checkpoint_wrapped_module.mlp."),
        (".weight", ".default._fsdp_wrapped_module.weight"),
    ],
)
def test_names_left_by_training_wrappers_change_nothing(tmp_path, base, old, new):
    tensors = {name.replace(old, new): tensor for name, tensor in factors().items()}
    wrapped = save_adapter(tmp_path / "wrapped", tensors, alpha_pattern={UP.replace(old, new): 3})
    clean = save_adapter(tmp_path / "clean", alpha_pattern={UP: 3})
    assert merged_and_alone(base, wrapped) == merged_and_alone(base, clean)


def merged_and_alone(base, adapter):
    merged = ggufsmith.convert_model(base, adapter / "merged.gguf", "F32", lora=adapter).path
    return stored_tensors(merged, ggufsmith.convert_model(adapter, adapter / "alone.gguf", "F32", base=base).path)


def test_an_adapter_that_zero_3_did_not_gather_is_refused(tmp_path, base):
    adapter = save_adapter(tmp_path / "adapter", dict.fromkeys(factors(), np.zeros(0, np.float32)))
    assert "ZeRO-3" in refusal("convert", base, "--lora", adapter, "-o", tmp_path / "m.gguf")


@pytest.mark.parametrize("method", ["bitsandbytes", "hqq"])
def test_an_adapter_file_needs_only_the_config_of_its_base(tmp_path, base, method):
    query = factors("model.layers.0.self_attn.q_proj")
    adapter = save_adapter(tmp_path / "adapter", factors() | query, base_model_name_or_path=str(tmp_path / "config"))
    expected = merged_and_alone(base, adapter)
    (tmp_path / "config").mkdir()
    write_json(tmp_path / "config" / "config.json", LLAMA | {"quantization_config": {"quant_method": method}})
    alone = stored_tensors(ggufsmith.convert_model(adapter, tmp_path / "m.gguf", "F32").path)
    assert len(alone) == 4
    assert alone.items() <= expected.items()
    for tensors, cause in [
        (factors(shape=(256, 128)), "is updated as (256, 128)"),
        (factors("model.layers.2.mlp.up_proj"), "has no place"),
    ]:
        assert cause in refusal("convert", save_adapter(adapter, tensors), "--base", base, "-o", tmp_path / "n.gguf")


def test_a_saved_embedding_that_cannot_be_compared_is_left_out_with_a_warning(tmp_path, base):
    copy = {"base_model.model.model.embed_tokens.base_layer.weight": np.zeros((320, 256), np.float32)}
    adapter = save_adapter(tmp_path / "adapter", factors() | copy)
    assert "holds all of" in refusal("convert", adapter, "--base", base, "-o", tmp_path / "m.gguf")
    (base / "model.safetensors").unlink()
    assert "on trust" in succeed("convert", adapter, "--base", base, "-o", tmp_path / "m.gguf").stderr


def with_experts(folder, width):
    """A Mixtral whose experts are zeros. Gate and up make a square if they are half as wide as the model."""
    weights = {name: weight for name, weight in llama_weights(num_hidden_layers=1).items() if ".mlp." not in name}
    shapes = {"w1": (width, 256), "w3": (width, 256), "w2": (256, width)}
    shapes = {"gate": (2, 256)} | {f"experts.{n}.{part}": shape for n in range(2) for part, shape in shapes.items()}
    weights |= {f"model.layers.0.block_sparse_moe.{name}.weight": np.zeros(size, "f2") for name, size in shapes.items()}
    sizes = {"num_hidden_layers": 1, "intermediate_size": width, "num_local_experts": 2, "num_experts_per_tok": 1}
    return save_llama(folder, weights, architectures=["MixtralForCausalLM"], model_type="mixtral", **sizes)


@pytest.mark.parametrize(
    ("width", "version", "flipped"),
    [(64, None, True), (64, None, False), (128, "0.18.1", True), (128, "0.19.0", True), (128, "0.19.1.dev0", False)],
)
def test_experts_are_updated_the_way_round_that_their_peft_had(tmp_path, width, version, flipped):
    tensors = factors("model.layers.0.mlp.experts", (256, 2 * width) if flipped else (2 * width, 256), rank=8)
    adapter = save_adapter(tmp_path / "adapter", tensors, peft_version=version)
    merged = arrays(ggufsmith.convert_model(with_experts(tmp_path / "base", width), tmp_path, "F32", lora=adapter).path)
    a, b = tensors.values()
    expected = 2 * np.einsum("ore,eri->eio" if flipped else "ore,eri->eoi", b.reshape(-1, 4, 2), a.reshape(2, 4, -1))
    fused = np.concatenate([merged["blk.0.ffn_gate_exps.weight"], merged["blk.0.ffn_up_exps.weight"]], axis=1)
    np.testing.assert_allclose(fused, expected, atol=1e-7)


def said_and_written(source, output, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fields = gguf.GGUFReader(ggufsmith.convert_model(source, output, "F16", **options).path).fields
    said = " ".join(warning.message.notice.cause for warning in caught)
    return said, {key: field.contents() for key, field in fields.items()}


def rename_a_token(folder):
    def change(document):
        vocabulary = document["model"]["vocab"]
        vocabulary["<tool>"] = vocabulary.pop(last := max(vocabulary, key=vocabulary.get))
        document["model"]["merges"] = [pair for pair in document["model"]["merges"] if "".join(pair) != last]

    edit_tokenizer(folder, change)


LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BASE_TEMPLATE, OWN_TEMPLATE = (f"{{% for m in messages %}}{name}: {{{{ m.content }}}}{{% endfor %}}" for name in "AB")
SAVED_BESIDE = {
    "tokens": lambda folder: (save_bpe(folder), rename_a_token(folder)),
    "pre-tokenizer (llama-bpe, where the base has gpt-2)": lambda folder: save_bpe(
        folder, splits=[LLAMA3_SPLIT], ignore_merges=True
    ),
    "special tokens": lambda folder: save_bpe(folder, add_bos=True),
    "chat template": lambda folder: (folder / "chat_template.jinja").write_text(OWN_TEMPLATE),
}


@pytest.mark.parametrize("part", SAVED_BESIDE)
def test_a_merge_says_what_it_took_from_the_adapter_and_an_adapter_file_what_it_lacks(tmp_path, base, part):
    (base / "chat_template.jinja").write_text(BASE_TEMPLATE)
    SAVED_BESIDE[part](adapter := save_adapter(tmp_path / "adapter"))
    said, keys = said_and_written(base, tmp_path, lora=adapter)
    assert said == f"taken from the adapter, in place of the base model's: {part}"
    assert keys["tokenizer.chat_template"] == (OWN_TEMPLATE if part == "chat template" else BASE_TEMPLATE)
    assert ("<tool>" in keys["tokenizer.ggml.tokens"]) == (part == "tokens")
    assert f"cannot hold its own {part}, so" in said_and_written(adapter, tmp_path, base=base)[0]


def test_a_copy_of_the_base_models_tokenizer_goes_unmentioned(tmp_path, base):
    save_bpe(base, chat_template=BASE_TEMPLATE)
    save_bpe(adapter := save_adapter(tmp_path / "adapter"))
    (adapter / "chat_template.jinja").write_text(BASE_TEMPLATE)
    assert said_and_written(base, tmp_path, lora=adapter)[0] == ""
    assert said_and_written(adapter, tmp_path, base=base)[0] == ""


@pytest.mark.parametrize(("recorded", "name"), [("/mnt/moved", "Tuned"), ("acme/Chat", "Chat")])
def test_base_model_names_the_model_that_was_tuned(tmp_path, recorded, name):
    base, run = save_llama(tmp_path / "Tuned"), tmp_path / "pirate"
    (base / "README.md").write_text("---\nbase_model:\n- other/Pretrained\n- other/Second\n---\n")
    run.mkdir()
    adapter = save_adapter(run / "checkpoint-25", base_model_name_or_path=recorded)
    (adapter / "README.md").write_text(f"---\nbase_model: {recorded}\n---\n")
    for source, options in (base, {"lora": adapter}), (adapter, {"base": base}):
        _, keys = said_and_written(source, tmp_path, **options)
        assert (keys["general.base_model.count"], keys["general.base_model.0.name"]) == (1, name)
        assert not any("other" in str(value) for key, value in keys.items() if key.startswith("general."))
        assert "pirate" in keys["general.name"].lower()


def test_misplaced_arguments(tmp_path, base):
    adapter, out = save_adapter(tmp_path / "adapter"), ("-o", tmp_path / "m.gguf")
    assert "is itself an adapter" in refusal("convert", adapter, "--lora", adapter, *out, status=2)
    assert "no adapter_config.json" in refusal("convert", base, "--lora", base, *out)
    assert "names no base model" in refusal("convert", adapter, *out)
    save_adapter(adapter, base_model_name_or_path=str(tmp_path / "moved"))
    assert "give it with --base" in refusal("convert", adapter, *out)


def test_no_file_of_the_adapter_or_its_base_is_overwritten(tmp_path, base):
    adapter = save_adapter(tmp_path / "adapter")
    for path in (*adapter.iterdir(), base / "model.safetensors"):
        before = path.read_bytes()
        refusal("convert", base, "--lora", adapter, "-t", "F16", "-o", path)
        refusal("convert", adapter, "--base", base, "-t", "F16", "-o", path)
        assert path.read_bytes() == before


def update_of_zeros(shape, rank=3, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (constant(rng.standard_normal(size)) for size in ((shape[0], rank), (rank, shape[1])))
    return updated(constant(np.zeros(shape)), Update(left, right, 0.3))


def test_merged_bits_do_not_depend_on_the_rows_asked_for():
    tensor = update_of_zeros((300, 200), rank=70)
    assert_any_rows(tensor, np.concatenate([tensor.values(row, row + 1) for row in range(300)]))
    np.testing.assert_allclose(
        tensor.numpy(), 0.3 * tensor.update.left.numpy() @ tensor.update.right.numpy(), atol=1e-5
    )


def regrouped(tensor, shape, first, second):
    return views.reshape(views.swapaxes(views.reshape(tensor, shape), first, second), tensor.shape)


ZEROS = constant(np.zeros((12, 8)))
LOW_RANK_VIEWS = {
    "rows reordered": lambda w: regrouped(w, (2, 2, 3, 8), 1, 2),
    "columns reordered": lambda w: regrouped(w, (12, 2, 2, 2), 1, 2),
    "transposed": lambda w: views.swapaxes(w, 0, 1),
    "cut": lambda w: views.narrow(views.narrow(w, 0, 3, 9), 1, 2, 7),
    "cut and joined": lambda w: views.concatenate([views.narrow(w, 0, 6, 12), ZEROS, views.narrow(w, 0, 0, 6)]),
    "partly reordered": lambda w: views.concatenate(
        [views.narrow(w, 0, 0, 4), regrouped(views.narrow(w, 0, 4, 12), (2, 2, 2, 8), 0, 1)]
    ),
    "scaled": lambda w: views.apply(views.apply(w, "multiply", 3), "divide", 2),
    "stacked": lambda w: views.stack([w, ZEROS, update_of_zeros((12, 8), seed=1)]),
}
OTHER_VIEWS = {
    "rows run into columns": lambda w: views.reshape(w, (8, 12)),
    "flattened": lambda w: views.reshape(w, (96,)),
    "not linear": lambda w: views.apply(w, "exp"),
    "joined to another": lambda w: views.concatenate([w, update_of_zeros((12, 8), seed=1)]),
    "stacked with another rank": lambda w: views.stack([w, update_of_zeros((12, 8), rank=2)]),
}


@pytest.mark.parametrize("name", LOW_RANK_VIEWS)
def test_factors_follow_a_view(name):
    tensor = LOW_RANK_VIEWS[name](update_of_zeros((12, 8)))
    b, a = matrices(tensor, alpha=5)
    np.testing.assert_allclose(5 / 3 * b.numpy() @ a.numpy(), tensor.numpy(), atol=1e-5)


@pytest.mark.parametrize("name", OTHER_VIEWS)
def test_factors_do_not_follow_other_views(name):
    with pytest.raises(NotLowRankError):
        matrices(OTHER_VIEWS[name](update_of_zeros((12, 8))), alpha=5)
