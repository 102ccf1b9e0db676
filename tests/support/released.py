"""Describes the public interface of whichever ggufsmith is installed, as short facts that a later one must keep.

To record a release, install it and run this in tests/:

    python -m support.released api/released/VERSION.json
"""

import inspect
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import click

import ggufsmith

from . import cli, released_files
from .checkpoints import save_llama

_JSON_TYPES = {bool: ":boolean", int: ":number", float: ":number", str: ":string", dict: ":object"}


def python_interface():
    facts = {}
    for name in ggufsmith.__all__:
        value = getattr(ggufsmith, name)
        facts |= _class(name, value) if inspect.isclass(value) else {f"{name}()": _parameters(value)}
    return facts


def _parameters(function):
    """As a `def` lists them, such as `["path", "output=None", "*", "progress=None"]`."""
    listed = []
    for p in inspect.signature(function).parameters.values():
        if not re.match("_|self$", p.name):
            listed += ["*"] * (p.kind is p.KEYWORD_ONLY and "*" not in listed)
            listed.append(p.name if p.default is p.empty else f"{p.name}={p.default!r}")
    return listed


def _class(name, cls):
    bases = [f"is {base.__name__}" for base in cls.__mro__[1:-1] if not base.__name__.startswith("_")]
    own = [base for base in cls.__mro__ if base.__module__.startswith("ggufsmith")]
    members = {key: value for base in reversed(own) for key, value in vars(base).items()}
    fields = [key for base in own for key in inspect.get_annotations(base)]
    assigned = [key for base in own for key in re.findall(r"self\.(\w+) = ", inspect.getsource(base))]
    public = sorted(key for key in {*members, *fields, *assigned} if re.match("[a-z]|__enter__", key))
    facts = {name: bases + [f".{key}" for key in public]}
    if fields and not issubclass(cls, Exception):  # dataclasses and named tuples, whose fields have an order
        facts[f"{name}()"] = _parameters(cls)
    methods = [key for key in public if inspect.isfunction(members.get(key))]
    return facts | {f"{name}.{key}()": _parameters(members[key]) for key in methods}


def command_line():
    context = click.Context(cli.cli)
    commands = {name: cli.cli.get_command(context, name) for name in cli.cli.list_commands(context)}
    return {"ggufsmith": _flags(cli.cli)} | {f"ggufsmith {name}": _flags(each) for name, each in commands.items()}


def _flags(command):
    facts = []
    for position, argument in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        facts += [f"argument {position}"] + [f"argument {position} repeats"] * (argument.nargs == -1)
        facts += [f"requires argument {position}"] * argument.required
    for option in (p for p in command.params if isinstance(p, click.Option)):
        spellings = option.opts + option.secondary_opts
        name = max(spellings, key=len)
        facts += [spelling + ("" if option.is_flag else " VALUE" * option.nargs) for spelling in spellings]
        facts += [f"{name} {choice}" for choice in getattr(option.type, "choices", ())]
        facts += [f"{name} repeats"] * option.multiple + [f"requires {name}"] * option.required
    return facts


def json_fields(folder):
    """Of the commands that need no torch."""
    checkpoint = save_llama(folder / "Tiny-1M")
    half, small = (output.path for output in ggufsmith.convert_model(checkpoint, folder, ["F16", "Q4_0"]).outputs)
    # With these keys the summary has all its parts.
    keys = {"llama.expert_count": 4, "llama.expert_used_count": 2, "tokenizer.chat_template": "{{ messages }}"}
    with warnings.catch_warnings(action="ignore"):
        ggufsmith.edit_model(small, set=keys)
    (flawed := folder / "flawed.gguf").write_bytes(released_files.padded_gguf())
    return {
        "inspect --json": _printed("inspect", small, "--stats", "--context", 64),
        "check --json": _printed("check", flawed),
        "diff --json": _printed("diff", half, small),
    }


def eval_fields(folder):
    checkpoint, text = save_llama(folder / "Tiny-1M"), released_files.save_text(folder)
    path = ggufsmith.convert_model(checkpoint, folder, "Q4_0").path
    return {"eval --json": _printed("eval", path, "--base", checkpoint, "--text", text, "--chunks", 1, "--context", 8)}


def _printed(*words):
    return list(dict.fromkeys(_paths(json.loads(cli.invoke(*words, "--json").stdout), "")))


def _paths(value, path):
    """Each field with its JSON type, as in `.tensors[].name:string`."""
    if isinstance(value, dict) and path != ".metadata":  # whose keys are the file's
        for key, item in value.items():
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        for item in value:
            yield from _paths(item, f"{path}[]")
    else:
        yield path + _JSON_TYPES.get(type(value), "")


def broken(released, current):
    """What a release offered and is gone, and what is now required and was not."""
    found = [f"{subject} is gone" for subject in released.keys() - current.keys()]
    for subject in released.keys() & current.keys():
        old, new = _promises(subject, released[subject]), _promises(subject, current[subject])
        found += [f"{subject} lost {fact}" for fact in old - new if not fact.startswith("requires ")]
        found += [f"{subject} now {fact}" for fact in new - old if fact.startswith("requires ")]
    return sorted(found)


def _promises(subject, facts):
    """Each thing on which a caller may rely, by itself."""
    if not subject.endswith("()"):
        return {*facts, *(fact.partition(":")[0] for fact in facts)}
    positional = facts[: facts.index("*")] if "*" in facts else facts
    promises = {f"{fact.partition('=')[0]} at position {place}" for place, fact in enumerate(positional)}
    for fact in set(facts) - {"*"}:
        promises |= {fact.partition("=")[0], fact if "=" in fact else f"requires {fact}"}
    return promises


def record(path):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sections = {
            "python": python_interface(),
            "commands": command_line(),
            "json": json_fields(folder / "json"),
            "json with torch": eval_fields(folder / "eval"),
            "files": released_files.record(folder / "files"),
        }
    blocks = [
        f'"{title}": {{\n' + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in facts.items()) + "\n}"
        for title, facts in sections.items()
    ]
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
