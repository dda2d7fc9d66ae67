import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from ood_guard_monitoring.limits import INTERVAL
from ood_guard_monitoring.rules import alerts

MONITORING = Path(__file__).parents[2] / "monitoring"
PROMETHEUS = MONITORING / "prometheus/prometheus.yml"
ALERTMANAGER = MONITORING / "prometheus/alertmanager.yml"
DATASOURCES = MONITORING / "grafana/provisioning/datasources/prometheus.yml"
SERVICES = yaml.safe_load((MONITORING / "compose.yaml").read_text())["services"]

needs_compose = pytest.mark.skipif(
    not shutil.which("docker-compose"), reason="docker-compose is not on the PATH"
)


def compose_config(**variables):
    command = ["docker-compose", "-f", MONITORING / "compose.yaml", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs_compose
def test_stack_is_valid_and_on_loopback():
    result = compose_config(GRAFANA_PASSWORD="chosen")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    assert set(services) == {"guard", "prometheus", "alertmanager", "grafana"}
    hosts = {port["host_ip"] for each in services.values() for port in each["ports"]}
    assert hosts == {"127.0.0.1"}
    assert services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"] == "chosen"


@needs_compose
@pytest.mark.parametrize("variables", [{}, {"GRAFANA_PASSWORD": ""}])
def test_stack_has_no_default_password(variables):
    result = compose_config(**variables)
    assert result.returncode != 0
    assert "GRAFANA_PASSWORD" in result.stderr


def test_every_mounted_path_exists():
    sources = [volume.split(":")[0] for each in SERVICES.values() for volume in each["volumes"]]
    paths = [MONITORING / source for source in sources if source.startswith(".")]
    assert paths
    assert [path for path in paths if not path.exists()] == []


def test_services_address_each_other_by_name_and_port():
    listening = {
        f"{name}:{port.split(':')[-1]}" for name, each in SERVICES.items() for port in each["ports"]
    }
    addressed = set(re.findall(r"\b[a-z]+:\d{4}", PROMETHEUS.read_text() + DATASOURCES.read_text()))
    assert {address.split(":")[0] for address in addressed} == set(SERVICES) - {"grafana"}
    assert addressed <= listening


def test_scrape_interval_is_the_one_that_the_rules_assume():
    (datasource,) = yaml.safe_load(DATASOURCES.read_text())["datasources"]
    scrape_interval = yaml.safe_load(PROMETHEUS.read_text())["global"]["scrape_interval"]
    assert scrape_interval == datasource["jsonData"]["timeInterval"] == f"{INTERVAL}s"


@pytest.mark.parametrize(
    "command",
    [["promtool", "check", "config", PROMETHEUS], ["amtool", "check-config", ALERTMANAGER]],
    ids=["prometheus", "alertmanager"],
)
def test_configuration_is_valid(command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_inhibitions_name_real_alerts():
    named = set(re.findall(r"OodGuard\w+", ALERTMANAGER.read_text()))
    assert named
    assert named <= {alert.name for alert in alerts()}
