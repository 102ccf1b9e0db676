"""Control vectors, which llama.cpp's programs read beside a model."""

from ..architecture import Architecture, Runtime

RECORDS = (Architecture("controlvector", runtime=Runtime.OTHER, kind="control vector"),)
