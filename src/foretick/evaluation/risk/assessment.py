"""A run's risk table, the metrics of its backtests, and the rule by which it fails them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from foretick.data.bars import Bars
from foretick.evaluation.metrics import reshape_by_origin
from foretick.evaluation.risk.backtests import (
    TrafficLight,
    compute_traffic_light,
    run_acerbi_szekely_test,
    run_christoffersen_test,
    run_kupiec_test,
)
from foretick.evaluation.risk.forecasts import forecast_risk, format_level
from foretick.evaluation.scoring import SPLIT_PREFIXES, partition_metrics
from foretick.evaluation.significance import Undefined
from foretick.models.identification import SIGNIFICANCE_LEVEL

if TYPE_CHECKING:
    from foretick.evaluation.backtest import BacktestResult

RiskVerdict = Literal["passed", "failed", "untested"]

RISK_TESTS = ("kupiec_p", "christoffersen_p", "acerbi_szekely_p")
_METRIC_NAME = re.compile(r"(val|test)_risk_(\d+(?:_\d+)?)_([a-z_]+)")
_MIN_PERIOD_COUNT = 20
"""A span with fewer non-overlapping returns than this is not tested."""


@dataclass(frozen=True, eq=False)
class RiskReport:
    """`table` is the content of risk.csv. `metrics` and `omitted` have the names that runs log."""

    table: pd.DataFrame
    metrics: dict[str, float]
    omitted: dict[str, str]


def backtest_risk(backtest: BacktestResult, bars: Bars, target: str, levels: Sequence[float]) -> RiskReport:
    """Forecast the risk at each origin of a rolling `backtest` on `bars`, and test it on each split."""
    forecast, scores = reshape_by_origin(backtest.table, "forecast"), backtest.conformal_scores
    origins, horizon, close = np.searchsorted(bars.dates, scores.origins), forecast.shape[1], bars.columns["close"]
    keys = backtest.table[["origin", "date", "split"]].take(
        np.repeat(horizon * np.arange(1, len(origins) + 1) - 1, len(levels))
    )
    risk = forecast_risk(scores, bars, origins, forecast, target, levels)
    risk["actual"] = np.repeat(np.log(close[origins + horizon] / close[origins]), len(levels))
    values, start = dict[str, float | Undefined](), 0
    for split, rows in backtest.records.items():
        end = start + len(rows) // horizon * len(levels)
        for index, level in enumerate(levels):
            metrics = score_risk(risk[start + index : end : len(levels)], 1 - level, horizon)
            values |= {f"{SPLIT_PREFIXES[split]}_risk_{format_level(level)}_{name}": metrics[name] for name in metrics}
        start = end
    return RiskReport(pd.concat([keys.reset_index(drop=True), risk], axis=1), *partition_metrics(values))


def score_risk(rows: pd.DataFrame, tail_probability: float, horizon: int) -> dict[str, float | Undefined]:
    """The metrics of the rows of one split and level of a risk table."""
    losses, shortfalls = -rows["actual"].to_numpy(), rows["expected_shortfall"].to_numpy()
    breaches = losses > rows["value_at_risk"].to_numpy()
    metrics: dict[str, float | Undefined] = {
        "breach_rate": breaches.mean(),
        "shortfall_ratio": (
            losses[breaches].sum() / shortfalls[breaches].sum() if breaches.any() else Undefined("there is no breach")
        ),
    }
    if len(rows) < _MIN_PERIOD_COUNT * horizon:
        reason = f"a backtest at horizon {horizon} needs {_MIN_PERIOD_COUNT * horizon} origins; got {len(rows)}"
        return metrics | dict.fromkeys((*RISK_TESTS, "traffic_light"), Undefined(reason))
    tests = (
        run_kupiec_test(breaches, tail_probability, horizon),
        run_christoffersen_test(breaches, horizon),
        run_acerbi_szekely_test(breaches * losses / shortfalls, tail_probability, horizon),
    )
    p_values = {name: test.p_value_or_undefined for name, test in zip(RISK_TESTS, tests, strict=True)}
    return metrics | p_values | {"traffic_light": compute_traffic_light(breaches, tail_probability, horizon)}


def is_risk_metric(name: str) -> bool:
    return bool(_METRIC_NAME.fullmatch(name))


def group_test_metrics[Value](metrics: Mapping[str, Value]) -> dict[float, dict[str, Value]]:
    """Of a run's `metrics`, the risk metrics of the test span: by ascending level, then by their `score_risk` name."""
    grouped: dict[float, dict[str, Value]] = {}
    for name, value in metrics.items():
        if (match := _METRIC_NAME.fullmatch(name)) and match[1] == "test":
            grouped.setdefault(float(f"{match[2].replace('_', '.')}e-2"), {})[match[3]] = value
    return dict(sorted(grouped.items()))


def find_failed_tests(metrics: Mapping[str, float]) -> dict[float, list[str]]:
    """By level, the names of the test span's metrics that fail: a red traffic light, or a significant p-value.

    The significance level is divided among all the tests of all the levels (Bonferroni).
    """
    by_level = group_test_metrics(metrics)
    return {
        level: names
        for level, values in by_level.items()
        if (
            names := [name for name in RISK_TESTS if values.get(name, 1) < get_failure_threshold(len(by_level))]
            + (["traffic_light"] if values.get("traffic_light") == TrafficLight.RED else [])
        )
    }


def get_failure_threshold(level_count: int) -> float:
    return SIGNIFICANCE_LEVEL / (len(RISK_TESTS) * level_count)


def get_risk_verdict(metrics: Mapping[str, float]) -> RiskVerdict:
    """`metrics` are a run's."""
    if find_failed_tests(metrics):
        return "failed"
    return "passed" if any("kupiec_p" in values for values in group_test_metrics(metrics).values()) else "untested"
