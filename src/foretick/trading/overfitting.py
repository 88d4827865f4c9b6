"""Corrections for selection among many backtests, from Bailey and López de Prado. Sharpe ratios are per period."""

import functools
import itertools
import math

import numpy as np
import scipy

from foretick.data.bars import Floats

BLOCK_COUNT = 16
"""Stored trials have this many blocks, so a change makes them incomparable with new trials."""
_SPLITS_PER_CHUNK = 1000


def compute_probabilistic_sharpe(
    sharpe: float, period_count: int, skewness: float = 0, kurtosis: float = 3, threshold: float = 0
) -> float:
    """The confidence that the true Sharpe ratio exceeds `threshold` (2012). `kurtosis` is 3 for normal returns."""
    variance = max(1 - skewness * sharpe + (kurtosis - 1) / 4 * sharpe**2, np.finfo(float).tiny)
    return float(scipy.special.ndtr((sharpe - threshold) * math.sqrt(period_count - 1) / math.sqrt(variance)))


def compute_expected_max_sharpe(trial_count: int, variance: float) -> float:
    """The expected best of independent Sharpe ratios with a mean of zero and this `variance` (2014)."""
    if trial_count < 2:
        return 0.0
    quantiles = scipy.special.ndtri([1 - 1 / trial_count, 1 - 1 / (trial_count * math.e)])
    return float(math.sqrt(variance) * (quantiles @ [1 - np.euler_gamma, np.euler_gamma]))


def compute_deflated_sharpe(returns: Floats, trial_count: int) -> float:
    """The confidence that the true Sharpe ratio of `returns` exceeds the best of `trial_count` trials without skill.

    The trials' variance is that of a Sharpe ratio of zero on as many periods. Their observed variance would also
    contain the differences in their costs and in their skill, and would then reject a real signal.
    """
    scores = (returns - returns.mean()) / returns.std()
    sharpe, skewness, kurtosis = returns.mean() / returns.std(ddof=1), np.mean(scores**3), np.mean(scores**4)
    threshold = compute_expected_max_sharpe(trial_count, 1 / (len(returns) - 1))
    return compute_probabilistic_sharpe(float(sharpe), len(returns), float(skewness), float(kurtosis), threshold)


def compute_block_moments(returns: Floats) -> Floats:
    """The mean and the mean square of `returns` in consecutive blocks, with shape (2, BLOCK_COUNT)."""
    return np.array([[block.mean(), np.mean(block**2)] for block in np.array_split(returns, BLOCK_COUNT)]).T


def compute_overfitting_probability(moments: Floats) -> float:
    """The probability of backtest overfitting, by combinatorially symmetric cross-validation (Bailey et al., 2017).

    `moments` stacks each trial's `compute_block_moments`. The result is the share of the ways to halve the blocks in
    which the trial with the best Sharpe ratio in one half is at or below the median in the other.
    """
    splits, trial_count, overfit_count = _list_splits(), len(moments), 0
    for start in range(0, len(splits), _SPLITS_PER_CHUNK):
        in_sample = splits[start : start + _SPLITS_PER_CHUNK]
        best, ratios = _compute_ratios(in_sample, moments).argmax(axis=1), _compute_ratios(1 - in_sample, moments)
        selected = ratios[np.arange(len(ratios)), best, None]
        ranks = ((ratios < selected).sum(axis=1) + (ratios <= selected).sum(axis=1) + 1) / 2
        overfit_count += int(np.count_nonzero(ranks / (trial_count + 1) <= 0.5))
    return overfit_count / len(splits)


def _compute_ratios(splits: Floats, moments: Floats) -> Floats:
    """The mean over the root mean square, which ranks as the Sharpe ratio does. It is 0 for a trial in cash."""
    means, squares = splits @ moments[:, 0].T, splits @ moments[:, 1].T
    return np.asarray(np.divide(means, np.sqrt(squares), out=np.zeros_like(means), where=squares > 0))


@functools.cache
def _list_splits() -> Floats:
    """One row for each way to choose half of the blocks, with 1 for a chosen block."""
    choices = np.array(list(itertools.combinations(range(BLOCK_COUNT), BLOCK_COUNT // 2)))
    splits = np.zeros((len(choices), BLOCK_COUNT))
    np.put_along_axis(splits, choices, 1, axis=1)
    return splits
