"""Runs the command line in this process."""

from click.testing import CliRunner

from ggufsmith.tools.main import cli


def invoke(*words):
    return CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)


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
