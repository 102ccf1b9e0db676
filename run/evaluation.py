"""Compares a model's predictions with its base model's, on the tokens that llama-perplexity scores."""

from collections.abc import Callable

import numpy as np
import torch

from ..architectures.records import hparams_of
from ..architectures.roles import layer_of
from ..formats.model import Model
from ..quant.errors import FormatError
from ..quant.threads import Progress
from .network import HEAD, Network, Weights, in_batches
from .scores import Scores

_SLAB_TOKENS = 256


def require_same_model(model: Model, base: Model) -> None:
    """The file runs in the base's transformers model, so the two must differ in nothing but their weights' values."""
    name, remedy = model.sources[0].name, "pass the checkpoint that it was made from as --base"
    if model.format != "gguf" or model.architecture != base.architecture:
        raise FormatError.of("wrong-base", name, f"not a {base.architecture} model in GGUF, as the base is", remedy)
    # Some converters store a tied head a second time.
    for key in sorted(_tensors_run(base) | _tensors_run(model) - {HEAD}):
        own, expected = (getattr(each.tensors.get(key), "shape", "absent") for each in (model, base))
        if own != expected:
            cause = f"tensor {key!r} is {own} here and {expected} in the base"
            raise FormatError.of("wrong-base", name, cause, remedy)


def _tensors_run(model: Model) -> set[str]:
    """MTP layers are not, so it does not matter whether they were written."""
    hparams = hparams_of(model)
    return {name for name in model.tensors if not (hparams.mtp_layers and hparams.is_mtp(layer_of(name) or 0))}


def compare(network: Network, weights: Weights, tokens: torch.Tensor, progress: Progress) -> Scores:
    """The first half of each chunk is only context."""
    first, layers = tokens.shape[1] // 2, len(network.layers)
    total = 2 * layers + 2
    base = final_states(network, network.weights, tokens, lambda done: progress("Evaluating", done, total))
    own = final_states(network, weights, tokens, lambda done: progress("Evaluating", layers + done, total))
    following = tokens[:, first + 1 :].reshape(-1, 1).to(network.device)
    slabs = (values.split(_SLAB_TOKENS) for values in (*(h[:, first:-1].flatten(0, 1) for h in (base, own)), following))
    scores = []
    (predict_base, _), (predict, _) = network.back(network.weights), network.back(weights)
    for base_hidden, hidden, truth in zip(*slabs, strict=True):
        expected, given = predict_base(base_hidden).log_softmax(-1), predict(hidden).log_softmax(-1)
        divergence = (expected.exp() * (expected - given)).sum(-1)
        nlls = (-logs.gather(1, truth)[:, 0] for logs in (given, expected))
        scores.append(torch.stack([divergence, *nlls, expected.argmax(-1) == given.argmax(-1)]).cpu())
    progress("Evaluating", total, total)
    table = torch.cat(scores, dim=1).double().numpy()
    if not np.isfinite(table).all():
        raise network.not_finite("the logits hold")
    return Scores(*table)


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
