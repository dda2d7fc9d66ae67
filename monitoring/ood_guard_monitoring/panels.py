"""The kinds of Grafana panel that the dashboard uses, in one style."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DynamicConfigValue,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
HEIGHT = 8


def graph(title: str, description: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """Lines over time. `queries` maps each legend to its PromQL."""
    panel = _frame(timeseries.Panel(), title, description)
    for ref_id, (legend, expr) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(expr, legend).ref_id(ref_id).range())
    legend_below = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(options.LegendDisplayMode.LIST)
        .placement(options.LegendPlacement.BOTTOM)
    )
    tooltip = (
        common.VizTooltipOptions()
        .mode(options.TooltipDisplayMode.MULTI)
        .sort(options.SortOrder.DESCENDING)
    )
    return (
        panel.unit(unit)
        .min(0)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend_below)
        .tooltip(tooltip)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(options.StackingMode.NORMAL)
    return panel.stacking(stacking).fill_opacity(60)


def with_limits(panel: timeseries.Panel) -> timeseries.Panel:
    """Draw the series named `... limit` in dashed red, and those named `... expected` in green."""

    def dashed(colour: str) -> list[DynamicConfigValue]:
        return [
            DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour}),
            DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [8, 6]}),
            DynamicConfigValue("custom.lineWidth", 1),
        ]

    blue = dashboard.FieldColor().mode(FieldColorModeId.SHADES).fixed_color("blue")
    return (
        panel.line_width(2)
        .color_scheme(blue)
        .override_by_regexp("/.*limit$/", dashed("red"))
        .override_by_regexp("/.*expected$/", dashed("green"))
    )


def figure(title: str, description: str, expr: str, red_from: float | None = None) -> stat.Panel:
    """The present value. Given `red_from`, it is green below that and red from there on."""
    steps = [Threshold(value=None, color="text" if red_from is None else "green")]
    if red_from is not None:
        steps.append(Threshold(value=red_from, color="red"))
    return (
        _frame(stat.Panel(), title, description)
        .with_target(_query(expr, "__auto").ref_id("A").instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.THRESHOLDS))
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    )


def heat_map(title: str, description: str, buckets: str) -> heatmap.Panel:
    """A Prometheus histogram over time. `buckets` must give one series per `le`."""
    query = _query(buckets, "{{le}}").ref_id("A").range().format(PromQueryFormat.HEATMAP)
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Viridis")
    return (
        _frame(heatmap.Panel(), title, description)
        .with_target(query)
        .max_data_points(120)
        .calculate(False)
        .color(colours.steps(64))
        .y_axis(heatmap.YAxisConfig().axis_placement(options.AxisPlacement.LEFT))
        .tooltip(heatmap.HeatmapTooltip().mode(options.TooltipDisplayMode.SINGLE))
    )


def _frame[Panel: (stat.Panel, timeseries.Panel, heatmap.Panel)](
    panel: Panel, title: str, description: str
) -> Panel:
    return panel.title(title).description(description).datasource(DATASOURCE).height(HEIGHT)


def _query(expr: str, legend: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(expr).legend_format(legend)
