"""Runs llama.cpp's programs so that none outlives us, and none takes settings from the user's environment."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

# llama.cpp reads options from LLAMA_*, and its server takes another port from AIP_*.
_SETTINGS = ("LLAMA_", "AIP_")
# The pipe to this script closes however we end, also by SIGKILL. It then kills the process whose id it was sent.
_WATCHDOG = """
import os, sys
if pid := sys.stdin.read():
    getattr(os, "killpg", os.kill)(int(pid), 9)
"""


class Child(NamedTuple):
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text("utf-8", "replace")


@contextmanager
def running(command: Sequence[object], variables: Mapping[str, str] | None = None) -> Iterator[Child]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ggufsmith-"))
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
        # These two are where llama.cpp looks for a config.ini.
        environment |= {"XDG_CONFIG_HOME": folder, "APPDATA": folder, **(variables or {})}
        script = [sys.executable, "-I", "-S", "-c", _WATCHDOG]
        watchdog = stack.enter_context(
            subprocess.Popen(script, 0, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
        )
        stack.callback(watchdog.kill)
        log = Path(folder, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        stack.callback(_kill, process)
        assert watchdog.stdin
        watchdog.stdin.write(b"%d" % process.pid)
        yield Child(process, log)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With its whole group, since the program may be a script that starts the real one."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
