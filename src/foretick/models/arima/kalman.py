"""The Kalman filter of an ARMA process with fixed coefficients, which gives exact predictions from a finite history."""

import numpy as np

from foretick.data.bars import Floats
from foretick.models.jit import compile_entry_point


@compile_entry_point
def run_kalman_filter(series: Floats, arma: Floats, covariance: Floats, states: Floats, variances: Floats) -> None:
    """Fill `states` and `variances` in place.

    Row t of `states` is the expected state after t values, whose first entry predicts value t. Element t of `variances`
    is that prediction's error variance divided by the innovation variance.

    `states` must be zeros, with one row more than `series` and one column more than the state. `covariance` must be the
    stationary state covariance, padded with a last row and column of zeros, and is overwritten.
    """
    r = len(covariance) - 1
    ar, ma, gain, first_row = arma[0], arma[1], np.empty(r), np.empty(r + 1)
    variance, is_steady_state = 1.0, False
    for t in range(len(series)):
        if not is_steady_state:
            variance, trace = 1 + max(covariance[0, 0], 0.0), 0.0  # rounding can make the covariance negative
            for i in range(r + 1):
                first_row[i] = covariance[0, i]
            for i in range(r):
                gain[i] = (first_row[i + 1] + ma[i]) / variance
            # Once a value is observed, the AR coefficients add no uncertainty, so they drop out of this update.
            for i in range(r):
                for j in range(r):
                    covariance[i, j] = covariance[i + 1, j + 1] + ma[i] * ma[j] - variance * gain[i] * gain[j]
                trace += covariance[i, i]
            is_steady_state = trace < 1e-14 and variance < 1 + 1e-14
        variances[t] = variance
        error = series[t] - states[t, 0]
        for i in range(r):
            states[t + 1, i] = states[t, i + 1] + ar[i] * series[t] + gain[i] * error


def predict_from_states(states: Floats, ar: Floats, horizon: int) -> Floats:
    """Row i holds the expected next `horizon` values, conditional on row i of the filter's `states`."""
    predictions = np.zeros((len(states), horizon))
    predictions[:, : states.shape[1]] = states[:, :horizon]
    for step in range(1, horizon if len(ar) else 0):
        lags = min(step, len(ar))
        predictions[:, step] += predictions[:, step - lags : step] @ ar[:lags][::-1]
    return predictions
