"""Running a RWKV model."""

from pathlib import Path

from .arguments import checked
from .convert.families.rwkv import loading
from .formats.checkpoint import Checkpoint
from .formats.containers import format_of, read_model
from .formats.locations import StrPath
from .formats.sources import FileSource, head
from .run.rwkv.model import RwkvModel, RwkvState

__all__ = ["RwkvModel", "RwkvState", "load_rwkv"]


@checked
def load_rwkv(path: StrPath) -> RwkvModel:
    """Opens RWKV 4 to 7 for evaluation in NumPy: a .pth, a Hugging Face folder or name, a rwkv.cpp file or a GGUF."""
    if Path(path).is_file() and format_of(head(source := FileSource.open(path))):
        return RwkvModel(loading.from_model(read_model(source)))
    return RwkvModel(loading.from_checkpoint(Checkpoint.open(path)))
