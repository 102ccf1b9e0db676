"""Each family against transformers, with llama.cpp as the judge."""

import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.checkpoints import stored_tensors
from support.families import EXACT, GELU_TABLE, PROMPT, run_faults, worst_error

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


def test_f32_gives_the_logits_of_transformers_at_every_position(tiny):
    assert llama.row_errors(tiny.run.values, tiny.expected).max() < tiny.case.tolerance


def test_it_loads_without_a_warning(tiny):
    expected = tiny.case.load_warning
    assert [line for line in tiny.run.load_warnings if not (expected and expected in line)] == []
    assert run_faults(tiny.run) == []


@pytest.mark.rows_with("older")
def test_the_older_build_gives_the_same_logits(tiny):
    run = tiny.case.evaluate(tiny.path, older=True)
    assert run.tokens == tiny.tokens
    assert llama.row_errors(run.values, tiny.expected).max() < tiny.case.tolerance


def test_only_real_differences_are_warned_of(tiny):
    assert [tiny.case.warning in message for message in tiny.warnings] == [True] * bool(tiny.case.warning)


def test_the_names_and_fused_weights_of_transformers_give_the_same_tensors(tiny, tmp_path):
    fused = tiny_models.save(tiny.model, tmp_path / "fused", save_original_format=False, max_shard_size="1MB")
    assert stored_tensors(ggufsmith.convert_model(fused, tmp_path, "F32").path) == stored_tensors(tiny.path)


@pytest.mark.parametrize(("name", "tolerance"), [(needs.SMOLLM, EXACT), ("openai-community/gpt2", GELU_TABLE)])
def test_published_logits(name, tolerance, tmp_path):
    folder = needs.hub_model(name)
    path = ggufsmith.convert_model(folder, tmp_path, "F32").path
    current, older = (llama.evaluate(path, PROMPT, older=older) for older in (False, True))
    path.unlink()
    assert current.tokens == needs.module("transformers").AutoTokenizer.from_pretrained(folder)(PROMPT).input_ids
    assert (current.load_warnings, run_faults(current)) == ([], [])
    model = tiny_models.load(folder)
    assert max(worst_error(current, model), worst_error(older, model)) < tolerance


def test_published_embeddings(tmp_path):
    folder = needs.hub_model("sentence-transformers/all-MiniLM-L6-v2")
    run = llama.evaluate(ggufsmith.convert_model(folder, tmp_path, "F32").path, PROMPT, embeddings=True)
    assert run.tokens == needs.module("transformers").AutoTokenizer.from_pretrained(folder)(PROMPT).input_ids
    assert (run.load_warnings, run_faults(run)) == ([], [])
    assert (
        llama.relative_error(run.values, np.mean(tiny_models.outputs(tiny_models.load(folder), run.tokens), 0)) < 3e-3
    )
