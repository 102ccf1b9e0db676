"""Each family against transformers, with llama.cpp as the judge."""

import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.checkpoints import stored_tensors
from support.families import EXACT, GELU_TABLE, PROMPT

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


def test_f32_gives_the_logits_of_transformers(tiny):
    assert llama.relative_error(tiny.logits, tiny.expected) < tiny.case.tolerance


def test_only_real_differences_are_warned_of(tiny):
    assert [tiny.case.warning in message for message in tiny.warnings] == [True] * bool(tiny.case.warning)


def test_q4_k_m_runs(tiny, tmp_path):
    _, logits = tiny.case.run(ggufsmith.convert_model(tiny.folder, tmp_path).path)
    assert np.corrcoef(logits, tiny.expected)[0, 1] > 0.6


def test_c5_the_names_and_fused_weights_of_transformers_give_the_same_tensors(tiny, tmp_path):
    fused = tiny_models.save(tiny.model, tmp_path / "fused", save_original_format=False, max_shard_size="1MB")
    assert stored_tensors(ggufsmith.convert_model(fused, tmp_path, "F32").path) == stored_tensors(tiny.path)


@pytest.mark.parametrize(("name", "tolerance"), [(needs.SMOLLM, EXACT), ("openai-community/gpt2", GELU_TABLE)])
def test_published_logits(name, tolerance, tmp_path):
    folder = needs.hub_model(name)
    path = ggufsmith.convert_model(folder, tmp_path, "F32").path
    tokens, logits = llama.logits(path, PROMPT)
    path.unlink()
    assert tokens == needs.module("transformers").AutoTokenizer.from_pretrained(folder)(PROMPT).input_ids
    assert llama.relative_error(logits, tiny_models.logits(tiny_models.load(folder), tokens)) < tolerance


def test_published_embeddings(tmp_path):
    folder = needs.hub_model("sentence-transformers/all-MiniLM-L6-v2")
    tokens, embedding = llama.embeddings(ggufsmith.convert_model(folder, tmp_path, "F32").path, PROMPT)
    assert tokens == needs.module("transformers").AutoTokenizer.from_pretrained(folder)(PROMPT).input_ids
    mean = tiny_models.logits(tiny_models.load(folder), tokens).reshape(len(tokens), -1).mean(axis=0)
    assert llama.relative_error(embedding, mean) < 3e-3
