"""Deriving the series that a run forecasts from a price table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, Bars, Floats, Kind, format_date
from foretick.data.prices import get_return_column
from foretick.errors import ConfigError

TARGET_KINDS: dict[str, Kind] = {
    "close": "level",
    "return": "return",
    "log_return": "return",
    "cumulative_return": "level",
    "volatility": "volatility",
    "rank": "rank",
}
"""The `Bars.kind` of each value of the `target` config key."""
LEVEL_FLOORS = {"close": 0.0, "cumulative_return": -1.0}
"""The value of each level target at a price of zero."""


@dataclass(frozen=True)
class Target:
    """The settings that convert prices to `Bars`. A saved model stores them, so live bars get the same preparation.

    `feature_lag` is in bars. `base_date` and `base_close` identify the bar at which a cumulative return is zero.
    """

    name: str = "close"
    features: tuple[str, ...] = ()
    feature_lag: int = 1
    base_date: str | None = None
    base_close: float | None = None

    def __post_init__(self) -> None:
        if self.name not in TARGET_KINDS:
            raise ConfigError(f"target={self.name} is unknown. Choose one of: {', '.join(TARGET_KINDS)}.")

    @property
    def kind(self) -> Kind:
        return TARGET_KINDS[self.name]

    def set_base_bar(self, table: pd.DataFrame) -> Target:
        """Return a copy with the first bar of `table` as the base of a cumulative return."""
        base_date = format_date(table["date"].to_numpy()[0])
        return replace(self, base_date=base_date, base_close=float(table["close"].iloc[0]))

    def make_bars(self, table: pd.DataFrame) -> Bars:
        """Convert a `Prices.table`. Return and volatility targets drop its first row, which has no return."""
        dates = table["date"].to_numpy(dtype="datetime64[s]", copy=True)
        columns = {name: _copy_read_only(table[name]) for name in PRICE_COLUMNS if name in table}
        features = {name: _copy_read_only(self._lag_feature(table, name)) for name in self.features}
        close = columns["close"]
        if self.name == "close":
            return Bars(dates, close, "level", columns, features)
        if self.name == "cumulative_return":
            # Prefer the base bar's close in `table` to `base_close`, since a later dividend or split restates it.
            base_closes = close[dates == np.datetime64(self.base_date or "NaT", "s")]
            y = close / (base_closes[0] if len(base_closes) else self.base_close or close[0]) - 1
            return Bars(dates, _copy_read_only(y), "level", columns, features, LEVEL_FLOORS[self.name])
        gross_returns = close / np.roll(close, 1)
        y = gross_returns - 1 if self.name == "return" else np.log(gross_returns)
        return Bars(dates, _copy_read_only(y), self.kind, columns, features)[1:]

    def _lag_feature(self, table: pd.DataFrame, name: str) -> pd.Series:
        """A column's first bar of lag allows for late publication, which the join of a symbol has done already."""
        if name in table:
            return table[name].shift(self.feature_lag)
        return table[get_return_column(name)].shift(max(self.feature_lag - 1, 0))


def _copy_read_only(values: object) -> Floats:
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array
