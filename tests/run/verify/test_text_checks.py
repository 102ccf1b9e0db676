"""`tokens`, `template` and `stop`. Each command that a failure prints is run by a shell, and must mend the file."""

import shlex
import shutil
import subprocess

import pytest

from ggufsmith.run.verify.stop import check_stop
from ggufsmith.run.verify.template import check_template
from ggufsmith.run.verify.tokens import check_tokens
from support import needs, tokenizers
from support.cli import succeed


def mend(command):
    shell = shutil.which("bash") or needs.lacking("bash")
    words = subprocess.check_output([shell, "-c", f"printf '%s\\0' {command}"]).decode().split("\0")[:-1]
    assert words[:2] == ["ggufsmith", "edit"]
    succeed(*words[1:])


@pytest.mark.parametrize(
    ("check", "key", "value", "said"),
    [
        (check_tokens, "tokenizer.ggml.pre", "llama-bpe", "tokenizer.ggml.pre is llama-bpe"),
        (check_tokens, "tokenizer.ggml.pre", "no-such", "unknown pre-tokenizer"),
        (check_tokens, "tokenizer.ggml.add_bos_token", False, "BOS token is missing"),
        (check_tokens, "tokenizer.ggml.add_eos_token", True, "EOS token is extra"),
        (check_template, "tokenizer.chat_template", "{{ messages[0].content }}", "With one question"),
        (check_template, "tokenizer.chat_template", "{% for %}", "not the source's"),
        (check_stop, "tokenizer.ggml.eos_token_id", 70, "stops at [70 "),
    ],
)
@pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")
def test_a_wrong_key_fails_until_it_is_mended_as_advised(check, key, value, said, chat, spoiled, sides):
    path = spoiled(chat, "F16", {key: value})
    found = check(*sides(path, chat))
    assert found.status == "fail"
    assert said in found.detail
    mend(found.command)
    assert check(*sides(path, chat)).status == "pass"


def test_a_text_is_cut_down_to_what_differs(chat, spoiled, sides):
    detail = check_tokens(*sides(spoiled(chat, "F16", {"tokenizer.ggml.pre": "llama-bpe"}), chat)).detail
    assert len(shlex.split(detail.partition("other ids: ")[2].partition(" is [")[0])[0]) <= 6


def test_a_doubled_bos_is_found(chat, spoiled, sides):
    template = "{{ bos_token }}" + sides(path := spoiled(chat, "F16"), chat)[1].tokenizer.chat_template
    succeed("edit", path, "--set", f"tokenizer.chat_template={template}")
    assert "starts with 2 BOS tokens, and the source's with 1" in check_template(*sides(path, chat)).detail


def test_an_end_token_that_only_the_generation_config_names_must_stop(chat, spoiled, sides, tmp_path):
    folder, path = shutil.copytree(chat, tmp_path / "source"), spoiled(chat, "F16")
    tokenizers.update_json(folder / "generation_config.json", eos_token_id=[2, 300])
    found = check_stop(*sides(path, folder))
    assert "goes on after [300 " in found.detail
    mend(found.command)
    assert check_stop(*sides(path, folder)).status == "pass"
