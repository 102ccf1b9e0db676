from collections import Counter
from dataclasses import asdict

import click

from ...checking import Verdict, check_model
from .. import batch, options
from ..progress import showing_progress
from ..terminal import say
from ..wording import plural

_MOST_SHOWN = 30


@click.command(
    "check",
    epilog=options.examples("check model.gguf", "check models/", "check owner/model/model.gguf --header-only"),
)
@batch.files
@click.option("--header-only", is_flag=True, help="Leave the weights unread, and so a remote file undownloaded.")
@options.as_json
def command(files: tuple[str, ...], header_only: bool, as_json: bool) -> None:
    """Check that model files are sound and will load.

    FILE is a path, a URL, owner/model/file.gguf on the Hugging Face Hub, or a folder there or here. The exit status is
    1 if any has an error, and 0 if there are only warnings.
    """

    def check(file: str) -> Verdict:
        with showing_progress() as progress:
            return check_model(file, header_only=header_only, progress=progress)

    models = batch.Batch(files, as_json=as_json)
    for file, verdict in models.results(check):
        if as_json:
            models.add_json(file, {"ok": verdict.ok} | asdict(verdict))
        else:
            _print(file, verdict, header_only=header_only)
        if not verdict.ok:
            models.fail()
    if models.count > 1 and not as_json:
        say(f"{models.count:,} models, {models.failures or 'none'} with errors")
    models.finish()


def _print(file: str, verdict: Verdict, *, header_only: bool) -> None:
    for finding in verdict.findings[:_MOST_SHOWN]:
        colour = "red" if finding.severity == "error" else "yellow"
        say(f"{finding.severity}: {finding.subject}: {finding.cause}; {finding.remedy}", fg=colour)
    if hidden := len(verdict.findings[_MOST_SHOWN:]):
        say(f"and {hidden:,} more, which --json lists")
    counts = Counter(finding.severity for finding in verdict.findings)
    tally = "".join(f", {plural(count, severity)}" for severity, count in counts.items())
    scope = " in its header" if header_only else ""
    if not verdict.ok:
        say(f"{file}: not sound{tally}", bold=True)
    elif verdict.unverified:
        say(f"{file}: no error found{scope}{tally}, but it may not load: {verdict.unverified}", bold=True)
    else:
        say(f"{file}: sound{scope}{tally}", bold=True)
