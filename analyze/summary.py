"""What a model is, from its header alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ..architectures.hparams import HParams
from ..architectures.names import place_of, role_of
from ..architectures.records import hparams_of, kind_of
from ..formats.gguf import keys
from ..formats.gguf.unknown_types import type_name
from ..formats.gguf.values import text_of
from ..formats.metadata import whole_number
from ..formats.model import Model
from ..formats.tensors import Tensor
from ..recipes.mixes import MIXES
from .origin import Origin, origin_of


@dataclass(frozen=True)
class Share:
    """The tensors of one type, or of one role."""

    name: str
    tensors: int
    parameters: int
    nbytes: int
    bits_per_weight: float


@dataclass(frozen=True)
class Experts:
    count: int
    used: int
    length: int
    shared: int
    shared_length: int
    """Of all the shared experts together."""


@dataclass(frozen=True)
class Attention:
    """Each tuple lists the values that occur among the blocks."""

    blocks: int
    heads: tuple[int, ...]
    kv_heads: tuple[int, ...]
    latent: bool
    window: int
    windowed_blocks: int


@dataclass(frozen=True)
class Tokenizer:
    model: str
    pre: str
    tokens: int
    special: dict[str, tuple[int, str | None]]
    """By role: the id, and its text if it is in the vocabulary."""


@dataclass(frozen=True)
class Summary:
    """What a file does not state is empty, zero or None."""

    kind: str
    """One of model, vocabulary, adapter, imatrix, projector and control vector."""
    name: str
    architecture: str
    mix: str
    parameters: int
    active_parameters: int
    bits_per_weight: float
    blocks: int
    recurrent_blocks: int
    width: int
    context: int
    attention: Attention | None
    experts: Experts | None
    tokenizer: Tokenizer | None
    chat_templates: dict[str, str]
    by_type: tuple[Share, ...]
    by_role: tuple[Share, ...]
    origin: Origin = field(default_factory=Origin)


def summarize(model: Model) -> Summary:
    hparams = hparams_of(model)
    whole = share_of("", model.tensors.values())
    by_role = _shares(model.tensors, role_of)
    parameters = {share.name: share.parameters for share in by_role}
    experts = _experts(hparams, has_shared="shared experts" in parameters)
    idle = parameters.get("experts", 0) * max(experts.count - experts.used, 0) // experts.count if experts else 0
    file_type = whole_number(model.metadata, "general.file_type", -1) if model.format == "gguf" else -1
    return Summary(
        kind=kind_of(model),
        name=text_of(model.metadata, "general.name"),
        architecture=hparams.architecture.name,
        mix=next((mix.name for mix in MIXES.values() if mix.id == file_type), ""),
        parameters=whole.parameters,
        active_parameters=whole.parameters - idle,
        bits_per_weight=whole.bits_per_weight,
        blocks=hparams.block_count or len({place[:2] for name in model.tensors if (place := place_of(name))}),
        recurrent_blocks=sum(block.recurs for block in hparams.blocks),
        width=hparams.width,
        context=hparams.number("context_length"),
        attention=_attention(hparams),
        experts=experts,
        tokenizer=_tokenizer(model),
        chat_templates={
            key.removeprefix(keys.TEMPLATE)[1:] or "default": text for key, text in keys.templates(model.metadata)
        },
        by_type=_shares(model.tensors, lambda name: type_name(model.tensors[name])),
        by_role=by_role,
        origin=origin_of(model.metadata),
    )


def share_of(name: str, tensors: Iterable[Tensor]) -> Share:
    sizes = [(tensor.size, tensor.nbytes) for tensor in tensors]
    parameters, nbytes = sum(size for size, _ in sizes), sum(nbytes for _, nbytes in sizes)
    return Share(name, len(sizes), parameters, nbytes, 8 * nbytes / max(parameters, 1))


def _shares(tensors: Mapping[str, Tensor], group_of: Callable[[str], str]) -> tuple[Share, ...]:
    groups = defaultdict(list)
    for name, tensor in tensors.items():
        groups[group_of(name)].append(tensor)
    return tuple(sorted((share_of(*group) for group in groups.items()), key=lambda share: -share.nbytes))


def _attention(hparams: HParams) -> Attention | None:
    if not (blocks := [block for block in hparams.blocks if block.attends]):
        return None
    return Attention(
        blocks=len(blocks),
        heads=tuple(sorted({block.heads for block in blocks})),
        kv_heads=tuple(sorted({block.kv_heads for block in blocks})),
        latent=hparams.is_mla,
        window=max(block.window for block in blocks),
        windowed_blocks=sum(block.window > 0 for block in blocks),
    )


def _experts(hparams: HParams, *, has_shared: bool) -> Experts | None:
    if not hparams.expert_count:
        return None
    shared = (hparams.number("expert_shared_count") or 1, hparams.shared_expert_length) if has_shared else (0, 0)
    return Experts(hparams.expert_count, hparams.experts_used, hparams.expert_length, *shared)


def _tokenizer(model: Model) -> Tokenizer | None:
    if not isinstance(tokens := model.metadata.get(keys.TOKENS), list):
        return None
    ids = {role: whole_number(model.metadata, key, -1) for role, key in keys.TOKEN_IDS.items()}
    special = {role: (id, tokens[id] if id < len(tokens) else None) for role, id in ids.items() if id >= 0}
    return Tokenizer(text_of(model.metadata, keys.MODEL), text_of(model.metadata, keys.PRE), len(tokens), special)
