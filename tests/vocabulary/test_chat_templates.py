"""What `convert` and `check` say about a chat template."""

import json
import re

import pytest

import ggufsmith
from ggufsmith.formats.chat_templates import BUILT_IN_NAMES, template_fault
from ggufsmith.formats.gguf import keys
from support import needs
from support import tokenizers as build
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
