"""Scoring one split of a ranking run: its metrics, their autocorrelation-robust errors, and the verdict."""

import math

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.evaluation.objectives import RANK
from foretick.evaluation.scoring import Scores, partition_metrics
from foretick.evaluation.significance import (
    HypothesisTest,
    Undefined,
    convert_to_one_sided,
    estimate_long_run_variance,
    run_diebold_mariano_test,
)

_LEAK_RANK_IC = 0.2
_TOO_FEW_ORIGINS = Undefined("there are too few origins for a standard error")


def score_ranking(daily: pd.DataFrame, horizon: int) -> Scores:
    """`daily` is one split of `compute_daily_scores`.

    `drift_test` tests that the Rank IC is positive. `better` needs it, since in a span where momentum fails even random
    scores beat momentum.
    """
    values = compute_rank_metrics(daily, horizon)
    baseline_test = compare_rank_ics(daily["rank_ic"].to_numpy(), daily["baseline_rank_ic"].to_numpy(), horizon)
    skill_test = run_skill_test(daily, horizon)
    values |= {"rank_ic_p": skill_test.p_value_or_undefined, "dm_p": baseline_test.p_value_or_undefined}
    return Scores(*partition_metrics(values), [], baseline_test, skill_test)


def compute_rank_metrics(daily: pd.DataFrame, horizon: int) -> dict[str, float | Undefined]:
    """Each of the model's own metrics is followed by its standard error, as `NAME_se`."""
    values: dict[str, float | Undefined] = {}
    for metric in RANK.metrics:
        values[metric.name] = value = metric.compute(daily)
        if metric.direction and not isinstance(value, Undefined):
            values[f"{metric.name}_se"] = estimate_standard_error(_compute_influence(daily, metric.name), horizon)
    return values


def run_skill_test(daily: pd.DataFrame, horizon: int) -> HypothesisTest:
    """The one-sided test that the mean Rank IC is positive."""
    return convert_to_one_sided(compare_rank_ics(daily["rank_ic"].to_numpy(), np.zeros(len(daily)), horizon))


def compare_rank_ics(first: Floats, second: Floats, horizon: int) -> HypothesisTest:
    """The two-sided Diebold-Mariano test of two series of Rank ICs. A negative statistic favours `first`."""
    return run_diebold_mariano_test(-first, -second, count_lags(len(first), horizon) + 1, conservative=True)


def count_lags(origin_count: int, horizon: int) -> int:
    """The overlap of the labels, or Newey and West's (1994) rule if that gives more."""
    return max(horizon - 1, int(4 * (origin_count / 100) ** (2 / 9)))


def estimate_standard_error(values: Floats, horizon: int) -> float | Undefined:
    """Of the mean of one value per origin, with the variance of the conservative Diebold-Mariano test."""
    if len(values) <= (lag_count := count_lags(len(values), horizon)) + 1:
        return _TOO_FEW_ORIGINS
    variance = max(estimate_long_run_variance(values, lag_count, bartlett) for bartlett in (False, True))
    return math.sqrt(max(variance, 0) / len(values))


def make_rank_leak_warning(rank_ic: float, interval: str) -> str | None:
    """A warning if a Rank IC on daily or intraday bars is implausibly high, else None."""
    if rank_ic < _LEAK_RANK_IC or interval not in ("daily", "intraday"):
        return None
    return (
        f"Probable leak: a Rank IC of {rank_ic:.2f} is implausible for real prices. The audit cannot detect look-ahead "
        "in the data itself, so check the prices, the features and data.members."
    )


def _compute_influence(daily: pd.DataFrame, metric_name: str) -> Floats:
    """A series whose mean has the sampling variance of the metric. For a ratio it follows from the delta method."""
    if metric_name in daily:
        return np.asarray(daily[metric_name])
    values = daily[metric_name.removesuffix("ir")].to_numpy()
    standardized = (values - values.mean()) / values.std()
    return np.asarray(standardized - values.mean() / values.std() * standardized**2 / 2)
