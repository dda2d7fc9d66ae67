"""Write the rule file and the dashboard: `python -m ood_guard_monitoring.generate monitoring`."""

from pathlib import Path

import typer
import yaml

from ood_guard_monitoring.dashboard import dashboard_json
from ood_guard_monitoring.rules import rule_file

_NOTICE = "# Do not edit: `python -m ood_guard_monitoring.generate monitoring` writes this file.\n"


def generated_files() -> dict[str, str]:
    """The text of each file, by its path under monitoring/."""
    return {
        "prometheus/rules.yml": _NOTICE + yaml.safe_dump(rule_file(), sort_keys=False, width=88),
        "grafana/dashboards/ood-guard.json": dashboard_json(),
    }


def main(folder: Path) -> None:
    """Write the Prometheus rules and the Grafana dashboard under FOLDER."""
    for name, text in generated_files().items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        print(path)


if __name__ == "__main__":
    typer.run(main)
