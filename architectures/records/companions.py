"""Files that llama.cpp's programs read beside a model. `projectors` says what each type of projector needs."""

from ..architecture import Architecture, Runtime

RECORDS = (
    Architecture("clip", kind="projector"),
    Architecture("controlvector", runtime=Runtime.OTHER, kind="control vector"),
)
