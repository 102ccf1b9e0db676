import json
import re
import shlex
from dataclasses import replace

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith import check_model
from ggufsmith.analyze.checks import check_header
from ggufsmith.analyze.checks.values import _holds_floats
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource, MemorySource
from ggufsmith.formats.tensors import Stored
from ggufsmith.quant import codec
from ggufsmith.recipes.variant import copy_of
from ggufsmith.write.pipeline import Writers, write_files
from ggufsmith.write.plan import plan
from support import llama, needs
from support.checkpoints import save_gguf
from support.cli import invoke, succeed
from support.hollow import build, keys_of
from support.loading import SIZES, save_hollow

TOKENS, TEMPLATE = "tokenizer.ggml.tokens", "tokenizer.chat_template"
CODES = set(re.findall(r"^\| `([\w-]+)`", (needs.ROOT / "docs/messages.md").read_text("utf-8"), re.M)) - {"other"}


def altered(path, keys=(), without="\0"):
    """A copy with these keys, less those set to None and the tensors whose names start with `without`."""
    model = read_model(FileSource.open(path))
    metadata = {key: value for key, value in (model.metadata | dict(keys)).items() if value is not None}
    tensors = {name: tensor for name, tensor in model.tensors.items() if not name.startswith(without)}
    files = plan(copy_of(replace(model, metadata=metadata, tensors=tensors)), path.with_name("altered.gguf"))
    write_files(files, model.sources, Writers())
    return files[0].path


def overwrite(path, tensor, offset, data):
    with path.open("r+b") as file:
        file.seek(ggufsmith.open_model(path).tensors[tensor].offset + offset)
        file.write(data)


def faults(path, severity="error"):
    result = invoke("check", path, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["ok"]) == any(f["severity"] == "error" for f in report["findings"])
    assert all(f["cause"] and f["remedy"] and f["code"] in CODES for f in report["findings"])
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
    "groups": ({"llama.expert_group_count": 2}, "llama.expert_group_count", "0 experts"),
    "MTP": ({"llama.nextn_predict_layers": 1}, "llama.nextn_predict_layers", "no MTP layers"),
    "few types": ({"tokenizer.ggml.token_type": np.ones(3, "i4")}, "tokenizer.ggml.token_type", "3 values"),
}


@pytest.mark.parametrize(("keys", "subject", "cause"), UNLOADABLE.values(), ids=UNLOADABLE)
def test_what_llama_cpp_refuses(keys, subject, cause, model, loader):
    path = altered(model, keys)
    assert cause in faults(path)[subject]
    assert not loader.loads(path)


def test_every_key_that_llama_cpp_refuses_in_a_wrong_type_is_an_error(model, loader):
    names = re.findall(r'LLM_KV_\w+, +"([^"]+)"', needs.llama_cpp("src/src/llama-arch.cpp").read_text())
    source = read_model(FileSource.open(model))
    wrong = {name.replace("%s", "llama"): np.int8(1) for name in names if name not in source.metadata}
    del wrong["general.alignment"]
    found = {
        f.subject for f in check_header(replace(source, metadata=source.metadata | wrong)) if f.severity == "error"
    }
    assert len(wrong) > 200 and {"split.count", "llama.attention.causal"} <= found
    assert loader.loads(altered(model, {key: value for key, value in wrong.items() if key not in found})), loader.log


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


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "sign"),
    [
        ("gemma3", {}, {"v.blk.0.attn_q.weight": (8, 8), "mm.mm_input_projection.weight": (8, 8)}, "2 vision or audio"),
        ("gemma4", {}, {"a.conv1d.0.weight": (8, 8)}, "a.conv1d.0.weight"),
        ("qwen35", {"rope.dimension_sections": [11, 11, 10]}, {}, "three RoPE sections"),
        ("qwen35moe", {}, {"mtp.fc.weight": (8, 8)}, "mtp.*"),
        ("gptoss", {}, {}, "Ollama's name"),
    ],
)
def test_ollama_s_layouts_fail_by_name(architecture, keys, tensors, sign, loader, tmp_path):
    known = architecture.replace("gptoss", "gpt-oss")
    shapes = build(loader, path := tmp_path / "sha256-0", known, keys_of(known))
    assert check_model(path).ok
    save_hollow(path, architecture, keys_of(known) | keys, shapes | tensors)
    cause = faults(path)[str(path)]
    assert "Ollama's layout" in cause and sign in cause and not loader.loads(path)


@pytest.mark.parametrize("stray", ["blk.3.attn_q_norm.weight", "blk.3.ffn_gate_inp.weight", "lm_head.weight"])
def test_a_tensor_that_the_architecture_has_no_place_for(stray, loader, tmp_path):
    shapes = build(loader, path := tmp_path / "a.gguf", "llama", keys_of("llama"))
    save_hollow(path, "llama", keys_of("llama"), shapes | {stray: (64,)})
    assert "no place for it" in " ".join(f.cause for f in check_model(path).findings if f.subject == stray)
    assert not loader.loads(path)


def test_the_scales_of_nvfp4_weights_have_a_place(loader, tmp_path):
    shapes = build(loader, path := tmp_path / "a.gguf", "llama", keys_of("llama"))
    scales = {f"blk.{n}.{part}": (1,) for n in range(8) for part in ("ffn_up.scale", "attn_v.input_scale")}
    save_hollow(path, "llama", keys_of("llama"), shapes | scales)
    assert loader.loads(path) and not faults(path)


def test_five_dimensions_are_read_and_check_names_who_refuses_them(loader, tmp_path):
    name, values = "patch_embedding.weight", np.arange(48, dtype=np.float32).reshape(2, 3, 1, 2, 4)
    path = save_gguf(tmp_path / "video.gguf", {name: values}, "wan")
    assert "2x3x1x2x4" in succeed("inspect", path, "--stats").stdout
    succeed("edit", path, "--set", "general.name=A name that is too long for the room that the header has")
    assert np.array_equal(gguf.GGUFReader(path).tensors[0].data, values)
    assert "5 dimensions, and llama.cpp" in faults(path, "warning")[name] and not faults(path)
    assert not loader.loads(path) and "invalid number of dimensions" in loader.log
    assert "5 dimensions" in faults(save_gguf(path, {name: values}, "clip"))[name]


def test_the_header_alone(model):
    overwrite(model, "output_norm.weight", 0, np.float32(np.nan).tobytes())
    assert succeed("check", model, "--header-only").stdout == f"{model}: sound in its header\n" and faults(model)
    assert not check_model(altered(model, without="blk.1.ffn_up"), header_only=True).ok


def test_a_projector_that_would_crash_llama_cpp(tmp_path):
    def projector(type):
        writer = gguf.GGUFWriter(tmp_path / f"{type.name}.gguf", "clip")
        writer.add_clip_projector_type("gemma3")
        values = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
        for name in ("mm.input_projection.weight", "v.blk.0.attn_q.weight"):
            writer.add_tensor(name, gguf.quants.quantize(values, type), raw_dtype=type)
        for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
            step()
        writer.close()
        return writer.path

    assert not faults(projector(gguf.GGMLQuantizationType.F16))
    assert list(faults(projector(gguf.GGMLQuantizationType.Q8_0))) == ["mm.input_projection.weight"]


@pytest.mark.parametrize("spread", [0.002, 0.02, 0.5])
@pytest.mark.parametrize("source", ["F16", "BF16", "F32"])
def test_floats_under_a_quantized_type(source, spread, model):
    name = "blk.1.ffn_up.weight"
    values = np.random.default_rng(0).normal(0, spread, (256, 256)).astype(np.float32)
    data = gguf.quants.quantize(values, gguf.GGMLQuantizationType[source]).tobytes()
    overwrite(model, name, 0, data[: ggufsmith.open_model(model).tensors[name].nbytes])
    assert "its bytes are 16-bit or 32-bit floats" in faults(model)[name]


@pytest.mark.parametrize("type", sorted((type for type in codec.ENCODABLE if type.is_quantized), key=str), ids=str)
def test_true_blocks_are_never_taken_for_floats(type):
    rng = np.random.default_rng(0)
    normal = rng.normal(0, 0.02, (32, 256))
    striped, sparse = normal * np.resize([1, 0.2], 256), normal * (rng.random(normal.shape) < 0.05)
    for values in (normal, striped, sparse, normal**3, np.abs(normal), np.sign(normal), normal * 0):
        data = ggufsmith.quantize_array(values.astype(np.float32), type.name, importance=np.ones(256, np.float32))
        assert not _holds_floats(Stored(type, values.shape, MemorySource(data.tobytes()), 0))


@pytest.mark.parametrize(
    ("keys", "subject"),
    [({"general.name": "caf\udce9"}, "general.name"), ({"x\udcff": 1}, "x\udcff"), ({"x": ["", "\udc80"]}, "x")],
    ids=["value", "key", "array"],
)
def test_text_that_is_not_utf_8(keys, subject, model):
    assert "not UTF-8" in faults(altered(model, keys))[subject]
