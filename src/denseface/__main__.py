"""The command's entry point, with the process-wide settings that a library must not make for its caller."""

import gc
import os
import signal
import sys

SIGNAL_EXIT_BASE = 128


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Delete the temporary files, and exit without waiting for other threads. A resumed run recovers the rest."""
    from denseface.utils.atomic import remove_partial_files

    remove_partial_files()
    os._exit(SIGNAL_EXIT_BASE + signal_number)


def start() -> int:
    """Run the command that `sys.argv` names, and return its exit status."""
    # NumPy and OpenCV would each start a pool of BLAS threads, which only spin: no matrix product here is large.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports allocate many objects and no garbage.
    gc.set_threshold(100_000)
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and nohup ignores it.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _exit_on_signal)
    from denseface.cli import main

    exit_status = main()
    gc.freeze()  # the interpreter would otherwise traverse every object once more as it exits
    return exit_status


if __name__ == "__main__":
    sys.exit(start())
