"""One module for each command, named after it. Each defines `command`, a thin call of a public function."""

# For `ggufsmith --help`, which would else import them all.
SUMMARIES = {
    "check": "Check that model files are sound and will load.",
    "convert": "Convert and quantize a checkpoint in one pass.",
    "diff": "Compare two files' metadata, types and tensor values.",
    "edit": "Change the metadata of a GGUF file, and none of its tensors.",
    "eval": "Measure KL divergence and perplexity against the base model.",
    "export": "Turn a GGUF back into a folder that transformers loads.",
    "families": "List the model families that `convert` takes.",
    "imatrix": "Compute an importance matrix (imatrix).",
    "info": "Show the version, the instruction set and the threads in use.",
    "inspect": "Show what model files are, and what they hold.",
    "merge": "Join the shards of a GGUF model into one file.",
    "quantize": "Quantize a GGUF, rwkv.cpp or whisper.cpp file.",
    "release": "Make a ladder of types, with a model card of their losses.",
    "split": "Split a GGUF file into shards.",
    "verify": "Check that a GGUF file, in llama.cpp, behaves like its source.",
}
