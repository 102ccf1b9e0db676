import json
import math

import gguf
import numpy as np
import pytest

from ggufsmith import diff_models
from ggufsmith.analyze.scanning import PIECE_VALUES
from support.checkpoints import save_gguf
from support.cli import succeed


def decoded(path):
    return {t.name: gguf.quants.dequantize(t.data, t.tensor_type).astype(float) for t in gguf.GGUFReader(path).tensors}


def test_errors_are_those_of_the_gguf_package(originals):
    report = json.loads(succeed("diff", *originals.values(), "--json").stdout)
    a, b = map(decoded, originals.values())
    errors = {name: np.linalg.norm(b[name] - a[name]) / np.linalg.norm(a[name]) for name in a if a[name].ndim > 1}
    assert [tensor["name"] for tensor in report["tensors"]] == sorted(errors, key=errors.get, reverse=True)
    for tensor in report["tensors"]:
        name = tensor["name"]
        assert (tensor["error"], tensor["max_error"]) == pytest.approx((errors[name], np.abs(b[name] - a[name]).max()))
    whole_a, whole_b = (np.concatenate([side[name].ravel() for name in a]) for side in (a, b))
    assert report["error"] == pytest.approx(np.linalg.norm(whole_b - whole_a) / np.linalg.norm(whole_a))
    assert report["identical_tensors"] == 5
    assert report["metadata"] == [{"key": "general.file_type", "type_a": "uint32", "type_b": "uint32", "a": 1, "b": 15}]


def test_shards_do_not_differ_from_the_whole(model, tmp_path):
    first = succeed("split", model, tmp_path / "part", "--max-size", "200K").stdout.split(":")[0]
    assert succeed("diff", model, first).stdout.startswith("no difference")


def test_awkward_tensors(tmp_path):
    ones, odd = np.ones(4, np.float32), np.array([1, np.nan, np.inf, 0], np.float32)
    long = np.ones(2 * PIECE_VALUES + 4, np.float32)
    pairs = {
        "gone": (ones, None),
        "reshaped": (ones, ones.reshape(2, 2)),
        "new": (None, ones),
        "spoilt": (ones, odd),
        "was zero": (0 * ones, ones),
        "last value": (long, np.append(long[:-1], np.float32(4))),
        "narrowed": (odd, odd.astype(np.float16)),
        "same": (odd, odd),
        "leading one": (ones, ones[None]),
    }
    a, b = (
        save_gguf(
            tmp_path / f"{side}.gguf", {name: pair[side] for name, pair in pairs.items() if pair[side] is not None}
        )
        for side in (0, 1)
    )
    difference = diff_models(a, b)
    assert [(tensor.name, tensor.error) for tensor in difference.tensors] == [
        ("gone", None), ("reshaped", None), ("new", None), ("spoilt", math.inf), ("was zero", math.inf),
        ("last value", pytest.approx(3 / long.size**0.5)), ("narrowed", 0),
    ]  # fmt: skip
    assert difference.identical_tensors == 2
    printed = succeed("diff", a, b).stdout
    assert all(note in printed for note in ("only in A", "only in B", "4 against 2x2", "infinite"))


def test_long_values_are_shown_where_they_part(model, tmp_path):
    template = gguf.GGUFReader(model).fields["tokenizer.chat_template"].contents()
    changes = f"tokenizer.chat_template={template}the end", "general.file_type:int32=15", "note=new"
    succeed("edit", model, "-o", tmp_path / "b.gguf", *(f"--set={change}" for change in changes))
    printed = " ".join(succeed("diff", model, tmp_path / "b.gguf").stdout.split())
    for shown in (f'from {len(template):,}: "the end"', "uint32 15 int32 15", 'note - "new"', "3 keys and 0 of 21"):
        assert shown in printed


def test_the_summary_by_role_agrees_with_the_gguf_package(originals):
    a, b = map(decoded, originals.values())
    roles = {
        role["name"]: role for role in json.loads(succeed("diff", *originals.values(), "--json").stdout)["by_role"]
    }
    old, new = (np.concatenate([side[n].ravel() for n in a if "attn" in n and "norm" not in n]) for side in (a, b))
    attention = roles["attention"]
    assert attention["error"] == pytest.approx(np.linalg.norm(new - old) / np.linalg.norm(old))
    assert (attention["tensors"], attention["differing"], attention["nbytes_a"]) == (8, 8, 2 * old.size)
    assert (roles["norms"]["differing"], roles["norms"]["error"]) == (0, 0)


def test_it_opens_with_the_roles_and_ends_with_the_worst_tensors(originals):
    worst_first = [tensor.name for tensor in diff_models(*originals.values()).tensors]
    for words, count in (([], 10), (["--all"], len(worst_first))):
        starts = [line.partition(" ")[0] for line in succeed("diff", *originals.values(), *words).stdout.splitlines()]
        assert starts[0] == "role" and starts[-count - 1 :] == ["tensor", *worst_first[:count]]


def test_headers_alone_never_call_tensors_identical(originals, model):
    difference = diff_models(*originals.values(), header_only=True)
    assert (len(difference.tensors), difference.identical_tensors, difference.unread_tensors) == (16, 0, 5)
    assert "21 unread tensors" in succeed("diff", model, originals["Q4_K_M"], "--header-only").stdout
