import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import special

from ood_guard.threshold import Guarantee, Reference
from ood_guard_monitoring import metrics, simulation
from ood_guard_monitoring.limits import INTERVAL, LOW_P_VALUE, MINUTE, RATE_TESTS

RULES = Path(__file__).parents[2] / "monitoring/prometheus/rules.yml"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("gap", [0, 0.25])
def test_draws_are_those_of_a_real_calibration(gap, rng):
    n, real = 300, []
    for energies in rng.normal(size=(1000, n)):
        renditions = [energies, energies - gap]
        threshold, reference = Guarantee().threshold(renditions), Reference(renditions)
        ordered = np.sort(energies)
        # p-values fall in steps: the first low one is just above some calibration energy.
        edge = next(e for e in ordered[200:] if reference.p_value(e + 1e-9) <= LOW_P_VALUE)
        rates = special.ndtr([-threshold - gap, -edge - gap])
        real.append([*reference.rejection_rates(threshold), *rates])

    draws = simulation.calibrate(n, gap, 100_000, rng)
    drawn = [draws.gauges.highest, draws.gauges.lowest, *draws.rates.values()]
    assert np.mean(drawn, axis=1) == pytest.approx(np.mean(real, axis=0), rel=0.04)
    assert np.std(drawn, axis=1) == pytest.approx(np.std(real, axis=0), rel=0.1, abs=1e-9)


def test_alerts_fire_in_prometheus_exactly_when_simulated(rng, tmp_path):
    draw = simulation.calibrate(5000, 0, 1, rng)
    rejected = draw.rates["rejections"][0]
    no_rejections = -0.99 * rejected / (1 - rejected)
    minutes, foreign = zip((35, 0), (8, 0.3), (20, 0.025), (60, no_rejections), strict=True)
    counters = simulation.serve(draw, 10, np.repeat(foreign, np.multiply(minutes, 4)), rng)
    steps = len(counters.images)

    def series(name, values, labels=""):
        text = " ".join(map(str, np.broadcast_to(values, steps)))
        return {"series": f'{name}{{model="m",version="a",{labels}}}', "values": text}

    rejections = counters.events["rejections"]
    case = {
        # As in production, scrapes and evaluations do not coincide.
        "interval": f"{INTERVAL}s1ms",
        "input_series": [
            series(metrics.CALIBRATION_IMAGES, draw.gauges.images),
            series(metrics.EXPECTED_REJECTION, draw.gauges.lowest, 'bound="lowest"'),
            series(metrics.EXPECTED_REJECTION, draw.gauges.highest, 'bound="highest"'),
            series(metrics.PREDICTIONS, rejections, 'verdict="ood"'),
            series(metrics.PREDICTIONS, counters.images - rejections, 'verdict="id"'),
            series(f"{metrics.P_VALUE}_count", counters.images),
            series(f"{metrics.P_VALUE}_bucket", counters.events["low_p_values"], 'le="0.2"'),
        ],
        "promql_expr_test": [],
    }
    for test in RATE_TESTS:
        firing = simulation.firing(test, counters, draw.gauges)
        assert firing.any(), test.alert
        case["promql_expr_test"] += [
            {
                "eval_time": f"{(step + 1) * INTERVAL}s",
                "expr": f'count(ALERTS{{alertname="{test.alert}",alertstate="firing"}})',
                "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
            }
            for step, fires in enumerate(firing)
        ]
    path = tmp_path / "simulated.yml"
    settings = {"rule_files": [str(RULES)], "evaluation_interval": f"{INTERVAL}s"}
    path.write_text(yaml.safe_dump({**settings, "tests": [case]}))
    result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("n", "per_second"), [(100, 0.1), (300, 10), (1000, 1), (5000, 1000)])
def test_valid_traffic_rarely_alerts(n, per_second, rng):
    alarms = simulation.false_alarms(simulation.calibrate(n, 0, 200_000, rng), per_second, 400, rng)
    assert 0 < alarms.per_30_days < 1
    assert 0 < alarms.share_of_time < 0.001


@pytest.mark.parametrize("gap", [0, 0.25])
@pytest.mark.parametrize(("n", "foreign", "minutes"), [(100, 0.2, 5), (1000, 0.05, 60)])
def test_foreign_traffic_alerts_in_time(n, foreign, minutes, gap, rng):
    draws = simulation.calibrate(n, gap, 500, rng)
    delays = simulation.seconds_to_alert(draws, 10, foreign, minutes * MINUTE, rng)
    assert np.mean(delays <= minutes * MINUTE) >= 0.95
