"""The benchmarks draw the same chart as a release's card."""

from ggufsmith.publish.plot import Point, draw

__all__ = ["Point", "draw"]
