"""The reference distribution of a standardised return, and the sample size that overlapping returns amount to."""

import math
from dataclasses import dataclass

import scipy

REFERENCE_DEGREES_OF_FREEDOM = 4.0


@dataclass(frozen=True)
class Tail:
    """The VaR and ES of a loss, and the variance of the losses beyond the VaR."""

    value_at_risk: float
    expected_shortfall: float
    variance: float


def compute_student_tail(tail_probability: float, degrees_of_freedom: float) -> Tail:
    """In closed form, for an unscaled Student-t distribution with more than 2 `degrees_of_freedom`."""
    nu = degrees_of_freedom
    quantile = -float(scipy.special.stdtrit(nu, tail_probability))
    density = math.exp(-(nu + 1) / 2 * math.log1p(quantile**2 / nu) - scipy.special.betaln(nu / 2, 0.5)) / math.sqrt(nu)
    mean = density * (nu + quantile**2) / ((nu - 1) * tail_probability)
    return Tail(quantile, mean, (nu + (nu - 1) * quantile * mean) / (nu - 2) - mean**2)


def compute_overlap_factor(horizon: int) -> float:
    """The number of consecutive origins that are as informative about a tail as one independent origin.

    Their returns share bars, so breaches come in runs, and the variance of a breach count is larger by about this
    factor. docs/risk.md has the sizes of the tests that use it.
    """
    return (2 * horizon + 1) / 3
