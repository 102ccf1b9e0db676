"""Strings that each follow a 64-bit length. A vocabulary is most of a GGUF header, so these two loops are compiled."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


def unpack(bytes data not None, Py_ssize_t at, Py_ssize_t count, list found not None):
    cdef const char* start = data
    cdef Py_ssize_t size = len(data)
    cdef uint64_t length
    if not 0 <= at <= size:
        raise ValueError(f"{at} is outside {size} bytes")
    while count > 0 and size - at >= 8:
        memcpy(&length, start + at, 8)
        if length > <uint64_t>(size - at - 8):
            break
        found.append(PyUnicode_DecodeUTF8(start + at + 8, length, "surrogateescape"))
        at += 8 + <Py_ssize_t>length
        count -= 1
    return at


def pack(texts):
    cdef list encoded = [text.encode("utf-8", "surrogateescape") for text in texts]
    cdef bytes each
    cdef uint64_t length = 0
    for each in encoded:
        length += 8 + len(each)
    cdef bytes packed = PyBytes_FromStringAndSize(NULL, length)
    cdef char* target = packed
    for each in encoded:
        length = len(each)
        memcpy(target, &length, 8)
        memcpy(target + 8, <const char*>each, length)
        target += 8 + length
    return packed
