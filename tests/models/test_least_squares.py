import numpy as np
import pytest
from scipy.optimize import least_squares

from foretick.models.least_squares import minimize_squared_errors


def evaluate_rosenbrock(point):
    x, y = point
    return np.array([10 * (y - x**2), 1 - x, 0.1]), lambda: np.array([[-20 * x, -1, 0], [10, 0, 0]])


@pytest.mark.parametrize("upper", [(np.inf, np.inf), (0.5, np.inf), (np.inf, 0.3), (-0.5, 0.1)])
def test_minimum_equals_that_of_scipy_inside_and_on_the_bounds(upper):
    start, bounds = np.array([-0.6, 0.0]), np.array([(-2.0, -2.0), upper])
    expected = least_squares(lambda point: evaluate_rosenbrock(point)[0], start, bounds=bounds, ftol=1e-14)
    point, sum_of_squares = minimize_squared_errors(evaluate_rosenbrock, start, bounds, 1e-12)
    np.testing.assert_allclose(point, expected.x, atol=1e-5)
    assert sum_of_squares == pytest.approx(2 * expected.cost)


def test_start_with_nan_errors_has_no_minimum():
    assert minimize_squared_errors(evaluate_rosenbrock, np.array([np.nan, 0]), np.array([[-1], [1]]), 1e-6) is None
