"""Metrics and alarm tests for live forecasts.

Each test runs on the latest 60, 120 and 250 origins, so that a long accurate history cannot mask a recent failure. The
tests are also repeated after every bar, so a 5% significance level would raise a false alarm in most years.
`ALARM_SIGNIFICANCE` is calibrated by simulation, for a false alarm probability below 5% in 252 bars.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from foretick.data.bars import Bars, Floats
from foretick.evaluation.metrics import VALUE_COLUMNS, ForecastArrays
from foretick.evaluation.objectives import Objective
from foretick.evaluation.scoring import partition_metrics
from foretick.evaluation.significance import estimate_long_run_variance

MIN_SCORED_ORIGINS = 60
WINDOW_SIZES = (MIN_SCORED_ORIGINS, 120, 250)
ALARM_SIGNIFICANCE = 0.001
LOSS_TOLERANCE = 0.02
"""The loss may exceed the baseline's by 2% of its MSE, or by 0.02 in QLIKE. Estimation error alone costs about that."""
MISS_TOLERANCE = 1.2
"""Quantiles that are estimated from a few hundred errors are noisy, so 90% intervals may miss 12% of the actuals."""
_UNCHANGED_TOLERANCE = 1e-5


@dataclass(frozen=True)
class AlarmTest:
    """A test's smallest one-sided p-value over the window sizes, and the number of `origins` in that window."""

    p_value: float
    origin_count: int

    def is_alarm(self, champion_count: int = 1) -> bool:
        return self.p_value < compute_alarm_significance(champion_count)


def compute_alarm_significance(champion_count: int) -> float:
    """The level at which `champion_count` champions together raise about as many false alarms as one does alone.

    This is Bonferroni's bound on the yearly false-alarm rates, which holds for correlated symbols too. In simulation,
    a champion's rate is proportional to the square root of the level, so the count is squared.
    """
    return ALARM_SIGNIFICANCE / champion_count**2


def fill_ledger_actuals(ledger: pd.DataFrame, bars: Bars, fit_factor: float | None = None) -> pd.DataFrame:
    """Return `ledger` with each `actual` that `bars` contains, on the price scale of the forecast's origin date.

    Step k is the k-th bar after the origin, even if an unscheduled market closure has changed its date. `fit_factor`
    is the factor by which the prices have been restated since before the first of those forecasts, if it is known.
    """
    origin_dates = ledger["origin"].to_numpy(dtype="datetime64[s]")
    origin_rows = np.searchsorted(bars.dates, origin_dates)
    target_rows = origin_rows + ledger["step"].to_numpy(dtype=np.int64)
    observed = np.flatnonzero(np.isin(origin_dates, bars.dates) & (target_rows < len(bars)))
    values = bars.y[target_rows[observed]]
    if bars.kind == "level" and len(observed):
        # The baseline is the level at the origin before any later dividend or split adjustment.
        ratios = (bars.y[origin_rows[observed]] - bars.floor) / (ledger["baseline"].to_numpy()[observed] - bars.floor)
        _, first_rows, origin_indices = np.unique(origin_rows[observed], return_index=True, return_inverse=True)
        factors = _remove_corrections(ratios[first_rows], fit_factor)[origin_indices]
        values = (values - bars.floor) / factors + bars.floor
    actuals, dates = ledger["actual"].to_numpy(copy=True), ledger["date"].to_numpy(copy=True)
    actuals[observed], dates[observed] = values, bars.dates[target_rows[observed]]
    return ledger.assign(actual=actuals, date=dates)


def _remove_corrections(ratios: Floats, fit_factor: float | None) -> Floats:
    """Each origin's adjustment factor, from the `ratios` of its current close to its close at the time of the forecast.

    A dividend or split restates every earlier close, whereas a correction changes one. So nothing was adjusted if the
    fit's closes are unchanged, and otherwise the median of three consecutive ratios ignores a correction.
    """
    if fit_factor is not None and abs(fit_factor - 1) < _UNCHANGED_TOLERANCE:
        return np.ones_like(ratios)
    padded = np.concatenate([[fit_factor or ratios[0]], ratios, [1.0]])
    return np.asarray(np.median([padded[:-2], ratios, padded[2:]], axis=0))


def select_scorable_rows(ledger: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """The origins that have an actual at every step. Levels are divided by the origin's, which cancels any split."""
    rows = ledger[ledger["actual"].notna().groupby(ledger["origin"]).transform("all")]
    if bars.kind != "level":
        return rows
    return rows.assign(**{name: (rows[name] - bars.floor) / (rows["baseline"] - bars.floor) for name in VALUE_COLUMNS})


def compute_live_metrics(scored: pd.DataFrame, objective: Objective, level: float) -> dict[str, float]:
    """The objective's `monitored` metrics, without the undefined ones."""
    data = ForecastArrays.from_table(scored, level)
    return partition_metrics({metric.name: metric.compute(data) for metric in objective.metrics if metric.monitored})[0]


def run_alarm_tests(scored: pd.DataFrame, objective: Objective, level: float) -> tuple[AlarmTest, AlarmTest]:
    """The loss test and the coverage test, on the result of `select_scorable_rows`."""
    data = ForecastArrays.from_table(scored, level)
    misses = np.where(np.isnan(data.lower), np.nan, (data.actual < data.lower) | (data.actual > data.upper))
    return (
        run_loss_alarm_test(data.actual, data.forecast, data.baseline, objective),
        run_coverage_alarm_test(misses, level),
    )


def run_loss_alarm_test(actual: Floats, forecast: Floats, baseline: Floats, objective: Objective) -> AlarmTest:
    """A Diebold-Mariano test that the loss exceeds the baseline's by more than `LOSS_TOLERANCE`.

    The arrays have shape (origins, steps). A test that is repeated daily alarms on the days when it underestimates its
    variance. So the variance is the largest of several estimates, and the t distribution has one degree of freedom for
    every `horizon` origins.
    """
    horizon, results = actual.shape[1], [AlarmTest(1.0, len(actual))]

    def compute_excess_losses(outcome: Floats) -> Floats:
        losses, baseline_losses = (
            objective.compute_losses(outcome, values).mean(axis=1) for values in (forecast, baseline)
        )
        return objective.compute_excess_losses(losses, baseline_losses, LOSS_TOLERANCE)

    excess_losses = compute_excess_losses(actual)
    # The excess loss for an unchanged price is determined at the origin, so it is excluded from the variance.
    unchanged_outcome, _ = objective.get_location_and_scale(baseline, volatility=np.ones_like(baseline))
    innovations = excess_losses - compute_excess_losses(unchanged_outcome)
    for size in list_window_sizes(len(actual)):
        variance = max(
            estimate_long_run_variance(innovations[-size:], 0),
            estimate_long_run_variance(innovations[-size:], horizon - 1),
            estimate_long_run_variance(innovations[-size:], 2 * horizon, bartlett=True),
            float(objective.compute_null_variance(forecast[-size:], baseline[-size:]).mean()),
        )
        if variance > 0 and size >= 2 * horizon:
            statistic = excess_losses[-size:].mean() * np.sqrt((size - horizon) / variance)
            results.append(AlarmTest(float(scipy.special.stdtr(size / horizon - 1, -statistic)), size))
    return min(results, key=lambda result: result.p_value)


def run_coverage_alarm_test(misses: Floats, level: float) -> AlarmTest:
    """A binomial test that the intervals miss too often.

    `misses` has shape (origins, steps), and is NaN where there was no interval. The misses at step 1 are tested as
    independent trials. Those at all steps overlap, so they count as one trial for every `horizon` origins.
    """
    max_miss_rate, results = min(MISS_TOLERANCE * (1 - level), 1), [AlarmTest(1.0, len(misses))]
    for size in list_window_sizes(len(misses)):
        for window in (misses[-size:, :1], misses[-size:]):
            trial_count, miss_count = np.array([np.isfinite(window).sum(), np.nansum(window)]) / window.shape[1] ** 2
            if miss_count:
                p_value = scipy.special.betainc(miss_count, trial_count - miss_count + 1, max_miss_rate)
                results.append(AlarmTest(float(p_value), size))
    return min(results, key=lambda result: result.p_value)


def list_window_sizes(origin_count: int) -> list[int]:
    return sorted({min(size, origin_count) for size in WINDOW_SIZES})
