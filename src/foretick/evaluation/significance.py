"""Hypothesis tests of forecast accuracy: Diebold-Mariano, Clark-West, Pesaran-Timmermann and Holm's correction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy

from foretick.data.bars import Floats
from foretick.models.identification import SIGNIFICANCE_LEVEL

Verdict = Literal["better", "no_better", "worse", "untested"]
OVERLAP_METRIC = "pretraining_overlap"
"""The fraction of a split that a pretrained model's training data can include. Other models lack this metric."""


@dataclass(frozen=True)
class Undefined:
    """The value of a metric that cannot be computed."""

    reason: str


@dataclass(frozen=True)
class HypothesisTest:
    """A test's result. `note` explains a missing statistic or p-value, or a deviation from the standard method."""

    statistic: float | None
    p_value: float | None
    note: str | None = None

    @property
    def p_value_or_undefined(self) -> float | Undefined:
        return Undefined(str(self.note)) if self.p_value is None else self.p_value


FIXED_ORIGIN = HypothesisTest(None, None, "a fixed origin is a single draw")
NO_DIRECTION = HypothesisTest(None, None, "no forecast calls a direction")


def estimate_long_run_variance(series: Floats, lags: int, bartlett: bool = False) -> float:
    """The sum of the autocovariances from -lags to lags, with equal weights or with the Bartlett kernel's."""
    centered, size = series - series.mean(), len(series)
    if lags == 0:
        return float(centered @ centered) / size
    covariances = np.correlate(np.append(centered, np.zeros(min(lags, size - 1))), centered) / size
    weights = 1 - np.arange(len(covariances)) / (lags + 1) if bartlett else 1
    return float(2 * np.sum(weights * covariances) - covariances[0])


def run_diebold_mariano_test(
    first: Floats, second: Floats, horizon: int = 1, conservative: bool = False
) -> HypothesisTest:
    """Two-sided test of equal mean loss, from one loss per origin. A negative statistic favours `first`.

    The variance has horizon - 1 lags. The correction and the t distribution are those of Harvey, Leybourne and
    Newbold (1997). On 252 bars at horizon 20 that test rejects 10 to 15% of true nulls at the 5% level, so verdicts use
    the `conservative` form, which is the same at horizon 1. Its variance is at least the Bartlett estimate, and its
    degrees of freedom are those of a variance summed over 2 horizon - 1 autocovariances: (n - 1) / (2 horizon - 1).
    """
    difference, size = first - second, len(first)
    if size <= horizon:
        return HypothesisTest(None, None, f"{size} origins are too few to test at horizon {horizon}")
    if np.max(np.abs(difference)) <= 1e-12 * np.max(np.abs(second)):
        return HypothesisTest(0.0, 1.0, "the two forecasts have the same losses")
    variance, note = estimate_long_run_variance(difference, horizon - 1), None
    zero_tolerance = 1e-20 * float(np.mean(difference**2))
    if conservative:
        variance = max(variance, estimate_long_run_variance(difference, horizon - 1, bartlett=True))
    elif variance <= zero_tolerance:
        variance = estimate_long_run_variance(difference, horizon - 1, bartlett=True)
        note = f"the variance over {horizon - 1} lags was not positive, so those lags got Bartlett weights"
    if variance <= zero_tolerance:
        return HypothesisTest(
            None, None, "the losses differ by a constant, so the difference has no variance to test against"
        )
    correction = (size + 1 - 2 * horizon + horizon * (horizon - 1) / size) / size
    statistic = float(difference.mean() * np.sqrt(correction * size / variance))
    degrees_of_freedom = (size - 1) / (2 * horizon - 1) if conservative else size - 1
    return HypothesisTest(statistic, float(2 * scipy.special.stdtr(degrees_of_freedom, -abs(statistic))), note)


def convert_to_one_sided(result: HypothesisTest) -> HypothesisTest:
    """A two-sided Diebold-Mariano test as a test of the alternative that the first forecast has the lower loss."""
    if result.statistic is None or result.p_value is None:
        return result
    return replace(result, p_value=result.p_value / 2 if result.statistic < 0 else 1 - result.p_value / 2)


def run_clark_west_test(actual: Floats, forecast: Floats, baseline: Floats) -> HypothesisTest:
    """Clark and West's (2007) one-sided test that a model which nests the baseline has predictive power.

    It subtracts the parameter estimation noise from the model's loss, so a model can pass it and still be less accurate
    than the baseline. The arrays have shape (origins, steps). A positive statistic favours the model.
    """
    adjusted_losses = ((actual - forecast) ** 2 - (forecast - baseline) ** 2).mean(axis=1)
    baseline_losses = ((actual - baseline) ** 2).mean(axis=1)
    result = run_diebold_mariano_test(baseline_losses, adjusted_losses, actual.shape[1], conservative=True)
    if result.note or result.statistic is None or result.p_value is None:
        return HypothesisTest(None, None, result.note)
    return HypothesisTest(result.statistic, result.p_value / 2 if result.statistic > 0 else 1 - result.p_value / 2)


def run_pesaran_timmermann_test(forecast_changes: Floats, actual_changes: Floats) -> HypothesisTest:
    """Pesaran and Timmermann's (1992) one-sided test of directional accuracy. Pairs with a zero are excluded."""
    is_nonzero = forecast_changes * actual_changes != 0
    forecast_up, actual_up = forecast_changes[is_nonzero] > 0, actual_changes[is_nonzero] > 0
    if not (size := len(forecast_up)):
        return NO_DIRECTION
    forecast_rate, actual_rate = float(forecast_up.mean()), float(actual_up.mean())
    if forecast_rate in (0, 1) or actual_rate in (0, 1):
        subject = "forecast" if forecast_rate in (0, 1) else "move"
        return HypothesisTest(None, None, f"every {subject} is in the same direction")
    null_accuracy = forecast_rate * actual_rate + (1 - forecast_rate) * (1 - actual_rate)
    # The paper's V(P) - V(P*), simplified.
    variance = 4 * forecast_rate * (1 - forecast_rate) * actual_rate * (1 - actual_rate) * (size - 1) / size**2
    statistic = float((np.mean(forecast_up == actual_up) - null_accuracy) / np.sqrt(variance))
    return HypothesisTest(statistic, float(scipy.special.ndtr(-statistic)))


def apply_holm_correction(results: Sequence[HypothesisTest]) -> list[HypothesisTest]:
    """Adjust the p-values by Holm's (1979) method. A result without a p-value is unchanged and is not counted."""
    ranked = sorted((result.p_value, index) for index, result in enumerate(results) if result.p_value is not None)
    adjusted, running_max = list(results), 0.0
    for rank, (p_value, index) in enumerate(ranked):
        running_max = min(1.0, max(running_max, (len(ranked) - rank) * p_value))
        adjusted[index] = replace(results[index], p_value=running_max)
    return adjusted


def get_verdict(
    result: HypothesisTest, drift_test: HypothesisTest | None = None, pretraining_overlap: float | None = None
) -> Verdict:
    """Interpret a Diebold-Mariano test of a model against the baseline.

    If `drift_test` is given, from `compare_with_drift`, `better` requires it to be significant too. `worse` does not.
    A `pretraining_overlap` above zero rules out `better`.
    """
    if result.p_value is None or result.statistic is None:
        return "untested"
    if result.p_value >= SIGNIFICANCE_LEVEL:
        return "no_better"
    if result.statistic >= 0:
        return "worse"
    is_beyond_drift = drift_test is None or (drift_test.p_value is not None and drift_test.p_value < SIGNIFICANCE_LEVEL)
    return "better" if is_beyond_drift and not pretraining_overlap else "no_better"
