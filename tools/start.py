"""The entry point. It imports nothing heavy before it can answer Ctrl-C."""

import gc
import os
import signal
import sys


def main() -> None:
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    # Unwinding removes unfinished files, which the default action would leave behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports and vocabularies make many objects and no cycles, and the default would scan them again and again.
    gc.set_threshold(100_000)
    # Each thread of NumPy's OpenBLAS spins when it starts, on cores that we could use. This is 2^20 cycles of that.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        import logging

        from .main import cli

        # The libraries log retries and guesses. Whatever matters reaches the user as our warning or error.
        logging.disable(logging.ERROR)
        cli(prog_name="ggufsmith")
    except (KeyboardInterrupt, Exception):
        # An extension that is interrupted while it loads raises ImportError.
        if not interrupted:
            raise
        sys.exit("Aborted!")
    finally:
        gc.freeze()  # spares the search for cycles as Python ends
