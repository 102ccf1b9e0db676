"""A release's model card. It holds only what the record holds: a figure that was not measured is absent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

from ..formats.metadata import Value
from .choice import best_for_memory, default_model
from .front_matter import HUB, front_matter, origin
from .ladder import loss_of
from .markdown import commands, link, one_line, table, text
from .ollama.settings import Settings
from .plot import Point, draw
from .record import Artifact, Record
from .usage import usage

CARD, PLOT = "README.md", "loss.svg"

_KLD, _TOP_TOKEN = "KL divergence", "Same top token"
_COSINE, _SCORE, _ORDER = "Cosine similarity", "Score difference", "Same order"
_MEANINGS = {
    _KLD: "how far a file's predictions are from the source's, in nats, with one standard error. Lower is better",
    _TOP_TOKEN: "the share of tokens at which both rank the same one first",
    _COSINE: "the mean, between a file's embedding of a text and the source's. At 1 nothing is lost",
    _SCORE: "the mean distance between a file's score and the source's, as logits. Lower is better",
    _ORDER: "the share of pairs of documents that both rank in the same order. Chance gives 50%",
}
_COMPANIONS = {
    "projector": "the projector, which any of the types needs beside it to take images or sound",
    "imatrix": "the importance matrix, which is needed only to make other types",
}


def card(record: Record, metadata: Mapping[str, Value], ollama: Settings) -> dict[str, str]:
    """The text of the card, and of its plot if it has one, by file name. `metadata` is that of any of the models."""
    plot = _plot(record.of("model"))
    paragraphs = [front_matter(record, metadata), *_introduction(metadata)]
    if record.making.source_file:
        source = text(record.making.source_file)
        paragraphs.append(f"They were made from {source}. Any loss below is on top of what that file had lost.")
    if record.of("model"):
        paragraphs += [*_files(record), *[f"![Loss against size]({PLOT})"] * bool(plot)]
        paragraphs += [*_which_to_take(record), *usage(record, metadata, ollama)]
    paragraphs += [*_checks(record), *_making(record)]
    return {CARD: "\n\n".join(paragraphs) + "\n"} | ({PLOT: plot} if plot else {})


def _introduction(metadata: Mapping[str, Value]) -> Iterator[str]:
    source, name = origin(metadata), metadata.get("general.name", "a model")
    yield f"# {text(name)} in GGUF"
    model = link(source.repository, f"{HUB}/{source.repository}") if source.repository else text(name)
    revision = source.revision and f", at revision {text(source.revision[:12])}"
    licence = link(source.licence, source.licence_address) if source.licence_address else text(source.licence)
    yield f"Quantized files of {model}{revision}." + (source.licence and f" Its licence applies to them: {licence}.")


def _files(record: Record) -> Iterator[str]:
    models = record.of("model")
    figures = list(map(_figures, models))
    columns = [column for column in _MEANINGS if any(column in each for each in figures)]
    rows = [
        [
            text(model.type),
            _download(record, model),
            _size(model.size),
            f"{model.bits_per_weight:.2f}" if model.bits_per_weight else "",
            _size(model.memory) if model.memory else "",
            *(each.get(column, "") for column in columns),
        ]
        for model, each in zip(models, figures, strict=True)
    ]
    yield "## Files"
    yield table(["Type", "File", "Size", "Bits per weight", "Memory", *columns], rows, right=2)
    notes = [f"**{column}** is {_MEANINGS[column]}." for column in columns]
    if any(model.memory for model in models):
        notes.insert(0, f"**Memory** is estimated for llama.cpp, with one context of {record.context:,} tokens.")
    if columns and record.making.evaluation:
        notes.append(f"The loss was measured on {text(record.making.evaluation)}.")
    notes += [
        f"{_download(record, each)} ({_size(each.size)}) is {_COMPANIONS[each.kind]}."
        for each in (*record.of("projector"), *record.of("imatrix"))
    ]
    if notes:
        yield "\n".join(f"- {note}" for note in notes)


def _figures(model: Artifact) -> dict[str, str]:
    if (found := model.evaluation) is None:
        return {}
    figures: list[tuple[str, float | None, str]]
    if (retrieval := found.retrieval) is None:
        error = f" ± {found.kld_error:.4f}" if math.isfinite(found.kld_error) else ""
        figures = [(_KLD, found.kld, "{:z.4f}" + error), (_TOP_TOKEN, found.top1, "{:.1%}")]
    else:
        figures = [
            (_COSINE, retrieval.cosine, "{:.4f}"),
            (_SCORE, retrieval.score_difference, "{:.3f}"),
            (_ORDER, retrieval.rank_agreement, "{:.1%}"),
        ]
    return {column: form.format(value) for column, value, form in figures if value is not None and math.isfinite(value)}


def _plot(models: Sequence[Artifact]) -> str:
    """A file that lost nothing has no place on a logarithmic axis."""
    lossy = [(model, loss) for model in models if (loss := loss_of(model)) and 0 < loss < math.inf]
    if len(lossy) < 2:
        return ""
    unit, scale = _unit(lossy[-1][0].size)
    points = [Point(model.size / scale, loss, one_line(model.type)) for model, loss in lossy]
    measure = next(iter(_figures(lossy[0][0])))
    return draw({"": points}, f"Size in {unit}", "1 - cosine similarity" if measure == _COSINE else measure)


def _which_to_take(record: Record) -> Iterator[str]:
    if len(models := record.of("model")) < 2:
        return
    yield "## Which to take"
    yield f"Take the best file that fits your memory. If in doubt, take {text(default_model(models).type)}."
    projector = sum(each.size for each in record.of("projector")[:1])
    if choices := best_for_memory(models, beside=projector):
        rows = [[_size(amount, "g"), text(model.type)] for amount, model in choices.items()]
        rows[-1][0] += " or more"
        yield table(["Free memory", "Best file that fits" + " beside the projector" * bool(projector)], rows)


def _checks(record: Record) -> Iterator[str]:
    yield "## Checks"
    checked = [artifact for artifact in record.artifacts if artifact.checks]
    names = list(dict.fromkeys(check.name for artifact in checked for check in artifact.checks))
    if checked:
        yield "`ggufsmith verify` compares a file, running in llama.cpp, with the source in transformers."
        # A check's detail may name a folder of the publisher's machine.
        statuses = [{check.name: check.status for check in artifact.checks} for artifact in checked]
        rows = [
            [text(artifact.name), *(each.get(name, "") for name in names)]
            for artifact, each in zip(checked, statuses, strict=True)
        ]
        yield table(["File", *map(text, names)], rows)
    else:
        yield "`ggufsmith verify` was not run on these files."
    if failed := [text(artifact.name) for artifact in checked if artifact.failed]:
        yield f"**Failed, and so not offered:** {', '.join(failed)}."
    yield "To check a download:"
    yield commands([["sha256sum", "--check", "--ignore-missing", "SHA256SUMS"]])


def _making(record: Record) -> Iterator[str]:
    making = record.making
    facts = [
        making.importance and f"The importance matrix is from {text(making.importance)}.",
        making.calibration and f"The weights were rounded with error feedback on {text(making.calibration)}.",
        f"With ggufsmith {text(making.version)}:",
    ]
    yield "## Making them again"
    yield " ".join(filter(None, facts))
    yield commands([making.command])


def _download(record: Record, artifact: Artifact) -> str:
    folder = f"{HUB}/{record.repository}/blob/main" if record.repository else "."
    first, *others = (f"{folder}/{quote(file.name, errors='replace')}" for file in artifact.files)
    shards = ", ".join(link(number, address) for number, address in enumerate(others, 2))
    return link(artifact.name, first) + (shards and f" and shards {shards}")


def _size(size: int, form: str = "") -> str:
    unit, scale = _unit(size)
    return f"{size / scale:{form or ('.2f' if size < 10 * scale else '.1f')}} {unit}"


def _unit(size: int) -> tuple[str, int]:
    return ("GB", 10**9) if size >= 10**9 else ("MB", 10**6)
