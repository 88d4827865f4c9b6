"""`data.members`: a file of `symbol,start,end` that says who belongs to the universe on each date."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Mask, format_date
from foretick.data.readers import files
from foretick.data.readers.column_names import normalize_name
from foretick.data.readers.dates import convert_to_text, parse_dates
from foretick.data.readers.headers import Cells
from foretick.data.readers.layouts import rank_columns
from foretick.data.readers.price_table import SymbolIndex
from foretick.errors import DataError
from foretick.formatting import format_count, format_names

_NAME_PATTERNS = {
    "symbol": "concode|成分券代码|member|constituent",
    "start": "(date)?(start|begin|from|in|added|entry|joined|effective)(date(time)?)?|(纳入|调入|开始|起始)(日期)?",
    "end": "(date)?(end|to|thru|until|out|removed|exit|left)(date(time)?)?|(剔除|调出|结束|截止)(日期)?",
}
_OPEN_BOUND_PATTERN = r"(?i)\W*(n/?a|nat|nan|null|none|present|current|now|today|open|ongoing|至今)?\W*|.*9999.*"
_FIRST_DAY, _LAST_DAY = np.datetime64("0001-01-01"), np.datetime64("9999-12-31")


@dataclass(frozen=True, eq=False)
class Members:
    """One element for each period of membership. `starts` and `ends` are days, and both are inclusive."""

    symbols: list[str]
    starts: Dates
    ends: Dates
    notes: tuple[str, ...]

    def build_mask(self, dates: Dates, symbols: Sequence[str]) -> tuple[Mask, list[str]]:
        """The membership, of shape (dates, symbols), and the members within `dates` that are not among `symbols`."""
        days, index = dates.astype("datetime64[D]"), SymbolIndex(symbols)
        column_indices = {symbol: column_index for column_index, symbol in enumerate(symbols)}
        mask, unmatched = np.zeros((len(dates), len(symbols)), dtype=bool), list[str]()
        starts, stops = np.searchsorted(days, self.starts), np.searchsorted(days, self.ends, side="right")
        for name, start, stop in zip(self.symbols, starts, stops, strict=True):
            if symbol := index.find_symbol(name):
                mask[start:stop, column_indices[symbol]] = True
            elif start < stop:
                unmatched.append(name)
        return mask, list(dict.fromkeys(unmatched))


def read_members(path: str, date_format: str | None) -> Members:
    """Read any format of a price file. `date_format` is used only if the dates are ambiguous or unrecognised."""
    try:
        cells = files.read_cells(Path(path).expanduser(), None, None)
        symbols, starts, ends = (convert_to_text(cells.columns[index]).to_numpy() for index in _find_columns(cells))
        # Skip empty rows, repeated headers and footers.
        has_digits = np.array([bool(re.search("[0-9]", text)) for text in starts + ends], dtype=bool)
        is_period = has_digits | np.array(
            [bool(re.fullmatch(r"\S+", symbol) and re.fullmatch(_OPEN_BOUND_PATTERN, start))
             for symbol, start in zip(symbols, starts, strict=True)], dtype=bool
        )  # fmt: skip
        if not is_period.any():
            raise DataError("it has no rows. Add one of symbol,start,end for each period of membership.")
        if (is_unnamed := is_period & (symbols == "")).any():
            raise DataError(f"the row that starts on {starts[is_unnamed][0][:40]} has no symbol. Add it.")
        symbols = symbols[is_period]
        starts, ends = _parse_bounds(symbols, np.stack([starts[is_period], ends[is_period]]), date_format)
        if (is_reversed := starts > ends).any():
            row = is_reversed.argmax()
            raise DataError(f"{symbols[row]} starts on {starts[row]}, after its end on {ends[row]}. Correct the row.")
    except DataError as error:
        raise DataError(f"data.members={path}: {error}") from None
    return Members(list(symbols), starts, ends, tuple(f"data.members: {note}" for note in cells.notes))


def describe_unpriced_members(names: Sequence[str], dates: Dates) -> str:
    return (
        f"There are no prices for {format_count(len(names), 'member')} of data.members between "
        f"{format_date(dates[0])} and {format_date(dates[-1])} ({format_names(names, 5)}). If they were delisted, the "
        "universe carries survivorship bias."
    )


def _find_columns(cells: Cells) -> list[int]:
    """The indices of the symbol, start and end. Without a header, as in Qlib's files, they are in that order."""
    if cells.names is None:
        if len(cells.columns) != 3:
            raise DataError("it has no header. Add the header symbol,start,end.")
        return [0, 1, 2]
    keys = [normalize_name(name) for name in cells.names]
    indices = {
        role: [index for index, key in enumerate(keys) if re.fullmatch(pattern, key)]
        for role, pattern in _NAME_PATTERNS.items()
    }
    indices["symbol"] += rank_columns(dict(enumerate(cells.names)), "symbol")
    if missing_roles := [role for role in indices if not indices[role]]:
        raise DataError(
            f"it has no column {missing_roles[0]} (its columns are: {format_names(cells.names)}). "
            "Name the columns symbol, start and end."
        )
    return [candidates[0] for candidates in indices.values()]


def _parse_bounds(symbols: np.ndarray, text: np.ndarray, date_format: str | None) -> Dates:
    """Parse both rows of `text`, the starts and the ends, together, so that they get one order of day and month."""
    cells = pd.Series(text.ravel(), dtype="str")
    is_dated = ~cells.str.fullmatch(_OPEN_BOUND_PATTERN).to_numpy()
    days = np.repeat([_FIRST_DAY, _LAST_DAY], len(symbols))
    if is_dated.any():
        try:
            days[is_dated] = parse_dates(cells[is_dated])
        except DataError:
            if not date_format:
                raise
            days[is_dated] = np.datetime64("NaT", "D")
        if date_format and np.isnat(days).any():
            days[is_dated] = parse_dates(cells[is_dated], date_format)
    if np.isnat(days).any():
        index = int(np.isnat(days).argmax())
        bound, row = divmod(index, len(symbols))
        raise DataError(
            f"the {('start', 'end')[bound]} of {symbols[row]} is {cells[index][:40]!r}, which is not a date. "
            "Write it as 2020-01-31, or leave it empty for an open period."
        )
    is_end_month = cells.str.fullmatch("[0-9]{4}[-/][0-9]{1,2}").to_numpy() & (np.arange(len(days)) >= len(symbols))
    next_months = days[is_end_month].astype("datetime64[M]") + np.timedelta64(1, "M")
    days[is_end_month] = next_months - np.timedelta64(1, "D")
    return days.reshape(2, -1)
