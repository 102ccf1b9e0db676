"""`quantize --search reference` against llama-quantize itself: every mix, and every flag."""

import re
import subprocess

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith.quant.mixes import MIXES
from support import cli, llama, needs
from support.checkpoints import save_gguf, seeded, stored_tensors
from support.imatrices import random_importance, save_imatrix, save_legacy_imatrix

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


def save_model(path, architecture, layers, heads, key_heads, experts, columns, tied):
    """llama-quantize looks only at names and row lengths, so two rows stand for a matrix."""
    attention = ["attn_qkv"] if architecture == "falcon" else ["attn_q", "attn_k", "attn_v"]
    layer = dict.fromkeys([*attention, "attn_output"], (2, columns)) | {"attn_norm": (columns,)}
    for part in ("ffn_gate", "ffn_up", "ffn_down"):
        layer |= {f"{part}_exps": (experts, 2, columns)} if experts else {part: (2, columns)}
        layer |= {f"{part}_shexp": (2, columns)} if architecture == "qwen2moe" else {}
    layer |= {"ffn_gate_inp": (experts, columns)} if experts else {}
    shapes = {f"blk.{n}.{name}.weight": shape for n in range(layers) for name, shape in layer.items()}
    shapes |= dict.fromkeys(["token_embd.weight"] + ["output.weight"] * (not tied), (4, columns))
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


def comparable(*paths):
    """The code-book types promise ggml's error or less, not its bytes."""
    stored = stored_tensors(*paths)
    return {name: (type, None if re.match("IQ[123]", type) else data) for name, (type, data) in stored.items()}


def compare(source, out, *flags, type="Q4_K_M"):
    llama.run("llama-quantize", *flags, source, out / "theirs.gguf", type, 1)
    cli.succeed("quantize", "--search", "reference", *flags, source, out / "ours.gguf", type, 1)
    ours, theirs = (sorted(out.glob(f"{side}*")) for side in ("ours", "theirs"))
    assert [path.name.replace("ours", "theirs") for path in ours] == [path.name for path in theirs]
    for our, their in zip(ours, theirs, strict=True):
        assert comparable(our) == comparable(their)
    # Ours name the imatrix without its folder.
    paths = {"quantize.imatrix.file": None}
    assert ggufsmith.open_model(ours[0]).metadata | paths == ggufsmith.open_model(theirs[0]).metadata | paths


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
        log = llama.run("llama-quantize", "--dry-run", *["--imatrix", matrix] * imatrix, source, mix.name)
        lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+), size = .*?MiB(?: ->.*\((\w+)\))?$", log, re.M)
        plan = ggufsmith.quantize_model(source, None, mix.name, imatrix=matrix, dry_run=True).outputs[0]
        assert [(t.name, t.type) for t in plan.tensors] == [(n, (new or old).upper()) for n, old, new in lines], mix


# These spend seconds building llama-quantize's tables, for bytes that are not compared. Their types are, above.
@pytest.mark.parametrize("mix", [*(name for name in MIXES if name not in ("IQ1_M", "IQ2_S", "IQ2_XS")), "COPY"])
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
        "--leave-output-tensor",
        "--output-tensor-type q5_1",
        "--token-embedding-type Q2_K",
        "--token-embedding-type bf16 --output-tensor-type f32",
        r"--tensor-type blk\.[0-3]\.attn_v=q2_k --tensor-type ATTN_V=q8_0 --tensor-type \.(1|5)\.ffn_down=iq4_xs",
        "--tensor-type-file types.txt",
        "--prune-layers {last}",
        "--prune-layers {last} --imatrix imatrix.gguf",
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


def test_pruning_inner_layers(models, out):
    """llama-quantize fetches each tensor by its new name, so it really drops the last layers. Only types compare."""
    llama.run("llama-quantize", "--prune-layers", "0,5,3", models["dense"], out / "theirs.gguf", "Q4_K_M")
    cli.succeed("quantize", "--prune-layers", "0,5,3", models["dense"], out / "ours.gguf", "Q4_K_M")
    source, ours, theirs = map(stored_tensors, (models["dense"], out / "ours.gguf", out / "theirs.gguf"))
    assert {name: type for name, (type, _) in ours.items()} == {name: type for name, (type, _) in theirs.items()}
    for new, old in enumerate([1, 2, 4, *range(6, 18)]):
        assert ours[f"blk.{new}.attn_norm.weight"] == source[f"blk.{old}.attn_norm.weight"]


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
