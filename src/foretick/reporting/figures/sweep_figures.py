"""The PNG figures of one sweep. `trials` has the columns of trials.csv."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.reporting.figures.charts import (
    ACCENT_COLOR,
    FOREGROUND_COLOR,
    RUN_COLORS,
    CartesianChart,
    ChartTrace,
    Marker,
    make_bar_chart,
)
from foretick.reporting.figures.pillow_backend import render_chart_grid

_MAX_COLUMN_COUNT = 4
_REFERENCE_STYLES: dict[str, tuple[Marker, str]] = {
    "default": ("square", RUN_COLORS[1]),
    "best": ("diamond", FOREGROUND_COLOR),
    "selected": ("circle", RUN_COLORS[2]),
}


def plot_sweep_history(
    trials: pd.DataFrame, metric: str, maximise: bool, references: Mapping[str, tuple[int | None, float | None]]
) -> bytes:
    """`references` holds the trial number and the value of the baseline, default, best and selected candidates."""
    completed = trials[trials["value"].notna()]
    numbers, values = completed["number"].to_numpy(), completed["value"].to_numpy()
    running_best = (np.maximum if maximise else np.minimum).accumulate(values)
    traces = [
        ChartTrace("points", "trial", numbers, values, ACCENT_COLOR, marker="translucent"),
        ChartTrace("line", "best so far", numbers.repeat(2)[1:], running_best.repeat(2)[:-1], FOREGROUND_COLOR),
    ]
    reference_values = {role: value for role, (_, value) in references.items() if value is not None}
    for role, value in reference_values.items():
        if (number := references[role][0]) is None:
            x_limits = numbers[[0, -1]] + [-0.5, 0.5]
            traces.append(ChartTrace("reference", role, x_limits, np.full(2, value), RUN_COLORS[5]))
        else:
            (marker, color), name = _REFERENCE_STYLES[role], f"{role} ({number})"
            traces.append(ChartTrace("points", name, np.array([number]), np.array([value]), color, marker=marker))
    chart = CartesianChart("Optimisation history", "trial", metric, traces)
    return render_chart_grid([[_exclude_outliers(chart, values, reference_values.values())]], size=(7, 3.6))


def plot_importances(importances: Mapping[str, float]) -> bytes:
    # Optuna orders ties by the hash of the name, which differs between processes.
    names = sorted(importances, key=lambda name: (-importances[name], name))[::-1]
    chart = make_bar_chart("Parameter importances (PED-ANOVA)", "share", names, [importances[name] for name in names])
    return render_chart_grid([[chart]], size=(7, 1 + 0.3 * len(names)))


def plot_slices(trials: pd.DataFrame, metric: str, logarithmic: Collection[str]) -> bytes:
    """The metric against each parameter. The parameters in `logarithmic` get a log-scaled axis."""
    completed = trials[trials["value"].notna()]
    values = completed["value"].to_numpy()
    charts = [
        _exclude_outliers(_make_slice_chart(name, completed[name], values, name in logarithmic), values)
        for name in trials.columns.drop(["number", "state", "value", "run_id"])
        if completed[name].notna().any()
    ]
    rows = [
        [replace(first, y_label=metric), *others] for first, *others in batched(charts, _MAX_COLUMN_COUNT, strict=False)
    ]
    return render_chart_grid(rows, size=(1 + 2.4 * len(rows[0]), 2.6 * len(rows)))


def _make_slice_chart(name: str, column: pd.Series, values: Floats, is_logarithmic: bool) -> CartesianChart:
    """A parameter with any value that is not a number is categorical."""
    is_set = column.notna().to_numpy()
    settings, categories = column.to_numpy(dtype=object)[is_set].tolist(), []
    if not all(isinstance(setting, int | float) and not isinstance(setting, bool) for setting in settings):
        categories = list(dict.fromkeys(map(str, settings)))
        settings = [categories.index(str(setting)) for setting in settings]
    points = ChartTrace("points", "", np.array(settings), values[is_set], ACCENT_COLOR, marker="translucent")
    return CartesianChart("", name, "", [points], x_categories=categories, is_x_logarithmic=is_logarithmic)


def _exclude_outliers(chart: CartesianChart, values: Floats, required_values: Collection[float] = ()) -> CartesianChart:
    """A value over ten interquartile ranges outside the quartiles would flatten the others. A note counts them."""
    q1, q3 = np.quantile(values, [0.25, 0.75])
    shown_values = [*values[(values >= q1 - 10 * (q3 - q1)) & (values <= q3 + 10 * (q3 - q1))], *required_values]
    low, high = min(shown_values), max(shown_values)
    outlier_count = np.count_nonzero((values < low) | (values > high))
    return (
        replace(chart, y_range=(low, high), note=f"{outlier_count} off the scale")
        if outlier_count and low < high
        else chart
    )
