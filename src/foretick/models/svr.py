"""Epsilon support vector regression, fitted by scikit-learn and stored as its support vectors."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from foretick.data.bars import Bars, Floats, Ints
from foretick.models.base import Findings, State, validate_argument
from foretick.models.features import FeatureScaler, PredictFunction, flatten_windows
from foretick.models.learner import RecursiveLearner
from foretick.models.svr_working_set import TOLERANCE, Solution, solve_on_working_set

_MAX_PRECOMPUTED_ROWS = 4000
"""Up to this many rows the kernel matrix is precomputed (128 MB), which is faster than libsvm's kernel evaluation."""
_MAX_ITERATIONS_PER_ROW = 25
_KERNEL_BATCH_ENTRIES = 100_000
"""A batch of the kernel matrix fits in a core's cache."""
_UNUSED_ARGUMENTS_BY_KERNEL = {
    "linear": ["gamma", "degree", "coef0"],
    "rbf": ["degree", "coef0"],
    "sigmoid": ["degree"],
    "poly": [],
}


@dataclass(kw_only=True)
class Svr(RecursiveLearner):
    """The arguments are those of scikit-learn's `SVR`, but `epsilon` is in standard deviations of a one-bar change.

    With `working_set`, the solver receives only the rows that it needs for the same optimum.
    """

    window: int | None = 2000
    kernel: Literal["rbf", "linear", "poly", "sigmoid"] = "rbf"
    C: float = 0.1
    epsilon: float = 0.5
    gamma: float | Literal["scale"] = "scale"
    degree: int = 3
    coef0: float = 0.0
    working_set: bool = False

    stores_last_date = True
    events: ClassVar[Mapping[str, str]] = {
        **RecursiveLearner.events,
        "origins_from_unconverged_fits": "The solver stopped at its iteration limit. Lower C.",
        "origins_from_constant_fits": "Every error was within epsilon, so the forecast is a constant. Lower epsilon.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_argument(self, "C", self.C > 0, "above 0")
        validate_argument(self, "epsilon", self.epsilon >= 0, "0 or more")
        validate_argument(self, "gamma", self.gamma == "scale" or self.gamma > 0, "scale, or above 0")
        validate_argument(self, "degree", 1 <= self.degree <= 10, "from 1 to 10")

    def make_warm_start(self, past: Bars, scaler: FeatureScaler) -> State:
        """The previous fit's residuals, followed by NaN for each new bar."""
        if "residuals" not in self.fitted_state or not (new_bar_count := self.count_new_bars(past)):
            return {}
        return {"residuals": np.pad(self.fitted_state["residuals"], (0, new_bar_count), constant_values=np.nan)}

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        rows = flatten_windows(windows)
        gamma = 1 / (rows.shape[1] * float(rows.var()) or 1) if self.gamma == "scale" else self.gamma
        epsilon = self.epsilon * self.compute_change_scale(windows, targets)
        max_iterations = _MAX_ITERATIONS_PER_ROW * max(len(rows), 1000)
        warm_start: State = {}
        if self.working_set:
            solution, residuals = solve_on_working_set(
                lambda indices, targets: self._solve(rows[indices], targets, gamma, epsilon, max_iterations),
                lambda weights: self._multiply_kernel(rows, weights, gamma),
                targets,
                self._estimate_residuals(windows, targets),
                self.C,
                epsilon,
            )
            warm_start = {"residuals": residuals.astype(np.float32)}
        else:
            solution = self._solve(rows, targets, gamma, epsilon, max_iterations)
        support = np.flatnonzero(solution.weights)
        return warm_start | {
            "vectors": rows[support],
            "weights": solution.weights[support],
            "intercept": solution.intercept,
            "gamma": gamma,
            "converged": solution.is_converged,
        }

    def make_predict_function(self) -> PredictFunction:
        vectors, weights, intercept, gamma = (
            self.fitted_state[key] for key in ("vectors", "weights", "intercept", "gamma")
        )
        return lambda windows: self._compute_kernel(flatten_windows(windows), vectors, gamma) @ weights + intercept

    def tally(self, bars: Bars, origins: Ints, horizon: int) -> dict[str, int]:
        flags = {
            "origins_from_unconverged_fits": not self.fitted_state["converged"],
            "origins_from_constant_fits": len(self.fitted_state["weights"]) == 0,
        }
        return super().tally(bars, origins, horizon) | {event: len(origins) for event, flag in flags.items() if flag}

    def idle_settings(self) -> Mapping[str, str]:
        return dict.fromkeys(_UNUSED_ARGUMENTS_BY_KERNEL[self.kernel], f"kernel={self.kernel}")

    def describe(self, past: Bars) -> Findings:
        findings = super().describe(past)
        findings.figures["support_vectors"] = len(self.fitted_state["weights"])
        return findings

    def _estimate_residuals(self, windows: Floats, targets: Floats) -> Floats:
        """Those of the previous fit if they cover `targets`, and otherwise those of the baseline."""
        previous: Floats = self.fitted_state.get("residuals", np.empty(0))
        if len(previous) >= len(targets):
            return previous[-len(targets) :]
        changes = targets - windows[:, -1, 0] if self.inputs == "levels" else targets
        return changes - np.median(changes)

    def _solve(self, rows: Floats, targets: Floats, gamma: float, epsilon: float, max_iterations: int) -> Solution:
        from sklearn import config_context, exceptions, svm

        is_precomputed = len(rows) <= _MAX_PRECOMPUTED_ROWS
        regressor = svm.SVR(
            kernel="precomputed" if is_precomputed else self.kernel,
            C=self.C,
            epsilon=epsilon,
            gamma=gamma,
            degree=self.degree,
            coef0=self.coef0,
            tol=TOLERANCE,
            max_iter=max_iterations,
        )
        # `tally` reports a fit that did not converge. The inputs are clipped, so the matrix is known to be finite.
        with (
            warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning),
            config_context(assume_finite=True, skip_parameter_validation=True),
        ):
            regressor.fit(self._compute_kernel(rows, rows, gamma) if is_precomputed else rows, targets)
        weights = np.zeros(len(rows))
        weights[regressor.support_] = regressor.dual_coef_[0]
        return Solution(weights, float(regressor.intercept_[0]), not regressor.fit_status_)

    @np.errstate(over="ignore", invalid="ignore")  # the solver rejects a kernel that overflows
    def _multiply_kernel(self, rows: Floats, weights: Floats, gamma: float) -> Floats:
        """The kernel matrix of `rows` times `weights`. Like libsvm's, its entries have single precision."""
        if self.kernel == "linear":
            return rows @ (weights @ rows)
        support = np.flatnonzero(weights)
        left, right = (factor.astype(np.float32) for factor in self._factorize_kernel(rows, rows[support], gamma))
        weights = weights[support].astype(np.float32)
        batches = np.array_split(left, 1 + len(rows) * len(support) // _KERNEL_BATCH_ENTRIES)
        right = right.T.copy()
        return np.concatenate([self._activate_kernel(batch @ right) @ weights for batch in batches], dtype=np.float64)

    def _compute_kernel(self, left: Floats, right: Floats, gamma: float) -> Floats:
        """One matrix product and one pass over it, which is several times faster than `sklearn.metrics.pairwise`."""
        if self.kernel == "linear":
            return left @ right.T.copy()
        left, right = self._factorize_kernel(left, right, gamma)
        matrix: Floats = left @ right.T
        for batch in np.array_split(matrix, 1 + matrix.size // _KERNEL_BATCH_ENTRIES):  # a power makes copies
            batch[:] = self._activate_kernel(batch)
        return matrix

    def _factorize_kernel(self, left: Floats, right: Floats, gamma: float) -> tuple[Floats, Floats]:
        """Two matrices for which `_activate_kernel(first @ second.T)` is the nonlinear kernel's matrix."""
        if self.kernel == "rbf":
            # With these extra columns the product of a left and a right row is minus their squared distance.
            left = np.column_stack([2 * left, -np.sum(left**2, axis=1), -np.ones(len(left))])
            right = np.column_stack([right, np.ones(len(right)), np.sum(right**2, axis=1)])
        return gamma * left, right

    def _activate_kernel(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Overwrites `matrix`, and keeps its precision."""
        if self.kernel == "rbf":
            return np.exp(matrix, out=matrix)
        matrix += self.coef0
        if self.kernel == "sigmoid":
            return np.tanh(matrix, out=matrix)
        return reduce(np.multiply, [matrix] * self.degree)  # np.power takes thirty times as long
