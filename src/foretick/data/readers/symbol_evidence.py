"""Checks on a table's values that tell the prices of several symbols from the fields of one."""

from itertools import combinations

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Floats, format_date
from foretick.data.readers.column_names import is_ticker_name, rank_roles
from foretick.errors import DataError

_MIN_ROW_COUNT = 10
# A volume's median change from one bar to the next is over 20%, and a price's is below this even for monthly bars.
_MAX_PRICE_MOVE = 0.12


def is_price_like(values: Floats) -> bool:
    """Whether consecutive `values` are positive and change as little as prices do. True if there are too few."""
    return not ((values < 0).any() or _compute_median_move(values) > _MAX_PRICE_MOVE)


def find_wide_table_objection(columns: dict[str, Floats], dates: Dates) -> str | None:
    """Why `columns`, in the order of `dates`, may not be one symbol each. None if they are.

    Ticker names are evidence enough unless the values contradict them. With other names, every column must behave as a
    price, and independently of the others.
    """
    has_tickers = 3 * sum(map(is_ticker_name, columns)) > 2 * len(columns)
    if not has_tickers and (field := next((name for name in columns if _is_field_name(name)), None)):
        return f"{field} is the name of a field"
    if len(dates) < _MIN_ROW_COUNT:
        return None if has_tickers else "their names are not tickers"
    if 5 * len(np.unique(dates)) < 3 * len(dates):
        return "the dates repeat, so data.symbol_column may be needed too"
    columns = {name: values for name, values in columns.items() if np.isfinite(values).sum() >= _MIN_ROW_COUNT}
    is_daily = np.median(np.diff(dates)) <= np.timedelta64(1, "D")
    for name, values in columns.items():
        is_integer = not (values % 1 > 0).any()
        is_code = is_integer and np.nanmin(values) == np.nanmax(values) and (not has_tickers or np.nanmax(values) > 999)
        # A ticker may be negative, as a yield is, or move by large ticks, as a penny stock with few prices does.
        is_turnover = is_daily and _compute_median_move(values) > _MAX_PRICE_MOVE and _are_mostly_distinct(values)
        if is_code or is_turnover or (not is_price_like(values) and (is_integer or not has_tickers)):
            return f"{name} does not move as a price does"
    pairs = [pair for pair in combinations(columns, 2) if _have_same_level(*map(columns.__getitem__, pair))]
    if has_tickers:
        # Share classes and funds on one index have the same level too, but none lags another or stays between two.
        pairs += [(b, a) for a, b in pairs]
        if lagged := next(((a, b) for a, b in pairs if _follows_previous_row(columns[a], columns[b])), None):
            return f"{lagged[0]} follows the previous row of {lagged[1]}, as an open follows a close"
        ordered = [(a, b) for a, b in pairs if _is_upper_bound(columns[a], columns[b])]
        middle = next((a for a, _ in ordered if any(a == b for _, b in ordered)), None)
        return middle and f"{middle} stays between two other columns, as between a high and a low"
    pairs += [pair for pair in combinations(columns, 2) if _have_same_moves(*map(columns.__getitem__, pair))]
    return f"{pairs[0][0]} and {pairs[0][1]} move together" if pairs else None


def reject_mixed_symbols(name: str, labels: pd.Series, dates: Dates, close: Floats) -> None:
    """Raise if the `labels` in the column `name` seem to be symbols.

    They do if the close jumps wherever they change. Labels such as TRAIN and TEST, or NYSE and ARCA, leave no jump.
    """
    rows = np.flatnonzero((close > 0) & (labels != "").to_numpy())
    rows = rows[np.argsort(dates[rows], kind="stable")]
    codes, distinct_labels = pd.factorize(labels.iloc[rows])
    if len(distinct_labels) < 2 or np.median(np.bincount(codes)) < 5:
        return
    changes = np.flatnonzero(np.diff(codes))
    jumps = np.abs(np.diff(np.log(close[rows])))[changes]
    typical_move = _compute_median_move(close[rows][np.argsort(codes, kind="stable")])
    are_tickers = distinct_labels.str.fullmatch(r"([A-Z]{2,5}|[0-9]{4,6})([.-][A-Z]{1,2})?").all()
    if np.quantile(jumps, 0.25) > (4 if are_tickers else 8) * typical_move:
        before, after = rows[changes[jumps.argmax()] + np.arange(2)]
        raise DataError(
            f"the close goes from {close[before]:.8g} to {close[after]:.8g} on {format_date(dates[after])}, where the "
            f"column {name} changes from {labels.iloc[before]} to {labels.iloc[after]}. If these are symbols, set "
            f"data.symbol_column={name}. Otherwise remove that column."
        )


def _is_field_name(name: str) -> bool:
    """LOW and open are valid tickers, but Low and 开盘 are not."""
    return bool(rank_roles(name).keys() - {"date"}) and not (name.isascii() and (name.isupper() or name.islower()))


def _are_mostly_distinct(values: Floats) -> bool:
    return bool(2 * len(np.unique(values[values > 0])) > np.isfinite(values).sum())


def _compute_log_ratios(first: Floats, second: Floats) -> Floats:
    is_positive = (first > 0) & (second > 0)
    return np.asarray(np.log(first[is_positive] / second[is_positive]))


def _compute_median_move(values: Floats) -> float:
    """The median absolute log change, over the rows where the value changes. NaN if there is none."""
    moves = np.abs(_compute_log_ratios(values[1:], values[:-1]))
    return float(np.median(moves[moves > 0])) if moves.any() else np.nan


def _have_same_level(first: Floats, second: Floats) -> bool:
    """Whether the columns typically differ by less than two bars' moves, as an open and a close do."""
    ratios = _compute_log_ratios(first, second)
    return len(ratios) >= _MIN_ROW_COUNT and bool(np.median(np.abs(ratios)) < 2 * _compute_median_move(first))


def _have_same_moves(first: Floats, second: Floats) -> bool:
    """Whether the columns' ratio is nearly constant, as that of a close and a market value is."""
    ratios = _compute_log_ratios(first, second)
    return len(ratios) >= _MIN_ROW_COUNT and bool(np.median(np.abs(np.diff(ratios))) < _compute_median_move(first) / 10)


def _follows_previous_row(first: Floats, second: Floats) -> bool:
    """Whether `first` is much closer to the previous row of `second` than to the same row."""
    lagged, same_row = _compute_log_ratios(first[1:], second[:-1]), _compute_log_ratios(first, second)
    return len(lagged) >= 3 * _MIN_ROW_COUNT and bool(np.median(np.abs(lagged)) < 0.7 * np.median(np.abs(same_row)))


def _is_upper_bound(upper: Floats, lower: Floats) -> bool:
    """Whether `upper` is almost never below `lower`, by a margin that varies from bar to bar as a range does."""
    margins = _compute_log_ratios(upper, lower)
    return bool(np.mean(margins < 0) < 0.02 and np.median(np.abs(np.diff(margins))) > np.median(margins) / 5)
