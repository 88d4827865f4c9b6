"""Grouping the simulations of compared runs by symbol and test span."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from foretick.trading.summary import TradingSummary


@dataclass(frozen=True, eq=False)
class TradingRow:
    """The run `run_id` traded the forecasts of `forecast_run_id`. They are equal if `train` had the strategy."""

    run_id: str
    forecast_run_id: str
    forecast_label: str
    horizon: int
    summary: TradingSummary
    returns: pd.DataFrame


@dataclass(frozen=True)
class TradingGroup:
    """`rows` are in descending order of validation Sharpe ratio."""

    symbol: str
    test_span: str
    rows: list[TradingRow]


def group_trading_rows(rows: Iterable[tuple[str, str, str, TradingRow]]) -> list[TradingGroup]:
    """Each item is a symbol, a fingerprint of its bars, a test span and a row. The largest group is first."""
    groups = defaultdict[tuple[str, str, str], list[TradingRow]](list)
    for symbol, fingerprint, test_span, row in rows:
        groups[symbol, test_span, fingerprint].append(row)
    return [
        TradingGroup(symbol, span, sorted(group, key=lambda row: -row.summary.metrics.get("val_sharpe", -math.inf)))
        for (symbol, span, _), group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def make_trading_csv_table(groups: Sequence[TradingGroup]) -> pd.DataFrame:
    """The content of trading.csv."""
    return pd.DataFrame(
        {"symbol": group.symbol, "test_span": group.test_span, "run_id": row.run_id}
        | {"forecast_run_id": row.forecast_run_id, "run": row.forecast_label, "verdict": row.summary.verdict}
        | {"target": row.summary.target, "horizon": row.horizon, "trials": row.summary.trial_counts.total}
        | {"strategy" if key == "name" else f"strategy.{key}": value for key, value in row.summary.strategy.items()}
        | row.summary.metrics
        for group in groups
        for row in group.rows
    )
