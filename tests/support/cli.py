"""Runs the command line."""

import os
import subprocess
import sys

from click.testing import CliRunner

from ggufsmith.tools.main import cli

PROGRAM = [sys.executable, "-c", "from ggufsmith.tools.start import main; main()"]


def invoke(*words):
    runner = CliRunner()
    runner.mix_stderr = False  # click 8.1 joins the two streams otherwise
    return runner.invoke(cli, [str(word) for word in words], catch_exceptions=False)


def succeed(*words):
    result = invoke(*words)
    assert result.exit_code == 0, result.stderr
    return result


def refusal(*words, status=1):
    """The one line with which a command is refused."""
    result = invoke(*words)
    assert (result.exit_code, result.stdout) == (status, ""), result.output
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("warning: ")]
    assert line.startswith("error: ")
    return line


def start(*words, environment=(), **options):
    """Starts the program as a process of its own, for tests that kill it, limit it or give it other settings."""
    command = [*PROGRAM, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | dict(environment), **pipes, **options)


def finish(process, status=0):
    """Waits for a process, and returns its standard error."""
    _, said = process.communicate(timeout=180)
    assert process.returncode == status, said
    assert "Traceback" not in said
    return said
