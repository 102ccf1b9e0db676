"""A program that stands in for llama-server, which never runs a model's encoder before its decoder.

It answers the few requests of the checks from the user's libllama. It is run as a script, with the standard library
alone, and relies on no more of llama.h's parameter structs than their first field, since the rest differs by build.
"""

import argparse
import ctypes
import heapq
import json
import math
import os
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_void_p
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from typing import Any


class _ModelParams(ctypes.Structure):
    _fields_ = (("devices", c_void_p), ("rest", c_void_p * 127))


class _ContextParams(ctypes.Structure):
    _fields_ = (("n_ctx", c_int32), ("rest", c_void_p * 127))


class _Batch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), ("arrays", c_void_p * 6))


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "model_default_params": (_ModelParams,),
    "context_default_params": (_ContextParams,),
    "model_load_from_file": (c_void_p, c_char_p, _ModelParams),
    "init_from_model": (c_void_p, c_void_p, _ContextParams),
    "set_n_threads": (None, c_void_p, c_int32, c_int32),
    "tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "batch_get_one": (_Batch, c_void_p, c_int32),
    "memory_clear": (None, c_void_p, c_bool),
    "vocab_is_eog": (c_bool, c_void_p, c_int32),
    "get_logits_ith": (POINTER(c_float), c_void_p, c_int32),
    **dict.fromkeys(("encode", "decode"), (c_int32, c_void_p, _Batch)),
    **dict.fromkeys(("model_get_vocab", "get_memory"), (c_void_p, c_void_p)),
    **dict.fromkeys(("vocab_n_tokens", "vocab_bos", "model_decoder_start_token"), (c_int32, c_void_p)),
}


class EncoderDecoder:
    def __init__(self, library: Path, model: str, context: int, threads: int) -> None:
        self._llama = llama = ctypes.CDLL(str(library))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(llama, f"llama_{name}")
            function.restype, function.argtypes = result, arguments
        # A release has its CPU backends as libraries of their own. Only Windows keeps ggml's symbols from libllama's.
        ggml = ctypes.CDLL(str(library.with_name("ggml.dll"))) if library.suffix == ".dll" else llama
        ggml.ggml_backend_load_all_from_path(os.fsencode(library.parent))
        ggml.ggml_backend_load_all()
        llama.llama_backend_init()
        self._no_devices = c_void_p()
        model_params, context_params = llama.llama_model_default_params(), llama.llama_context_default_params()
        model_params.devices, context_params.n_ctx = ctypes.addressof(self._no_devices), context
        loaded = llama.llama_model_load_from_file(os.fsencode(model), model_params)
        self._context = loaded and llama.llama_init_from_model(loaded, context_params)
        if not self._context:
            raise SystemExit("failed to load the model")
        llama.llama_set_n_threads(self._context, threads, threads)
        self._vocabulary = llama.llama_model_get_vocab(loaded)
        start = llama.llama_model_decoder_start_token(loaded)
        self._start = start if start >= 0 else llama.llama_vocab_bos(self._vocabulary)
        self._prompt: list[int] = []
        self._decoded: list[int] = []

    def tokenize(self, content: str, add_special: bool, parse_special: bool) -> object:
        text = content.encode()
        ids = (c_int32 * (4 * len(text) + 8))()
        count = self._llama.llama_tokenize(self._vocabulary, text, len(text), ids, len(ids), add_special, parse_special)
        return {"tokens": ids[:count]}

    def completion(self, prompt: list[int], logit_bias: list[list[int]], **options: Any) -> object:
        """`answer` is what the decoder has said so far. The token that `logit_bias` forces comes next."""
        said = [self._start, *options.get("answer", ())]
        if prompt != self._prompt or said[: min(len(self._decoded), len(said) - 1)] != self._decoded:
            self._llama.llama_memory_clear(self._llama.llama_get_memory(self._context), True)
            self._run(self._llama.llama_encode, prompt)
            self._prompt, self._decoded = prompt, []
        self._run(self._llama.llama_decode, said[len(self._decoded) :])
        self._decoded = said
        ends = self._llama.llama_vocab_is_eog(self._vocabulary, logit_bias[0][0])
        top = self._likeliest(options.get("n_probs", 0))
        return {"stop_type": "eos" if ends else "limit", "completion_probabilities": [{"top_logprobs": top}]}

    def _run(self, function: Any, ids: list[int]) -> None:
        tokens = (c_int32 * len(ids))(*ids)
        if status := function(self._context, self._llama.llama_batch_get_one(tokens, len(ids))):
            raise SystemExit(f"{function.__name__} failed with status {status}")

    def _likeliest(self, count: int) -> list[object]:
        size = self._llama.llama_vocab_n_tokens(self._vocabulary)
        logits = self._llama.llama_get_logits_ith(self._context, -1)[:size]
        if not all(map(math.isfinite, logits)):
            return []
        most = max(logits)
        total = most + math.log(sum(math.exp(logit - most) for logit in logits))
        top = heapq.nlargest(count, range(size), key=logits.__getitem__)
        return [{"id": index, "logprob": logits[index] - total} for index in top]


def serve(model: EncoderDecoder, host: str, port: int, key: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._answer(HTTPStatus.OK, {})

        def do_POST(self) -> None:
            action: Any = {"/tokenize": model.tokenize, "/completion": model.completion}.get(self.path)
            if not action or self.headers["Authorization"] != f"Bearer {key}":
                return self._answer(HTTPStatus.NOT_FOUND, {})
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            return self._answer(HTTPStatus.OK, action(**request))

        def _answer(self, status: HTTPStatus, body: object) -> None:
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    TCPServer((host, port), Handler).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for option, kind in {"library": Path, "model": str, "ctx-size": int, "threads": int, "host": str}.items():
        parser.add_argument(f"--{option}", type=kind)
    parser.add_argument("--port", type=int)
    given, _ = parser.parse_known_args()
    served = EncoderDecoder(given.library, given.model, given.ctx_size, given.threads)
    serve(served, given.host, given.port, os.environ["LLAMA_API_KEY"])
