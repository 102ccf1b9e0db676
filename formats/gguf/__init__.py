"""The GGUF container, versions 2 and 3, little-endian."""

from .reader import read_file
from .shards import read
from .spec import MAGIC
from .writer import layout

__all__ = ["MAGIC", "layout", "read", "read_file"]
