"""Running a model over text: importance matrices, and what a quantized file has lost. Both need torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import checked, listed
from .convert.source import Source, TokenizerChoice
from .formats import imatrix
from .formats.containers import read_model
from .formats.locations import StrPath, open_file
from .quant.errors import Notice, OptionError
from .quant.threads import Progress, Workers
from .recipes.variant import copy_of
from .results import with_warnings
from .run.built_in import EVALUATION
from .run.request import Request
from .run.scores import NO_PREDICTIONS, Evaluation, summarise
from .write.guards import check_destinations
from .write.pipeline import Writers, write_files
from .write.plan import plan

if TYPE_CHECKING:
    from .convert.loading import Loaded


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
    """Measures a checkpoint's importance matrix, and writes it in the GGUF form that llama-quantize reads.

    The first `chunks` (32) sequences of `context` (512) tokens of the text are used; several texts take turns.
    A file is plain text, or conversations in JSON Lines. None, or "auto", is the built-in text. `output` is required.
    `tokenizer`, `pre_tokenizer` and `lora` are those of `convert_model`.
    """
    if output is None:
        raise OptionError.of("bad-option", "output", "it is required", 'pass one such as output="imatrix.gguf"')
    request = Request.of("imatrix", None if text is None else listed(text), chunks, context, device)
    loaded = _load(source, tokenizer, pre_tokenizer, lora)
    inputs = [*loaded.inputs, *request.text.files]
    check_destinations(plan(copy_of(imatrix.as_gguf({}, "", 0, 0)), Path(output)), inputs)

    from .calibrate.importance import measure_importance
    from .run.network import open_network

    network, tokens = open_network(loaded, request)
    entries = measure_importance(network, tokens, Workers(progress=progress).report)
    matrix = imatrix.as_gguf(entries, request.text.filenames, *tokens.shape)
    write_files(plan(copy_of(matrix), Path(output)), inputs, Writers())
    return ImportanceMatrix(Path(output), len(entries), *tokens.shape)


@with_warnings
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
    """Compares a GGUF's predictions with those of `base`, the checkpoint that it was made from.

    As in llama-perplexity, the second half of each of `chunks` (32) sequences of `context` (512) tokens is scored.
    With no `text`, or "auto", they are 16 of a built-in text that calibration never sees.
    An embedder or a reranker is compared by its embeddings or scores, in the result's `retrieval`.
    `tokenizer`, `pre_tokenizer` and `lora` are those that `convert_model` was given.
    """
    request = Request.of("eval", None if text is None else listed(text), chunks, context, device, EVALUATION)
    model = read_model(open_file(path))
    loaded = _load(base, tokenizer, pre_tokenizer, lora)

    from .run.evaluation import compare, require_same_model
    from .run.network import open_network
    from .run.pooled import is_pooled
    from .run.retrieval import compare_retrieval
    from .run.shell import is_encoder

    require_same_model(model, loaded.model)
    found, report = NO_PREDICTIONS, Workers(progress=progress).report
    if not is_encoder(loaded.model):
        network, tokens = open_network(loaded, request)
        found = summarise(compare(network, network.bind(model.tensors), tokens, report))
    if is_pooled(loaded.model):
        found = replace(found, retrieval=compare_retrieval(model, loaded, request, report))
    return found


def _load(source: StrPath, tokenizer: StrPath | None, pre_tokenizer: str | None, lora: StrPath | None) -> "Loaded":
    from .convert.loading import load_checkpoint  # slow to import, and `--help` should not wait for it

    choice = TokenizerChoice(None if tokenizer is None else Path(tokenizer), pre_tokenizer)
    return load_checkpoint(Source(source, "gguf", choice, lora))
