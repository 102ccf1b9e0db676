"""The Modelfile, from which `ollama create` makes a model of a release."""

import json
from collections.abc import Iterator, Mapping

from ..formats.metadata import Value
from ..quant.errors import warn
from .choice import default_model
from .ollama.go_template import is_printable
from .ollama.settings import RUNS_JINJA, Settings
from .record import Record

MODELFILE = "Modelfile"
# For these, Ollama ignores TEMPLATE in favour of a renderer of its own.
_OWN_RENDERERS = "gemma4", "laguna", "nemotron_h", "nemotron_h_moe", "nemotron_h_omni"


def modelfile(record: Record, metadata: Mapping[str, Value], found: Settings) -> str:
    """`record` must offer a model, and `metadata` and `found` are that model's."""
    model = default_model(record.of("model"))
    files = [file for artifact in (model, *record.of("projector")[:1]) for file in artifact.files]
    lines = [f"# ollama create NAME -f {MODELFILE}", "# For another type, name its file in the first FROM."]
    lines += [line for file in files for line in _command("FROM", f"./{file.name}")]
    needs_newer = []
    if len(model.files) > 1:
        needs_newer.append("takes no shards")
        cause = f"every type is in shards, which Ollama takes only from {RUNS_JINJA} on"
        warn("runtime-differs", MODELFILE, cause, "for an older one, join them with `ggufsmith merge`")
    if found.fault:
        needs_newer.append("does not lay out this model's chats as its chat template does")
        cause = f"the chat template cannot be restated for Ollama, as {found.fault}"
        warn("chat-template", MODELFILE, cause, f"use Ollama {RUNS_JINJA} or later, or add a TEMPLATE")
    if found.template and metadata["general.architecture"] in _OWN_RENDERERS:
        cause = "Ollama lays out this architecture's chats by rules of its own, and not by the chat template"
        warn("chat-template", MODELFILE, cause, "if the template is not that of the original model, use llama.cpp")
    if needs_newer:
        lines += ["", f"# An older Ollama {', and '.join(needs_newer)}.", f"REQUIRES {RUNS_JINJA}"]
    return "\n".join([*lines, *_chat_commands(found)]) + "\n"


def hub_settings(found: Settings) -> dict[str, str]:
    """The files that `ollama run hf.co/...` reads in place of a Modelfile. Without them, the Hub guesses a template."""
    if not found.template:
        return {}
    parameters = {**found.sampling, "stop": found.stops}
    return {"template": found.template, "params": json.dumps(parameters, indent=2) + "\n"}


def _chat_commands(found: Settings) -> Iterator[str]:
    if found.stops or found.sampling:
        yield ""
    yield from (line for stop in found.stops for line in _command("PARAMETER stop", stop))
    yield from (f"PARAMETER {name} {value}" for name, value in found.sampling.items())
    if found.template:
        yield from ("", f'TEMPLATE """\n{found.template}"""')


def _command(name: str, value: str) -> Iterator[str]:
    """A Modelfile has no escapes: a value ends with the first line that ends in its quotation mark."""
    is_kept = all(is_printable(character) or character in "\n\t" for character in value)
    if is_kept and '"' not in value:
        yield f'{name} "{value}"'
    elif is_kept and "\n" not in value:
        yield f'{name} """{value}"""'
    else:
        warn("left-out", MODELFILE, f"it cannot spell {value!r:.80}, so that {name} is left out")
