"""A program that runs models in libllama. It reads pickled requests, and writes pickled log lines and answers.

It is a process of its own because two builds cannot share one, and llama.cpp aborts on a model that it dislikes.
"""

import ctypes
import os
import pickle
import sys
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int8, c_int32, c_void_p
from functools import partial
from pathlib import Path

import numpy as np

from .exact_products import ExactProducts
from .libmtmd import embed_image
from .structs import changed, struct

F32, FLASH_ATTENTION_OFF, NO_POOLING, RANK_POOLING, MTP_CONTEXT = 0, 0, 0, 4, 1
# An F32 cache adds no error of its own.
CONTEXT = {"n_ctx": 256, "n_batch": 256, "n_ubatch": 256, "n_threads": 1, "n_threads_batch": 1, "swa_full": False}
CONTEXT |= {"type_k": F32, "type_v": F32, "flash_attn_type": FLASH_ATTENTION_OFF}
ONE_BY_ONE = 3
"""The last tokens go in singly, as in generation, which tries the cache and other kernels than a prompt does."""

OnLog = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)


class Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", c_int32),
        *((name, c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    )


def bind(library, header):
    model_params, context_params = (struct(header, f"llama_{name}_params") for name in ("model", "context"))
    signatures = {
        "model_default_params": (model_params,),
        "context_default_params": (context_params,),
        "model_load_from_file": (c_void_p, c_char_p, model_params),
        "init_from_model": (c_void_p, c_void_p, context_params),
        "tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
        **dict.fromkeys(("encode", "decode"), (c_int32, c_void_p, Batch)),
        "model_has_encoder": (c_bool, c_void_p),
        **dict.fromkeys(("model_get_vocab", "get_memory"), (c_void_p, c_void_p)),
        **dict.fromkeys(("model_free", "free"), (None, c_void_p)),
        **dict.fromkeys(("vocab_n_tokens", "pooling_type"), (c_int32, c_void_p)),
        **dict.fromkeys(("model_n_embd_inp", "model_n_embd_out", "model_n_cls_out"), (c_int32, c_void_p)),
        **dict.fromkeys(
            ("get_logits_ith", "get_embeddings_ith", "get_embeddings_seq"), (POINTER(c_float), c_void_p, c_int32)
        ),
    }
    llama = ctypes.CDLL(library)
    for name, (result, *arguments) in signatures.items():
        function = getattr(llama, f"llama_{name}")
        function.restype, function.argtypes = result, arguments
    return llama


def tokenize(llama, vocabulary, text):
    data = text.encode()
    ids = (c_int32 * (len(data) + 8))()
    return ids[: llama.llama_tokenize(vocabulary, data, len(data), ids, len(ids), True, True)]


def decode(llama, context, tokens, states=None, *, function="llama_decode", start=None):
    """Appends tokens to the context's one sequence, and asks for the output of each."""
    ids, wanted = (c_int32 * len(tokens))(*tokens), (c_int8 * len(tokens))(*[1] * len(tokens))
    batch = Batch(len(tokens), token=ctypes.addressof(ids), logits=ctypes.addressof(wanted))
    if states is not None:
        batch.embd = states.ctypes.data
    if start is not None:
        positions = np.arange(start, start + len(tokens), dtype=np.int32)
        batch.pos = positions.ctypes.data
    if status := getattr(llama, function)(context, batch):
        raise RuntimeError(f"{function} returned {status}")


def rows(read, context, count, width):
    return np.array([np.ctypeslib.as_array(read(context, index), (width,)) for index in range(count)])


def evaluate(llama, send, path, prompt, embeddings, exact_products, mtp_states):
    is_draft = mtp_states is not None
    model_settings = {"use_extra_bufts": not exact_products} | ({"load_mtp": True} if is_draft else {})
    settings = CONTEXT | {"embeddings": embeddings, "ctx_type": MTP_CONTEXT * is_draft}
    with ExitStack() as stack:
        params = changed(llama.llama_model_default_params(), model_settings)
        if not (model := llama.llama_model_load_from_file(os.fsencode(path), params)):
            raise RuntimeError("the model does not load")
        stack.callback(llama.llama_model_free, model)
        send("loaded", None)
        if exact_products:
            products = ExactProducts(llama)
            settings["cb_eval"] = products.callback
            stack.callback(send, "product errors", products.errors)
        if not (context := llama.llama_init_from_model(model, changed(llama.llama_context_default_params(), settings))):
            raise RuntimeError("the model gets no context")
        stack.callback(llama.llama_free, context)

        vocabulary = llama.llama_model_get_vocab(model)
        tokens = tokenize(llama, vocabulary, prompt) if isinstance(prompt, str) else list(prompt)
        if embeddings:
            decode(llama, context, tokens)
            pooling = llama.llama_pooling_type(context)
            width = (llama.llama_model_n_cls_out if pooling == RANK_POOLING else llama.llama_model_n_embd_out)(model)
            if pooling == NO_POOLING:
                return tokens, rows(llama.llama_get_embeddings_ith, context, len(tokens), width)
            return tokens, rows(llama.llama_get_embeddings_seq, context, 1, width)
        if llama.llama_model_has_encoder(model):
            decode(llama, context, tokens, function="llama_encode")
        logits = []
        singles = range(len(tokens) if exact_products else max(1, len(tokens) - ONE_BY_ONE), len(tokens))
        for part in np.split(np.arange(len(tokens)), singles):
            decode(llama, context, [tokens[index] for index in part], mtp_states[part] if is_draft else None)
            logits.append(rows(llama.llama_get_logits_ith, context, len(part), llama.llama_vocab_n_tokens(vocabulary)))
        return tokens, np.concatenate(logits)


def evaluate_placed(llama, path, embeddings, columns):
    count = len(embeddings)
    positions = np.array([[0] * count, *np.divmod(range(count), columns), [0] * count], np.int32)
    wanted = np.ones(count, np.int8)
    batch = Batch(count, embd=embeddings.ctypes.data, pos=positions.ctypes.data, logits=wanted.ctypes.data)
    with ExitStack() as stack:
        model = llama.llama_model_load_from_file(os.fsencode(path), llama.llama_model_default_params())
        stack.callback(llama.llama_model_free, model)
        context = llama.llama_init_from_model(model, changed(llama.llama_context_default_params(), CONTEXT))
        stack.callback(llama.llama_free, context)
        if status := llama.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        return [], rows(llama.llama_get_logits_ith, context, count, width)


def evaluate_draft(llama, send, path, target, tokens, state):
    with ExitStack() as stack:

        def load(file):
            if not (model := llama.llama_model_load_from_file(os.fsencode(file), llama.llama_model_default_params())):
                raise RuntimeError("the model does not load")
            stack.callback(llama.llama_model_free, model)
            return model

        def context_of(model, **settings):
            params = changed(llama.llama_context_default_params(), CONTEXT | settings)
            stack.callback(llama.llama_free, context := llama.llama_init_from_model(model, params))
            return context

        drafter, verifier = load(path), load(target)
        send("loaded", None)
        other = context_of(verifier)
        context = context_of(drafter, ctx_other=other, ctx_type=MTP_CONTEXT)
        decode(llama, other, tokens[:-1])
        decode(llama, context, tokens[-1:], state, start=len(tokens) - 1)
        width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(drafter))
        return tokens, rows(llama.llama_get_logits_ith, context, 1, width)


def main(library, header):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(kind, content):
        pickle.dump((kind, content), answers)
        answers.flush()

    llama = bind(library, Path(header).read_text(encoding="utf-8"))
    on_log = OnLog(lambda level, text, _: send("log", (level, text.decode(errors="replace"))))
    llama.llama_log_set(on_log, None)
    llama.llama_backend_init()
    jobs = {"text": partial(evaluate, llama, send), "image": partial(embed_image, llama, send, on_log)}
    jobs["placed"] = partial(evaluate_placed, llama)
    jobs["draft"] = partial(evaluate_draft, llama, send)
    while sys.stdin.buffer.peek():
        job, *arguments = pickle.load(sys.stdin.buffer)
        try:
            send("answer", jobs[job](*arguments))
        except RuntimeError as error:
            send("failure", str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
