"""`eval` of embedders and rerankers, against the embeddings and scores that llama.cpp gives."""

import json
import math

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from ggufsmith.run.scores import summarise_embeddings, summarise_rankings
from support import llama, tiny_models
from support.cases import CASES
from support.cli import succeed
from support.families import PROMPT
from support.tokenizers import write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

MEAN, CLS, LAST = (("Pooling", {"pooling_mode": mode}) for mode in ("mean", "cls", "lasttoken"))
SCORED = "LogitScore", {"true_token_id": 300, "false_token_id": 40}
FLAGS = "--chunks", 3, "--context", 64


def save(folder, name, ending):
    """`ending` is a module of sentence-transformers, or the class of a classifier."""
    case = CASES[name]
    if isinstance(ending, str):
        case = case._replace(settings=case.settings | {"architectures": [ending], "num_labels": 1})
    tiny_models.save(case.build(), folder)
    if isinstance(ending, tuple):
        paths = {"Transformer": "", ending[0]: "1"}
        modules = [{"type": f"sentence_transformers.{kind}", "path": path} for kind, path in paths.items()]
        write_json(folder / "modules.json", modules)
        (folder / "1").mkdir()
        write_json(folder / "1" / "config.json", ending[1])
    return folder


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        *((name, MEAN) for name in ("bert", "nomicbert", "embeddinggemma", "embeddinggemma 2", "t5 encoder")),
        *((name, CLS) for name in ("xlm-roberta", "jina v3", "eurobert")),
        ("qwen3", LAST),
        ("qwen3", SCORED),
        ("qwen3", "Qwen3ForSequenceClassification"),
        ("bert", "BertForSequenceClassification"),
        ("distilbert", "DistilBertForSequenceClassification"),
        ("modernbert", "ModernBertForSequenceClassification"),
    ],
    ids=str,
)
def test_the_outputs_that_are_compared_are_those_of_llama_cpp(name, ending, tmp_path):
    folder = save(tmp_path / "model", name, ending)
    from ggufsmith.run.pooled import PooledNetwork

    # The file is of other weights than the base, so that none of the base's can be used unnoticed.
    other = save(tmp_path / "other", name, ending)
    tiny_models.rewrite(other, lambda weights: {key: values.roll(1, -1) for key, values in weights.items()})
    path = ggufsmith.convert_model(other, tmp_path, "F32").path
    theirs = llama.evaluate(path, PROMPT, embeddings=True)
    network, tensors = PooledNetwork(load_checkpoint(Source(folder))), load_checkpoint(Source(other)).model.tensors
    ours, _ = network.outputs(tensors, [list(theirs.tokens), list(theirs.tokens) * 2])  # the first is padded
    restored, _ = PooledNetwork(load_checkpoint(Source(path))).outputs(tensors, [theirs.tokens, theirs.tokens * 2])
    assert llama.relative_error(restored.numpy(), ours.numpy()) < 1e-5
    if network.is_reranker:
        assert float(ours.sigmoid() if name == "qwen3" else ours) == pytest.approx(theirs.values[0, 0], abs=5e-3)
    else:
        assert llama.relative_error(ours.numpy(), theirs.values[0, : len(ours)]) < 5e-3


@pytest.mark.parametrize(("name", "ending"), [("bert", None), ("bert", "BertForSequenceClassification")])
def test_fewer_bits_agree_less_with_the_base(name, ending, tmp_path):
    folder = save(tmp_path / "model", name, ending)
    paths = [output.path for output in ggufsmith.convert_model(folder, tmp_path, ["F32", "Q8_0", "Q2_K"]).outputs]
    found = json.loads(succeed("eval", *paths, "--base", folder, *FLAGS, "--json").stdout)
    assert (found[0]["tokens"], found[0]["kld"]) == (0, None)
    exact, fine, coarse = (each["retrieval"] for each in found)
    assert (exact["queries"], exact["documents"], exact["rank_agreement"]) == (3, 8 if ending else 12, 1)
    losses = [each["score_difference"] if ending else 1 - each["cosine"] for each in (exact, fine, coarse)]
    assert losses[0] < 1e-9 < losses[1] < losses[2] / 4
    assert coarse["rank_agreement"] < fine["rank_agreement"]
    said = succeed("eval", paths[0], "--base", folder, "--chunks", 1, "--context", 8).stdout
    assert "100.00%" in said
    assert "perplexity" not in said


def test_a_causal_reranker_keeps_the_figures_of_a_language_model(tmp_path):
    folder = save(tmp_path / "model", "qwen3", SCORED)
    path = ggufsmith.convert_model(folder, tmp_path, "Q4_0").path
    found = ggufsmith.evaluate_model(path, folder, chunks=2, context=32)
    assert (found.tokens, found.retrieval.cosine) == (30, None)
    assert min(found.kld, found.retrieval.score_difference) > 0


def test_rank_agreement_counts_the_pairs_in_the_same_order():
    base = np.array([[1.0, 2, 3, 4]] * 3)
    found = summarise_rankings(np.array([[1.0, 2, 3, 4], [2, 1, 3, 4], [4, 3, 2, 1]]), base)
    assert (found.rank_agreement, found.score_difference) == pytest.approx(((6 + 5 + 0) / 18, (0 + 2 + 8) / 12))


def test_embeddings_that_all_turn_alike_lose_cosine_and_no_rank():
    base = np.random.default_rng(0).normal(size=(9, 2))
    found = summarise_embeddings(3 * base @ [[math.cos(1), math.sin(1)], [-math.sin(1), math.cos(1)]], base, 2)
    assert (found.cosine, found.cosine_min, found.rank_agreement) == pytest.approx((math.cos(1), math.cos(1), 1))
