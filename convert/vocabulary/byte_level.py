"""BPE over bytes, as in GPT-2, Llama 3 and Qwen: llama.cpp's model "gpt2"."""

from ...formats.gguf import keys
from ...quant.errors import OptionError
from .checks import damaged, differs, some
from .patterns import CHARACTER_LEVEL, RULES
from .pipeline import Pipeline, report_normalizers
from .recognise import fitting_names, splits_of
from .settings import Settings
from .table import Vocabulary, by_id


def read_byte_level(pipeline: Pipeline, settings: Settings, pre: str | None) -> Vocabulary:
    if pre in CHARACTER_LEVEL:
        raise OptionError(f"--pre-tokenizer: {pre} does not suit {pipeline.path}, a byte-level BPE; choose another")
    tokens = by_id(pipeline.ids(), pipeline.path)
    merges = pipeline.merges().lines
    name = pre or _choose_name(pipeline, settings)
    report_normalizers(pipeline)
    if any(step.get("add_prefix_space") for step in pipeline.splitters):
        differs(pipeline.path, "puts no space before the text")
    if rule := RULES.get(name):
        if rule.flaw:
            differs(pipeline.path, rule.flaw)
        if rule.ignore_merges != pipeline.option("ignore_merges"):
            _report_unbuilt(pipeline, tokens, merges)
    return Vocabulary(pipeline.path, "gpt2", tokens, extra={keys.PRE: name, keys.MERGES: merges})


def _choose_name(pipeline: Pipeline, settings: Settings) -> str:
    ignore_merges = pipeline.option("ignore_merges")
    keeps_spaces = not settings.flag("clean_up_tokenization_spaces", True)
    return min(
        fitting_names(splits_of(pipeline.splitters), pipeline.ids(), pipeline.path),
        key=lambda name: (RULES[name].ignore_merges != ignore_merges, keeps_spaces and RULES[name].cleans_spaces),
    )


def _report_unbuilt(pipeline: Pipeline, tokens: list[str], merges: list[str]) -> None:
    """llama.cpp ties ignore_merges to the name. It matters only for tokens that their own merges do not build."""
    from tokenizers.models import BPE

    ids = pipeline.ids()
    try:
        # The pairs share the vocabulary's strings, to spare memory.
        pairs = [(tokens[ids[left]], tokens[ids[right]]) for left, _, right in (line.partition(" ") for line in merges)]
    except KeyError as error:
        raise damaged(pipeline.path, f"a merge uses {error}, which is not a token") from None
    model = BPE(ids, pairs, cache_capacity=0)
    words = (token for token, index in ids.items() if index not in pipeline.added)
    if unbuilt := [token for token in words if len(model.tokenize(token)) > 1]:
        how = "never gives" if pipeline.option("ignore_merges") else "takes whole"
        differs(pipeline.path, f"{how} the tokens that the merges do not build: {some(unbuilt)}")
