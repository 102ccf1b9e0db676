"""Asks transformers which config keys a model reads, and what it computes when one of them changes."""

import copy
import inspect
import re
from unittest import mock

from . import needs

# A config's constructor takes some keys before they become attributes.
_TAKEN = re.compile(r"""kwargs\.(?:pop|get|setdefault)\(\s*"(\w+)\"""")
_ROPE = re.compile(r"""rope_param\w*(?:\[\w+\])?(?:\[|\.get\()"(\w+)\"""")
# These say how to load or call a model. Any other value only makes that fail.
_PLUMBING = {"architectures", "auto_map", "dtype", "quantization_config", "return_dict", "text_config"}
_PLUMBING |= {"mtp_layer_types", "vision_feature_select_strategy", "bos_token_id", "eos_token_id"}
# For keys that a config lacks, whose type is unknown.
_GUESSES = (3, False)
_OTHER_WORDS = {"full_attention": "sliding_attention", "default": "linear", "relu": "gelu"}


def outputs(auto_class, config, weights):
    """Of the model that a config.json describes, with these weights."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    built = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    with needs.module("transformers.initialization").no_init_weights():
        model = auto_class.from_config(built, dtype=torch.float32, attn_implementation="eager").eval()
    model.load_state_dict(weights, assign=True)
    inputs = {"input_ids": torch.arange(10, 22)[None]}
    if built.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    if built.model_type == "whisper":
        shape = (1, built.num_mel_bins, 2 * built.max_source_positions)
        features = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        inputs = {"decoder_input_ids": inputs["input_ids"], "input_features": features}
    with torch.no_grad():
        output = model(**inputs, return_dict=True)
    return output["logits" if "logits" in output else "last_hidden_state"].numpy()


def keys_read(model, config, run):
    """The paths to every key that the model's code, or the code that all models share, looks up during `run`."""
    transformers = needs.module("transformers")
    base, looked_up = transformers.PreTrainedConfig, set()
    original = base.__getattribute__

    def recording(self, name):
        looked_up.add((type(self), name))
        return original(self, name)

    with mock.patch.object(base, "__getattribute__", recording):
        run()
    text = model.config.get_text_config(decoder=True)
    owners = {type(text): ("text_config",) if "text_config" in config else (), type(model.config): ()}
    paths = set()
    for owner, place in owners.items():
        names = {name for kind, name in looked_up if kind is owner and _is_setting(owner, name)}
        names |= {*_TAKEN.findall(inspect.getsource(inspect.getmodule(owner))), *owner.attribute_map}
        paths |= {(*place, name) for name in names - _PLUMBING - owner.sub_configs.keys()}
    code = (inspect.getmodule(type(model)), needs.module("transformers.modeling_rope_utils"))
    nested = {name for module in code for name in _ROPE.findall(inspect.getsource(module))}
    place = (*owners[type(text)], "rope_parameters")
    if rope := value_at(config, place):
        sections = [(*place, kind) for kind, section in rope.items() if isinstance(section, dict)] or [place]
        paths |= {(*section, name) for section in sections for name in nested}
    return sorted(paths)


def _is_setting(owner, name):
    """Not a method, nor one of the class's own constants."""
    is_field = name in owner.__dataclass_fields__ and "ClassVar" not in str(owner.__dataclass_fields__[name].type)
    return not name.startswith("_") and (is_field or not hasattr(owner, name))


def value_at(config, path):
    for name in path:
        config = (config or {}).get(name)
    return config


def changed(config, changes):
    """A copy of the config, with the value at each path replaced."""
    config = copy.deepcopy(config)
    for path, value in changes:
        value_at(config, path[:-1])[path[-1]] = value
    return config


def culprits(changes, is_same):
    """The changes that alter the output by themselves. Building a model is slow, so they are tried many at a time."""
    try:
        if is_same(changes):
            return []
    except Exception:  # no model has that config and these weights
        if len(changes) == 1:
            return []
    if len(changes) == 1:
        return changes
    return culprits(changes[: len(changes) // 2], is_same) + culprits(changes[len(changes) // 2 :], is_same)


def other_values(value):
    match value:
        case None:
            return _GUESSES
        case bool():
            return [not value]
        case int():
            return [value // 2 or value + 1]
        case float():
            return [value / 2 or 0.5]
        case str():
            return [_OTHER_WORDS.get(value, "relu")]
        case [first, *rest]:
            return [[other, *rest] for other in other_values(first)]
    return []
