"""The figure of a run's value-at-risk (VaR) against the returns that followed."""

import pandas as pd

from foretick.formatting import format_count
from foretick.reporting.figures.charts import FOREGROUND_COLOR, MUTED_COLOR, RUN_COLORS, CartesianChart, ChartTrace
from foretick.reporting.figures.pillow_backend import render_chart_grid
from foretick.reporting.risk import format_percentage

_LEVEL_COLORS = (RUN_COLORS[0], RUN_COLORS[-1])


def plot_risk(table: pd.DataFrame, title: str, horizon: int) -> bytes:
    """The test rows of a risk `table`, at its lowest and highest levels. A point marks each breach of the lowest."""
    test_rows, levels = table[table["split"] == "test"], sorted({table["level"].min(), table["level"].max()})
    traces, markers = [], []
    for level, color in zip(levels, _LEVEL_COLORS, strict=False):
        rows = test_rows[test_rows["level"] == level]
        dates, returns = rows["date"].to_numpy(), 100 * rows["actual"].to_numpy()
        bounds = -100 * rows["value_at_risk"].to_numpy()
        is_breach = returns < bounds
        if level == levels[0]:
            traces.append(ChartTrace("line", "return", dates, returns, MUTED_COLOR))
            markers.append(ChartTrace("points", "breach", dates[is_breach], returns[is_breach], FOREGROUND_COLOR))
        counts = f"{is_breach.sum():,} of {format_count(len(rows), 'time')}"
        traces.append(ChartTrace("line", f"{format_percentage(level)} VaR, breached {counts}", dates, bounds, color))
    y_label = f"log return over {format_count(horizon, 'bar')} (%)"
    chart = CartesianChart(f"{title}: value-at-risk on the test span", "", y_label, traces + markers)
    return render_chart_grid([[chart]], size=(9, 4))
