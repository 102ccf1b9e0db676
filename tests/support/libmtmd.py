"""The part of `libllama_runner` that passes an image, or a sound, through a projector."""

import ctypes
import os
from contextlib import ExitStack
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np

from .structs import changed, struct

TEXT_CHUNK, FLASH_ATTENTION_OFF = 0, 0
CONTEXT = {"use_gpu": False, "n_threads": 1, "warmup": False, "flash_attn_type": FLASH_ATTENTION_OFF}


def bind(library, header):
    params = struct(header, "mtmd_context_params")
    signatures = {
        "context_params_default": (params,),
        "default_marker": (c_void_p,),
        "init_from_file": (c_void_p, c_char_p, c_void_p, params),
        "bitmap_init": (c_void_p, c_uint32, c_uint32, c_char_p),
        "bitmap_init_from_audio": (c_void_p, c_size_t, c_char_p),
        "tokenize": (c_int32, c_void_p, c_void_p, c_void_p, c_void_p, c_size_t),
        "input_chunks_init": (c_void_p,),
        "input_chunks_get": (c_void_p, c_void_p, c_size_t),
        "input_chunk_get_type": (c_int32, c_void_p),
        "encode_chunk": (c_int32, c_void_p, c_void_p),
        "get_output_embd": (POINTER(c_float), c_void_p),
        **dict.fromkeys(("input_chunks_size", "input_chunk_get_n_tokens"), (c_size_t, c_void_p)),
        **dict.fromkeys(("free", "bitmap_free", "input_chunks_free"), (None, c_void_p)),
    }
    mtmd = ctypes.CDLL(library)
    for name, (result, *arguments) in signatures.items():
        function = getattr(mtmd, f"mtmd_{name}")
        function.restype, function.argtypes = result, arguments
    return mtmd


def marker_alone(mtmd, header):
    """A prompt that is just the place of an image. Older builds have no field for its length."""
    marker = mtmd.mtmd_default_marker()
    prompt = struct(header, "mtmd_input_text")(text=marker, parse_special=True)
    prompt.text_len = len(ctypes.string_at(marker))
    return prompt


def as_bitmap(mtmd, image):
    """libmtmd calls a sound a bitmap too. One is given here as a vector of float32 samples."""
    if image.ndim == 1:
        return mtmd.mtmd_bitmap_init_from_audio(len(image), image.tobytes())
    return mtmd.mtmd_bitmap_init(image.shape[1], image.shape[0], image.tobytes())


def embed_image(llama, send, on_log, library, header, model_path, projector_path, image):
    header = Path(header).read_text(encoding="utf-8")
    mtmd = bind(library, header)
    mtmd.mtmd_log_set(on_log, None)
    with ExitStack() as stack:
        if not (model := llama.llama_model_load_from_file(os.fsencode(model_path), llama.llama_model_default_params())):
            raise RuntimeError("the model does not load")
        stack.callback(llama.llama_model_free, model)
        params = changed(mtmd.mtmd_context_params_default(), CONTEXT)
        if not (context := mtmd.mtmd_init_from_file(os.fsencode(projector_path), model, params)):
            raise RuntimeError("the projector does not load")
        stack.callback(mtmd.mtmd_free, context)
        send("loaded", None)

        bitmap = c_void_p(as_bitmap(mtmd, image))
        stack.callback(mtmd.mtmd_bitmap_free, bitmap)
        stack.callback(mtmd.mtmd_input_chunks_free, chunks := mtmd.mtmd_input_chunks_init())
        if mtmd.mtmd_tokenize(context, chunks, ctypes.byref(marker_alone(mtmd, header)), ctypes.byref(bitmap), 1):
            raise RuntimeError("the image is refused")
        embeddings = []
        for index in range(mtmd.mtmd_input_chunks_size(chunks)):
            if mtmd.mtmd_input_chunk_get_type(chunk := mtmd.mtmd_input_chunks_get(chunks, index)) != TEXT_CHUNK:
                if mtmd.mtmd_encode_chunk(context, chunk):
                    raise RuntimeError("the image is not encoded")
                shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), llama.llama_model_n_embd_inp(model)
                embeddings.append(np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(context), shape).copy())
        return [], np.concatenate(embeddings)
