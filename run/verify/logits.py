"""Probes a language model: the next token's logits, at many places in one long text."""

from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from .probe import Answer, Probe
from .runtime import Runtime
from .samples import ledger
from .server import Server
from .source import Source

CONTEXT = 1024
LONGEST_WINDOW = 4096
"""The text runs past a sliding window of up to this many tokens."""
_ENCODER_CONTEXT = 512  # libllama's default batch, which must hold all of an encoder's input
_STEP = 256  # llama.cpp rounds a context up to a multiple of this
_PLACES = 64
_TOP = 64
_UNDERFLOW = -80.0  # llama-server takes logarithms of float32 probabilities


class LogitsProbe(Probe):
    noun = "logits"

    def __init__(self, source: Source, ids: list[int], lengths: list[int]) -> None:
        self.source, self.ids, self.lengths = source, ids, lengths
        self.context = -(-(len(ids) + 2) // _STEP) * _STEP
        self.auto_class = _auto_class(source)
        # After a token that ends in half a character, llama-server reports no probabilities.
        self._reply = source.encode("a")[-1]

    def inputs(self) -> dict[str, Any]:
        return {"input_ids": torch.tensor([self.ids])}

    def complete(self, server: Server, number: int) -> Any:
        return self.continue_from(server, self.ids[: self.lengths[number]])

    def continue_from(self, server: Server, prompt: object, **options: object) -> Any:
        # Each prompt extends the one before, so llama.cpp computes every token once.
        return server.generate(prompt, self._reply, n_predict=1, n_probs=_TOP, cache_prompt=True, **options)

    def ask(self, server: Server, number: int) -> Answer:
        reported = self.complete(server, number).get("completion_probabilities") or [{"top_logprobs": []}]
        # NaN arrives as null.
        top = {each["id"]: each["logprob"] for each in reported[0]["top_logprobs"]}
        top = {index: value for index, value in top.items() if value is not None and value > _UNDERFLOW}
        return Answer(np.array(list(top.values()), np.float64), np.array(list(top), np.intp))

    def compute(self, model: Any) -> torch.Tensor:
        places = torch.tensor(self.lengths) - 1
        logits: torch.Tensor = model(**self.inputs(), use_cache=False, logits_to_keep=places).logits[0]
        return logits if len(logits) == len(places) else logits[places]

    def error(self, given: Answer, outputs: NDArray[np.float32], number: int) -> float:
        """The spread of the differences, as a softmax ignores what all logits share."""
        logits = outputs[number]
        if given.indices is None or not len(given.indices) or given.indices.max() >= len(logits):
            return np.inf
        # One token alone has no spread, so it is only asked to be the source's first too.
        if len(given.indices) == 1:
            return float(logits.max() - logits[given.indices[0]]) / float(logits.std())
        return float((given.values - logits[given.indices]).std() / logits.std())

    def describe(self, number: int, given: Answer, outputs: NDArray[np.float32]) -> str:
        length = self.lengths[number]
        ending = self.source.tokenizer.decode(self.ids[max(0, length - 8) : length])
        place = f"After token {length} of the built-in text ({'...' * (length > 8)}{ending!r})"
        if given.indices is None or not len(given.indices):
            return f"{place}, llama.cpp gives NaN"
        chances = torch.tensor(outputs[number]).softmax(0).numpy()[given.indices % outputs.shape[1]]
        at = np.argmax(abs(chances - np.exp(given.values)))
        token = self.source.spell([int(given.indices[at])])
        return f"{place}, llama.cpp gives {token} {np.exp(given.values[at]):.2%} and the source {chances[at]:.2%}"


class DecoderProbe(LogitsProbe):
    """The encoder reads the whole text, and the decoder says it again."""

    def complete(self, server: Server, number: int) -> Any:
        return self.continue_from(server, self.ids, answer=self.ids[: self.lengths[number] - 1])

    def compute(self, model: Any) -> torch.Tensor:
        # As `generate` finds it.
        stated = self.source.stated | self.source.json("generation_config.json")
        starts = stated.get("decoder_start_token_id"), stated.get("bos_token_id"), 0
        start = next(each for each in starts if each is not None)
        ids, said = torch.tensor([self.ids]), torch.tensor([[start, *self.ids[:-1]]])
        logits: torch.Tensor = model(input_ids=ids, decoder_input_ids=said, use_cache=False).logits[0]
        return logits[torch.tensor(self.lengths) - 1]


def _auto_class(source: Source) -> Any:
    kind = type(source.config)
    # A model with towers may be listed as a causal one too, and is then built without them.
    if source.text_config is source.config and kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if kind in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING:
        return transformers.AutoModelForMultimodalLM
    if kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def logits_probe(runtime: Runtime, source: Source) -> LogitsProbe:
    config = source.text_config
    windows = getattr(config, "sliding_window", None), runtime.setting("attention.sliding_window")
    window = min((each for each in windows if isinstance(each, int) and 0 < each <= LONGEST_WINDOW), default=0)
    context = max(CONTEXT, -(-(window + window // 4) // _STEP) * _STEP)
    stated = getattr(config, "max_position_embeddings", None), runtime.setting("context_length")
    context = _ENCODER_CONTEXT if runtime.is_encoder_decoder else context
    length = min([context, *(each for each in stated if isinstance(each, int) and each > 8)]) - 4
    # The first few tokens, where positions matter least; then even steps, with a band of their own past a window.
    ends = [8, length] if window < length // 2 or window >= length else [8, window, length]
    places = [np.linspace(start, end, _PLACES // (len(ends) - 1)) for start, end in pairwise(ends)]
    lengths = {*range(1, 5), *np.concatenate(places).astype(int).tolist()}
    kind = DecoderProbe if runtime.is_encoder_decoder else LogitsProbe
    return kind(source, text_ids(source, length), sorted(each for each in lengths if each <= length))


def text_ids(source: Source, length: int) -> list[int]:
    """The source's own tokens for the start of the built-in text, so that a wrong tokenizer fails only its check."""
    return source.encode("".join(islice(ledger(), length // 8 + 1)), framed=True)[:length]
