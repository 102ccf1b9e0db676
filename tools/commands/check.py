from collections import Counter
from dataclasses import asdict

import click

from ...analysis import Verdict, check_model
from .. import options
from ..progress import showing_progress
from ..terminal import print_result, say
from ..wording import plural

_MOST_SHOWN = 30


@click.command("check", epilog=options.examples("check model.gguf"))
@click.argument("file")
@options.as_json
def command(file: str, as_json: bool) -> None:
    """Check that a model file is sound and will load.

    The exit status is 1 if there is an error, and 0 if there are only warnings.
    """
    with showing_progress() as progress:
        verdict = check_model(file, progress=progress)
    if as_json:
        print_result({"ok": verdict.ok} | asdict(verdict))
    else:
        _print(file, verdict)
    raise click.exceptions.Exit(0 if verdict.ok else 1)


def _print(file: str, verdict: Verdict) -> None:
    for finding in verdict.findings[:_MOST_SHOWN]:
        colour = "red" if finding.severity == "error" else "yellow"
        say(f"{finding.severity}: {finding.subject}: {finding.cause}; {finding.remedy}", fg=colour)
    if hidden := len(verdict.findings[_MOST_SHOWN:]):
        say(f"and {hidden:,} more, which --json lists")
    counts = Counter(finding.severity for finding in verdict.findings)
    tally = "".join(f", {plural(count, severity)}" for severity, count in counts.items())
    if verdict.ok and verdict.unverified:
        say(f"{file}: no error found{tally}, but it may not load: {verdict.unverified}", bold=True)
    else:
        say(f"{file}: {'sound' if verdict.ok else 'not sound'}{tally}", bold=True)
