import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

MONITORING = Path(__file__).parents[2] / "monitoring"
TYPES = Path(__file__).parent / "grafana_types"
TSC = TYPES / "node_modules/.bin/tsc"
TEXT = (MONITORING / "grafana/dashboards/ood-guard.json").read_text()
DASHBOARD = json.loads(TEXT)

needs_types = pytest.mark.skipif(
    not TSC.exists(), reason="run `npm install --no-package-lock` in tests/monitoring/grafana_types"
)


def type_errors(dashboard: str, folder: Path) -> str:
    source = folder / "dashboard.ts"
    source.write_text(
        f'import type {{ Dashboard, Json }} from "{TYPES / "json"}";\n'
        f"export const dashboard: Json<Dashboard> = {dashboard};\n"
    )
    options = ["--noEmit", "--strict", "--skipLibCheck", "--lib", "es2020", "--module", "preserve"]
    result = subprocess.run([TSC, *options, source], capture_output=True, text=True, cwd=folder)
    assert bool(result.returncode) == bool(result.stdout), result.stderr
    return result.stdout


@needs_types
def test_json_has_grafanas_types(tmp_path):
    assert type_errors(TEXT, tmp_path) == ""


@needs_types
@pytest.mark.parametrize(("right", "wrong"), [("cellGap", "cellGaps"), ("background", "backdrop")])
def test_type_check_sees_a_wrong_key_or_value(tmp_path, right, wrong):
    assert wrong in type_errors(TEXT.replace(f'"{right}"', f'"{wrong}"', 1), tmp_path)


def test_types_are_those_of_the_grafana_in_the_stack():
    version = json.loads((TYPES / "package.json").read_text())["devDependencies"]["@grafana/schema"]
    compose = yaml.safe_load((MONITORING / "compose.yaml").read_text())
    assert compose["services"]["grafana"]["image"] == f"grafana/grafana:{version}"


def test_panels_fit_the_grid_without_overlap():
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23


def test_first_row_says_whether_to_look_further():
    titles = [panel["title"] for panel in DASHBOARD["panels"] if panel["gridPos"]["y"] == 1]
    assert titles == [
        "Is anything wrong?",
        "Rejected, last 2m",
        "Foreign traffic",
        "Requests",
        "Latency",
    ]


def test_every_variable_in_use_is_declared():
    declared = {variable["name"] for variable in DASHBOARD["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]\w*)", TEXT)) == declared
