"""Backtests of VaR and ES. `breaches` is True at each origin whose return fell below minus the VaR.

Origins are consecutive bars, and each return spans `horizon` bars. At horizon 1 each test is the published one. At a
longer horizon its counts are divided by `compute_overlap_factor`.
"""

from enum import IntEnum

import numpy as np
import scipy
from numpy.typing import NDArray

from foretick.data.bars import Floats
from foretick.evaluation.risk.tails import REFERENCE_DEGREES_OF_FREEDOM, compute_overlap_factor, compute_student_tail
from foretick.evaluation.significance import HypothesisTest

type Breaches = NDArray[np.bool_]

_YELLOW_PROBABILITY, _RED_PROBABILITY = 0.95, 0.9999


class TrafficLight(IntEnum):
    """The values are stored as a metric."""

    GREEN = 0
    YELLOW = 1
    RED = 2


def run_kupiec_test(breaches: Breaches, tail_probability: float, horizon: int = 1) -> HypothesisTest:
    """Kupiec's (1995) likelihood ratio test that the breach rate is `tail_probability`."""
    if not len(breaches):
        return HypothesisTest(None, None, "no forecast has a value-at-risk yet")
    null_log_likelihood = breaches.sum() * np.log(tail_probability) + (~breaches).sum() * np.log1p(-tail_probability)
    statistic = 2 * (_compute_max_log_likelihood(breaches) - null_log_likelihood)
    return _run_likelihood_ratio_test(statistic / compute_overlap_factor(horizon), 1)


def run_christoffersen_test(breaches: Breaches, horizon: int = 1) -> HypothesisTest:
    """Christoffersen's (1998) test that a breach is independent of whether the previous period had one.

    The previous period is that of the origin `horizon` bars earlier, which shares no bar with the current one.
    """
    previous, current = breaches[:-horizon], breaches[horizon:]
    if previous.all() or not previous.any():
        reason = "every bar is a breach" if previous.any() else "no bar follows a breach"
        return HypothesisTest(None, None, f"{reason}, so clustering cannot be tested")
    markov = _compute_max_log_likelihood(current[~previous]) + _compute_max_log_likelihood(current[previous])
    statistic = 2 * (markov - _compute_max_log_likelihood(current))
    return _run_likelihood_ratio_test(statistic / compute_overlap_factor(horizon), 1)


def run_conditional_coverage_test(breaches: Breaches, tail_probability: float) -> HypothesisTest:
    """The joint Kupiec and Christoffersen test. If Christoffersen's statistic is undefined, it counts as zero."""
    kupiec = run_kupiec_test(breaches, tail_probability)
    if kupiec.statistic is None:
        return kupiec
    return _run_likelihood_ratio_test(kupiec.statistic + (run_christoffersen_test(breaches).statistic or 0), 2)


def compute_traffic_light(breaches: Breaches, tail_probability: float, horizon: int = 1) -> TrafficLight:
    """The Basel Committee's (1996) zone, from the binomial probability of at most this many breaches.

    For a 99% VaR on 250 days, 5 to 9 breaches are yellow, and 10 or more are red. No breach is always green.
    """
    count, factor = int(breaches.sum()), compute_overlap_factor(horizon)
    probability = scipy.special.betaincc((count + 1) / factor, (len(breaches) - count) / factor, tail_probability)
    if not count or probability < _YELLOW_PROBABILITY:
        return TrafficLight.GREEN
    return TrafficLight.YELLOW if probability < _RED_PROBABILITY else TrafficLight.RED


def run_acerbi_szekely_test(
    shortfall_ratios: Floats,
    tail_probability: float,
    horizon: int = 1,
    degrees_of_freedom: float = REFERENCE_DEGREES_OF_FREEDOM,
) -> HypothesisTest:
    """Acerbi and Szekely's (2014) one-sided test Z2, which is negative if the ES understates the risk.

    `shortfall_ratios` is the loss divided by the ES at each breach, and 0 at the other origins. The paper simulates
    the p-value. Here it is computed for a binomial number of breaches, whose ratios are gamma distributed with the mean
    and variance of a Student-t tail. That gives the paper's thresholds without random numbers.
    """
    mean_ratio = float(shortfall_ratios.mean())
    size = max(1, round(len(shortfall_ratios) / compute_overlap_factor(horizon)))
    tail = compute_student_tail(tail_probability, degrees_of_freedom)
    shape = tail.expected_shortfall**2 / tail.variance
    count_probabilities = np.diff(scipy.special.bdtr(np.arange(size + 1), size, tail_probability))
    exceedance_probabilities = scipy.special.gammaincc(shape * np.arange(1, size + 1), shape * size * mean_ratio)
    p_value = float(count_probabilities @ exceedance_probabilities) if mean_ratio > 0 else 1.0
    return HypothesisTest(1 - mean_ratio / tail_probability, p_value)


def _compute_max_log_likelihood(breaches: Breaches) -> float:
    """The Bernoulli log-likelihood at the observed rate. The likelihood itself underflows on a long span."""
    counts = np.array([breaches.sum(), (~breaches).sum()])
    return float(scipy.special.xlogy(counts, counts / len(breaches)).sum())


def _run_likelihood_ratio_test(statistic: float, degrees_of_freedom: int) -> HypothesisTest:
    statistic = max(float(statistic), 0.0)
    return HypothesisTest(statistic, float(scipy.special.chdtrc(degrees_of_freedom, statistic)))
