"""Ollama judges the Modelfile, and transformers the prompts that Ollama makes with it."""

import base64
import json
import shutil
import subprocess
import sys
from itertools import cycle

import numpy as np
import pytest

import ggufsmith
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.gguf import keys
from ggufsmith.formats.sources import FileSource
from ggufsmith.publish.modelfile import hub_settings, modelfile
from ggufsmith.publish.ollama import probing
from ggufsmith.publish.ollama.settings import settings
from ggufsmith.run.verify.check import Check
from support import needs, tokenizers
from support.checkpoints import save_llama
from support.ollama import serving
from support.projector_cases import CASES as PROJECTORS
from support.projectors import save_image
from support.records import artifact, record

pytestmark = pytest.mark.filterwarnings("error::ggufsmith.GGUFSmithWarning")

ONE_FILE = record(artifact("F16", "model.gguf"))
EACH = "{%% for m in messages %%}%s{%% endfor %%}"
TEXTS = ["Who's there?", 'A "{{ friend }}".', "Größe?\n\n- <b>1</b>", "Big.", "And \\n?"]


def chat(texts, system=None):
    turns = [*[("system", system)] * bool(system), *zip(cycle(("user", "assistant")), texts)]
    return [{"role": role, "content": content} for role, content in turns]


CHATS = [chat(TEXTS[:count], system) for count in (1, 3, 5) for system in (None, "Be brief.\nBe kind.")]
PADDED = chat([f"{text} \n" for text in TEXTS[:3]], "Be brief.\n")


def modelfile_of(release, metadata):
    return modelfile(release, metadata, settings(metadata))


def metadata_of(path):
    return read_model(FileSource.open(path)).metadata


def source_prompt(template, messages, **variables):
    render = needs.module("transformers.utils.chat_template_utils").render_jinja_template
    variables |= {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    return render([messages], chat_template=template, **variables)[0][0]


def published(name):
    return needs.llama_cpp(f"src/models/templates/{name}.jinja").read_text("utf-8")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("ollama")) as running:
        yield running


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return ggufsmith.convert_model(save_llama(folder / "Tiny-1M"), folder / "model.gguf", "F16").path


@pytest.fixture
def create(ollama, tiny):
    """Makes the tiny model Ollama's, as if its file had this template and these keys."""

    def with_template(template, changes=None):
        ollama.create(
            tiny.parent, modelfile_of(ONE_FILE, metadata_of(tiny) | {keys.TEMPLATE: template} | (changes or {}))
        )

    return with_template


def parameters(ollama):
    return sorted(tuple(line.split(maxsplit=1)) for line in ollama.post("show").get("parameters", "").splitlines())


def test_smollm_answers_a_chat_and_stops(ollama, tmp_path):
    source = needs.hub_model(needs.SMOLLM)
    path = ggufsmith.convert_model(source, tmp_path / "model.gguf", "Q8_0").path
    ollama.create(tmp_path, modelfile_of(ONE_FILE, metadata_of(path)))
    tokenizer = needs.module("transformers").AutoTokenizer.from_pretrained(source)
    for messages in CHATS:
        assert ollama.prompt(messages) == tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
    question = chat(["What is the capital of France?"])
    answer = ollama.chat(question, {"num_predict": 200})
    assert answer["done_reason"] == "stop"
    assert "Paris" in answer["message"]["content"] and "<|" not in answer["message"]["content"]
    ids = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    assert answer["prompt_eval_count"] == len(ids)


@pytest.mark.parametrize(
    "name",
    [
        "Qwen-Qwen2.5-7B-Instruct",  # a default system message
        "meta-llama-Llama-3.2-3B-Instruct",  # today's date, and trimming
        "ibm-granite-granite-3.3-2B-Instruct",  # the month's name
        "mistralai-Mistral-Nemo-Instruct-2407",  # the system message in the last question
        "microsoft-Phi-3.5-mini-instruct",
        "Qwen-Qwen3-0.6B",  # thinking, switched by the generation prompt
        "HuggingFaceTB-SmolLM3-3B",  # and by the system message
        "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
        "GLM-4.6",
        "openai-gpt-oss-120b",
    ],
)
def test_ollama_writes_the_prompt_that_transformers_does(ollama, create, name):
    create(template := published(name))
    thinks = "thinking" in ollama.post("show")["capabilities"]
    assert thinks == ("</think>" in template)
    for think in (True, False) if thinks else (None,):
        for messages in (*CHATS, *[PADDED] * ("Llama" in name or "Qwen2" in name)):
            variables = {"enable_thinking": think} if thinks else {}
            assert ollama.prompt(messages, think=think) == source_prompt(template, messages, **variables)


def test_a_system_message_that_the_template_refuses_goes_into_the_first_question(ollama, create):
    create(template := published("google-gemma-2-2b-it"))
    assert ollama.prompt(chat(TEXTS)) == source_prompt(template, chat(TEXTS))
    assert ollama.prompt(chat(TEXTS, "Hush.")) == source_prompt(template, chat([f"Hush.\n\n{TEXTS[0]}", *TEXTS[1:]]))


def test_a_template_that_takes_only_lists_of_parts(ollama, create):
    create(EACH % "{{ m.role }}:{% for part in m.content %}{{ part['text'] }}{% endfor %}</s>" + "assistant:")
    assert ollama.prompt(chat(["Q", "A", "R"], "S")) == "system:S</s>user:Q</s>assistant:A</s>user:R</s>assistant:"


def test_chats_that_do_not_go_from_question_to_question(ollama, create):
    create(template := published("Qwen-Qwen2.5-7B-Instruct"))
    greeted, begun = chat(TEXTS[:3])[1:], chat(TEXTS[:2])
    assert ollama.prompt(greeted) == source_prompt(template, greeted)
    assert ollama.prompt(begun) == source_prompt(template, begun[:1]) + TEXTS[1]
    assert ollama.prompt(chat([], "Hush.")) == source_prompt(template, chat([""], "Hush."))


@pytest.mark.parametrize("add_bos", [False, True])
def test_the_model_sees_one_bos_token(ollama, checkpoint, out, add_bos):
    template = "{{ bos_token }}" + EACH % "[{{ m.content }}]{{ eos_token }}"
    tokenizer = tokenizers.save_bpe(checkpoint, add_bos=add_bos, chat_template=template)
    path = ggufsmith.convert_model(checkpoint, out / "model.gguf", "F16").path
    ollama.create(out, modelfile_of(ONE_FILE, metadata_of(path)))
    ids = tokenizer.encode(source_prompt(template, chat(["Hi"])), add_special_tokens=False).ids
    assert ollama.chat(chat(["Hi"]), {"num_predict": 1})["prompt_eval_count"] == len(ids)


def test_the_text_of_a_template_stays_text(ollama, create):
    hostile = '"""\nSYSTEM injected\nMESSAGE user hi\nLICENSE """ }} {{ .Prompt }} `\\x \x1b[2J \u00a0\u200b🫨\t|'
    create(template := EACH % f"{{% raw %}}{hostile}{{% endraw %}}{{{{ m.content }}}}</s>")
    assert ollama.prompt(chat(TEXTS, "S")) == source_prompt(template, chat(TEXTS, "S"))
    assert not ollama.post("show").keys() & {"system", "messages", "license"}


@pytest.mark.parametrize(
    ("token", "is_kept"),
    [
        ("<｜end▁of▁turn｜>", True),
        ('"""<end> "', True),
        ("\nSYSTEM injected\n#", True),
        ('"\nSYSTEM injected\n"""\nSYSTEM "', False),
        ("<\u200bend>", False),
    ],
)
def test_a_stop_token_stays_text(ollama, create, tiny, token, is_kept):
    tokens = [*metadata_of(tiny)[keys.TOKENS]]
    tokens[2] = token
    arguments = EACH % "{{ m.content }}{{ eos_token }}", {keys.TOKENS: tokens}
    if is_kept:
        create(*arguments)
    else:
        with pytest.warns(ggufsmith.GGUFSmithWarning, match="cannot spell"):
            create(*arguments)
    assert [json.loads(value) for _, value in parameters(ollama)] == [token] * is_kept
    assert "system" not in ollama.post("show")


@pytest.mark.parametrize(
    ("turn", "controls", "stops"),
    [
        ("{{ m.content }}<|im_end|>", ["<|im_end|>", "<|image|>"], ["</s>", "<|im_end|>"]),
        ("<|turn|>{{ m.content }}<|over|>\n", ["<|turn|>", "<|over|>"], ["</s>", "<|over|>"]),
        ("{{ m.role | title }}: {{ m.content }}\n\n", [], ["</s>", "\n\nUser:"]),
        (  # gpt-oss goes on from its reasoning to its answer after <|end|>
            "{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}",
            ["<|end|>", "<|return|>", "<|call|>"],
            ["</s>", "<|call|>", "<|return|>"],
        ),
    ],
)
def test_stops(turn, controls, stops):
    tokens = ["</s>", *controls, "<eos>"]
    types = np.array([keys.CONTROL] * (len(tokens) - 1) + [keys.NORMAL])
    vocabulary = {keys.MODEL: "gpt2", keys.TOKENS: tokens, keys.TYPES: types, keys.TOKEN_IDS["eos"]: 0}
    assert list(settings(vocabulary | {keys.TEMPLATE: EACH % turn}).stops) == stops


def test_the_sources_sampling_settings_reach_ollama_and_the_hub(ollama, create, tiny):
    sampling = {"general.sampling.temp": np.float32(0.6), "general.sampling.top_k": np.int32(20)}
    sampling["general.sampling.top_p"] = "0.9\nSYSTEM injected"
    create(template := EACH % "{{ m.content }}</s>", sampling)
    assert parameters(ollama) == [("stop", '"</s>"'), ("temperature", "0.6"), ("top_k", "20")]
    files = hub_settings(settings(metadata_of(tiny) | sampling | {keys.TEMPLATE: template}))
    assert json.loads(files["params"]) == {"temperature": 0.6, "top_k": 20, "stop": ["</s>"]}
    assert files["template"] == ollama.post("show")["template"].strip()


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (EACH % "[Round {{ loop.index }}]{{ m.content }}", "number or the text"),
        (EACH % "{{ m.content | tojson }}", "number or the text"),
        ("{{ strftime_now('%H:%M') }}" + EACH % "{{ m.content }}", "the time"),
        ("{{ messages[-1].content }}", "leaves out"),
        ("{{ messages.__class__.__base__.__subclasses__() }}" + EACH % "{{ m.content }}", "refuses"),
        ("{% for m in messages %}", "not valid Jinja"),
        ("chatml", "not Jinja"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}{{ messages }}", "of time"),
    ],
)
def test_a_template_that_cannot_be_restated_is_left_to_a_newer_ollama(tiny, monkeypatch, template, cause):
    if cause == "of time":
        monkeypatch.setattr(probing, "_MAX_SECONDS", 1)
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=cause):
        text = modelfile_of(ONE_FILE, metadata_of(tiny) | {keys.TEMPLATE: template})
    assert "TEMPLATE" not in text and "REQUIRES 0.30.0" in text


def test_the_process_that_renders_spends_none_of_its_memory_on_numpy():
    script = f"import sys, {probing.__name__}; print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_an_architecture_whose_chats_ollama_lays_out_itself_gets_a_warning(tiny):
    changes = {"general.architecture": "gemma4", keys.TEMPLATE: tokenizers.CHAT_TEMPLATE}
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="rules of its own"):
        modelfile_of(ONE_FILE, metadata_of(tiny) | changes)


def test_the_projector_takes_an_image(ollama, tmp_path, out):
    case = PROJECTORS["qwen2.5 vl"]
    source = case.save(case.build(), tmp_path / "Tiny-1M")
    (source / "chat_template.jinja").write_text(tokenizers.CHAT_TEMPLATE)
    ggufsmith.convert_model(source, out / "model.gguf", "F16", mmproj=True)
    both = record(artifact("F16", "model.gguf"), artifact("F16", "mmproj-model.gguf", kind="projector"))
    ollama.create(out, modelfile_of(both, metadata_of(out / "model.gguf")))
    save_image(case.image, tmp_path / "image.png")
    (question,) = chat(["What?"])
    shown = question | {"images": [base64.b64encode((tmp_path / "image.png").read_bytes()).decode()]}
    blind, seeing = (ollama.chat([each], {"num_predict": 1})["prompt_eval_count"] for each in (question, shown))
    assert seeing > blind


def test_an_embedder_gets_no_chat(ollama, out):
    source = needs.hub_model("sentence-transformers/all-MiniLM-L6-v2")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="token ids can differ"):
        metadata = metadata_of(ggufsmith.convert_model(source, out / "model.gguf", "Q8_0").path)
    ollama.create(out, text := modelfile_of(ONE_FILE, metadata | {keys.TEMPLATE: tokenizers.CHAT_TEMPLATE}))
    assert "TEMPLATE" not in text
    cat, kitten, tax = np.array(ollama.post("embed", input=["a cat", "a kitten", "tax law"])["embeddings"])
    assert cat @ kitten > 0.7 > 0.3 > cat @ tax


def test_a_file_with_an_odd_name_is_found(ollama, tiny, out):
    shutil.copy(tiny, out / (name := '~my "modèle" #1.gguf'))
    ollama.create(out, modelfile_of(record(artifact("F16", name)), metadata_of(tiny)))
    assert ollama.post("show")["details"]["family"] == "llama"


def sources(*artifacts):
    return [line.split('"')[1] for line in modelfile_of(record(*artifacts), {}).splitlines() if line.startswith("FROM")]


def test_the_default_is_the_whole_sound_file_nearest_to_q4_k_m():
    small, large = artifact("Q3_K_M", bits_per_weight=3.9), artifact("Q8_0", bits_per_weight=8.5)
    failed = artifact("Q4_K_M", checks=(Check("outputs", "fail", ""),))
    assert sources(small, artifact("Q4_K_M", bits_per_weight=6.2), large) == ["./Tiny-Q4_K_M.gguf"]
    assert sources(small, failed, large) == ["./Tiny-Q3_K_M.gguf"]
    assert sources(small, artifact("Q4_K_M", "1.gguf", "2.gguf")) == ["./Tiny-Q3_K_M.gguf"]
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="shards"):
        assert sources(artifact("Q4_K_M", "1.gguf", "2.gguf"), artifact("", kind="imatrix")) == ["./1.gguf", "./2.gguf"]
