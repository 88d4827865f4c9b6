"""The exact Gaussian likelihood of a regression with ARMA errors, its gradient and its maximum, compiled by Numba.

docs/models/arima.md derives the formulas and names the matrices. Plain loops compile several times faster than array
expressions. Compiled functions that call each other must stay in this file, because Numba invalidates a cached
function only when the file that defines it changes.
"""

import math

import numpy as np

from foretick.data.bars import Floats
from foretick.models.jit import compile_entry_point, compile_internal, compile_reduction

type PointLayout = tuple[int, int, int, int]
"""p, P, q and s. A point has p AR, P seasonal AR and q MA coordinates, and the rest are seasonal MA."""

_MAX_PARTIAL = 1 - 1e-6
"""The maximum absolute partial autocorrelation, so that every point is a stationary, invertible model."""
_TOLERANCE = 3e-9
_MAX_ITERATIONS = 200
_MAX_STEP_LENGTH = 1.0


@compile_internal
def _make_zeros(row_count: int, column_count: int) -> Floats:
    return np.zeros((row_count, column_count))


@compile_reduction
def _sum_products(x: Floats, y: Floats) -> float:
    """The dot product of `x` and `y`, truncated to the shorter of them."""
    total = 0.0
    for t in range(min(len(x), len(y))):
        total += x[t] * y[t]
    return total


@compile_internal
def _add_scaled(target: Floats, weight: float, x: Floats) -> None:
    """`target += weight * x`, truncated to the shorter of the two arrays."""
    for t in range(min(len(target), len(x))):
        target[t] += weight * x[t]


@compile_internal
def _multiply_transposed(a: Floats, b: Floats, out: Floats) -> Floats:
    """Write `a @ b.T` into `out`, and return `out`."""
    for i in range(len(a)):
        for j in range(len(b)):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[j, k]
            out[i, j] = total
    return out


@compile_internal
def _solve_system(a: Floats, b: Floats) -> float:
    """Overwrite `b` with inverse(a) b by Gauss-Jordan elimination, and return log |det a|. `a` is overwritten too."""
    log_determinant = 0.0
    for i in range(len(a)):
        for row in range(i + 1, len(a)):
            if abs(a[row, i]) > abs(a[i, i]):
                for matrix in (a, b):
                    for j in range(matrix.shape[1]):
                        matrix[i, j], matrix[row, j] = matrix[row, j], matrix[i, j]
        log_determinant += math.log(abs(a[i, i]))
        for row in range(len(a)):
            if row != i:
                factor = a[row, i] / a[i, i]
                _add_scaled(b[row], -factor, b[i])
                _add_scaled(a[row], -factor, a[i])
    for i in range(len(a)):
        for j in range(b.shape[1]):
            b[i, j] /= a[i, i]
    return log_determinant


@compile_internal
def _solve_lyapunov(power: Floats, total: Floats) -> None:
    """Solve X = T X T' + Q by doubling. `total` holds the symmetric Q and receives X. `power` holds T and is reused."""
    r = len(total)
    scratch, term = _make_zeros(r, r), _make_zeros(r, r)
    for _ in range(40):
        _multiply_transposed(_multiply_transposed(power, total, scratch), power, term)
        for i in range(r):
            for j in range(r):
                total[i, j] += term[i, j] if j <= i else term[j, i]
                scratch[i, j] = power[j, i]
        _multiply_transposed(power, scratch, term)
        power, term, squared_norm = term, power, 0.0
        for i in range(r):
            squared_norm += _sum_products(power[i], power[i])
        if squared_norm < 1e-16:
            break


@compile_entry_point
def expand_partials(point: Floats, sign: float, out: Floats) -> Floats:
    """Convert the partial autocorrelations tanh(`point`) to polynomial coefficients in `out`, by Durbin-Levinson.

    Returns the Jacobian, whose element (i, j) is d out[j] / d point[i].
    """
    k = len(point)
    rows = _make_zeros(k + 1, k)
    for m in range(k):
        tanh = math.tanh(point[m])
        partial, derivative = _MAX_PARTIAL * tanh, _MAX_PARTIAL * (1 - tanh * tanh)
        for j in range(m):
            rows[m, j] = -derivative * rows[k, m - 1 - j]
        rows[m, m], rows[k, m] = sign * derivative, sign * partial
        for i in range(k + 1):
            for j in range((m + 1) // 2 if i != m else 0):
                front, back = rows[i, j], rows[i, m - 1 - j]
                rows[i, j], rows[i, m - 1 - j] = front - partial * back, back - partial * front
    _add_scaled(out, 1.0, rows[k])
    return rows


@compile_internal
def _expand_polynomial(point: Floats, order: int, period: int, sign: float, out: Floats) -> Floats:
    """`expand_partials` for the product of two polynomials: `point[:order]` in B, and the rest in B ** `period`."""
    seasonal_order = len(point) - order
    if seasonal_order == 0:
        return expand_partials(point, sign, out)
    factors, jacobian = _make_zeros(2, len(point)), _make_zeros(len(point), len(out))
    regular, seasonal = factors[0, :order], factors[1, :seasonal_order]
    regular_jacobian = expand_partials(point[:order], sign, regular)
    seasonal_jacobian = expand_partials(point[order:], sign, seasonal)
    _add_scaled(out, 1.0, regular)
    for i in range(order):
        _add_scaled(jacobian[i], 1.0, regular_jacobian[i])
    for j in range(seasonal_order):
        lag = period * (j + 1)
        out[lag - 1] += seasonal[j]
        _add_scaled(out[lag:], -sign * seasonal[j], regular)
        for i in range(order):
            _add_scaled(jacobian[i, lag:], -sign * seasonal[j], regular_jacobian[i])
        for i in range(seasonal_order):
            jacobian[order + i, lag - 1] += seasonal_jacobian[i, j]
            _add_scaled(jacobian[order + i, lag:], -sign * seasonal_jacobian[i, j], regular)
    return jacobian


@compile_internal
def _divide_by_ma(x: Floats, ma: Floats, out: Floats) -> Floats:
    """Write x / theta(B) into `out`, with zero initial conditions.

    Beyond the end of `x` the input is zero, and the returned view ends where the output has become negligible. `ma` is
    padded to four lags or more: those four stay in registers, which triples the speed.
    """
    c1, c2, c3, c4 = ma[0], ma[1], ma[2], ma[3]
    y1 = y2 = y3 = y4 = 0.0
    negligible_count = 0
    for t in range(len(out)):
        value = x[t] if t < len(x) else 0.0
        if len(ma) > 4:
            for j in range(4, min(len(ma), t)):
                value -= ma[j] * out[t - 1 - j]
        y1, y2, y3, y4 = value - c4 * y4 - c3 * y3 - c2 * y2 - c1 * y1, y1, y2, y3
        out[t] = y1
        if t >= len(x):
            negligible_count = negligible_count + 1 if abs(y1) < 1e-13 else 0
            if negligible_count > len(ma):
                return out[:t]
    return out


@compile_internal
def _sum_lagged_products(x: Floats, y: Floats, n: int, out: Floats) -> Floats:
    """out[i, j] = the sum over t < n of x[t - i] y[t - j], where both are zero outside their arrays."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            if i == 0 or j == 0:
                out[i, j] = _sum_products(x[j:], y[i:])
            elif n - i < len(x) and 0 <= n - j < len(y):
                out[i, j] = out[i - 1, j - 1] - x[n - i] * y[n - j]
            else:
                out[i, j] = out[i - 1, j - 1]
    return out


@compile_internal
def _whiten_series(x: Floats, ar: Floats, ma: Floats, h: Floats, v: Floats, inverse: Floats, out: Floats) -> None:
    """Fill the rows of `out` with x / theta(B), the conditional residuals a, the smoothed residuals e, and u."""
    filtered, a, e, u = _divide_by_ma(x, ma, out[0]), out[1], out[2], out[3]
    _add_scaled(a, 1.0, filtered)
    for i in range(len(ar)):
        _add_scaled(a[i + 1 :], -ar[i], filtered)
    for j in range(len(v)):
        projection = _sum_products(a[j:], h)
        for i in range(len(v)):
            u[i] += inverse[i, j] * projection
    _add_scaled(e, 1.0, a)
    for i in range(len(v)):
        _add_scaled(e[i:], -_sum_products(v[i], u), h)


@compile_internal
def _solve_gls(rows: Floats, gram: Floats) -> Floats:
    """Generalised least squares of the last of the whitened `rows` on the others.

    Whitening is linear, so the fitted values are subtracted from the last row in place. Returns the coefficients as a
    column, and fills `gram` with X' inverse(M) X.
    """
    m = len(rows) - 1
    normal, beta = _make_zeros(m, m), _make_zeros(m, 1)
    for i in range(m):
        beta[i, 0] = _sum_products(rows[i, 2], rows[m, 1])
        for j in range(m):
            gram[i, j] = normal[i, j] = _sum_products(rows[i, 2], rows[j, 1])
    _solve_system(normal, beta)
    for i in range(m):
        for component in range(4):
            _add_scaled(rows[m, component], -beta[i, 0], rows[i, component])
    return beta


@compile_entry_point
def evaluate_likelihood(
    point: Floats, layout: PointLayout, data: Floats
) -> tuple[float, Floats, float, Floats, Floats, Floats, Floats]:
    """The profile likelihood at `point`, which holds the arctanh of each polynomial's partial autocorrelations.

    The last row of `data` is the series, and the others are its regressors. Returns:

    - the loss, which is -log L / n minus the constant (1 + log 2 pi) / 2, and its gradient
    - the innovation variance
    - the AR and MA coefficients with the seasonal factors multiplied in, as two zero-padded rows
    - V, the stationary state covariance divided by the innovation variance
    - the regression coefficients and the `gram` matrix of `_solve_gls`
    """
    ar_order, seasonal_ar_order, ma_order, period = layout
    ar_count, m, n = ar_order + seasonal_ar_order, len(data) - 1, data.shape[1]
    p, q = ar_order + period * seasonal_ar_order, ma_order + period * (len(point) - ar_count - ma_order)
    r = max(p, q, 1)
    arma, vectors, responses = _make_zeros(2, max(r, 4)), _make_zeros(5, r), np.empty((2, n))
    ar, ma, gain, unit_impulse = arma[0], arma[1], vectors[0], vectors[1, :1]
    ar_jacobian = _expand_polynomial(point[:ar_count], ar_order, period, 1.0, ar)
    ma_jacobian = _expand_polynomial(point[ar_count:], ma_order, period, -1.0, ma)
    # The stationary state covariance V, the impulse response h, G = H'H, and the inverse of I + G V.
    transition, transposed, v, inverse = _make_zeros(r, r), _make_zeros(r, r), _make_zeros(r, r), _make_zeros(r, r)
    for i in range(r):
        gain[i] = ar[i] + ma[i]
        for j in range(r):
            transition[i, j] = transposed[j, i] = ar[i] if j == 0 else 1.0 if j == i + 1 else 0.0
            v[i, j] = gain[i] * (ar[j] + ma[j])
    _solve_lyapunov(transition, v)
    unit_impulse[0] = 1.0
    h = _divide_by_ma(unit_impulse, ma, responses[0])
    g = _sum_lagged_products(h, h, n, _make_zeros(r, r))
    system = _multiply_transposed(g, v, _make_zeros(r, r))
    for i in range(r):
        inverse[i, i], system[i, i] = 1.0, system[i, i] + 1.0
    log_determinant = _solve_system(system, inverse)

    # The residuals of the series and of each regressor, and from them the sum of squares S.
    rows, gram = np.zeros((m + 1, 4, n)), _make_zeros(m, m)
    for row in range(m + 1):
        _whiten_series(data[row], ar[:p], ma, h, v, inverse, rows[row])
    beta = _solve_gls(rows, gram)
    filtered, e, u = rows[m, 0], rows[m, 2], rows[m, 3]
    sum_of_squares = _sum_products(e, e)
    for i in range(r):
        sum_of_squares += u[i] * _sum_products(v[i], u)

    # The gradient by AR and MA coefficient, which the two Jacobians then convert to the gradient by `point`.
    adjoint, w = _multiply_transposed(inverse, g, _make_zeros(r, r)), _make_zeros(r, r)
    ar_direction, ar_gradient, ma_gradient = vectors[2], vectors[3], vectors[4]
    for i in range(r):
        ar_direction[i] = gain[i] + ar[i] * v[0, 0] + (v[i + 1, 0] if i + 1 < r else 0.0)
        for j in range(r):
            adjoint[i, j] = adjoint[i, j] / n - u[i] * u[j] / sum_of_squares
            _add_scaled(w[i], v[i, j], inverse[j])
    _solve_lyapunov(transposed, adjoint)
    for k in range(p):
        ar_gradient[k] = _sum_products(adjoint[k], ar_direction) - _sum_products(e[k + 1 :], filtered) / sum_of_squares
    if q:
        e_filtered = _divide_by_ma(e, ma, rows[m, 1])
        products = _sum_lagged_products(h, _divide_by_ma(h, ma, responses[1]), n, _make_zeros(r, r + q))
        for k in range(q):
            ma_gradient[k] = _sum_products(adjoint[k], gain) - _sum_products(e[k + 1 :], e_filtered) / sum_of_squares
            for i in range(r):
                ma_gradient[k] -= _sum_products(w[i], products[i, k + 1 :]) / n
    gradient = _make_zeros(1, len(point))[0]
    for k in range(ar_count):
        gradient[k] = _sum_products(ar_jacobian[k], ar_gradient)
    for k in range(ar_count, len(point)):
        gradient[k] = _sum_products(ma_jacobian[k - ar_count], ma_gradient)
    return (math.log(sum_of_squares / n) + log_determinant / n) / 2, gradient, sum_of_squares / n, arma, v, beta, gram


@compile_entry_point
def maximise_likelihood(point: Floats, inverse_hessian: Floats, layout: PointLayout, data: Floats) -> float:
    """Minimise the loss of `evaluate_likelihood` by BFGS with a weak Wolfe line search, and return it.

    `point` and `inverse_hessian` are the starting values, and are overwritten with the final ones.
    """
    k = len(point)
    vectors = _make_zeros(4, k)
    direction, trial, gradient_change, scaled_change = vectors[0], vectors[1], vectors[2], vectors[3]
    loss, gradient = evaluate_likelihood(point, layout, data)[:2]
    for _ in range(_MAX_ITERATIONS):
        for i in range(k):
            direction[i] = -_sum_products(inverse_hessian[i], gradient)
        slope = _sum_products(direction, gradient)
        if not slope < -_TOLERANCE:
            break
        max_step = _MAX_STEP_LENGTH / math.sqrt(_sum_products(direction, direction))
        step, lower, upper = min(1.0, max_step), 0.0, math.inf
        for _ in range(20):
            for i in range(k):
                trial[i] = point[i] + step * direction[i]
            trial_loss, trial_gradient = evaluate_likelihood(trial, layout, data)[:2]
            if not trial_loss <= loss + 1e-4 * step * slope:
                upper = step
            elif _sum_products(direction, trial_gradient) < 0.9 * slope and step < max_step:
                lower = step
            else:
                break
            step = lower + (upper - lower) / 3 if upper < math.inf else min(4 * step, max_step)
        else:
            break
        for i in range(k):
            direction[i], gradient_change[i], point[i] = trial[i] - point[i], trial_gradient[i] - gradient[i], trial[i]
        loss, gradient, curvature = trial_loss, trial_gradient, _sum_products(direction, gradient_change)
        if curvature > 0:  # the BFGS update, in which `direction` now holds the accepted step
            for i in range(k):
                scaled_change[i] = _sum_products(inverse_hessian[i], gradient_change) / curvature
            weight = (1 + _sum_products(gradient_change, scaled_change)) / curvature
            for i in range(k):
                _add_scaled(inverse_hessian[i], weight * direction[i] - scaled_change[i], direction)
                _add_scaled(inverse_hessian[i], -direction[i], scaled_change)
    return loss
