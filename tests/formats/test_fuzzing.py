"""A damaged file is either read or refused with one of our errors, in bounded memory.

GGUFSMITH_FUZZ=2000 runs that many cases for each reader, and GGUFSMITH_FUZZ=2000:5000 a range. A case depends only on
its number. The files of the first case to show each fault are kept, in the folder that the failure names.
"""

import os
import random
import shutil
import traceback
import tracemalloc
import warnings

import pytest

from ggufsmith import GGUFSmithWarning
from support import mutations
from support.fuzz_targets import TARGETS, accepts

CASES = range(*map(int, os.environ.get("GGUFSMITH_FUZZ", "40").split(":")))
MOST_BYTES = 128e6


def mutated(path, data, rng):
    """Most changes to bytes stop at the first check, so more cases keep the format's outer form."""
    by_suffix = {".json": mutations.of_json, ".safetensors": mutations.of_safetensors_header}
    structured = mutations.of_gguf_contents if data.startswith(b"GGUF") else by_suffix.get(path.suffix)
    return (structured if structured and rng.random() < 0.7 else mutations.of_bytes)(data, rng)


def run_bounded(target, folder, out):
    tracemalloc.start()
    try:
        accepted, peak = accepts(target, folder, out), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < MOST_BYTES
    return accepted


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_files_are_read_or_refused(name, tmp_path):
    target, folder, out = TARGETS[name], tmp_path / "files", tmp_path / "out"
    folder.mkdir()
    warnings.simplefilter("ignore", GGUFSmithWarning)
    target.save(folder)
    assert accepts(target, folder, out), "the seed itself must be sound"
    warnings.simplefilter("error", RuntimeWarning)

    seeds, faults, accepted = {path: path.read_bytes() for path in sorted(folder.iterdir())}, {}, 0
    for case in CASES:
        rng = random.Random(f"{name} {case}")
        path = rng.choice(list(seeds))
        path.write_bytes(mutated(path, seeds[path], rng))
        try:
            accepted += run_bounded(target, folder, out)
        except Exception as error:
            if (place := traceback.extract_tb(error.__traceback__)[-1][:2]) not in faults:
                kept = shutil.copytree(folder, tmp_path / f"case-{case}") / path.name
                faults[place] = f"{kept}\n{traceback.format_exc(limit=-3)}"
        path.write_bytes(seeds[path])
    print(f"{name}: {accepted} of {len(CASES)} accepted")
    if faults:
        pytest.fail("\n".join(faults.values()), pytrace=False)
