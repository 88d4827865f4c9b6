"""Hansen, Lunde and Nason's (2011) model confidence set (MCS).

The p-values are those of `arch.bootstrap.MCS`, which scans every resample of every run at each elimination.
"""

import numpy as np

from foretick.data.bars import Floats, Ints
from foretick.evaluation.bootstrap import MAX_RANGE_STATISTIC_RUNS, resample_means

_MIN_VARIANCE_RATIO = 1e-6
"""A variance below this fraction of the terms from which it is computed has lost too many digits."""


def compute_mcs_p_values(losses: Floats, horizon: int) -> Floats:
    """The p-value of each column of `losses` (origins, runs). A column is in the set if it is at least MCS_SIZE."""
    # The statistics divide by the standard deviation of a difference, which is zero for duplicate columns.
    unique, inverse = _deduplicate_columns(losses)
    if unique.shape[1] == 1:
        return np.ones(len(inverse))
    scaled = unique / unique.std()
    means = scaled.mean(axis=0)
    eliminate_runs = _eliminate_by_range if len(means) <= MAX_RANGE_STATISTIC_RUNS else _eliminate_by_max
    with np.errstate(divide="ignore", invalid="ignore"):  # for losses that differ by a constant
        order, step_p_values = eliminate_runs(means, resample_means(scaled - means, horizon))
    p_values = np.ones(len(means))
    p_values[order] = np.maximum.accumulate(step_p_values)
    return p_values[inverse]


def _eliminate_by_range(means: Floats, errors: Floats) -> tuple[list[int], list[float]]:
    """All runs but one in the order of their elimination, and the p-value of each step.

    `errors` has shape (resamples, runs), and holds the resampled mean losses minus `means`.
    """
    run_errors = np.ascontiguousarray(errors.T)
    squares = np.array([np.vecdot(differences := run_errors - row, differences) for row in run_errors])
    deviations = np.sqrt(squares / len(errors) + np.eye(len(means)))
    t_values, remaining = (means[:, None] - means) / deviations, list(range(len(means)))
    order, statistics = [], []
    while len(remaining) > 1:
        worst_t_values = np.fmax.reduce(t_values[np.ix_(remaining, remaining)], axis=1)
        statistics.append(worst_t_values.max())
        order.append(remaining.pop(worst_t_values.argmax()))
    # In reverse order, each step adds only the pairs of one run.
    null_statistics, p_values = np.zeros(len(errors)), []
    for run, statistic in zip(reversed(order), reversed(statistics), strict=True):
        null_t_values = np.abs(run_errors[run] - run_errors[remaining]) / deviations[run, remaining, None]
        null_statistics = np.fmax(null_statistics, np.fmax.reduce(null_t_values))
        p_values.append(float(np.mean(statistic < null_statistics)))
        remaining.append(run)
    return order, p_values[::-1]


def _eliminate_by_max(means: Floats, errors: Floats) -> tuple[list[int], list[float]]:
    """The same with the max statistic, which compares each run with the mean of the remaining runs."""
    order, p_values = list[int](), list[float]()
    while len(runs := np.delete(np.arange(len(means)), order)) > 1:
        indices, new_p_values = _eliminate_while_precise(means[runs], errors[:, runs])
        order += runs[indices].tolist()
        p_values += new_p_values
    return order, p_values


def _eliminate_while_precise(means: Floats, errors: Floats) -> tuple[list[int], list[float]]:
    """Eliminate runs while the variances, which are updated at each step, are precise.

    One elimination changes a resample's statistic little. A resample is scanned again only if the observed statistic
    lies between a lower bound, from the run that had its maximum, and an upper bound that grows with each change.
    """
    resample_count, run_count = errors.shape
    errors = np.ascontiguousarray(errors - errors.mean(axis=1, keepdims=True))
    covariances, error_sums = errors.T @ errors / resample_count, errors.sum(axis=1)
    covariance_sums, initial_variances = covariances.sum(axis=1), covariances.diagonal().copy()
    runs: Ints = np.arange(run_count)
    resamples, top_runs = np.arange(resample_count), np.zeros(resample_count, dtype=np.int64)
    upper_bounds, centers, deviations = np.full(resample_count, np.inf), np.zeros(resample_count), np.ones(run_count)
    order, p_values = list[int](), list[float]()
    while len(runs) > 1:
        previous_centers, centers = centers, error_sums / len(runs)
        center_variance = centers @ centers / resample_count
        variances = initial_variances[runs] - 2 * covariance_sums[runs] / len(runs) + center_variance
        if order and (variances < _MIN_VARIANCE_RATIO * initial_variances[runs]).any():
            break
        new_deviations = np.sqrt(variances, out=np.full(len(runs), np.finfo(float).eps), where=variances > 0)
        upper_bounds *= np.max(deviations[runs] / new_deviations)
        upper_bounds += np.maximum(previous_centers - centers, 0) / new_deviations.min()
        deviations[runs] = new_deviations
        t_values = (means[runs] - means[runs].mean()) / new_deviations
        statistic = t_values[worst := t_values.argmax()]

        lower_bounds = (errors[resamples, top_runs] - centers) / deviations[top_runs]
        undecided = np.flatnonzero((lower_bounds <= statistic) & (statistic < upper_bounds))
        null_t_values = (errors[undecided] - centers[undecided, None]) / deviations
        top_runs[undecided] = null_t_values.argmax(axis=1)
        lower_bounds[undecided] = upper_bounds[undecided] = null_t_values.max(axis=1)
        p_values.append(np.count_nonzero(statistic < lower_bounds) / resample_count)

        order.append(run := int(runs[worst]))
        error_sums -= errors[:, run]
        covariance_sums -= covariances[run]
        runs, deviations[run] = np.delete(runs, worst), np.inf  # its t-values become 0, which no maximum is below
    return order, p_values


def _deduplicate_columns(losses: Floats) -> tuple[Floats, list[int]]:
    """The columns that differ by more than rounding error, and the index among them of each column of `losses`."""
    means, is_unique = losses.mean(axis=0), np.zeros(losses.shape[1], dtype=bool)
    originals = []
    for column, tolerance in enumerate(1e-12 * np.abs(losses).max(axis=0)):
        candidates = np.flatnonzero(is_unique & (np.abs(means - means[column]) <= 2 * tolerance))
        matches = (other for other in candidates if np.abs(losses[:, other] - losses[:, column]).max() <= tolerance)
        originals.append(next(matches, column))
        is_unique[originals[-1]] = True
    return losses[:, is_unique], (np.cumsum(is_unique) - 1)[originals].tolist()
