"""Looking up names in a source of several symbols: whether a feature is a column or a symbol, and a symbol's clock."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, Dates
from foretick.data.prices import DataRequest, Prices
from foretick.data.readers.column_names import is_ticker_name
from foretick.data.readers.layouts import find_name
from foretick.data.readers.numbers import parse_numbers
from foretick.data.readers.price_table import PriceTable, is_same_symbol
from foretick.data.readers.symbol_evidence import is_price_like
from foretick.data.readers.time_zones import align_time_zones
from foretick.data.symbol_mappings import parse_calendars, parse_weights
from foretick.errors import DataError


@dataclass(frozen=True)
class SymbolSource:
    """A directory, a table or a service, which `label` names in messages.

    `load_symbol` loads one symbol whose features are all columns. `symbols` is None for a service, which can only be
    asked. `read_table` returns the table that holds a symbol, and its key in `PriceTable.selections`.
    """

    label: str
    load_symbol: Callable[[DataRequest], Prices]
    symbols: Collection[str] | None = None
    read_table: Callable[[str | None], tuple[PriceTable, str]] | None = None

    def has_symbol(self, name: str) -> bool:
        if self.symbols is None or name in self.symbols:
            return True
        return any(symbol and is_same_symbol(symbol, name) for symbol in self.symbols)

    def list_columns(self, symbol: str | None) -> Collection[str]:
        """The names of the columns beside the close of `symbol`, without the other symbols of a wide table."""
        if not self.read_table:
            return ()
        table, key = self.read_table(symbol)
        symbols = table.selections if _is_wide(table) else {}
        return [name for name in reversed(table.selections[key][1].by_name) if name not in symbols]

    def is_symbol_feature(self, name: str, columns: Collection[str]) -> bool:
        """A column takes precedence, unless only the symbol is spelled exactly as `name`: LOW is not the low."""
        if name in columns or name in PRICE_COLUMNS:
            return False
        return name in (self.symbols or ()) or (self.has_symbol(name) and find_name(name, columns) is None)

    def may_be_symbol(self, column: str, symbol: str | None) -> bool:
        """Whether `data.layout=wide` would make a symbol of the feature `column`, which is beside `symbol`."""
        table = self.read_table(symbol)[0] if self.read_table else None
        is_own_table = table is not None and set(table.selections) == set(self.symbols or ())
        return bool(table and is_own_table and _is_wide(table) and _is_symbol_column(table, column, True))

    def read_utc_offsets(self, symbol: str | None, dates: Dates) -> Dates | None:
        """The offset of each of the intraday `dates`, if the source has time zones or ISO 8601 offsets."""
        if not self.read_table:
            return None
        table, key = self.read_table(symbol)
        rows = table.selections[key][0]
        column = table.cells.columns[table.layout.date_index].iloc[rows]
        if not isinstance(column.dtype, pd.DatetimeTZDtype):
            if not column.head(100).astype(str).str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d:?\d\d)$").any():
                return None
            column = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
        local_dates, _ = align_time_zones(table.dates[rows], table.cells.columns[table.layout.date_index].iloc[rows])
        offsets = pd.Series(local_dates - column.dt.tz_convert(None).to_numpy(dtype="datetime64[s]"), local_dates)
        offsets = offsets[~offsets.index.duplicated()].reindex(dates)
        return None if offsets.hasnans else offsets.to_numpy(dtype="timedelta64[s]")


def parse_with_symbol_features(
    parse: Callable[[DataRequest], PriceTable], request: DataRequest, is_resolved: bool = False
) -> PriceTable:
    """Parse a table so that, if it is wide, the features that are symbols are among its `selections`.

    A feature of a wide table is a symbol if `data.weights` or `data.calendars` lists it or, unless `is_resolved`, if it
    is named as a ticker and moves as a price.
    """
    declared_symbols = {*parse_weights(request.weights), *parse_calendars(request.calendars)}
    try:
        table = parse(request)
    except DataError as error:
        with suppress(DataError):  # every column may be both a feature and a target
            symbols = set(parse(replace(request, features=())).selections) if request.features else set()
            if len(symbols) > 1 and symbols <= set(request.features):
                return parse(replace(request, features=tuple(name for name in request.features if name not in symbols)))
        raise error from None
    if not request.features or not _is_wide(table):
        return table
    symbols = {
        name
        for name in request.features
        if name in declared_symbols or (not is_resolved and _is_symbol_column(table, name, request.layout == "wide"))
    }
    with suppress(DataError):  # the columns are the fields of one symbol after all
        if symbols:
            return parse(replace(request, features=tuple(name for name in request.features if name not in symbols)))
    return table


def list_default_targets(table: PriceTable, request: DataRequest) -> list[str]:
    """The symbols of `table`. A feature's column in a wide table is a target only on request, or if all are."""
    features = {find_name(name, table.selections) for name in request.features} if _is_wide(table) else set()
    return [symbol for symbol in table.selections if symbol not in features] or list(table.selections)


def _is_wide(table: PriceTable) -> bool:
    """Whether each close is in a column that is named after its symbol."""
    return all(
        "close" in columns.by_role and table.layout.header[columns.by_role["close"]] == symbol
        for symbol, (_, columns) in table.selections.items()
    )


def _is_symbol_column(table: PriceTable, feature: str, is_declared_wide: bool) -> bool:
    name = find_name(feature, table.layout.header)
    if name is None or not (is_declared_wide or is_ticker_name(name) or is_ticker_name(feature)):
        return False
    values = parse_numbers(table.cells.columns[table.layout.header.index(name)], table.decimal_mark)[0]
    values = values[np.argsort(table.dates, kind="stable")]
    return bool((values[np.isfinite(values)] > 0).all()) and is_price_like(values[np.isfinite(values)])
