"""No key that changes what a model computes goes unnoticed, and no ordinary one raises an alarm."""

import collections
import json
import warnings

import numpy as np
import pytest

from ggufsmith import GGUFSmithError
from ggufsmith.convert.families import all_families
from ggufsmith.convert.families.whisper import WhisperConfig
from ggufsmith.convert.family import Family, text_config
from ggufsmith.convert.rwkv.checkpoints import RwkvConfig
from support import config_keys, needs, tiny_models
from support.families import CASES

WHISPER = {"vocab_size": 32, "d_model": 32, "max_source_positions": 8, "max_target_positions": 16}
WHISPER |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
WHISPER |= {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "pad_token_id": 0}
RWKV = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2}
# These have converters of their own, and no row in `CASES`.
OTHERS = {
    "whisper": (WhisperConfig, "AutoModelForSpeechSeq2Seq", WHISPER),
    "rwkv": (RwkvConfig, "AutoModelForCausalLM", RWKV),
}


def family_of(config):
    names = {*config.get("architectures", ()), config["model_type"]}
    return next(family for family in all_families() if names & {*family.architectures})


def contents(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else [type(value).__name__, vars(value)]


def conversion(config):
    """All that a conversion makes of a config: its keys, rules and warnings, or its refusal."""
    family, raw = family_of(config), text_config(config)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if isinstance(family, Family):
                read = family.read_config(raw)
                keys = [getattr(read, attribute) for attribute in family.keys.values()]
                made = keys, family.metadata(read), list(family.rules(read))
            else:
                made = read = OTHERS[config["model_type"]][0].read(raw)
        except GGUFSmithError as error:
            return error
    return json.dumps(made, default=contents), [str(warning.message) for warning in caught], read.unknown_keys(raw)


def unknown_keys(config):
    return conversion(config)[-1]


@pytest.fixture(params=[*CASES, *OTHERS], scope="module")
def saved(request):
    """A tiny model, the class that builds it, and its config.json with every default spelled out."""
    transformers = needs.module("transformers")
    if case := CASES.get(request.param):
        model = case.build()
        auto_class = tiny_models.auto_class(model.config)
    else:
        _, name, settings = OTHERS[request.param]
        auto_class = getattr(transformers, name)
        needs.module("torch").manual_seed(0)
        model = auto_class.from_config(transformers.AutoConfig.for_model(request.param, **settings))
        for weight in model.parameters():
            weight.data.normal_(0, 0.3)
    model.config.architectures = [type(model).__name__]
    return model, auto_class, json.loads(json.dumps(model.config.to_dict()))


def test_what_transformers_saves_has_no_unknown_key(saved):
    assert unknown_keys(saved[-1]) == {}


def test_every_key_that_changes_the_output_of_transformers_is_written_refused_or_warned_of(saved):
    model, auto_class, config = saved
    weights = model.state_dict()
    expected, usual = config_keys.outputs(auto_class, config, weights), conversion(config)
    paths = config_keys.keys_read(model, config, lambda: config_keys.outputs(auto_class, config, weights))
    assert conversion(config) == usual

    def is_same(changes):
        actual = config_keys.outputs(auto_class, config_keys.changed(config, changes), weights)
        return np.allclose(actual, expected, atol=1e-4 * np.abs(expected).max())

    # Each round changes every key at most once.
    ignored = collections.defaultdict(list)
    for path in paths:
        for round, value in enumerate(config_keys.other_values(config_keys.value_at(config, path))):
            if conversion(config_keys.changed(config, [(path, value)])) == usual:
                ignored[round].append((path, value))
    assert ignored
    assert [change for changes in ignored.values() for change in config_keys.culprits(changes, is_same)] == []
