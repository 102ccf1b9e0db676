"""llama.cpp's structs of parameters, for ctypes."""

import ctypes
import re
from ctypes import c_bool, c_float, c_int32, c_size_t, c_void_p


def struct(header, name):
    """A struct as this build's header declares it, since builds add and move fields."""
    body = re.sub("//.*", "", re.search(rf"struct {name} {{(.*?)}};", header, re.DOTALL)[1])

    def kind(declared):
        if "*" in declared or declared.endswith(("callback", "_dev_t")):
            return c_void_p
        if declared.startswith("enum") or declared.endswith("int32_t"):
            return c_int32
        return {"bool": c_bool, "int": c_int32, "float": c_float, "size_t": c_size_t}[declared]

    fields = [(field, kind(declared.strip())) for declared, field in re.findall(r"([^;]+)\b(\w+);", body)]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def changed(params, changes):
    for name, value in changes.items():
        getattr(params, name)  # ctypes would let an unknown field be set
        setattr(params, name, value)
    return params
