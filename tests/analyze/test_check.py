import json
import shlex
from dataclasses import replace

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith import check_model
from ggufsmith.convert.pipeline import Run, write_files
from ggufsmith.convert.plan import copy_of
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from support import llama
from support.checkpoints import save_gguf
from support.cli import invoke, succeed
from support.loading import SIZES, save_hollow

TOKENS, TEMPLATE = "tokenizer.ggml.tokens", "tokenizer.chat_template"


def altered(path, keys=(), without="\0"):
    """A copy with these keys, less those set to None and the tensors whose names start with `without`."""
    model = read_model(FileSource.open(path))
    metadata = {key: value for key, value in (model.metadata | dict(keys)).items() if value is not None}
    tensors = {name: tensor for name, tensor in model.tensors.items() if not name.startswith(without)}
    files = copy_of(replace(model, metadata=metadata, tensors=tensors)).plan(path.with_name("altered.gguf"))
    write_files(files, model.sources, Run())
    return files[0].path


def overwrite(path, tensor, offset, data):
    with path.open("r+b") as file:
        file.seek(ggufsmith.open_model(path).tensors[tensor].offset + offset)
        file.write(data)


def faults(path, severity="error"):
    result = invoke("check", path, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["ok"]) == any(f["severity"] == "error" for f in report["findings"])
    assert all(finding["cause"] and finding["remedy"] for finding in report["findings"])
    return {f["subject"]: f["cause"] for f in report["findings"] if f["severity"] == severity}


@pytest.mark.parametrize("type", ["Q2_K", "Q4_0", "Q5_K_M", "IQ4_XS", "TQ1_0", "BF16"])
def test_files_from_llama_quantize_are_sound(type, originals, tmp_path):
    llama.run("llama-quantize", originals["F16"], tmp_path / "out.gguf", type, 1)
    assert succeed("check", tmp_path / "out.gguf").stdout == f"{tmp_path / 'out.gguf'}: sound\n"


def test_a_file_from_llama_imatrix_is_sound(originals, tmp_path):
    (text := tmp_path / "text.txt").write_text("The quick brown fox jumps over the lazy dog. " * 20)
    path = tmp_path / "imatrix.gguf"
    llama.run("llama-imatrix", "-m", originals["F16"], "-f", text, "-o", path, "-c", 32, "--chunks", 1, "-t", 1)
    assert check_model(path).findings == ()
    assert "gguf imatrix" in succeed("inspect", path).stdout
    counts = "blk.0.ffn_up.weight.counts"
    assert faults(altered(path, without=counts)) == {counts: "it is missing"}


def test_a_vocabulary_alone_is_sound(model):
    path = altered(model, without="")
    assert llama.run("llama-tokenize", "-m", path, "-p", "fox", "--ids")
    assert check_model(path).findings == ()


def test_adapters(model, tmp_path):
    def adapter(**changes):
        shapes = {"a": (4, 256), "b": (128, 4)} | changes
        shapes = {f"blk.1.attn_k.weight.lora_{factor}": shape for factor, shape in shapes.items() if shape}
        shapes |= {"token_embd.weight.lora_a": (320, 4), "token_embd.weight.lora_b": (256, 4)}
        tensors = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return save_gguf(tmp_path / "lora.gguf", tensors, **{"general.type": "adapter", "adapter.type": "lora"})

    assert llama.logits(model, "fox", "--lora", adapter())
    assert check_model(adapter()).findings == ()
    assert faults(adapter(b=None)) == {"blk.1.attn_k.weight.lora_b": "it is missing"}
    assert "differ in rank" in faults(adapter(b=(128, 8)))["blk.1.attn_k.weight.lora_a"]


def test_projectors_and_control_vectors(tmp_path):
    tensors = {f"v.blk.{number}.attn_q.weight": np.ones((4, 4), np.float32) for number in range(3)}
    path = save_gguf(tmp_path / "mmproj.gguf", tensors, "clip", **{"general.type": "mmproj"})
    assert check_model(path).findings == ()
    assert faults(altered(path, without="v.blk.1.")) == {"v.blk.1": "the whole block is missing"}
    path = save_gguf(tmp_path / "vector.gguf", {"direction.1": np.ones(4, np.float32)}, "controlvector")
    assert check_model(path).findings == ()


def test_an_unknown_architecture_gets_the_general_checks(tmp_path):
    shapes = {f"blk.{number}.mix.bias": [4] for number in range(8)}
    path = save_hollow(tmp_path / "new.gguf", "new", SIZES, shapes | {"blk.7.mix.bias": [5]})
    assert not faults(path) and set(faults(path, "warning")) == {"general.architecture", "blk.7.mix.bias"}
    assert list(faults(altered(path, without="blk.3."))) == ["blk.3"]


@pytest.mark.parametrize("start", ["blk.0.", "blk.1.", "blk.1.ffn_gate.weight", "token_embd.weight", "output_norm.w"])
def test_missing_blocks_and_tensors(start, model, loader):
    path = altered(model, without=start)
    ((subject, cause),) = faults(path).items()
    assert subject.startswith(start.rstrip(".")) and "missing" in cause
    assert not loader.loads(path)


UNLOADABLE = {
    "key missing": ({"llama.context_length": None}, "llama.context_length", "missing"),
    "no architecture": ({"general.architecture": None}, "general.architecture", "missing"),
    "no tokenizer": ({"tokenizer.ggml.model": None}, "tokenizer.ggml.model", "missing"),
    "no merges": ({"tokenizer.ggml.merges": None}, "tokenizer.ggml.merges", "missing"),
    "64 bits": ({"llama.context_length": np.uint64(256)}, "llama.context_length", "wants uint32"),
    "integer base": ({"llama.rope.freq_base": 10000}, "llama.rope.freq_base", "wants float32"),
    "too few blocks": ({"llama.block_count": 1}, "blk.1", "only 1"),
    "too many blocks": ({"llama.block_count": 4}, "blk.2", "1 more"),
    "wrong heads": ({"llama.attention.head_count_kv": 4}, "blk.0.attn_k.weight", "implies (256, 256)"),
    "short array": ({"llama.feed_forward_length": np.array([256], "i4")}, "llama.feed_forward_length", "1 values"),
    "experts": ({"llama.expert_used_count": 2}, "llama.expert_used_count", "of 0 experts"),
    "rotation": ({"llama.rope.dimension_count": 32}, "llama.rope.dimension_count", "64 long"),
    "scaling": ({"llama.rope.scaling.type": "dynamic"}, "llama.rope.scaling.type", "none of"),
    "nested": ({"extra": (["a"], ["b"])}, "extra", "array of arrays"),
    "token twice": ({TOKENS: ["a"] * 320}, TOKENS, "more than once"),
    "few tokens": ({TOKENS: list(map(str, range(300)))}, "token_embd.weight", "has 300 tokens"),
    "few types": ({"tokenizer.ggml.token_type": np.ones(3, "i4")}, "tokenizer.ggml.token_type", "3 values"),
}


@pytest.mark.parametrize(("keys", "subject", "cause"), UNLOADABLE.values(), ids=UNLOADABLE)
def test_what_llama_cpp_refuses(keys, subject, cause, model, loader):
    path = altered(model, keys)
    assert cause in faults(path)[subject]
    assert not loader.loads(path)


def test_a_token_id_out_of_range(model):
    key = "tokenizer.ggml.eos_token_id"
    assert not faults(altered(model, {key: 319}))
    assert faults(altered(model, {key: 320})) == {key: "it is 320, and the vocabulary has only 320 tokens"}


def test_a_remedy_can_be_run(model, loader):
    path = altered(model, {"llama.context_length": np.int64(256)})
    (finding,) = check_model(path).findings
    succeed(*[path if word == "FILE" else word for word in shlex.split(finding.remedy.split("`")[1])[1:]])
    assert check_model(path).findings == () and loader.loads(path)


@pytest.mark.parametrize("scale", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("name", "at"), [("blk.1.ffn_up.weight", 0), ("blk.1.ffn_up.weight", 2), ("output.weight", 208)]
)
def test_a_scale_that_is_not_finite(name, at, scale, model):
    tensor = ggufsmith.open_model(model).tensors[name]
    overwrite(model, name, 7 * tensor.nbytes // tensor.shape[0] + at, np.float16(scale).tobytes())
    cause = f"1 of its {tensor.shape[0]} blocks have a scale that is NaN or infinite, first in row 7"
    assert faults(model) == {name: cause}


def test_a_value_that_is_not_finite(tmp_path):
    values = np.ones((3000, 500), np.float16)
    values[[2000, 2999], 3] = np.nan, -np.inf
    path = save_gguf(tmp_path / "a.gguf", {"w": values, "huge": np.array([1e300])}, "new")
    assert faults(path) == {"w": "2 of its 1,500,000 values are NaN or infinite, first in row 2000"}


def test_a_hole_left_by_a_download(model):
    name = "blk.1.ffn_up.weight"
    overwrite(model, name, 0, bytes(ggufsmith.open_model(model).tensors[name].nbytes))
    assert "unfinished download" in faults(model, "warning")[name]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("chatml", None),
        ("{% for m in x %}{%- generation -%}{{ m | tojson }}{% endgeneration %}{% break %}{% endfor %}", None),
        ("{{ raise_exception('never rendered') }}{{ 9 ** 9 ** 9 }}", None),
        ("\n{% if x %}", "line 2"),
        ("{{" + "(" * 5000, "nested too deeply"),
        ("{{ " + "9" * 5000 + " }}", "digits"),
    ],
    ids=range(6),
)
def test_chat_templates(template, cause, model):
    found = faults(altered(model, {f"{TEMPLATE}.tool_use": template}))
    assert cause in found[f"{TEMPLATE}.tool_use"] if cause else not found


def test_a_damaged_header_is_a_finding(model):
    model.write_bytes(model.read_bytes()[:-100])
    assert "cut short" in faults(model)[str(model)]
    assert invoke("check", model).stdout.splitlines()[-1] == f"{model}: not sound, 1 error"


def test_tensors_out_of_order_are_found_and_repaired(model, loader):
    data, reader = bytearray(model.read_bytes()), gguf.GGUFReader(model)
    fields = [t.field for t in reader.tensors if t.name.endswith("attn_norm.weight")]
    a, b = (field.offset + sum(part.nbytes for part in field.parts[:-1]) for field in fields)
    data[a : a + 8], data[b : b + 8] = data[b : b + 8], data[a : a + 8]
    (path := model.with_name("swapped.gguf")).write_bytes(data)
    assert "does not follow" in faults(path)["blk.0.attn_norm.weight"] and not loader.loads(path)
    succeed("edit", path, "-o", repaired := model.with_name("repaired.gguf"))
    assert not faults(repaired) and loader.loads(repaired)
