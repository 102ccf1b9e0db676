"""Causal models that sentence-transformers' files make embedders or rerankers."""

import warnings

import numpy as np
import pytest
from tokenizers import processors

import ggufsmith
from ggufsmith.convert.mapping.rerank_prompt import rerank_prompt
from support import llama, needs, tiny_models, tokenizers
from support.cases import CASES
from support.checkpoints import save_llama, stored_tensors
from support.cli import refusal, succeed
from support.families import EXACT, PROMPT
from support.tokenizers import write_json

pytestmark = pytest.mark.filterwarnings("error::ggufsmith.GGUFSmithWarning")

YES, NO = 300, 40
INSTRUCTION = "Find the animal"
PAIRS = [("Who jumps?", "The quick brown fox."), ("Who sleeps?", " the lazy dog\n")]
TEMPLATE = """\
{%- set task = messages | selectattr("role", "eq", "system") | map(attribute="content") | first | default("Any") -%}
{%- set asked = messages | selectattr("role", "eq", "query") | map(attribute="content") | first -%}
<s>{{ task }}
Q: {{ asked }}
{% for message in messages if message.role == "document" %}D: {{ message["content"] }}</s>{% endfor %}
{% if add_generation_prompt %}Relevant?{% endif %}"""


def convert(folder, type="F32"):
    return ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), type).path


def with_module(folder, kind, settings):
    paths = {"Transformer": "", kind: f"1_{kind}"}
    write_json(folder / "modules.json", [{"type": f"sentence_transformers.{k}", "path": p} for k, p in paths.items()])
    (folder / paths[kind]).mkdir()
    write_json(folder / paths[kind] / "config.json", settings)
    return folder


def as_cross_encoder(folder, **settings):
    prompts = {"prompts": {"query": INSTRUCTION}, "default_prompt_name": "query"}
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder"} | prompts | settings)
    options = {"processing_kwargs": {"chat_template": {"add_generation_prompt": True}}}
    write_json(folder / "sentence_bert_config.json", options)
    (folder / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8")
    return folder


def save_reranker(folder, false=NO, tied=False, **settings):
    model = tiny_models.build("qwen3", head_dim=32, tie_word_embeddings=tied)
    with_module(tiny_models.save(model, folder), "LogitScore", {"true_token_id": YES, "false_token_id": false})
    as_cross_encoder(folder, **settings)
    return model


def pair_tokens(folder, query, document):
    """As sentence-transformers asks transformers for them."""
    contents = {"system": INSTRUCTION, "query": query, "document": document}
    messages = [{"role": role, "content": content} for role, content in contents.items()]
    tokenizer = needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]


def scores(path, *, older=False):
    prompt = ggufsmith.open_model(path).metadata["tokenizer.chat_template.rerank"]
    texts = (prompt.format(query=query, document=document) for query, document in PAIRS)
    return [llama.evaluate(path, text, embeddings=True, older=older).values[0, 0] for text in texts]


def sigmoid(values):
    return 1 / (1 + np.exp(-np.array(values)))


@pytest.mark.parametrize("case", ["qwen3", "qwen2 moe", "mamba 2"])
def test_an_embedder_needs_no_head_whatever_class_it_names(case, tmp_path):
    model = CASES[case].build()
    folder = tiny_models.save(model, tmp_path / "model")
    tiny_models.rewrite(
        folder, lambda weights: {n.removeprefix("model."): t for n, t in weights.items() if n != "lm_head.weight"}
    )
    assert "lm_head.weight: this weight is missing" in refusal("convert", folder, "-o", tmp_path)
    # As in Qwen3-Embedding, the token that is pooled is not the tokenizer's end token.
    tokenizer = tokenizers.save_bpe(folder, eos_token="<unk>")
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    path = convert(with_module(folder, "Pooling", {"pooling_mode_lasttoken": True}))
    tokens = tokenizer.encode(PROMPT).ids
    for older in (False, True):
        run = llama.evaluate(path, PROMPT, embeddings=True, older=older)
        assert run.tokens == tokens
        assert llama.row_errors(run.values, tiny_models.outputs(model.base_model, tokens)[-1:]) < EXACT


@pytest.mark.parametrize(("false", "tied"), [(NO, False), (NO, True), (None, False)])
def test_a_reranker_gives_the_scores_of_its_source(false, tied, tmp_path):
    model = save_reranker(folder := tmp_path / "model", false, tied)
    logits = np.array([tiny_models.logits(model, pair_tokens(folder, *pair)) for pair in PAIRS])
    expected = sigmoid(logits[:, YES] - (0 if false is None else logits[:, false]))
    path = convert(folder)
    for older in (False, True):
        assert scores(path, older=older) == pytest.approx(expected, abs=EXACT)
    assert llama.evaluate(path, PROMPT, embeddings=True).load_warnings == []
    assert ggufsmith.check_model(path).findings == ()


@pytest.mark.parametrize("older", [False, True])
def test_llama_server_reranks_with_the_files_prompt(older, tmp_path):
    model = save_reranker(folder := tmp_path / "model")
    query, documents = PAIRS[0][0], [document for _, document in PAIRS]
    logits = np.array([tiny_models.logits(model, pair_tokens(folder, query, document)) for document in documents])
    with llama.server(convert(folder), "--reranking", older=older) as post:
        results = post("/rerank", query=query, documents=documents)["results"]
    found = {result["index"]: result["relevance_score"] for result in results}
    assert found == pytest.approx(dict(enumerate(sigmoid(logits[:, YES] - logits[:, NO]))), abs=EXACT)


def test_a_quantized_reranker_keeps_its_scores_roughly(tmp_path):
    save_reranker(folder := tmp_path / "model", false=None)
    assert scores(convert(folder, "Q8_0")) == pytest.approx(scores(convert(folder)), abs=0.03)


def test_a_cross_encoder_without_modules_scores_by_yes_and_no(tmp_path):
    model = save_reranker(folder := tmp_path / "model")
    (folder / "modules.json").unlink()
    assert "modules.json is missing" in refusal("convert", folder, "-o", tmp_path)
    tokenizer = tokenizers.save_bpe(folder, texts=("yes", "no") * 2)
    head = ggufsmith.open_model(convert(folder)).tensors["cls.output.weight"].numpy()
    assert np.array_equal(head, model.lm_head.weight[list(map(tokenizer.token_to_id, ("yes", "no")))].detach())


def test_a_classifier_is_a_reranker_too(tmp_path):
    torch, transformers = needs.module("torch"), needs.module("transformers")
    base = CASES["qwen3"].build()
    base.config.num_labels = 1
    model = transformers.Qwen3ForSequenceClassification(base.config).eval()
    model.model = base.model
    folder = as_cross_encoder(tiny_models.save(model, tmp_path / "model"))
    with torch.no_grad():
        expected = [model(torch.tensor([pair_tokens(folder, *pair)])).logits.item() for pair in PAIRS]
    assert scores(convert(folder)) == pytest.approx(sigmoid(expected), abs=EXACT)


def test_a_reranker_is_exported_as_a_classifier_with_its_scores(tmp_path):
    torch, transformers = needs.module("torch"), needs.module("transformers")
    save_reranker(folder := tmp_path / "model")
    back = ggufsmith.export_model(path := convert(folder), tmp_path / "back").path
    model = transformers.AutoModelForSequenceClassification.from_pretrained(back)
    with torch.no_grad():
        odds = [model(torch.tensor([pair_tokens(folder, *pair)])).logits.softmax(-1)[0, 0].item() for pair in PAIRS]
    assert odds == pytest.approx(scores(path), abs=EXACT)
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="reranks by that of the first"):
        again = convert(back)
    assert stored_tensors(again) == stored_tensors(path)
    assert scores(again) == pytest.approx(odds, abs=EXACT)


def test_a_reranker_that_llama_cpp_cannot_run_as_one_is_warned_of(tmp_path):
    folder = with_module(save_llama(tmp_path / "model"), "LogitScore", {"true_token_id": YES})
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="cannot rerank with its architecture"):
        assert "output.weight" in ggufsmith.open_model(convert(folder)).tensors


def test_a_reranker_by_name_alone_is_warned_of(tmp_path):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="named as a reranker"):
        convert(save_llama(tmp_path / "Tiny-Reranker"))


def test_scores_that_the_source_leaves_as_logits_are_warned_of(tmp_path):
    save_reranker(tmp_path / "model", activation_fn="torch.nn.modules.linear.Identity")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="sigmoid of each score"):
        convert(tmp_path / "model")


def test_a_missing_prompt_is_warned_of_and_can_be_added_as_advised(tmp_path):
    save_reranker(folder := tmp_path / "model")
    expected = scores(convert(folder))
    (folder / "chat_template.jinja").unlink()
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="--set-file tokenizer.chat_template.rerank=FILE"):
        path = convert(folder)
    (prompt := tmp_path / "prompt").write_text(f"<s>{INSTRUCTION}\nQ: {{query}}\nD: {{document}}</s>Relevant?")
    succeed("edit", path, "--set-file", f"tokenizer.chat_template.rerank={prompt}")
    assert scores(path) == expected


@pytest.mark.parametrize("settings", [{}, {"true_token_id": 320}, {"true_token_id": 1, "false_token_id": "no"}])
def test_answers_that_are_no_tokens_are_refused_before_the_weights_are_read(settings, tmp_path):
    save_reranker(folder := tmp_path / "model")
    write_json(folder / "1_LogitScore/config.json", settings)
    (folder / "model.safetensors").write_bytes(b"")
    assert "must be ids below 320" in refusal("convert", folder, "-o", tmp_path)


BOTH = "{{ messages[0].content }} {{ messages[-1].content }}"


@pytest.mark.parametrize(
    "extra",
    [
        "{{ messages[0].content | trim }}",
        "{{ eos_token }}",
        "{{ 'a' * 10**9 }}",
        "{{ messages | map('center', 1000000000) | first }}",
        "{% set a = 'a' %}{% set a = a ~ a %}",
        "{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}",
        "{% for letter in 'abc' %}{% endfor %}",
        "{{ messages.pop() }}",
        "{{ messages.__class__.__mro__ }}",
        "{% if",
        pytest.param("{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}", id="deep"),
        pytest.param("a" * 9000, id="long"),
    ],
)
def test_only_a_plain_template_becomes_a_prompt(extra):
    assert rerank_prompt(BOTH, None, {}) == "{query} {document}"
    assert rerank_prompt(BOTH + extra, None, {}) is None


def test_a_template_that_leaves_the_pair_out_gives_no_prompt():
    assert rerank_prompt("{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}", None, {}) is None


@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_they_can_be_calibrated(kind, tmp_path):
    warnings.filterwarnings("ignore", ".*cls.output.weight")  # as a mark, it would lose to the module's
    save_reranker(folder := tmp_path / "model")
    if kind == "embedder":
        with_module(folder, "Pooling", {"pooling_mode": "lasttoken"})
        tiny_models.rewrite(folder, lambda weights: {n: t for n, t in weights.items() if n != "lm_head.weight"})
    (text := tmp_path / "text").write_text(" ".join(tokenizers.TEXTS), encoding="utf-8")
    succeed("convert", folder, "-o", tmp_path / "small.gguf", "--calibrate", text, "--chunks", 2, "--context", 64)
    small, exact = (ggufsmith.open_model(path).tensors for path in (tmp_path / "small.gguf", convert(folder)))
    assert small.keys() == exact.keys()
    assert max(llama.relative_error(small[name].numpy(), exact[name].numpy()) for name in exact) < 0.3
