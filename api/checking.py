"""Whether a model file is sound."""

from dataclasses import dataclass, field

from .analyze.checks import check_all, unverified
from .analyze.checks.findings import REMAKE, Finding
from .analyze.scanning import scan_of
from .arguments import checked, with_warnings
from .formats.containers import read_model
from .formats.locations import StrPath, open_file
from .quant.errors import FormatError, Notice, UnsupportedError
from .quant.threads import Progress


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]
    """Errors first."""
    unverified: str = ""
    """Why it cannot be told whether llama.cpp loads the file, even if there are no errors. Empty if it can."""
    warnings: tuple[Notice, ...] = field(default=(), compare=False)

    @property
    def ok(self) -> bool:
        """Whether there are no errors. There may be warnings."""
        return all(finding.severity != "error" for finding in self.findings)


@with_warnings
@checked
def check_model(path: StrPath, *, header_only: bool = False, progress: Progress | None = None) -> Verdict:
    """Says whether a model will load and is sane. A damaged header is a finding like any other.

    Every weight is read, once, unless `header_only` is set.
    """
    source = open_file(path)
    try:
        model = read_model(source)
    except (FormatError, UnsupportedError) as fault:
        notice = fault.notice
        subject, remedy = notice.subject or source.name, notice.remedy or REMAKE
        return Verdict((Finding("error", subject, notice.cause, remedy, notice.code),))
    return Verdict(tuple(check_all(model, None if header_only else scan_of(progress, model))), unverified(model))
