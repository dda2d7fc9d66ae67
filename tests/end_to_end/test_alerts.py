"""A real guard, Prometheus and Alertmanager, configured as shipped but 30 times as fast."""

import itertools
import json
import math
import re
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
import yaml

from ood_guard_monitoring import recordings
from ood_guard_monitoring.limits import HIGH, INTERVAL, MIN_IMAGES, SURGE
from ood_guard_monitoring.promql import duration
from ood_guard_monitoring.rules import rule_file
from support import free_port, get, in_background, png, post, serving, status_of, wait_until

MONITORING = Path(__file__).parents[2] / "monitoring"
DASHBOARD = json.loads((MONITORING / "grafana/dashboards/ood-guard.json").read_text())
QUERIES = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in DASHBOARD["panels"]
    if panel["type"] != "row"
}
TIME_SCALE = 1 / 30
IMAGES_PER_SECOND = 60


@dataclass(frozen=True)
class Prometheus:
    address: str

    def query(self, expr: str) -> list[tuple[dict[str, str], float]]:
        """The labels and value of each series that has a number. Grafana's variables are set."""
        variables = {"$model": "guard", "$version": ".*", "$__rate_interval": "4s"}
        for name, value in variables.items():
            expr = expr.replace(name, value)
        reply = get(f"http://{self.address}/api/v1/query?{urlencode({'query': expr})}")
        assert reply.status == 200, (expr, reply.body)
        result = reply.json()["data"]["result"]
        series = [(each["metric"], float(each["value"][1])) for each in result]
        return [(labels, value) for labels, value in series if math.isfinite(value)]

    def panel(self, title: str) -> list[tuple[dict[str, str], float]]:
        (expr,) = QUERIES[title]
        return self.query(expr)


@dataclass(frozen=True)
class Webhook:
    url: str
    alerts: list[dict[str, dict[str, str]]]

    def received(self, name: str) -> list[dict[str, dict[str, str]]]:
        return [alert for alert in self.alerts if alert["labels"]["alertname"] == name]


def scaled(seconds: float) -> str:
    return duration(seconds * TIME_SCALE)


def shipped(name: str):
    return yaml.safe_load((MONITORING / "prometheus" / name).read_text())


@contextmanager
def daemon(program: str, config: object, folder: Path, *options: str) -> Iterator[str]:
    """Run Prometheus or Alertmanager in `folder`, and give its address once it is ready."""
    address, log = f"127.0.0.1:{free_port()}", folder / "log"
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = [program, "--config.file=config.yml", f"--web.listen-address={address}", *options]

    def ready() -> bool:
        assert process.poll() is None, log.read_text()
        return status_of(f"http://{address}/-/ready") == 200

    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:
        try:
            wait_until(ready, 30)
            yield address
        finally:
            process.kill()


@pytest.fixture(scope="module")
def guard(digits_model):
    with serving(digits_model) as server:
        yield server


@pytest.fixture(scope="module")
def webhook():
    alerts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            alerts.extend(json.loads(body)["alerts"])
            self.send_response(200)
            self.end_headers()

    with in_background(HTTPServer(("127.0.0.1", 0), Receiver)) as server:
        yield Webhook(f"http://127.0.0.1:{server.server_port}", alerts)


@pytest.fixture(scope="module")
def alertmanager(webhook, tmp_path_factory):
    config = shipped("alertmanager.yml")
    config["route"] |= {"group_wait": scaled(10), "group_interval": scaled(60)}
    config["receivers"][0]["webhook_configs"] = [{"url": webhook.url}]
    folder = tmp_path_factory.mktemp("alertmanager")
    options = ["--storage.path=data", "--cluster.listen-address="]
    with daemon("prometheus-alertmanager", config, folder, *options) as address:
        yield address


@pytest.fixture(scope="module")
def prometheus(guard, alertmanager, tmp_path_factory):
    config = shipped("prometheus.yml")
    config["global"]["scrape_interval"] = scaled(INTERVAL)
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
    target = f"127.0.0.1:{guard.metrics_port}"
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "rules.yml").write_text(yaml.safe_dump(rule_file(TIME_SCALE)))
    with daemon("prometheus", config, folder, "--storage.tsdb.path=data") as address:
        yield Prometheus(address)


@pytest.fixture(scope="module")
def mix_in_foreign(guard, digits_data):
    """Keep valid traffic flowing. While the event is set, every fifth image is foreign."""
    valid, foreign = (
        itertools.cycle(map(png, np.random.default_rng(0).permutation(np.load(path)["images"])))
        for path in (digits_data.valid, digits_data.foreign)
    )
    mixing, stop = threading.Event(), threading.Event()

    def send() -> None:
        for count in itertools.count():
            image = next(foreign if mixing.is_set() and count % 5 == 0 else valid)
            assert post(guard.url, image).status == 200
            if stop.wait(1 / IMAGES_PER_SECOND):
                return

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        yield mixing
        stop.set()
        sender.result()


def test_valid_traffic_is_quiet_and_foreign_traffic_alerts(prometheus, webhook, mix_in_foreign):
    # By then even the slowest statistical alert has had the time and the images to fire.
    long_ago = scaled(HIGH.pending + 4 * INTERVAL)
    enough = f"{recordings.images(HIGH)} offset {long_ago} >= {MIN_IMAGES}"
    wait_until(lambda: prometheus.query(enough), 60)
    assert prometheus.query('count_over_time(ALERTS{alertstate="firing"}[1h])') == []
    assert webhook.alerts == []
    assert prometheus.panel("Is anything wrong?") == [({"alertname": "All clear"}, 0)]

    mix_in_foreign.set()
    wait_until(lambda: webhook.received(SURGE.alert), 30)
    alert = webhook.received(SURGE.alert)[0]
    assert alert["labels"]["model"] == "guard"
    assert "more than calibration explains" in alert["annotations"]["summary"]
    wait_until(lambda: ({"alertname": SURGE.alert}, 1) in prometheus.panel("Is anything wrong?"), 5)
    ((_, foreign_share),) = prometheus.panel("Foreign traffic")
    assert foreign_share == pytest.approx(0.2, abs=0.1)


@pytest.mark.usefixtures("mix_in_foreign")
def test_every_dashboard_query_returns_data(prometheus):
    wait_until(lambda: prometheus.query(f"{recordings.images(SURGE)} >= {MIN_IMAGES}"), 30)
    queries = list(itertools.chain(*QUERIES.values()))
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            queries.append(f"count by ({label}) ({series})")
    assert [expr for expr in queries if not prometheus.query(expr)] == []


def test_promtool_finds_no_fault_in_the_metrics(guard):
    text = get(guard.metrics_url).body.decode()
    assert "ood_guard_predictions_total" in text
    command = ["promtool", "check", "metrics"]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
