"""Compares a model's predictions with its base model's, on the tokens that llama-perplexity scores."""

import math
from collections.abc import Callable

import numpy as np
import torch

from ..architectures.records import hparams_of
from ..architectures.roles import layer_of
from ..convert.mapping.joined import parted
from ..formats.metadata import plain
from ..formats.model import Model
from ..formats.tensors import Shape
from ..quant import codec
from ..quant.errors import FormatError, UnsupportedError, warn
from ..quant.threads import Progress
from .network import HEAD, Network, Weights, in_batches
from .scores import Scores

_SLAB_TOKENS = 256
_NOT_COMPUTED = "block_count", "context_length", "nextn_predict_layers"


def require_same_model(model: Model, base: Model) -> None:
    """The file runs in the base's transformers model, so the two must differ in nothing but their weights' values."""
    name, remedy = model.sources[0].name, "pass the checkpoint or the GGUF that it was made from as --base"
    if model.format != "gguf" or model.architecture != base.architecture:
        raise FormatError.of("wrong-base", name, f"not a {base.architecture} model in GGUF, as the base is", remedy)
    # Some converters store a tied head a second time.
    shapes, base_shapes = _shapes_run(model), _shapes_run(base)
    for key in sorted(base_shapes.keys() | shapes.keys() - {HEAD}):
        own, expected = shapes.get(key, "absent"), base_shapes.get(key, "absent")
        if own != expected:
            cause = f"tensor {key!r} is {own} here and {expected} in the base"
            raise FormatError.of("wrong-base", name, cause, remedy)
    for key, tensor in model.tensors.items():
        if tensor.type.is_quantized and tensor.type not in codec.DECODABLE:
            raise UnsupportedError.of("unsupported-type", name, f"{key!r} is {tensor.type}, which cannot be decoded")
    if differing := _differing_settings(model, base):
        cause = f"it is measured with the base's settings, and its own differ: {', '.join(differing):.300}"
        warn("wrong-base", name, cause, "the figures then say what its weights lost, and not how it runs")


def _differing_settings(model: Model, base: Model) -> list[str]:
    """Numbers and names that both state. Converters differ in which defaults they write out."""
    prefix = f"{model.architecture}."
    shared = {key for key in model.metadata.keys() & base.metadata.keys() if key.startswith(prefix)}

    def differs(own: object, other: object) -> bool:
        if isinstance(own, int | float) and isinstance(other, int | float):
            return not math.isclose(own, other, rel_tol=1e-5)
        return isinstance(own, str) and own != other

    settings = sorted(key for key in shared if key.removeprefix(prefix) not in _NOT_COMPUTED)
    return [key for key in settings if differs(plain(model.metadata[key]), plain(base.metadata[key]))]


def _shapes_run(model: Model) -> dict[str, Shape]:
    """MTP layers are not run, so it does not matter whether they were written."""
    hparams = hparams_of(model)
    return {
        name: tensor.shape
        for name, tensor in parted(model.tensors).items()
        if not (hparams.mtp_layers and hparams.is_mtp(layer_of(name) or 0))
    }


class Predictions:
    """The base's, against which any number of files are scored. The first half of each chunk is only context.

    Logits would take gigabytes, so what is kept of the base's one run is the states that enter its head.
    """

    def __init__(self, network: Network, tokens: torch.Tensor, progress: Progress) -> None:
        self._network, self._tokens, self._progress = network, tokens, progress
        self._first = tokens.shape[1] // 2
        self._base = self._scored_states(network.weights, "Running the base")

    def compare(self, model: Model, label: str) -> Scores:
        network = self._network
        weights = network.bind(model.tensors)
        own = self._scored_states(weights, label)
        following = self._tokens[:, self._first + 1 :].reshape(-1, 1).to(network.device)
        slabs = (values.split(_SLAB_TOKENS) for values in (self._base, own, following))
        scores = []
        (predict_base, _), (predict, _) = network.back(network.weights), network.back(weights)
        for base_hidden, hidden, truth in zip(*slabs, strict=True):
            expected, given = predict_base(base_hidden).log_softmax(-1), predict(hidden).log_softmax(-1)
            divergence = (expected.exp() * (expected - given)).sum(-1)
            nlls = (-logs.gather(1, truth)[:, 0] for logs in (given, expected))
            scores.append(torch.stack([divergence, *nlls, expected.argmax(-1) == given.argmax(-1)]).cpu())
        table = torch.cat(scores, dim=1).double().numpy()
        if not np.isfinite(table).all():
            raise network.not_finite("the logits hold")
        return Scores(*table)

    def _scored_states(self, weights: Weights, label: str) -> torch.Tensor:
        layers = len(self._network.layers)
        states = final_states(self._network, weights, self._tokens, lambda done: self._progress(label, done, layers))
        self._progress(label, layers, layers)
        return states[:, self._first : -1].flatten(0, 1)


def final_states(
    network: Network, weights: Weights, tokens: torch.Tensor, advance: Callable[[int], None]
) -> torch.Tensor:
    batches = in_batches(tokens)
    network.prepare(batches)
    with network.front(weights) as embed:
        states = [embed(batch) for batch in batches]
    for index in range(len(network.layers)):
        advance(index)
        with network.layer(index, weights) as run:
            states = [run(hidden) for hidden in states]
    return torch.cat(states)
