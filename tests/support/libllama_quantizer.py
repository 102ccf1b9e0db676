"""A program that asks libllama which types it would give to some F16 tensors: JSON in, JSON out.

It calls the functions of src/llama-ext.h, which have C++ names.
"""

import json
import sys
from ctypes import CDLL, Structure, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p

F16 = 1


class Description(Structure):
    _fields_ = (("architecture", c_char_p), ("sizes", c_uint32 * 8))


class Params(Structure):
    _fields_ = (("numbers", c_int * 4), ("switches", c_bool * 6), ("lists", c_void_p * 4), ("buffer", c_size_t))


class Memory(Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def call(name, result, *arguments):
    function = library[name]
    function.restype = result
    answer = function(*arguments)
    return c_void_p(answer) if result is c_void_p else answer


library = CDLL(sys.argv[1])
architecture, layers, shapes, file_type = json.load(sys.stdin)
description = Description(architecture.encode(), (256, 256, layers, 1, 1, 0, 256, 256))
model = call("_Z31llama_quant_model_from_metadataPK22llama_quant_model_desc", c_void_p, byref(description))
params = call("llama_model_quantize_default_params", Params)
state = call("_Z16llama_quant_initPK11llama_modelPK27llama_model_quantize_params", c_void_p, model, byref(params))

context = call("ggml_init", c_void_p, Memory(1024 * len(shapes), None, True))
tensors, types = (c_void_p * len(shapes))(), (c_int * len(shapes))()
for index, (name, shape) in enumerate(shapes.items()):
    tensor = call("ggml_new_tensor", c_void_p, context, F16, len(shape), (c_int64 * 4)(*reversed(shape)))
    tensors[index] = call("ggml_set_name", c_void_p, tensor, name.encode())
compute = "_Z25llama_quant_compute_typesP19quantize_state_impl11llama_ftypePP11ggml_tensorP9ggml_typem"
call(compute, None, state, file_type, tensors, types, c_size_t(len(shapes)))
names = [call("ggml_type_name", c_char_p, type).decode().upper() for type in types]
json.dump(dict(zip(shapes, names, strict=True)), sys.stdout)
