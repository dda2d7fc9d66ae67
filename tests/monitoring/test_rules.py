import re
import subprocess
from pathlib import Path

import pytest
import yaml

from ood_guard.errors import STATUSES
from ood_guard_monitoring.rules import alerts, rule_file

ROOT = Path(__file__).parents[2]
CASE_FILES = sorted((Path(__file__).parent / "promtool").glob("*.yml"))
NAMES = {alert.name for alert in alerts()}


@pytest.mark.parametrize("cases", CASE_FILES, ids=lambda path: path.stem)
def test_promtool_cases(cases):
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_firing_and_a_quiet_case():
    checks = [
        check
        for path in CASE_FILES
        for case in yaml.safe_load(path.read_text())["tests"]
        for check in case.get("alert_rule_test", [])
    ]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == NAMES
    assert {check["alertname"] for check in checks if not check.get("exp_alerts")} == NAMES


def test_each_alert_has_a_runbook_entry_and_a_line_in_the_manual():
    runbook, manual = ((ROOT / f"docs/{page}.md").read_text() for page in ("runbook", "monitoring"))
    assert set(re.findall(r"^## (OodGuard\w+)$", runbook, re.MULTILINE)) == NAMES
    assert set(re.findall(r"^\| `(OodGuard\w+)`", manual, re.MULTILINE)) == NAMES


def test_error_codes_in_the_rules_exist():
    matchers = re.findall(r'code[=!]~?"([^"]+)"', " ".join(alert.expr for alert in alerts()))
    codes = set("|".join(matchers).split("|"))
    assert codes <= set(STATUSES)


def test_time_scale_reaches_every_duration():
    def seconds(time_scale):
        (group,) = rule_file(time_scale)["groups"]
        keys = ("expr", "for", "keep_firing_for")
        fields = [rule.get(key, "") for rule in group["rules"] for key in keys]
        found = re.findall(r"\b(\d+)(ms|s|m|h)\b", " ".join([group["interval"], *fields]))
        units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
        return [int(number) * units[unit] for number, unit in found]

    assert len(seconds(1)) > len(NAMES)
    assert seconds(1 / 60) == pytest.approx([each / 60 for each in seconds(1)])
