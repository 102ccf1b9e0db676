"""`quantize` on projector (mmproj) files, judged by llama-mtmd-cli and llama-quantize."""

import struct
import subprocess

import numpy as np
import pytest

import ggufsmith
from ggufsmith.architectures import projectors
from ggufsmith.quant.types import TensorType
from ggufsmith.recipes.mixes import MIXES
from support import llama, needs
from support.checkpoints import save_gguf, save_llama, seeded, stored_tensors
from support.quantizing import our_types, their_types

PROJECTION = "mm.input_projection.weight"


def save_gemma3_projector(path):
    vectors = {"v.patch_embd.bias": (256,), "v.post_ln.weight": (256,), "mm.soft_emb_norm.weight": (256,)}
    vectors |= {"v.patch_embd.weight": (256, 3, 4, 4), "v.position_embd.weight": (64, 256)}
    matrices = {PROJECTION: (256, 256)}
    for layer in "v.blk.0", "v.blk.1":
        vectors |= {f"{layer}.{norm}.weight": (256,) for norm in ("ln1", "ln2")}
        matrices |= {f"{layer}.attn_{part}.weight": (256, 256) for part in ("q", "k", "v", "out")}
        matrices |= {f"{layer}.ffn_up.weight": (272, 256), f"{layer}.ffn_down.weight": (256, 272)}
    sizes = {"embedding_length": 256, "feed_forward_length": 272, "block_count": 2, "attention.head_count": 4}
    sizes |= {"projection_dim": 256, "image_size": 32, "patch_size": 4, "attention.layer_norm_epsilon": 1e-6}
    keys = {f"vision.{key}": value for key, value in sizes.items()}
    keys |= {"clip.projector_type": "gemma3", "general.type": "mmproj", "general.file_type": np.uint32(1)}
    keys |= {"clip.vision.image_mean": [0.5] * 3, "clip.vision.image_std": [0.5] * 3}
    plain = save_gguf(path.with_name("plain.gguf"), seeded(vectors, np.float32) | seeded(matrices), "clip", **keys)
    switches = {"clip.has_vision_encoder": True, "clip.use_gelu": True}
    return ggufsmith.quantize_model(plain, path, "COPY", override_kv=switches).path


@pytest.fixture(scope="module")
def projector(tmp_path_factory):
    return save_gemma3_projector(tmp_path_factory.mktemp("projector") / "mmproj.gguf")


@pytest.fixture(scope="module")
def describes_an_image(tmp_path_factory):
    """Whether llama-mtmd-cli gets through an image with a projector."""
    folder = tmp_path_factory.mktemp("vision")
    model = ggufsmith.convert_model(save_llama(folder / "text"), folder, "F16").path
    pixels = np.random.default_rng(0).bytes(3 * 32 * 32)
    header = struct.pack("<2s4I2i2H6I", b"BM", 54 + len(pixels), 0, 54, 40, 32, 32, 1, 24, *[0] * 6)
    (image := folder / "noise.bmp").write_bytes(header + pixels)

    def run(projector, *, older=False):
        words = "-m", model, "--mmproj", projector, "--image", image, "-p", "What?", "--chat-template", "gemma"
        command = needs.llama_cpp("bin/llama-mtmd-cli", older=older), *words, "-n", 2, "-t", 1, "-c", 256
        done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL, cwd=folder)
        return done.returncode == 0

    return run


@pytest.mark.parametrize("older", [False, True], ids=["current", "older"])
def test_a_quantized_gemma3_projector_runs(projector, describes_an_image, out, older):
    path = ggufsmith.quantize_model(projector, out / "q.gguf", "Q4_K_M").path
    assert stored_tensors(path)["v.blk.0.attn_q.weight"][0] == "Q4_K"
    assert describes_an_image(path, older=older)


def test_the_projector_that_llama_quantize_breaks_is_recognised_and_mended(projector, describes_an_image, out):
    llama.run("llama-quantize", projector, broken := out / "theirs.gguf", "Q8_0")
    assert not describes_an_image(broken)
    tensors = ggufsmith.open_model(broken).tensors
    found = [name for name, t in tensors.items() if projectors.unusable(name, t.shape, TensorType[t.type], {"gemma3"})]
    assert found == [PROJECTION]
    assert describes_an_image(ggufsmith.quantize_model(broken, out / "q.gguf", "Q8_0", allow_requantize=True).path)


def test_every_mix_chooses_the_same_types_but_for_the_transposed_matrix(projector):
    # llama-quantize has no fallback for Q1_0, and aborts in the mixes that ask for a number of attention heads.
    for mix in [name for name in MIXES if not name.startswith(("Q1_0", "Q2_K", "IQ"))] + ["IQ3_M"]:
        assert our_types(projector, mix) == their_types(projector, mix) | {PROJECTION: "F16"}, mix


# For each way in which a graph of tools/mtmd uses a weight: a kind that does so, the weight's name, and its shape.
FLOATS_ONLY = [
    ("hunyuanvl", "mm.0.weight", (4, 4, 32, 32)),
    ("gemma3nv", "v.blk.2.0.attn.query.proj.weight", (8, 32, 1, 1)),
    ("deepseekocr", "v.sam.blk.2.attn.pos_h.weight", (127, 64)),
    ("vibevoice_asr", "a.cnx.0.blk.0.dw.weight", (32, 7)),
    ("qwen3tts_gen", "a.gen.enc.quant.rest.codebook.weight", (3, 8, 256)),
    ("moshi", "a.codec.vq.first.codebook.weight", (8, 256)),
    ("yue2_gen", "a.gen.nar.time.0.weight", (8, 256)),
    ("chatterbox", "a.gen.code.out_embd.weight", (8, 256)),
    ("chatterbox_spkenc", "a.cenc.spkr_enc.weight", (8, 256)),
    ("kokoro", "a.gen.bert_enc.weight", (8, 256)),
    ("tiny_voca", "a.gen.tok_embd.weight", (8, 256)),
]
QUANTIZABLE = [
    ("gemma4v", PROJECTION, (8, 256)),
    ("dots3note_v", "v.blk.0.ffn_up_exps.weight", (3, 8, 256)),
    ("qwen3tts_gen", "a.gen.code.out_embd.weight", (8, 256)),
    ("moshi_gen", "a.gen.code.blk.0.attn_q.weight", (3, 8, 256)),
    ("fish_s2_spkenc", "a.codec.vq.first.codebook.weight", (8, 256)),
]


@pytest.mark.parametrize(("kind", "name", "shape"), FLOATS_ONLY + QUANTIZABLE)
def test_only_what_a_graph_multiplies_by_or_looks_up_is_quantized(tmp_path, kind, name, shape):
    assert f'"{kind}"' in needs.llama_cpp("src/tools/mtmd/mtmd-impl.h").read_text()
    keys = {"clip.vision.projector_type": "mlp", "clip.gen.audio.projector_type": kind}
    source = save_gguf(tmp_path / "in.gguf", seeded({name: shape}, np.float32), "clip", **keys)
    kept = (kind, name, shape) in FLOATS_ONLY
    assert our_types(source, "Q8_0") == {name: "F32" if kept else "Q8_0"}
    assert projectors.unusable(name, shape, TensorType.Q8_0, {kind}) is kept
