"""Gemma 4's draft models, which llama.cpp runs on the KV cache of another file."""

from dataclasses import replace

import numpy as np
import pytest

import ggufsmith
from ggufsmith.analyze.checks import check_header
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from support import llama, needs, tiny_models
from support.assistants import ASSISTANTS, TARGET
from support.cli import refusal
from support.families import Case

TOKENS = [*range(40, 60)]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    model, place = TARGET.build(), tmp_path_factory.mktemp("target")
    return model, ggufsmith.convert_model(tiny_models.save(model, place / "source"), place, "F32").path


def drafted(assistant, main):
    """The hidden state before the last token, and the logits that transformers drafts from both."""
    torch = needs.module("torch")
    with torch.no_grad():
        seen = main.model(torch.tensor([TOKENS[:-1]]), return_shared_kv_states=True)
        state, token = seen.last_hidden_state[:, -1:], main.get_input_embeddings()(torch.tensor([TOKENS[-1:]]))
        logits = assistant(
            inputs_embeds=torch.cat([token, state], dim=-1),
            position_ids=torch.tensor([[len(TOKENS) - 1]]),
            shared_kv_states=seen.shared_kv_states,
        ).logits
    return np.array(state[0].numpy()), logits[0].numpy()


@pytest.mark.filterwarnings("error::ggufsmith.GGUFSmithWarning")
@pytest.mark.parametrize("name", ASSISTANTS)
def test_llama_cpp_drafts_what_transformers_does(name, target, tmp_path):
    case, (main, main_path) = ASSISTANTS[name], target
    folder = tiny_models.save(assistant := case.build(), tmp_path / "source")
    state, expected = drafted(assistant, main)
    exact, small = ggufsmith.convert_model(folder, tmp_path, ["F32", "Q8_0"]).outputs
    for output, tolerance in ((exact, case.tolerance), (small, 0.05)):
        draft = llama.draft(output.path, main_path, TOKENS, state)
        assert llama.row_errors(draft.values, expected).max() < tolerance
        assert draft.load_warnings == []
        report = ggufsmith.check_model(output.path)
        assert (report.findings, report.unverified or None) == ((), None)


def test_check_misses_each_tensor(tmp_path):
    path = ggufsmith.convert_model(ASSISTANTS["gemma 4 assistant"].save(tmp_path / "source"), tmp_path, "F32").path
    model = read_model(FileSource.open(path))
    for name in model.tensors:
        others = {other: tensor for other, tensor in model.tensors.items() if other != name}
        assert "missing-tensor" in [finding.code for finding in check_header(replace(model, tensors=others))], name


def test_centroids_are_left_out_with_a_warning(target, tmp_path):
    case = ASSISTANTS["gemma 4 assistant"]
    ordered = Case(case.model_type, case.settings | {"use_ordered_embeddings": True, "num_centroids": 32})
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="nearest centroids"):
        path = ggufsmith.convert_model(ordered.save(tmp_path / "source"), tmp_path, "F32").path
    assert np.isfinite(llama.draft(path, target[1], TOKENS, np.ones((1, 256), np.float32)).values).all()


def test_calibration_and_export_refuse_it(text, tmp_path):
    folder = ASSISTANTS["gemma 4 assistant"].save(tmp_path / "source")
    assert "cannot run this model" in refusal("convert", folder, "--calibrate", text, "--context", 32, "-o", tmp_path)
    path = ggufsmith.convert_model(folder, tmp_path, "F32").path
    assert "'gemma4-assistant' model cannot be exported" in refusal("export", path, "-o", tmp_path / "back")
