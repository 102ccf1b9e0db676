"""The order of a release's work. Each step is entered in the ledger when it is done, so that none is done twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .publish.ledger import Entry, Ledger
from .publish.record import Artifact
from .publish.waves import next_wave
from .quant.errors import note, warn
from .release_judging import Scale, Verifier
from .release_making import Maker

if TYPE_CHECKING:
    from .publish.upload import Repository


@dataclass
class Steps:
    ledger: Ledger
    scale: Scale
    verifier: Verifier
    hub: "Repository | None"
    max_disk: int | None
    """With it, a model's files are deleted once the Hub has them."""
    entries: dict[str, Entry] = field(default_factory=dict)
    """Those of this release that are made, by name."""
    made: list[str] = field(default_factory=list)
    _verified: set[str] = field(default_factory=set)
    """In this run, which need not see a failure twice."""

    def keeps(self, name: str, fingerprint: str, *, asked: bool = True) -> bool:
        """Takes an earlier run's artifact into this release, if it is up to date and still to be had.

        One that this run was not `asked` for need only be on the Hub.
        """
        if (entry := self.ledger.entries.get(name)) is None or entry.made != fingerprint:
            return False
        if not self.ledger.is_intact(entry):
            if all(path.exists() for path in self.ledger.paths(entry.artifact)):
                cause, remedy = "it has changed since it was made", "to change a key in every file, use --override-kv"
                warn("damaged-file", self.ledger.folder / name, cause + ", and is made again" * asked, remedy)
                return False
            is_on_hub = entry.artifact.kind == "model" and self.hub and self.hub.holds(entry.artifact.files)
            if not is_on_hub or (asked and (self.max_disk is None or self._awaits_judging(entry))):
                return False
        self.entries[name] = self.ledger.entries[name]
        return True

    def enter(self, artifact: Artifact, fingerprint: str) -> None:
        self._update(Entry(artifact, self.ledger.stamps(artifact), fingerprint))
        self.made.append(artifact.name)

    def complete(self, maker: Maker, missing: Sequence[Artifact]) -> None:
        """Makes what is missing, and judges and uploads all."""
        self.ledger.claim(missing)
        self._settle(maker, more_to_come=bool(missing))
        if self.max_disk is not None:  # an out-of-date file would lie beside its successor until that is whole
            types = {(artifact.kind, artifact.type) for artifact in missing}
            earlier = (entry.artifact for name, entry in self.ledger.entries.items() if name not in self.entries)
            for artifact in (*missing, *(each for each in earlier if (each.kind, each.type) in types)):
                self._delete(artifact)
        while missing:
            wave = missing if self.max_disk is None else next_wave(missing, maker.folder, self.max_disk, maker.scratch)
            finished = maker.make(wave)
            self.ledger.calibrated = bool(maker.calibration)
            for artifact in finished:
                self.enter(artifact, maker.fingerprint(artifact.kind, artifact.type))
            missing = [artifact for artifact in missing if artifact not in wave]
            self._settle(maker, more_to_come=bool(missing))

    def _settle(self, maker: Maker, *, more_to_come: bool) -> None:
        """The finest model goes first, as it is the best company for the projector."""
        models = [entry.artifact for entry in self.entries.values() if entry.artifact.kind == "model"]
        for name in (model.name for model in sorted(models, key=lambda model: -model.size)):
            self._judge(name)
            self._send(maker, self.entries[name].artifact)
            if self.max_disk is not None and self.hub and self.hub.holds(self.entries[name].artifact.files):
                self._delete(self.entries[name].artifact)
        for entry in list(self.entries.values()):
            if entry.artifact.kind != "model" and not (more_to_come and self._awaits_verifying(entry)):
                self._send(maker, entry.artifact)

    def _judge(self, name: str) -> None:
        entry = self.entries[name]
        if not all(path.exists() for path in self.ledger.paths(entry.artifact)):
            return
        if self.scale.is_due(entry):
            self._update(entry := self.scale.measured(entry))
        projector = self._unverified_projector()
        if projector or self._awaits_verifying(entry):
            for each in self.verifier.verified(entry, projector):
                self._update(each)
                self._verified.add(each.artifact.name)
                _report_failures(each.artifact, self.ledger)

    def _awaits_verifying(self, entry: Entry) -> bool:
        return self.verifier.is_due(entry) and entry.artifact.name not in self._verified

    def _unverified_projector(self) -> Entry | None:
        projectors = (entry for entry in self.entries.values() if entry.artifact.kind == "projector")
        return next(filter(self._awaits_verifying, projectors), None)

    def _send(self, maker: Maker, artifact: Artifact) -> None:
        if self.hub and not artifact.failed and not self.hub.holds(artifact.files):
            maker.writers.report(stage := f"Uploading {artifact.type}", 0, 1)
            self.hub.send(artifact.files, f"Add {artifact.name}")
            maker.writers.report(stage, 1, 1)

    def _awaits_judging(self, entry: Entry) -> bool:
        return bool(self.scale.is_due(entry) or self.verifier.is_due(entry) or self._unverified_projector())

    def _update(self, entry: Entry) -> None:
        self.entries[entry.artifact.name] = self.ledger.enter(entry)

    def _delete(self, artifact: Artifact) -> None:
        for path in self.ledger.paths(artifact):
            path.unlink(missing_ok=True)


def _report_failures(artifact: Artifact, ledger: Ledger) -> None:
    for check in artifact.checks:
        if check.status == "fail":
            cause = f"it fails the `{check.name}` check, and is not offered: {check.detail}"
            note("failed-verification", ledger.folder / artifact.name, cause)
