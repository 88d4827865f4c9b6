"""The PNG figures of one run."""

from dataclasses import replace

import pandas as pd

from foretick.data.bars import Floats
from foretick.formatting import format_horizon
from foretick.reporting.figures import charts
from foretick.reporting.figures.pillow_backend import render_chart_grid


def plot_forecasts(table: pd.DataFrame, title: str, target: str, level: float, fixed: bool) -> bytes:
    """The test rows of the forecast `table`, with the baseline. `level` is the intervals' nominal coverage."""
    rows = charts.select_plotted_rows(table[table["split"] == "test"], fixed)
    chart = charts.make_forecast_chart({"forecast": rows}, target, fixed, band_name=f"{100 * level:g}% interval")
    dates, baseline = rows["date"].to_numpy(), rows["baseline"].to_numpy()
    traces = [charts.ChartTrace("reference", "baseline", dates, baseline, charts.MUTED_COLOR), *chart.traces]
    title = f"{title}: test span, {format_horizon(int(rows['step'].max()), fixed)}"
    return render_chart_grid([[replace(chart, title=title, traces=traces)]], size=(9, 4))


def plot_residuals(residuals: Floats, title: str) -> bytes:
    return render_chart_grid([charts.make_residual_charts(residuals)], size=(9, 3.4), title=title)
