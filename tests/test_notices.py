"""Every refusal and warning is data, with a code that the manual explains."""

import ast
import json
import re
import warnings

import pytest

import ggufsmith
from support import cli
from support.needs import ROOT

MANUAL = (ROOT / "docs" / "messages.md").read_text("utf-8").partition("## Options")[2]
DOCUMENTED = set(re.findall(r"^\| `([a-z-]+)` \|", MANUAL, re.MULTILINE))
PLAIN_ERRORS = {name for name in ggufsmith.__all__ if name.endswith("Error")} - {"WeightError"}


def nodes():
    for package in ROOT.glob("*/__init__.py"):
        for path in package.parent.rglob("*.py"):
            yield from ((path, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


def test_the_manual_lists_exactly_the_codes_in_use():
    texts, codes = set(), set()
    for _, node in nodes():
        if isinstance(node, ast.Constant):
            texts.add(node.value)
        elif isinstance(node, ast.Call) and re.fullmatch(r"warn|note|Notice|\w+Error\.of", ast.unparse(node.func)):
            codes |= {first.value for first in node.args[:1] if isinstance(first, ast.Constant)}
    assert codes <= DOCUMENTED
    assert not DOCUMENTED - texts


def test_no_refusal_is_a_bare_message():
    calls = [(path, node) for path, node in nodes() if isinstance(node, ast.Call)]
    assert not [f"{path.name}:{call.lineno}" for path, call in calls if ast.unparse(call.func) in PLAIN_ERRORS]


def test_an_error_made_by_a_program_still_works():
    error = ggufsmith.FormatError("mine")
    assert (str(error), error.notice) == ("mine", ggufsmith.Notice("other", "", "mine"))


def test_wrong_usage_is_json_too(model):
    result = cli.invoke("quantize", model, "--target-size", "abc", "--json")
    assert (result.exit_code, json.loads(result.stdout)["error"]["code"]) == (2, "bad-option")


def test_a_result_carries_its_warnings_even_if_python_ignores_them(checkpoint, out):
    with warnings.catch_warnings(action="ignore"):
        result = ggufsmith.convert_model(checkpoint, out, "Q8_0", tensor_types={"absent": "q4_0"})
    (notice,) = [notice for notice in result.warnings if notice.code == "option-ignored"]
    assert notice.subject == "tensor_types"
    assert "absent" in notice.cause
    assert "inspect" in notice.remedy


def test_json_and_the_terminal_give_the_same_warnings(checkpoint, out):
    result = cli.succeed("convert", checkpoint, "-o", "first", "-o", out, "--tensor-type", "absent=q4_0", "--json")
    notices = [ggufsmith.Notice(**fields) for fields in json.loads(result.stdout)["warnings"]]
    assert {"--output", "--tensor-type"} <= {notice.subject for notice in notices}
    assert result.stderr.splitlines() == [f"warning: {notice}" for notice in notices]


@pytest.mark.parametrize(
    ("words", "code", "status"),
    [
        (["inspect", "{folder}/absent.gguf"], "not-found", 1),
        (["inspect", "{folder}/short.gguf"], "damaged-file", 1),
        (["quantize", "{folder}/model.gguf", "Q8_0"], "already-quantized", 1),
        (["quantize", "{folder}/model.gguf", "Q9_9"], "bad-option", 2),
        (["quantize", "{folder}/model.gguf", "Q8_0", "--tensor-type", "nonsense"], "bad-option", 2),
    ],
)
def test_a_refusal_is_one_json_document(model, words, code, status):
    model.with_name("short.gguf").write_bytes(model.read_bytes()[:-100])
    result = cli.invoke(*(word.format(folder=model.parent) for word in words), "--json")
    notice = ggufsmith.Notice(**json.loads(result.stdout)["error"])
    assert (result.exit_code, notice.code, result.stderr) == (status, code, f"error: {notice}\n")
