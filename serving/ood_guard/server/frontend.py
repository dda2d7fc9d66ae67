"""TorchServe's JVM and its workers as a child process, and what its log says."""

import logging
import os
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import psutil

from ood_guard.server.launch import Launch

logger = logging.getLogger(__name__)

_ACCESS = re.compile(r"INFO ACCESS_LOG /?(.* (\d{3}) \d+)")
_CAUSE = re.compile(r"\b\w+(Error|Exception): |^Error|^Invalid configuration")
_RESTART = "Auto recovery failed again"


class Frontend:
    def __init__(self, launch: Launch, secret: str, on_failure: Callable[[int], None]) -> None:
        """Start the JVM. Requests whose address holds `secret` are neither logged nor counted."""
        self.workers_keep_dying = False
        self._access_log = launch.settings.access_log
        self._secret = secret
        self._on_failure = on_failure
        self._recent: deque[str] = deque(maxlen=200)
        self._relaying = False
        # In a group of its own, the JVM gets no Ctrl-C, on which it would drop its requests.
        self._process = subprocess.Popen(
            launch.command(),
            cwd=launch.folder,
            env=launch.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def exit_status(self) -> int | None:
        if (status := self._process.poll()) is not None:
            self._reader.join(timeout=1)
        return status

    def relay_warnings(self) -> None:
        """Until now they were held back: if the start fails, its cause alone is worth showing."""
        self._relaying = True
        for line in list(self._recent):
            if line.startswith("WARN MODEL_LOG "):
                logger.warning("%s", line)
        self._recent.clear()

    def likely_cause(self) -> str:
        """The first error in the recent log, since later ones tend to follow from it."""
        lines = list(self._recent)
        errors = [line for line in lines if _CAUSE.search(line)]
        from_workers = [line for line in errors if " MODEL_LOG " in line]
        return (from_workers or errors or lines[-1:] or [""])[0].rpartition("MODEL_LOG ")[2]

    def stop(self) -> None:
        """End the workers first, so that the JVM reaps them even where no init process would."""
        self._relaying = False
        with suppress(psutil.Error):
            workers = psutil.Process(self._process.pid).children()
            for worker in workers:
                worker.terminate()
            psutil.wait_procs(workers, timeout=2)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._reader.join(timeout=1)

    def _read(self) -> None:
        for raw in self._process.stdout or ():
            line = raw.rstrip()
            if self._secret in line:
                continue
            if access := _ACCESS.fullmatch(line):
                if (status := int(access[2])) >= 400:
                    self._on_failure(status)
                if self._access_log:
                    logger.info("%s", ascii(access[1])[1:-1])
            elif line:
                self._recent.append(line)
                self.workers_keep_dying |= line.endswith(_RESTART)
                if self._relaying and not line.startswith("INFO "):
                    logger.warning("%s", line)
