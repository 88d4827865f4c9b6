"""Choosing among candidates on the validation span: the one-standard-error rule, and the test of a whole search.

Both use batch means of the losses, so a candidate has a fixed size whatever the span and the horizon.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints, Records
from foretick.evaluation.bootstrap import can_resample, compute_bootstrap_variances, resample_means
from foretick.evaluation.metrics import VALUE_COLUMNS, ForecastArrays, Metric
from foretick.evaluation.objectives import Objective
from foretick.evaluation.significance import FIXED_ORIGIN, HypothesisTest, Undefined, estimate_long_run_variance

SelectionRule = Literal["one_se", "best"]

_MAX_BATCH_COUNT = 126
"""Stored trials have this many batch means, so a change makes stored studies incomparable with new trials."""
_SPA_RESAMPLE_COUNT = 500
CLEAR_MARGIN = 2.5
"""In standard errors. Luck gives the best of eight independent candidates such a lead with a probability of 5%."""


@dataclass(frozen=True)
class Selection:
    """Indices of candidates. `best` has the lowest loss, and `tied` are within one standard error of it."""

    selected: int
    best: int
    tied: tuple[int, ...]


def select_forecasts(
    tables: Sequence[pd.DataFrame | Records], objective: Objective, fixed_origin: bool = False, horizon: int = 1
) -> Selection:
    """The one-standard-error rule for forecast tables with the same validation rows. The anchor is the baseline.

    `horizon` is needed only for a ranking run's daily scores, which have one step whatever their horizon.
    """
    losses = np.array([compute_excess_losses(table, objective) for table in tables])
    origin_count = len(tables[0]) // (step_count := int(np.asarray(tables[0]["step"])[-1]))
    lag_count = None if fixed_origin else count_overlapping_batches(origin_count, max(step_count, horizon))
    return select_candidate(losses, lag_count)


def select_candidate(
    losses: Floats, lag_count: int | None, anchor: Floats | float = 0.0, scores: Floats | None = None
) -> Selection:
    """Of the candidates within one standard error of the best, select the one nearest to the anchor.

    `losses` has shape (candidates, periods), and `anchor` holds the anchor's losses. Its default suits losses from
    which the baseline's are subtracted. The distance is the mean squared difference of the losses. The standard error
    is that of the paired difference from the best, with `lag_count` autocovariances. If `lag_count` is None there is no
    standard error, and the best is selected. `scores` replaces `losses` in all but the distance. The lower index wins
    an exact tie.
    """
    scores = losses if scores is None else scores
    best = int(scores.mean(axis=1).argmin())
    if lag_count is None:
        return Selection(best, best, (best,))
    tied = [index for index, row in enumerate(scores - scores[best]) if row.mean() <= _estimate_error(row, lag_count)]
    distances = np.mean((losses[tied] - anchor) ** 2, axis=1)
    return Selection(tied[int(distances.argmin())], best, tuple(tied))


def is_clearly_better(scores: Floats, reference_scores: Floats, lag_count: int) -> bool:
    """Whether the mean of `scores` is lower by more than `CLEAR_MARGIN` standard errors of the paired difference."""
    differences = reference_scores - scores
    return bool(differences.mean() > CLEAR_MARGIN * _estimate_error(differences, lag_count))


def count_overlapping_batches(origin_count: int, horizon: int) -> int | None:
    """How many later batches share a target bar with one batch. None if there are too few origins for an error."""
    batch_length = origin_count / len(_get_batch_starts(origin_count))
    return math.ceil((horizon - 1) / batch_length) if origin_count > horizon else None


def compute_batch_means(values: Floats) -> Floats:
    """The sums of consecutive batches of origins, divided by the mean batch length so that the mean is unchanged."""
    starts = _get_batch_starts(len(values))
    return np.add.reduceat(values, starts) * (len(starts) / len(values))


def compute_excess_losses(table: pd.DataFrame | Records, objective: Objective) -> Floats:
    """The batch means of the forecast's loss minus the baseline's."""
    losses, baseline_losses = (objective.compute_origin_losses(table, name) for name in ("forecast", "baseline"))
    return compute_batch_means(losses - baseline_losses)


def compute_metric_scores(data: ForecastArrays, metric: Metric) -> Floats:
    """`compute_jackknife_scores` of a forecast metric."""

    def compute_metric(rows: Ints) -> float | Undefined:
        return metric.compute(replace(data, **{name: getattr(data, name)[rows] for name in VALUE_COLUMNS}))

    return compute_jackknife_scores(len(data.actual), compute_metric, metric.direction == "maximize")


def compute_jackknife_scores(origin_count: int, compute: Callable[[Ints], float | Undefined], maximize: bool) -> Floats:
    """One score per batch, whose mean is the metric and whose variance is its jackknife's. Lower is better.

    `compute` gives the metric of the origins with the given indices. These pseudo-values equal the batch means if the
    metric is a mean, and exist for any other metric too.
    """
    origins, starts = np.arange(origin_count), _get_batch_starts(origin_count)
    value = compute(origins)
    assert not isinstance(value, Undefined)
    partial_values = np.full(len(starts), value)
    for index, rows in enumerate(np.split(origins, starts[1:]) if len(starts) > 1 else []):
        if not isinstance(partial_value := compute(np.delete(origins, rows)), Undefined):
            partial_values[index] = partial_value
    scores: Floats = value + (len(starts) - 1) * (partial_values.mean() - partial_values)
    return -scores if maximize else scores


def run_spa_test(excess_losses: Floats, lag_count: int | None, fixed_origin: bool = False) -> HypothesisTest:
    """Hansen's (2005) test of superior predictive ability: whether any row has a negative expected excess loss."""
    batch_count = excess_losses.shape[1]
    if fixed_origin:
        return FIXED_ORIGIN
    if lag_count is None or not can_resample(batch_count, lag_count + 1):
        return HypothesisTest(None, None, "the validation span is too short to resample at this horizon")
    # A constant row has no standard error.
    rows = excess_losses[np.ptp(excess_losses, axis=1) > 0]
    if not (rows.mean(axis=1) < 0).any():
        return HypothesisTest(None, 1.0)  # Hansen's statistic is zero, which needs no bootstrap
    # As in Hansen's paper, the standard errors are those of the sample. If they were estimated in each resample, the
    # mostly zero row of one pruned trial would dominate the distribution of the maximum.
    gains = np.column_stack([-row / _estimate_error(row, lag_count) for row in rows])
    mean_gains, variances = gains.mean(axis=0), compute_bootstrap_variances(gains, lag_count + 1)
    # The consistent p-value does not recentre a row that is clearly worse than the baseline.
    is_recentred = mean_gains >= -np.sqrt(2 * math.log(math.log(batch_count)) * variances)
    null_gains = resample_means(gains, lag_count + 1, _SPA_RESAMPLE_COUNT) - is_recentred * mean_gains
    exceedance_count = int(np.count_nonzero(null_gains.max(axis=1) > mean_gains.max()))
    return HypothesisTest(None, (exceedance_count + 1) / (_SPA_RESAMPLE_COUNT + 1))


def _get_batch_starts(origin_count: int) -> Ints:
    batch_count = min(origin_count, _MAX_BATCH_COUNT)
    return np.arange(batch_count) * origin_count // batch_count


def _estimate_error(differences: Floats, lag_count: int) -> float:
    """The standard error of the mean. The variance is that of the conservative Diebold-Mariano test."""
    variance = max(estimate_long_run_variance(differences, lag_count, bartlett) for bartlett in (False, True))
    return math.sqrt(max(variance, 0) / len(differences))
