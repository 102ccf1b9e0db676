"""Finds the first layer at which llama.cpp departs from the source, from what llama-debug prints."""

import re
import subprocess

import torch

from .logits import LogitsProbe
from .probe import FLOOR, MARGIN
from .process import running
from .runtime import Runtime
from .twin import EDGE, Pass

_LEAST_TOKENS = 16
_ATTEMPTS = 4  # llama-debug may exit before its log has been written out
_PRINTED_ERROR = 1e-4
_LAYER = re.compile(r" l_out-(\d+) = [^\n]* = \{\d+, (\d+),(.*?)sum = ", re.DOTALL)
_ROW = re.compile(r"^ *\[ *(\S.*\S) *\],$", re.MULTILINE)


def first_diverging_layer(runtime: Runtime, probe: LogitsProbe, length: int, exact: Pass, noisy: Pass) -> int | None:
    """None without llama-debug, or if it shows none. It prints the first and last few tokens of `length`."""
    ids = probe.ids[: max(length, _LEAST_TOKENS)]
    for number, count, block in _printed_layers(runtime, probe, ids):
        rows = [[float(cell) for cell in row.split(",") if "..." not in cell] for row in _ROW.findall(block)]
        # The last layer is computed for the last token only. Any other count means that the text was split otherwise.
        if (layer := int(number)) >= len(exact.edges) or int(count) not in (1, len(ids)):
            break
        tokens = [*range(EDGE), *range(len(ids) - EDGE, len(ids))][-len(rows) :]
        ours, rounded, theirs = exact.edges[layer][tokens], noisy.edges[layer][tokens], torch.tensor(rows)
        if ours.shape != theirs.shape:
            break
        sizes = ours.norm(dim=1)
        error, noise = (((each - ours).norm(dim=1) / sizes).mean() for each in (theirs, rounded))
        if not error <= FLOOR + MARGIN * noise + (_PRINTED_ERROR / sizes).mean():
            return layer
    return None


def _printed_layers(runtime: Runtime, probe: LogitsProbe, ids: list[int]) -> list[tuple[str, str, str]]:
    """Of each layer: its number, how many tokens it had, and the printed values."""
    # It takes only text, to which it adds BOS itself.
    text = probe.source.tokenizer.decode(ids, skip_special_tokens=True)
    sizes = "--batch-size", probe.context, "--ubatch-size", probe.context
    options = [*runtime.options(probe.context), *sizes, "--tensor-filter", "l_out-", "--no-escape", "--prompt", text]
    program, printed = runtime.find("llama-debug"), ""
    for _ in range(_ATTEMPTS if program else 0):
        try:
            with running([program, *options]) as child:
                status, printed = child.process.wait(runtime.patience), child.output()
        except (OSError, subprocess.TimeoutExpired):
            break
        if status or "Token ids" in printed:
            break
    return _LAYER.findall(printed)
