"""What every family gets without a line of its own: `check`, the memory estimate, LoRA, and calibration or a refusal.

The last two take a second for each row, so they run only with GGUFSMITH_ALL_FAMILIES=1.
"""

import copy
import os
import re
from functools import partial

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from support import llama, needs, tiny_models
from support.families import outputs_by_layer

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning", "ignore:::peft")
slow = pytest.mark.skipif(not os.environ.get("GGUFSMITH_ALL_FAMILIES"), reason="needs GGUFSMITH_ALL_FAMILIES=1")

EXPORTED_AS_ANOTHER = "kimi k2.5, multimodal", "mt5"
NOT_RUN_BY_LAYER = (
    *("apertus", "dbrx", "glm 5 next", "glm moe dsa", "hy4", "mistral large 4", "qwen4 exp"),
    *("t5", "t5 encoder", "mt5", "umt5", "umt5 encoder"),
)
NOT_RESTORED = ("falcon-h1",)
# PEFT refuses the first two in a Mamba layer, the third is grouped, and towers are no part of the text model.
UNADAPTED = "out_proj$|dt_proj$|o_a_proj$|vision|visual"
# transformers fuses or splits these as it loads them, so an adapter of them is refused.
FUSED_OTHERWISE = dict.fromkeys(("jina v3", "nomicbert"), (r"\.[qkv]_proj",)) | {"minimax-m3": ("gate_up_proj",)}


def test_check_calls_it_sound_and_its_memory_is_no_guess(tiny):
    report = ggufsmith.check_model(tiny.path)
    assert [finding for finding in report.findings if finding.severity == "error"] == []
    assert not report.unverified
    assert not ggufsmith.inspect_model(tiny.path, context=256).memory.guessed


def test_export_works_or_names_the_architecture(tiny, tmp_path):
    if tiny.name in EXPORTED_AS_ANOTHER:
        back = tiny_models.load(ggufsmith.export_model(tiny.path, tmp_path / "back").path)
        assert llama.row_errors(tiny_models.outputs(back, tiny.tokens), tiny.expected).max() < 2e-5
    elif not tiny.case.exports:  # test_export.py has the others
        with pytest.raises(ggufsmith.UnsupportedError, match="cannot be exported"):
            ggufsmith.export_model(tiny.path, tmp_path / "back")


@pytest.mark.parametrize("given", ["folder", "path"], ids=["checkpoint", "GGUF"])
def test_layer_by_layer_it_gives_the_outputs_of_the_whole_model_or_is_refused(tiny, given):
    loaded = load_checkpoint(Source(getattr(tiny, given)))
    if tiny.name in NOT_RUN_BY_LAYER or (given == "path" and tiny.name in NOT_RESTORED):
        with pytest.raises(ggufsmith.UnsupportedError, match=r"cannot run this model, as |a GGUF of .* cannot be run"):
            outputs_by_layer(loaded, tiny.tokens)
    else:
        assert llama.row_errors(outputs_by_layer(loaded, tiny.tokens), tiny.expected).max() < 1e-4


@slow
def test_the_memory_estimate_is_what_llama_cpp_allocates(tiny, loader):
    memory = ggufsmith.inspect_model(tiny.path, context=2048).memory
    ours = memory.kv_cache / 2**20, memory.recurrent_state / 2**20
    assert ours == pytest.approx(loader.allocated(tiny.path, 2048), abs=0.0201)


@slow
def test_a_merged_adapter_gives_the_outputs_of_peft(tiny, tmp_path):
    torch, peft = needs.module("torch"), needs.module("peft")
    model = copy.deepcopy(tiny.model)
    linear = torch.nn.Linear, needs.module("transformers.pytorch_utils").Conv1D
    left_alone = re.compile("|".join((UNADAPTED, *FUSED_OTHERWISE.get(tiny.name, ()))))
    modules = (name for name, module in model.named_modules() if isinstance(module, linear))
    targets = [name for name in modules if re.search(r"\.\d+\.", name) and not left_alone.search(name)]
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=2, target_modules=targets)).eval()
    torch.manual_seed(0)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.1)
    adapted.save_pretrained(tmp_path / "adapter")
    merged = ggufsmith.convert_model(tiny.folder, tmp_path, "F32", lora=tmp_path / "adapter").path
    expected = tiny_models.outputs(model, tiny.tokens)
    assert llama.row_errors(expected, tiny.expected).max() > 10 * tiny.case.tolerance
    assert llama.row_errors(tiny.case.evaluate(merged).values, expected).max() < 2 * tiny.case.tolerance
    try:
        merged = ggufsmith.convert_model(tiny.path, tmp_path / "into.gguf", "F32", lora=tmp_path / "adapter").path
    except ggufsmith.UnsupportedError:
        assert tiny.name in (*NOT_RUN_BY_LAYER, *NOT_RESTORED)
    else:
        assert llama.row_errors(tiny.case.evaluate(merged).values, expected).max() < 2 * tiny.case.tolerance


@slow
def test_calibration_gives_a_closer_file_or_refuses_by_name(tiny, text, tmp_path):
    try:
        calibrated = ggufsmith.convert_model(tiny.folder, tmp_path / "a", "Q4_0", calibrate=text, chunks=8, context=32)
    except ggufsmith.UnsupportedError as error:
        assert "cannot run this model, as " in str(error)
        return
    is_encoder = tiny_models.is_encoder(tiny.case.model_type, tiny.case.settings)
    evaluate = partial(llama.evaluate, embeddings=is_encoder)
    exact = evaluate(tiny.path, seen := text.read_text()[:40]).values
    plain = ggufsmith.convert_model(tiny.folder, tmp_path / "b", "Q4_0")
    errors = [np.median(llama.row_errors(evaluate(each.path, seen).values, exact)) for each in (calibrated, plain)]
    assert errors[0] < errors[1]
