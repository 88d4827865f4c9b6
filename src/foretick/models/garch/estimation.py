"""Maximum likelihood for the GARCH family, on returns that are scaled to unit variance.

The recursions, densities, bounds and starting values are those of `arch`. Its `fit` is not used, because it searches
for starting values even when they are supplied, and differentiates its linear constraints numerically.

SLSQP stops further from the maximum than a replay tolerates. A stored run therefore replays only while the loss and its
forward differences keep their exact floating-point values.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from arch.univariate import EGARCH, GARCH, ConstantMean, Normal, StudentsT, recursions
from scipy.optimize import minimize

from foretick.data.bars import Floats
from foretick.models.base import Immutable
from foretick.record_schema import RecordSchema

GarchVariant = Literal["garch", "gjr", "egarch"]
ShockDistribution = Literal["normal", "t"]

BACKCAST = 1.0
"""The variance before the first bar is the training window's, as in the Fiorentini-Calzolari-Panattoni benchmark."""
_DENSITIES: dict[ShockDistribution, type[Normal | StudentsT]] = {"normal": Normal, "t": StudentsT}
_DIFFERENCE_STEP = 2.0**-26
"""The default step of SciPy's SLSQP."""


@dataclass(frozen=True, eq=False)
class GarchEstimate(Immutable):
    """`parameters` are mu, omega, the alphas, gammas and betas, and for Student-t the degrees of freedom."""

    p: int
    q: int
    parameters: Floats
    log_likelihood: float
    converged: bool

    @property
    def aic(self) -> float:
        return float(2 * len(self.parameters) - 2 * self.log_likelihood)


ESTIMATE_SCHEMA = RecordSchema(GarchEstimate, "p", "q", "parameters", "log_likelihood", "converged")


def make_variance_process(variant: GarchVariant, p: int, q: int) -> GARCH | EGARCH:
    """The variance equation. GJR and EGARCH have an asymmetric term for each of the `p` lagged shocks."""
    return (EGARCH if variant == "egarch" else GARCH)(p, 0 if variant == "garch" else p, q)


def compute_variance(process: GARCH | EGARCH, parameters: Floats, residuals: Floats, bounds: Floats) -> Floats:
    """The conditional variance of each of `residuals`. `parameters` are those of a `GarchEstimate`."""
    parameters, variance = parameters[1 : 1 + process.num_params], np.empty(len(residuals))
    if isinstance(process, EGARCH):
        process.compute_variance(parameters, residuals, variance, math.log(BACKCAST), bounds)
    else:  # `process.compute_variance` takes longer to validate its arguments than to run this recursion
        orders = process.p, process.o, process.q
        recursions.garch_recursion(
            parameters, residuals**2, residuals, variance, *orders, len(variance), BACKCAST, bounds
        )
    return variance


def estimate_parameters(
    returns: Floats, process: GARCH | EGARCH, distribution: ShockDistribution, previous: Floats | None
) -> GarchEstimate:
    """Start from the `previous` parameters; if that fails, from those of `arch`; and then from a constant variance."""
    # Without an ARCH effect the betas are not identified, and the optimiser would stay on that boundary.
    if previous is not None and np.abs(previous[2 : 2 + process.p + process.o]).sum() > 1e-3:
        warm_estimate = _maximise_likelihood(returns, process, distribution, previous)
        if _is_valid_maximum(warm_estimate, len(returns)):
            return warm_estimate
    degrees_of_freedom = [8.0] if distribution == "t" else []
    start = np.array([returns.mean(), *process.starting_values(returns - returns.mean()), *degrees_of_freedom])
    cold_estimate = _maximise_likelihood(returns, process, distribution, start)
    if _is_valid_maximum(cold_estimate, len(returns)):
        return cold_estimate
    start[1 : 1 + process.num_params] = 0
    start[1] = 1 if isinstance(process, GARCH) else 0  # omega is a log variance in EGARCH
    fallback_estimate = _maximise_likelihood(returns, process, distribution, start)
    return max(fallback_estimate, cold_estimate, key=lambda estimate: estimate.log_likelihood)


def compute_covariance(
    returns: Floats, process: GARCH | EGARCH, distribution: ShockDistribution, parameters: Floats
) -> Floats:
    """The Bollerslev-Wooldridge robust covariance of `parameters`, or NaN where the likelihood is flat."""
    model = ConstantMean(returns, volatility=process, distribution=_DENSITIES[distribution](), rescale=False)
    # `fit` is the only way to set an EGARCH model's backcast.
    model.fit(disp="off", backcast=BACKCAST, show_warning=False, options={"maxiter": 1})
    try:
        return model.compute_param_cov(parameters)
    except np.linalg.LinAlgError:
        return np.full((len(parameters), len(parameters)), np.nan)


def _is_valid_maximum(estimate: GarchEstimate, bar_count: int) -> bool:
    """A constant variance is a special case of the model, so a lower likelihood than that case's is not a maximum."""
    return estimate.converged and estimate.log_likelihood > -bar_count * (math.log(2 * math.pi) + 1) / 2 - 1


def _maximise_likelihood(
    returns: Floats, process: GARCH | EGARCH, distribution: ShockDistribution, start: Floats
) -> GarchEstimate:
    density, centred = _DENSITIES[distribution](), returns - returns.mean()
    variance_bounds = process.variance_bounds(centred)

    @functools.lru_cache(maxsize=1)  # the gradient at a point follows its loss
    def compute_loss(*values: float) -> float:
        parameters, residuals = np.array(values), returns - values[0]
        variance = compute_variance(process, parameters, residuals, variance_bounds)
        return -float(density.loglikelihood(parameters[1 + process.num_params :], residuals, variance)) / len(returns)

    bounds = [(returns.min(), returns.max()), *process.bounds(centred), *density.bounds(centred)]
    if isinstance(process, EGARCH):
        # With a negative alpha a large shock lowers the variance, which enlarges the next shock: the filter diverges.
        bounds[2] = (0.0, math.inf)
    constraint_matrix, minimums = process.constraints()
    jacobian = np.zeros((len(minimums), len(start)))
    jacobian[:, 1 : 1 + process.num_params] = constraint_matrix
    constraint = {"type": "ineq", "fun": lambda parameters: jacobian @ parameters - minimums, "jac": lambda _: jacobian}
    with np.errstate(all="ignore"):
        result = minimize(
            lambda parameters: compute_loss(*parameters.tolist()),
            start,
            method="SLSQP",
            jac=lambda parameters: _compute_forward_differences(compute_loss, parameters.tolist(), bounds),
            bounds=bounds,
            constraints=constraint,
            tol=1e-10,
        )
    log_likelihood = float(np.nan_to_num(-result.fun * len(returns), nan=-np.inf))
    return GarchEstimate(process.p, process.q, result.x, log_likelihood, bool(result.success))


def _compute_forward_differences(
    compute_loss: Callable[..., float], point: list[float], bounds: Sequence[tuple[float, float]]
) -> Floats:
    """The gradient that SLSQP computes without a `jac`, which takes it several times as long as the losses."""
    loss, gradient = compute_loss(*point), np.empty(len(point))
    for index, (value, (_, upper)) in enumerate(zip(point, bounds, strict=True)):
        step = _DIFFERENCE_STEP * (abs(value) if value + _DIFFERENCE_STEP == value else 1)
        shifted = value + step if value + step <= upper else value - step
        gradient[index] = (compute_loss(*point[:index], shifted, *point[index + 1 :]) - loss) / (shifted - value)
    return gradient
