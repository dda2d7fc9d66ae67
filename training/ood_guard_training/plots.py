"""The figures of a training run, for its report and for MLflow.

They are made without pyplot, which would keep each alive and may want a display.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle, product

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from ood_guard.evaluation import Evaluation, Judged

_INK, _MUTED, _LINE, _BLUE = "#1c2430", "#5b6675", "#e0e4ea", "#1f66c1"
_FOREIGN = ("#e0662b", "#8a4fbf", "#1a9876", "#c9a100", "#c2407f", "#6b7280")
_LONGEST_NAME = 28

# Each figure's vertical axis, and the legend of each key of an epoch that it draws.
_EPOCH_FIGURES = {
    "losses": ("Loss", {"class_loss": "Class loss", "energy_loss": "Energy loss"}),
    "epoch_energies": (
        "Mean energy",
        {"valid_energy": "Training images", "mined_energy": "Mined outliers"},
    ),
    "boundary_distances": (
        "Boundary distance",
        {"candidate_boundary_distance": "All candidates", "mined_boundary_distance": "Mined"},
    ),
    "mined_new_share": (
        "Share of the mined outliers",
        {"mined_new_share": "Not mined the epoch before"},
    ),
}


def figures(evaluation: Evaluation, epochs: Sequence[Mapping[str, float]]) -> dict[str, Figure]:
    """The figures by name. One for which there is no data is left out."""
    drawn = {"energies": _energies(evaluation)}
    if evaluation.foreign:
        drawn["trade_off"] = _trade_off(evaluation)
    if epochs:
        drawn |= {name: _by_epoch(epochs, *layout) for name, layout in _EPOCH_FIGURES.items()}
    return drawn


def comparison(curves: Mapping[str, Sequence[float]]) -> Figure:
    """Each method's FPR95 by epoch."""
    figure, axes = _canvas("Epoch", "Mean FPR95", height=4.4)
    styles = product((".-", ".--"), (_BLUE, *_FOREIGN))
    for (name, curve), (line, colour) in zip(curves.items(), styles, strict=False):
        [drawn] = axes.plot(range(1, len(curve) + 1), curve, line, color=colour, label=name)
        if name == "poem":
            drawn.set(color=_INK, linestyle="-", linewidth=2.4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _show_small_shares(axes)
    return _with_legend(figure)


def _energies(evaluation: Evaluation) -> Figure:
    figure, axes = _canvas("Energy (higher is more foreign)", "Share of the set")
    sets = [("Valid", _BLUE, _energy(evaluation.valid)), *_foreign_sets(evaluation)]
    threshold = evaluation.valid[0].verdict.threshold
    # A few extreme images would squeeze all others into one bin, so the end bins take them in.
    ends = [np.quantile(energies, [0.01, 0.99]) for _, _, energies in sets]
    edges = np.histogram_bin_edges(np.append(ends, threshold), bins=48)
    # With the threshold on an edge, no bar holds both accepted and flagged images.
    width = edges[1] - edges[0]
    edges = np.append(edges[0] - width, edges) + (threshold - edges[0]) % width
    for label, colour, energies in sets:
        shares = np.histogram(energies.clip(edges[0], edges[-1]), edges)[0] / len(energies)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.25)
        axes.stairs(shares, edges, color=colour, linewidth=1.4, label=label)
    axes.axvline(threshold, color=_INK, linestyle="--", linewidth=1.2, label="Threshold")
    # Far outliers pile up in one bin. On a linear scale it would hide the tails, which matter most.
    top = axes.get_ylim()[1]
    axes.set_yscale("function", functions=(lambda share: np.sqrt(share.clip(0)), np.square))
    axes.set_yticks([0, 0.01, 0.05, 0.1, 0.25, 0.5, 1])
    axes.set_ylim(0, top)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _with_legend(figure)


def _trade_off(evaluation: Evaluation) -> Figure:
    figure, axes = _canvas("Valid images accepted", "Foreign images accepted")
    valid = _energy(evaluation.valid)
    threshold = evaluation.valid[0].verdict.threshold
    accepted = float((valid <= threshold).mean())
    left = min(0.8, max(0, accepted - 0.05))
    passed = []
    for label, colour, foreign in _foreign_sets(evaluation):
        is_valid = np.arange(len(valid) + len(foreign)) < len(valid)
        foreign_rate, valid_rate, _ = roc_curve(is_valid, -np.concatenate([valid, foreign]))
        axes.plot(valid_rate, foreign_rate, color=colour, linewidth=1.8, label=label)
        passed.append(float((foreign <= threshold).mean()))
    points = [accepted] * len(passed), passed
    axes.plot(*points, "o", color=_INK, markersize=5, label="Threshold")
    axes.set_xlim(left, 1.002)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _show_small_shares(axes)
    return _with_legend(figure)


def _by_epoch(
    epochs: Sequence[Mapping[str, float]], quantity: str, lines: Mapping[str, str]
) -> Figure:
    figure, axes = _canvas("Epoch", quantity, height=2.6)
    numbers = [epoch["epoch"] for epoch in epochs]
    for (key, label), colour in zip(lines.items(), (_BLUE, _FOREIGN[0]), strict=False):
        values = [epoch[key] for epoch in epochs]
        axes.plot(numbers, values, ".-", color=colour, markersize=4, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if "mined_new_share" in lines:
        axes.set_ylim(0, 1.05)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(figure)


def _foreign_sets(evaluation: Evaluation) -> list[tuple[str, str, NDArray[np.float64]]]:
    """Legend, colour and energies. A name that the font cannot draw gives way to its number."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    sets: list[tuple[str, str, NDArray[np.float64]]] = []
    for (name, images), colour in zip(evaluation.foreign.items(), cycle(_FOREIGN)):
        short = name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
        drawable = short.isprintable() and all(font.get_char_index(ord(c)) for c in short)
        label = f"Foreign: {short}" if drawable else f"Foreign set {len(sets) + 1}"
        sets.append((label, colour, _energy(images)))
    return sets


def _energy(images: Sequence[Judged]) -> NDArray[np.float64]:
    return np.array([image.verdict.energy for image in images])


def _canvas(horizontal: str, vertical: str, height: float = 3.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, height), dpi=150, layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.set_xlabel(horizontal, color=_MUTED)
    axes.set_ylabel(vertical, color=_MUTED)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_MUTED)
    axes.tick_params(which="both", length=0, labelcolor=_MUTED, labelsize=9)
    axes.grid(axis="y", color=_LINE)
    return figure, axes


def _show_small_shares(axes: Axes) -> None:
    axes.set_ylim(-0.002, 1)
    axes.set_yscale("symlog", linthresh=0.01, linscale=0.5)
    axes.set_yticks([0, 0.01, 0.03, 0.1, 0.3, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _with_legend(figure: Figure) -> Figure:
    labels = figure.axes[0].get_legend_handles_labels()[1]
    columns = 3 if max(map(len, labels)) <= 20 else 2
    legend = figure.legend(loc="outside upper left", ncols=columns, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A folder may be called "$5 or $10".
    return figure
