"""The source's model with the file's rounding in it, so that rounding cancels and only faults remain.

A row of the source is replaced by the file's row only where the two differ by no more than rounding. Where a row
stands in the file, a factor on a whole matrix, and everything else that the file says, have no effect on the twin.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn

from ...formats.slabs import slabs
from ...formats.tensors import Tensor
from ...quant.threads import Progress
from ...quant.types import TensorType
from .check import CannotCheckError, one_line
from .matching import Link, Matcher, layer_of, typical_error
from .source import Source
from .streaming import MIN_COLUMNS, Piece, StreamedModel

EDGE = 3
"""llama-debug prints this many values from each end of a row."""
_HALVES = {TensorType.F16: torch.float16, TensorType.BF16: torch.bfloat16}


class Pass(NamedTuple):
    outputs: torch.Tensor
    edges: list[torch.Tensor]
    """For each layer, the ends of its output for each token of the first text."""


class Twin:
    def __init__(self, source: Source, auto_class: Any, tensors: Mapping[str, Tensor], progress: Progress) -> None:
        self.model = StreamedModel(source, auto_class)
        self.matcher = Matcher(tensors)
        self.links: dict[Piece, list[Link]] = {}
        self._depth, self._progress = getattr(source.text_config, "num_hidden_layers", 0), progress

    def run(self, compute: Callable[[Any], torch.Tensor], *, noisy: bool = False) -> Pass:
        """`noisy` adds the rounding that cannot be cancelled, to show how much that changes the outputs."""
        stage, edges = "measuring rounding" if noisy else "running the source", []

        def record(layer: nn.Module, inputs: object, result: Any) -> None:
            hidden = (result if isinstance(result, torch.Tensor) else result[0])[0]
            edges.append(torch.cat([hidden[..., :EDGE], hidden[..., -EDGE:]], -1))
            self._progress(stage, min(len(edges), self._depth), self._depth)

        with ExitStack() as hooks:
            for layer in self._layers():
                hooks.enter_context(layer.register_forward_hook(record))
            try:
                outputs = self.model.run(compute, _Noisy(self) if noisy else _Exact(self))
            except (RuntimeError, TypeError, ValueError, IndexError, KeyError, AttributeError, ImportError) as error:
                raise CannotCheckError(f"transformers cannot run the source ({one_line(error)})") from error
        if not outputs.isfinite().all():
            raise CannotCheckError("the source itself gives NaN or infinity in transformers")
        return Pass(outputs, edges)

    def all_links(self) -> Iterator[tuple[Piece, Link]]:
        return ((piece, link) for piece, links in self.links.items() for link in links)

    def found_shares(self) -> dict[str, float]:
        """For each of the file's matrices, the share of its rows that are rounded rows of the source.

        Experts that no token has reached are not looked for, so a stack is judged by those that were found.
        """
        found: dict[str, dict[int, float]] = {name: {} for name in self.matcher.tensors}
        for _, link in self.all_links():
            experts, share = found[link.matrix.name], float(link.is_rounded.sum()) / link.matrix.shape[0]
            experts[link.matrix.expert] = min(1, experts.get(link.matrix.expert, 0) + share)
        return {name: sum(experts.values()) / max(len(experts), 1) for name, experts in found.items()}

    def _layers(self) -> list[nn.Module]:
        modules = self.model.module.get_decoder().modules()
        return next(
            (list(each) for each in modules if isinstance(each, nn.ModuleList) and len(each) == self._depth), []
        )


class _Exact:
    def __init__(self, twin: Twin) -> None:
        self._twin = twin

    def of_weight(self, piece: Piece, values: torch.Tensor) -> torch.Tensor:
        if piece not in self._twin.links:
            self._twin.links[piece] = (
                self._twin.matcher.match(piece, values) if max(values.shape) >= MIN_COLUMNS else []
            )
        for link in self._twin.links[piece]:
            ours, theirs = values.T if link.transposed else values, link.matrix.decode()
            rows, others = link.source_rows[link.is_rounded].long(), link.file_rows[link.is_rounded]
            for slab in slabs(len(rows), ours.shape[1]):
                ours.index_copy_(0, rows[slab.rows], theirs.index_select(0, others[slab.rows]).div_(link.scale))
        return values

    def of_input(self, piece: Piece, values: torch.Tensor) -> torch.Tensor:
        return values


class _Noisy(_Exact):
    def __init__(self, twin: Twin) -> None:
        super().__init__(twin)
        self._chance = torch.Generator().manual_seed(0)
        self._unfound: dict[int | None, list[TensorType]] = {}
        for name, share in twin.found_shares().items():
            if share < 1:
                self._unfound.setdefault(layer_of(name), []).append(twin.matcher.tensors[name].type)

    def of_weight(self, piece: Piece, values: torch.Tensor) -> torch.Tensor:
        """A row that was not found may be in the file in another form, and gets an error of that size."""
        values = super().of_weight(piece, values)
        links = self._twin.links[piece]
        rows = values.T if links and links[0].transposed else values
        is_exact = torch.ones(len(rows), dtype=torch.bool)
        for link in links:
            is_exact[link.source_rows[link.is_rounded]] = False
        if is_exact.any() and (types := self._unfound.get(layer_of(piece.parameter))):
            exact = rows[is_exact]
            sizes = exact.square().mean(1, keepdim=True).sqrt() * max(map(typical_error, types))
            rows[is_exact] = exact + sizes * torch.randn(exact.shape, generator=self._chance)
        return values

    def of_input(self, piece: Piece, values: torch.Tensor) -> torch.Tensor:
        """ggml rounds what a matrix multiplies: to the matrix's kind of float, or else to 8 bits in blocks."""
        types = [link.matrix.tensor.type for link in self._twin.links[piece]]
        type = max(types or self._unfound.get(layer_of(piece.parameter), [TensorType.F32]), key=typical_error)
        if type in _HALVES:
            return values.to(_HALVES[type]).float()
        block = 256 if type.block_size == 256 else 32
        if not type.is_quantized or values.shape[-1] % block:
            return values
        blocks = values.reshape(*values.shape[:-1], -1, block)
        steps = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
        return (blocks / steps).round_().mul_(steps).flatten(-2)
