"""Records are found by being in their folder, and no other code names an architecture."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from ggufsmith.architectures.records import all_records, find
from support.needs import ROOT

# Projector types and tokenizers have names of their own, some of which are also those of architectures.
OTHER_NAMESPACES = ("records", "tokenizers", "projectors.py")


def run_python(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_each_name_has_one_record():
    assert max(Counter(record.name for record in all_records()).values()) == 1
    assert all(find(record.name) is record for record in all_records())


@pytest.mark.parametrize("name", ["novel", "", "llama5", "../llama"])
def test_an_unknown_name_gets_a_partial_record(name):
    record = find(name)
    assert record.name == name and record.is_partial and not record.is_for_llama_cpp


def test_a_new_file_is_found_with_no_list_and_only_the_needed_files_are_imported(tmp_path):
    (tmp_path / "novel.py").write_text(
        'from ..architecture import Architecture\nfrom ..parts import LLAMA\nRECORDS = (Architecture("novel2", LLAMA),)'
    )
    script = f"""
import sys
from ggufsmith.architectures import records
records.__path__.append({str(tmp_path)!r})
print(*(records.find(name).is_partial for name in ("novel2", "gemma3", "unknown")))
print(*sorted(name.rpartition(".")[2] for name in sys.modules if ".records." in name))
"""
    assert run_python(script) == ["False", "False", "True", "gemma", "novel"]


@pytest.mark.parametrize("room", ["architectures", "recipes", "write", "analyze"])
def test_only_the_records_name_architectures(room):
    names, found = {record.name for record in all_records()}, []
    for path in (path.relative_to(ROOT) for path in (ROOT / room).rglob("*.py")):
        if set(path.parts).isdisjoint(OTHER_NAMESPACES):
            for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
                words = node.value.split() if isinstance(node, ast.Constant) and isinstance(node.value, str) else ()
                if words and names.issuperset(words):
                    found.append((str(path), node.value))
    assert not found
