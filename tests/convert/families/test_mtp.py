"""Multi-token prediction layers: which are written, which builds load them, and what they predict."""

import numpy as np
import pytest

import ggufsmith
from support import llama, needs, tiny_models
from support.cases import CASES
from support.checkpoints import save_llama
from support.cli import refusal, succeed
from support.families import EXACT, PROMPT, worst_error
from support.mtp import ALWAYS_WRITTEN, AS_A_LAST_LAYER, FORMS, NEWER, ON_REQUEST, mtp_layer, saved_with_mtp
from support.tokenizers import update_json


def load_drafter(main, like, block, prefix, *_):
    """transformers' own MTP model, which must be told where a tiny model has the layer, and of what kind it is."""
    main._keys_to_ignore_on_load_unexpected = [prefix]
    # llama.cpp gives Cohere's layer RoPE, which transformers has only with a window: here a wide one.
    kind = "sliding_attention" if main.config.model_type == "cohere2_moe" else "full_attention"
    main.config.num_mtp_layers, main.config.mtp_layer_types, main.config.mtp_mlp_layer_types = 1, [kind], ["sparse"]
    main.model.layers.append(main.model.layers[like])  # it copies the classes of the last
    window, main.config.sliding_window = getattr(main.config, "sliding_window", None), 100
    drafter = needs.module("transformers.modeling_layers").MtpModel.from_pretrained(main)
    del main.model.layers[-1]
    main.config.sliding_window = window
    return drafter


def convert(folder, **options):
    return ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), "F32", **options).path


@pytest.mark.parametrize(("declared", "stored"), [(1, False), (0, True), (1, True)])
@pytest.mark.parametrize("case", FORMS)
def test_the_block_count_describes_what_is_written(case, declared, stored, tmp_path, recwarn):
    model = saved_with_mtp(case, tmp_path / "model", declared=declared, stored=stored)
    file = ggufsmith.open_model(path := convert(tmp_path / "model"))
    blocks = {name.split(".")[1] for name in file.tensors if name.startswith("blk.")}
    written = stored and case in ALWAYS_WRITTEN
    assert file.metadata[f"{file.metadata['general.architecture']}.block_count"] == len(blocks) == 3 + written
    assert any("mtp=True" in str(warning.message) for warning in recwarn) == (stored and not written)
    for older in (False, True):
        assert worst_error(llama.evaluate(path, PROMPT, older=older), model) < EXACT


@pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")
def test_eval_takes_a_file_with_its_mtp_layer(text, tmp_path):
    saved_with_mtp("deepseek v3", folder := tmp_path / "model")
    assert ggufsmith.evaluate_model(convert(folder, mtp=True), folder, text, chunks=2, context=32).kld < 1e-6


@pytest.mark.filterwarnings("error::ggufsmith.GGUFSmithWarning")
@pytest.mark.parametrize("case", FORMS | NEWER)
def test_llama_cpp_drafts_what_transformers_does(case, tmp_path):
    torch = needs.module("torch")
    model = saved_with_mtp(case, folder := tmp_path / "model")
    run = llama.evaluate(path := convert(folder, mtp=True), PROMPT)
    assert worst_error(run, model) < EXACT
    assert ggufsmith.check_model(path).findings == ()

    stored = tiny_models.weights(folder).keys()
    # transformers knows the last norm of any MTP layer by DeepSeek's name.
    tiny_models.rewrite(folder, lambda w: {n.replace("final_layernorm", "shared_head.norm"): t for n, t in w.items()})
    main, tokens = tiny_models.load(folder), torch.tensor([run.tokens])
    drafter = load_drafter(main, *(FORMS | NEWER)[case])
    with torch.no_grad():
        states = main.model(tokens[:, :-1]).last_hidden_state
        drafted = drafter.forward_layer(0, states, torch.arange(states.shape[1])[None], None, input_ids=tokens[:, 1:])
        expected = main.lm_head(drafted)[0].numpy() * getattr(main.config, "logit_scale", 1)
    draft = llama.evaluate(path, run.tokens[1:], mtp_states=np.array(states[0].numpy()))
    assert draft.load_warnings == []
    assert llama.row_errors(draft.values, expected).max() < EXACT

    succeed("export", path, "-o", tmp_path / "back")
    assert tiny_models.weights(tmp_path / "back").keys() == stored


def test_glm_5_next_drafts_and_keeps_its_logits(tmp_path):
    """transformers has no such layer without hyper-connections, so what it drafts has no judge."""
    model, last = CASES["glm 5 next"].build(), "model.layers.2."

    def with_layer(weights):
        weights = {name.replace("language_model.", ""): t for name, t in weights.items() if "visual" not in name}
        added = mtp_layer(weights, 1, last, last, *AS_A_LAST_LAYER[3:])
        return weights | {name: tensor for name, tensor in added.items() if "hc_" not in name}

    path = convert(tiny_models.rewrite(tiny_models.save(model, tmp_path / "model"), with_layer))
    assert worst_error(llama.evaluate(path, PROMPT), model) < EXACT
    assert ggufsmith.check_model(path).findings == ()
    draft = llama.evaluate(path, range(40, 60), mtp_states=np.ones((20, 256), np.float32))
    assert draft.load_warnings == []
    assert np.isfinite(draft.values).all()


@pytest.mark.parametrize("case", ON_REQUEST)
def test_the_older_build_refuses_the_layers_that_need_the_flag(case, tmp_path):
    saved_with_mtp(case, tmp_path / "model")
    succeed("convert", tmp_path / "model", "-o", tmp_path / "model.gguf", "--mtp")
    assert llama.evaluate(tmp_path / "model.gguf", PROMPT).tokens
    with pytest.raises(llama.Refused, match="does not load"):
        llama.evaluate(tmp_path / "model.gguf", PROMPT, older=True)


def test_asking_for_layers_that_are_not_there_is_warned_of(tmp_path):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="mtp: it changes nothing"):
        convert(save_llama(tmp_path / "model"), mtp=True)


def test_a_layer_too_many_is_not_taken_for_an_mtp_layer(tmp_path):
    folder = CASES["deepseek v3"].save(tmp_path / "model")
    update_json(folder / "config.json", num_hidden_layers=2)
    for flags in ((), ("--mtp",)):
        assert "model.layers.2." in refusal("convert", folder, "-o", tmp_path, *flags)
