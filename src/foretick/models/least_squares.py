"""Nonlinear least squares within bounds, by the Levenberg-Marquardt method.

For a few variables, SciPy's `least_squares` spends several times as long outside the model's functions as in them.
"""

from collections.abc import Callable

import numpy as np

from foretick.data.bars import Floats

type Linearization = tuple[Floats, Callable[[], Floats]]
"""The errors at a point, and a function that computes their Jacobian there, with one row per variable."""

_INITIAL_DAMPING = 1e-4
_MAX_EVALUATIONS = 60


def minimize_squared_errors(
    evaluate: Callable[[Floats], Linearization], start: Floats, bounds: Floats, tolerance: float
) -> tuple[Floats, float] | None:
    """The minimum and its sum of squares, or None if the errors are not finite at `start`.

    `bounds` has a row of lower and a row of upper bounds. It stops once a step lowers the sum by less than the fraction
    `tolerance` of it.
    """
    point, (errors, compute_jacobian) = start, evaluate(start)
    if not np.isfinite(loss := float(errors @ errors)):
        return None
    damping, curvatures, is_new_point = _INITIAL_DAMPING, np.full(len(start), 1e-12), True
    for _ in range(_MAX_EVALUATIONS):
        if is_new_point:
            jacobian = compute_jacobian()
            hessian, gradient = jacobian @ jacobian.T, jacobian @ errors
            if not np.isfinite(hessian).all():
                break
            curvatures = np.maximum(curvatures, hessian.diagonal())
        step = _solve_bounded_step(hessian + np.diag(damping * curvatures), gradient, *(bounds - point))
        expected_gain = -float(step @ (2 * gradient + hessian @ step))
        trial = (point + step).clip(*bounds)
        trial_errors, compute_trial_jacobian = evaluate(trial)
        gain = loss - float(trial_errors @ trial_errors)
        if is_new_point := gain > 0:
            point, errors, compute_jacobian, loss = trial, trial_errors, compute_trial_jacobian, loss - gain
        if expected_gain >= 0 and max(expected_gain, gain) <= tolerance * loss:
            break
        if not gain > max(expected_gain, 0) / 4:  # negated so that NaN raises the damping
            damping = max(10 * damping, _INITIAL_DAMPING)
        elif gain > 3 * expected_gain / 4:
            damping = max(damping / 10, 1e-12)
    return point, float(errors @ errors)


def _solve_bounded_step(hessian: Floats, gradient: Floats, lower: Floats, upper: Floats) -> Floats:
    """The Newton step. A variable that would cross a bound is fixed there, and the others are solved for again."""
    step, is_free = np.zeros(len(gradient)), np.where(gradient > 0, lower < 0, upper > 0)
    while True:
        free_rows = hessian[is_free]
        step[is_free] -= np.linalg.solve(free_rows[:, is_free], gradient[is_free] + free_rows @ step)
        if not (is_outside := (step < lower) | (step > upper)).any():
            return step
        step, is_free = step.clip(lower, upper), is_free & ~is_outside
