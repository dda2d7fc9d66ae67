from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from ood_guard.cli import app
from ood_guard.server.supervisor import LONGEST_DRAIN

FOLDER = Path(__file__).parents[2] / "serving" / "kubernetes"


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


@pytest.mark.parametrize("name", load("kustomization.yaml")["resources"])
def test_manifests_fit_the_strict_schema(name):
    kubernetes_validate.validate(load(name), "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(load(name) | {"spec": {"misspelt": 1}}, "1.33", strict=True)


def test_everything_selects_the_pods():
    deployment = load("deployment.yaml")
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert deployment["spec"]["selector"]["matchLabels"] == labels
    assert load("service.yaml")["spec"]["selector"] == labels
    assert load("disruption-budget.yaml")["spec"]["selector"]["matchLabels"] == labels
    assert (
        load("autoscaler.yaml")["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    )


def test_the_pod_sets_real_options_and_has_time_to_drain():
    pod = load("deployment.yaml")["spec"]["template"]["spec"]
    variables = {entry["name"]: entry.get("value") for entry in pod["containers"][0]["env"]}
    options = {option.envvar for option in typer.main.get_command(app).commands["serve"].params}
    assert variables.keys() - options == {"OOD_GUARD_API_KEY"}
    assert (
        pod["terminationGracePeriodSeconds"] > float(variables["OOD_GUARD_GRACE"]) + LONGEST_DRAIN
    )
