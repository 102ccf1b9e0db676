"""The command, and what it does when llama.cpp is missing, too old, or dies."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import ggufsmith
from ggufsmith.run.verify import runtime
from support import cli, needs

# Loads at once, and meets its first request with `act`. It holds a lock on the file `alive` for as long as it lives.
MOCK = """#!{python}
import fcntl, json, os, sys, time
from http.server import BaseHTTPRequestHandler, HTTPServer

os.chdir(os.path.dirname(__file__))
fcntl.flock(alive := open("alive", "w"), fcntl.LOCK_EX)
{start}

class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{{}}")

    def do_POST(self):
        with open("asked", "w") as file:
            json.dump(dict(os.environ, key=self.headers["Authorization"], words=sys.argv), file)
        {act}

HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""
HANG = "time.sleep(600)"


@pytest.fixture
def mock(tmp_path):
    def write(act="pass", start=""):
        (tmp_path / "llama-server").write_text(MOCK.format(python=sys.executable, act=act, start=start))
        (tmp_path / "llama-server").chmod(0o755)
        return tmp_path

    return write if sys.platform != "win32" else pytest.skip("the mock is a script")


@pytest.fixture
def verify(chat, converted):
    return lambda folder: ggufsmith.verify_model(converted(chat, "F16"), chat, llama_cpp=folder)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(folder):
    import fcntl

    with (folder / "alive").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.parametrize("older", [False, True])
def test_a_sound_file_passes(older, chat, converted):
    programs = needs.llama_cpp("bin/llama-server", older=older).parent
    printed = cli.succeed("verify", converted(chat, "Q4_K_M"), "--base", chat, "--llama-cpp", programs, "--json").stdout
    assert json.loads(printed)["ok"]
    statuses = {check["name"]: check["status"] for check in json.loads(printed)["checks"]}
    assert statuses == dict.fromkeys(("tokens", "template", "stop", "outputs"), "pass") | {"projector": "skipped"}


def test_a_fault_fails_its_own_check_and_prints_the_command(chat, spoiled, programs):
    path = spoiled(chat, "F16", {"tokenizer.ggml.add_bos_token": False})
    result = cli.invoke("verify", path, "--base", chat, "--llama-cpp", programs)
    lines = result.stdout.splitlines()
    assert result.exit_code == 1
    assert [line.split()[0] for line in lines if line.split()[1] == "fail"] == ["tokens"]
    assert lines[1].startswith("    ggufsmith edit ")


def test_without_llama_cpp_nothing_passes(chat, converted, tmp_path):
    result = cli.invoke("verify", converted(chat, "F16"), "--base", chat, "--llama-cpp", tmp_path)
    assert result.exit_code == 1
    assert result.stdout.count("skipped") == 5
    assert "llama.cpp/releases" in result.stdout


def test_an_unknown_architecture_asks_for_a_newer_build(chat, spoiled, programs):
    path = spoiled(chat, "F16", {"general.architecture": "llama9"})
    found = ggufsmith.verify_model(path, chat, llama_cpp=programs)
    assert not found.ok
    assert {check.status for check in found.checks} == {"skipped"}
    assert "too old" in found.checks[3].detail


def test_a_base_that_is_no_checkpoint_is_refused(chat, converted, tmp_path):
    assert "no config.json" in cli.refusal("verify", converted(chat, "F16"), "--base", tmp_path)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ({"act": "os.kill(os.getpid(), 9)"}, "crashed with signal 9 while answering /tokenize"),
        ({"start": "sys.exit('error: out of memory')"}, "exited with status 1 while loading the model: error: out of"),
        ({"act": HANG}, "gave no answer for 2 seconds"),
        ({"start": f"os.fork(); {HANG}"}, "gave no answer for 2 seconds"),
    ],
)
def test_a_crash_or_a_hang_is_reported_and_leaves_nothing(script, said, mock, verify, monkeypatch):
    monkeypatch.setattr(runtime, "PATIENCE", 2 if HANG in str(script) else 60)
    found = verify(folder := mock(**script))
    assert not found.ok
    assert said in found.checks[0].detail
    assert [check.status for check in found.checks] == ["fail", *["skipped"] * 4]
    wait_for(lambda: is_gone(folder))


def test_the_server_is_private_and_takes_no_settings_from_the_environment(mock, verify, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_ROPE_FREQ_BASE", "5")
    verify(folder := mock("os._exit(1)"))
    asked = json.loads((folder / "asked").read_text())
    assert [name for name in asked if name.startswith("LLAMA_")] == ["LLAMA_API_KEY"]
    assert asked["key"] == f"Bearer {asked['LLAMA_API_KEY']}"
    assert asked["LLAMA_API_KEY"] not in asked["words"]
    assert asked["words"][asked["words"].index("--host") + 1] == "127.0.0.1"


def test_an_interruption_leaves_nothing(mock, verify):
    with pytest.raises(KeyboardInterrupt):
        verify(folder := mock(f"os.kill({os.getpid()}, {signal.SIGINT:d}); {HANG}"))
    assert is_gone(folder)


@pytest.mark.parametrize("number", ["SIGTERM", "SIGKILL"])
def test_the_server_dies_with_us(number, mock):
    script = """
import sys
from ggufsmith.run.verify.server import serving
with serving(sys.argv[1:], 90) as server:
    server.tokenize("a")
"""
    folder = mock(HANG)
    with subprocess.Popen([sys.executable, "-c", script, folder / "llama-server"]) as ours:
        wait_for((folder / "asked").exists)
        assert not is_gone(folder)
        ours.send_signal(getattr(signal, number))
    wait_for(lambda: is_gone(folder))
