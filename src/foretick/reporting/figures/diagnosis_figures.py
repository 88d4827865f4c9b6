"""The PNG figure of `foretick diagnose`."""

from collections.abc import Mapping

from foretick.data.bars import Dates, Floats
from foretick.evaluation.diagnostics import compute_correlogram
from foretick.reporting.figures.charts import FOREGROUND_COLOR, CartesianChart, ChartTrace, make_correlogram_chart
from foretick.reporting.figures.pillow_backend import render_chart_grid


def plot_correlograms(dates: Dates, series: Mapping[str, Floats], title: str) -> bytes:
    """One row for each of `series`, with its values, ACF and PACF. Every series ends at the last of `dates`."""
    rows = [_make_chart_row(name, dates[-len(values) :], values) for name, values in series.items()]
    return render_chart_grid(rows, size=(11, 2.4 * len(series) + 0.4), title=title, width_ratios=[2, 1, 1])


def _make_chart_row(name: str, dates: Dates, values: Floats) -> list[CartesianChart]:
    correlogram = compute_correlogram(values)
    return [
        CartesianChart(name, "", "", [ChartTrace("line", "", dates, values, FOREGROUND_COLOR)]),
        make_correlogram_chart(correlogram.acf, len(values), "ACF"),
        make_correlogram_chart(correlogram.pacf, len(values), "PACF"),
    ]
