"""Locating the header among the rows of a file or sheet, and flattening a DataFrame's labels. Both produce `Cells`."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd

from foretick.data.readers.column_names import is_price_name, rank_roles
from foretick.data.readers.dates import convert_to_text, is_date
from foretick.data.readers.numbers import is_currency, is_number
from foretick.formatting import format_count

HEAD_ROW_COUNT = 200
"""The number of leading rows that are searched for the header."""
_MAX_TITLE_COUNT = 10
"""The number of rows above the header that may have the shape of data."""
type Rows = list[list[str]]


@dataclass(frozen=True, eq=False)
class Cells:
    """A table's data columns, with their values not yet parsed.

    `names` is None if there is no header. `symbols` is the second level of a two-level header, as yfinance writes.
    `has_semicolons` says that the separator was a semicolon, which suggests decimal commas.
    `legacy_encoding` is the detected encoding unless it is Unicode: text in another code page can be valid in it too.
    """

    columns: list[pd.Series]
    names: list[str] | None
    symbols: list[str] | None = None
    has_semicolons: bool = False
    notes: tuple[str, ...] = ()
    legacy_encoding: str | None = None


@dataclass(frozen=True)
class Header:
    """`data_start` is the index of the first row after the header. The other fields are as in `Cells`."""

    data_start: int
    names: list[str] | None = None
    symbols: list[str] | None = None
    notes: tuple[str, ...] = ()

    def extract_cells(self, grid: pd.DataFrame) -> Cells:
        """The data columns of `grid`, whose leading rows were passed to `find_header`."""
        columns = [column for _, column in grid.iloc[self.data_start :].items()]
        names, symbols = (
            None if row is None else (row + [""] * len(columns))[: len(columns)] for row in (self.names, self.symbols)
        )
        return Cells(columns, names, symbols, notes=self.notes)


def is_data_row(row: list[str]) -> bool:
    """Whether `row` has a date and, in another cell, a number."""
    date_index = _find_date_index(row) if len(row) > 1 else None
    return date_index is not None and any(is_number(cell) for index, cell in enumerate(row) if index != date_index)


def is_column_name(cell: str) -> bool:
    """Whether `cell` is a recognised name of a price or date column. A cell that ends in a digit is a value."""
    return bool(cell) and not cell[-1].isdigit() and (is_price_name(cell) or "date" in rank_roles(cell))


def is_range_header(row: list[str]) -> bool:
    """Whether `row` is 0, 1, 2, ..., which pandas writes for a frame without column names."""
    labels = list(filter(None, row))
    return len(labels) > 1 and all(label == str(index) for index, label in enumerate(labels))


def find_header(rows: Rows) -> Header:
    """Locate the header among a table's leading `rows`. A note counts the rows above it that resemble data."""
    rows = [[cell.strip() for cell in row] for row in rows]
    body = _find_body_rows(rows)
    if (header_index := _find_header_index(rows, body)) is None:
        header = Header(body[0] if body else 0)
    else:
        date_index = next((_find_date_index(rows[index]) for index in body if index > header_index), None)
        header = _read_header_levels(rows, header_index, date_index or 0)
    above = enumerate(rows[: header.data_start if header_index is None else header_index])
    if skipped := [" ".join(row)[:40] for index, row in above if index in body or is_data_row(row)]:
        note = f"Dropped {format_count(len(skipped), 'row')} above the table (such as {skipped[0]!r})."
        return replace(header, notes=(note,))
    return header


def read_grid_cells(grid: pd.DataFrame) -> Cells:
    """Split a worksheet, whose rows include titles and the header, into column names and data."""
    text_columns = (convert_to_text(column) for _, column in grid.head(HEAD_ROW_COUNT).items())
    return find_header([list(row) for row in zip(*text_columns, strict=True)]).extract_cells(grid)


def read_frame_cells(frame: pd.DataFrame) -> Cells:
    """The columns of `frame`, preceded by the levels of its index unless that is a RangeIndex."""
    if isinstance(frame.index, pd.PeriodIndex):
        is_weekly = frame.index.freqstr.startswith("W")
        frame = frame.set_axis(frame.index.end_time.normalize() if is_weekly else frame.index.start_time)
    levels = [
        ["" if label is None else str(label).strip() for label in frame.columns.get_level_values(level)]
        for level in range(frame.columns.nlevels)
    ]
    # The level with the most price names holds the column names, and the next one the symbols.
    levels.sort(key=lambda level: -sum(map(is_price_name, level)))
    names = [re.sub(r"^Unnamed: \d+.*", "", name) for name in levels[0]]
    columns = [column for _, column in frame.items()]
    symbols = levels[1] if len(levels) > 1 else None
    if symbols is None and len(frame) and _may_contain_header_rows(frame):
        head = frame.head(4).astype(object).set_axis(range(len(names)), axis=1).astype("str").fillna("")
        header = find_header([names, *map(list, head.to_numpy())])
        if header.symbols and header.names:
            names, symbols = header.names, header.symbols
            columns = [column.iloc[header.data_start - 1 :] for column in columns]
    if isinstance(frame.index, pd.RangeIndex):
        return Cells(columns, None if isinstance(frame.columns, pd.RangeIndex) else names, symbols)
    index = columns[0].index if columns else frame.index
    index_columns = [pd.Series(index.get_level_values(level)) for level in range(index.nlevels)]
    index_names = ["" if name is None else str(name) for name in index.names]
    return Cells(index_columns + columns, index_names + names, symbols and [""] * index.nlevels + symbols)


def _find_body_rows(rows: Rows) -> list[int]:
    """The indices of the rows with the most common shape. A title may have a date and a number too, but in another.

    The shape is the index of the date and the length or, if few dates are recognised, which cells have digits.
    """
    shapes: dict[int, object] = {i: (_find_date_index(row), len(row)) for i, row in enumerate(rows) if is_data_row(row)}
    dated_rows = _select_commonest_shape(shapes)
    if 4 * len(dated_rows) >= len(rows):
        return dated_rows
    digit_shapes: dict[int, object] = {
        index: tuple(bool(re.search("[0-9]", cell)) for cell in row)
        for index, row in enumerate(rows)
        if any(map(is_number, row)) and not any(map(is_column_name, row)) and not is_range_header(row)
    }
    digit_rows = _select_commonest_shape(digit_shapes)
    return dated_rows if 4 * len(dated_rows) >= len(digit_rows) else digit_rows


def _select_commonest_shape(shapes: dict[int, object]) -> list[int]:
    return [index for shape, _ in Counter(shapes.values()).most_common(1) for index in shapes if shapes[index] == shape]


def _find_header_index(rows: Rows, body: list[int]) -> int | None:
    """The row with the most recognised column names, if it has two, else the fullest row above the `body`."""
    # Names further down belong to a footer or to another table.
    name_counts = [sum(map(is_column_name, row)) for row in rows[: next(iter(body[_MAX_TITLE_COUNT:]), None)]]
    if max(name_counts, default=0) >= 2:
        # Notes above the table may use these names too, among many other words, so the shorter row wins a tie.
        return max(range(len(name_counts)), key=lambda index: (name_counts[index], -_count_filled_cells(rows[index])))
    min_cell_count = max(_count_filled_cells(rows[body[0]]) - 1, 1) if body else 2
    # A tie goes to the row nearest the body or, if there is none, to the first.
    indices = reversed(range(body[0])) if body else range(len(rows))
    candidates = (index for index in indices if _is_header_candidate(rows[index], min_cell_count))
    return max(candidates, key=lambda index: (_count_filled_cells(rows[index]), name_counts[index]), default=None)


def _may_contain_header_rows(frame: pd.DataFrame) -> bool:
    """pd.read_csv keeps all header rows but the first as data, which turns the numeric columns into text."""
    return not any(map(pd.api.types.is_float_dtype, frame.dtypes)) and isinstance(frame.iat[0, -1], str)


def _find_date_index(row: list[str]) -> int | None:
    return next((index for index, cell in enumerate(row) if cell and is_date(cell)), None)


def _count_filled_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_header_candidate(row: list[str], min_cell_count: int) -> bool:
    is_title = _count_filled_cells(row) == 1 and bool(row[0]) and not (len(row) == 1 and is_price_name(row[0]))
    has_values = _find_date_index(row) is not None or sum(bool(re.fullmatch(r"\d+[.,]\d+", cell)) for cell in row) > 1
    return _count_filled_cells(row) >= min_cell_count and not is_title and not has_values


def _read_header_levels(rows: Rows, header_index: int, date_index: int) -> Header:
    """Look for a row of symbols just below or above the names, as pandas saves a frame with two column levels.

    In the column `date_index`, such a header has the levels' names, and then the index's name on a separate row:

        Price,Close,Close
        Ticker,AAPL,MSFT
        Date,,
    """
    names, symbols, data_start = rows[header_index], None, header_index + 1
    next_index = next((index for index in range(data_start, len(rows)) if any(rows[index])), None)
    previous_row = next((row for row in reversed(rows[:header_index]) if any(row)), None)
    if next_index and _is_symbol_row(rows[next_index], expanded := _expand_level(names, rows[next_index]), date_index):
        names, symbols, data_start = expanded, rows[next_index], next_index + 1
    elif previous_row and _is_symbol_row(expanded := _expand_level(previous_row, names), names, date_index):
        symbols = expanded
    for index, row in enumerate(rows[data_start : data_start + 2], data_start):
        if _count_filled_cells(row) == 1 and date_index < len(row) and "date" in rank_roles(row[date_index]):
            names, data_start = [*names[:date_index], row[date_index], *names[date_index + 1 :]], index + 1
    return Header(data_start, names, symbols)


def _expand_level(upper_row: list[str], lower_row: list[str]) -> list[str]:
    """Restore the repeated labels of `upper_row`, which a workbook leaves empty and pd.read_csv numbers (Close.1)."""
    distinct_labels = set(upper_row)
    labels = [stem if (stem := re.sub(r"\.\d+$", "", label)) in distinct_labels else label for label in upper_row]
    labels += [""] * (len(lower_row) - len(upper_row))
    for index in range(2, len(lower_row)):
        if lower_row[index] and not labels[index]:
            labels[index] = labels[index - 1]
    return labels


def _is_symbol_row(row: list[str], names: list[str], date_index: int) -> bool:
    """Whether `row` gives the symbol of each price column in `names`.

    Titles, units, names in a second language and a live quote also occur next to a header, and must not match.
    """
    pairs = [
        (name, symbol)
        for index, (name, symbol) in enumerate(zip(names, row, strict=False))
        if index != date_index and is_price_name(name)
    ]
    symbols = {symbol for _, symbol in pairs}
    if not pairs or "" in symbols or len(set(pairs)) < len(pairs) or _find_date_index(row) is not None:
        return False
    # A numeric symbol is all digits (600519) or ends in a capital (7203.T). Any other number is a price.
    if any(is_number(symbol) and not re.fullmatch(r"[0-9]+|.*[A-Z]", symbol) for symbol in symbols):
        return False
    if len({name for name, _ in pairs}) < len(pairs):  # a name repeats, once for each symbol
        return True
    # Otherwise there must be one symbol, in a row labelled Ticker, Symbol or nothing, and no column of symbols.
    has_symbol_label = date_index >= len(row) or re.fullmatch(r"(?i)(tickers?|symbols?)?", row[date_index])
    has_symbol_column = any("symbol" in rank_roles(name) for name in names)
    is_ticker = re.fullmatch(r"[\w^][\w=.&/-]*", pairs[0][1]) and not is_currency(pairs[0][1])
    return bool(len(symbols) == 1 and has_symbol_label and is_ticker and not has_symbol_column)
