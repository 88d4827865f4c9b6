"""`PriceTable`: a table of one or many symbols, analysed once, from which each symbol's `RawBars` are extracted."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

import numpy as np
import pandas as pd
import pyarrow

from foretick.data.bars import PRICE_COLUMNS, Dates, Ints, Mask, format_date
from foretick.data.prices import DataRequest
from foretick.data.readers.changes import normalize_changes
from foretick.data.readers.column_names import CHANGE_ROLES, normalize_name, rank_roles
from foretick.data.readers.dates import (
    TIME_PATTERN,
    convert_to_text,
    factorize_text,
    parse_dates,
    parse_times,
    resolve_two_digit_years,
)
from foretick.data.readers.headers import Cells, is_column_name
from foretick.data.readers.layouts import (
    Layout,
    SymbolColumns,
    find_name,
    infer_layout,
    make_ambiguous_layout_error,
    merge_date_columns,
)
from foretick.data.readers.numbers import find_unambiguous_decimal_mark, infer_decimal_mark, parse_numbers
from foretick.data.readers.symbol_evidence import find_wide_table_objection, reject_mixed_symbols
from foretick.data.readers.time_zones import align_time_zones
from foretick.data.validation import RawBars, describe_rows
from foretick.errors import DataError
from foretick.formatting import format_count, format_names

# India's exchanges also list block deals and bonds under a stock's symbol. These series are the stock itself.
_EQUITY_SERIES = ("EQ", "BE", "BZ")
# In these columns of CRSP, a minus sign marks a bid-ask midpoint on a day without trades.
_SIGNED_PRICE_NAMES = ("prc", "dlyprc", "mthprc", "altprc", "openprc", "bidlo", "askhi")


@dataclass(frozen=True, eq=False)
class PriceTable:
    """`selections` maps each symbol to its rows and columns of `cells`. Its only key is '' if no symbol is named.

    `dates` has one element per row, NaT where there is no date. Numbers are parsed only by `extract_bars`, so that an
    invalid one fails only its symbol.
    """

    cells: Cells
    layout: Layout
    dates: Dates
    decimal_mark: str
    selections: dict[str, tuple[slice | Ints, SymbolColumns]]
    _column_decimal_marks: dict[int, str | None] = field(default_factory=dict)

    def find_symbol(self, symbol: str | None) -> str:
        """The key of `selections` that `symbol` denotes. With only one key, that key, whatever `symbol` is."""
        return select_symbol(self.selections, symbol)

    def extract_bars(self, symbol: str, request: DataRequest, *, skip_invalid: bool = False) -> RawBars:
        """Parse the prices and `request.features` of `symbol`, a key of `selections`.

        An invalid number is an error only within `request.span`. With `skip_invalid`, it is NaN instead, a row with a
        malformed date is dropped, and both get a note.
        """
        rows, columns = self.selections[symbol]
        unused_names = {name for name, index in columns.by_name.items() if index not in columns.by_role.values()}
        if not symbol and request.symbol in unused_names - set(request.features):
            # Probably a wide table in which some ticker, such as LTP, was read as the name of the close.
            raise DataError(
                f"data.symbol={request.symbol} is a column, but another column is named as the close. "
                "Select one with data.close_column, or set data.layout=wide."
            )

        def get_column(index: int) -> pd.Series:
            return self.cells.columns[index].iloc[rows]

        time_index = self.layout.date_index if self.layout.time_index is None else self.layout.time_index
        dates, notes = self.dates[rows], list(self.cells.notes)
        if (dates.view(np.int64) % 86400).any():  # some row has a time of day
            dates, zone_notes = align_time_zones(dates, get_column(time_index))
            notes += zone_notes
        # The prefix keeps a feature apart from the role of the same name, and labels it in error messages.
        indices = columns.by_role | {f"feature {name}": _find_feature_index(name, columns) for name in request.features}
        parsed = {
            label: parse_numbers(self.cells.columns[index], self._get_decimal_mark(label, index, request), rows)
            for label, index in indices.items()
        }
        for role, index in columns.by_role.items():
            if self.layout.header[index].lower() in _SIGNED_PRICE_NAMES:
                np.abs(parsed[role][0], out=parsed[role][0])
        close = parsed["close" if "close" in parsed else "adj_close"][0]
        if not (is_selected := ~np.isnat(dates)).all():
            date_text = convert_to_text(get_column(self.layout.date_index))
            notes += _check_undated_rows(date_text, is_selected, np.isfinite(close), skip_invalid)
        if self.layout.series_index is not None:
            is_equity = (
                convert_to_text(get_column(self.layout.series_index)).str.upper().isin(_EQUITY_SERIES).to_numpy()
            )
            if is_equity.any() and (is_other_series := is_selected & ~is_equity).any():
                notes.append(f"Dropped {describe_rows(dates[is_other_series])} of another series than the share's own.")
                is_selected &= is_equity
        is_requested = is_selected & request.is_in_span(dates)
        for label, (_, is_invalid) in parsed.items():
            if label not in CHANGE_ROLES and len(invalid_rows := np.flatnonzero(is_invalid & is_requested)):
                row = invalid_rows[0]
                message = (
                    f"the {label} on {format_date(dates[row])} is {str(get_column(indices[label]).iloc[row])[:40]!r}, "
                    f"which is not a number with a decimal {self.decimal_mark}. Correct the cell, or set data.decimal."
                )
                if not skip_invalid:
                    raise DataError(message)
                notes.append(f"Left {format_count(len(invalid_rows), 'cell')} empty: {message}")
        for index in self.layout.label_indices if not skip_invalid or self.layout.symbol_index is not None else ():
            name, labels = self.layout.header[index] or str(index + 1), convert_to_text(get_column(index))
            reject_mixed_symbols(name, labels, dates, np.where(is_requested, close, np.nan))
        kept_rows = slice(None) if is_selected.all() else is_selected
        values = {role: parsed[role][0][kept_rows] for role in columns.by_role}
        features = {name: parsed[f"feature {name}"][0][kept_rows] for name in request.features}
        return RawBars(dates[kept_rows], normalize_changes(dates[kept_rows], values), features, tuple(notes))

    def _get_decimal_mark(self, label: str, index: int, request: DataRequest) -> str:
        """A volume or feature may come from a source in another locale, so its column's own mark takes precedence."""
        if request.decimal or not label.startswith(("volume", "feature", "change")):
            return self.decimal_mark
        if index not in self._column_decimal_marks:
            self._column_decimal_marks[index] = find_unambiguous_decimal_mark([self.cells.columns[index]])
        return self._column_decimal_marks[index] or self.decimal_mark


def parse_table(cells: Cells, request: DataRequest) -> PriceTable:
    """Infer the layout and the decimal mark of `cells`, parse the dates, and group the rows by symbol."""
    names = [name for name in cells.names or () if not name.isascii()]
    if cells.legacy_encoding is None or any(map(rank_roles, names)):  # a recognised name confirms the encoding
        return _build_table(cells, request)
    advice = (
        f"It was decoded as {cells.legacy_encoding}. Set data.encoding to its encoding, such as gb18030, big5, cp932 "
        "(Shift-JIS), cp949 or cp1251."
    )
    try:
        table = _build_table(cells, request)
    except DataError as error:
        if not names:
            raise
        raise DataError(f"the column name {names[0]} may be garbled. {advice} If it is right: {error}") from None
    # A Western name has few letters outside ASCII, and they are rarely adjacent.
    if symbols := [symbol for symbol in table.selections if re.search("[\u3000-\uffff]|[^ -~]{3}", symbol)]:
        raise DataError(f"the symbol {symbols[0]} may be garbled. {advice}")
    return table


def select_symbol(symbols: Collection[str], symbol: str | None) -> str:
    """The one of `symbols` that `symbol` denotes, or the only one."""
    if len(symbols) == 1:
        return next(iter(symbols))
    if symbol is None:
        raise DataError(f"it has {len(symbols)} symbols. Choose with data.symbol: {format_names(symbols)}.")
    if symbol in symbols:
        return symbol
    matches = [name for name in symbols if name.casefold() == symbol.casefold()]
    matches = matches or [name for name in symbols if is_same_symbol(name, symbol)]
    if len(matches) != 1:
        raise DataError(f"it has no symbol {symbol}. Set data.symbol to one of: {format_names(matches or symbols)}.")
    return matches[0]


def is_same_symbol(first: str, second: str) -> bool:
    """Whether two spellings can denote one symbol: 600519 and sh.600519, or 000001 and Excel's version of it, 1."""
    (first_key, first_market), (second_key, second_market) = _split_symbol(first), _split_symbol(second)
    if first_market is None or second_market is None:
        return normalize_name(first) == normalize_name(second)
    return first_key == second_key and len({first_market, second_market} - {""}) < 2


class SymbolIndex:
    """Looks up a spelling among thousands of symbols in constant time."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._symbols_by_key: dict[str, list[str]] = defaultdict(list)
        for symbol in symbols:
            self._symbols_by_key[_split_symbol(symbol)[0]].append(symbol)

    def find_symbol(self, name: str) -> str | None:
        """The symbol that `name` denotes, preferring an exact match. None if there is none, or if it is ambiguous."""
        candidates = self._symbols_by_key.get(_split_symbol(name)[0], [])
        if name in candidates:
            return name
        matches = [symbol for symbol in candidates if symbol.casefold() == name.casefold()]
        matches = matches or [symbol for symbol in candidates if is_same_symbol(symbol, name)]
        return matches[0] if len(matches) == 1 else None


def _split_symbol(symbol: str) -> tuple[str, str | None]:
    """A numeric code without leading zeros and its market ('' if none is given), or else the name and None."""
    if not (match := re.fullmatch(r"(?:([a-z]{2})\.?)?([0-9]+)(?:\.([a-z]+))?", symbol.casefold())):
        return normalize_name(symbol), None
    market = match[1] or match[3] or ""
    return match[2].lstrip("0"), {"ss": "sh", "xshg": "sh", "xshe": "sz"}.get(market, market)


def _build_table(cells: Cells, request: DataRequest) -> PriceTable:
    if not cells.columns or not len(cells.columns[0]):
        raise DataError("it has no rows of prices. Export it again, with dates and closes.")
    cells = merge_date_columns(cells, request)
    layout = infer_layout(cells, request)
    dates = parse_dates(cells.columns[layout.date_index], request.date_format)
    if not request.date_format and cells.columns[layout.date_index].dtype.kind == "O":
        dates = resolve_two_digit_years(cells.columns[layout.date_index], dates, layout.header)
    if layout.time_index is not None:
        times = parse_times(cells.columns[layout.time_index])
        dates = np.where(dates == dates.astype("datetime64[D]"), dates + times, dates)
    price_indices = {
        index
        for columns in layout.columns_by_symbol.values()
        for role, index in columns.by_role.items()
        if role not in ("volume", *CHANGE_ROLES)
    }
    assigned_indices = price_indices | {layout.date_index, layout.time_index, layout.symbol_index}
    decimal_mark = request.decimal or infer_decimal_mark(
        [cells.columns[index] for index in sorted(price_indices)],
        [column for index, column in enumerate(cells.columns) if index not in assigned_indices],
        cells.has_semicolons,
    )
    selections = {symbol: (slice(None), columns) for symbol, columns in layout.columns_by_symbol.items()}
    table = PriceTable(cells, layout, dates, decimal_mark, dict(selections))
    _reject_second_header(table, price_indices)
    if layout.is_wide:
        _check_wide_table(table)
    return (
        table if layout.symbol_index is None else _split_long_table(table, cells.columns[layout.symbol_index], request)
    )


def _reject_second_header(table: PriceTable, price_indices: set[int]) -> None:
    """A header among the rows may repeat the first. One with other names means that the columns below it differ."""
    if not len(undated_rows := np.flatnonzero(np.isnat(table.dates))):
        return
    labels = convert_to_text(table.cells.columns[table.layout.date_index].iloc[undated_rows])
    header_labels = [label for label in labels.unique() if "date" in rank_roles(label)]
    for row in undated_rows[labels.isin(header_labels)][:1000]:
        # Before the data it may be a translation, and after the data a summary, unless no other header was found.
        if table.cells.names is not None and (np.isnat(table.dates[:row]).all() or np.isnat(table.dates[row:]).all()):
            continue
        for index in price_indices:
            name, expected = str(table.cells.columns[index].iloc[row]).strip(), table.layout.header[index]
            if is_column_name(name) and rank_roles(name).keys() != rank_roles(expected).keys():
                raise DataError(
                    f"a header in row {row + 1} of the data has {name} in column {expected}. Keep one header, above "
                    "rows that all have its columns."
                )


def _check_wide_table(table: PriceTable) -> None:
    """Raise unless a sample, the last 500 rows of the first 20 columns, shows that the columns are symbols."""
    rows = np.flatnonzero(~np.isnat(table.dates))
    rows = rows[np.argsort(table.dates[rows], kind="stable")][-500:]
    sample = {
        symbol: parse_numbers(table.cells.columns[columns.by_role["close"]].iloc[rows], table.decimal_mark)[0]
        for symbol, (_, columns) in islice(table.selections.items(), 20)
    }
    if objection := find_wide_table_objection(sample, table.dates[rows]):
        raise make_ambiguous_layout_error(table.selections, objection)


def _find_feature_index(feature: str, columns: SymbolColumns) -> int:
    if feature in PRICE_COLUMNS and feature in columns.by_role:
        return columns.by_role[feature]
    if (name := find_name(feature, columns.by_name)) is None:
        raise DataError(
            f"data.features lists {feature}, which is not a column. Choose from: {format_names(columns.by_name)}."
        )
    return columns.by_name[name]


def _split_long_table(table: PriceTable, symbol_column: pd.Series, request: DataRequest) -> PriceTable:
    """Replace the single selection of `table` by one for each symbol in `symbol_column`."""
    cells, dates, columns = table.cells, table.dates, table.layout.columns_by_symbol[""]
    rows_by_symbol = _group_rows_by_symbol(symbol_column, dates)
    close_column = cells.columns[columns.by_role.get("close", columns.by_role.get("adj_close", 0))]
    symbols = _detect_renamed_stock(rows_by_symbol, dates, close_column, table.decimal_mark)
    if symbols and not request.symbol_column:
        note = f"Read {format_names(symbols)} as one stock that was renamed: each takes up where the last one ends."
        cells = replace(cells, notes=(*cells.notes, note))
        return replace(table, cells=cells, selections={symbols[-1]: (slice(None), columns)})
    if len(rows_by_symbol) <= 1:
        return replace(table, selections={next(iter(rows_by_symbol), ""): (slice(None), columns)})
    merged_columns = [column if column is symbol_column else _merge_chunks(column) for column in cells.columns]
    cells, is_other = replace(cells, columns=merged_columns), np.ones(len(dates), dtype=bool)
    for rows in rows_by_symbol.values():
        is_other[rows] = False
    other_rows = np.flatnonzero(is_other)
    has_close = np.isfinite(parse_numbers(close_column.iloc[other_rows], table.decimal_mark)[0])
    if dropped_count := (has_close | ~np.isnat(dates[other_rows])).sum():
        note = f"Dropped {dropped_count:,} of the table's rows, which lack a symbol or a valid date."
        cells = replace(cells, notes=(*cells.notes, note))
    return replace(table, cells=cells, selections={symbol: (rows, columns) for symbol, rows in rows_by_symbol.items()})


def _merge_chunks(column: pd.Series) -> pd.Series:
    """Taking scattered rows of an Arrow column copies all of it, unless it has a single chunk."""
    if not isinstance(column.array, pd.arrays.ArrowExtensionArray):
        return column
    return pd.Series(pd.array(pyarrow.chunked_array(column).combine_chunks(), dtype=column.dtype))


def _group_rows_by_symbol(symbol_column: pd.Series, dates: Dates) -> dict[str, Ints]:
    """The row indices of each label that has a dated row. The other labels come from footers and repeated headers."""
    codes, labels = factorize_text(symbol_column)
    order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")  # a radix sort up to 16 bits
    rows_by_symbol: dict[str, Ints] = {}
    symbol_by_key: dict[str, str] = {}
    for label, rows in zip(labels, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True):
        if label and not np.isnat(dates[rows]).all():
            # msft and MSFT are merged under the more frequent spelling, unless they have a date in common.
            symbol = symbol_by_key.setdefault(key := normalize_name(label), label)
            if symbol == label or np.isin(dates[rows], dates[rows_by_symbol[symbol]]).any():
                rows_by_symbol[label] = rows
            else:
                earlier_rows = rows_by_symbol.pop(symbol)
                symbol_by_key[key] = label if len(rows) > len(earlier_rows) else symbol
                rows_by_symbol[symbol_by_key[key]] = np.union1d(earlier_rows, rows)
    return rows_by_symbol


def _detect_renamed_stock(
    rows_by_symbol: dict[str, Ints], dates: Dates, close_column: pd.Series, decimal_mark: str
) -> list[str]:
    """The symbols in chronological order if they are successive tickers of one stock, else an empty list.

    There must be 2 to 5, each with at least 20 rows, and each must start within 7 days and 15% of the previous
    symbol's last close.
    """
    if not 1 < len(rows_by_symbol) <= 5 or min(map(len, rows_by_symbol.values())) < 20:
        return []
    dated_rows = {symbol: rows[~np.isnat(dates[rows])] for symbol, rows in rows_by_symbol.items()}
    first_rows = {symbol: rows[dates[rows].argmin()] for symbol, rows in dated_rows.items()}
    symbols = sorted(first_rows, key=lambda symbol: dates[first_rows[symbol]])
    for old_symbol, new_symbol in pairwise(symbols):
        last_row, first_row = dated_rows[old_symbol][dates[dated_rows[old_symbol]].argmax()], first_rows[new_symbol]
        old_close, new_close = parse_numbers(close_column.iloc[[last_row, first_row]], decimal_mark)[0]
        gap_days = (dates[first_row] - dates[last_row]) / np.timedelta64(1, "D")
        if not (0 < gap_days <= 7 and abs(new_close - old_close) < 0.15 * old_close):
            return []
    return symbols


def _check_undated_rows(date_text: pd.Series, has_date: Mask, has_close: Mask, skip_invalid: bool) -> list[str]:
    """Return a note on rows with a close but no date: totals, footers and a live quote. Reject a malformed date.

    A date is malformed if its cell has a digit and is not a time of day, unless it is prose outside the dated rows.
    """
    if not len(rows := np.flatnonzero(~has_date & has_close)):
        return []
    cells = date_text.iloc[rows]
    is_interior = (rows > has_date.argmax()) & (rows < len(has_date) - has_date[::-1].argmax())
    is_footer = cells.str.contains("[A-Za-z]{4}").to_numpy() & ~is_interior
    is_malformed = cells.str.contains("[0-9]").to_numpy() & ~cells.str.match(TIME_PATTERN).to_numpy() & ~is_footer
    if is_malformed.any() and not (skip_invalid and has_date.any()):
        raise DataError(
            f"{cells[is_malformed].iloc[0][:40]!r} is not a date{' like the others' if has_date.any() else ''}. "
            "Correct it, or set data.date_format or data.date_column."
        )
    example = f" (such as {cells.iloc[0][:40]!r})" if cells.iloc[0] else ""
    return [f"Dropped {format_count(len(rows), 'row')} without a date{example}."]
