"""An importance for the output head that needs no text: the final norm says how large each of its inputs is.

A few channels can carry most of that input. In GPT-2 three carry 95%, and an error in them outweighs all others.
"""

import numpy as np

from ..formats.model import Model
from ..formats.tensors import FLOATS, Tensor, constant

# The peak over the median: 228 in GPT-2. At Granite's 8, the gain is too small to be worth a larger plain error.
_LOPSIDED = 50


def head_importance(model: Model) -> dict[str, Tensor]:
    """Empty unless the model has such a norm, and a few of its channels stand far above the rest."""
    name = "output.weight" if "output.weight" in model.tensors else "token_embd.weight"
    head, *norm = map(model.tensors.get, (name, "output_norm.weight", "output_norm.bias"))
    parts = [part for part in norm if head and part and part.shape == (head.columns,) and part.type in FLOATS]
    if model.format != "gguf" or not (parts and parts[0].size):
        return {}
    # The mean squares of the norm's outputs, if its normalised inputs were all alike.
    squares = np.square([part.values(0, 1) for part in parts], dtype=np.float64).sum(axis=0)
    middle = [(squares.size - 1) // 2, squares.size // 2]
    typical = np.sort(squares[0])[middle].mean()  # np.median would import numpy.ma
    if not _LOPSIDED * typical < squares.max() < np.inf:
        return {}
    # No channel counts for nothing: the inputs are not all alike, and a tied head is also the embedding.
    return {name: constant((squares + typical) / squares.max())}
