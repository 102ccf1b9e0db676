"""A reranker's Jinja chat template as llama.cpp holds it: plain text with `{query}` and `{document}` in it.

Only templates that select, compare and print are filled in. These cannot call anything, or grow without bound.
"""

import re
from collections.abc import Mapping
from typing import Any

_MAX_CHARACTERS = 8192
_FILTERS = ("default", "first", "last", "length", "list", "map", "selectattr", "trim")
_TESTS = ("==", "defined", "eq", "equalto", "none", "string", "undefined")
_NODES = frozenset(
    {
        *("Output", "TemplateData", "Const", "Name", "Getattr", "Getitem", "Filter", "Keyword", "Test", "Assign"),
        *("For", "If", "CondExpr", "Compare", "Operand", "And", "Or", "Not", "Neg", "Add", "Concat"),
    }
)
_SLOT = re.compile(r"\{(query|document)\}")


def rerank_prompt(template: str, instruction: object, options: Mapping[str, Any]) -> str | None:
    """None unless the template puts a fixed text around the pair, which it gets as from sentence-transformers."""
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters = {name: environment.filters[name] for name in _FILTERS}
    environment.tests = {name: environment.tests[name] for name in _TESTS}
    environment.globals = {}
    system = [{"role": "system", "content": instruction}] if instruction else []

    def filled(**pair: str) -> str:
        messages = [*system, *({"role": role, "content": text} for role, text in pair.items())]
        return compiled.render({"add_generation_prompt": False, **options, "messages": messages})

    # Spaces at the ends show a template that trims, which llama.cpp would not do.
    sample = {"query": " Which?\n", "document": "\tThis one. "}
    try:
        if len(f"{template}{instruction}{options}") > _MAX_CHARACTERS:
            return None
        if not _is_plain(tree := environment.parse(template), {*options, "add_generation_prompt", "messages"}):
            return None
        compiled = environment.from_string(tree)
        prompt = filled(query="{query}", document="{document}")
        is_faithful = _SLOT.sub(lambda slot: sample[slot[1]], prompt) == filled(**sample)
    except (TemplateError, RecursionError, SyntaxError, TypeError, ValueError):
        return None
    return prompt if is_faithful and set(_SLOT.findall(prompt)) == set(sample) else None


def _is_plain(tree: Any, given: set[str]) -> bool:
    """Also not plain: a template that uses a variable which only transformers supplies, such as `eos_token`."""
    from jinja2 import nodes

    names = list(tree.find_all(nodes.Name))
    return (
        all(type(node).__name__ in _NODES for node in tree.find_all(nodes.Node))
        and not any(name.name.endswith("_token") and name.name not in given for name in names)
        and not any(assignment.find((nodes.Add, nodes.Concat)) for assignment in tree.find_all(nodes.Assign))
        and not any(name.name == "messages" and name.ctx != "load" for name in names)
        and all(
            loop.iter == nodes.Name("messages", "load") and not loop.find(nodes.For)
            for loop in tree.find_all(nodes.For)
        )
    )
