"""For each reader: sound files to start from, and what a user would go on to do with them."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file

import ggufsmith
from ggufsmith.convert.families.rwkv import vocabulary as rwkv_vocabulary
from ggufsmith.convert.family import TokenizerChoice
from ggufsmith.convert.vocabulary import read_vocabulary
from ggufsmith.formats import gguf, imatrix, whisper_cpp
from ggufsmith.formats.checkpoint import Checkpoint
from ggufsmith.formats.model import Entry
from ggufsmith.formats.sources import FileSource
from ggufsmith.quant.types import TensorType
from support import cli, imatrices, needs, rwkv, tokenizers
from support.checkpoints import llama_weights, save_llama
from support.memory import save_zeros

SMALL = {"hidden_size": 32, "intermediate_size": 32}


class Target(NamedTuple):
    save: Callable[[Path], object]
    """Fills a folder. Any of its files may then be damaged."""
    use: Callable[[Path, Path], bool]
    """Given that folder, and another for outputs. Tells whether the files were accepted."""


def command(*words):
    result = cli.invoke(*words)
    assert result.exit_code in (0, 1) and "out of memory" not in result.stderr, result.output
    assert result.exit_code == 0 or words[0] == "check" or result.stderr.count("error: ") >= 1
    assert result.output.replace("\n", "").isprintable()
    return result.exit_code == 0


def save_small_llama(folder):
    zeros = {name: np.zeros_like(weight) for name, weight in llama_weights(**SMALL).items()}
    rope = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 128}
    save_llama(folder, zeros, **SMALL, rope_scaling=rope, rope_theta=1e4, rms_norm_eps=1e-5, eos_token_id=[2])
    tokenizers.update_json(folder / "tokenizer_config.json", chat_template=tokenizers.CHAT_TEMPLATE)
    return folder


def save_checkpoint(folder):
    weights = (save_small_llama(folder) / "model.safetensors").rename(folder / "model-1.safetensors")
    places = dict.fromkeys(llama_weights(**SMALL), weights.name)
    tokenizers.write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    tokenizers.write_json(folder / "generation_config.json", {"eos_token_id": [1, 2], "temperature": 0.7, "top_k": 5})


def save_gguf(folder, **options):
    ggufsmith.convert_model(save_small_llama(folder.parent / "source"), folder / "model.gguf", "Q8_0", **options)


def save_rwkv(version, format, folder):
    source = save_zeros(folder.parent / "rwkv.safetensors", rwkv.shapes(version, hidden=64, layers=2))
    ggufsmith.convert_model(source, folder, "Q8_0", format=format)


def save_whisper(folder):
    metadata = dict(zip(whisper_cpp.SIZE_KEYS, (4, 2, 32, 2, 1, 2, 32, 2, 1, 1), strict=True))
    metadata |= {whisper_cpp.FILTERS: np.zeros(whisper_cpp.FREQUENCY_BINS), whisper_cpp.TOKENS: ["a", " ", "bc"]}
    shapes = whisper_cpp.shapes(metadata)
    types = {name: whisper_cpp.required_type(name, shape, TensorType.F16) for name, shape in shapes.items()}
    entries = [Entry(name, type, shapes[name], type.nbytes(int(np.prod(shapes[name])))) for name, type in types.items()]
    laid = whisper_cpp.layout(metadata, entries)
    data = bytearray(laid.size)
    for offset, header in laid.headers.items():
        data[offset : offset + len(header)] = header
    (folder / "model.bin").write_bytes(data)


def use_model(folder, out):
    path = min(folder.iterdir())
    command("check", path)
    if not command("inspect", path, "--json"):
        return False
    command("inspect", path, "--stats", "--metadata", "--html", out / "page.html")
    command("inspect", path, "--context", 1000)
    command("quantize", "--allow-requantize", path, out / "quantized", "Q4_0", 1)
    command("edit", path, "-o", out / "edited", "--set", "general.name=a")
    for written in filter(Path.exists, [out / "quantized", out / "edited"]):
        assert command("diff", path, written), "what was written cannot be read"
        written.unlink()
    return True


def use_rwkv(folder, out):
    (path,) = folder.iterdir()
    command("convert", path, "--dry-run")
    with np.errstate(all="ignore"):
        ggufsmith.load_rwkv(path).forward([0, 0])
    return use_model(folder, out)


def save_safetensors(folder):
    shapes = {"f4": (2, 3), "f2": (), "i8": (0, 2), "u1": (5,)}
    save_file({dtype: np.zeros(shape, dtype) for dtype, shape in shapes.items()}, folder / "model.safetensors")


def save_pytorch(folder, **options):
    torch = needs.module("torch")
    cube = torch.zeros(2, 3, 4)
    tensors = torch.nn.Linear(2, 2).state_dict() | {"permuted": cube.permute(2, 0, 1), "part": cube[1, :, ::2]}
    tensors |= {"parameter": torch.nn.Parameter(cube.bfloat16()), "codes": cube.to(torch.uint8)}
    torch.save({"model": tensors, "epoch": 3, "seen": {1, 2}}, folder / "model.pth", **options)


def use_weights(folder, _):
    for tensor in Checkpoint.open(folder).tensors.values():
        if tensor.size:
            assert tensor.rows(0, tensor.row_count).nbytes == tensor.nbytes
    return True


def save_imatrix(save, folder):
    save(folder / "imatrix", imatrices.random_importance({"blk.0.ffn_up.weight": (2, 4), "blk.0.a.weight": (2, 2, 4)}))


def use_imatrix(folder, _):
    with np.errstate(all="ignore"):
        for entry in imatrix.read(FileSource.open(folder / "imatrix")).entries.values():
            assert entry.numpy().shape == entry.shape
    return True


def save_vocab_and_merges(folder):
    model = json.loads(tokenizers.save_bpe(folder, tokenizer_class="GPT2Tokenizer").to_str())["model"]
    (folder / "tokenizer.json").unlink()
    tokenizers.write_json(folder / "vocab.json", model["vocab"])
    tokenizers.write_json(folder / "added_tokens.json", {"<extra>": 320})
    tokenizers.write_json(folder / "special_tokens_map.json", {"pad_token": {"content": "<extra>"}})
    (folder / "merges.txt").write_text("\n".join(map(" ".join, model["merges"])), encoding="utf-8")


def save_word_list(folder):
    ids = tokenizers.save_wordpiece(folder).get_vocab()
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(sorted(ids, key=ids.get)), encoding="utf-8")


def use_tokenizer(folder, _):
    return bool(gguf.layout(read_vocabulary(folder, size=330, config={}), []))


def save_world_vocabulary(folder):
    tokens = ["a", "'", "\n\n", "\\", "é", b"\xff", "\U0010ffff"]
    lines = (f"{n} {t!r} {len(t.encode() if isinstance(t, str) else t)}\n" for n, t in enumerate(tokens, 1))
    (folder / "vocab.txt").write_text("".join(lines), encoding="utf-8")


def use_world_vocabulary(folder, _):
    return bool(gguf.layout(rwkv_vocabulary.read(TokenizerChoice(folder), folder, 10, {}), []))


def accepts(target, folder, out):
    try:
        return target.use(folder, out)
    except ggufsmith.GGUFSmithError as error:
        assert error.notice.code not in ("other", "internal"), error
    except FileNotFoundError:
        pass  # A file that another one names may be missing, which the command line also reports in one line.
    return False


TARGETS = {
    "gguf": Target(save_gguf, use_model),
    "gguf shards": Target(partial(save_gguf, split_max_size=25_000), use_model),
    "rwkv 6 gguf": Target(partial(save_rwkv, "6", "gguf"), use_rwkv),
    "rwkv.cpp 5": Target(partial(save_rwkv, "5.1", "rwkv.cpp"), use_rwkv),
    "rwkv.cpp 7": Target(partial(save_rwkv, "7", "rwkv.cpp"), use_rwkv),
    "whisper.cpp": Target(save_whisper, use_model),
    "safetensors": Target(save_safetensors, use_weights),
    "pytorch": Target(save_pytorch, use_weights),
    "older pytorch": Target(partial(save_pytorch, _use_new_zipfile_serialization=False), use_weights),
    "imatrix": Target(partial(save_imatrix, imatrices.save_imatrix), use_imatrix),
    "older imatrix": Target(partial(save_imatrix, imatrices.save_legacy_imatrix), use_imatrix),
    "checkpoint": Target(save_checkpoint, lambda folder, _: command("convert", folder, "--dry-run")),
    "byte-level tokenizer": Target(partial(tokenizers.save_bpe, add_bos=True), use_tokenizer),
    "character tokenizer": Target(tokenizers.save_sentencepiece, use_tokenizer),
    "unigram tokenizer": Target(tokenizers.save_unigram, use_tokenizer),
    "wordpiece tokenizer": Target(tokenizers.save_wordpiece, use_tokenizer),
    "sentencepiece model": Target(tokenizers.save_sentencepiece_model, use_tokenizer),
    "vocab and merges": Target(save_vocab_and_merges, use_tokenizer),
    "word list": Target(save_word_list, use_tokenizer),
    "world vocabulary": Target(save_world_vocabulary, use_world_vocabulary),
}
