"""A program around libllama's tokenizer: one JSON request a line in, one answer a line out.

It runs apart from the tests because llama.cpp aborts on a vocabulary that it dislikes, and it stays running because
llama-tokenize would start once for each text.
"""

import json
import sys
from ctypes import CDLL, CFUNCTYPE, Structure, c_bool, c_char_p, c_int32, c_void_p


def model_params(settings):
    """llama_model_params, which has this many 32-bit settings: 3 in build 9222, and 5 today."""

    class ModelParams(Structure):
        _fields_ = (
            ("device_lists", c_void_p * 2),
            ("settings", c_int32 * settings),
            ("callbacks_and_overrides", c_void_p * 4),
            ("vocab_only", c_bool),
            ("other_switches", c_bool * 7),
        )

    return ModelParams


ModelParams = model_params(int(sys.argv[2]))
SIGNATURES = {
    "llama_model_default_params": (ModelParams,),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_free": (None, c_void_p),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_vocab_is_eog": (c_bool, c_void_p, c_int32),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
}
WARNING = 3  # GGML_LOG_LEVEL_WARN
warnings = []


@CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
def log(level, text, _):
    if level == WARNING:
        warnings.append(text.decode(errors="replace"))


def tokenize(llama, vocab, text):
    data = text.encode()
    ids = (c_int32 * (4 * len(data) + 8))()
    return ids[: llama.llama_tokenize(vocab, data, len(data), ids, len(ids), True, True)]


def answer(llama, path, texts):
    warnings.clear()
    params = llama.llama_model_default_params()
    params.vocab_only = True
    model = llama.llama_model_load_from_file(path.encode(), params)
    if not model:
        return None
    vocab = llama.llama_model_get_vocab(model)
    ends = [index for index in range(llama.llama_vocab_n_tokens(vocab)) if llama.llama_vocab_is_eog(vocab, index)]
    ids = [tokenize(llama, vocab, text) for text in texts]
    llama.llama_model_free(model)
    return {"ids": ids, "ends": ends, "warnings": warnings}


def main(library):
    llama = CDLL(library)
    for name, (result, *arguments) in SIGNATURES.items():
        getattr(llama, name).restype, getattr(llama, name).argtypes = result, arguments
    llama.llama_log_set(log, None)
    for line in sys.stdin:
        print(json.dumps(answer(llama, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
