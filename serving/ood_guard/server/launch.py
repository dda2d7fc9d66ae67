"""The command, the files and the environment with which TorchServe's JVM starts.

TorchServe's own launcher exits with 0 on failure and leaves the JVM behind, so it is not used.
"""

import json
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ood_guard.archive import stage, torchserve_manifest
from ood_guard.bundle import Bundle
from ood_guard.errors import GuardError
from ood_guard.server import board
from ood_guard.server.ports import free_port
from ood_guard.server.settings import MAX_REQUEST_BYTES, PREFIX, VISIBLE_GPUS, ServerSettings

RESPONSE_TIMEOUT = 120

_OLDEST_JAVA = 17
_JAVA_CURE = (
    f"Install Java {_OLDEST_JAVA} or newer (`apt install default-jre-headless`, "
    "`brew install openjdk`), or set JAVA_HOME."
)
_GPU_BATCH = 32

# Our metrics replace TorchServe's own, but its workers refuse an empty section.
_NO_METRICS = "{dimensions: [], ts_metrics: {}, model_metrics: {counter: []}}\n"

# The request handler's errors quote the body, which may be an image, so that logger is off.
_LOG4J = """<Configuration status="error" shutdownHook="disable">
  <Appenders>
    <Console name="out"><PatternLayout pattern="%p %c{{1}} %m %ex{{1}}%n"/></Console>
  </Appenders>
  <Loggers>
    <Logger name="ACCESS_LOG" level="info">
      <RegexFilter regex="{accesses}" onMatch="ACCEPT" onMismatch="DENY"/>
    </Logger>
    <Logger name="MODEL_LOG" level="info"/>
    <Logger name="org.pytorch.serve.http.HttpRequestHandler" level="off"/>
    <Root level="warn"><AppenderRef ref="out"/></Root>
  </Loggers>
</Configuration>
"""


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    if not java:
        raise GuardError(f"TorchServe needs Java, and there is none on the PATH. {_JAVA_CURE}")
    release = Path(java).resolve().parent.parent / "release"  # Quicker than `java -version`.
    found = release.is_file() and re.search(r'JAVA_VERSION="(?:1\.)?(\d+)', release.read_text())
    if found and int(found[1]) < _OLDEST_JAVA:
        raise GuardError(f"{java} is Java {found[1]}, too old for TorchServe. {_JAVA_CURE}")
    return java


@dataclass(frozen=True)
class Launch:
    java: str
    folder: Path
    settings: ServerSettings
    workers: int
    on_gpu: bool

    @property
    def metrics_folder(self) -> Path:
        return self.folder / "metrics"

    @property
    def board_folder(self) -> Path:
        return self.folder / "board"

    def write_files(self, bundle: Bundle) -> None:
        model = self.folder / "store" / "model"
        stage(bundle, model)
        (model / "MAR-INF").mkdir()
        (model / "MAR-INF" / "MANIFEST.json").write_text(torchserve_manifest(bundle.manifest))
        self.metrics_folder.mkdir()
        lines = [f"{key}={_escaped(value)}\n" for key, value in self._properties(bundle).items()]
        (self.folder / "config.properties").write_text("".join(lines))
        accesses = ".*" if self.settings.access_log else r".* [45]\d\d \d+"
        (self.folder / "log4j2.xml").write_text(_LOG4J.format(accesses=accesses))
        (self.folder / "metrics.yaml").write_text(_NO_METRICS)

    def command(self) -> list[str]:
        spec = find_spec("ts")
        if spec is None or spec.origin is None:
            raise GuardError("TorchServe is not installed. Run `pip install torchserve==0.12.0`.")
        package = Path(spec.origin).parent
        # A ceiling that a queue full of the largest requests reaches. Small ones stay far below.
        held = self.settings.queue + 3 * self.workers * self._batch
        heap = 256 + held * MAX_REQUEST_BYTES * 5 // 4 // 2**20
        return [
            self.java,
            *("-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms192m", f"-Xmx{heap}m"),
            # Room for phone photos to die young. With less, collecting takes a sixth of their time.
            *("-Xmn96m", "-XX:SurvivorRatio=2"),
            # The quick compiler only, and early: the optimising one takes a core from the workers.
            *("-XX:TieredStopAtLevel=1", "-XX:CompileThresholdScaling=0.05"),
            # Below two, which is the default on two cores, Java starts a thread for each request.
            f"-Djava.util.concurrent.ForkJoinPool.common.parallelism={max(2, self.workers)}",
            # Lets Netty manage its own buffers. The JVM's way stalls all connections when full.
            *(
                "--add-opens=java.base/java.nio=ALL-UNNAMED",
                "-Dio.netty.tryReflectionSetAccessible",
            ),
            "-Dio.netty.allocator.maxOrder=9",  # Buffers come in blocks of 4 MB, not 16.
            "-Dio.netty.leakDetection.level=disabled",
            "-Dlog4j2.disable.jmx=true",
            f"-Dlog4j.configurationFile={(self.folder / 'log4j2.xml').as_uri()}",
            f"-Djava.io.tmpdir={self.folder}",
            f"-Dmodel_server_home={package.parent}",
            *("-cp", str(package / "frontend" / "model-server.jar")),
            "org.pytorch.serve.ModelServer",
            *("--python", sys.executable, "-f", "config.properties", "-s", "store", "-ncs"),
        ]

    def environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TS_", PREFIX)) and name not in ("LOCAL_RANK", "WORLD_SIZE")
        }
        if "CUDA_VISIBLE_DEVICES" in inherited:
            inherited[VISIBLE_GPUS] = inherited["CUDA_VISIBLE_DEVICES"]
        if paths := inherited.get("PYTHONPATH"):  # Workers run in another folder.
            absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
            inherited["PYTHONPATH"] = os.pathsep.join(absolute)
        return {
            "MALLOC_ARENA_MAX": "2",
            **inherited,
            **self.settings.worker.to_environment(),
            board.VARIABLE: str(self.board_folder),
            "PROMETHEUS_MULTIPROC_DIR": str(self.metrics_folder),
            "TMPDIR": str(self.folder),
            "LC_ALL": "C.UTF-8",  # In the C locale, Java cannot open a path that is not ASCII.
            "OPENBLAS_NUM_THREADS": "1",
            # The JVM fails on a GPU's UUID here. Workers get the real value back.
            "CUDA_VISIBLE_DEVICES": "0",
        }

    @property
    def _batch(self) -> int:
        """A CPU gains nothing from a batch, and a lone request would wait for it to fill."""
        return _GPU_BATCH if self.on_gpu else 1

    def _properties(self, bundle: Bundle) -> dict[str, object]:
        name, version = bundle.manifest.name, bundle.manifest.version
        model = {"batchSize": self._batch, "maxBatchDelay": 1, "responseTimeout": RESPONSE_TIMEOUT}
        properties: dict[str, object] = {
            "inference_address": f"http://{self.settings.host}:{self.settings.port}",
            "management_address": f"unix:{self.folder / 'management'}",
            "load_models": f"{name}=model",
            "models": json.dumps({name: {version: model}}),
            "default_workers_per_model": self.workers,
            "job_queue_size": self.settings.queue,
            "max_request_size": MAX_REQUEST_BYTES,
            "number_of_netty_threads": 1 + self.workers // 4,
            "netty_client_threads": 1 + self.workers // 4,
            "prefer_direct_buffer": "true",
            "decode_input_request": "false",
            "number_of_gpu": 0,
            "blacklist_env_vars": "CUDA_VISIBLE_DEVICES",
            "disable_token_authorization": "true",  # Its tokens expire. The handler checks our key.
            "enable_model_api": "false",
            "allowed_urls": "(?!)",
            "workflow_store": self.folder / "no-workflows",
            "enable_metrics_api": "false",
            "disable_system_metrics": "true",
            "metrics_config": self.folder / "metrics.yaml",
            # gRPC has no off switch, and any local user could stop the workers through it. But it
            # starts last, and first reads its certificate: here, from a pipe that the supervisor
            # holds open and never writes to. So it never listens. And if the supervisor is killed,
            # the pipe closes, the empty certificate is an error, and the JVM exits.
            "enable_grpc_ssl": "true",
            "certificate_file": "/dev/stdin",
            "private_key_file": "/dev/null",
        }
        if sys.platform != "linux" and platform.machine() != "x86_64":
            # TorchServe has no Unix sockets on Apple silicon.
            properties["management_address"] = "http://127.0.0.1:0"
            properties["initial_worker_port"] = free_port()
        return properties


def _escaped(value: object) -> str:
    """Java reads a properties file as Latin-1, with the same escapes as JSON."""
    return json.dumps(str(value))[1:-1]
