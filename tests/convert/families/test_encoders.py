"""Encoders as classifiers and rerankers, EmbeddingGemma's Dense modules, and T5's published forms."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

import ggufsmith
from support import llama, needs, tiny_models
from support.cases import CASES
from support.checkpoints import stored_tensors
from support.cli import refusal
from support.families import EXACT, GELU_TABLE, PROMPT, run_faults, worst_error
from support.tokenizers import update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

LABELS = ["yes", "maybe", "no"]
ROBERTA = CASES["xlm-roberta"].settings
MODERNBERT = CASES["modernbert"].settings
QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Berlin has 3,520,031 registered inhabitants.", "The quick brown fox jumps over the lazy dog."]
UNTIED = {"tie_word_embeddings": False, "scale_decoder_outputs": None}  # as transformers 4 saved it
LINEAR = {"bias": False, "activation_function": "torch.nn.modules.linear.Identity"}


def convert(folder, **options):
    return ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), "F32", **options)


def subjects(result):
    return [warning.subject for warning in result.warnings]


def classifier(model_type, stem, settings, labels=LABELS):
    head = {"architectures": [f"{stem}ForSequenceClassification"], "id2label": dict(enumerate(labels))}
    return tiny_models.build(model_type, **settings, **head)


def with_modules(folder, *dense):
    """Mean pooling, then a Dense module for each pair of a matrix and its settings."""
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), *(("Dense", f"{2 + n}_Dense") for n in range(len(dense)))]
    write_json(folder / "modules.json", [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in modules])
    for _, path in modules[1:]:
        (folder / path).mkdir()
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "mean"})
    for (_, path), (matrix, settings) in zip(modules[2:], dense, strict=True):
        write_json(
            folder / path / "config.json", settings | {"out_features": len(matrix), "in_features": len(matrix.T)}
        )
        save_file({"linear.weight": matrix}, folder / path / "model.safetensors")
    return folder


def matrices(*shapes):
    return [np.random.default_rng(0).normal(0, 0.07, shape).astype(np.float32) for shape in shapes]


def server_error(path, folder, model, *, older=False):
    """The largest difference of llama-server's scores from those of the tokenizer's pairs, all of token type 0."""
    with llama.server(path, "--reranking", older=older) as post:
        results = post("/rerank", query=QUERY, documents=DOCUMENTS)["results"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = [tiny_models.outputs(model, tokenizer.encode(QUERY, document).ids)[0] for document in DOCUMENTS]
    assert len(results) == len(DOCUMENTS)
    return max(abs(result["relevance_score"] - expected[result["index"]]) for result in results)


@pytest.mark.parametrize(
    ("model_type", "stem", "settings", "warned", "older"),
    [
        ("bert", "Bert", {}, ["type_vocab_size"], True),
        ("xlm-roberta", "XLMRoberta", ROBERTA, [], True),
        ("camembert", "Camembert", ROBERTA, [], True),
        ("distilbert", "DistilBert", {"hidden_dim": 256}, ["DistilBertForSequenceClassification"], False),
        ("modernbert", "ModernBert", MODERNBERT | {"classifier_pooling": "mean"}, [], True),
        (
            "modernbert",
            "ModernBert",
            MODERNBERT | {"hidden_activation": "silu", "classifier_activation": "silu"},
            ["hidden_activation", "classifier_pooling", "classifier_activation"],
            False,
        ),
    ],
)
def test_a_classifier_gives_the_logit_of_each_label(model_type, stem, settings, warned, older, tmp_path):
    model = classifier(model_type, stem, settings)
    result = convert(tiny_models.save(model, tmp_path / "model"))
    assert sorted(subjects(result)) == sorted(["id2label", *warned])
    for build in {False, older}:
        run = llama.evaluate(result.path, PROMPT, embeddings=True, older=build)
        expected = tiny_models.outputs(model, run.tokens)
        assert llama.relative_error(run.values[0], expected) < GELU_TABLE
        assert [line for line in run.load_warnings if "newline" not in line] == []
    assert ggufsmith.check_model(result.path).findings == ()
    back = tiny_models.load(ggufsmith.export_model(result.path, tmp_path / "back").path)
    assert list(back.config.id2label.values()) == LABELS
    assert llama.relative_error(tiny_models.outputs(back, run.tokens), expected) < EXACT


def test_llama_server_joins_a_pair_as_xlm_roberta_does(tmp_path):
    model = classifier("xlm-roberta", "XLMRoberta", ROBERTA, ["relevant"])
    result = convert(folder := tiny_models.save(model, tmp_path / "model"))
    assert subjects(result) == []
    assert server_error(result.path, folder, model) < GELU_TABLE


def test_a_classifier_with_a_pooling_module_is_an_embedder(tmp_path):
    model = classifier("bert", "Bert", {})
    result = convert(with_modules(tiny_models.save(model, tmp_path / "model")))
    run = llama.evaluate(result.path, PROMPT, embeddings=True)
    assert llama.relative_error(run.values, tiny_models.outputs(model.bert, run.tokens).mean(0)) < GELU_TABLE
    assert subjects(result) == []


def test_embeddinggemma_runs_its_dense_modules(tmp_path):
    model, (up, down) = CASES["embeddinggemma"].build(), matrices((512, 256), (256, 512))
    folder = with_modules(tiny_models.save(model, tmp_path / "model"), (up, LINEAR), (down, LINEAR))
    result = convert(folder)
    assert (subjects(result), ggufsmith.check_model(result.path).findings) == ([], ())
    for older in (False, True):
        run = llama.evaluate(result.path, PROMPT, embeddings=True, older=older)
        assert llama.relative_error(run.values, down @ up @ tiny_models.outputs(model, run.tokens).mean(0)) < GELU_TABLE
    assert "overwrite an input" in refusal("convert", folder, "-o", folder / "2_Dense/model.safetensors")
    (folder / "3_Dense/model.safetensors").unlink()
    assert "3_Dense/model.safetensors: missing" in refusal("convert", folder, "-o", tmp_path)


@pytest.mark.parametrize(
    ("shapes", "settings"),
    [([(256, 256)], LINEAR), ([(64, 256), (32, 64)], LINEAR), ([(256, 256)] * 2, {"bias": False})],
)
def test_dense_modules_that_llama_cpp_cannot_run_are_warned_of(shapes, settings, tmp_path):
    folder = CASES["embeddinggemma"].save(tmp_path / "model")
    result = convert(with_modules(folder, *((matrix, settings) for matrix in matrices(*shapes))))
    assert ["left out" in warning.cause for warning in result.warnings] == [True]
    assert "dense_2.weight" not in ggufsmith.open_model(result.path).tensors


def test_a_causal_gemma_is_not_taken_for_embeddinggemma(saved, tmp_path):
    said = refusal("convert", saved("gemma 3"), "--as", "embeddinggemma", "-o", tmp_path, status=2)
    assert "use_bidirectional_attention" in said


def test_embeddinggemma_2_is_found_inside_its_multimodal_class(tmp_path):
    case = CASES["embeddinggemma 2"]
    model = tiny_models.build("embedding_gemma2", text_config=case.settings | {"pad_token_id": 0})
    assert worst_error(case.evaluate(convert(tiny_models.save(model, tmp_path / "model")).path), model) < GELU_TABLE


def test_nomics_own_spelling_of_its_config_gives_the_same_model(tmp_path):
    model = CASES["nomicbert"].build()
    folder = tiny_models.save(model, tmp_path / "model")
    own = {"model_type": "nomic_bert", "vocab_size": 320, "n_embd": 256, "n_inner": 256, "n_layer": 2, "n_head": 4}
    own |= {"rotary_emb_base": 300, "rotary_emb_fraction": 1.0, "n_positions": 8192, "max_trained_positions": 256}
    write_json(folder / "config.json", own | {"causal": False, "prenorm": False, "qkv_proj_bias": False})
    assert subjects(result := convert(folder)) == []
    assert worst_error(CASES["nomicbert"].evaluate(result.path), model) < EXACT


@pytest.mark.parametrize(("case", "stated"), [("t5", {}), ("t5", UNTIED), ("mt5", UNTIED), ("umt5", UNTIED)])
def test_t5_with_its_own_head_does_not_scale_it_in_either_spelling(case, stated, tmp_path):
    model = tiny_models.build(case, **CASES[case].settings, tie_word_embeddings=False)
    model.lm_head.weight = needs.module("torch").nn.Parameter(model.shared.weight.flip(0))
    update_json(tiny_models.save(model, tmp_path / "model") / "config.json", **stated)
    run = CASES[case].evaluate(path := convert(tmp_path / "model").path)
    assert worst_error(run, model) < CASES[case].tolerance
    back = tiny_models.load(ggufsmith.export_model(path, tmp_path / "back").path)
    assert worst_error(run, back) < CASES[case].tolerance


def test_the_encoder_is_taken_from_a_whole_t5(tmp_path):
    folder = CASES["umt5"].save(tmp_path / "model")
    whole = ggufsmith.open_model(convert(folder).path).tensors.keys()
    half = convert(folder, as_family="umt5-encoder").path
    assert set(stored_tensors(half)) == {name for name in whole if not name.startswith("dec.")}


@pytest.mark.parametrize(
    ("case", "changes", "named"),
    [
        ("modernbert", {"norm_bias": True}, "norm_bias"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 3}, "layer_types"),
        ("nomicbert", {"moe_every_n_layers": 2}, "moe_every_n_layers"),
        ("t5", {"feed_forward_proj": "gated-silu"}, "gated-silu"),
        ("t5", {"num_decoder_layers": 3}, "num_decoder_layers"),
        ("t5", {"relative_attention_max_distance": 64}, "relative_attention_max_distance"),
    ],
)
def test_what_llama_cpp_lacks_is_refused(case, changes, named, tmp_path):
    write_json(tmp_path / "config.json", CASES[case].config | changes)
    assert named in refusal("convert", tmp_path, "-o", tmp_path / "out.gguf")


def test_the_published_reranker_in_llama_server(tmp_path):
    folder = needs.hub_model("cross-encoder/ms-marco-MiniLM-L6-v2")
    result, model = ggufsmith.convert_model(folder, tmp_path, "F32"), tiny_models.load(folder)
    assert "type_vocab_size" in subjects(result)
    assert max(server_error(result.path, folder, model, older=older) for older in (False, True)) < 0.02


@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased", "google/flan-t5-small"])
def test_published_outputs(name, tmp_path):
    model = tiny_models.load(folder := needs.hub_model(name))
    for module in model.modules():  # DistilBERT's exact GELU adds up to 4e-3 from llama.cpp's tanh form
        if hasattr(module, "lin1"):
            module.activation = needs.module("torch").nn.GELU("tanh")
    path = ggufsmith.convert_model(folder, tmp_path, "F32").path
    run = llama.evaluate(path, PROMPT, embeddings=not model.config.is_encoder_decoder)
    path.unlink()
    assert run.tokens == Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids
    assert run_faults(run) == []
    assert worst_error(run, model) < GELU_TABLE
