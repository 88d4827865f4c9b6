"""GARCH, GJR and EGARCH volatility around a constant mean."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import signal, special

from foretick.data.bars import Bars, Floats, Ints
from foretick.errors import FitError
from foretick.models.base import Findings, Forecaster, State, validate_argument
from foretick.models.coefficients import make_coefficient_table
from foretick.models.ewma import RISKMETRICS_DECAY, compute_decay_length, compute_ewma_volatility
from foretick.models.filter_start import forecast_from_fit_start
from foretick.models.garch.estimation import (
    BACKCAST,
    ESTIMATE_SCHEMA,
    GarchEstimate,
    GarchVariant,
    ShockDistribution,
    compute_covariance,
    compute_variance,
    estimate_parameters,
    make_variance_process,
)

_VARIANCE_BOUND_FACTOR = 25
_MIN_BARS_PER_PARAMETER = 2
_MAX_MEMORY = 2000


@dataclass(kw_only=True)
class Garch(Forecaster):
    """`p` counts lagged shocks and `q` lagged variances, as in `arch`. After a fit, `order` is the (p, q) in use."""

    p: int | Literal["auto"] = 1
    q: int | Literal["auto"] = 1
    max_order: int = 3
    variant: GarchVariant = "garch"
    distribution: ShockDistribution = "normal"

    kinds = frozenset({"volatility"})

    def __post_init__(self) -> None:
        validate_argument(self, "p", self.p == "auto" or self.p >= 1, "1 or more, or auto")
        validate_argument(self, "q", self.q == "auto" or self.q >= 0, "0 or more, or auto")
        validate_argument(self, "max_order", self.max_order >= 1, "1 or more")
        # One estimate per candidate order, by ascending AIC. Parameters are for the returns divided by `_scale`, and
        # log-likelihoods for the unscaled returns.
        self._estimates: list[GarchEstimate] = []

    @property
    def argument_limits(self) -> dict[str, int]:
        return {"p": 60, "q": 60, "max_order": 20}

    @property
    def order(self) -> tuple[int, int]:
        return self._estimates[0].p, self._estimates[0].q

    @property
    def memory(self) -> int:
        if not self._estimates:
            return _MAX_MEMORY
        *_, beta = self._split_parameters()
        # The variance bounds depend on an EWMA, so the memory is at least as long as an EWMA's.
        decay = np.max(np.abs(np.roots([1, *-beta])), initial=RISKMETRICS_DECAY)
        return min(max(self.order) + compute_decay_length(min(decay, 0.9999)), _MAX_MEMORY)

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"arch", "scipy"})

    def idle_settings(self) -> dict[str, str]:
        return {} if "auto" in (self.p, self.q) else {"max_order": f"p={self.p} and q={self.q}"}

    def fit(self, past: Bars) -> None:
        p_values = range(1, self.max_order + 1) if self.p == "auto" else [self.p]
        q_values = range(self.max_order + 1) if self.q == "auto" else [self.q]
        largest_process = make_variance_process(self.variant, max(p_values), max(q_values))
        parameter_count = 1 + largest_process.num_params + (1 if self.distribution == "t" else 0)
        if len(past) < (min_bars := _MIN_BARS_PER_PARAMETER * parameter_count):
            raise FitError(
                f"garch needs {min_bars} bars for p={max(p_values)} and q={max(q_values)}, and has {len(past)}. "
                "Lower p, q or max_order, or use more bars."
            )
        if np.ptp(past.y) == 0:
            raise FitError("The returns are all equal, so garch has no volatility to fit. Check the close column.")
        scale = float(np.std(past.y))
        previous = {(estimate.p, estimate.q): estimate.parameters for estimate in self._estimates}
        estimates = []
        for p, q in itertools.product(p_values, q_values):
            process = make_variance_process(self.variant, p, q)
            estimate = estimate_parameters(past.y / scale, process, self.distribution, previous.get((p, q)))
            estimates.append(replace(estimate, log_likelihood=estimate.log_likelihood - len(past) * math.log(scale)))
        self._scale, self._estimates = scale, sorted(estimates, key=lambda estimate: estimate.aic)
        self._start = past.dates[:1].copy()
        self._shocks = self._standardise_returns(past) if self.variant == "egarch" else np.empty(0)

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        variance = forecast_from_fit_start(self._forecast_variance, bars, origins, horizon, self._start[0], self.warmup)
        return self._scale * np.sqrt(variance)

    def state(self) -> State:
        estimates = [ESTIMATE_SCHEMA.dump_record(estimate) for estimate in self._estimates]
        return {"scale": self._scale, "estimates": estimates, "shocks": self._shocks, "start": self._start}

    def restore(self, state: State) -> None:
        self._estimates = [ESTIMATE_SCHEMA.load_record(stored) for stored in state["estimates"]]
        self._scale, self._shocks, self._start = state["scale"], state["shocks"], state["start"]

    def describe(self, past: Bars) -> Findings:
        best = self._estimates[0]
        _, alpha, gamma, beta = self._split_parameters()
        persistence = beta.sum() + (0 if self.variant == "egarch" else alpha.sum() + gamma.sum() / 2)
        tables = {"coefficients": self._make_coefficient_table(past)}
        if "auto" in (self.p, self.q):
            tables["orders"] = pd.DataFrame(
                [{"p": estimate.p, "q": estimate.q, "aic": estimate.aic} for estimate in self._estimates]
            )
        return Findings(
            choices={"order": str(self.order), "converged": "yes" if best.converged else "no"},
            figures={"log_likelihood": best.log_likelihood, "aic": best.aic, "persistence": float(persistence)},
            tables=tables,
            residuals={"standardised": self._standardise_returns(past)},
        )

    def _split_parameters(self) -> tuple[float, Floats, Floats, Floats]:
        """Omega, alpha, gamma (zeros for plain GARCH) and beta, for returns of unit variance."""
        p, q = self.order
        o = 0 if self.variant == "garch" else p
        (_, omega), alpha, gamma, beta, _ = np.split(self._estimates[0].parameters, np.cumsum([2, p, o, q]))
        return omega, alpha, gamma if o else np.zeros(p), beta

    def _filter_variance(self, returns: Floats) -> tuple[Floats, Floats]:
        """The scaled residuals and their conditional variances, each with one extra element for the next bar."""
        parameters, process = self._estimates[0].parameters, make_variance_process(self.variant, *self.order)
        residuals = np.append(returns / self._scale - parameters[0], 0.0)
        return residuals, compute_variance(process, parameters, residuals, _compute_variance_bounds(residuals))

    def _standardise_returns(self, past: Bars) -> Floats:
        residuals, variance = self._filter_variance(past.y)
        return residuals[:-1] / np.sqrt(variance[:-1])

    def _forecast_variance(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        """The expected scaled variance at each step: the observed lags' terms, passed through the recursion."""
        residuals, variance = self._filter_variance(bars.y[: origins[-1] + 1])
        if horizon == 1:
            return variance[origins + 1, None]
        omega, alpha, gamma, beta = self._split_parameters()
        # Each term is its coefficients by lag, its series, and the value of that series before the first bar.
        if self.variant == "egarch":
            shocks = residuals / np.sqrt(variance)
            terms = [
                (alpha, _compute_size_term(shocks), 0.0),
                (gamma, shocks, 0.0),
                (beta, np.log(variance), math.log(BACKCAST)),
            ]
            lag_polynomial = np.append(1.0, -beta)
        else:
            terms = [
                (alpha, residuals**2, BACKCAST),
                (gamma, np.minimum(residuals, 0) ** 2, BACKCAST / 2),
                (beta, variance, BACKCAST),
            ]
            lag_polynomial = np.append(1.0, np.zeros(max(self.order)))
            lag_polynomial[1 : len(alpha) + 1] -= alpha + gamma / 2
            lag_polynomial[1 : len(beta) + 1] -= beta
        observed_terms = np.full((len(origins), horizon), omega)
        for coefficients, series, presample in terms:
            for lag, coefficient in enumerate(coefficients, 1):
                rows = origins[:, None] + np.arange(1, min(lag, horizon) + 1) - lag
                observed_terms[:, :lag] += coefficient * np.where(rows < 0, presample, series[np.maximum(rows, 0)])
        expected: Floats = signal.lfilter([1.0], lag_polynomial, observed_terms)
        lower, upper = _compute_variance_bounds(residuals)[origins + 1].T[:, :, None]
        if self.variant == "egarch":
            correction = self._compute_convexity_correction(alpha, gamma, lag_polynomial, horizon)
            expected = np.exp(np.minimum(expected + correction, np.log(upper)))
        expected = np.clip(expected, lower, upper)
        expected[:, 0] = variance[origins + 1]
        return expected

    def _compute_convexity_correction(
        self, alpha: Floats, gamma: Floats, lag_polynomial: Floats, horizon: int
    ) -> Floats:
        """The contribution of future shocks to the log of EGARCH's expected variance, at each step.

        The shocks are independent, so each adds log E exp(its effect). That expectation is the mean over the training
        window's shocks, because under Student-t it is infinite.
        """
        impulse, size_terms = np.eye(1, horizon)[0], _compute_size_term(self._shocks)
        size_responses, sign_responses = (
            signal.lfilter(np.append(0.0, coefficients), lag_polynomial, impulse) for coefficients in (alpha, gamma)
        )
        return np.cumsum(
            [
                special.logsumexp(size * size_terms + sign * self._shocks) - math.log(len(size_terms))
                for size, sign in zip(size_responses, sign_responses, strict=True)
            ]
        )

    def _make_coefficient_table(self, past: Bars) -> pd.DataFrame:
        """In the units of the returns, with Bollerslev-Wooldridge standard errors, which are NaN where undefined."""
        parameters, process = self._estimates[0].parameters, make_variance_process(self.variant, *self.order)
        names = pd.Index(["mu", *process.parameter_names(), "nu"][: len(parameters)])
        # The parameters of the unscaled returns are `jacobian @ parameters + shift`.
        jacobian, shift = np.eye(len(names)), np.zeros(len(names))
        jacobian[0, 0] = self._scale
        if self.variant == "egarch":
            shift[1] = 2 * math.log(self._scale)
            jacobian[1, names.str.startswith("beta")] = -shift[1]
        else:
            jacobian[1, 1] = self._scale**2
        with warnings.catch_warnings(action="ignore"):
            covariance = compute_covariance(past.y / self._scale, process, self.distribution, parameters)
        return make_coefficient_table(names, jacobian @ parameters + shift, np.diag(jacobian @ covariance @ jacobian.T))


def _compute_variance_bounds(residuals: Floats) -> Floats:
    """Lower and upper bounds of each bar's variance, far outside the training variance and the EWMA of earlier bars.

    They stop a diverging EGARCH filter. The bounds of `arch` would look ahead, since they use the whole sample.
    """
    ewma = compute_ewma_volatility(np.append(math.sqrt(BACKCAST), residuals[:-1])) ** 2
    return np.column_stack(
        [np.clip(ewma, 0.01, 1) / _VARIANCE_BOUND_FACTOR, np.maximum(ewma, 1) * _VARIANCE_BOUND_FACTOR]
    )


def _compute_size_term(shocks: Floats) -> Floats:
    """EGARCH's |z| - E|z|. `arch` takes E|z| from the normal distribution, whatever the shock distribution is."""
    return np.abs(shocks) - math.sqrt(2 / math.pi)
