"""How a model file differs from another."""

from .analyze.difference import Difference, compare
from .analyze.scanning import scan_of
from .arguments import checked, with_warnings
from .formats.containers import read_model
from .formats.locations import StrPath, open_file
from .quant.threads import Progress


@with_warnings
@checked
def diff_models(a: StrPath, b: StrPath, *, header_only: bool = False, progress: Progress | None = None) -> Difference:
    """Compares metadata, types and values. Errors are relative to `a`. How either is split makes no difference.

    Only the tensors that both have in one shape are read, and with `header_only` none.
    """
    first, second = read_model(open_file(a)), read_model(open_file(b))
    return compare(first, second, None if header_only else scan_of(progress, first, second))
