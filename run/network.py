"""Layer streaming: transformers' model on the meta device, whose weights are loaded one layer at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import transformers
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
from .binding import Binding, Part, Placement
from .hollow import HollowLayer, stand_in
from .products import Site
from .request import Request
from .stand_ins import auto_class, causal_config

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
BATCH_TOKENS = 2048
_MPT_ALIBI_BIAS = 8
_ENCODER_NORM = "enc.output_norm.weight"
_UNSTREAMABLE_KEYS = "hidden_size_per_layer_input", "num_kv_shared_layers"

Weights = Mapping[str, Tensor]
Stage = Callable[[torch.Tensor], torch.Tensor]


class _Stop(Exception):
    """Ends a forward pass that has given all that was wanted of it."""


class Network:
    """Hidden states are float32 of shape (chunks, context, width). `weights` are what `bind` returns."""

    def __init__(self, checkpoint: Checkpoint, model: Model, device: str | None) -> None:
        self.device = _device(device)
        self.name = checkpoint.repository.name
        family = find_family(checkpoint, model.format)
        if not isinstance(family, Family) or EMBEDDING not in model.tensors:
            raise self._refusal(f"{family.name} models cannot be run layer by layer")
        if any(".hc_" in name for name in model.tensors):
            raise self._refusal("its layers are joined by hyper-connections")
        if model.metadata.get(f"{model.architecture}.attention.causal") is False or _ENCODER_NORM in model.tensors:
            raise self._refusal("it is not a decoder-only language model")
        # An embedder or a reranker has no output head, and a classifier's head is no part of the language model.
        raw = text_config(checkpoint.config) | {"tie_word_embeddings": HEAD not in model.tensors, "architectures": None}
        self.shell = self._build(with_thinker_lifted(checkpoint.config), tied=HEAD not in model.tensors)
        stacks = [
            (name, module)
            for name, module in self.shell.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == self.shell.config.num_hidden_layers
        ]
        if not stacks or not _is_decoder(self.shell.config):
            raise self._refusal("it is not a decoder-only language model")
        if model.architecture == "dbrx":
            raise self._refusal("transformers keeps all of DBRX's experts in one matrix")
        if model.metadata.get("mpt.attention.max_alibi_bias", _MPT_ALIBI_BIAS) != _MPT_ALIBI_BIAS:
            raise self._refusal("transformers ignores its alibi_bias_max")
        if any(getattr(self.shell.config, key, 0) for key in _UNSTREAMABLE_KEYS):
            raise self._refusal("it has per-layer embeddings, or layers that share keys and values")
        if "shared" in (getattr(self.shell.config, "indexer_types", None) or ()):
            raise self._refusal("its layers share their indexers")
        self._uncalibrated = family.uncalibrated
        self._prefix, self.layers = stacks[0]
        self._slots = dict(self.shell.state_dict(keep_vars=True))
        self._binding = Binding(family.rules(family.config.read(raw)), self._slots, model.tensors)
        self._placements: dict[str, list[Placement]] = {}
        self._arguments: dict[tuple[int, ...], list[tuple[tuple[Any, ...], dict[str, Any]]]] = {}
        self._extras: tuple[None, ...] | None = None
        self._blank = torch.empty(0)
        self.tensors = model.tensors
        self.head_name = HEAD if HEAD in model.tensors else EMBEDDING
        self.weights = self.bind(model.tensors)

    def bind(self, tensors: Mapping[str, Tensor]) -> Weights:
        """GGUF tensors under transformers' names. A tied parameter with no tensor of its own takes its twin's."""
        weights = self._binding.parameters(tensors)
        twins = {id(slot): weights[name] for name, slot in self._slots.items() if name in weights}
        for name, slot in self._slots.items():
            if name not in weights and id(slot) in twins:
                weights[name] = twins[id(slot)]
            if (name in weights or slot.is_meta) and getattr(weights.get(name), "shape", None) != slot.shape:
                raise self._refusal(f"no converted tensor fits transformers' parameter {name!r}")
        return weights

    @contextmanager
    def front(self, weights: Weights) -> Iterator[Stage]:
        """All that comes before the layers, as a function of tokens."""
        with self._filled(self._outside(self.shell.get_output_embeddings()), weights):
            yield lambda tokens: self._calls(tokens, 1)[0][0][0]

    @contextmanager
    def layer(self, index: int, weights: Weights) -> Iterator[Stage]:
        """One layer, as a function of hidden states. It must have been given their shape by `prepare`."""
        with self._filled(self._inside(index), weights):
            yield partial(self._run_checked, index)

    @contextmanager
    def hollow_layer(self, index: int) -> Iterator[HollowLayer]:
        """One layer without its quantizable matrices, by which the caller multiplies. See `layer`."""
        names, prefix = self._matrices(index), f"{self._prefix}.{index}."
        with (
            self._filled([name for name in self._inside(index) if name not in names], self.weights),
            self._holding((name, stand_in(self._slots[name].shape, self.device)) for name in names),
        ):
            sites = {name.removeprefix(prefix): self._sites(name) for name in names}
            probe = partial(self._run, index, self._blank)
            layer = HollowLayer(self.layers[index], sites, partial(self._run_checked, index), probe)
            with self._filled([prefix + name for name in layer.unmultiplied], self.weights):
                yield layer

    def back(self, weights: Weights) -> tuple[Stage, Site]:
        """All that comes after the layers, as a function from (tokens, width) to logits; and its one matrix."""
        # They are passed with each call, so that the heads of two models can be open at once.
        names = filter(weights.__contains__, self._outside(self.shell.get_input_embeddings()))
        filling = {name: load(weights[name]).to(self.device) for name in names}

        def run(hidden: torch.Tensor) -> torch.Tensor:
            unused = {"inputs_embeds": torch.zeros_like(hidden[None]), "use_cache": False}
            with self._replacing_layers(lambda *_, **__: self._as_result(hidden[None])):
                result = torch.func.functional_call(self.shell, filling, kwargs=unused, tie_weights=False)
            return cast(torch.Tensor, result.logits[0])

        head = filling[self._name_of(self.shell.get_output_embeddings()) + "weight"]
        return run, Site(head, (Part(self.head_name, 0, np.arange(len(head))),))

    def prepare(self, batches: Iterable[torch.Tensor]) -> None:
        """Records the masks and positions that the model passes to each layer, for batches of these shapes."""
        with self.front(self.weights) as embed:
            # A first run shows the form of a layer's result, which the stand-ins for layers must have too.
            pair = torch.zeros(1, 2, dtype=torch.long)
            self._arguments[pair.shape] = self._calls(pair, 1)
            self._blank = embed(pair)
            large = [name for name in self._inside(0) if self._slots[name].is_meta and self._slots[name].ndim > 1]
            zero = torch.zeros((), device=self.device)
            with (
                self._filled([name for name in self._inside(0) if name not in large], self.weights),
                self._holding((name, zero.expand(self._slots[name].shape)) for name in large),
            ):
                self._run(0, self._blank)
            for shape, tokens in {tokens.shape: tokens for tokens in (pair, *batches)}.items():
                calls = self._calls(tokens, len(self.layers))
                self._arguments[shape] = [((None, *args[1:]), kwargs) for args, kwargs in calls]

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

    def _run(self, index: int, hidden: torch.Tensor) -> torch.Tensor:
        args, kwargs = self._arguments[hidden.shape[:2]][index]
        result = self.layers[index](hidden, *args[1:], **kwargs)
        output: torch.Tensor = result if isinstance(result, torch.Tensor) else result[0]
        self._extras = None if output is result else (None,) * (len(result) - 1)
        return output

    def _run_checked(self, index: int, hidden: torch.Tensor) -> torch.Tensor:
        if not (output := self._run(index, hidden)).detach().sum().isfinite():
            raise self.not_finite(f"layer {index} gives")
        return output

    def _refusal(self, cause: str) -> UnsupportedError:
        remedy = "convert it without running it"
        return UnsupportedError.of("unsupported-model", self.name, f"cannot run this model, as {cause}", remedy)

    def _build(self, raw: Mapping[str, Any], *, tied: bool) -> Any:
        def emptied(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
            return None if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

        if not isinstance(kind := raw.get("model_type"), str) or kind not in transformers.CONFIG_MAPPING:
            raise self._refusal(f"transformers {transformers.__version__} has no model type {kind!r}")
        settings = {key: value for key, value in raw.items() if key not in ("quantization_config", "auto_map")}
        # transformers saves infinity as {"__float__": "Infinity"}.
        settings = json.loads(
            json.dumps(settings), object_hook=lambda o: float(o["__float__"]) if "__float__" in o else o
        )
        # Unlike the meta device, this leaves real the buffers that follow from the config, such as RoPE's frequencies.
        with nn.modules.module.register_module_parameter_registration_hook(emptied):
            try:
                config = causal_config(transformers.CONFIG_MAPPING[kind].from_dict(settings).get_text_config())
                config.tie_word_embeddings = tied
                # Only eager attention applies the soft cap, and only eager experts show each one's inputs.
                capped = getattr(config, "attn_logit_softcapping", None)
                eager = {"experts_implementation": "eager"} | ({"attn_implementation": "eager"} if capped else {})
                build: Any = auto_class(config).from_config
                shell = build(config, dtype=torch.float32, trust_remote_code=False, **eager)
            except Exception as error:
                raise self._refusal(f"transformers refuses its config ({' '.join(str(error).split()):.200})") from None
        for name, buffer in shell.named_buffers():
            self._put(shell, name, buffer.to(self.device))
        return shell.eval().requires_grad_(False)

    def _inside(self, index: int) -> list[str]:
        return [name for name in self._slots if name.startswith(f"{self._prefix}.{index}.")]

    def _outside(self, unused: nn.Module) -> list[str]:
        skipped = f"{self._prefix}.", self._name_of(unused)
        return [name for name in self._slots if not name.startswith(skipped)]

    def _name_of(self, module: nn.Module) -> str:
        return next(f"{name}." for name, each in self.shell.named_modules() if each is module)

    @staticmethod
    def _put(shell: nn.Module, name: str, value: torch.Tensor) -> None:
        owner, _, attribute = name.rpartition(".")
        setattr(shell.get_submodule(owner), attribute, value)

    def _filled(self, names: Iterable[str], weights: Weights) -> AbstractContextManager[None]:
        return self._holding((name, load(weights[name]).to(self.device)) for name in names if name in weights)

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

    def _calls(self, tokens: torch.Tensor, count: int) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
        """The arguments of the first `count` layers, none of which is run."""
        calls = []

        def record(*args: Any, **kwargs: Any) -> Any:
            calls.append((args or (kwargs.pop("hidden_states"),), kwargs))
            if len(calls) == count:
                raise _Stop
            return self._as_result(calls[-1][0][0])

        with self._replacing_layers(record), suppress(_Stop):
            self.shell(input_ids=tokens.to(self.device), use_cache=False)
        return calls


def open_network(loaded: Loaded, request: Request) -> tuple[Network, torch.Tensor]:
    """The model, ready to run, and the text as (chunks, context) tokens."""
    network = Network(loaded.checkpoint, loaded.model, request.device)
    return network, torch.from_numpy(request.text.tokens(loaded.model))


def load(tensor: Tensor) -> torch.Tensor:
    """As float32, in pieces, so that the stored form is never whole in memory beside it."""
    values = torch.empty(tensor.row_count, tensor.columns)
    for slab in slabs(tensor.row_count, tensor.columns):
        values.numpy()[slab.rows] = tensor.values(*slab)
    return values.reshape(tensor.shape)


def in_batches(tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return torch.split(tokens, max(1, BATCH_TOKENS // tokens.shape[1]))


def _is_decoder(config: Any) -> bool:
    """GPT-NeoX's config says that it is none, and its code ignores that."""
    return bool(getattr(config, "is_decoder", True) or config.model_type == "gpt_neox")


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
