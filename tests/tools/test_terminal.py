import json

import numpy as np
import pytest

import ggufsmith
from ggufsmith.arguments import size_in_bytes
from ggufsmith.tools import progress
from support import cli
from support.checkpoints import save_gguf

HOSTILE = "\x1b]0;title\x07\x9b2J\u202e\nerror: forged [bold]"


@pytest.mark.parametrize("words", [["inspect"], ["inspect", "--json"], ["quantize", "--dry-run", "Q8_0"]])
def test_text_from_a_file_stays_text(tmp_path, words):
    tensors = {HOSTILE: np.ones((2, 32), np.float32)}
    path = save_gguf(tmp_path / "m.gguf", tensors, HOSTILE, **{"general.name": HOSTILE, HOSTILE: b"\xff"})
    lines = cli.succeed(words[0], path, *words[1:]).output.split("\n")
    assert any("forged [bold]" in line for line in lines)
    assert all(line.isprintable() and not line.startswith("error") for line in lines)


def test_json_has_the_promised_fields_and_no_nan(tmp_path):
    path = save_gguf(tmp_path / "m.gguf", {"t": np.ones((2, 32), np.float16)}, odd=float("nan"))
    printed = json.loads(cli.succeed("inspect", path, "--json").stdout, parse_constant=pytest.fail)
    assert (printed["format"], printed["metadata"]) == ("gguf", {"general.architecture": "llama", "llama.odd": None})
    expected = {"name": "t", "type": "F16", "shape": [2, 32], "offset": path.stat().st_size - 128, "nbytes": 128}
    assert expected.items() <= printed["tensors"][0].items()


def test_info_follows_the_override():
    process = cli.start("info", environment={"GGUFSMITH_ISA": "baseline"})
    lines = [line.rsplit(maxsplit=1) for line in process.communicate()[0].splitlines()]
    assert ["instruction set", "baseline"] in lines
    assert ["version", ggufsmith.info().version] in lines
    assert "GGUFSMITH_ISA" in cli.finish(cli.start("info", environment={"GGUFSMITH_ISA": "mmx"}), 2)


def test_a_terminal_gets_a_bar_for_each_stage(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: True)
    with progress.showing_progress() as show:
        assert not capsys.readouterr().err
        show("Reading", 1, 4)
        show("Writing", 3, 4)
    drawn = capsys.readouterr().err
    assert all(word in drawn for word in ("Reading", "25%", "Writing", "75%"))


def test_a_log_gets_progress_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 5, 30]).__next__)
    with progress.showing_progress() as show:
        for done in (0, 1, 25):
            show("Writing", done, 100)
    assert capsys.readouterr().err == "Writing: 25%, 0:01:30 left\n"


@pytest.mark.parametrize(
    ("text", "size"), [("12", 12), ("4.5G", 4_500_000_000), ("500 mb", 500_000_000), ("2KiB", 2048)]
)
def test_sizes(text, size):
    assert size_in_bytes(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1G", "1,5G", "1X"])
def test_bad_sizes(text):
    with pytest.raises(ggufsmith.OptionError):
        size_in_bytes(text)
