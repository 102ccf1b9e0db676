"""Records of releases, with only what a test is about filled in."""

from ggufsmith.publish.record import Artifact, Making, Record, ReleasedFile

MAKING = Making(("ggufsmith", "release", "owner/Tiny", "-o", "Tiny-GGUF"), "0.1.0", "", "", "")


def artifact(type, *names, kind="model", size=10**8, **fields):
    """`size` is that of each file."""
    files = tuple(ReleasedFile(name, size, "0" * 64) for name in names or [f"Tiny-{type}.gguf"])
    return Artifact(kind, type, files, **fields)


def record(*artifacts, repository=None, making=MAKING):
    return Record(artifacts, 4096, making, repository)
