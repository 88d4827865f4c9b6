"""GM(1,1), Deng's first-order grey model."""

from foretick.data.bars import Floats
from foretick.models.grey import GreyModel, compute_background_values, fit_least_squares, integrate_exponential


class Gm11(GreyModel):
    """The cumulative sum x solves x' + a x = b, and starts at the window's first value."""

    terms = ("a", "b")

    def estimate_coefficients(self, windows: Floats) -> Floats:
        return fit_least_squares(windows[:, 1:], -compute_background_values(windows))

    def solve_cumulative_sums(self, windows: Floats, coefficients: Floats, times: Floats) -> Floats:
        a, b = coefficients.T[:, :, None]
        sums: Floats = (b - a * windows[:, :1]) * integrate_exponential(-a, times)
        return sums
