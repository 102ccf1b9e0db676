"""tokenizer.json: its normalizers, pre-tokenizers, model and post-processor, validated and in canonical form."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...quant.errors import UnsupportedError
from .checks import damaged, differs, expect, optional
from .merges import Merges, read_document, read_merges
from .settings import added_token, token_id
from .table import AddedToken, PostProcessor

Step = dict[str, Any]

# Each stage of the pipeline, and the key under which it lists a sequence of steps.
_STAGES = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "post_processor": "processors"}


@dataclass
class Pipeline:
    path: Path
    kind: str
    model: dict[str, Any]
    normalizers: list[Step] = field(default_factory=list)
    pre_tokenizers: list[Step] = field(default_factory=list)
    added: dict[int, AddedToken] = field(default_factory=dict)
    post_processor: PostProcessor | None = None
    roles: dict[str, int] = field(default_factory=dict)

    def option(self, name: str) -> bool:
        return optional(self.model.get(name), False, self.path, f"model.{name}")

    def ids(self) -> dict[str, int]:
        return expect(self.model.get("vocab"), dict, self.path, "model.vocab")

    def merges(self) -> Merges:
        return read_merges(self.model.get("merges"), self.ids(), self.path)


def read_pipeline(path: Path) -> Pipeline:
    document = read_document(path)
    model = expect(document.get("model"), dict, path, "model")
    normalizers, pre_tokenizers, processors = (_steps(document.get(stage), stage, path) for stage in _STAGES)
    added = {}
    for entry in expect(document.get("added_tokens") or [], list, path, "added_tokens"):
        token = added_token(entry, path)
        added[token_id(entry.get("id"), path, token.text)] = token
    return Pipeline(
        path, _kind(model, path), model, normalizers, pre_tokenizers, added, _post_processor(processors, path)
    )


def split_step(pattern: str) -> Step:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def sequence(stage: str, steps: list[Step]) -> Step:
    return {"type": "Sequence", _STAGES[stage]: steps}


def take(steps: list[Step], kind: str, **fields: object) -> Step | None:
    """Removes and returns a step that llama.cpp has a counterpart for. What stays in the list has none."""
    for index, step in enumerate(steps):
        if step["type"] == kind and all(step.get(name) == value for name, value in fields.items()):
            return steps.pop(index)
    return None


def report_normalizers(pipeline: Pipeline) -> None:
    if names := dict.fromkeys(step["type"] for step in pipeline.normalizers):
        differs(pipeline.path, f"does not apply the {' and '.join(names)} normalizer to the text")


def refuse_pre_tokenizers(pipeline: Pipeline) -> None:
    if pipeline.pre_tokenizers:
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            pipeline.path,
            f"llama.cpp has no {pipeline.kind} tokenizer of this kind with a {pipeline.pre_tokenizers[0]['type']} "
            "pre-tokenizer",
            "give an equivalent one with --tokenizer",
        )


def _kind(model: dict[str, Any], path: Path) -> str:
    """Early files do not state the model's type."""
    implied = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    return optional(model.get("type"), implied, path, "model.type")


def _steps(stated: object, stage: str, path: Path) -> list[Step]:
    if stated is None:
        return []
    step = expect(stated, dict, path, stage)
    if step.get("type") == "Sequence":
        inner = expect(step.get(_STAGES[stage]), list, path, _STAGES[stage])
        return [flat for each in inner for flat in _steps(each, stage, path)]
    # The tokenizers library panics on a damaged character map, so the Unigram reader checks that step.
    return [step if step.get("type") == "Precompiled" else _canonical(step, stage, path)]


def _canonical(step: Step, stage: str, path: Path) -> Step:
    """Has the tokenizers library validate one step, fill in its defaults and update its old field names."""
    from tokenizers import Tokenizer

    skeleton = {stage: step, "model": {"type": "BPE", "vocab": {}, "merges": []}}
    try:
        canonical: Step = json.loads(Tokenizer.from_str(json.dumps(skeleton)).to_str())[stage]
    except Exception as error:  # the library raises nothing narrower
        raise damaged(path, f"the {stage} {step.get('type')!r:.40} is malformed or unknown") from error
    return canonical


def _post_processor(processors: list[Step], path: Path) -> PostProcessor | None:
    for step in processors:
        if step["type"] == "TemplateProcessing":
            single, pair = (_template_runs(step, form, path) for form in ("single", "pair"))
            return PostProcessor(single[0], single[-1] if len(single) > 1 else (), pair[1] if len(pair) > 2 else ())
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            first, last = step["cls"][1], step["sep"][1]
            return PostProcessor((first,), (last,), (last,) if step["type"] == "BertProcessing" else (last, last))
    return None


def _template_runs(step: Step, form: str, path: Path) -> list[tuple[int, ...]]:
    """The ids before, between and after the texts of a template."""
    runs: list[tuple[int, ...]] = [()]
    for item in step[form]:
        if "Sequence" in item:
            runs.append(())
            continue
        name = item["SpecialToken"]["id"]
        if name not in step["special_tokens"]:
            raise damaged(path, f"the post_processor adds {name!r} but gives it no id")
        runs[-1] += tuple(step["special_tokens"][name]["ids"])
    return runs
