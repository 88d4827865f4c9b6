"""`Bars`, the input of every model: the target series and its price columns, as read-only arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Dates = NDArray[np.datetime64]
type Mask = NDArray[np.bool_]
type Records = NDArray[np.void]
"""A table as a structured array. Reading a column is a hundred times as fast as in a DataFrame."""
Kind = Literal["level", "return", "volatility", "rank"]

PRICE_COLUMNS = ("open", "high", "low", "close", "volume")


@dataclass(frozen=True, eq=False)
class Bars:
    """Row t of every array is known at the close of bar t.

    `y` is the series to forecast, and `kind` says how to interpret it:

    - `level`: a price or a cumulative return. `y - floor` is positive and proportional to the price.
    - `return`: a series centred near zero, such as returns or another model's residuals.
    - `volatility`: `y` is the log return, and the forecast is its standard deviation.

    `columns` holds `close`, and those of `open`, `high`, `low` and `volume` that the source has. `features` holds extra
    inputs for the learners, already lagged. Any array except `y` and `close` may contain NaN.
    """

    dates: Dates
    y: Floats
    kind: Kind
    columns: Mapping[str, Floats]
    features: Mapping[str, Floats] = field(default_factory=dict)
    floor: float = 0.0

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice) -> Bars:
        columns = {name: values[rows] for name, values in self.columns.items()}
        features = {name: values[rows] for name, values in self.features.items()}
        return Bars(self.dates[rows], self.y[rows], self.kind, columns, features, self.floor)

    def compute_changes(self) -> Floats:
        """Scale-free one-bar changes: log differences of a level (NaN at the first bar), else `y` itself."""
        return np.diff(np.log(self.y - self.floor), prepend=np.nan) if self.kind == "level" else self.y

    def format_date_at(self, row: int) -> str:
        """The date of the bar at index `row`, for messages."""
        return format_date(self.dates[row])


def format_date(date: np.datetime64) -> str:
    """ISO 8601, with the time of day unless it is midnight."""
    return str(np.datetime_as_string(date, unit="s")).removesuffix("T00:00:00").replace("T", " ")


def is_intraday(dates: Dates) -> bool:
    """Whether the median gap between distinct `dates` (datetime64[s], in any order) is under 20 hours.

    True for a single timestamp, so that it keeps its time of day.
    """
    gaps = np.diff(np.sort(dates.astype(np.int64)))
    return not gaps.any() or bool(np.median(gaps[gaps > 0]) < 20 * 3600)
