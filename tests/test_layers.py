"""Imports point one way, only `tools` prints, and start-up loads nothing heavy."""

import ast
import pkgutil
import subprocess
import sys

import pytest

import ggufsmith
from ggufsmith.tools import commands
from support.needs import ROOT

ROOMS = "quant formats architectures recipes write convert analyze run calibrate publish api tools".split()  # noqa: SIM905
RANKS = {room: rank for rank, room in enumerate(ROOMS)}
ALSO_BARRED = {"convert": {"recipes", "write"}, "analyze": {"convert"}, "tools": set(ROOMS[:-2])}


def nodes(layer):
    for path in sorted((ROOT / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            yield path.relative_to(ROOT), node


def imported(path, node):
    """The layers and the outside packages that a statement imports."""
    if isinstance(node, ast.Import):
        return {alias.name.partition(".")[0] for alias in node.names}
    if not isinstance(node, ast.ImportFrom):
        return set()
    if not node.level:
        return {node.module.partition(".")[0]}
    package = [part for part in path.parent.parts if part != "api"]
    module = package[: len(package) - node.level + 1] + (node.module.split(".") if node.module else [])
    tops = {(*module, alias.name)[0] for alias in node.names}
    return {top if top in RANKS else "api" for top in tops}


@pytest.mark.parametrize("layer", RANKS)
def test_imports_point_one_way(layer):
    barred = {other for other, rank in RANKS.items() if rank >= RANKS[layer]} - {layer} | {"ggufsmith"}
    barred |= ALSO_BARRED.get(layer, set())
    assert not {(str(path), name) for path, node in nodes(layer) for name in imported(path, node) & barred}


@pytest.mark.parametrize("layer", [layer for layer in RANKS if layer != "tools"])
def test_only_tools_prints(layer):
    for path, node in nodes(layer):
        assert not imported(path, node) & {"click", "rich"}, path
        assert not (isinstance(node, ast.Name) and node.id == "print"), path


def test_start_up_loads_nothing_heavy():
    script = "import sys, ggufsmith.tools.commands.quantize; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"torch", "transformers", "ray", "gguf", "huggingface_hub", "tokenizers", "jinja2", "rich"}


def loaded_by(*words):
    script = "import sys, atexit, ggufsmith.tools.start as s; atexit.register(lambda: print(*sys.modules)); s.main()"
    return set(subprocess.check_output([sys.executable, "-c", script, *words], text=True).split())


def test_the_list_of_commands_is_whole_and_imports_none_of_them():
    assert list(commands.SUMMARIES) == [module.name for module in pkgutil.iter_modules(commands.__path__)]
    loaded = loaded_by("--help")
    assert {"convert", "click"} <= loaded
    assert not loaded & {"numpy", "ggufsmith.tools.commands.convert"}


def test_inspect_loads_neither_the_checks_nor_the_writer():
    loaded = loaded_by("inspect", "--help")
    assert "ggufsmith.analyze.summary" in loaded
    assert not loaded & {f"ggufsmith.{name}" for name in ("analyze.checks", "analyze.difference", "write", "convert")}


def test_every_public_name_exists():
    assert all(getattr(ggufsmith, name).__name__ == name for name in ggufsmith.__all__)
    assert not hasattr(ggufsmith, "read_model")
