"""The Grafana dashboard. Building it needs grafana-foundation-sdk, from the `dev` extra."""

from grafana_foundation_sdk.builders.dashboard import (
    Dashboard,
    DatasourceVariable,
    QueryVariable,
    Row,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueTextMode
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, Panel, VariableRefresh

from ood_guard_monitoring import metrics, recordings
from ood_guard_monitoring.limits import DRIFT, HIGH, LOW, LOW_P_VALUE, SURGE
from ood_guard_monitoring.panels import DATASOURCE, figure, graph, heat_map, stacked, with_limits
from ood_guard_monitoring.promql import Expr, duration
from ood_guard_monitoring.recordings import CALIBRATION


def dashboard_json() -> str:
    dashboard = (
        Dashboard("ood-guard")
        .uid("ood-guard")
        .tags(["ood-guard"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("model", metrics.READY))
        .with_variable(
            _variable("version", f'{metrics.READY}{{model="$model"}}').multi(True).include_all(True)
        )
    )
    for title, panels in {"Now": _now(), "Images": _images(), "Service": _service()}.items():
        dashboard.with_row(Row(title))
        for panel in panels:
            dashboard.with_panel(panel)
    built = dashboard.build()
    for number, placed in enumerate(built.panels or [], start=1):
        placed.id_val = number
    for variable in built.templating.list_val or []:
        # The SDK gives every variable these settings, which only interval variables have.
        variable.auto = variable.auto_min = variable.auto_count = None
    return JSONEncoder(sort_keys=True, indent=2).encode(built) + "\n"


def _now() -> list[Builder[Panel]]:
    firing = 'count by (alertname) (ALERTS{alertname=~"OodGuard.*",alertstate="firing"})'
    all_clear = f'label_replace(0 * count({CALIBRATION.images}), "alertname", "All clear", "", "")'
    share, highest = _select(recordings.share(SURGE)), _select(CALIBRATION.highest)
    images = _select(recordings.images(SURGE))
    foreign_images = Expr(f"clamp_min({(share - highest) / (1 - highest)}, 0)") * images
    return [
        figure(
            "Is anything wrong?",
            "The alerts that are firing, for any model. docs/runbook.md says what to do.",
            f"{firing} or on () {all_clear}",
            red_from=1,
        )
        .display_name("${__field.labels.alertname}")
        .text_mode(BigValueTextMode.NAME)
        .color_mode(BigValueColorMode.BACKGROUND)
        .span(4),
        with_limits(
            graph(
                f"Rejected, last {duration(SURGE.window)}",
                "Valid traffic is expected between the green lines, one for the mildest rendition"
                " and one for the harshest. Chance explains anything up to the red line.",
                "percentunit",
                {
                    "{{version}}": str(share),
                    "{{version}} lowest expected": str(_select(CALIBRATION.lowest)),
                    "{{version}} highest expected": str(highest),
                    "{{version}} limit": _drawn(recordings.limit(SURGE)),
                },
            )
        ).span(7),
        figure(
            "Foreign traffic",
            "Rejections beyond the expected rate, as a share of all images. It is an estimate from"
            " below: foreign images that pass are not counted.",
            f"sum({foreign_images} >= 0) / sum({images})",
            red_from=0.1,
        )
        .unit("percentunit")
        .decimals(1)
        .span(3),
        stacked(
            graph(
                "Requests",
                "Images judged per second. A request may hold several.",
                "reqps",
                {"{{verdict}}": _rate(metrics.PREDICTIONS, by="verdict")},
            )
        ).span(5),
        graph(
            "Latency",
            "Time of one worker call. The wait in TorchServe's queue is not included.",
            "s",
            {
                f"p{percent}": _quantile(percent / 100, metrics.LATENCY, 'stage="total"')
                for percent in (50, 95, 99)
            },
        ).span(5),
    ]


def _images() -> list[Builder[Panel]]:
    classes = _rate(metrics.CLASSES, by="label")
    return [
        # One copy per version, because each has its own bucket edges.
        heat_map(
            "Energy, version $version",
            "Higher is more foreign. Images above the threshold (see Service) are rejected.",
            _rate(f"{metrics.ENERGY}_bucket", by="le"),
        )
        .repeat("version")
        .repeat_direction("h")
        .span(24),
        with_limits(
            graph(
                f"Rejected, last {duration(HIGH.window)}",
                "A longer window has tighter limits, and shows a smaller change.",
                "percentunit",
                {
                    "{{version}}": str(_select(recordings.share(HIGH))),
                    "{{version}} lower limit": _drawn(recordings.limit(LOW)),
                    "{{version}} upper limit": _drawn(recordings.limit(HIGH)),
                },
            )
        ).span(6),
        with_limits(
            graph(
                f"p-values up to {LOW_P_VALUE}, last {duration(DRIFT.window)}",
                f"Valid traffic has about {LOW_P_VALUE:.0%} of them, or fewer.",
                "percentunit",
                {
                    "{{version}}": str(_select(recordings.share(DRIFT))),
                    "{{version}} limit": _drawn(recordings.limit(DRIFT)),
                },
            )
        ).span(6),
        heat_map(
            "p-values",
            "Drift and foreign images fill the lowest buckets, which are narrower than the rest.",
            _rate(f"{metrics.P_VALUE}_bucket", by="le"),
        ).span(6),
        stacked(
            graph(
                "Class mix",
                "The predicted classes of accepted images.",
                "percentunit",
                {"{{label}}": f"{classes} / on () group_left () sum({classes})"},
            )
        )
        .max(1)
        .span(6),
    ]


def _service() -> list[Builder[Panel]]:
    def mean(histogram: str, by: str) -> str:
        return f"{_rate(f'{histogram}_sum', by=by)} / {_rate(f'{histogram}_count', by=by)}"

    replicas = f"count by (version, variant, device) ({_select(metrics.MODEL_INFO)})"
    return [
        graph(
            "Failed requests",
            "By HTTP status. Under `--on-ood reject`, 422 is a verdict rather than a fault.",
            "reqps",
            {"{{status}}": _rate(metrics.FAILED_REQUESTS, by="status")},
        ).span(8),
        graph(
            "Errors",
            "Images and requests that a worker refused, by the code that the client got.",
            "reqps",
            {"{{code}}": _rate(metrics.ERRORS, by="code")},
        ).span(8),
        graph(
            "Time by stage",
            "The mean of one worker call.",
            "s",
            {"{{stage}}": mean(metrics.LATENCY, by="stage")},
        ).span(8),
        stacked(
            graph(
                "Versions",
                "Replicas, by what they have loaded.",
                "none",
                {"{{version}} {{variant}} on {{device}}": replicas},
            )
        )
        .decimals(0)
        .span(8),
        figure(
            "Threshold",
            "The energy above which an image is rejected. Each variant of a model has its own.",
            f"max by (version) ({_select(metrics.THRESHOLD)})",
        )
        .display_name("${__field.labels.version}")
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
        .decimals(2)
        .span(8),
        graph(
            "Batch size",
            "The mean number of images in one worker call. On a GPU it grows when requests queue.",
            "none",
            {"{{version}}": mean(metrics.BATCH_SIZE, by="version")},
        ).span(8),
    ]


def _variable(label: str, series: str) -> QueryVariable:
    return (
        QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def _select(name: Expr | str, *matchers: str) -> Expr:
    chosen = ",".join(['model="$model"', 'version=~"$version"', *matchers])
    return Expr(f"{name}{{{chosen}}}")


def _drawn(limit: Expr) -> str:
    """With few images a limit lies outside 0 to 100%, and would flatten the graph."""
    return f"clamp({_select(limit)}, 0, 1)"


def _rate(counter: str, *matchers: str, by: str) -> str:
    return f"sum by ({by}) (rate({_select(counter, *matchers)}[$__rate_interval]))"


def _quantile(quantile: float, histogram: str, *matchers: str) -> str:
    return f"histogram_quantile({quantile}, {_rate(f'{histogram}_bucket', *matchers, by='le')})"
