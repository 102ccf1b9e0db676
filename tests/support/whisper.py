"""Small Whisper checkpoints with seeded weights, and whisper.cpp's programs as judges."""

import subprocess

from . import needs
from .tokenizers import write_json

ENGLISH_SIZE = 51_864


def run(program, *arguments):
    """Runs a program of whisper.cpp, which must succeed."""
    command = [needs.whisper_cpp(f"bin/{program}"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def save(folder, *, width=256, vocabulary=ENGLISH_SIZE + 1, bands=80):
    """One layer in each stack, and a short context for each, so that whisper.cpp runs it at once."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    stack = {"layers": 1, "attention_heads": 2, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        **{f"{name}_{key}": value for name in ("encoder", "decoder") for key, value in stack.items()},
        d_model=width,
        vocab_size=vocabulary,
        num_mel_bins=bands,
        max_source_positions=32,
        max_target_positions=16,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=name.endswith("norm.weight"), std=0.1)
    model.half().save_pretrained(folder)
    end = 50_256 + (vocabulary > ENGLISH_SIZE)
    # The first is a lone space, which whisper.cpp looks up.
    write_json(folder / "vocab.json", {f"Ġ{index or ''}": index for index in range(end)} | {"<|endoftext|>": end})
    return folder
