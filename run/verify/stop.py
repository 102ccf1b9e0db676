"""The `stop` check: generation ends at the tokens that end a turn in the source, and not at others."""

from ...architectures.tokenizers.end_tokens import ENDS_BY_NAME
from ...formats.gguf import keys
from ...formats.metadata import whole_number
from .check import CannotCheckError, Check, failed
from .runtime import Runtime
from .samples import ANSWER, QUESTION, Conversation
from .source import Source
from .template import render

NAME = "stop"
_ROLES = "eos", "eot", "eom"


def check_stop(runtime: Runtime, source: Source) -> Check:
    is_pooled = "Pooling" in source.modules or runtime.setting("pooling_type")
    if source.is_encoder or source.is_classifier or runtime.is_t5_encoder or is_pooled:
        raise CannotCheckError("the model generates no text")
    if not (ends := _ends(source)):
        raise CannotCheckError("the source names no end token")
    stated = {role: whole_number(runtime.model.metadata, keys.TOKEN_IDS[role], -1) for role in _ROLES}
    doubtful = {
        role: index for role, index in stated.items() if index not in ends and _is_doubtful(source, role, index)
    }
    with runtime.serve_without_chat() as server:
        prompt = source.encode("a", framed=True)
        answers = {index: server.generate(prompt, index, n_predict=2) for index in (*ends, *doubtful.values())}
    stops = {index for index, answer in answers.items() if answer["stop_type"] == "eos"}
    missed = [index for index in ends if index not in stops]
    early = {role: index for role, index in doubtful.items() if index in stops}
    if not (missed or early):
        return Check(NAME, "pass", f"generation ends at {source.spell(ends)}")
    faults = [f"llama.cpp goes on after {source.spell(missed)}, where the source's turn ends."] if missed else []
    faults += [
        f"llama.cpp stops at {source.spell([index])}, which {keys.TOKEN_IDS[role]} names and the source does not."
        for role, index in early.items()
    ]
    spare = [*early, *(role for role in _ROLES if role not in early and stated[role] not in ends)]
    edits = dict.fromkeys(early, ends[0]) | dict(zip(spare, missed, strict=False))
    if left_over := missed[len(spare) :]:
        faults.append(f"No key is left for {source.spell(left_over)}, so give llama.cpp stop strings.")
    return failed(NAME, " ".join(faults), runtime.file, {keys.TOKEN_IDS[role]: index for role, index in edits.items()})


def _ends(source: Source) -> list[int]:
    """The tokenizer's EOS, those at which `generate` stops, and the token with which the template closes an answer."""
    stated = source.json("generation_config.json").get("eos_token_id")
    stated = getattr(source.text_config, "eos_token_id", None) if stated is None else stated
    ends = [source.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
    turn = render(source, Conversation("an answer", [QUESTION, ANSWER]), for_reply=False) or ""
    closers = [index for index in source.encode(turn.partition(ANSWER["content"])[2]) if index in source.special_tokens]
    if not set(closers) & set(ends):
        ends += closers[-1:]
    # Configs use -1 for none, and keep stale defaults.
    return [index for index in dict.fromkeys(ends) if index in source.ids]


def _is_doubtful(source: Source, role: str, index: int) -> bool:
    """Converters put further special tokens under the other two keys, which does no harm."""
    if index not in source.special_tokens:
        return index in source.ids
    return role == "eos" and source.special_tokens[index] not in ENDS_BY_NAME
