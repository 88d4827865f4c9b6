"""The charts of ranking runs. Each function takes one table for each run, by the run's label."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from foretick.formatting import format_count
from foretick.reporting.figures.charts import FOREGROUND_COLOR, MUTED_COLOR, RUN_COLORS, CartesianChart, ChartTrace

type Tables = Mapping[str, pd.DataFrame]

_BASELINE_LABEL = "baseline (momentum)"
_BAND_CAPTION = "A band is two autocorrelation-robust standard errors on each side."


def make_cumulative_chart(daily_tables: Tables) -> CartesianChart:
    """The tables are test rows of `compute_daily_scores`, on the same dates."""
    first_table = next(iter(daily_tables.values()))
    dates, baseline = first_table["origin"].to_numpy(), first_table["baseline_rank_ic"].cumsum().to_numpy()
    traces = [
        ChartTrace("line", label, dates, table["rank_ic"].cumsum().to_numpy(), color)
        for (label, table), color in zip(daily_tables.items(), RUN_COLORS, strict=False)
    ]
    return CartesianChart(
        "Cumulative Rank IC, test span",
        "",
        "sum of Rank IC",
        [ChartTrace("reference", _BASELINE_LABEL, dates, baseline, FOREGROUND_COLOR), *traces],
        "The slope is the Rank IC. A line that flattens has lost its skill.",
        full_width=True,
    )


def make_quantile_chart(quantile_tables: Tables, horizon: int) -> CartesianChart:
    """The tables are from `summarize_quantiles`."""
    tables = {label: table[table["split"] == "test"] for label, table in quantile_tables.items()}
    return CartesianChart(
        "Return by quantile, test span",
        "quantile of the score, lowest first",
        f"excess over {format_count(horizon, 'bar')} (basis points)",
        list(_iterate_estimate_traces(tables, "quantile", "excess_return", scale=1e4)),
        f"Returns are before costs, and in excess of the equal-weighted members. {_BAND_CAPTION}",
    )


def make_decay_chart(decay_tables: Tables) -> CartesianChart:
    """The tables are from `compute_decay`."""
    return CartesianChart(
        "Rank IC by horizon, test span",
        "holding period (bars)",
        "Rank IC",
        list(_iterate_estimate_traces(decay_tables, "horizon", "rank_ic")),
        f"The same scores are correlated with the return over each holding period. {_BAND_CAPTION}",
    )


def make_yearly_chart(yearly_tables: Tables) -> CartesianChart:
    """The tables are from `summarize_years`. A year with under a tenth of the longest one's origins is omitted."""
    tables = {label: table[table["origins"] >= table["origins"].max() / 10] for label, table in yearly_tables.items()}
    first_table = next(iter(tables.values()))
    years, baseline = (first_table[name].to_numpy() for name in ("year", "baseline_rank_ic"))
    traces = [ChartTrace(kind, _BASELINE_LABEL, years, baseline, FOREGROUND_COLOR) for kind in ("points", "reference")]
    return CartesianChart(
        "Rank IC by year, validation and test",
        "",
        "Rank IC",
        [*traces, *_iterate_estimate_traces(tables, "year", "rank_ic")],
        _BAND_CAPTION,
    )


def _iterate_estimate_traces(tables: Tables, x_column: str, y_column: str, scale: float = 1) -> Iterator[ChartTrace]:
    """A zero line, and each run's estimates. The first run has a band from the column `standard_error`."""
    for index, ((label, table), color) in enumerate(zip(tables.items(), RUN_COLORS, strict=False)):
        x, y = table[x_column].to_numpy(), scale * table[y_column].to_numpy()
        if index == 0:
            margin = 2 * scale * table["standard_error"].to_numpy()
            yield ChartTrace("reference", "", x, np.zeros(len(x)), MUTED_COLOR)
            yield ChartTrace("band", label, x, y - margin, color, y + margin)
        yield from (ChartTrace(kind, label, x, y, color) for kind in ("points", "line"))
