"""Solves an SVR problem on a working set of rows, which grows until the solution is optimal for all rows.

A row inside the epsilon tube has the dual weight 0, and a row outside it has the weight C or -C. Given an estimate of
the residuals, only the rows near the tube's boundary therefore need the solver. Portnoy and Koenker (1997) solve
quantile regression in the same way.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foretick.data.bars import Floats, Ints

TOLERANCE = 1e-3
"""The largest violation of the KKT conditions, in the units of the targets. It is scikit-learn's default."""
_EXTRA_ROW_COUNT = 128
"""The rows that join the working set in addition to those on the boundary at first, and to the violated ones later."""


@dataclass(frozen=True)
class Solution:
    """`weights` has the dual weight of each row that was solved for."""

    weights: Floats
    intercept: float
    is_converged: bool


def solve_on_working_set(
    solve_rows: Callable[[Ints, Floats], Solution],
    multiply_kernel: Callable[[Floats], Floats],
    targets: Floats,
    estimated_residuals: Floats,
    penalty: float,
    epsilon: float,
) -> tuple[Solution, Floats]:
    """The solution for all rows, and its residuals. A NaN among `estimated_residuals` puts its row in the working set.

    `solve_rows(indices, targets)` fits those rows alone, `multiply_kernel(weights)` is the kernel matrix of all rows
    times `weights`, and `penalty` is C.
    """
    margins = np.nan_to_num(np.abs(estimated_residuals) - epsilon)
    signs = np.where(margins > 0, np.sign(estimated_residuals), 0).astype(int)
    nearest_first = np.argsort(np.abs(margins), kind="stable")
    size = np.count_nonzero(np.abs(margins) <= TOLERANCE) + _EXTRA_ROW_COUNT
    is_working = np.zeros(len(targets), bool)
    fixed_weights, fixed_predictions = np.zeros(len(targets)), np.zeros(len(targets))
    while True:
        is_working[nearest_first[:size]] = True
        # Beyond half of the rows, one solution for all of them takes less time than several for most.
        is_working |= is_working.mean() > 0.5
        signs[is_working] = 0
        # The solver's weights sum to 0, as all weights must, so the fixed ones must cancel.
        if excess := int(signs.sum()):
            released = nearest_first[signs[nearest_first] == np.sign(excess)][: abs(excess)]
            is_working[released], signs[released] = True, 0
        if signs.any():
            fixed_predictions += multiply_kernel(penalty * signs - fixed_weights)
        else:
            fixed_predictions[:] = 0  # an update would leave its rounding errors
        fixed_weights, indices = penalty * signs, np.flatnonzero(is_working)
        solution = solve_rows(indices, (targets - fixed_predictions)[indices])
        weights = np.zeros(len(targets))
        weights[indices] = solution.weights
        residuals = targets - fixed_predictions - multiply_kernel(weights) - solution.intercept
        weights += fixed_weights
        violations = _compute_violations(weights, residuals, penalty, epsilon)
        # The fixed rows need be no more accurate than those of a solver at its iteration limit. NaN is a violation.
        is_violated = ~is_working & ~(violations <= max(TOLERANCE, violations[indices].max()))
        if not is_violated.any():
            return Solution(weights, solution.intercept, solution.is_converged), residuals
        # Many violations mean that the working set was too small to fit at all, and do not show which rows it lacks.
        if (violated_count := np.count_nonzero(is_violated)) < len(indices):
            worst_first = np.argsort(np.where(is_working, np.inf, -violations), kind="stable")
            is_working[worst_first[: violated_count + _EXTRA_ROW_COUNT]] = True
        else:
            size *= 2


def _compute_violations(weights: Floats, residuals: Floats, penalty: float, epsilon: float) -> Floats:
    """How far each residual is outside the interval that the KKT conditions give for its weight. Negative inside it."""
    upper = np.where(weights >= penalty, np.inf, np.where(weights >= 0, epsilon, -epsilon))
    lower = np.where(weights <= -penalty, -np.inf, np.where(weights <= 0, -epsilon, epsilon))
    return np.maximum(residuals - upper, lower - residuals)
