"""The state recursion of exponential smoothing, compiled by Numba. Its equations are those of statsmodels' ETSModel."""

from foretick.data.bars import Floats
from foretick.models.jit import compile_entry_point

NONE, ADD, MUL = range(3)
COMPONENT_CODES = {"none": NONE, "add": ADD, "mul": MUL}


@compile_entry_point
def run_ets_filter(y: Floats, point: Floats, trend_code: int, damped: bool, season_code: int, out: Floats) -> None:
    """Fill the four rows of `out`, each of length `len(y)` plus the period. `point` is that of an `EtsEstimate`.

    Column t has the prediction of `y[t]`, the level and the trend after `y[t]`, and the seasonal state for `y[t]`.
    """
    alpha, beta_ratio, gamma_ratio, phi = point[0], point[1], point[2], point[3] if damped else 1.0
    level, trend, period = point[4], point[5], len(point) - 6
    for t in range(period):
        out[3, t] = point[6 + t]
    for t in range(len(y)):
        season, previous_level, expected_level = out[3, t], level, level
        if trend_code == ADD:
            trend *= phi
            expected_level += trend
        elif trend_code == MUL:
            trend **= phi
            expected_level *= trend
        if season_code == MUL:
            out[0, t], level = expected_level * season, alpha * y[t] / season + (1 - alpha) * expected_level
            out[3, t + period] = gamma_ratio * y[t] / level + (1 - gamma_ratio) * season
        elif season_code == ADD:
            out[0, t], level = expected_level + season, alpha * (y[t] - season) + (1 - alpha) * expected_level
            out[3, t + period] = gamma_ratio * (y[t] - level) + (1 - gamma_ratio) * season
        else:
            out[0, t], level = expected_level, alpha * y[t] + (1 - alpha) * expected_level
        if trend_code != NONE:
            change = level / previous_level if trend_code == MUL else level - previous_level
            trend = beta_ratio * change + (1 - beta_ratio) * trend
        out[1, t], out[2, t] = level, trend
