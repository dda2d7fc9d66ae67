"""The Prometheus rule file: the recorded series, then the alerts."""

from dataclasses import dataclass
from typing import Literal

from ood_guard_monitoring import metrics, recordings
from ood_guard_monitoring.limits import (
    DRIFT,
    HIGH,
    INTERVAL,
    LOW,
    LOW_P_VALUE,
    MIN_IMAGES,
    MINUTE,
    SURGE,
    RateTest,
)
from ood_guard_monitoring.promql import duration
from ood_guard_monitoring.recordings import BY_VERSION

Severity = Literal["critical", "warning"]

MAX_FAILED_SHARE = 0.01
MIN_FAILURES = 5
MAX_REFUSED_SHARE = 0.1
MIN_REFUSALS = 20
MAX_P95_SECONDS = 1.0  # an edge of the latency histogram
MIN_SLOW_CALLS = 5
BUSY_HOUR_IMAGES = 100

_MODEL = "{{ $labels.model }} {{ $labels.version }}"
_PERCENT = "{{ $value | humanizePercentage }}"


@dataclass(frozen=True)
class Alert:
    """One alerting rule. Durations are in seconds."""

    name: str
    severity: Severity
    summary: str
    expr: str
    pending: int
    linger: int = 0

    def to_rule(self, time_scale: float) -> dict[str, object]:
        linger = {"keep_firing_for": duration(self.linger * time_scale)} if self.linger else {}
        return {
            "alert": self.name,
            "expr": self.expr,
            "for": duration(self.pending * time_scale),
            **linger,
            "labels": {"severity": self.severity},
            "annotations": {
                "summary": self.summary,
                "runbook": f"docs/runbook.md#{self.name.lower()}",
            },
        }


def rule_file(time_scale: float = 1.0) -> dict[str, object]:
    """The file's content. Every duration is multiplied by `time_scale`, so tests need not wait."""
    rules = recordings.recording_rules(time_scale)
    rules += [alert.to_rule(time_scale) for alert in alerts(time_scale)]
    interval = duration(INTERVAL * time_scale)
    return {"groups": [{"name": "ood-guard", "interval": interval, "rules": rules}]}


def alerts(time_scale: float = 1.0) -> list[Alert]:
    return [*_traffic_alerts(), *_service_alerts(time_scale), *_presence_alerts(time_scale)]


def _traffic_alerts() -> list[Alert]:
    def alert(test: RateTest, severity: Severity, what: str) -> Alert:
        comparison, degree = (">", "more") if test.side == "above" else ("<", "fewer")
        summary = (
            f"{_MODEL}: {_PERCENT} of the images in the last {duration(test.window)} {what},"
            f" {degree} than calibration explains."
        )
        expr = (
            f"{recordings.share(test)} {comparison} {recordings.limit(test)}"
            f" and round({recordings.images(test)}) >= {MIN_IMAGES}"
        )
        return Alert(test.alert, severity, summary, expr, test.pending, test.linger)

    return [
        alert(SURGE, "critical", "were rejected"),
        alert(HIGH, "warning", "were rejected"),
        alert(LOW, "warning", "were rejected"),
        alert(DRIFT, "warning", f"had a p-value of {LOW_P_VALUE} or less"),
    ]


def _service_alerts(time_scale: float) -> list[Alert]:
    window = duration(5 * MINUTE * time_scale)

    def count(*counters: str) -> str:
        """A sum that survives the absence of any counter. Their label names must differ."""
        increases = " or ".join(f"increase({counter}[{window}])" for counter in counters)
        return f"sum {BY_VERSION} ({increases})"

    def too_many(counters: list[str], minimum: int, share: float) -> str:
        everything = count(*counters, metrics.PREDICTIONS)
        return f"({count(*counters)} >= {minimum}) / {everything} > {share}"

    # A 422 is a verdict under `--on-ood reject`, so its one other cause is taken by code.
    failures = [
        f'{metrics.FAILED_REQUESTS}{{status=~"5.."}}',
        f'{metrics.ERRORS}{{code="non_finite_energy"}}',
    ]
    # These overlap, so each is judged alone: only the frontend sees a 404, and only a worker sees
    # one bad image among the good ones of a request.
    refusals = [
        f'{metrics.FAILED_REQUESTS}{{status=~"4..",status!="422"}}',
        f'{metrics.ERRORS}{{code!~"internal_error|non_finite_energy|shutting_down"}}',
    ]
    calls = f'{metrics.LATENCY}_count{{stage="total"}}'
    # Counting slow calls, not all calls: a server that is slow enough completes very few.
    fast_calls = f'{metrics.LATENCY}_bucket{{stage="total",le="{MAX_P95_SECONDS}"}}'
    slow_calls = f"{count(calls)} - {count(fast_calls)}"
    buckets = f'rate({metrics.LATENCY}_bucket{{stage="total"}}[{window}])'
    p95 = f"histogram_quantile(0.95, sum by (model, version, le) ({buckets}))"
    return [
        Alert(
            "OodGuardServerErrors",
            "critical",
            f"{_MODEL}: the server fails on {_PERCENT} of its traffic.",
            too_many(failures, MIN_FAILURES, MAX_FAILED_SHARE),
            pending=2 * MINUTE,
        ),
        Alert(
            "OodGuardBadRequests",
            "warning",
            f"{_MODEL}: {_PERCENT} of the traffic is refused as malformed or unauthorised.",
            " or ".join(too_many([each], MIN_REFUSALS, MAX_REFUSED_SHARE) for each in refusals),
            pending=10 * MINUTE,
        ),
        Alert(
            "OodGuardSlow",
            "warning",
            f"{_MODEL}: one worker call in 20 takes over {{{{ $value | humanizeDuration }}}}.",
            f"{p95} > {MAX_P95_SECONDS} and {slow_calls} >= {MIN_SLOW_CALLS}",
            pending=10 * MINUTE,
        ),
    ]


def _presence_alerts(time_scale: float) -> list[Alert]:
    quarter, hour = (duration(minutes * MINUTE * time_scale) for minutes in (15, 60))
    ready, predictions = metrics.READY, metrics.PREDICTIONS
    return [
        Alert(
            "OodGuardDown",
            "critical",
            "{{ $labels.instance }} does not answer Prometheus.",
            'up{job=~".*ood-guard.*"} == 0',
            pending=2 * MINUTE,
        ),
        Alert(
            "OodGuardNotReady",
            "critical",
            f"{_MODEL} on {{{{ $labels.instance }}}} is running but cannot predict.",
            f"{ready} == 0",
            pending=2 * MINUTE,
        ),
        Alert(
            "OodGuardMissing",
            "critical",
            'No replica of {{ or $labels.model "any guard" }} reports metrics.',
            f"group by (model) (last_over_time({ready}[{hour}])) unless group by (model) ({ready})"
            f" or on () absent({ready})",
            pending=5 * MINUTE,
        ),
        Alert(
            "OodGuardSilent",
            "warning",
            "{{ $labels.model }} was busy, but has judged no image for 15 minutes.",
            f"sum by (model) (increase({predictions}[{quarter}])) == 0"
            f" and sum by (model) (increase({predictions}[{hour}] offset {quarter}))"
            f" >= {BUSY_HOUR_IMAGES}",
            pending=MINUTE,
        ),
    ]
