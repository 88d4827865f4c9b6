"""Inferring which columns of a table hold the dates, the symbols and each symbol's prices.

The supported layouts:

- single: one symbol, with columns such as Date, Open and Close;
- long: as above, with a column of symbols;
- wide: one column of closes per symbol;
- grouped: several columns per symbol, named by a second header level or by names such as AAPL.Close.

Throughout, an index is a position in `Cells.columns`, and `names` maps the index of each candidate column to its name.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.data.prices import DataRequest
from foretick.data.readers.column_names import (
    CHANGE_ROLES,
    PRICE_ROLES,
    is_price_name,
    is_ticker_name,
    normalize_name,
    rank_roles,
    split_role_and_symbol,
)
from foretick.data.readers.dates import TIME_PATTERN, convert_to_text, is_date, parse_dates
from foretick.data.readers.headers import Cells, is_range_header
from foretick.data.readers.numbers import find_unambiguous_decimal_mark, is_number, parse_numbers
from foretick.data.readers.symbol_evidence import is_price_like
from foretick.errors import DataError
from foretick.formatting import format_names

_ROLE_BY_INITIAL = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}
_CLOSE_ROLES = {"close", "adj_close"}
_SAMPLE_SIZE = 24
_MAX_FIELD_COUNT = 100


@dataclass(frozen=True)
class SymbolColumns:
    """The indices of one symbol's columns: by price role, and by header name, in which features are looked up."""

    by_role: dict[str, int]
    by_name: dict[str, int]


@dataclass(frozen=True)
class Layout:
    """The indices of a table's columns. `series_index` is NSE's Series column (EQ, BL, ...).

    `columns_by_symbol` has the single key '' unless the header names the symbols. `label_indices` are the other columns
    that may identify a symbol. `is_wide` says that unrecognised names were taken as symbols, which needs evidence.
    """

    date_index: int
    time_index: int | None
    symbol_index: int | None
    series_index: int | None
    columns_by_symbol: dict[str, SymbolColumns]
    header: list[str]
    label_indices: list[int]
    is_wide: bool


def infer_layout(cells: Cells, request: DataRequest) -> Layout:
    """Assign the date, time, symbol and price columns, in that order. The `*_column` options of `request` override."""
    if is_range_header(cells.names or []):
        cells = replace(cells, names=None)
    header = cells.names or [str(index + 1) for index in range(len(cells.columns))]
    # A saved model receives canonical column names, whatever the layout of its training file.
    is_declared_wide = request.layout == "wide" and not request.close_column and "close" not in header
    # O, H, L and C are tickers too, so they count as initials only in a narrow table.
    has_initials = len(header) <= 12 and not is_declared_wide and set("ohlc") <= {name.lower() for name in header}
    if has_initials and not any("close" in rank_roles(name) for name in header):
        header = [_ROLE_BY_INITIAL.get(name.lower(), name) for name in header]
    date_index = (
        _resolve_column_option(header, "date_column", request.date_column)
        if request.date_column
        else _infer_date_column(cells, header, request)
    )
    names = {index: name for index, name in enumerate(header) if index != date_index and name not in request.features}
    time_index = _infer_time_column(cells, names, date_index)
    names = {index: name for index, name in names.items() if index != time_index}
    if request.symbol_column:
        symbol_index: int | None = _resolve_column_option(header, "symbol_column", request.symbol_column)
    else:
        symbol_index = None if is_declared_wide else _infer_symbol_column(cells, names, date_index)
    value_names = {i: name for i, name in enumerate(header) if i not in (date_index, time_index, symbol_index)}
    named_columns = None if is_declared_wide else _infer_price_columns(cells, value_names, header, request)
    columns_by_symbol = named_columns or _infer_wide_columns(cells, value_names, request, is_declared_wide)
    if symbol_index is not None:
        # In a long table the header cannot name symbols, so several "symbols" are candidates for the close.
        if len(columns_by_symbol) > 1:
            raise _make_no_close_error(columns_by_symbol)
        columns_by_symbol = {"": next(iter(columns_by_symbol.values()))}
    series_index = next(iter(rank_columns(names, "series")), None)
    label_indices = _find_label_columns(cells, names, symbol_index, columns_by_symbol)
    is_wide = not (named_columns or is_declared_wide) and len(columns_by_symbol) > 1
    return Layout(date_index, time_index, symbol_index, series_index, columns_by_symbol, header, label_indices, is_wide)


def merge_date_columns(cells: Cells, request: DataRequest) -> Cells:
    """Merge columns named Year, Month and optionally Day into one named date, unless another column holds dates."""
    header = cells.names or []
    indices = {normalize_name(name): index for index, name in enumerate(header)}
    if not {"year", "month"} <= indices.keys() or "date" in indices or cells.symbols or request.date_column:
        return cells
    if any(_holds_dates(cells.columns[index]) for index, name in enumerate(header) if not is_price_name(name)):
        return cells
    part_indices = [indices[name] for name in ("year", "month", "day") if name in indices]
    other_indices = [
        index for index, name in enumerate(header) if index not in part_indices or name in request.features
    ]
    year, *month_and_day = (convert_to_text(cells.columns[index]) for index in part_indices)
    columns = [year.str.cat(month_and_day, sep="-").str.strip("-"), *(cells.columns[index] for index in other_indices)]
    return replace(cells, columns=columns, names=["date", *(header[index] for index in other_indices)])


def find_name(query: str, names: Collection[str]) -> str | None:
    """`query` if it is in `names`, else the first name that equals it after `normalize_name`."""
    key = normalize_name(query)
    return query if query in names else next((name for name in names if key and normalize_name(name) == key), None)


def make_ambiguous_layout_error(candidates: Collection[str], reason: str) -> DataError:
    """The error for numeric columns that may be the fields of one symbol or the closes of several."""
    return DataError(
        f"the columns may be symbols or the fields of one symbol: {reason}. Set data.close_column to one of "
        f"{format_names(candidates)}, or set data.layout=wide if each is a symbol."
    )


def _resolve_column_option(header: list[str], option: str, value: str) -> int:
    """The index of the column that `data.{option}={value}` selects, by name or by 1-based position."""
    if (name := find_name(value, header)) is not None:
        return header.index(name)
    if value.isdecimal() and 1 <= int(value) <= len(header):
        return int(value) - 1
    raise DataError(
        f"data.{option}={value} is not a column. Use a 1-based position, or one of: {format_names(header)}."
    )


def _make_no_close_error(candidates: Collection[str]) -> DataError:
    return DataError(f"no column is named as the close. Set data.close_column to one of: {format_names(candidates)}.")


def rank_columns(names: dict[int, str], role: str) -> list[int]:
    """The indices of the columns whose name can denote `role`, best match first."""
    indices = (index for index, name in names.items() if role in rank_roles(name))
    return sorted(indices, key=lambda index: rank_roles(names[index])[role])


def _sample_cells(column: pd.Series) -> list[str]:
    """Non-empty cells at evenly spaced rows or, if those are all empty, the first non-empty cells."""
    sample = [cell for cell in convert_to_text(column.iloc[:: len(column) // _SAMPLE_SIZE + 1]) if cell]
    if not sample and len(column) > _SAMPLE_SIZE:
        text = convert_to_text(column)
        return list(text[text != ""].head(_SAMPLE_SIZE))
    return sample


def _is_majority(column: pd.Series, predicate: Callable[[str], object]) -> bool:
    """Whether `predicate` holds for at least half of the sampled cells that contain a digit."""
    sample = [cell for cell in _sample_cells(column) if re.search("[0-9]", cell)]
    return bool(sample) and 2 * sum(bool(predicate(cell)) for cell in sample) >= len(sample)


def _holds_dates(column: pd.Series) -> bool:
    return _is_majority(column, is_date)


def _holds_six_digit_dates(column: pd.Series, request: DataRequest) -> bool:
    """Finam and MetaStock write 230201. Unlike a price or a stock code, it varies and is always a valid date."""
    sample = set(_sample_cells(column))
    if len(sample) < 2 or not all(re.fullmatch("[0-9]{2}[0-3][0-9][0-9]{2}", cell) for cell in sample):
        return False
    return not np.isnat(parse_dates(column, request.date_format)).any()


def _holds_times(column: pd.Series, is_named_time: bool) -> bool:
    """Bare digits, such as 93000, and a suffix after the time count only in a column that is named as a time."""
    pattern = f"{TIME_PATTERN}|[0-9]{{1,6}}$" if is_named_time else f"{TIME_PATTERN}$"
    return _is_majority(column, re.compile(pattern).match)


def _holds_numbers(column: pd.Series) -> bool:
    """True for an empty column too, so that a symbol without prices is listed, and fails by name when it is loaded."""
    if pd.api.types.is_numeric_dtype(column):
        return True
    sample = [cell for cell in _sample_cells(column) if not re.fullmatch(r"(?i)\W*(n/?a|nan|null|none|nd)?\W*", cell)]
    return 2 * sum(map(is_number, sample)) >= len(sample)


def _have_different_values(cells: Cells, indices: list[int]) -> bool:
    return any(not cells.columns[index].equals(cells.columns[indices[0]]) for index in indices[1:])


def _infer_date_column(cells: Cells, header: list[str], request: DataRequest) -> int:
    """Try, in order: a sole column named Date; date-like names; any column of dates; `parse_dates` on a likely one."""
    name_matches = rank_columns(dict(enumerate(header)), "date")
    # pd.read_csv renames a second Date column to Date.1.
    if (
        len(name_matches) == 1
        and rank_roles(name := header[name_matches[0]])["date"] == 0
        and f"{name}.1" not in header
    ):
        return name_matches[0]
    if candidates := [index for index in name_matches if _holds_dates(cells.columns[index])]:
        duplicates = [
            index for index, name in enumerate(header) if re.sub(r"\.\d+$", "", name) == header[candidates[0]]
        ]
        if _have_different_values(cells, duplicates):
            raise DataError(
                f"columns {format_names(str(index + 1) for index in duplicates)} hold different dates, as if tables "
                "were side by side. Select one table by position, with data.date_column and data.close_column."
            )
        # Of a column of days and one of full timestamps, only the latter identifies intraday bars.
        return max(candidates, key=lambda index: cells.columns[index].head(200).nunique())
    is_numeric = [all(map(is_number, _sample_cells(column.head(9)))) for column in cells.columns]
    for index in sorted(range(len(header)), key=lambda index: is_numeric[index]):  # text columns first
        # A volume can look like Unix time.
        is_price = index > 0 and is_numeric[index] and is_price_name(header[index])
        if not is_price and _holds_dates(cells.columns[index]):
            return index
        if cells.names is None and _holds_six_digit_dates(cells.columns[index], request):
            return index
    # Excel serial numbers, years and `date_format` apply only to a date-like name, or the latter to the first column.
    for index in name_matches or ([0] if header and request.date_format else []):
        if not np.isnat(parse_dates(cells.columns[index].head(200), request.date_format)).all():
            return index
    raise DataError(
        f"no column holds dates. Set data.date_column (the columns are: {format_names(header)}) and data.date_format."
    )


def _infer_time_column(cells: Cells, names: dict[int, str], date_index: int) -> int | None:
    """A column of times of day: one that is named as such or, without a header, the one after the dates."""
    candidates = rank_columns(names, "time") if cells.names else [index for index in names if index == date_index + 1]
    if not cells.names and candidates and len(cells.columns) > date_index + 2:
        # Unnamed digits, such as 093000, are times if they are all zero or if the dates repeat.
        sample = _sample_cells(cells.columns[date_index + 1])
        is_time = all(re.fullmatch("[0-2]?[0-9][0-5][0-9]00|0", cell) for cell in sample)
        if is_time and (not any(map(int, sample)) or cells.columns[date_index].head(200).duplicated().mean() > 0.4):
            return date_index + 1
    return next((index for index in candidates if _holds_times(cells.columns[index], bool(cells.names))), None)


def _infer_symbol_column(cells: Cells, names: dict[int, str], date_index: int) -> int | None:
    """Try, in order: a symbol-like name; text before the dates of a headerless table; a key of repeated dates."""
    if cells.symbols:
        return None
    for index in rank_columns(names, "symbol"):
        sample = _sample_cells(cells.columns[index])
        if sample and not any(re.fullmatch(r"-?[0-9]+[.,][0-9]+", cell) for cell in sample):
            return index
    if (
        cells.names is None
        and date_index in (1, 2)
        and not any(map(is_number, _sample_cells(cells.columns[0]) or ["0"]))
    ):
        return 0
    candidates = (index for index, name in names.items() if normalize_name(name) == "index" or not rank_roles(name))
    dates = cells.columns[date_index]
    return next((index for index in candidates if _is_symbol_column(cells.columns[index], dates)), None)


def _is_symbol_column(column: pd.Series, dates: pd.Series) -> bool:
    """Whether `column` is text that makes the repeated `dates` unique: (date, label) pairs almost never repeat."""
    is_text = not (_holds_numbers(column) or _holds_dates(column) or _holds_times(column, is_named_time=False))
    if not is_text or dates.duplicated().mean() < 0.2:
        return False
    return bool(2 * column.nunique() <= len(column) and pd.concat([dates, column], axis=1).duplicated().mean() < 0.01)


def _find_label_columns(
    cells: Cells, names: dict[int, str], symbol_index: int | None, columns_by_symbol: dict[str, SymbolColumns]
) -> list[int]:
    """`Layout.label_indices`: text or, left of the prices, numeric codes. Beside a ticker, only CRSP's PERMNO."""
    if symbol_index is not None or len(columns_by_symbol) > 1:
        return [index for index, name in names.items() if index != symbol_index and name.lower() == "permno"]
    first_price_index = min(next(iter(columns_by_symbol.values())).by_role.values())
    return [
        index
        for index, name in names.items()
        if not rank_roles(name).keys() - {"date"}
        and not _holds_dates(column := cells.columns[index])
        and (
            not _holds_numbers(column)
            or (index < first_price_index and _is_majority(column, re.compile("(?!(19|20)..$)[0-9]{1,9}$").match))
        )
    ]


def _infer_price_columns(
    cells: Cells, names: dict[int, str], header: list[str], request: DataRequest
) -> dict[str, SymbolColumns] | None:
    """`Layout.columns_by_symbol`, from the columns that hold no dates, times or symbols. None if no close is named."""
    if cells.symbols and (
        groups := _group_by_symbol(cells, {i: (name, cells.symbols[i]) for i, name in names.items()}, request)
    ):
        return groups
    by_name = {name: index for index, name in reversed(names.items()) if name}  # the first of equal names wins
    by_role = _assign_roles_by_name(cells, names)
    if request.close_column:
        close_index = _resolve_column_option(header, "close_column", request.close_column)
        return {"": SymbolColumns(_override_close(by_role, close_index), by_name)}
    if cells.names is None:
        return {"": SymbolColumns(_assign_roles_by_position(cells, list(names)), by_name)}
    has_no_time_or_symbol = len(names) == len(header) - 1
    if not (has_no_time_or_symbol and _is_nav_a_ticker(cells, names, request)):
        ambiguous_closes = _find_ambiguous_closes(cells, names, by_role)
        if not ambiguous_closes and by_role.keys() & _CLOSE_ROLES:
            return {"": SymbolColumns(by_role, by_name)}
        labels = {index: split_role_and_symbol(name) or (name, "") for index, name in names.items()}
        if (groups := _group_by_symbol(cells, labels, request)) and (len(groups) > 1 or not ambiguous_closes):
            return {symbol: replace(group, by_name=group.by_name | by_name) for symbol, group in groups.items()}
        if ambiguous_closes:
            raise DataError(
                f"columns {format_names(str(index + 1) for index in ambiguous_closes)} are each named as the close. "
                "Select one with data.close_column."
            )
    return None


def _is_nav_a_ticker(cells: Cells, names: dict[int, str], request: DataRequest) -> bool:
    """NAV is a fund's net asset value, a close, but Navistar's ticker beside three others. Fewer are ambiguous."""
    if [name for name in names.values() if "close" in rank_roles(name)] != ["NAV"]:
        return False
    tickers = [
        name
        for index, name in names.items()
        if is_ticker_name(name)
        and " " not in name
        and not rank_roles(name).keys() - {"date"}
        and name not in request.features
        and _holds_numbers(cells.columns[index])
    ]
    if 0 < len(tickers) < 3:
        raise make_ambiguous_layout_error(["NAV", *tickers], "NAV is both a net asset value and a ticker")
    return bool(tickers)


def _parse_head_numbers(column: pd.Series) -> Floats:
    head = column.head(500)
    return parse_numbers(head, find_unambiguous_decimal_mark([head]) or "point")[0]


def _assign_roles_by_name(cells: Cells, names: dict[int, str]) -> dict[str, int]:
    """The index of the best-named column for each of `PRICE_ROLES` and `CHANGE_ROLES` that has one."""
    by_role = {role: indices[0] for role in PRICE_ROLES + CHANGE_ROLES if (indices := rank_columns(names, role))}
    if len(volume_indices := rank_columns(names, "volume")) > 1:
        # Prefer a nonzero column: MetaTrader exports a real volume of zeros beside the tick volume.
        nonzero = (
            index for index in volume_indices if re.search("[1-9]", "".join(_sample_cells(cells.columns[index])))
        )
        by_role["volume"] = next(nonzero, volume_indices[0])
    if {"high", "low", "close"} <= by_role.keys() and normalize_name(names[by_role["close"]]) == "value":
        # Beside a high and a low, Value is usually the turnover, which far exceeds the high.
        high, value = (parse_numbers(cells.columns[by_role[role]].head(500), "point")[0] for role in ("high", "close"))
        if (value > 2 * high).any():
            del by_role["close"]
    return by_role


def _assign_roles_by_position(cells: Cells, indices: list[int]) -> dict[str, int]:
    """The roles in a headerless table.

    A single numeric column is the close. Otherwise the first four consecutive ones that satisfy
    low <= open, close <= high are those prices, followed by an optional adjusted close and the volume.
    """
    heads = {index: cells.columns[index].head(500) for index in indices}
    decimal_mark = find_unambiguous_decimal_mark(list(heads.values())) or "point"
    values = {index: parse_numbers(column, decimal_mark)[0] for index, column in heads.items()}
    indices = [index for index in indices if np.isfinite(values[index]).any()]
    if len(indices) == 1:
        return {"close": indices[0]}
    for offset in range(min(len(indices) - 3, 3)):
        opens, high, low, close, *trailing = (values[index] for index in indices[offset:])
        is_in_range = (low <= np.minimum(opens, close)) & (np.maximum(opens, close) <= high)
        if is_in_range[np.isfinite(close)].mean() > 0.95:
            has_adjusted_close = len(trailing) == 2 and _is_adjusted_close(trailing[0], close)
            trailing_roles = ("adj_close", "volume") if has_adjusted_close else ("volume",)
            return dict(zip(("open", "high", "low", "close", *trailing_roles), indices[offset:], strict=False))
    raise DataError(
        "it has no header, and the close cannot be inferred. Set data.close_column to its 1-based position."
    )


def _is_adjusted_close(values: Floats, close: Floats) -> bool:
    """Whether `values / close` is at most 1 and piecewise constant, which is not so for a volume."""
    is_positive = (values > 0) & (close > 0)
    log_ratios = np.log(values[is_positive] / close[is_positive])
    return len(log_ratios) > 1 and bool(log_ratios.max() < 1e-3 and np.median(np.abs(np.diff(log_ratios))) < 1e-3)


def _find_ambiguous_closes(cells: Cells, names: dict[int, str], by_role: dict[str, int]) -> list[int]:
    """The indices of the columns whose names rank equally as the close, if their values differ."""
    ranks = {index: rank_roles(name).get("close") for index, name in names.items()}
    tied_indices = [index for index in names if "close" in by_role and ranks[index] == ranks[by_role["close"]]]
    return tied_indices if _have_different_values(cells, tied_indices) else []


def _override_close(by_role: dict[str, int], close_index: int) -> dict[str, int]:
    """`by_role` with the column that `data.close_column` selects as the close."""
    if close_index == by_role.get("close"):
        return by_role
    # If another column is named as the close, the open, high and low describe that one, so they are dropped.
    retained_roles = ("volume",) if "close" in by_role else ("open", "high", "low", "volume", *CHANGE_ROLES)
    retained = {role: index for role, index in by_role.items() if role in retained_roles and index != close_index}
    return retained | {"adj_close" if close_index == by_role.get("adj_close") else "close": close_index}


def _group_by_symbol(
    cells: Cells, labels: dict[int, tuple[str, str]], request: DataRequest
) -> dict[str, SymbolColumns]:
    """The columns of each symbol that has a close. `labels` maps an index to (name, symbol).

    A column whose symbol is '' is available to every symbol as a feature.
    """
    names_by_symbol: dict[str, dict[int, str]] = {}
    for index, (name, symbol) in labels.items():
        names_by_symbol.setdefault(symbol, {})[index] = name
    shared_by_name = {name: index for index, name in names_by_symbol.pop("", {}).items() if name}
    groups = {}
    for symbol, names in names_by_symbol.items():
        by_role, by_name = _assign_roles_by_name(cells, names), {name: index for index, name in names.items()}
        if request.close_column:
            close_name = find_name(request.close_column, by_name)
            by_role = _override_close(by_role, by_name[close_name]) if close_name else {}
        if by_role.keys() & _CLOSE_ROLES:
            groups[symbol] = SymbolColumns(by_role, shared_by_name | by_name)
    return groups


def _infer_wide_columns(
    cells: Cells, names: dict[int, str], request: DataRequest, is_declared: bool
) -> dict[str, SymbolColumns]:
    """Treat each numeric column as one symbol's close. `is_declared` says that `data.layout=wide` confirms it.

    LOW, OPEN and VOL are valid tickers, but a table with a high and a low is one symbol whose close is missing.
    """
    by_name = {name: index for index, name in reversed(names.items()) if name}
    by_role = {} if is_declared else _assign_roles_by_name(cells, names)
    volume = {"volume": by_role["volume"]} if "volume" in by_role else {}
    if volume.get("volume", -1) == by_name.get("VOL") and is_price_like(
        _parse_head_numbers(cells.columns[by_name["VOL"]])
    ):
        volume = {}
    feature_names = {find_name(feature, by_name) for feature in request.features}
    indices = [
        index
        for index, name in names.items()
        if index not in volume.values()
        and name not in feature_names
        and not _is_row_number_column(name, cells.columns[index])
        and _holds_numbers(cells.columns[index])
    ]
    if all(is_price_name(names[index]) for index in indices) and not (indices and is_declared):
        raise _make_no_close_error(names.values())
    if {"high", "low"} <= by_role.keys() and len(indices) <= _MAX_FIELD_COUNT:
        raise make_ambiguous_layout_error([names[index] for index in indices], "two are named as a high and a low")
    if len({names[index] for index in indices}) < len(indices):
        raise DataError("two columns have the same name. Rename one, or set data.close_column to its 1-based position.")
    volume = volume if len(indices) == 1 else {}
    return {names[index]: SymbolColumns({"close": index} | volume, by_name) for index in indices}


def _is_row_number_column(name: str, column: pd.Series) -> bool:
    """Whether `column` has no name, or is named as an index and holds distinct integers. ID is also a ticker."""
    if normalize_name(name) not in ("index", "id"):
        return bool(re.fullmatch("|unnamed.*", normalize_name(name)))
    values = _parse_head_numbers(column)
    return not (values % 1 > 0).any() and len(np.unique(values)) == len(values)
