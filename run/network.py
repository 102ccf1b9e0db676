"""Layer streaming: transformers' model on the meta device, whose weights are loaded one layer at a time."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from ..convert.families import find_family
from ..convert.family import Family, text_config
from ..convert.loading import Loaded
from ..convert.mapping.wrappers import with_thinker_lifted
from ..formats.checkpoint import Checkpoint
from ..formats.model import Model
from ..formats.slabs import slabs
from ..formats.tensors import Tensor
from ..quant.errors import FormatError, OptionError, UnsupportedError
from .binding import Binding, Part, Placement, body_aliases, body_rules
from .handover import PER_LAYER_INPUT, SHARED_KV, Call, Handover
from .hollow import HollowLayer, replacing_forward, stand_in
from .products import Site
from .request import Request
from .shell import build_shell, is_encoder, refusal
from .stand_ins import join_projections

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
BATCH_TOKENS = 2048
# This table can outweigh the rest of the model, so only the rows that are looked up are read.
_LOOKED_UP = "embed_tokens_per_layer.weight"

Weights = Mapping[str, Tensor]
Stage = Callable[[torch.Tensor], torch.Tensor]


class _Stop(Exception):
    """Ends a forward pass that has given all that was wanted of it."""


class Network:
    """States are float32 of shape (chunks, context, `width`), as `Handover` packs them. `weights` are from `bind`."""

    def __init__(self, checkpoint: Checkpoint, model: Model, device: str | None) -> None:
        self.device = _device(device)
        self.name = checkpoint.repository.name
        family = find_family(checkpoint, model.format)
        if not isinstance(family, Family) or EMBEDDING not in model.tensors:
            raise self._refusal(f"{family.name} models cannot be run layer by layer")
        if family.is_draft:
            raise self._refusal("it runs only beside the model that it drafts for")
        self.is_encoder = is_encoder(model)
        has_head = HEAD in model.tensors and not self.is_encoder
        self.shell = build_shell(self.name, with_thinker_lifted(checkpoint.config), model, tied=not has_head)
        for name, buffer in self.shell.named_buffers():
            self._put(self.shell, name, buffer.to(self.device))
        stacks = [
            (name, module)
            for name, module in self.shell.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == self.shell.config.num_hidden_layers
        ]
        if not stacks:
            raise self._refusal("its layers are not one stack")
        self._uncalibrated = family.uncalibrated
        self._prefix, self.layers = stacks[0]
        joined = join_projections(self._prefix, self.layers, model.tensors)
        self._slots = dict(self.shell.state_dict(keep_vars=True))
        if self.is_encoder:
            rules = body_rules(family, checkpoint.config)
            self._binding = Binding(rules, self._slots, model.tensors, body_aliases(rules, self._slots), joined)
        else:
            # An embedder or a reranker has no output head, and a classifier's head is no part of the language model.
            raw = text_config(checkpoint.config) | {"tie_word_embeddings": not has_head, "architectures": None}
            self._binding = Binding(family.rules(family.config.read(raw)), self._slots, model.tensors, {}, joined)
        self._placements: dict[str, list[Placement]] = {}
        self._arguments: dict[tuple[int, ...], list[dict[str, Any]]] = {}
        self._extras: tuple[None, ...] | None = None
        self._blank = self._used_tokens = torch.empty(0)
        self._by_token: tuple[Weights, list[torch.Tensor]] | None = None
        self.tensors = model.tensors
        self.head_name = HEAD if has_head else EMBEDDING
        self.weights = self.bind(model.tensors)
        with self._holding(self._zeros(self._outside(None))):
            self._handover = Handover(self.layers, self._calls(torch.zeros(1, 2, dtype=torch.long), 1)[0])
        self.width = self._handover.width

    def bind(self, tensors: Mapping[str, Tensor]) -> Weights:
        """GGUF tensors under transformers' names. A tied parameter with no tensor of its own takes its twin's."""
        weights = self._binding.parameters(tensors)
        twins = {id(slot): weights[name] for name, slot in self._slots.items() if name in weights}
        for name, slot in self._slots.items():
            if name not in weights and id(slot) in twins:
                weights[name] = twins[id(slot)]
            if getattr(weights.get(name), "shape", None) != slot.shape:
                raise self._refusal(f"no converted tensor fits transformers' parameter {name!r}")
        return weights

    @contextmanager
    def front(self, weights: Weights) -> Iterator[Stage]:
        """All that comes before the layers, as a function of tokens."""
        with self._filled(self._outside(self.shell.get_output_embeddings()), weights):
            yield lambda tokens: self._handover.pack(self._calls(tokens, 1)[0].hidden, tokens, {})

    @contextmanager
    def layer(self, index: int, weights: Weights) -> Iterator[Stage]:
        """One layer, as a function of hidden states. It must have been given their shape by `prepare`."""
        self._tabulate_per_layer_inputs(weights)
        with self._filled(self._inside(index), weights):
            yield partial(self._run_checked, index)

    @contextmanager
    def hollow_layer(self, index: int) -> Iterator[HollowLayer]:
        """One layer without its quantizable matrices, by which the caller multiplies. See `layer`."""
        names, prefix = self._matrices(index), f"{self._prefix}.{index}."
        self._tabulate_per_layer_inputs(self.weights)
        with (
            self._filled([name for name in self._inside(index) if name not in names], self.weights),
            self._holding((name, stand_in(self._slots[name].shape, self.device)) for name in names),
        ):
            sites = {name.removeprefix(prefix): self._sites(name) for name in names}
            probe = partial(self._run, index, self._blank)
            layer = HollowLayer(self.layers[index], sites, partial(self._run_checked, index), probe)
            with self._filled([prefix + name for name in layer.unmultiplied], self.weights):
                yield layer

    def back(self, weights: Weights) -> tuple[Stage, Site | None]:
        """All that comes after the layers, as a function from (tokens, `width`) to logits; and the head's matrix.

        An encoder gives its final states, and has no head.
        """
        # They are passed with each call, so that the heads of two models can be open at once.
        table = self.shell.get_input_embeddings()
        names = (name for name in self._outside(table) if name in weights and not name.endswith(_LOOKED_UP))
        filling = {name: load(weights[name]).to(self.device) for name in names}

        def run(states: torch.Tensor) -> torch.Tensor:
            unused = {"inputs_embeds": states.new_zeros(1, len(states), table.embedding_dim), "use_cache": False}
            if PER_LAYER_INPUT in self._handover.given:
                width = self.shell.config.hidden_size_per_layer_input
                unused["per_layer_inputs"] = states.new_zeros(1, len(states), len(self.layers), width)
            with self._replacing_layers(lambda *_, **__: self._as_result(self._handover.hidden(states[None]))):
                result = torch.func.functional_call(self.shell, filling, kwargs=unused, tie_weights=False)
            return cast(torch.Tensor, (result.last_hidden_state if self.is_encoder else result.logits)[0])

        if self.is_encoder:
            return run, None
        head = filling[self._name_of(self.shell.get_output_embeddings()) + "weight"]
        return run, Site(head, (Part(self.head_name, 0, np.arange(len(head))),))

    def prepare(self, batches: Sequence[torch.Tensor]) -> None:
        """Records the masks and positions that the model passes to each layer, for batches of these shapes."""
        pair = torch.zeros(1, 2, dtype=torch.long)
        self._used_tokens = torch.cat([tokens.flatten() for tokens in (pair, *batches)]).unique().to(self.device)
        self._by_token = None
        with self.front(self.weights) as embed:
            # A first run shows the form of a layer's result, which the stand-ins for layers must have too.
            (first,), self._blank = self._calls(pair, 1), embed(pair)
            large = [name for name in self._inside(0) if self._slots[name].is_meta and self._slots[name].ndim > 1]
            with (
                self._filled([name for name in self._inside(0) if name not in large], self.weights),
                self._holding(self._zeros(large)),
            ):
                result = self.layers[0](first.hidden, **first.arguments)
            self._extras = None if isinstance(result, torch.Tensor) else (None,) * (len(result) - 1)
            for shape, tokens in {tokens.shape: tokens for tokens in (pair, *batches)}.items():
                unset = dict.fromkeys(self._handover.given)
                self._arguments[shape] = [call.arguments | unset for call in self._calls(tokens, len(self.layers))]

    def sites(self, index: int, *, with_indexers: bool = False) -> list[Site]:
        """The quantizable matrices of a layer that is filled. No gradient reaches those of DeepSeek's indexers."""
        return [site for name in self._matrices(index, with_indexers) for site in self._sites(name)]

    def not_finite(self, where: str) -> FormatError:
        return FormatError.of("bad-weight", self.name, f"{where} NaN or infinity, so the weights are damaged")

    def _matrices(self, index: int, with_indexers: bool = False) -> list[str]:
        """The names of a layer's parameters that are made of quantizable matrices."""
        if self._uncalibrated:
            raise self._refusal(self._uncalibrated)
        names = [name for name in self._inside(index) if with_indexers or ".indexer." not in name]
        self._placements |= {name: self._binding.placements(name) for name in names if name not in self._placements}
        return [name for name in names if self._placements[name]]

    def _sites(self, name: str) -> list[Site]:
        parameter = self.shell.get_parameter(name)
        matrices = parameter.unbind() if parameter.ndim == 3 else [parameter]
        return [
            Site(matrix.T if transposed else matrix, parts, inputs)
            for matrix, (transposed, parts, inputs) in zip(matrices, self._placements[name], strict=True)
        ]

    def _tabulate_per_layer_inputs(self, weights: Weights) -> None:
        """Gemma's depend on the token alone, so they are computed once for each token that the text uses."""
        if PER_LAYER_INPUT not in self._handover.given or (self._by_token and self._by_token[0] is weights):
            return
        with self.front(weights):
            batches = (self._calls(some[:, None], len(self.layers)) for some in self._used_tokens.split(BATCH_TOKENS))
            inputs = [[call.arguments[PER_LAYER_INPUT][:, 0] for call in calls] for calls in batches]
        self._by_token = weights, [torch.cat(own) for own in zip(*inputs, strict=True)]

    def _run(self, index: int, state: torch.Tensor) -> torch.Tensor:
        handover = self._handover
        tokens, shared = handover.tokens(state), handover.shared(state)
        arguments = self._arguments[state.shape[:2]][index] | dict.fromkeys(handover.given, tokens)
        if self._by_token and tokens is not None:
            arguments[PER_LAYER_INPUT] = self._by_token[1][index][torch.searchsorted(self._used_tokens, tokens)]
        if shared:
            arguments[SHARED_KV] = shared
        result = self.layers[index](handover.hidden(state), **arguments)
        return handover.pack(result if isinstance(result, torch.Tensor) else result[0], tokens, shared)

    def _run_checked(self, index: int, hidden: torch.Tensor) -> torch.Tensor:
        if not (output := self._run(index, hidden)).detach().sum().isfinite():
            raise self.not_finite(f"layer {index} gives")
        return output

    def _refusal(self, cause: str) -> UnsupportedError:
        return refusal(self.name, cause)

    def _inside(self, index: int) -> list[str]:
        return [name for name in self._slots if name.startswith(f"{self._prefix}.{index}.")]

    def _outside(self, unused: nn.Module | None) -> list[str]:
        skipped = f"{self._prefix}.", *([self._name_of(unused)] if unused else [])
        return [name for name in self._slots if not name.startswith(skipped)]

    def _name_of(self, module: nn.Module) -> str:
        return next(f"{name}." for name, each in self.shell.named_modules() if each is module)

    @staticmethod
    def _put(shell: nn.Module, name: str, value: torch.Tensor) -> None:
        owner, _, attribute = name.rpartition(".")
        setattr(shell.get_submodule(owner), attribute, value)

    def _loaded(self, name: str, weights: Weights) -> torch.Tensor:
        if self._slots[name].is_floating_point():
            return load(weights[name]).to(self.device)
        return torch.tensor(weights[name].numpy(), dtype=self._slots[name].dtype, device=self.device)

    def _zeros(self, names: Iterable[str]) -> Iterator[tuple[str, torch.Tensor]]:
        """For those that are empty, values that take no memory."""
        slots = ((name, self._slots[name]) for name in names if self._slots[name].is_meta)
        return ((name, slot.new_zeros((), device=self.device).expand(slot.shape)) for name, slot in slots)

    @contextmanager
    def _filled(self, names: Iterable[str], weights: Weights) -> Iterator[None]:
        names = [name for name in names if name in weights]
        tables = [name for name in names if name.endswith(_LOOKED_UP)]
        with ExitStack() as stack:
            loaded = ((name, self._loaded(name, weights)) for name in names if name not in tables)
            stack.enter_context(self._holding(chain(loaded, self._zeros(tables))))
            for name in tables:
                module = self.shell.get_submodule(name.removesuffix(".weight"))
                stack.enter_context(replacing_forward(module, partial(_look_up, module, weights[name])))
            yield

    @contextmanager
    def _holding(self, parameters: Iterable[tuple[str, torch.Tensor]]) -> Iterator[None]:
        with ExitStack() as emptying:
            for name, values in parameters:
                slot = self._slots[name]
                self._put(self.shell, name, nn.Parameter(values, False) if isinstance(slot, nn.Parameter) else values)
                emptying.callback(self._put, self.shell, name, slot)
            yield

    @contextmanager
    def _replacing_layers(self, forward: Callable[..., Any]) -> Iterator[None]:
        with ExitStack() as restoring:
            for layer in self.layers:
                layer.forward = forward
                restoring.callback(partial(delattr, layer, "forward"))
            yield

    def _as_result(self, hidden: torch.Tensor) -> Any:
        return hidden if self._extras is None else (hidden, *self._extras)

    def _calls(self, tokens: torch.Tensor, count: int) -> list[Call]:
        """Of the first `count` layers, none of which is run."""
        calls: list[Call] = []

        def record(*args: Any, **kwargs: Any) -> Any:
            _, first, *others = inspect.signature(type(self.layers[len(calls)]).forward).parameters
            arguments = dict(zip((first, *others), args, strict=False)) | kwargs
            calls.append(Call(arguments.pop(first), arguments))
            if len(calls) == count:
                raise _Stop
            return self._as_result(calls[-1].hidden)

        with self._replacing_layers(record), suppress(_Stop):
            self.shell(input_ids=tokens.to(self.device), use_cache=False)
        return calls


def open_network(loaded: Loaded, request: Request) -> tuple[Network, torch.Tensor]:
    """The model, ready to run, and the text as (chunks, context) tokens."""
    network = Network(loaded.checkpoint, loaded.model, request.device)
    return network, torch.from_numpy(request.text.tokens(loaded.model, closed=network.is_encoder))


def load(tensor: Tensor) -> torch.Tensor:
    """As float32, in pieces, so that the stored form is never whole in memory beside it."""
    values = torch.empty(tensor.row_count, tensor.columns)
    for slab in slabs(tensor.row_count, tensor.columns):
        values.numpy()[slab.rows] = tensor.values(*slab)
    return values.reshape(tensor.shape)


def in_batches(tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return torch.split(tokens, max(1, BATCH_TOKENS // tokens.shape[1]))


def _look_up(embedding: nn.Module, table: Tensor, ids: torch.Tensor) -> torch.Tensor:
    used, places = ids.unique(return_inverse=True)
    rows = torch.from_numpy(np.concatenate([table.values(row, row + 1) for row in used.tolist()])).to(ids.device)
    return rows[places] * getattr(embedding, "embed_scale", 1)


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        cause = f"torch cannot use the device {name!r} here"
        raise OptionError.of("bad-option", "--device", cause, "try cpu, cuda or cuda:1") from None
    return device
