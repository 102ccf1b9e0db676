"""`quantize --search reference` against llama-quantize itself: every mix, and every flag."""

import re
import subprocess

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith.formats.gguf import read_file
from ggufsmith.formats.sources import FileSource
from ggufsmith.recipes.mixes import MIXES
from support import cli, llama, needs
from support.checkpoints import save_gguf, seeded, stored_tensors
from support.imatrices import random_importance, save_imatrix, save_legacy_imatrix
from support.quantizing import library_types, our_types, their_types

# Each takes other branches of the rules: (architecture, layers, heads, key heads, experts, row length, tied).
MODELS = {
    "dense": ("llama", 18, 4, 4, 0, 256, False),
    "grouped and tied": ("llama", 17, 8, 2, 0, 256, True),
    "70B": ("llama", 80, 8, 1, 0, 256, False),
    "70B, few groups": ("qwen2", 80, 4, 2, 0, 256, False),
    "8 experts": ("llama", 16, 4, 2, 8, 256, False),
    "shared experts": ("qwen2moe", 16, 4, 4, 4, 256, False),
    "falcon": ("falcon", 32, 4, 1, 0, 256, False),
    "awkward rows": ("llama", 9, 4, 2, 0, 96, True),
}


def save_model(path, architecture, layers, heads, key_heads, experts, columns, tied, more=()):
    """llama-quantize looks only at names and row lengths, so two rows stand for a matrix."""
    attention = ["attn_qkv"] if architecture == "falcon" else ["attn_q", "attn_k", "attn_v"]
    layer = dict.fromkeys([*attention, "attn_output"], (2, columns)) | {"attn_norm": (columns,)}
    for part in ("ffn_gate", "ffn_up", "ffn_down"):
        layer |= {f"{part}_exps": (experts, 2, columns)} if experts else {part: (2, columns)}
        layer |= {f"{part}_shexp": (2, columns)} if architecture == "qwen2moe" else {}
    layer |= {"ffn_gate_inp": (experts, columns)} if experts else {}
    shapes = {f"blk.{n}.{name}.weight": shape for n in range(layers) for name, shape in layer.items()}
    shapes |= dict.fromkeys(["token_embd.weight"] + ["output.weight"] * (not tied), (4, columns)) | dict(more)
    keys = {
        "general.file_type": np.uint32(1),
        "general.quantization_version": np.uint32(2),
        "block_count": layers,
        "context_length": 64,
        "embedding_length": columns,
        "feed_forward_length": columns,
        "attention.head_count": heads,
        "attention.head_count_kv": key_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.layer_norm_epsilon": 1e-5,
        "expert_count": experts,
        "expert_used_count": min(experts, 2),
    }
    save_gguf(path, seeded(shapes), architecture, **keys)
    importance = random_importance(shapes)
    save_imatrix(path.with_name("imatrix.gguf"), importance)
    save_legacy_imatrix(path.with_name("imatrix.dat"), importance)
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: save_model(tmp_path_factory.mktemp("model") / "f16.gguf", *sizes) for name, sizes in MODELS.items()}


def comparable(path):
    """The IQ1 to IQ3 types promise ggml's error or less, not its bytes."""
    content = path.read_bytes()  # the gguf package does not know the newest types
    tensors = read_file(FileSource.open(path)).tensors
    return {
        name: (t.type.name, None if re.match("IQ[123]", t.type.name) else content[t.offset : t.offset + t.nbytes])
        for name, t in tensors.items()
    }


def compare(source, out, *flags, type="Q4_K_M"):
    llama.run("llama-quantize", *flags, source, out / "theirs.gguf", type, 1)
    cli.succeed("quantize", "--search", "reference", *flags, source, out / "ours.gguf", type, 1)
    ours, theirs = (sorted(out.glob(f"{side}*")) for side in ("ours", "theirs"))
    assert [path.name.replace("ours", "theirs") for path in ours] == [path.name for path in theirs]
    for our, their in zip(ours, theirs, strict=True):
        assert comparable(our) == comparable(their)
    keys = ggufsmith.open_model(ours[0]).metadata
    common = {key: value for key, value in keys.items() if not key.startswith("quantize.source.")}
    assert common == ggufsmith.open_model(theirs[0]).metadata


def test_every_mix_of_llama_quantize_is_known():
    usage = subprocess.run([needs.llama_cpp("bin/llama-quantize"), "--help"], capture_output=True, text=True).stdout
    listed = re.findall(r"^ +(\d+) +or +(\w+) +: (?!alias)", usage, re.M)
    assert {name: int(id) for id, name in listed} == {mix.name: mix.id for mix in MIXES.values()}


@pytest.mark.filterwarnings("ignore:.*needs an importance matrix")
@pytest.mark.parametrize("imatrix", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_every_mix_chooses_the_same_types(models, model, imatrix):
    source = models[model]
    matrix = source.with_name("imatrix.gguf") if imatrix else None
    for mix in MIXES.values():
        if mix.name == "Q1_0" and model == "awkward rows":  # llama-quantize has no fallback for it, and stops
            continue
        theirs = their_types(source, mix.name, *["--imatrix", matrix] * imatrix)
        assert list(our_types(source, mix.name, imatrix=matrix).items()) == list(theirs.items()), mix


def test_every_flag_of_llama_quantize_is_known():
    usage = subprocess.run([needs.llama_cpp("bin/llama-quantize"), "--help"], capture_output=True, text=True).stdout
    theirs, ours = (
        set(re.findall(r"--[a-z][a-z-]*", text)) for text in (usage, cli.succeed("quantize", "--help").stdout)
    )
    assert "--max-buffer-size" in theirs
    assert theirs <= ours


def names_to_protect():
    """Tensor names made of every string that llama-quantize looks for in one, and near misses."""
    source = needs.llama_cpp("src/src/llama-quant.cpp").read_text()
    parts = re.findall(r'name\.(?:r?find\(|compare\(0, \d+, )"([^"]+)"', source)
    assert len(parts) > 80
    names = {f"{start}{part}" for part in parts for start in ("", "blk.0.", "blk.1.x_")}
    return sorted({name if name.endswith("weight") else f"{name}x.weight" for name in names} - {"weight"})


def test_the_same_tensors_are_protected_in_every_architecture_with_rules_of_its_own(tmp_path):
    source = needs.llama_cpp("src/src/llama-quant.cpp").read_text()
    table = dict(re.findall(r'(LLM_ARCH_\w+), +"(.+?)"', needs.llama_cpp("src/src/llama-arch.cpp").read_text()))
    architectures = sorted({table[constant] for constant in re.findall(r"LLM_ARCH_\w+", source)})
    shapes = dict.fromkeys(names_to_protect(), (2, 256))
    for architecture in architectures:
        path = save_gguf(tmp_path / f"{architecture}.gguf", seeded(shapes), architecture, block_count=2)
        for mix in "Q4_K_M", "MXFP4_MOE":
            ours = our_types(path, mix)
            assert ours == library_types(architecture, 2, {name: shapes[name] for name in ours}, MIXES[mix].id)


def test_integer_tensors_are_copied(out):
    tables = {"blk.0.ffn_gate_tid2eid.weight": np.int32, "blk.1.routes.weight": np.int64, "x.weight": np.int8}
    tensors = {name: np.arange(512).astype(dtype).reshape(2, 256) for name, dtype in tables.items()}
    source = save_gguf(out / "in.gguf", tensors, "deepseek4")
    for flags in ["Q4_K_M"], ["F16"], ["--pure", "--tensor-type", "weight=q8_0", "Q4_0"]:
        cli.succeed("quantize", source, out / "q.gguf", *flags)
        assert stored_tensors(out / "q.gguf") == stored_tensors(source)


def test_only_experts_are_mxfp4(tmp_path, out):
    stacks = {"blk.0.attn_k_b.weight": (4, 2, 256), "blk.0.ffn_up_chexps.weight": (1, 2, 256)}
    compare(save_model(tmp_path / "f16.gguf", "llama", 1, 4, 4, 4, 256, False, stacks), out, type="MXFP4_MOE")
    types = {name: type for name, (type, _) in comparable(out / "ours.gguf").items()}
    assert [types[name] for name in stacks] == ["Q8_0", "MXFP4"]


def test_a_pattern_sets_per_layer_embeddings_apart(tmp_path, out):
    table = {"per_layer_token_embd.weight": (4, 256)}
    source = save_model(tmp_path / "f16.gguf", "llama", 1, 4, 4, 0, 256, False, table)
    compare(source, out, "--token-embedding-type", "q8_0", "--tensor-type", "token_embd=q4_1")


def test_fp8_is_written_and_read(models, out, tmp_path):
    compare(models["dense"], out, "--tensor-type", "ffn=f8_e4m3", type="Q8_0")
    source = (out / "theirs.gguf").rename(tmp_path / "fp8.gguf")
    compare(source, out, type="Q8_0")


@pytest.mark.parametrize("second", ["second.gguf", "second.dat"])
def test_several_matrices_are_merged_as_by_llama_imatrix(models, out, tmp_path, second):
    source = models["8 experts"]
    shapes = {name: tensor.shape for name, tensor in ggufsmith.open_model(source).tensors.items()}
    # Small whole numbers, so that sums do not depend on their order.
    first = {name: np.ceil(means) for name, means in random_importance(shapes).items()}
    other = {name: means[::-1, ::-1] * 8 for name, means in first.items() if "attn_q" not in name}
    first["blk.0.ffn_up_exps.weight"][2] = 0
    del first["blk.1.attn_k.weight"]
    save = save_imatrix if second.endswith(".gguf") else save_legacy_imatrix
    files = save(tmp_path / second, other), save_imatrix(tmp_path / "first.gguf", first, tokens=700)
    llama.run("llama-imatrix", "--in-file", ",".join(map(str, files)), "-o", tmp_path / "both.gguf", "-m", source)
    llama.run("llama-quantize", "--imatrix", tmp_path / "both.gguf", source, out / "theirs.gguf", "Q4_K_M")
    flags = "--search", "reference", "--imatrix", files[0], "--imatrix", files[1]
    assert "warning" not in cli.succeed("quantize", *flags, source, out / "ours.gguf", "Q4_K_M").stderr
    assert comparable(out / "ours.gguf") == comparable(out / "theirs.gguf")
    assert ggufsmith.open_model(out / "ours.gguf").metadata["quantize.imatrix.file"] == f"{second}, first.gguf"


# These spend seconds building llama-quantize's tables, for bytes that are not compared. Their types are, above.
@pytest.mark.parametrize(
    "mix", [*(name for name in MIXES if name not in ("IQ1_S", "IQ1_M", "IQ2_S", "IQ2_XS")), "COPY"]
)
def test_every_mix_gives_the_same_bytes(models, mix, out):
    source = models["shared experts"]
    compare(source, out, "--imatrix", source.with_name("imatrix.gguf"), type=mix)
    if not re.match("IQ[12]|IQ3_X|Q2_K_S", mix):
        compare(source, out, type=mix)


@pytest.mark.parametrize(
    "flags",
    [
        "--pure",
        "--pure --tensor-type attn_q=q8_0",
        "--max-buffer-size 1",
        "--leave-output-tensor",
        "--output-tensor-type q5_1",
        "--token-embedding-type Q2_K",
        "--token-embedding-type bf16 --output-tensor-type f32",
        r"--tensor-type blk\.[0-3]\.attn_v=q2_k --tensor-type ATTN_V=q8_0 --tensor-type \.(1|5)\.ffn_down=iq4_xs",
        "--tensor-type-file types.txt",
        "--prune-layers {last}",
        "--prune-layers 0,5,3 --imatrix imatrix.gguf",
        "--imatrix imatrix.dat",
        "--imatrix imatrix.gguf --include-weights attn_v --include-weights blk.3.",
        "--imatrix imatrix.gguf --exclude-weights ffn",
        "--override-kv general.name=str:a=b:c --override-kv x.n=int:7",
        "--override-kv x.f=float:.5 --override-kv x.b=bool:true",
    ],
)
@pytest.mark.parametrize("model", ["dense", "grouped and tied"])
def test_flags(models, model, flags, out, monkeypatch):
    monkeypatch.chdir(models[model].parent)
    models[model].with_name("types.txt").write_text("attn_k=q5_0 attn_q=f16\nffn_up=q6_k\n")
    compare(models[model], out, *flags.format(last=MODELS[model][1] - 1).split())


def test_experts_in_the_older_imatrix_form(models, out):
    compare(models["8 experts"], out, "--imatrix", models["8 experts"].with_name("imatrix.dat"))


@pytest.mark.parametrize("type", ["q4_k", "15", "Q3_k_l"])
def test_spellings_of_types(models, out, type):
    compare(models["awkward rows"], out, type=type)


def test_requantizing_is_opt_in(models, out, tmp_path):
    source = ggufsmith.quantize_model(models["dense"], tmp_path / "q8.gguf", "Q8_0").path
    assert "--allow-requantize" in cli.refusal("quantize", source, out / "ours.gguf", "Q4_K_M")
    compare(source, out, "--allow-requantize")


@pytest.mark.parametrize("flags", [[], ["--keep-split"]])
@pytest.mark.parametrize("split", [[], ["--no-tensor-first-split"]])
def test_a_split_source(models, out, tmp_path, flags, split):
    llama.run("llama-gguf-split", "--split-max-tensors", 50, *split, models["dense"], tmp_path / "in")
    compare(min(tmp_path.glob("in-*")), out, *flags)


def test_the_gguf_package_decodes_what_we_decode(models, out):
    path = ggufsmith.quantize_model(models["shared experts"], out / "m.gguf", "Q3_K_M").path
    tensors = ggufsmith.open_model(path).tensors
    for theirs in gguf.GGUFReader(path).tensors:
        assert tensors[theirs.name].offset == theirs.data_offset
        assert np.array_equal(tensors[theirs.name].numpy(), gguf.quants.dequantize(theirs.data, theirs.tensor_type))
