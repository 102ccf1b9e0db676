"""Hyper-connections: several residual streams, which each block reads and writes with weights that it computes."""

from collections.abc import Iterator

from .rules import Rule, Weight

MIXED_STREAMS = 4
"""llama.cpp mixes streams with each other only where there are this many."""
KEYS = {"hyper_connection.count": "hc_mult", "hyper_connection.epsilon": "hc_eps"}
MIXED_KEYS = KEYS | {"hyper_connection.sinkhorn_iterations": "hc_sinkhorn_iters"}


def _weights(source: str, target: str, outputs: int, inputs: int, scales: int) -> Iterator[Rule]:
    shapes = {"fn": (outputs, inputs), "base": (outputs,), "scale": (scales,)}
    return (Weight(source + part, f"{target}_{part}.weight", shape) for part, shape in shapes.items())


def around_blocks(streams: int, hidden: int, *, mixed: bool) -> Iterator[Rule]:
    """Those of one layer. With `mixed`, they also give a matrix that mixes the streams."""
    outputs, scales = ((2 + streams) * streams, 3) if mixed else (2 * streams, 2)
    for part in ("attn", "ffn"):
        yield from _weights(f"{part}_hc.", f"hc_{part}", outputs, streams * hidden, scales)


def head(streams: int, hidden: int) -> Iterator[Rule]:
    """What joins the streams after the last layer."""
    return _weights("model.hc_head.hc_", "output_hc", streams, streams * hidden, 1)
