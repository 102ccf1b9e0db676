"""Runs llama.cpp's converter on several tiny checkpoints: `python THIS LLAMA_CPP_SOURCE FOLDER...`.

Each is written as `FOLDER/theirs.gguf`. It is a process of its own, since the converter has its own `gguf` package.
"""

import sys
from pathlib import Path


def main(source, *folders):
    sys.dont_write_bytecode = True
    sys.path[:1] = [source, f"{source}/gguf-py"]
    import convert_hf_to_gguf
    import transformers
    from conversion.base import TextModel

    prepare_metadata = TextModel.prepare_metadata

    def with_plain_vocabulary(model, vocab_only):
        """It knows only published vocabularies: by their hashes, and by the special tokens of each family."""
        model.set_vocab, model.get_vocab_base_pre = model._set_vocab_gpt2, lambda _: "gpt-2"
        prepare_metadata(model, vocab_only)

    TextModel.prepare_metadata = with_plain_vocabulary
    # A model's own class of tokenizer would add its usual special tokens, past the tiny vocabulary.
    transformers.AutoTokenizer.from_pretrained = transformers.PreTrainedTokenizerFast.from_pretrained
    for folder in map(Path, folders):
        options = ["--no-mtp"] if "Qwen3_5" in (folder / "config.json").read_text() else []
        sys.argv[1:] = [str(folder), "--outtype", "f32", "--outfile", str(folder / "theirs.gguf"), *options]
        convert_hf_to_gguf.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
