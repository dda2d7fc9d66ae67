import re
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from ood_guard_monitoring import generate
from ood_guard_monitoring.metrics import FrontendMetrics, ServedModel, WorkerMetrics

ROOT = Path(__file__).parents[2]


@pytest.fixture
def exported():
    """The metric families of a server that has had no request."""
    model = ServedModel(
        name="guard",
        version="a",
        variant="float32",
        device="cpu",
        classes=["glass"],
        threshold=-5,
        median_energy=-9,
        calibration_images=1000,
        lowest_rejection=0.03,
        highest_rejection=0.04,
    )
    registry = CollectorRegistry()
    WorkerMetrics(model, ["bad_request"], registry)
    FrontendMetrics(model.name, model.version, registry)
    return list(registry.collect())


def test_committed_files_agree_with_the_code(tmp_path):
    generate.main(tmp_path)
    for name in ("prometheus/rules.yml", "grafana/dashboards/ood-guard.json"):
        assert (ROOT / "monitoring" / name).read_text() == (tmp_path / name).read_text(), (
            "Run `python -m ood_guard_monitoring.generate monitoring`."
        )


def test_every_series_that_is_read_is_exported_or_recorded(exported):
    text = "".join(generate.generated_files().values())
    samples = [sample for family in exported for sample in family.samples]
    known = {sample.name for sample in samples} | set(re.findall(r"record: (\S+)", text))
    read = set(re.findall(r"(?:version:)?ood_guard_(?!monitoring)[\w:]+", text))
    assert read - known == set()

    edges = set(re.findall(r'(\w+_bucket)\{[^}]*le="([^"]+)"', text))
    assert edges
    assert edges <= {(sample.name, sample.labels.get("le")) for sample in samples}


def test_manual_lists_every_metric_with_its_type(exported):
    manual = (ROOT / "docs/monitoring.md").read_text()
    listed = set(re.findall(r"^\| `(ood_guard_\w+)` \| (\w+)", manual, re.MULTILINE))
    assert listed == {
        (family.name + ("_total" if family.type == "counter" else ""), family.type)
        for family in exported
    }
