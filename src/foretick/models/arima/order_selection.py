"""Selects p and q at a fixed d. Likelihoods at different d are not comparable, because they are of different data."""

import itertools
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from foretick.data.bars import Floats
from foretick.models.arima.estimation import ArimaEstimate, ArimaEstimator
from foretick.models.arima.orders import ArimaOrder
from foretick.models.identification import compute_acf, compute_pacf, compute_white_noise_band

SelectionMethod = Literal["acf", "aic", "bic", "aic_stepwise", "bic_stepwise", "cv"]

_FOLD_COUNT = 5
_STEPWISE_STARTS = ((0, 0), (1, 0), (0, 1), (2, 2))


def select_order(
    estimator: ArimaEstimator, method: SelectionMethod, p_values: Sequence[int], q_values: Sequence[int]
) -> ArimaEstimate:
    """Fit the order that `method` selects from ascending `p_values` and `q_values`. Ties go to the smaller order."""
    if method == "acf":
        return estimator.fit_order(*_select_by_correlogram(estimator.series, p_values, q_values))
    training_size = len(estimator.y) // 2 if method == "cv" else len(estimator.y)
    orders = [
        order
        for order in sorted(itertools.product(p_values, q_values), key=sum)
        if estimator.count_required_bars(*order) <= training_size
    ]
    if len(orders) <= 1:
        return estimator.fit_order(p_values[0], q_values[0])
    if method == "cv":
        return estimator.fit_order(*_select_by_cross_validation(estimator, orders, training_size))
    estimates: dict[tuple[int, int], ArimaEstimate] = {}
    starts = [(p if p in p_values else p_values[0], q if q in q_values else q_values[0]) for p, q in _STEPWISE_STARTS]
    candidates = starts if method.endswith("_stepwise") else orders
    # Fit the candidates, then the neighbours of the best order, until all of those have been fitted.
    while candidates := [order for order in orders if order in candidates and order not in estimates]:
        estimates |= {order: estimator.fit_order(*order) for order in candidates}
        p, q = min(estimates, key=lambda order: estimates[order].aic if "aic" in method else estimates[order].bic)
        candidates = list(itertools.product((p - 1, p, p + 1), (q - 1, q, q + 1)))
    return estimates[p, q]


def suggest_orders(
    y: Floats, d: int, max_order: int = 4, mean: bool = True, drift: bool = False
) -> dict[SelectionMethod, ArimaOrder]:
    """The order that each selection method selects for `y` at this `d`."""
    estimator, lags = ArimaEstimator(y, d, mean, drift), range(max_order + 1)
    return {method: select_order(estimator, method, lags, lags).order for method in get_args(SelectionMethod)}


def _select_by_correlogram(series: Floats, p_values: Sequence[int], q_values: Sequence[int]) -> tuple[int, int]:
    """Box and Jenkins: p is the last lag before the PACF enters the white-noise band, and q the same for the ACF.

    A correlogram that stays outside the band beyond the maximum order tails off, which the other polynomial explains,
    so its order is 0. If both tail off, the order is (1, 1).
    """
    band = compute_white_noise_band(len(series))
    correlograms = compute_pacf(series, p_values[-1] + 1), compute_acf(series, q_values[-1] + 1)
    p, q = (next((lag for lag, value in enumerate(values) if abs(value) < band), None) for values in correlograms)
    if p is None and q is None:
        p = q = 1
    return min(max(p or 0, p_values[0]), p_values[-1]), min(max(q or 0, q_values[0]), q_values[-1])


def _select_by_cross_validation(
    estimator: ArimaEstimator, orders: list[tuple[int, int]], start: int
) -> tuple[int, int]:
    """The order with the least squared one-step error from row `start` on, each fold fitted on the rows before it."""
    y, squared_errors = estimator.y, dict.fromkeys(orders, 0.0)
    estimates: dict[tuple[int, int], ArimaEstimate] = {}
    for rows in np.array_split(np.arange(start, len(y)), min(_FOLD_COUNT, len(y) - start)):
        fold_estimator = estimator.truncate_series(rows[0])
        for order in orders:
            estimates[order] = fold_estimator.fit_order(*order, estimates.get(order))
            adjusted = estimates[order].subtract_regression(y, estimator.exog)
            errors = adjusted[rows] - estimates[order].forecast_series(adjusted, rows - 1, 1)[:, 0]
            squared_errors[order] += float(np.sum(errors**2))
    return min(orders, key=lambda order: squared_errors[order])
