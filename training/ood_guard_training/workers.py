"""Processes for work on small images, where threads would spend their time waiting for the GIL."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor

# One process hands out the work and takes in the results, and it cannot keep more busy.
_MOST = 16


def processes(cores: int) -> Executor:
    # A fork would copy locks that the threads of torch and of the progress bar hold.
    return ProcessPoolExecutor(min(cores, _MOST), multiprocessing.get_context("spawn"), _obey)


def _obey() -> None:
    """Leave Ctrl-C to the parent, and end with it, however it ends."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
