"""A program around libllama's model loader: one JSON request a line in, one answer a line out.

Each request runs in a fork, because llama.cpp aborts on a model that it dislikes.
"""

import json
import os
import sys
from ctypes import CDLL, CFUNCTYPE, Structure, c_bool, c_char_p, c_int32, c_int64, c_uint32, c_void_p


class FileParams(Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


class ModelParams(Structure):
    _fields_ = (("settings", c_void_p * 9), ("switches", c_bool * 5), ("load_mtp", c_bool))


class ContextParams(Structure):
    _fields_ = (
        ("n_ctx", c_uint32),
        ("settings", c_int32 * 20),
        ("callbacks_and_types", c_void_p * 7),
        ("switches", c_bool * 4),
        ("swa_full", c_bool),
        ("samplers_and_other_context", c_void_p * 3),
    )


class Tensor(Structure):
    _fields_ = (("type", c_int32), ("buffer", c_void_p), ("lengths", c_int64 * 4))


OnTensor = CFUNCTYPE(None, c_void_p, c_void_p)
OnLog = CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
OnAbort = CFUNCTYPE(None, c_char_p)
SIGNATURES = {
    "ggml_get_name": (c_char_p, c_void_p),
    "ggml_n_dims": (c_int32, c_void_p),
    "gguf_init_from_file": (c_void_p, c_char_p, FileParams),
    "llama_model_default_params": (ModelParams,),
    "llama_context_default_params": (ContextParams,),
    "llama_model_init_from_user": (c_void_p, c_void_p, OnTensor, c_void_p, ModelParams),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_init_from_model": (c_void_p, c_void_p, ContextParams),
}


def shapes(llama, path):
    """Every tensor, optional or not, that llama.cpp would take with the metadata of this file."""
    found = {}

    def note(tensor, _):
        lengths = Tensor.from_address(tensor).lengths[: llama.ggml_n_dims(tensor)]
        found[llama.ggml_get_name(tensor).decode()] = lengths[::-1]

    params = llama.llama_model_default_params()
    params.load_mtp = True
    metadata = llama.gguf_init_from_file(path.encode(), FileParams(True, None))
    model = llama.llama_model_init_from_user(metadata, OnTensor(note), None, params)
    return found if model else None


def load(llama, path, context=0):
    """Whether the file loads. Given a context, its memory is then allocated as llama.cpp's programs do by default."""
    model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
    if model and context:
        params = llama.llama_context_default_params()
        params.n_ctx, params.swa_full = context, False
        llama.llama_init_from_model(model, params)
    return bool(model)


def record(text):
    print(json.dumps({"log": text.decode(errors="replace")}), flush=True)


def main(library):
    os.environ["GGML_NO_BACKTRACE"] = "1"
    llama = CDLL(library)
    for name, (result, *arguments) in SIGNATURES.items():
        getattr(llama, name).restype, getattr(llama, name).argtypes = result, arguments
    # The log goes out line by line, so that it survives an abort.
    log, on_abort = OnLog(lambda _, text, __: record(text)), OnAbort(record)
    llama.llama_log_set(log, None)
    llama.ggml_set_abort_callback(on_abort)
    llama.ggml_backend_dev_count()  # finds the devices once, for all the forks
    for line in sys.stdin:
        request = json.loads(line)
        if not os.fork():
            try:
                answer = {"shapes": shapes, "load": load}[request.pop("job")](llama, **request)
                print(json.dumps({"answer": answer}), flush=True)
            finally:
                os._exit(0)
        os.wait()
        print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
