"""`SHA256SUMS` and `release.json`: what a program needs to know of the files that are offered."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .record import Artifact, Record

SUMS, MANIFEST = "SHA256SUMS", "release.json"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sums(record: Record) -> str:
    """As `sha256sum` writes them. Our file names hold nothing that it would escape."""
    return "".join(f"{file.sha256}  {file.name}\n" for artifact in _offered(record) for file in artifact.files)


def manifest(record: Record) -> str:
    files = [file for artifact in _offered(record) for file in describe_files(artifact)]
    making = {key: value for key, value in asdict(record.making).items() if value}
    return json.dumps({"files": files, "context": record.context, **making}, indent=2, allow_nan=False) + "\n"


def describe_files(artifact: Artifact) -> Iterator[dict[str, Any]]:
    """Each file, with the figures of the whole artifact. One that was not measured is absent."""
    found = artifact.evaluation
    figures: dict[str, Any] = {"bits_per_weight": artifact.bits_per_weight, "memory": artifact.memory}
    if found:
        figures |= {"kld": found.kld, "kld_error": found.kld_error, "top1": found.top1, "perplexity": found.perplexity}
        figures |= {
            name: getattr(found.retrieval, name, None) for name in ("cosine", "score_difference", "rank_agreement")
        }
    known = {name: value for name, value in figures.items() if value is not None and math.isfinite(value)}
    if artifact.checks:
        known["checks"] = {check.name: check.status for check in artifact.checks}
    for file in artifact.files:
        yield {"name": file.name, "kind": artifact.kind, "type": artifact.type, **asdict(file), **known}


def _offered(record: Record) -> list[Artifact]:
    return [artifact for artifact in record.artifacts if not artifact.failed]
