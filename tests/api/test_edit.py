import errno
import itertools
import json
import os
import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith import check_model, edit_model, split_model
from ggufsmith.formats.gguf import journal
from ggufsmith.formats.output import PendingFile
from ggufsmith.formats.sources import FileSource
from support.checkpoints import save_gguf, stored_tensors
from support.cli import invoke, refusal, succeed

TEMPLATE = "tokenizer.chat_template"
# The name comes before the vocabulary, so nearly all of the header moves.
SHORTER = {"general.name": "A name", TEMPLATE: "{{ messages }}"}


def field(path, key):
    found = gguf.GGUFReader(path).fields[key]
    return "/".join(type.name for type in found.types), found.contents()


def metadata(path):
    return ggufsmith.open_model(path).metadata


@pytest.mark.parametrize(
    ("setting", "types", "value"),
    [
        ("general.name=123", "STRING", "123"),
        ("general.name=a=b", "STRING", "a=b"),
        ("llama.context_length=512", "UINT32", 512),
        ("llama.rope.scaling.factor=2", "FLOAT32", 2.0),
        ("llama.attention.head_count_kv=[2, 2]", "ARRAY/UINT32", [2, 2]),
        ("tokenizer.ggml.add_eos_token=true", "BOOL", True),
        ('general.tags=["модель", ""]', "ARRAY/STRING", ["модель", ""]),
        ("x=7", "UINT32", 7),
        ("x=-7", "INT32", -7),
        ("x=5000000000", "INT64", 5_000_000_000),
        ("x=0.5", "FLOAT32", 0.5),
        ("x=[1, 2]", "ARRAY/INT32", [1, 2]),
        ("x=[1, 0.5]", "ARRAY/FLOAT32", [1, 0.5]),
        ("x=[a]", "STRING", "[a]"),
        ("x=", "STRING", ""),
        ("x:string=7", "STRING", "7"),
        ("x:UINT64=18446744073709551615", "UINT64", 2**64 - 1),
        ("x:float64=0.1", "FLOAT64", 0.1),
        ("x:bool[]=[true, false]", "ARRAY/BOOL", [True, False]),
        *((f"x:{name}=7", name.upper(), 7) for name in ("uint8", "int8", "uint16", "int16")),
    ],
)
def test_values_of_every_type(setting, types, value, model, tmp_path):
    succeed("edit", model, "-o", tmp_path / "out.gguf", "--set", setting)
    assert field(tmp_path / "out.gguf", setting.split("=")[0].split(":")[0]) == (types, value)


def test_values_from_python(model):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="array of arrays"):
        edit_model(model, set={"text": "7", "small": np.int8(1), "nested": [[1], ["a"], []]})
        edit_model(model, set={"small": 2})
    found = ggufsmith.open_model(model)
    assert [(found.metadata[key], found.metadata_types[key]) for key in ("text", "small", "nested")] == [
        ("7", "string"), (2, "int8"), ([[1], ["a"], []], "array[]"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--set", "llama.context_length=-1"], 2, "does not fit the type uint32"),
        (["--set", "llama.context_length=1.5"], 2, "does not fit the type uint32"),
        (["--set", "llama.rope.freq_base=1e60"], 2, "does not fit the type float32"),
        (["--set", "general.tags=one"], 2, "JSON list"),
        (["--set", "x:u33=1"], 2, "unknown type"),
        (["--set", "general.name=caf\udce9"], 2, "UTF-8"),
        (["--set", "caf\udce9=1"], 2, "UTF-8"),
        (["--set", r'general.tags=["\udce9"]'], 2, "UTF-8"),
        (["--set", "=1"], 2, "needs a name"),
        (["--set", "split.count=2"], 2, "cannot be edited"),
        (["--set", "general.name=a", "--remove", "general.name"], 2, "more than once"),
        (["--set", "general.alignment=48"], 1, "power of two"),
        (["--remove", "tokenizer.chat_templat"], 1, f"did you mean {TEMPLATE}?"),
        (["--set-file", "x=absent.jinja"], 1, "absent.jinja"),
    ],
)
def test_refusals_change_nothing(words, status, cause, model):
    before = model.read_bytes()
    assert cause in refusal("edit", model, *words, status=status)
    assert model.read_bytes() == before and list(model.parent.iterdir()) == [model]


def test_a_new_file(model, tmp_path, loader):
    before, out = model.read_bytes(), tmp_path / "out.gguf"
    (template := tmp_path / "chat.jinja").write_bytes("\ufeff{{ 'é' }}\r\n".encode())
    succeed("edit", model, "-o", out, "--set-file", f"{TEMPLATE}={template}", "--remove", "general.file_type")
    expected = metadata(model) | {TEMPLATE: "{{ 'é' }}\n"}
    assert list(metadata(out).items()) == [item for item in expected.items() if item[0] != "general.file_type"]
    assert model.read_bytes() == before and stored_tensors(out) == stored_tensors(model) and loader.loads(out)
    assert "overwrite an input" in refusal("edit", model, "-o", model, "--set", "x=1")
    assert "overwrite an input" in refusal("edit", model, "-o", template, "--set-file", f"x={template}")


def test_an_edit_that_breaks_the_model_warns(model):
    assert "does not parse" in succeed("edit", model, "--set", TEMPLATE + "={% if").stderr
    assert not succeed("edit", model, "--set", "x=1").stderr


@pytest.mark.filterwarnings("ignore:tokenizer.chat_template")
def test_no_tensor_is_read_or_moved_if_the_header_fits(model, loader, monkeypatch):
    start, before, inode = gguf.GGUFReader(model).data_offset, model.read_bytes(), model.stat().st_ino
    longest, reads, read = len(metadata(model)[TEMPLATE]), [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda self, at, count: reads.append(count) or read(self, at, count))
    # Shorter by each amount around one alignment, by a lot, then as long as it was.
    for length in (*range(longest - 1, longest - 70, -1), 0, longest):
        assert not edit_model(model, set={TEMPLATE: "x" * length}).copied
        assert metadata(model)[TEMPLATE] == "x" * length
        assert model.read_bytes()[start:] == before[start:] and model.stat().st_ino == inode
        assert length % 16 or loader.loads(model)
    assert max(reads) < len(before) / 4 and "edit.padding" not in metadata(model)


@pytest.mark.filterwarnings("ignore:tokenizer.chat_template")
def test_a_header_that_outgrows_its_room(model, tmp_path, loader):
    tensors, link = stored_tensors(model), tmp_path / "link.gguf"
    link.symlink_to(model)
    model.chmod(0o640)
    assert edit_model(link, set={TEMPLATE: "x" * 9000}).copied
    assert link.is_symlink() and model.stat().st_mode & 0o777 == 0o640 and len(list(tmp_path.iterdir())) == 2
    assert metadata(model)[TEMPLATE] == "x" * 9000 and stored_tensors(model) == tensors and loader.loads(model)


@pytest.mark.parametrize("alignment", [8, 64, 4096])
@pytest.mark.filterwarnings("error")
def test_other_alignments(alignment, tmp_path):
    tensors = {name: np.arange(3, dtype=np.float32) for name in "ab"}
    path = save_gguf(tmp_path / "a.gguf", tensors, "new", alignment=alignment, note="x" * 5000)
    before = stored_tensors(path)
    for change in ({"note": "x" * 4990}, {"note": ""}, {"general.alignment": 16}):
        edit_model(path, set=change)
        assert stored_tensors(path) == before and change.items() <= metadata(path).items()


@pytest.mark.parametrize("length", [10, 9000])
@pytest.mark.parametrize("bare_first", [False, True])
@pytest.mark.filterwarnings("ignore:tokenizer.chat_template")
def test_only_the_first_shard_changes(length, bare_first, model, tmp_path, loader):
    first, *others = split_model(model, tmp_path / "part", 300_000, no_tensor_first_split=bare_first).paths
    stamps = [path.stat().st_mtime_ns for path in others]
    edit_model(first, set={TEMPLATE: "x" * length})
    assert [path.stat().st_mtime_ns for path in others] == stamps and metadata(first)[TEMPLATE] == "x" * length
    assert stored_tensors(first, *others) == stored_tensors(model) and loader.loads(first)


def test_two_edits_at_once_are_refused(model):
    other = PendingFile(model)
    assert "another run" in refusal("edit", model, "--set", "x=1")
    other.discard()


def test_a_crash_at_any_point(model, tmp_path, loader, monkeypatch):
    """Each write is torn in several ways, for a disk may keep any of its sectors. The file is saved in each state."""
    old, tensors, states = model.read_bytes(), stored_tensors(model), []

    def torn_write(path, offset, data):
        before = path.read_bytes()
        write(path, offset, data)
        after = path.read_bytes()
        sectors = np.arange(len(after)) // 512
        middle = (offset + len(data) // 2) // 512
        for kept in (sectors <= middle, sectors >= middle, sectors % 2 == 0, sectors >= 0):
            earlier = np.frombuffer(before.ljust(len(after), b"\0"), np.uint8)
            states.append(np.where(kept, np.frombuffer(after, np.uint8), earlier).tobytes())

    write, headers = journal._write, [metadata(model)]
    with monkeypatch.context() as patch:
        patch.setattr(journal, "_write", torn_write)
        edit_model(model, set=SHORTER)
    headers.append(metadata(model))
    new, outcomes = model.read_bytes(), set()
    for state in states:
        (path := tmp_path / "moved.gguf").write_bytes(state)
        seen = json.loads(succeed("inspect", path, "--json").stdout)["metadata"]
        whole = state.startswith((old, new))
        assert seen in headers and loader.loads(path) == whole == (invoke("check", path).exit_code == 0)
        succeed("edit", path)
        assert path.read_bytes().startswith((old, new)[headers.index(seen)]) and stored_tensors(path) == tensors
        assert journal._COPY_TAG not in path.read_bytes()
        outcomes.add((headers.index(seen), whole))
    assert outcomes == {(0, True), (0, False), (1, True)}


def test_a_killed_edit_is_finished_by_running_it_again(model, tmp_path):
    finished = shutil.copy(model, tmp_path / "finished.gguf")
    edit_model(finished, set=SHORTER)
    old = model.read_bytes()
    for step in itertools.count():
        model.write_bytes(old)
        if not (child := os.fork()):
            calls = itertools.count()
            os.fsync = lambda _, step=step, calls=calls: next(calls) == step and os._exit(9)
            try:
                edit_model(model, set=SHORTER)
            finally:
                os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
        succeed("edit", model, *(f"--set={key}={value}" for key, value in SHORTER.items()))
        assert model.read_bytes() == finished.read_bytes() and len(list(tmp_path.iterdir())) == 2
    assert step == 5


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("step", range(4))
def test_an_interruption_leaves_the_old_file(step, fault, model, monkeypatch):
    old, calls, write = model.read_bytes(), itertools.count(), journal.write_at

    def failing(path, offset, data):
        if next(calls) == step:
            write(path, offset, data[: len(data) // 2 // 512 * 512])
            raise fault
        write(path, offset, data)

    monkeypatch.setattr(journal, "write_at", failing)
    with pytest.raises(type(fault)):
        edit_model(model, set=SHORTER)
    assert model.read_bytes() == old and check_model(model).ok


def test_long_tensor_names_of_other_runtimes_are_kept(tmp_path):
    path = save_gguf(tmp_path / "image.gguf", {"n" * 100: np.ones(3, np.float32)}, "flux")
    succeed("edit", path, "-o", tmp_path / "out.gguf", "--set", "x=1")
    assert stored_tensors(tmp_path / "out.gguf") == stored_tensors(path) and check_model(path).ok


def test_a_name_that_llama_cpp_would_not_load_is_not_written(tmp_path):
    tensors = {"a": np.ones(300, np.float32), "é" * 32: np.ones(300, np.float32)}
    path, out = save_gguf(tmp_path / "a.gguf", tensors), tmp_path / "out.gguf"
    for words in (["edit", path, "-o", out], ["split", path, out, "--max-size", 1500], ["quantize", path, out, "Q8_0"]):
        assert "no name longer than 63 bytes" in refusal(*words)
    assert list(tmp_path.iterdir()) == [path]
    assert [f.severity for f in check_model(path).findings if "no name longer" in f.cause] == ["error"]


@pytest.mark.parametrize("trailer", [b"", b"a signature" * 100], ids=["plain", "with a trailer"])
@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_undoing_an_interrupted_edit_leaves_no_copy_of_the_header(steps, trailer, model, monkeypatch):
    model.write_bytes(old := model.read_bytes() + trailer)
    states, write = [], journal._write
    with monkeypatch.context() as patch:
        patch.setattr(journal, "_write", lambda *what: write(*what) or states.append(model.read_bytes()))
        edit_model(model, set=SHORTER)
    new = model.read_bytes()
    model.write_bytes(states[steps - 1])
    succeed("edit", model)
    assert model.read_bytes() == (new if steps == 4 else old)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("llama.context_lenght=512", ["did you mean llama.context_length, which is 256?"]),
        ("context_length=512", ["did you mean llama.context_length, which is 256?"]),
        ("qwen2.context_length=512", ["did you mean llama.context_length, which is 256?"]),
        ("llama.rope.scaling.facter=2", ["did you mean llama.rope.scaling.factor, which is not set?"]),
        ("tokenizer.ggml.eos_tokn_id=2", ["did you mean tokenizer.ggml.eos_token_id, which is"]),
        ("tokenizer.ggml.chat_template=chatml", [f"did you mean {TEMPLATE}, which is '{{% for"]),
        ("tokenizer.ggml.token_type[5]=3", ["item 5 of tokenizer.ggml.token_type is still 1", "whole array"]),
        ("tokenizer.ggml.tokens.9999=a", ["item 9999 of tokenizer.ggml.tokens is past its end"]),
        (f"{TEMPLATE}=chat_template.jinja", ["a file's name", "it was '{% for", "--set-file"]),
        (TEMPLATE + '={"chat_template": "{{ messages }}"}', ["tokenizer_config.json", "it was '{% for"]),
    ],
)
def test_a_slip_gets_a_warning_with_what_was_meant_and_the_old_value(setting, said, model):
    (warning,) = succeed("edit", model, "--set", setting).stderr.splitlines()
    assert all(words in warning for words in said), warning


def test_new_keys_that_are_no_slips_get_no_warning(model):
    keys = ["general.notes=a", "general.base_model.0.name=a", "tokenizer.ggml.eot_token_id=1", "my.key=1"]
    keys += ["llama.rope.scaling.factor=2", f"{TEMPLATE}.tool_use=chatml", "general.base_model.1.name=b"]
    assert not any(succeed("edit", model, "--set", key).stderr for key in keys)


def test_a_lone_key_to_remove_is_not_a_list_of_letters(model):
    edit_model(model, remove=TEMPLATE)
    assert TEMPLATE not in metadata(model)


@pytest.mark.parametrize("blob", ["0f" * 32, "sha256-" + "0f" * 32], ids=["Hub", "Ollama"])
def test_editing_a_download_cache_s_file_in_place_warns(blob, model, tmp_path):
    (tmp_path / "blobs").mkdir()
    model.symlink_to(model.rename(tmp_path / "blobs" / blob))
    assert not succeed("edit", model, "-o", tmp_path / "own.gguf", "--set", "x=1").stderr
    warning = succeed("edit", model, "--set", "x=1").stderr
    assert "cache's copy" in warning and "-o" in warning


def test_each_old_and_new_value_is_printed(model):
    words = "--set", "llama.context_length=512", "--set", "general.sampling.temp=0.7", "--remove", "general.file_type"
    longer = f"{TEMPLATE}={metadata(model)[TEMPLATE]}{'{{ eos_token }}' * 6}"
    lines = succeed("edit", model, *words, "--set", longer, "--set", "llama.block_count=2").stdout.splitlines()
    assert sorted(lines[:-1]) == [
        '  new from 1,240: "{{ eos_token }}{{ eos_token }}{{ eos_token }}{{ eos_token }}{{ eos_token }}{...',
        '  old from 1,240: ""',
        "general.file_type: 15 -> (not set)",
        "general.sampling.temp: (not set) -> 0.7",
        "llama.context_length: 256 -> 512",
        f"{TEMPLATE}:",
    ]


@pytest.mark.parametrize("output", [None, "new/out.gguf"])
@pytest.mark.parametrize("name", ["a", "a" * 9000], ids=["fits", "outgrows"])
def test_a_dry_run_writes_nothing_and_foretells_the_edit(name, output, model, tmp_path):
    output, stamp = output and tmp_path / output, model.stat().st_ctime_ns
    foretold = edit_model(model, output, set={"general.name": name}, dry_run=True)
    assert "dry run" in succeed("edit", model, "--set", "x=1", "--dry-run").stdout
    assert model.stat().st_ctime_ns == stamp and list(tmp_path.iterdir()) == [model]
    assert replace(foretold, written=True) == edit_model(model, output, set={"general.name": name}) != foretold
    assert foretold.size == foretold.paths[0].stat().st_size and [change.b for change in foretold.changes] == [name]
    assert "overwrite an input" in refusal("edit", model, "-o", model, "--dry-run")


@pytest.mark.parametrize(("given", "token"), [("<s>", "<s>"), (" ", "Ġ"), ("\n", "Ċ"), ("1", "<s>"), (" 1\n", "<s>")])
def test_a_token_is_given_by_its_text_or_its_id(given, token, model):
    key, id = "tokenizer.ggml.eos_token_id", metadata(model)["tokenizer.ggml.tokens"].index(token)
    assert f'{key}: 2 "</s>" -> {id} "{token}"' in succeed("edit", model, "--set", f"{key}={given}").stdout
    assert field(model, key) == ("UINT32", id)


def test_a_token_is_looked_up_in_the_vocabulary_that_the_edit_leaves(model):
    key, tokens = "tokenizer.ggml.eos_token_id", metadata(model)["tokenizer.ggml.tokens"]
    assert "did you mean '</s>'" in refusal("edit", model, "--set", f"{key}=</S>")
    edit_model(model, set={key: "<end>", "tokenizer.ggml.tokens": [*tokens[:-1], "<end>"]})
    assert metadata(model)[key] == len(tokens) - 1
