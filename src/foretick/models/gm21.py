"""GM(2,1), the second-order grey model, with the textbook's estimator and boundary conditions."""

from dataclasses import dataclass

import numpy as np

from foretick.data.bars import Bars, Floats
from foretick.models.base import Findings
from foretick.models.grey import GreyModel, compute_background_values, fit_least_squares, integrate_exponential

_ROOT_TOLERANCE = 1e-8
"""A characteristic root, or a difference between the two, that is smaller than this is treated as zero."""


@dataclass(kw_only=True)
class Gm21(GreyModel):
    """The cumulative sum x solves x'' + a1 x' + a2 x = b, and equals the data at both ends of the window."""

    window: int = 60
    correction: int = 3

    terms = ("a1", "a2", "b")

    def estimate_coefficients(self, windows: Floats) -> Floats:
        return fit_least_squares(np.diff(windows), -windows[:, 1:], -compute_background_values(windows))

    def solve_cumulative_sums(self, windows: Floats, coefficients: Floats, times: Floats) -> Floats:
        """One formula, in complex arithmetic, covers distinct, repeated, complex and zero characteristic roots."""
        a1, a2, b = coefficients.T[:, :, None]
        end = windows.shape[1] - 1
        root_difference = np.sqrt(a1**2 - 4 * a2 + 0j)
        upper_root, lower_root = (root_difference - a1) / 2, (-root_difference - a1) / 2
        small_root, large_root = np.where(a1 > 0, (upper_root, lower_root), (lower_root, upper_root))
        # Unlike the usual b / a2, this particular solution stays finite as a2 goes to zero, which is typical of prices.
        particular = (b - a2 * windows[:, :1]) * np.where(
            np.abs(large_root) < _ROOT_TOLERANCE, times**2 / 2, -integrate_exponential(small_root, times) / large_root
        )
        # The homogeneous solution is 0 at the start and 1 at the end. Counting time from the end avoids overflow.
        integral = integrate_exponential(-root_difference, times)
        homogeneous = np.exp(upper_root * (times - end)) * integral / integral[:, times == end]
        boundary_error = windows[:, 1:].sum(axis=1, keepdims=True) - particular[:, times == end]
        sums: Floats = (particular + boundary_error * homogeneous).real
        return sums

    def describe(self, past: Bars) -> Findings:
        findings = super().describe(past)
        discriminant = findings.figures["a1"] ** 2 - 4 * findings.figures["a2"]
        distinct_kind = "real" if discriminant > 0 else "complex"
        findings.choices["roots"] = "repeated" if abs(discriminant) < _ROOT_TOLERANCE**2 else distinct_kind
        return findings
