"""Probes an embedder by its embeddings, and a reranker by its scores."""

import re
from itertools import islice
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from ...formats.gguf import keys
from ...quant.errors import note
from .check import CannotCheckError
from .dense import Dense
from .probe import Answer, Probe
from .runtime import Runtime
from .samples import QUESTION, TEXTS, ledger
from .server import Server
from .source import Source

# llama.cpp's numbers, by sentence-transformers' names in older and newer files.
_POOLINGS = {"mean": 1, "mean_tokens": 1, "cls": 2, "cls_token": 2, "lasttoken": 3}
RANK_POOLING = 4
_MODULES = {"Transformer", "Pooling", "Dense", "Normalize", "LogitScore"}
_CONTEXT = 512
_SATURATED = 12  # past this logit, a probability in float32 is too near to 1 to give it back
_TEXTS, _PAIRS = 12, 31  # a score is one number, so a steady median takes more of them


def pooling_of(source: Source) -> int | None:
    """llama.cpp's number for it; None if the source does not say."""
    if (settings := source.modules.get("Pooling")) is None:
        return None
    flags = [name.removeprefix("pooling_mode_") for name, on in settings.items() if "pooling_mode_" in name and on]
    stated = settings.get("pooling_mode") or flags
    for name, number in _POOLINGS.items():
        if stated in (name, [name]):
            return number
    raise CannotCheckError(f"llama.cpp cannot pool by {stated!r:.80}, as the source does")


class _Batch(Probe):
    """Whole texts, which llama.cpp must take in one step, and which transformers gets side by side."""

    context = _CONTEXT

    def __init__(self, source: Source, inputs: list[list[int]], *options: str) -> None:
        if others := sorted(source.modules.keys() - _MODULES):
            raise CannotCheckError(
                f"the source ends in sentence-transformers' {others[0]!r:.60}, which is not run here"
            )
        self.inputs, self.lengths = inputs, list(map(len, inputs))
        self.options = [*options, "--batch-size", _CONTEXT, "--ubatch-size", _CONTEXT]

    def forward(self, model: Any, **options: Any) -> Any:
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, self.inputs)), batch_first=True)
        mask = torch.arange(ids.shape[1]) < torch.tensor(self.lengths)[:, None]
        padding = getattr(model.config, "pad_token_id", None) or 0
        # A classifier finds its last token by the padding.
        model.config.pad_token_id = padding
        return model(input_ids=ids.where(mask, padding), attention_mask=mask.long(), **options)


class EmbeddingProbe(_Batch):
    noun = "embeddings"
    band = 2  # each is a mean over many values, and a fault may show in the longest alone

    def __init__(self, runtime: Runtime, source: Source) -> None:
        self.auto_class = transformers.AutoModelForTextEncoding if runtime.is_t5_encoder else transformers.AutoModel
        self._pooling = pooling_of(source)
        text = "".join(islice(ledger(), 64))
        lengths = np.geomspace(4, _longest(runtime), _TEXTS).astype(int).tolist()
        inputs = [source.tokenizer.encode(text, truncation=True, max_length=length) for length in lengths]
        # Where the source names no pooling, the file's is a matter of choice, and the tokens are averaged.
        super().__init__(source, inputs, "--embeddings", *(() if self._pooling else ("--pooling", "mean")))

    def ask(self, server: Server, number: int) -> Answer:
        (result,) = server.ask("/embedding", content=self.inputs[number])
        return Answer(np.array(result["embedding"], np.float64).flatten())

    def compute(self, model: Any) -> torch.Tensor:
        if getattr(model, "pooler", None) is not None:  # a head for pretraining, which checkpoints often lack
            model.pooler = None
        texts = [each[:n] for each, n in zip(self.forward(model).last_hidden_state, self.lengths, strict=True)]
        pooled = torch.stack([{2: text[0], 3: text[-1]}.get(self._pooling or 1, text.mean(0)) for text in texts])
        for module in model.children():
            pooled = module(pooled) if isinstance(module, Dense) else pooled
        return pooled

    def error(self, given: Answer, outputs: NDArray[np.float32], number: int) -> float:
        if given.values.shape != outputs[number].shape:
            return np.inf
        ours, theirs = (each / np.linalg.norm(each) for each in (outputs[number], given.values))
        return float(np.linalg.norm(ours - theirs))

    def describe(self, number: int, given: Answer, outputs: NDArray[np.float32]) -> str:
        place = f"For the first {self.lengths[number]} tokens of the built-in text"
        if given.values.shape != outputs[number].shape:
            return f"{place}, llama.cpp gives {len(given.values)} values and the source {len(outputs[number])}"
        return f"{place}, the two embeddings have a cosine of {1 - self.error(given, outputs, number) ** 2 / 2:.5f}"


class ScoreProbe(_Batch):
    """Scores are compared as logits. llama.cpp gives those for an encoder, and probabilities for a causal model."""

    noun = "scores"

    def __init__(self, runtime: Runtime, source: Source) -> None:
        self._source, self._query = source, QUESTION["content"]
        prompt = runtime.model.metadata.get(f"{keys.TEMPLATE}.rerank")
        # Plain sentences, which every tokenizer splits alike.
        documents = sorted([TEXTS[0], "It leaves at noon.", *map(str.strip, islice(ledger(), 1, _PAIRS - 1))], key=len)
        pairs = {document: self._encode(document, prompt) for document in documents}
        pairs = {document: ids for document, ids in pairs.items() if len(ids) <= _longest(runtime)}
        if len(pairs) < 2:
            raise CannotCheckError("the model's context is too short for the built-in queries")
        super().__init__(source, list(pairs.values()), "--reranking")
        self._documents = list(pairs)
        self.auto_class = transformers.AutoModelForCausalLM
        if source.is_classifier:
            self.auto_class = transformers.AutoModelForSequenceClassification
        if any(source.tokenizer(self._query, documents[0]).get("token_type_ids", ())):
            cause = "llama.cpp gives a query and a document the same token type, so the source is run that way too"
            note("runtime-differs", runtime.file, cause)

    def ask(self, server: Server, number: int) -> Answer:
        (result,) = server.ask("/rerank", query=self._query, documents=[self._documents[number]])["results"]
        score = np.array([result["relevance_score"]], np.float64)
        if self._source.is_encoder:
            return Answer(score)
        with np.errstate(divide="ignore", invalid="ignore"):
            return Answer(np.log(score / (1 - score)).clip(-_SATURATED, _SATURATED))

    def compute(self, model: Any) -> torch.Tensor:
        if self._source.is_classifier:
            logits = torch.as_tensor(self.forward(model).logits)
        else:
            ends = torch.tensor(self.lengths) - 1
            logits = self.forward(model, logits_to_keep=ends, use_cache=False).logits.diagonal().T[:, self._answers()]
        if self._source.is_encoder:
            return logits[:, :1]
        others = logits[:, 1:].logsumexp(1, keepdim=True) if logits.shape[1] > 1 else 0
        return (logits[:, :1] - others).clamp(-_SATURATED, _SATURATED)

    def error(self, given: Answer, outputs: NDArray[np.float32], number: int) -> float:
        return float(abs(given.values[0] - outputs[number, 0]) / np.sqrt(np.square(outputs).mean()))

    def describe(self, number: int, given: Answer, outputs: NDArray[np.float32]) -> str:
        scores = f"llama.cpp's logit is {given.values[0]:.4f} and the source's {outputs[number, 0]:.4f}"
        return f"For the query {self._query!r} and the document {self._documents[number]!r}, {scores}"

    def _encode(self, document: str, prompt: object) -> list[int]:
        if not isinstance(prompt, str):
            return list(self._source.tokenizer.encode(self._query, document))
        pair = {"query": self._query, "document": document}
        return self._source.encode(re.sub(r"\{(query|document)\}", lambda slot: pair[slot[1]], prompt))

    def _answers(self) -> list[int]:
        """The tokens that mean a match, and none. sentence-transformers assumes "yes" and "no"."""
        stated = self._source.modules.get("LogitScore", {})
        ids = [stated[key] for key in ("true_token_id", "false_token_id") if stated.get(key) is not None]
        return ids or list(self._source.tokenizer.convert_tokens_to_ids(["yes", "no"]))


def _longest(runtime: Runtime) -> int:
    return int(min(_CONTEXT, runtime.setting("context_length") or _CONTEXT)) - 4
