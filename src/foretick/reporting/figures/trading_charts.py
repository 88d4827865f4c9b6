"""The charts of simulated trading on the test span. `returns` maps each label to the test rows of its returns.csv."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.reporting.figures.charts import FOREGROUND_COLOR, MUTED_COLOR, RUN_COLORS, CartesianChart, ChartTrace
from foretick.reporting.figures.pillow_backend import render_chart_grid
from foretick.reporting.trading_text import get_benchmark_name
from foretick.trading.performance import compute_drawdowns, compute_equity, compute_net_returns, compute_sharpe
from foretick.trading.summary import TradingSummary

_MIN_COST_RANGE_BPS = 30


def make_trading_charts(returns: Mapping[str, pd.DataFrame], summary: TradingSummary) -> dict[str, CartesianChart]:
    """By the stem of their files. `summary` and the benchmark are those of the first entry of `returns`."""
    first_table, benchmark_name = next(iter(returns.values())), get_benchmark_name(summary.target).removeprefix("the ")
    colored = list(zip(returns.items(), RUN_COLORS, strict=False))[::-1]

    def make_paths(transform: Callable[[Floats], Floats]) -> list[ChartTrace]:
        series = [(benchmark_name, first_table, "benchmark_return", MUTED_COLOR)]
        series += [(label, table, "net_return", color) for (label, table), color in colored]
        return [
            ChartTrace("line", label, table["date"].to_numpy(), transform(table[column].to_numpy()), color)
            for label, table, column, color in series
        ]

    costs = np.linspace(0, max(_MIN_COST_RANGE_BPS, 3 * summary.strategy["cost_bps"]), 31)
    benchmark_sharpes = np.full(len(costs), summary.metrics["test_benchmark_sharpe"])
    cost_traces = [
        ChartTrace("reference", "", costs, np.zeros(len(costs)), FOREGROUND_COLOR),
        ChartTrace("line", benchmark_name, costs, benchmark_sharpes, MUTED_COLOR),
    ]
    for (label, table), color in colored:
        sharpes = [compute_sharpe(compute_net_returns(table, cost), summary.periods_per_year) for cost in costs]
        cost_traces.append(ChartTrace("line", label, costs, np.array(sharpes), color))
    drawdown_traces = make_paths(lambda values: -100 * compute_drawdowns(values))
    return {
        "equity": CartesianChart(
            "Equity curve", "", "value of 1 invested", make_paths(compute_equity), full_width=True
        ),
        "drawdowns": CartesianChart("Drawdowns", "", "% below the peak", drawdown_traces),
        "cost_sensitivity": CartesianChart(
            "Sensitivity to cost",
            "cost of each side (bp)",
            "Sharpe ratio",
            cost_traces,
            "A line crosses zero at its break-even cost.",
        ),
    }


def plot_trading(returns: pd.DataFrame, summary: TradingSummary, title: str) -> dict[str, bytes]:
    """The PNG files of one run. `returns` is the whole table of returns.csv."""
    table, cost_bps = returns[returns["split"] == "test"], summary.strategy["cost_bps"]
    equity, drawdowns, sensitivity = make_trading_charts({"after costs": table}, summary).values()
    gross_equity = compute_equity(table["gross_return"].to_numpy())
    gross = ChartTrace("reference", "before costs", table["date"].to_numpy(), gross_equity, RUN_COLORS[0])
    equity = replace(equity, traces=[*equity.traces, gross])
    sharpe = np.array([summary.metrics["test_sharpe"]])
    point = ChartTrace("points", f"cost_bps={cost_bps}", np.array([float(cost_bps)]), sharpe, FOREGROUND_COLOR)
    sensitivity = replace(sensitivity, traces=[*sensitivity.traces, point])
    return {
        "equity.png": render_chart_grid([[equity], [drawdowns]], (9, 6), f"{title}: test span"),
        "cost_sensitivity.png": render_chart_grid([[sensitivity]], (7, 4), f"{title}: test span"),
    }
