"""The limits and the ticks of an axis, for `pillow_backend`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretick.data.bars import Floats

type Ticks = dict[float, str]
"""Labels by position, in ascending order."""

_MAX_TICK_COUNT = 10
_MAX_MAGNITUDE = 1e250
"""A larger value counts as missing, because the limits of its axis could overflow."""
_DAY_SECONDS = 86_400
_DATE_STEPS = {
    "s": (1, 5, 15, 30),
    "m": (1, 5, 15, 30, 60, 120, 180, 360, 720),
    "D": (1, 2, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 1000),
}
"""The distances between ticks, by NumPy's datetime unit, which is also the precision of the labels."""


@dataclass(frozen=True)
class AxisScale:
    """`low` and `high` are coordinates, as `convert_to_coordinates` returns them. `ticks` are by fraction."""

    low: float
    high: float
    ticks: Ticks
    is_logarithmic: bool = False

    def compute_fractions(self, values: NDArray[Any]) -> Floats:
        """0 at `low`, 1 at `high`, and NaN for a missing value."""
        return (convert_to_coordinates(values, self.is_logarithmic) - self.low) / (self.high - self.low)


def convert_to_coordinates(values: NDArray[Any], is_logarithmic: bool = False) -> Floats:
    """Dates become seconds since 1970, and values on a logarithmic axis their exponents."""
    numbers = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s") if values.dtype.kind == "M" else values
    numbers = np.asarray(numbers, dtype=float)
    is_valid = (numbers > (1 / _MAX_MAGNITUDE if is_logarithmic else -_MAX_MAGNITUDE)) & (numbers < _MAX_MAGNITUDE)
    numbers = np.where(is_valid, numbers, np.nan)
    return np.log10(numbers) if is_logarithmic else numbers


def make_axis_scale(
    arrays: Sequence[NDArray[Any]],
    has_space_for: Callable[[Ticks], bool],
    categories: Sequence[str] = (),
    is_logarithmic: bool = False,
) -> AxisScale:
    """An axis over the values of `arrays`, with the densest round ticks that `has_space_for` accepts.

    With `categories`, the values are their indexes.
    """
    if categories:
        return AxisScale(
            -0.5,
            len(categories) - 0.5,
            {(index + 0.5) / len(categories): label for index, label in enumerate(categories)},
        )
    kinds = {values.dtype.kind for values in arrays}
    coordinates = np.concatenate([convert_to_coordinates(values, is_logarithmic) for values in arrays])
    coordinates = coordinates[~np.isnan(coordinates)]
    low, high = (float(coordinates.min()), float(coordinates.max())) if len(coordinates) else (0.0, 1.0)
    margin = 0.05 * (high - low)
    if margin <= max(1e-12 * abs(high), 1 / _MAX_MAGNITUDE):  # constant, up to rounding
        margin = _DAY_SECONDS if "M" in kinds else 0.05 * abs(high) if abs(high) > 1 / _MAX_MAGNITUDE else 0.05
    low, high = low - margin, high + margin
    if "M" in kinds:
        candidates = _iterate_date_ticks(low, high)
    elif is_logarithmic:
        candidates = _iterate_logarithmic_ticks(low, high)
    else:
        candidates = _iterate_linear_ticks(low, high, min_step=int("i" in kinds))
    ticks: Ticks = {}
    for candidate in candidates:
        if ticks and (has_space_for(ticks) or len(candidate) < 2):
            break
        ticks = {(coordinate - low) / (high - low): label for coordinate, label in candidate.items()}
    return AxisScale(low, high, ticks, is_logarithmic)


def _iterate_linear_ticks(low: float, high: float, min_step: int = 0) -> Iterator[Ticks]:
    """From dense to sparse, at multiples of 1, 2 or 5 times a power of ten."""
    magnitude = math.floor(math.log10(max(abs(low), abs(high))))
    min_distance = max(min_step, (high - low) / _MAX_TICK_COUNT)
    first_exponent = math.floor(math.log10(min_distance))
    for exponent in range(first_exponent, first_exponent + 3):
        number_format = f".{max(0, -exponent)}f" if -5 <= magnitude < 7 else f".{max(0, magnitude - exponent)}e"
        for step in (factor * 10.0**exponent for factor in (1, 2, 5)):
            if step >= min_distance:
                values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
                yield {value: format(value, number_format).replace("-", "\N{MINUS SIGN}") for value in values}


def _iterate_logarithmic_ticks(low: float, high: float) -> Iterator[Ticks]:
    """From dense to sparse. `low` and `high` are exponents. Within one decade, the values are linearly spaced."""
    if high - low < 1:
        for ticks in _iterate_linear_ticks(10**low, 10**high):
            yield {math.log10(value): label for value, label in ticks.items()}
        return
    exponents = range(math.floor(low), math.ceil(high) + 1)
    for stride in range(len(exponents)):
        factors = (1,) if stride else (1, 2, 5)
        values = [
            factor * 10.0**exponent for exponent in exponents if exponent % (stride or 1) == 0 for factor in factors
        ]
        yield {math.log10(value): f"{value:g}" for value in values if low <= math.log10(value) <= high}


def _iterate_date_ticks(low: float, high: float) -> Iterator[Ticks]:
    """From dense to sparse. `low` and `high` are seconds since 1970."""
    limits = np.array([math.ceil(low) - 1, math.floor(high)], dtype="datetime64[s]")
    for unit, steps in _DATE_STEPS.items():
        before, last = limits.astype(f"datetime64[{unit}]").astype(int)
        for step in steps:
            if last - before <= step * _MAX_TICK_COUNT:
                dates = np.arange((before // step + 1) * step, last + 1, step).astype(f"datetime64[{unit}]")
                coordinates = dates.astype("datetime64[s]").astype(float).tolist()
                yield dict(zip(coordinates, (str(date).replace("T", " ") for date in dates), strict=True))
