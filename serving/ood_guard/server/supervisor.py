"""Starts TorchServe, says truthfully whether it is ready, and stops it without losing requests."""

import ctypes
import logging
import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from ood_guard.bundle import Bundle
from ood_guard.errors import GuardError
from ood_guard.parallel import usable_cores
from ood_guard.server.board import Board
from ood_guard.server.frontend import Frontend
from ood_guard.server.launch import RESPONSE_TIMEOUT, Launch, find_java
from ood_guard.server.ports import listen
from ood_guard.server.probe import Probe
from ood_guard.server.settings import ServerSettings
from ood_guard.server.status import Status
from ood_guard.server.workspace import workspace

logger = logging.getLogger(__name__)

_PROBE_AFTER = 1.0
_UNREADY_AFTER = 4.0
# By then TorchServe has replaced a worker that hangs, and the new one has had time to load.
_GIVE_UP_AFTER = RESPONSE_TIMEOUT + 60
LONGEST_DRAIN = 25.0
_REFUSING = 0.5
_TICK = 0.25
_GPU_WORKERS = 4
# `timeout` signals the process and then its group. That is one request to stop, not two.
_ECHO = 0.2


def supervise(model: str, settings: ServerSettings) -> None:
    """Serve until SIGTERM or SIGINT. Raises `GuardError` if the server fails."""
    signals: list[int] = []
    last = -math.inf

    def note(number: int, frame: object) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO:
            signals.append(number)
            last = time.monotonic()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, note)

    bundle, java = Bundle.open(model), find_java()
    if settings.port == settings.metrics_port:
        raise GuardError(f"--port and --metrics-port are both {settings.port}. They must differ.")
    listen(settings.host, settings.port, "--port").close()
    if settings.worker.keep_flagged is not None:
        from ood_guard.flagged import prepare_folder

        prepare_folder(settings.worker.keep_flagged)
    on_gpu = _uses_gpu(settings.worker.device)
    workers = settings.workers or (min(usable_cores(), _GPU_WORKERS) if on_gpu else usable_cores())

    with ExitStack() as stack:
        listener = stack.enter_context(
            listen(settings.host, settings.metrics_port, "--metrics-port")
        )
        launch = Launch(java, stack.enter_context(workspace()), settings, workers, on_gpu)
        launch.write_files(bundle)
        supervisor = _Supervisor(launch, bundle, signals)
        stack.callback(supervisor.frontend.stop)
        stack.enter_context(supervisor.status.served(listener))
        supervisor.run()


def _uses_gpu(device: str) -> bool:
    if device != "auto":
        return device == "cuda"
    try:
        ctypes.CDLL("libcuda.so.1")  # Without a driver, spare this process ONNX Runtime.
    except OSError:
        return False
    from ood_guard.runtime import has_gpu

    return has_gpu()


class _Supervisor:
    def __init__(self, launch: Launch, bundle: Bundle, signals: list[int]) -> None:
        self._launch = launch
        self._manifest = bundle.manifest
        self._origin = bundle.origin
        self._signals = signals
        self._started = False
        self._board = Board.create(launch.board_folder)
        secret = self._board.probe_secret
        self._probe = Probe(launch.settings, bundle.manifest.name, secret)
        self.status = Status(bundle.manifest, launch.metrics_folder, self._ready)
        self.frontend = Frontend(launch, secret, self.status.metrics.record_failure)

    def run(self) -> None:
        threading.Thread(target=self._keep_probing, daemon=True).start()
        self._await_start()
        if self._started:
            self._watch()
            self._drain()

    def _ready(self) -> bool:
        return self._started and not self._signals and self._predicting()

    def _predicting(self) -> bool:
        return self._board.seconds_since_success() < _UNREADY_AFTER

    def _keep_probing(self) -> None:
        """Clients' verdicts are proof enough, so a busy server gets no probes."""
        while not self._signals:
            if self._board.seconds_since_success() > _PROBE_AFTER:
                self._probe.succeeds(_GIVE_UP_AFTER)
            time.sleep(_TICK if self._started else 0.03)

    def _await_start(self) -> None:
        deadline = time.monotonic() + _GIVE_UP_AFTER
        while not (len(self._board.loaded()) >= self._launch.workers and self._predicting()):
            if self._signals:
                return
            self._check()
            if self.frontend.workers_keep_dying or time.monotonic() > deadline:
                raise GuardError(f"TorchServe's workers cannot start. {self._cause()}")
            time.sleep(0.03)
        self._started = True
        self.frontend.relay_warnings()
        settings, name = self._launch.settings, self._manifest.name
        logger.info(
            "Serving %s %s (%s, workers: %d) at http://%s:%d/predictions/%s",
            *(name, self._manifest.version, self._board.loaded()[0], self._launch.workers),
            *(settings.local_host, settings.port, name),
        )
        logger.info("Metrics at http://%s:%d/metrics", settings.local_host, settings.metrics_port)

    def _watch(self) -> None:
        unready = 0.0  # Counted in ticks, so that time for which we were suspended is left out.
        loads = self._launch.workers
        while not self._signals:
            self._check()
            if len(self._board.loaded()) > loads:
                loads += 1
                logger.warning("A worker died and has been replaced.")
            if self._predicting():
                if unready:
                    logger.info("Ready again.")
                unready = 0.0
            else:
                if not unready:
                    logger.warning("Not ready: no prediction succeeded for %g s.", _UNREADY_AFTER)
                unready += _TICK
            if unready > _GIVE_UP_AFTER:
                raise GuardError(f"No prediction succeeded for {unready:.0f} s. {self._cause()}")
            time.sleep(_TICK)

    def _check(self) -> None:
        if failures := self._board.failures():
            raise GuardError(f"{self._origin} cannot be loaded. {failures[0]}")
        if (status := self.frontend.exit_status()) is not None:
            if status < 0:
                raise GuardError(
                    f"TorchServe's JVM was killed by {signal.Signals(-status).name}. "
                    "If memory ran out, lower --workers or --queue."
                )
            raise GuardError(f"TorchServe's JVM exited with status {status}. {self._cause()}")

    def _cause(self) -> str:
        return self.frontend.likely_cause() or "Its log gives no cause."

    def _drain(self) -> None:
        """Answer all that arrives until the grace period ends, then refuse, then stop."""
        logger.info("Stopping once the requests received are answered. Signal again to stop now.")
        if self._signals[0] == signal.SIGTERM:  # Load balancers need time to see /ready fail.
            self._wait(self._launch.settings.grace)
        deadline = time.monotonic() + LONGEST_DRAIN

        # The queue is first in, first out: once a probe is through, so is all that came before it.
        through = threading.Event()

        def pass_through_queue() -> None:
            while not self._probe.succeeds(LONGEST_DRAIN):
                time.sleep(0.005)  # The queue is full.
            through.set()

        threading.Thread(target=pass_through_queue, daemon=True).start()
        drained = self._wait(LONGEST_DRAIN, through.is_set)
        self._wait(0.2)  # A request just ahead of the probe may be on its way to another worker.
        self._board.close()
        drained &= self._wait(max(0.1, deadline - time.monotonic()), self._board.idle)
        self._wait(_REFUSING)  # The last replies leave, and the rest of the queue gets its 503.
        if drained:
            logger.info("Stopped.")
        else:
            logger.warning("Stopped before all requests were answered.")

    def _wait(self, seconds: float, done: Callable[[], bool] = lambda: False) -> bool:
        deadline = time.monotonic() + seconds
        while not (finished := done()) and time.monotonic() < deadline and len(self._signals) < 2:
            self._check()
            time.sleep(0.02)
        return finished
