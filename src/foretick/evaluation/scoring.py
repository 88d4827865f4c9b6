"""Scoring one split of a forecast table: all the objective's metrics, and the verdict against the baseline."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from foretick.data.bars import Records
from foretick.evaluation.constant_drift import compare_with_drift
from foretick.evaluation.metrics import ForecastArrays
from foretick.evaluation.objectives import Objective
from foretick.evaluation.significance import (
    FIXED_ORIGIN,
    OVERLAP_METRIC,
    HypothesisTest,
    Undefined,
    Verdict,
    get_verdict,
    run_diebold_mariano_test,
)

SPLIT_PREFIXES = {"validation": "val", "test": "test"}
_LEAK_RELATIVE_RMSE = 0.9


@dataclass(frozen=True)
class Scores:
    """`metrics` are all finite. An undefined metric is in `omitted` instead, with the reason.

    `step_losses` holds the objective's `loss_metric` at each step of the horizon. `drift_test` is None for volatility
    and for a fixed origin.
    """

    metrics: dict[str, float]
    omitted: dict[str, str]
    step_losses: list[float]
    baseline_test: HypothesisTest
    drift_test: HypothesisTest | None = None

    @property
    def verdict(self) -> Verdict:
        return get_verdict(self.baseline_test, self.drift_test, self.metrics.get(OVERLAP_METRIC))


def score_forecasts(
    table: pd.DataFrame | Records, objective: Objective, level: float = 0.9, fixed_origin: bool = False
) -> Scores:
    """Score the rows of one split, which are sorted by origin and step. `level` is the nominal coverage."""
    data = ForecastArrays.from_table(table, level, fixed_origin)
    losses, baseline_test, drift_test = objective.compute_losses(data.actual, data.forecast), FIXED_ORIGIN, None
    if not fixed_origin:
        baseline_losses, horizon = objective.compute_losses(data.actual, data.baseline).mean(axis=1), losses.shape[1]
        baseline_test = run_diebold_mariano_test(losses.mean(axis=1), baseline_losses, horizon, conservative=True)
        drift_test = compare_with_drift(data.actual, data.forecast, data.baseline, objective)
    values = {metric.name: metric.compute(data) for metric in objective.metrics}
    values["dm_p"] = baseline_test.p_value_or_undefined
    if drift_test:
        values["drift_p"] = drift_test.p_value_or_undefined
    step_losses = objective.convert_to_metric(losses.mean(axis=0)).tolist()
    return Scores(*partition_metrics(values), step_losses, baseline_test, drift_test)


def partition_metrics(values: Mapping[str, float | Undefined]) -> tuple[dict[str, float], dict[str, str]]:
    """The defined metrics, and the reason for each undefined one."""
    metrics = {name: float(value) for name, value in values.items() if not isinstance(value, Undefined)}
    return metrics, {name: value.reason for name, value in values.items() if isinstance(value, Undefined)}


def flatten_split_scores(scores: Mapping[str, Scores]) -> tuple[dict[str, float], dict[str, str]]:
    """The `metrics` and `omitted` of several splits, under the names that runs log: `val_rmse`, `test_rmse`."""
    splits = [(SPLIT_PREFIXES[split], split_scores) for split, split_scores in scores.items()]
    metrics = {f"{prefix}_{name}": value for prefix, split in splits for name, value in split.metrics.items()}
    return metrics, {f"{prefix}_{name}": reason for prefix, split in splits for name, reason in split.omitted.items()}


def make_leak_warning(relative_rmse: float, interval: str, fixed: bool) -> str | None:
    """A warning if a rolling backtest on daily or intraday bars is implausibly accurate, else None."""
    if relative_rmse >= _LEAK_RELATIVE_RMSE or fixed or interval not in ("daily", "intraday"):
        return None
    return (
        f"Probable leak: the error is {1 - relative_rmse:.0%} below the naive forecast's, which is implausible for "
        "real prices. The audit cannot detect look-ahead in the data itself, so check the prices and the features."
    )
