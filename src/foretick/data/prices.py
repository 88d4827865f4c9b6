"""`DataRequest` and `Prices`: the argument and the result of `sources.load`."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Mask
from foretick.data.symbol_mappings import parse_calendars, parse_weights
from foretick.errors import ConfigError

UNNAMED_SYMBOL = "unnamed"
"""The symbol assigned to a DataFrame that names none."""
DATE_ORDERS = ("dayfirst", "monthfirst", "yearfirst")
_CHOICES = {
    "interval": ("daily", "weekly", "monthly"),
    "decimal": ("point", "comma"),
    "duplicates": ("first", "last"),
    "suspended": ("drop", "keep"),
    "splits": ("error", "adjust", "keep"),
    "layout": ("auto", "wide"),
}


@dataclass(frozen=True)
class DataRequest:
    """The `data` group of a config, for one symbol. Its fields are the keys of `conf/data/*.yaml`."""

    source: str
    symbol: str | None = None
    path: str | None = None
    start: str | None = None
    end: str | None = None
    interval: str | None = None
    adjust: bool | str = True
    features: tuple[str, ...] = ()
    feature_lag: int = 1
    suspended: str = "drop"
    calendar: str | None = None
    date_column: str | None = None
    close_column: str | None = None
    symbol_column: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    duplicates: str | None = None
    splits: str = "error"
    keep_until: str | None = None
    layout: str = "auto"
    members: str | None = None
    weights: str | None = None
    calendars: str | None = None
    """In a run spec, every symbol whose closing times a feature's join used, with the calendar that it was given."""
    symbols: tuple[str, ...] = ()
    """For a panel, the list in `data.symbol`. Empty for all the symbols of the source. It is not a config key."""

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if (value := getattr(self, key)) not in (None, *choices):
                raise ConfigError(f"data.{key}={value} is unknown. Choose one of: {', '.join(choices)}.")
        if not isinstance(self.symbol, str | None):
            raise ConfigError(f"data.symbol={self.symbol} is not text, so it may have lost zeros. Put it in quotes.")
        if not isinstance(self.adjust, bool) and (self.source != "akshare" or self.adjust not in ("qfq", "hfq")):
            raise ConfigError(f"data.adjust={self.adjust} is unknown. Use true or false, or qfq or hfq with akshare.")
        if type(self.feature_lag) is not int or self.feature_lag < 0:
            raise ConfigError(f"data.feature_lag={self.feature_lag} must be a whole number of bars, 0 or more.")
        if "date" in self.features:
            raise ConfigError("data.features lists date, which is not a numeric column. Remove it.")
        if self.date_format and self.date_format not in DATE_ORDERS and "%" not in self.date_format:
            raise ConfigError(
                f"data.date_format={self.date_format} is unknown. "
                f"Use {', '.join(DATE_ORDERS)} or a strptime format such as %d/%m/%Y."
            )
        parse_weights(self.weights)
        parse_calendars(self.calendars)
        _parse_span_stop("keep_until", self.keep_until or "0001")
        start, stop = self.date_range
        if start >= stop:
            raise ConfigError(f"data.start={self.start} is after data.end={self.end}. Swap them.")

    @property
    def date_range(self) -> tuple[np.datetime64, np.datetime64]:
        """The half-open range [start, stop) as datetime64[s]. An `end` of a year, month or day includes all of it."""
        start = _parse_span_bound("start", self.start or "0001").astype("datetime64[s]")
        return start, _parse_span_stop("end", self.end or "9999")

    @property
    def feature_symbols(self) -> tuple[str, ...]:
        """In a run spec, the features that are symbols."""
        return tuple(name for name in self.features if name in parse_calendars(self.calendars))

    def keeps_jump(self, dates: Dates | np.datetime64) -> Mask:
        """For each of `dates`, whether `splits` or `keep_until` declares a jump on that date to be a real move."""
        last_date = "9999" if self.splits == "keep" else self.keep_until or "0001"
        return np.asarray(dates < _parse_span_stop("keep_until", last_date))

    def is_in_span(self, dates: Dates) -> Mask:
        """For each of `dates`, whether it is within `span`. False for NaT."""
        start, stop = self.date_range
        return (dates >= start) & (dates < stop)


def get_return_column(symbol: str) -> str:
    """The column of `Prices.table` for a feature that is another symbol."""
    return f"{symbol}.return"


def find_feature_column(feature: str, table: pd.DataFrame) -> str | None:
    """The column of a `Prices.table` that holds an entry of `data.features`."""
    return next((name for name in (feature, get_return_column(feature)) if name in table), None)


@lru_cache(maxsize=64, typed=True)
def _parse_span_stop(key: str, value: object) -> np.datetime64:
    """The first second after the year, month, day or time in `value`."""
    end = _parse_span_bound(key, value)
    return np.datetime64(end + np.array(1, dtype=f"timedelta64[{np.datetime_data(end.dtype)[0]}]"), "s")


@lru_cache(maxsize=64, typed=True)
def _parse_span_bound(key: str, value: object) -> np.datetime64:
    """Parse the date in `data.<key>`. The unit of the result is the precision of the text."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", str(value).strip())
    text = re.sub(r"[-/.](\d\d?)", lambda part: f"-{part[1]:0>2}", text)
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}(-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d)?)?)?)?", text):
            return np.datetime64(text)
    raise ConfigError(f"data.{key}={value} is not a date. Write it year first, such as 2020-01-31.")


@dataclass(frozen=True, eq=False)
class Prices:
    """One symbol's validated bars.

    `table` has `date` (naive, exchange-local, ascending, unique), a positive `close`, those of `open`, `high`, `low`
    and `volume` that the source has, and then the requested features, not yet lagged: see `find_feature_column`. All
    but `date` are float64.
    `adjustment` says what the prices are adjusted for. `interval` is `intraday`, `daily`, `weekly`, `monthly` or
    `irregular`. `calendar` is the exchange's code in exchange-calendars, where it is known. `notes` tell the user what
    was dropped or looks suspect, and `cautions` are those of them that can make a result wrong.

    `components` are the prices of a portfolio's constituents and of the symbols among the features. `calendars` is the
    value of `DataRequest.calendars` that reproduces their join, and `stale_symbols` are those that lack a session which
    had closed by the last bar.
    """

    symbol: str
    table: pd.DataFrame
    source: str
    adjustment: str
    interval: str
    calendar: str | None = None
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    components: tuple[Prices, ...] = ()
    calendars: str | None = None
    stale_symbols: tuple[str, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the dates, column names and values of `table`, independent of the source."""
        digest = hashlib.sha256(self.table["date"].to_numpy(dtype="datetime64[s]").tobytes())
        for name, column in self.table.items():
            if name == "date":
                continue
            digest.update(name.encode())
            if not pd.api.types.is_numeric_dtype(column):  # a universe's symbols, however they are encoded
                column, labels = pd.factorize(column)
                digest.update("\0".join(map(str, labels)).encode())
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:16]
