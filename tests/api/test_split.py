import shutil

import gguf
import numpy as np
import pytest

from ggufsmith import check_model
from support import llama
from support.checkpoints import stored_tensors
from support.cli import invoke, refusal, succeed

PROGRAMS = ["ggufsmith", "llama-gguf-split"]


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {key: (f.types, f.contents()) for key, f in fields.items() if not key.startswith(("GGUF.", "split."))}


def split(path, *flags, program="ggufsmith", size="300K"):
    prefix = path.with_name("part")
    if program == "ggufsmith":
        succeed("split", path, prefix, "--max-size", size, *flags)
    else:
        llama.run(program, "--split-max-tensors", 8, *flags, path, prefix)
    return sorted(path.parent.glob("part-*"))


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]], ids=["plain", "bare first"])
@pytest.mark.parametrize("merger", PROGRAMS)
@pytest.mark.parametrize("splitter", PROGRAMS)
def test_split_then_merge_by_either_program(splitter, merger, flags, model, loader):
    shards, merged = split(model, *flags, program=splitter), model.with_name("merged.gguf")
    assert len(shards) > 2 and bool(gguf.GGUFReader(shards[0]).tensors) != bool(flags)
    if merger == "ggufsmith":
        succeed("merge", shards[0], merged)
        assert merged.read_bytes() == model.read_bytes()
    else:
        llama.run(merger, "--merge", shards[0], merged)
    assert (keys_of(merged), stored_tensors(merged)) == (keys_of(model), stored_tensors(model))
    assert loader.loads(shards[0]) and check_model(shards[0]).findings == check_model(merged).findings == ()


def test_llama_cpp_computes_the_same_from_our_shards(model):
    shards = split(model)
    assert max(path.stat().st_size for path in shards) <= 300_000
    assert np.array_equal(llama.logits(shards[0], "fox")[1], llama.logits(model, "fox")[1])


def test_a_tensor_over_the_limit_is_reported(model, tmp_path):
    result = succeed("split", model, f"{tmp_path}/folder/", "--max-size", "40K")
    assert "larger than the limit" in result.stderr
    assert stored_tensors(*(tmp_path / "folder").glob("model-000*.gguf")) == stored_tensors(model)


@pytest.mark.parametrize("size", ["400K", "300K"], ids=["two shards", "three"])
def test_a_shell_pattern_overwrites_no_shard(size, model):
    shards = split(model, size=size)
    before = [path.read_bytes() for path in shards]
    assert len(shards) == (2 if size == "400K" else 3)
    assert "only the first shard" in refusal("merge", *shards)
    (link := model.with_name("link.gguf")).symlink_to(shards[1])
    assert "overwrite an input" in refusal("merge", shards[0], link)
    assert [path.read_bytes() for path in shards] == before


def test_nor_any_other_model(model):
    first = split(model)[0]
    other = shutil.copy(first, model.with_name("other-00001-of-00003.gguf"))
    assert "named like a shard" in refusal("merge", first, other)
    assert "not a split model" in refusal("merge", model, model.with_name("second.gguf"))


def test_shards_that_are_missing_or_out_of_turn(model):
    first, second, third = split(model)
    assert "give the first" in refusal("merge", second, model.with_name("out.gguf"))
    shutil.copy(third, second)
    assert "not shard 2" in refusal("merge", first, model.with_name("out.gguf"))
    second.unlink()
    result = invoke("check", first)
    assert result.exit_code == 1 and f"{second.name} is missing" in result.stdout
