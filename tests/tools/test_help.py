import re
import shlex

import click
import pytest

from ggufsmith.frontend import MIXES
from ggufsmith.tools.main import cli as program
from support import cli

CONTEXT = click.Context(program)


@pytest.mark.parametrize("name", program.list_commands(CONTEXT))
def test_a_command_has_examples_that_it_can_parse(name):
    examples = re.findall(rf"^ +ggufsmith {name}\b([^|\n]*)", cli.succeed(name, "-h").stdout, re.MULTILINE)
    assert examples
    for words in examples:
        program.get_command(CONTEXT, name).make_context(name, shlex.split(words))


def test_convert_groups_its_options_and_names_its_types():
    text = cli.succeed("convert", "--help").stdout
    assert re.findall(r"^(\w[\w ]*):$", text, re.MULTILINE) == [
        "Output",
        "Tensor types",
        "Quality",
        "Source",
        "General",
    ]
    assert set(MIXES) <= set(re.findall(r"\w+", text))
