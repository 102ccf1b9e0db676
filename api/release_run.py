"""One run of `release`: from its arguments to a plan, and from finished files to the documents beside them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .arguments import listed
from .formats.output import PendingFile
from .publish.card import CARD
from .publish.documents import as_it_stands, documents, write_documents
from .publish.ladder import LADDER, point_out_needless_rungs
from .publish.ledger import FILENAME, Ledger
from .publish.record import Artifact, Making, Record
from .publish.waves import require_room
from .quant.errors import UnsupportedError, note
from .quant.version import VERSION
from .recipes.mixes import mix_of
from .recipes.provenance import filename_of
from .release_arguments import Order, command_of, order_of
from .release_importance import Importance
from .release_judging import INSTALL_TORCH, Scale, Verifier
from .release_making import Maker, artifact_of, wants_importance
from .release_steps import Steps
from .releasing import Release
from .results import Output
from .run.request import lacking_libraries

if TYPE_CHECKING:
    from .publish.upload import Repository


def run_release(arguments: Mapping[str, Any]) -> Release:
    order = order_of(**arguments)
    maker, ledger = order.maker, Ledger.of(order.maker.folder)
    _refuse_undoing_calibration(order, ledger)
    scale = Scale.of(maker, listed(arguments["text"]), arguments["device"], wanted=not arguments["no_measure"])
    verifier = Verifier(maker.folder)
    if order.verifies:
        verifier = Verifier.of(maker, order.source, arguments["llama_cpp"], streams=arguments["stream"])
    plan = maker.plan(order.types or LADDER)
    _require_feasible(order, plan.outputs, ledger)
    with ExitStack() as stack:
        if not order.dry_run:
            maker.folder.mkdir(parents=True, exist_ok=True)
            stack.callback(PendingFile(maker.folder / f"{FILENAME}.lock").discard)
        steps = Steps(ledger, scale, verifier, None if order.dry_run else _repository(order), order.max_disk)
        maker, unmeasured = _with_importance(order, steps)
        if maker.matrix:  # some mixes choose other types with one
            plan = maker.plan(order.types or LADDER)
        outputs = _worth_making(plan.outputs, maker, order)
        # The projector comes first, as any model may be the one to verify it with.
        planned = sorted(map(artifact_of, outputs), key=lambda artifact: artifact.kind != "projector")
        missing = [each for each in planned if not steps.keeps(each.name, maker.fingerprint(each.kind, each.type))]
        _keep_other_types(maker, steps, planned)
        if order.dry_run:
            artifacts = _in_order([*map(scale.shown, steps.entries.values()), *missing, *unmeasured])
            due = tuple(artifact.name for artifact in (*unmeasured, *missing))
            return Release(maker.folder, artifacts, due, (), order.repository, False, plan.calibration)
        steps.complete(maker, missing)
        return _finish(order, maker, steps, arguments)


def _refuse_undoing_calibration(order: Order, ledger: Ledger) -> None:
    if order.lacks_calibration and ledger.calibrated:
        cause = "the folder holds calibrated files, which would be replaced, as calibration needs torch"
        raise UnsupportedError.of("missing-dependency", "--calibrate", cause, INSTALL_TORCH)


def _require_feasible(order: Order, outputs: Sequence[Output], ledger: Ledger) -> None:
    """Before the importance matrix, which takes long, and before a repository is made."""
    maker = order.maker
    planned = list(map(artifact_of, _rungs(outputs, maker, order)))
    maker.require_unused([path for artifact in planned for path in ledger.paths(artifact)])
    ledger.require_own(planned)
    if order.max_disk is not None:
        require_room(planned, order.max_disk, maker.scratch)


def _repository(order: Order) -> "Repository | None":
    if order.repository is None:
        return None
    from .publish.upload import Repository  # with huggingface_hub, which is slow to import

    repository = Repository(order.repository, order.maker.folder)
    repository.open(public=order.public)
    return repository


def _with_importance(order: Order, steps: Steps) -> tuple[Maker, list[Artifact]]:
    """The maker, with the matrix that it is to use; and the matrix that only a dry run has kept from being made."""
    maker, importance = order.maker, order.importance
    if importance is None:
        return maker, []
    if not steps.keeps(importance.name, importance.fingerprint):
        if importance.given is None and (lacking := lacking_libraries()):
            cause = f"the files get no importance matrix, as that needs {' and '.join(lacking)} or later"
            note("left-out", "", cause, INSTALL_TORCH)
            return maker, []
        if order.dry_run:
            return replace(maker, matrix=importance.planned()), [importance.planned()]
        if not _made(importance, steps):
            return maker, []
    return maker.using(steps.entries[importance.name].artifact), []


def _made(importance: Importance, steps: Steps) -> bool:
    if not importance.is_in_place:
        steps.ledger.claim([importance.planned()])
    try:
        steps.enter(importance.make(), importance.fingerprint)
    except UnsupportedError as error:
        note("left-out", error.notice.subject, f"the files get no importance matrix: {error.notice.cause}")
        return False
    return True


def _rungs(outputs: Sequence[Output], maker: Maker, order: Order) -> list[Output]:
    """The default ladder ends at the size of a GGUF that is its source."""
    if order.types or maker.original is None:
        return list(outputs)
    own = sum(tensor.nbytes for tensor in maker.original.tensors.values())
    return [output for output in outputs if sum(tensor.nbytes for tensor in output.tensors) <= own] or [outputs[0]]


def _worth_making(outputs: Sequence[Output], maker: Maker, order: Order) -> list[Output]:
    rungs = _rungs(outputs, maker, order)
    if larger := [output.type for output in outputs if output not in rungs]:
        note("left-out", order.source.location, f"{', '.join(larger)} would be larger than this file, and no better")
    if maker.matrix or maker.calibration or not (needy := list(filter(wants_importance, rungs))):
        return rungs
    cause = f"an importance matrix is needed for {', '.join(output.type for output in needy)}"
    remedy = "give one with --imatrix, or let it be measured, which needs torch"
    if not any(output.component == "text" and output not in needy for output in rungs):
        raise UnsupportedError.of("imatrix-needed", "", cause, remedy)
    note("left-out", "", cause, remedy)
    return [output for output in rungs if output not in needy]


def _keep_other_types(maker: Maker, steps: Steps, planned: Sequence[Artifact]) -> None:
    """A run that names one more type adds it to the release."""
    names = {artifact.name for artifact in planned}
    for artifact in [entry.artifact for entry in steps.ledger.entries.values()]:
        if artifact.kind == "model" and artifact.name not in names:
            steps.keeps(artifact.name, maker.fingerprint("model", artifact.type), asked=False)


def _finish(order: Order, maker: Maker, steps: Steps, arguments: Mapping[str, Any]) -> Release:
    artifacts = _in_order(list(map(steps.scale.shown, steps.entries.values())))
    making = Making(
        command_of(maker, artifacts, arguments),
        VERSION,
        ", ".join(maker.calibration.request.text.filenames) if maker.calibration else "",
        order.importance.origin if order.importance and maker.matrix else "",
        steps.scale.text if any(artifact.evaluation for artifact in artifacts) else "",
        f"{filename_of(maker.original)}, in {mix_of(maker.original).name}" if maker.original else "",
    )
    record = Record(artifacts, maker.context, making, order.repository)
    point_out_needless_rungs(record.of("model"))
    hub, card = steps.hub, maker.folder / CARD
    has_other_card = hub and hub.lists(CARD) and not (card.is_file() and hub.holds([as_it_stands(card)]))
    written = write_documents(documents(record, maker.metadata), steps.ledger)
    described = tuple(file.name for file in written)
    _point_out_others(maker, {file.name for artifact in artifacts for file in artifact.files})
    # If every model has failed, the Hub gets a card only to warn of those that an earlier run sent.
    if hub and any(hub.holds(each.files) for each in artifacts if each.kind == "model"):
        if has_other_card and not hub.holds([as_it_stands(card)]):
            note("not-in-release", hub.name, "its model card was not this folder's, and is now only in its history")
        hub.send(written, "Describe the release")
        hub.point_out_others({*described, *(file.name for each in artifacts if not each.failed for file in each.files)})
    return Release(maker.folder, artifacts, tuple(steps.made), described, order.repository, written=True)


def _point_out_others(maker: Maker, names: set[str]) -> None:
    known = names | {Path(source.name).name for source in maker.loaded.inputs}
    if others := sorted(path.name for path in maker.folder.glob("*.gguf") if path.name not in known):
        cause = f"it also has GGUF files that are not in this release: {', '.join(others):.400}"
        note("not-in-release", maker.folder, cause, "delete them, or name their types with -t to make them again")


def _in_order(artifacts: Sequence[Artifact]) -> tuple[Artifact, ...]:
    return tuple(
        sorted(artifacts, key=lambda each: (each.kind == "imatrix", each.kind != "model", each.size, each.type))
    )
