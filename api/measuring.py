"""Running a model over text: importance matrices, and what a quantized file has lost. Both need torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import checked, listed, with_warnings
from .convert.source import Source, TokenizerChoice
from .formats import imatrix
from .formats.containers import read_model
from .formats.locations import StrPath, open_file
from .formats.model import Model
from .quant.errors import FormatError, Notice, OptionError, collecting_warnings
from .quant.threads import Progress, Workers
from .recipes.variant import copy_of
from .run.built_in import EVALUATION
from .run.request import Request
from .run.scores import NO_PREDICTIONS, Evaluation, summarise
from .write.guards import check_destinations
from .write.pipeline import Writers, write_files
from .write.plan import plan

if TYPE_CHECKING:
    from .convert.loading import Loaded
    from .run.evaluation import Predictions
    from .run.retrieval import Rankings


@dataclass(frozen=True)
class ImportanceMatrix:
    path: Path
    entries: int
    chunks: int
    context: int
    warnings: tuple[Notice, ...] = field(default=(), compare=False)


@with_warnings
@checked
def compute_imatrix(
    source: StrPath,
    text: StrPath | Sequence[StrPath] | None = None,
    output: StrPath | None = None,
    *,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> ImportanceMatrix:
    """Measures the importance matrix of a checkpoint or a GGUF, and writes it in the form that llama-quantize reads.

    The first `chunks` (32) sequences of `context` (512) tokens of the text are used; several texts take turns.
    A file is plain text, or conversations in JSON Lines. None, or "auto", is the built-in text. `output` is required.
    `tokenizer`, `pre_tokenizer` and `lora` are those of `convert_model`.
    """
    if output is None:
        raise OptionError.of("bad-option", "output", "it is required", 'pass one such as output="imatrix.gguf"')
    request = Request.of("imatrix", None if text is None else listed(text), chunks, context, device)
    loaded = _load(source, tokenizer, pre_tokenizer, lora)
    return write_imatrix(loaded, request, Path(output), Workers(progress=progress).report)


def write_imatrix(loaded: "Loaded", request: Request, output: Path, report: Progress) -> ImportanceMatrix:
    inputs = [*loaded.inputs, *request.text.files]
    check_destinations(plan(copy_of(imatrix.as_gguf({}, "", 0, 0)), output), inputs)

    from .calibrate.importance import measure_importance
    from .run.network import open_network

    network, tokens = open_network(loaded, request)
    entries = measure_importance(network, tokens, report)
    matrix = imatrix.as_gguf(entries, request.text.filenames, *tokens.shape)
    write_files(plan(copy_of(matrix), output), inputs, Writers())
    return ImportanceMatrix(output, len(entries), *tokens.shape)


@checked
def evaluate_model(
    path: StrPath,
    base: StrPath,
    text: StrPath | Sequence[StrPath] | None = None,
    *,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Compares a GGUF's predictions with those of `base`, the checkpoint or the GGUF that it was made from.

    As in llama-perplexity, the second half of each of `chunks` (32) sequences of `context` (512) tokens is scored.
    With no `text`, or "auto", they are 16 of a built-in text that calibration never sees.
    An embedder or a reranker is compared by its embeddings or scores, in the result's `retrieval`.
    `tokenizer`, `pre_tokenizer` and `lora` are those that `convert_model` was given.
    """
    arguments = dict(locals())
    (found,) = evaluate_models([arguments.pop("path")], **arguments)
    return found


@checked
def evaluate_models(
    paths: StrPath | Sequence[StrPath],
    base: StrPath,
    text: StrPath | Sequence[StrPath] | None = None,
    *,
    tokenizer: StrPath | None = None,
    pre_tokenizer: str | None = None,
    lora: StrPath | None = None,
    chunks: int | None = None,
    context: int | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> tuple[Evaluation, ...]:
    """What `evaluate_model` gives for each of several files, in their order, from one run of the base.

    A file that does not fit the base is refused before anything is run. Each result has all the call's warnings.
    """
    if not listed(paths):
        raise OptionError.of("bad-option", "paths", "it is empty", "name at least one file")
    with collecting_warnings() as given:
        request = Request.of("eval", None if text is None else listed(text), chunks, context, device, EVALUATION)
        models = [_without_vocabulary(read_model(open_file(path))) for path in listed(paths)]
        reference = Reference(_load(base, tokenizer, pre_tokenizer, lora), request, Workers(progress=progress).report)
        for model in models:
            reference.require_fit(model)
        found = [reference.evaluate(model) for model in models]
    return tuple(replace(each, warnings=tuple(given)) for each in found)


class Reference:
    """A base model that files are compared with. It is run once, when the first of them is."""

    def __init__(self, loaded: "Loaded", request: Request, report: Progress) -> None:
        self._loaded, self._request, self._report = loaded, request, report
        self._numbers = count(1)

    def require_fit(self, model: Model) -> None:
        from .run.evaluation import require_same_model

        require_same_model(model, self._loaded.model)

    def evaluate(self, model: Model) -> Evaluation:
        """`model` must have passed `require_fit`."""
        from .run.pooled import is_pooled
        from .run.shell import is_encoder

        predictions = None if is_encoder(self._loaded.model) else self._predictions
        rankings = self._rankings if is_pooled(self._loaded.model) else None
        which = f" file {number}" if (number := next(self._numbers)) > 1 else ""
        with _blaming(model):
            found = summarise(predictions.compare(model, f"Evaluating{which}")) if predictions else NO_PREDICTIONS
            return replace(found, retrieval=rankings.compare(model, f"Ranking{which}")) if rankings else found

    @cached_property
    def _predictions(self) -> "Predictions":
        from .run.evaluation import Predictions
        from .run.network import open_network

        return Predictions(*open_network(self._loaded, self._request), self._report)

    @cached_property
    def _rankings(self) -> "Rankings":
        from .run.retrieval import Rankings

        return Rankings(self._loaded, self._request, self._report)


@contextmanager
def _blaming(model: Model) -> Iterator[None]:
    """A file runs in its base's network, which would name the base for the file's NaN."""
    try:
        yield
    except FormatError as error:
        if error.notice.code != "bad-weight":
            raise
        raise FormatError.of("bad-weight", model.sources[0].name, error.notice.cause) from None


def _without_vocabulary(model: Model) -> Model:
    """The base's tokenizer is used, and each file's would hold tens of megabytes."""
    kept = {key: value for key, value in model.metadata.items() if not key.startswith("tokenizer.")}
    return replace(model, metadata=kept)


def _load(source: StrPath, tokenizer: StrPath | None, pre_tokenizer: str | None, lora: StrPath | None) -> "Loaded":
    from .convert.loading import load_checkpoint  # slow to import, and `--help` should not wait for it

    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    return load_checkpoint(Source(source, "gguf", choice, lora))
