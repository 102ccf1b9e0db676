"""Searching the source for a name finds what importing every module would."""

import subprocess
import sys

from ggufsmith.convert.families import all_families, families_named
from ggufsmith.convert.projectors import all_projectors, find_projector


def test_every_name_finds_its_families():
    names = {name for family in all_families() for name in family.architectures}
    expected = {name: [family for family in all_families() if name in family.architectures] for name in names}
    assert sorted(name for name in names if families_named([name]) != expected[name]) == []


def test_every_name_finds_its_projector():
    first = {name: projector for projector in reversed(all_projectors()) for name in projector.architectures}
    assert [name for name in first if find_projector({"architectures": [name]}) is not first[name]] == []


def test_converting_a_llama_imports_few_families(checkpoint):
    script = "import sys, ggufsmith; ggufsmith.convert_model(sys.argv[1], dry_run=True); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, checkpoint], text=True).split()
    families = {name.split(".")[3] for name in loaded if name.startswith("ggufsmith.convert.families.")}
    assert "llama" in families
    assert len(families) < 8
