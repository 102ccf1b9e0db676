"""What `convert` and `check` say about a chat template."""

import json
import re
from contextlib import suppress

import pytest
from jinja2 import TemplateError
from jinja2.sandbox import SandboxedEnvironment

import ggufsmith
from ggufsmith.architectures.tokenizers.chat_templates import BUILT_IN_NAMES, template_fault
from ggufsmith.architectures.tokenizers.turns import CONTENT, assistant_turns
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.gguf import keys
from ggufsmith.formats.sources import FileSource
from support import needs
from support import tokenizers as build
from support.cli import succeed
from support.tokenizers import CHAT_TEMPLATE


def published_templates():
    paths = sorted(needs.llama_cpp("src/models/templates").glob("*.jinja"))
    assert len(paths) > 50
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


@pytest.mark.parametrize(
    ("template", "severity", "cause"),
    [
        ("chat_template.jinja", "error", "a file's name"),
        ("C:\\my models\\Qwen.J2\n", "error", "a file's name"),
        (json.dumps({"chat_template": CHAT_TEMPLATE}, indent=2), "error", "tokenizer_config.json"),
        (json.dumps([{"name": "default", "template": CHAT_TEMPLATE}]), "error", "it is JSON"),
        (json.dumps(CHAT_TEMPLATE), "error", "it is JSON"),
        ("llama-3", "error", "did you mean llama3?"),
        ("USER: {prompt} ASSISTANT:", "error", "neither Jinja nor"),
        ("USER: {{ prompt }} ASSISTANT:", "warning", "never reads `messages`"),
        ("", "warning", "empty"),
    ],
)
def test_check_flags_a_template_that_is_no_chat(read, vocabulary_file, tmp_path, template, severity, cause):
    build.save_bpe(tmp_path)
    (finding,) = ggufsmith.check_model(vocabulary_file(read(tmp_path).metadata | {keys.TEMPLATE: template})).findings
    assert (finding.severity, finding.subject) == (severity, keys.TEMPLATE)
    assert cause in finding.cause and "--set-file" in finding.remedy


def test_published_templates_and_built_in_names_pass():
    names = re.findall(r'\{ "(.+)", +LLM_CHAT_TEMPLATE', needs.llama_cpp("src/src/llama-chat.cpp").read_text("utf-8"))
    assert set(names) == set(BUILT_IN_NAMES)
    assert not any(template_fault(keys.TEMPLATE, text) for text in (*names, *published_templates().values()))
    assert not template_fault(keys.TEMPLATE + ".rerank", "<Query>: {query}\n<Document>: {document}")


def test_convert_warns_of_a_template_that_is_no_chat(read, tmp_path):
    build.save_bpe(tmp_path, chat_template="chat_template.jinja")
    assert "a file's name" in read(tmp_path).warnings
    (tmp_path / "chat_template.jinja").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ggufsmith.FormatError, match="Git LFS pointer"):
        read(tmp_path)


@pytest.mark.parametrize("blank", ["", "\ufeff \r\n"])
@pytest.mark.parametrize(("stated", "outcome"), [(None, "will lack"), (CHAT_TEMPLATE, "JSON files is used")])
def test_an_empty_template_file_gets_a_warning(read, tmp_path, blank, stated, outcome):
    build.save_bpe(tmp_path, chat_template=stated)
    (tmp_path / "chat_template.jinja").write_text(blank, encoding="utf-8")
    vocabulary = read(tmp_path)
    assert vocabulary.get("chat_template") == stated
    assert re.fullmatch(f".*chat_template.jinja: the chat template is empty, .*{outcome}.*", vocabulary.warnings)


SPECIALS = ["<|turn|>", "<|over|>", "<|image|>", "<|im_end|>", "<|a|>", "<|b|>"]
EACH = "{%% for m in messages %%}%s{%% endfor %%}"


def save_chat(folder, template, **generation):
    tokenizer = build.save_bpe(folder, chat_template=template)
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.save(str(folder / "tokenizer.json"))
    build.write_json(folder / "generation_config.json", generation)


@pytest.mark.parametrize(("ends", "role"), [([2], "eot"), ([2, 324], "eom"), ([2, 323, 324], "eot")])
def test_a_turn_that_ends_in_no_end_token_is_mended_by_the_advised_edit(
    llama, read, vocabulary_file, tmp_path, ends, role
):
    save_chat(tmp_path, EACH % "<|turn|>{{ m.role }}\n{{ m.content }}<|over|>\n", eos_token_id=ends)
    vocabulary = read(tmp_path, 326)
    assert llama(vocabulary.metadata)["ends"] == sorted({*ends, 323})
    path = vocabulary_file(vocabulary.metadata)
    (finding,) = ggufsmith.check_model(path).findings
    command = f"ggufsmith edit FILE --set tokenizer.ggml.{role}_token_id=321"
    for said in (vocabulary.warnings, f"{finding.cause}; {finding.remedy}"):
        assert "'<|over|>'" in said and f"`{command}`" in said
    assert finding.severity == "warning"
    succeed("edit", path, *command.split()[3:])
    assert not ggufsmith.check_model(path).findings
    assert llama(read_model(FileSource.open(path)).metadata)["ends"] == sorted({*ends, 321, 323})


@pytest.mark.parametrize(
    ("template", "missed"),
    [
        (EACH % "{{ '<|turn|>' + m['role'] + m['content'] | trim + '<|over|>' }}" + "{{ eos_token }}", "<|over|>"),
        (EACH % "{% set text = m.get('content') ~ '<|over|>' %}{{ bos_token + text }}", "<|over|>"),
        (EACH % "{{ m.content }}{{ eos_token if m.role == 'user' else '<|over|>' }}", "<|over|>"),
        (EACH % "{% generation %}{{ '%s<|over|>' | format(m.content) }}{% endgeneration %}", "<|over|>"),
        (EACH % "{% for part in m.content %}{{ part.text }}<|image|>{% endfor %}<|over|>", "<|over|>"),
        (EACH % "{{ m.content }}{% if m.tool_calls %}</s>{% else %}<|over|>{% endif %}", "<|over|>"),
        ("{% macro say(text) %}{{ text }}<|over|>{% endmacro %}" + EACH % "{{ say(m.content) }}", "<|over|>"),
        (EACH % "{{ m.content }}{{ '<|over|>' if m.role != 'assistant' else eos_token }}", None),
        (EACH % "{% if m.role == 'user' %}{{ m.content }}</s>{% else %}{{ m.content }}<|over|>{% endif %}", "<|over|>"),
        (EACH % "<|turn|>{{ m.content }}<|im_end|>", None),
        (EACH % "{{ m.content }}<|over|>{{ eos_token }}", None),
        (EACH % "<|turn|>{{ m.content }}" + "<|turn|>", None),
        (EACH % "{% for part in m.content %}{{ part.text }}<|image|>{% endfor %}", None),
        (EACH % "{{ m.content }}<|not a token|>", None),
        (EACH % "{{ m.content }}<|over|>{% if", None),
    ],
)
def test_which_token_ends_the_turn_of_the_assistant(read, tmp_path, template, missed):
    save_chat(tmp_path, template)
    assert re.findall("turn with '(.*?)'", read(tmp_path, 326).warnings) == [missed] * bool(missed)


def test_published_templates_end_a_turn_where_a_rendering_does():
    environment = SandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
    chat = [
        {"role": "user", "content": "Q1"},
        {"role": "assistant", "content": "A1"},
        {"role": "user", "content": "Q2"},
    ]
    variables, markup, agreed = {"bos_token": "<s>", "eos_token": "</s>"}, re.compile(r"<[^<>\s]+>"), {}
    for name, template in published_templates().items():  # the longest are slow to compile
        turns = [] if len(template) > 8000 else assistant_turns(template, variables)
        if sketched := turns and markup.findall(turns[-1].rpartition(CONTENT)[2]):
            with suppress(TemplateError, TypeError):  # it needs tools, or a tag of transformers
                rendered = environment.from_string(template).render(messages=chat, **variables)
                agreed[name] = any(token in rendered.partition("A1")[2].partition("Q2")[0] for token in sketched)
    assert len(agreed) >= 35 and [name for name in agreed if not agreed[name]] == []


@pytest.mark.parametrize(
    "start",
    [
        "{% set a = 'x' %}" + "{% set a = a ~ a %}" * 200,
        "".join(f"{{% macro m{n}() %}}{{{{ m{n + 1}() ~ m{n + 1}() }}}}{{% endmacro %}}" for n in range(40))
        + "{{ m0() }}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}{{ 9 ** 9 ** 9 }}",
    ],
    ids=["doubled text", "doubled calls", "recursion"],
)
def test_a_template_that_would_never_finish_rendering_is_still_converted(read, tmp_path, start):
    save_chat(tmp_path, start + CHAT_TEMPLATE)
    assert read(tmp_path, 326)["chat_template"] == start + CHAT_TEMPLATE
