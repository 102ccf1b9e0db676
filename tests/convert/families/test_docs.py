"""The pages on families say what the code does."""

import re

import numpy as np
import pytest

from ggufsmith.convert.families import all_families
from ggufsmith.convert.family import Family
from support import needs
from support.assistants import ASSISTANTS
from support.cases import CASES
from support.families import family_of

FAMILIES = sorted((family for family in all_families() if isinstance(family, Family)), key=lambda f: f.name.lower())
HEADER = ("Family", "`model_type`", "llama.cpp architecture", "Error under", "Export")


def row(family):
    model_types = [name for name in family.architectures if name.islower()]
    cases = [case for case in (CASES | ASSISTANTS).values() if case.model_type in model_types]
    tolerances = [case.tolerance for case in cases if family_of(case.config) is family]
    checked = np.format_float_scientific(max(tolerances), trim="-", exp_digits=1) if tolerances else "**unverified**"
    nearest = sorted(FAMILIES, key=lambda other: not issubclass(family.config, other.config))
    exporters = [
        other.name for other in nearest if other.restore and not other.unexported and other.target == family.target
    ]
    if not all(case.exports for case in CASES.values() if case.model_type in model_types):
        exporters = []
    export = "no" if family.unexported else "yes" if family.restore else f"as {exporters[0]}" if exporters else "no"
    return family.name, ", ".join(f"`{name}`" for name in model_types), f"`{family.target}`", checked, export


def table():
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (HEADER, ["---"] * len(HEADER), *map(row, FAMILIES)))


def test_the_table_of_families_is_the_codes():
    page = (needs.ROOT / "docs/families.md").read_text(encoding="utf-8")
    assert f"\n\n{table()}\n" in page, f"the table in docs/families.md should be:\n\n{table()}"


@pytest.mark.parametrize(("heading", "module"), [("A family", "families/llama"), ("A projector", "projectors/gemma3")])
def test_the_examples_are_the_codes(heading, module):
    page = (needs.ROOT / "docs/adding-a-family.md").read_text(encoding="utf-8")
    example = re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    assert example in (needs.ROOT / f"convert/{module}.py").read_text(encoding="utf-8")
