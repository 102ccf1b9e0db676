"""Every architecture with a full record, as a hollow model whose tensors llama.cpp itself lists."""

import os
import random
import re

import pytest

from ggufsmith import check_model, inspect_model
from ggufsmith.analyze.checks import check_header, unverified
from ggufsmith.architectures.architecture import Runtime
from ggufsmith.architectures.conformance import require_loadable
from ggufsmith.architectures.records import all_records
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from support import needs
from support.cli import succeed
from support.hollow import EXPERTS, KV_HEADS, PATTERN, SHARED_LENGTH, UNABSORBED, WINDOW, build, keys_of, mutated
from support.loading import SIZES, Loader, save_hollow

# How many changes are tried on each architecture. Raise it after changing a record.
SAMPLE = int(os.environ.get("GGUFSMITH_TEST_SAMPLE", "3"))
FOR_LLAMA_CPP = {record.name: record for record in all_records() if record.is_for_llama_cpp}
# llama.cpp cannot list the tensors of a model that has only MTP layers; test_assistants.py has real files of it.
FULL = sorted({name for name, record in FOR_LLAMA_CPP.items() if not record.is_partial} - {"gemma4-assistant"})


def findings_in(path):
    return check_header(read_model(FileSource.open(path)))


@pytest.fixture(scope="module", params=FULL)
def hollow(request, loader, tmp_path_factory):
    keys, path = keys_of(request.param), tmp_path_factory.mktemp("hollow") / "sound.gguf"
    return request.param, keys, path, build(loader, path, request.param, keys)


def assert_same_memory(loader, path, context):
    memory = inspect_model(path, context=context).memory
    # llama.cpp logs two decimals, for each of up to four caches.
    ours = memory.kv_cache / 2**20, memory.recurrent_state / 2**20
    assert ours == pytest.approx(loader.allocated(path, context), abs=0.0201) and not memory.guessed


def test_what_llama_cpp_loads_has_no_findings_and_the_memory_that_it_allocates(hollow, loader):
    assert_same_memory(loader, hollow[2], 9000)
    assert findings_in(hollow[2]) == []
    require_loadable(read_model(FileSource.open(hollow[2])))


def test_whatever_llama_cpp_refuses_is_not_called_sound(hollow, loader, tmp_path):
    architecture, keys, _, shapes = hollow
    rng = random.Random(architecture)
    for _ in range(SAMPLE):
        change, *model = mutated(keys, shapes, rng)
        path = save_hollow(tmp_path / "changed.gguf", architecture, *model)
        changed = read_model(FileSource.open(path))
        has_error = any(finding.severity == "error" for finding in check_header(changed))
        assert has_error or unverified(changed) or loader.loads(path), (change, loader.log[-300:])


def test_the_architectures_are_those_in_llama_cpp_s_source():
    table = needs.llama_cpp("src/src/llama-arch.cpp").read_text()
    names = dict(re.findall(r'(LLM_ARCH_\w+), +"([\w.-]+)"', table))
    built = re.findall(r"case (LLM_ARCH_\w+):\s+return new ", needs.llama_cpp("src/src/llama-model.cpp").read_text())
    assert {names[name] for name in built} == FOR_LLAMA_CPP.keys()


def test_the_records_say_which_architectures_the_older_build_lacks(tmp_path):
    lacked = set()
    with Loader(older=True) as older:
        for name in FOR_LLAMA_CPP:
            older.loads(save_hollow(tmp_path / "a.gguf", name, {}))
            if "unknown model architecture" in older.log:
                lacked.add(name)
    assert lacked == {name for name, record in FOR_LLAMA_CPP.items() if record.runtime is Runtime.NEWER_LLAMA_CPP}


@pytest.mark.parametrize(
    ("architecture", "reason"), [("new", "does not know its architecture"), ("kokoro", "no record of the keys")]
)
def test_an_architecture_without_a_record_is_not_called_sound(architecture, reason, loader, tmp_path):
    tokens = {"tokenizer.ggml.model": "none"}
    path = save_hollow(tmp_path / "a.gguf", architecture, SIZES | tokens, {f"blk.{n}.x": [4] for n in range(8)})
    verdict = succeed("check", path).stdout.splitlines()[-1].removeprefix(str(path))
    assert not loader.loads(path) and reason in check_model(path).unverified
    assert "may not load" in verdict and "sound" not in verdict
    assert "a guess" in succeed("inspect", path, "--context", 256).stdout


@pytest.mark.parametrize(
    ("architecture", "changes", "context"),
    [
        ("llama", {"attention.key_length": 96, "attention.value_length": 96}, 1),
        ("llama", {KV_HEADS: None}, 257),
        ("deepseek2", UNABSORBED, 2048),
        ("gemma2", {WINDOW: None}, 9000),
        ("gemma3", {WINDOW: None}, 9000),
        ("gemma3", {PATTERN: 3}, 9000),
        ("gemma3", {PATTERN: [True, False] * 4}, 9000),
        ("gemma3", {}, 600),
        ("exaone4", {"block_count": 8}, 9000),
        ("lfm2", {WINDOW: None}, 9000),
        ("llama4", {WINDOW: 0}, 20000),
        ("llama4", {WINDOW: None}, 20000),
        ("llama", EXPERTS, 256),
        ("granitehybrid", EXPERTS | SHARED_LENGTH, 256),
        ("deepseek2", {"attention.q_lora_rank": 0, "nextn_predict_layers": 1}, 256),
        ("gemma4", EXPERTS | {"expert_feed_forward_length": 64}, 256),
        ("qwen35", {"attention.recurrent_layers": [True, False] * 4}, 256),
        ("qwen3next", {"full_attention_interval": 2}, 9000),
    ],
)
def test_tensors_and_memory_follow_optional_keys(architecture, changes, context, loader, tmp_path):
    build(loader, path := tmp_path / "a.gguf", architecture, keys_of(architecture) | changes)
    assert_same_memory(loader, path, context)
    assert findings_in(path) == []


@pytest.mark.parametrize("architecture", ["qwen2moe", "qwen3moe", "granitemoe", "deepseek2", "bailingmoe2", "llama4"])
def test_expert_lengths_are_derived_as_llama_cpp_does(architecture, loader, tmp_path):
    shapes = build(loader, path := tmp_path / "a.gguf", architecture, keys_of(architecture))
    experts = inspect_model(path).summary.experts
    assert experts.length == shapes["blk.1.ffn_down_exps.weight"][-1]
    assert experts.shared_length == shapes.get("blk.1.ffn_down_shexp.weight", [0])[-1]
