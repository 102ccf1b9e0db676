"""Byte-level BPE, as in GPT-2, Llama 3 and Qwen: llama.cpp's model "gpt2"."""

from ...architectures.tokenizers.pre_tokenizers import NEWER_NAMES
from ...formats.gguf import keys
from ...quant.errors import OptionError
from .checks import damaged, differs, some
from .pipeline import Pipeline, report_normalizers
from .pre_tokenizers import APPROXIMATED, PRE_TOKENIZERS
from .recognise import fitting_names, splits_of
from .settings import TokenizerConfig
from .table import Vocabulary, by_id


def read_byte_level(pipeline: Pipeline, settings: TokenizerConfig, pre: str | None) -> Vocabulary:
    if pre and pre not in PRE_TOKENIZERS:
        raise OptionError.of(
            "option-not-applicable",
            "--pre-tokenizer",
            f"{pre} does not suit {pipeline.path}, a byte-level BPE",
            "choose another, or leave it out",
        )
    tokens = by_id(pipeline.ids(), pipeline.path)
    merges = pipeline.merges().lines
    name = pre or _choose_name(pipeline, settings)
    report_normalizers(pipeline)
    if any(step.get("add_prefix_space") for step in pipeline.pre_tokenizers):
        differs(pipeline.path, "puts no space before the text")
    pre_tokenizer = PRE_TOKENIZERS[name]
    stand_in, departure = APPROXIMATED.get(splits_of(pipeline.pre_tokenizers), ("", ""))
    for flaw in filter(None, (pre_tokenizer.flaw, departure if name == stand_in else "")):
        differs(pipeline.path, flaw)
    if pre_tokenizer.ignore_merges != pipeline.option("ignore_merges"):
        _report_ignore_merges(pipeline, name, tokens, merges)
    return Vocabulary(pipeline.path, "gpt2", tokens, extra={keys.PRE: name, keys.MERGES: merges})


def _choose_name(pipeline: Pipeline, settings: TokenizerConfig) -> str:
    ignore_merges = pipeline.option("ignore_merges")
    keeps_spaces = not settings.flag("clean_up_tokenization_spaces", True)
    return min(
        fitting_names(splits_of(pipeline.pre_tokenizers), pipeline.ids(), pipeline.path),
        key=lambda name: (
            name in NEWER_NAMES,
            PRE_TOKENIZERS[name].ignore_merges != ignore_merges,
            keeps_spaces and PRE_TOKENIZERS[name].cleans_spaces,
        ),
    )


def _report_ignore_merges(pipeline: Pipeline, name: str, tokens: list[str], merges: list[str]) -> None:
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
        wanted = (PRE_TOKENIZERS[name].splits, pipeline.option("ignore_merges"))
        better = [
            other
            for other, pre_tokenizer in PRE_TOKENIZERS.items()
            if (pre_tokenizer.splits, pre_tokenizer.ignore_merges) == wanted
        ]
        remedy = f"pass --pre-tokenizer {better[0]} to avoid that" if better else ""
        differs(pipeline.path, f"{how} the tokens that the merges do not build: {some(unbuilt)}", remedy)
