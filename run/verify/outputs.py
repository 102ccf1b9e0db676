"""The `outputs` check: llama.cpp computes what the source computes, but for rounding."""

from bisect import bisect_right

from ...quant.errors import note
from ...quant.threads import Progress
from .check import Check, edit_command, failed
from .layers import first_diverging_layer
from .logits import LogitsProbe, logits_probe
from .probe import Answer, Probe
from .provenance import Provenance
from .retrieval import RANK_POOLING, EmbeddingProbe, ScoreProbe
from .runtime import Runtime
from .server import ServerError
from .settings import WINDOW, Suspect, missing_rope_table, suspects, window_of, window_width
from .source import Source
from .trial import Trial, measured

NAME = "outputs"


def check_outputs(runtime: Runtime, source: Source, progress: Progress) -> Check:
    return judge(Trial(runtime, source, choose_probe(runtime, source), runtime.model.tensors, progress))


def choose_probe(runtime: Runtime, source: Source) -> Probe:
    if "Pooling" not in source.modules and runtime.setting("pooling_type") == RANK_POOLING:
        return ScoreProbe(runtime, source)
    if source.is_classifier and any(name.startswith("cls.") for name in runtime.model.tensors):
        return ScoreProbe(runtime, source)
    if "Pooling" in source.modules or source.is_encoder or runtime.is_encoder:
        return EmbeddingProbe(runtime, source)
    return logits_probe(runtime, source)


def judge(trial: Trial) -> Check:
    runtime, answers = trial.runtime, _within_reach(trial)
    found, provenance = trial.compare(answers), Provenance(trial.twin, trial.tensors)
    calibrated = any(key.endswith(".calibration.method") for key in runtime.model.metadata)
    if evidence := provenance.other_weights(outputs_differ=found.excess > 1, calibrated=calibrated):
        detail = f"The weights are not the source's: {evidence}. Likely cause: the file was made from another "
        return measured(failed(NAME, detail + "fine-tune or revision, or with an adapter merged."), found)
    wrong = [each for each in suspects(runtime, trial.source) if _is_at_fault(trial, each, answers)]
    causes = [each.difference for each in wrong]
    if lack := missing_rope_table(runtime, trial.source):
        causes.append(lack)
    edits = {key: value for each in wrong for key, value in each.edits.items()}
    if found.excess <= 1 and not causes:
        longest = max(trial.probe.lengths[: len(answers)])
        return trial.passed(NAME, answers, f"of {len(answers)} inputs of up to {longest:,} tokens")
    if found.excess <= 1:
        detail = f"{'; '.join(causes)}. That changes the {trial.probe.noun}, on this text by less than rounding does."
    elif edits and trial.compare(trial.ask(edits)[: len(answers)]).excess <= 1:
        detail = f"{trial.describe(answers)} Cause: {'; '.join(causes)}. With that changed, the two agree."
    else:
        causes = causes + provenance.causes() or [_guess(trial, answers, provenance)]
        detail = f"{trial.describe(answers)}{_layer(trial, answers)} Likely cause: {'; '.join(causes)}."
    return measured(failed(NAME, detail, runtime.file, edits), found)


def _within_reach(trial: Trial) -> list[Answer]:
    """llama.cpp has no sliding window for some architectures. No file can mend that, so longer inputs are left out."""
    answers, window, runtime = trial.answers, window_of(trial.source), trial.runtime
    within = bisect_right(trial.probe.lengths, window)
    if not 0 < within < len(answers) or trial.compare(answers).excess <= 1:
        return answers
    if trial.compare(answers[:within]).excess > 1:
        return answers
    width = window_width(trial.source)
    other = width + 2 if runtime.setting(WINDOW) == width else width
    if not trial.is_unmoved(trial.ask({runtime.key(WINDOW): other})):
        return answers
    cause = f"llama.cpp has no sliding window for this architecture, so results differ past {window:,} tokens"
    note("runtime-differs", runtime.file, cause)
    return answers[:within]


def _is_at_fault(trial: Trial, suspect: Suspect, answers: list[Answer]) -> bool:
    """Tries the source's value in llama.cpp. The file's stands if that changes nothing, or makes matters worse."""
    if trial.runtime.is_encoder_decoder:  # its server takes no overrides, and only the epsilon can be suspect
        return True
    try:
        mended = trial.ask(suspect.edits)
    except ServerError:
        return False
    if trial.is_unmoved(mended):
        # llama.cpp ignores the key for this architecture, or the text is too short to show its effect.
        reach = (trial.runtime.setting(WINDOW) or 0) // (2 if trial.source.is_encoder else 1)
        if min(window_of(trial.source), reach) >= max(trial.probe.lengths):
            remedy = f"if llama.cpp reads it, run {edit_command(trial.runtime.file, suspect.edits)}"
            note(
                "bad-metadata", trial.runtime.file, f"{suspect.difference}, which the text is too short to try", remedy
            )
        return False
    return trial.compare(mended[: len(answers)]).excess <= max(1, 1.25 * trial.compare(answers).excess)


def _layer(trial: Trial, answers: list[Answer]) -> str:
    if not isinstance(probe := trial.probe, LogitsProbe) or trial.runtime.is_encoder_decoder:
        return ""
    length = probe.lengths[trial.first_difference(answers)]
    layer = first_diverging_layer(trial.runtime, probe, length, trial.exact, trial.noisy)
    return "" if layer is None else f" The first layer that diverges is {layer}."


def _guess(trial: Trial, answers: list[Answer], provenance: Provenance) -> str:
    """The first token attends only to itself, so nothing to do with positions can change its outputs."""
    if trial.probe.lengths[0] > 1 or trial.compare(answers[:1]).excess > 1:
        return "a key or a tensor that this architecture needs is wrong or missing, or llama.cpp computes it otherwise"
    order = provenance.query_order()
    return "attention, as the first token is right: RoPE, or how Q and K are permuted" + (order and f" ({order})")
