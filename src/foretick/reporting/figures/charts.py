"""Charts as data, independent of the backend that draws them, and the charts that several commands share.

`pillow_backend` renders the PNG files of runs, `matplotlib_backend` the figures for publication, and `plotly_backend`
those of the HTML report.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foretick.data.bars import Floats
from foretick.data.targets import TARGET_KINDS
from foretick.evaluation.diagnostics import compute_normal_quantiles
from foretick.evaluation.objectives import get_objective
from foretick.formatting import format_horizon
from foretick.models.identification import compute_acf, compute_white_noise_band
from foretick.reporting.objective_wording import WORDING

FOREGROUND_COLOR, ACCENT_COLOR, MUTED_COLOR = "#1f2933", "#0072b2", "#9aa5b1"
FigureFormat = Literal["pdf", "png", "svg"]

RUN_COLORS = (ACCENT_COLOR, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
"""Okabe and Ito's colorblind-safe palette. Its length limits the number of runs in a chart."""
HEATMAP_COLORS = ("#6fb3dc", "#dcecf6", "#f4f5f7", "#fbe6d6", "#eda06b")
BAND_OPACITY = 0.18

type Marker = Literal["dot", "translucent", "square", "diamond", "circle"]
"""The last three are outlines, which highlight a point."""


@dataclass(frozen=True, eq=False)
class ChartTrace:
    """A `band` fills from `y` to `upper`, and a `reference` is a dashed line.

    Traces with the same `name` share a legend entry, and an empty `name` has none. A `hidden` trace is omitted from
    files, and appears in the HTML report when its legend entry is clicked. Only `pillow_backend` draws
    `horizontal_bars` and `marker`.
    """

    kind: Literal["line", "reference", "band", "points", "bars", "horizontal_bars"]
    name: str
    x: NDArray[Any]
    y: Floats
    color: str
    upper: Floats | None = None
    hidden: bool = False
    marker: Marker = "dot"


@dataclass(frozen=True, eq=False)
class CartesianChart:
    """`traces` are drawn in order, so the last is on top.

    Only `pillow_backend` uses the fields after `full_width`. On an axis with categories, the values are their indexes.
    `y_range` replaces the range of the data, and `note` is printed opposite the title.
    """

    title: str
    x_label: str
    y_label: str
    traces: Sequence[ChartTrace]
    caption: str = ""
    full_width: bool = False
    x_categories: Sequence[str] = ()
    y_categories: Sequence[str] = ()
    is_x_logarithmic: bool = False
    y_range: tuple[float, float] | None = None
    note: str = ""


@dataclass(frozen=True, eq=False)
class HeatmapChart:
    """A square matrix with `labels` on both axes. `values` from -1 to 1 map to `HEATMAP_COLORS`; NaN is blank.

    `color_key` gives the meaning of each color that the legend shows.
    """

    title: str
    labels: Sequence[str]
    values: Floats
    cell_texts: Sequence[Sequence[str]]
    color_key: Mapping[str, str]
    caption: str = ""
    full_width: bool = True


type AnyChart = CartesianChart | HeatmapChart


def select_plotted_rows(table: pd.DataFrame, fixed_origin: bool) -> pd.DataFrame:
    """One row per date: the whole path from a fixed origin, or else the last step, which is the hardest."""
    return table if fixed_origin else table[table["step"] == table["step"].max()]


def make_forecast_chart(
    tables: Mapping[str, pd.DataFrame], target: str, fixed_origin: bool, band_name: str | None = None
) -> CartesianChart:
    """`tables` maps each run's label to its `select_plotted_rows`, all on the same dates.

    Rolling forecasts overlap, so only the first run is visible. From a fixed origin every line is visible, with the
    band of the first. A band shares its line's legend entry unless it has a `band_name`.
    """
    first_table, wording = next(iter(tables.values())), WORDING[get_objective(TARGET_KINDS[target])]
    dates, bands, lines = first_table["date"].to_numpy(), [], []
    for index, ((label, table), color) in enumerate(zip(tables.items(), RUN_COLORS, strict=False)):
        lower, forecast, upper = (table[name].to_numpy() for name in ("lower", "forecast", "upper"))
        hidden = index > 0 and not fixed_origin
        if index == 0 or hidden:
            bands.append(ChartTrace("band", band_name or label, dates, lower, color, upper, hidden))
        lines.append(ChartTrace("line", label, dates, forecast, color, hidden=hidden))
    actuals = ChartTrace("line", wording.actual_name, dates, first_table["actual"].to_numpy(), FOREGROUND_COLOR)
    title = f"Forecasts and actuals, {format_horizon(int(first_table['step'].max()), fixed_origin)}"
    y_label = wording.forecast_axis_label.format(target=target.replace("_", " "))
    return CartesianChart(title, "", y_label, [*bands, actuals, *lines], full_width=True)


def make_bar_chart(title: str, x_label: str, names: Sequence[str], values: Sequence[float]) -> CartesianChart:
    """Horizontal bars, the first at the bottom."""
    indexes = np.arange(len(names), dtype=float)
    bars = ChartTrace("horizontal_bars", "", np.array(values, dtype=float), indexes, ACCENT_COLOR)
    return CartesianChart(title, x_label, "", [bars], y_categories=names)


def make_residual_charts(residuals: Floats, label: str = "") -> tuple[CartesianChart, CartesianChart]:
    """A normal QQ plot, and the ACF over twenty lags or a quarter of a short series."""
    normal, observed = compute_normal_quantiles(residuals)
    endpoints = np.append(normal[:1], normal[-1:])
    traces = [
        ChartTrace("points", label, normal, observed, ACCENT_COLOR),
        ChartTrace("reference", "", endpoints, endpoints, MUTED_COLOR),
    ]
    caption = "The residuals are standardised by their mean and standard deviation. Ends off the line are heavy tails."
    acf = compute_acf(residuals, max(1, min(20, len(residuals) // 4)))
    return (
        CartesianChart(
            "Normal QQ plot", "standard normal quantile", "standardised residual (z-score)", traces, caption
        ),
        make_correlogram_chart(acf, len(residuals), "Autocorrelation", label),
    )


def make_correlogram_chart(correlations: Floats, sample_size: int, title: str, label: str = "") -> CartesianChart:
    """`correlations` start at lag 1."""
    band, band_edges = np.full(2, compute_white_noise_band(sample_size)), np.array([0.5, len(correlations) + 0.5])
    traces = [
        ChartTrace("band", "", band_edges, -band, MUTED_COLOR, band),
        ChartTrace("bars", label, np.arange(1, len(correlations) + 1), correlations, ACCENT_COLOR),
    ]
    return CartesianChart(
        title, "lag (bars)", "correlation", traces, "The band holds 95% of the values of white noise."
    )
