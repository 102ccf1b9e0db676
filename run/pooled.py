"""An embedder or a reranker: transformers' model on a GGUF's tensors, then the pooling and the head of llama.cpp."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
import transformers
from torch.nn import functional

from ..convert.families import find_family
from ..convert.family import Family
from ..convert.loading import Loaded
from ..convert.mapping.joined import parted
from ..convert.mapping.reranking import RANK_POOLING
from ..convert.mapping.rules import Pool
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..quant.errors import FormatError, UnsupportedError
from .binding import body_rules
from .network import load
from .shell import is_encoder, transformers_config
from .verify.check import CannotCheckError, one_line
from .verify.source import Source
from .verify.streaming import Piece, StreamedModel
from .verify.weights import Weights

_MEAN, _CLS, _LAST = 1, 2, 3
_BATCH_TOKENS = 4096
_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


def is_pooled(model: Model) -> bool:
    return is_encoder(model) or bool(_setting(model, "pooling_type"))


class PooledNetwork:
    """It runs on the CPU, with one matrix in memory at a time. An encoder that names no pooling takes the mean."""

    def __init__(self, loaded: Loaded) -> None:
        self._model, self._name = loaded.model, loaded.checkpoint.repository.name
        self.is_reranker = _setting(self._model, "pooling_type") == RANK_POOLING
        family = find_family(loaded.checkpoint, "gguf")
        assert isinstance(family, Family)
        is_t5 = self._model.architecture == "t5encoder"
        self._rules = body_rules(family, loaded.checkpoint.config, keeps_class=is_t5)
        auto_class = transformers.AutoModelForTextEncoding if is_t5 else transformers.AutoModel
        try:
            self._body = StreamedModel(_Body.of(loaded.checkpoint), auto_class)
        except CannotCheckError as error:
            raise self._refusal(error) from None
        if hasattr(self._body.module, "pooler"):  # the head is run here, from the file's tensors
            self._body.module.pooler = None

    def outputs(self, tensors: Mapping[str, Tensor], inputs: Sequence[list[int]]) -> Iterator[torch.Tensor]:
        """For each input, its embedding; or, from a reranker, its score as one logit."""
        pool = Pool(parted(tensors))
        self._body.weights = Weights(self._body.module, dict(p for rule in self._rules for p in rule.backward(pool)))
        step = max(1, _BATCH_TOKENS // max(map(len, inputs)))
        for start in range(0, len(inputs), step):
            pooled = torch.stack(list(map(self._pool, self._states(inputs[start : start + step]))))
            outputs = (
                self._score(tensors, pooled) if self.is_reranker else _linear(tensors, pooled, "dense_2", "dense_3")
            )
            if not outputs.isfinite().all():
                cause = "the outputs hold NaN or infinity, so the weights are damaged"
                raise FormatError.of("bad-weight", self._name, cause)
            yield from outputs

    def _states(self, inputs: Sequence[list[int]]) -> list[torch.Tensor]:
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, inputs)), batch_first=True)
        mask = (torch.arange(ids.shape[1]) < torch.tensor(list(map(len, inputs)))[:, None]).long()
        try:
            states = self._body.run(lambda body: body(input_ids=ids, attention_mask=mask).last_hidden_state, _AsRead())
        except CannotCheckError as error:
            raise self._refusal(error) from None
        return [state[: len(tokens)] for state, tokens in zip(states, inputs, strict=True)]

    def _pool(self, states: torch.Tensor) -> torch.Tensor:
        pooling = _setting(self._model, "pooling_type", _MEAN)
        if self.is_reranker:
            pooling = _setting(self._model, "classifier.pooling_type", _CLS if is_encoder(self._model) else _LAST)
        return states[0] if pooling == _CLS else states[-1] if pooling == _LAST else states.mean(0)

    def _score(self, tensors: Mapping[str, Tensor], pooled: torch.Tensor) -> torch.Tensor:
        if "cls.weight" in tensors:
            activation = _ACTIVATIONS[_setting(self._model, "classifier.activation", "tanh")]
            pooled = activation(_linear(tensors, pooled, "cls"))
        if "cls.norm.weight" in tensors:
            scale, epsilon = load(tensors["cls.norm.weight"]), _setting(self._model, "attention.layer_norm_epsilon")
            pooled = functional.layer_norm(pooled, scale.shape, scale, eps=epsilon)
        logits = _linear(tensors, pooled, "cls.output")
        # A causal model is ranked by the probability of its first label.
        return logits[:, :1] if is_encoder(self._model) else logits[:, :1] - logits[:, 1:].logsumexp(1, keepdim=True)

    def _refusal(self, error: CannotCheckError) -> UnsupportedError:
        return UnsupportedError.of("unsupported-model", self._name, f"cannot run this model, as {one_line(error)}")


class _Body(Source):
    """Its config is the one that was read or restored. A GGUF has no folder for transformers to read it from."""

    @cached_property
    def config(self) -> Any:
        return transformers_config(self.checkpoint.repository.name, self.stated)


class _AsRead:
    def of_weight(self, piece: Piece, values: torch.Tensor) -> torch.Tensor:
        return values

    of_input = of_weight


def _setting(model: Model, key: str, default: object = None) -> Any:
    return model.metadata.get(f"{model.architecture}.{key}", default)


def _linear(tensors: Mapping[str, Tensor], values: torch.Tensor, *layers: str) -> torch.Tensor:
    """Through those of the layers that the model has."""
    for layer in layers:
        if (weight := tensors.get(f"{layer}.weight")) is not None:
            bias = load(tensors[f"{layer}.bias"]) if f"{layer}.bias" in tensors else None
            values = functional.linear(values, load(weight).reshape(-1, weight.columns), bias)
    return values
