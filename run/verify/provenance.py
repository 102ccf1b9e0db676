"""What the file's tensors are, seen from the source: another model's, misplaced, shifted, scaled or not found."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

import torch

from ...formats.tensors import Tensor
from .matching import Link, allowed_error, layer_of
from .streaming import MIN_COLUMNS, Piece
from .twin import Twin

_MOST_NAMED = 3
# Calibration moves a few matrices far, to make up for the errors of others. A fine-tune moves nearly all.
_MOST_CORRECTED = 0.25


class Provenance:
    """Of a twin that has run, and so has looked for its weights."""

    def __init__(self, twin: Twin, tensors: Mapping[str, Tensor]) -> None:
        self._twin, self._tensors = twin, tensors

    def other_weights(self, *, outputs_differ: bool, calibrated: bool = False) -> str:
        """Why the weights are not the source's. The twin would take a small change for rounding, and hide it."""
        errors = dict(self._errors())
        beyond = [name for name, error in errors.items() if error > allowed_error(self._tensors[name].type)]
        counts, totals = (Counter(self._tensors[name].type for name in names) for names in (beyond, errors))
        share = _MOST_CORRECTED if calibrated else 0
        if any(count > share * totals[type] for type, count in counts.items()):
            worst = max(beyond, key=lambda name: errors[name] / allowed_error(self._tensors[name].type))
            type = self._tensors[worst].type
            return (
                f"{len(beyond)} of {len(errors)} matrices are further from the source's than rounding takes them: "
                f"{worst} by {errors[worst]:.1%}, where {type} explains {allowed_error(type):.1%}"
            )
        if 2 * len(unknown := [name for name, origin in self._norms.items() if not origin]) > len(self._norms):
            return f"{len(unknown)} of {len(self._norms)} norms, such as {unknown[0]}, are none of the source's"
        # With Falcon-H1's multipliers folded in, a sound matrix resembles none.
        if outputs_differ and 2 * len(self._unfound) > len(self._matrices):
            return f"{len(self._unfound)} of {len(self._matrices)} matrices are none of the source's"
        return ""

    def causes(self) -> list[str]:
        """What may explain wrong outputs. A sound file can show these too, so they fail nothing."""
        unknown = [*self._unfound, *(name for name, origin in self._norms.items() if not origin)]
        found = [*self._misplaced()][:_MOST_NAMED] + [*self._shifted_norms()][:_MOST_NAMED]
        scales = {link.matrix.name: link.scale for _, link in self._twin.all_links() if link.is_rounded.all()}
        found += [f"{name} is {scale:.3g} times the source's" for name, scale in scales.items() if scale != 1][:1]
        if unknown and not found:
            more = f" and {len(unknown) - _MOST_NAMED} more" if len(unknown) > _MOST_NAMED else ""
            found.append(f"the source has nothing like {', '.join(unknown[:_MOST_NAMED])}{more}")
        absent = [piece.parameter for piece, links in self._twin.links.items() if self._is_absent(piece, links)]
        if absent and not found:
            found.append(f"the file has nothing like the source's {absent[0]}")
        return found

    def query_order(self) -> str:
        """Architectures differ in whether RoPE turns neighbouring values, or the two halves of a head."""
        links = [link for _, link in self._twin.all_links() if ".attn_q." in link.matrix.name]
        if not links:
            return ""
        is_kept = all(bool((link.file_rows.diff() == 1).all()) for link in links)
        return "the rows of attn_q are " + ("in the source's order" if is_kept else "permuted")

    def _is_absent(self, piece: Piece, links: list[Link]) -> bool:
        is_matrix = min(self._twin.model.shapes[piece.parameter]) >= MIN_COLUMNS
        return is_matrix and not any(link.is_rounded.any() for link in links)

    def _errors(self) -> Iterator[tuple[str, float]]:
        """Of each tensor that mostly resembles the source, after any scales that a converter has folded into rows."""
        links = [link for _, link in self._twin.all_links() if link.is_most and link.matrix.name in self._tensors]
        # A matrix that is one parameter, rounded, may also resemble another.
        placed = {link.matrix for link in links if link.is_rounded.all()}
        products: dict[str, torch.Tensor] = {}
        for link in links:
            if link.matrix not in placed or link.is_rounded.any():
                products[link.matrix.name] = link.products + products.get(link.matrix.name, 0)
        for name, (_, _, theirs, along) in products.items():
            yield name, float((1 - along / theirs).nan_to_num().clamp(min=0).sqrt())

    @cached_property
    def _matrices(self) -> list[str]:
        return [n for n, t in self._tensors.items() if n in self._twin.matcher.tensors and t.columns >= MIN_COLUMNS]

    @cached_property
    def _unfound(self) -> list[str]:
        resembling = {link.matrix.name for _, link in self._twin.all_links()}
        return [name for name in self._matrices if name not in resembling]

    @cached_property
    def _norms(self) -> dict[str, tuple[str, int] | None]:
        """For each of the file's norms, the source's parameter with the same values, and what was added to them."""
        model, known = self._twin.model, {}
        vectors = {name: model.weights.read(name) for name, shape in model.shapes.items() if len(shape) == 1}
        for shift in (-1, 1, 0):
            for name, values in vectors.items():
                for form in (values, values.half().float(), values.bfloat16().float()):
                    known[_fingerprint(form + shift)] = name, shift
        norms = {name: each for name, each in self._tensors.items() if "norm" in name and len(each.shape) == 1}
        return {name: known.get(_fingerprint(torch.tensor(each.numpy()))) for name, each in norms.items()}

    def _misplaced(self) -> Iterator[str]:
        """Tensors that come from another layer, or from another parameter than their like in most layers do."""
        links = [(piece, link) for piece, link in self._twin.all_links() if link.is_rounded.any()]
        pairs = {(link.matrix.name, piece.parameter): None for piece, link in links}
        varied = {
            name: origin[0] for name, origin in self._norms.items() if origin and self._tensors[name].numpy().std()
        }
        pairs |= dict.fromkeys(varied.items())
        kinds = Counter((_kind(name), _kind(parameter)) for name, parameter in pairs)
        for name, parameter in pairs:
            commonest = max(count for (kind, _), count in kinds.items() if kind == _kind(name))
            is_elsewhere = "blk." in name and layer_of(name) != layer_of(parameter)
            if is_elsewhere or 2 * kinds[_kind(name), _kind(parameter)] <= commonest:
                yield f"{name} holds the source's {parameter}"

    def _shifted_norms(self) -> Iterator[str]:
        """llama.cpp multiplies by a norm's weight, so it needs 1 + weight where transformers adds that itself."""
        for name, origin in self._norms.items():
            if origin and name.endswith(".weight") and (excess := origin[1] - self._adds_one(origin[0])):
                yield f"{name} is too {'large' if excess > 0 else 'small'} by {abs(excess)}"

    def _adds_one(self, parameter: str) -> bool:
        owner = self._twin.model.module.get_submodule(parameter.rpartition(".")[0])
        zeros = {name: torch.zeros(slot.shape) for name, slot in owner.named_parameters()}
        ramp = torch.arange(float(self._twin.model.shapes[parameter][0]))[None]
        try:
            return bool(torch.func.functional_call(owner, zeros, (ramp,)).any())
        except (TypeError, RuntimeError, AttributeError):  # a gated norm, which takes two inputs
            return False


def _fingerprint(values: torch.Tensor) -> int:
    """Whatever their order."""
    return hash((values.sort().values + 0.0).numpy().tobytes())


def _kind(name: str) -> str:
    return re.sub(r"\.\d+\.", ".N.", name)
