"""The built-in texts, and conversations in JSON Lines. transformers judges how a conversation is laid out."""

import json
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.locations import open_file
from ggufsmith.quant.errors import collecting_warnings
from ggufsmith.run.built_in import CALIBRATION, EVALUATION, BuiltInText, mix
from ggufsmith.run.chat import ChatLayout
from ggufsmith.run.conversations import conversation_of
from ggufsmith.run.request import Request
from ggufsmith.run.tokenizing import ModelTokenizer
from support import needs
from support.checkpoints import save_llama, stored_tensors
from support.cli import refusal, succeed
from support.tokenizers import save_bpe

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

FLAGS = "--chunks", 4, "--context", 32
TEMPLATE = """\
{% if tools %}<s>tools {{ tools | tojson }}</s>{% endif %}
{% for m in messages %}
    {% generation %}{{ bos_token + m.role }} {{ m.content }}{{ m.get("tool_calls", []) | tojson }}{% endgeneration %}
    {{- eos_token }}
{% endfor %}"""
TOOL = {"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Brest"}}}
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Marée haute ?\u2028Merci."},
    {"role": "assistant", "content": "À midi."},
]
WITH_CALL = [*TALK[:2], {"role": "assistant", "content": "", "tool_calls": [CALL]}, {"role": "tool", "content": "12h"}]
LINE = json.dumps({"messages": TALK}, ensure_ascii=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    needs.module("transformers")
    folder = save_llama(tmp_path_factory.mktemp("chat") / "model")
    save_bpe(folder, add_bos=True, chat_template=TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def tokens(folder):
    model = load_checkpoint(Source(folder)).model
    return lambda *texts, chunks=4: Request.of("imatrix", texts or None, chunks, 32, None).text.tokens(model)


def written(path, content):
    path.write_bytes(content.encode())
    return path


@cache
def words(text):
    """Of each passage. A character of a script without spaces counts as a word."""
    passages = (passage for kind in text.kinds().values() for passage in kind.passages)
    texts = (p if isinstance(p, str) else " ".join(m["content"] for m in p.messages) for p in passages)
    return [re.findall(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\d]+", each.lower()) for each in texts]


def phrases(text, length):
    """How many passages hold each."""
    runs = ({tuple(each[at : at + length]) for at in range(len(each) - length + 1)} for each in words(text))
    return Counter(phrase for run in runs for phrase in run)


def test_no_long_phrase_is_in_both_texts_or_in_two_passages():
    calibration, evaluation = phrases(CALIBRATION, 7), phrases(EVALUATION, 7)
    assert min(len(calibration), len(evaluation)) > 4000
    assert (calibration + evaluation).most_common(1)[0][1] == 1


@pytest.mark.parametrize("text", [CALIBRATION, EVALUATION], ids=lambda text: text.purpose)
def test_an_efficient_tokenizer_fills_the_default_chunks(text, llama3):
    needs.module("transformers")
    assert len(text.tokens(llama3.passage, 1 << 20)) >= (text.chunks + 0.5) * 512


@pytest.fixture(scope="module")
def llama3():
    return ModelTokenizer(read_model(open_file(needs.llama_cpp("src/models/ggml-vocab-llama-bpe.gguf"))).metadata)


@pytest.mark.parametrize("wanted", [256, 4 * 512, 32 * 512])
def test_each_kind_has_its_share_of_any_length(wanted):
    kinds = list(CALIBRATION.kinds().values())
    passages = [[[number] * len(str(each).encode()) for each in kind.passages] for number, kind in enumerate(kinds)]
    shares = np.array([kind.share for kind in kinds])
    counts = np.bincount(mix(passages, shares, wanted))
    assert counts.sum() == wanted
    assert counts == pytest.approx(wanted * shares / shares.sum(), abs=2)


def test_kinds_are_spread_through_the_text_and_one_that_runs_out_leaves_its_share():
    many, few = [[n, n] for n in range(10, 20)], [[1, 1], [2, 2]]
    assert mix([many, few], [1, 1], 12) == [10, 10, 1, 1, 11, 11, 12, 12, 2, 2, 13, 13]
    assert len(mix([many, few], [1, 1], 100)) == 24


def test_the_outputs_say_that_the_built_in_text_was_used(folder, tmp_path):
    succeed("convert", folder, "--calibrate", "auto", *FLAGS, "-t", "Q4_0", "-o", model := tmp_path / "m.gguf")
    succeed("imatrix", folder, *FLAGS, "-o", tmp_path / "i.gguf")
    assert ggufsmith.open_model(model).metadata["quantize.calibration.text"] == "built-in calibration text"
    assert ggufsmith.open_model(tmp_path / "i.gguf").metadata["imatrix.datasets"] == ["built-in calibration text"]
    again = ggufsmith.compute_imatrix(folder, output=tmp_path / "again.gguf", chunks=4, context=32).path
    assert stored_tensors(again) == stored_tensors(tmp_path / "i.gguf")
    with pytest.raises(ggufsmith.OptionError, match="output: it is required"):
        ggufsmith.compute_imatrix(folder)


def test_eval_runs_its_own_text_whether_or_not_auto_is_given(folder, tmp_path, monkeypatch):
    path, read = ggufsmith.convert_model(folder, tmp_path, "Q4_0").path, []
    kinds = BuiltInText.kinds
    monkeypatch.setattr(BuiltInText, "kinds", lambda text: read.append(text) or kinds(text))
    found = ggufsmith.evaluate_model(path, folder, context=32)
    assert (found.tokens, found.warnings, found.retrieval) == (16 * 15, (), None)
    named = succeed("eval", path, "--base", folder, "--text", "auto", "--context", 32, "--json")
    assert json.loads(named.stdout)["kld"] == found.kld > 0
    assert read == [EVALUATION] * 2


def test_a_file_named_auto_wins_and_a_folder_does_not(tokens, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built_in = tokens()
    (tmp_path / "auto").mkdir()
    assert np.array_equal(tokens("auto"), built_in)
    (tmp_path / "auto").rmdir()
    written(tmp_path / "auto", text.read_text())
    assert np.array_equal(tokens("auto"), tokens(text))
    assert np.array_equal(tokens(), built_in)


def test_the_built_in_text_takes_turns_with_a_file_and_fills_what_it_leaves(tokens, text, tmp_path):
    both = tokens("auto", text, chunks=6)
    assert np.array_equal(both[::2], tokens(chunks=3))
    assert np.array_equal(both[1::2], tokens(text, chunks=3))
    short = written(tmp_path / "short", "~" * 40)
    assert np.array_equal(tokens(short, "auto", chunks=6)[1:], tokens(chunks=5))


def test_conversations_have_the_tokens_that_transformers_gives_them(folder, tokens, tmp_path):
    records = [{"messages": TALK}, {"messages": WITH_CALL, "tools": [TOOL]}]
    path = written(tmp_path / "chats.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    judge = needs.module("transformers").AutoTokenizer.from_pretrained(folder)
    ids = [judge.apply_chat_template(r["messages"], r.get("tools"), return_dict=True)["input_ids"] for r in records]
    ours = tokens(path, chunks=100)
    theirs = np.concatenate(ids)[: ours.size].reshape(-1, 32)
    assert len(ours) == sum(map(len, ids)) // 32
    assert (ours[:, 0] == judge.bos_token_id).all()
    assert np.array_equal(ours[:, 1:], theirs[:, 1:])
    assert judge.eos_token_id in ours[:, 1:]


SHARE_GPT = [{"from": who, "value": m["content"]} for who, m in zip(("system", "human", "gpt"), TALK, strict=True)]
PARTS = [m | {"content": [{"type": "text", "text": m["content"]}], "tool_calls": None} for m in TALK]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.JSONL", f"\ufeff{LINE}\r\n\r\n{LINE}"),
        ("with empty.jsonl", f'{LINE}\n{{"conversations": []}}\n{LINE}'),
        ("chats.txt", f"{LINE}\n{LINE}\n"),
        ("array.json", json.dumps([{"id": 1, "messages": TALK}] * 2, indent=2)),
        ("array.txt", json.dumps([{"id": 1, "messages": TALK}] * 2, indent=2)),
        ("sharegpt.jsonl", 2 * (json.dumps({"conversations": SHARE_GPT}) + "\n")),
        (
            "factory.jsonl",
            2 * (json.dumps({"conversations": SHARE_GPT[1:], "system": "Be brief.", "tools": ""}) + "\n"),
        ),
        ("parts.jsonl", 2 * (json.dumps({"messages": PARTS}) + "\n")),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_other_spellings_of_the_same_conversations(name, content, tokens, tmp_path):
    clean = tokens(written(tmp_path / "clean.jsonl", f"{LINE}\n{LINE}\n"))
    assert np.array_equal(tokens(written(tmp_path / name, content)), clean)


def test_tools_and_arguments_may_be_json_in_a_string():
    call = {"function": {"name": "tide", "arguments": '{"port": "Brest"}'}}
    messages = [*WITH_CALL[:2], {"role": "assistant", "content": None, "tool_calls": [call]}, WITH_CALL[3]]
    assert conversation_of({"messages": messages, "tools": json.dumps([TOOL["function"]])}) == (WITH_CALL, [TOOL])


def test_half_of_a_surrogate_pair_is_no_obstacle(tokens, tmp_path):
    broken, clean = (written(tmp_path / f"{len(each)}.jsonl", LINE.replace("?", each)) for each in (r"\ud83d", "?"))
    assert np.array_equal(tokens(broken), tokens(clean))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.txt", f"{LINE}\nThat is a request.</s>\n"),
        ("pile.jsonl", '{"text": "One line.</s>"}\n' * 9),
        ("locale.json", json.dumps({"messages": {"greeting": "Hello.</s>" * 20}})),
    ],
    ids=["quoted", "no messages", "other messages"],
)
def test_other_text_is_plain_and_its_special_tokens_are_not_parsed(name, content, folder, tokens, tmp_path):
    judge = needs.module("transformers").AutoTokenizer.from_pretrained(folder)
    with collecting_warnings() as given:
        ours = tokens(written(tmp_path / name, content), chunks=100)
    theirs = np.reshape(judge.encode(content, split_special_tokens=True)[: ours.size], ours.shape)
    assert np.array_equal(ours[:, 1:], theirs[:, 1:])
    assert any("run as plain text" in notice.cause for notice in given) == (".json" in name)


@pytest.mark.parametrize("line", [LINE, "Marée haute à midi."], ids=["conversations", "plain"])
def test_only_the_start_of_a_data_set_is_read(line, tokens, tmp_path):
    small = written(tmp_path / "small.txt", f"{line}\n" * 99)
    large = written(tmp_path / "large.txt", f"{line}\n" * (34_000_000 // len(line)))
    with large.open("r+b") as file:
        file.seek(300 << 20)
        file.write(b"\xff")
    assert np.array_equal(tokens(large), tokens(small))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:-9], "not valid JSON"),
        ('{"messages": ' + "[" * 100_000, "not valid JSON"),
        ('{"prompt": "Hi"}', "no `messages` or `conversations`"),
        ('{"messages": "Hi"}', "the messages must be a list of objects"),
        ('{"messages": [{"content": "Hi"}]}', "message 1: no `role` or `from`"),
        ('{"messages": [{"role": "user", "text": "Hi"}]}', "message 1: no `content` or `value`"),
        (LINE.replace("user", "\\u001b[2J"), r"message 2: the role '\x1b[2J' is none of"),
        (LINE.replace('"Be brief."', '[{"type": "image"}]'), "message 1: the content must be text"),
        (LINE[:-1] + ', "tools": [{}]}', "a tool or a tool call has no `name`"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_conversation_is_refused_by_its_line(line, cause, folder, tmp_path):
    path = written(tmp_path / "chats.jsonl", f"{LINE}\n\n{line}\n{LINE}\n")
    said = refusal("imatrix", folder, "--text", path, "--context", 32, "-o", tmp_path / "i.gguf")
    assert f"chats.jsonl: line 3: {cause}" in said
    assert list(tmp_path.iterdir()) == [path]


EACH = "{% for m in messages %}BODY{% endfor %}".replace
TURN = "<{{ m.role }}>{{ m.content }}"
LISTED = 'Be brief.\n\nYou can call these tools:\n{"name": "tide", "parameters": {"type": "object"}}'
ASKED, CALLED = TALK[1]["content"], '{"name": "tide", "arguments": {"port": "Brest"}}'
WITHOUT_TOOLS = f"<system>{LISTED}<user>{ASKED}<assistant>{CALLED}<user>12h"
TRANSCRIPT = f"System: {LISTED}\n\nUser: {ASKED}\n\nAssistant: {CALLED}\n\nUser: 12h\n\n"
NO_SYSTEM = f"<user>{LISTED}\n\n{ASKED}<assistant>{CALLED}<user>12h"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        pytest.param(None, TRANSCRIPT, id="none"),
        pytest.param(EACH("BODY", TURN), WITHOUT_TOOLS, id="ignores tools"),
        pytest.param(EACH("BODY", "<{{ m.role }}>{{ m.content[0].text }}"), WITHOUT_TOOLS, id="takes only parts"),
        pytest.param(EACH("BODY", "{{ raise_exception('no') if m.role == 'system' }}" + TURN), NO_SYSTEM, id="refuses"),
        pytest.param(EACH("BODY", "{% if m.role != 'system' %}" + TURN + "{% endif %}"), NO_SYSTEM, id="drops system"),
        pytest.param("{{ strftime_now('%Y') }}" + EACH("BODY", TURN), "2025" + WITHOUT_TOOLS, id="writes the date"),
        pytest.param("{% for", TRANSCRIPT, id="broken"),
        pytest.param("{{ messages.__class__.__mro__ }}" + EACH("BODY", TURN), TRANSCRIPT, id="leaves the sandbox"),
    ],
)
def test_nothing_of_a_conversation_is_lost_to_a_template(template, expected):
    needs.module("transformers")
    layout = ChatLayout({"tokenizer.chat_template": template} if template else {}, {})
    with collecting_warnings() as given:
        assert layout.text(conversation_of({"messages": WITH_CALL, "tools": [TOOL]})) == expected
    assert [notice.code for notice in given] == ["chat-template"] * bool(template and expected == TRANSCRIPT)


@pytest.mark.parametrize("name", ["Qwen-Qwen3-0.6B", "meta-llama-Llama-3.1-8B-Instruct", "openai-gpt-oss-120b"])
def test_a_published_template_takes_each_built_in_conversation_as_it_is(name, folder):
    template = needs.llama_cpp(f"src/models/templates/{name}.jinja").read_text(encoding="utf-8")
    judge = needs.module("transformers").AutoTokenizer.from_pretrained(folder)
    layout = ChatLayout({"tokenizer.chat_template": template}, judge.special_tokens_map)
    for kinds in (CALIBRATION.kinds(), EVALUATION.kinds()):
        for each in kinds["dialogue"].passages + kinds["tool_calls"].passages:
            theirs = judge.apply_chat_template(
                each.messages, each.tools or None, chat_template=template, tokenize=False
            )
            assert layout.text(each) == re.sub(r"(?<=Current date: )\S+", "2025-03-14", theirs)
