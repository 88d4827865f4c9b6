"""The rules that adjust, drop or reject the rows of every source. No value is ever imputed.

A `DataError` here omits its subject: `sources.dispatch` prefixes the file name or symbol.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from foretick.data.bars import PRICE_COLUMNS, Dates, Floats, Ints, Mask, format_date, is_intraday
from foretick.data.prices import DataRequest
from foretick.errors import DataError
from foretick.formatting import format_count

OPEN_HIGH_LOW = ("open", "high", "low")
_REFERENCE_COLUMNS = ("previous_close", "change", "change_percent")
_MAX_EXAMPLES = 3
_MAX_TRAILING_EMPTY_BARS = 10
"""A feature from another market is empty on that market's holidays, which last up to two weeks."""


@dataclass(frozen=True, eq=False)
class RawBars:
    """One symbol's rows as a source returns them, with the notes to report to the user.

    `values` has `close` or `adj_close`, and any other of `readers.column_names.PRICE_ROLES`.
    """

    dates: Dates
    values: dict[str, Floats]
    features: dict[str, Floats] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __getitem__(self, rows: Mask | Ints | slice) -> RawBars:
        values = {name: array[rows] for name, array in self.values.items()}
        features = {name: array[rows] for name, array in self.features.items()}
        return RawBars(self.dates[rows], values, features, self.notes)

    def add_note(self, note: str) -> RawBars:
        """Return a copy with `note` appended."""
        return replace(self, notes=(*self.notes, note))

    def drop_rows(self, mask: Mask, reason: str) -> RawBars:
        """Return a copy without the rows in `mask`, and with a note that counts them and gives `reason`."""
        return self[~mask].add_note(f"Dropped {describe_rows(self.dates[mask], reason)}.") if mask.any() else self

    @property
    def is_adjustable(self) -> bool:
        """Whether the source has an adjusted close or an adjustment factor."""
        return any(np.isfinite(self.values.get(role, ())).any() for role in ("adj_close", "adj_factor"))


def describe_rows(dates: Dates, qualifier: str = "") -> str:
    """Such as '2 rows without a close (2020-01-02, 2020-01-03)'. More than three dates are given as a range."""
    date_list = (
        f"between {format_date(dates.min())} and {format_date(dates.max())}"
        if len(dates) > 3
        else ", ".join(map(format_date, np.sort(dates)))
    )
    return f"{format_count(len(dates), 'row')} {qualifier}".strip() + f" ({date_list})"


def format_examples(examples: list[str]) -> str:
    """Join the first few `examples`, and count the others."""
    omitted_count = len(examples) - _MAX_EXAMPLES
    return "; ".join(examples[:_MAX_EXAMPLES]) + (f"; and {omitted_count:,} more" if omitted_count > 0 else "")


def clean_bars(bars: RawBars, request: DataRequest) -> RawBars:
    """Return the bars within `request.span`, with ascending, unique dates and a positive close.

    `values` then holds the available `PRICE_COLUMNS`, adjusted if `request.adjust`, `source_close`, the close
    before adjustment, and any previous-close and change columns.
    """
    if not len(bars.dates):
        raise DataError("no row has a date. Set data.date_column or data.date_format.")
    bars = adjust_prices(sort_by_date(bars, is_intraday(bars.dates)), request)
    # Flagged before the span is selected, since its first row may repeat a row outside it.
    flags = {"is_suspended": flag_suspended_rows(bars.values), "is_filled": flag_forward_filled_rows(bars)}
    bars = replace(bars, values=bars.values | {name: flag.astype(np.float64) for name, flag in flags.items()})
    bars = _select_span(bars, request)
    bars = bars.drop_rows(np.isnan(bars.values["close"]), "without a close")
    _reject_negative_prices(bars, request)
    bars = bars.drop_rows(bars.values["close"] == 0, "with a close of zero, as suspended")
    if request.suspended == "drop":
        bars = bars.drop_rows(bars.values["is_suspended"] > 0, "with a carried close and no trading, as suspended")
        bars = bars.drop_rows(bars.values["is_filled"] > 0, "with a copy of the bar before, as filled in")
    if not len(bars.dates):
        raise DataError("no row has a close. Check data.symbol, data.start, data.end and data.close_column.")
    bars = _mask_missing_values(drop_duplicate_dates(bars, request))
    for name in bars.features:
        reject_incomplete_feature(bars, name)
    return bars


def reject_incomplete_feature(bars: RawBars, name: str) -> None:
    """Reject a feature that is empty, or that ends earlier than the usual spacing of its values explains."""
    if not len(rows := np.flatnonzero(np.isfinite(bars.features[name]))):
        raise DataError(f"the column {name} has no numbers. Remove it from data.features.")
    usual_spacing = np.quantile(np.diff(rows), 0.9) if len(rows) > 1 else 1
    if (empty_count := len(bars.dates) - 1 - rows[-1]) > max(_MAX_TRAILING_EMPTY_BARS, 2 * usual_spacing):
        last_date = format_date(bars.dates[rows[-1]])
        raise DataError(
            f"the feature {name} ends on {last_date}, and is empty in the {empty_count:,} bars after that. "
            f"Fill it in, set data.end={last_date[:10]}, or remove it from data.features."
        )


def sort_by_date(bars: RawBars, keep_times: bool) -> RawBars:
    """Sort stably. Unless `keep_times`, truncate the dates to midnight."""
    if not keep_times:
        bars = replace(bars, dates=(bars.dates.view(np.int64) // 86400 * 86400).view("datetime64[s]"))
    return bars if (bars.dates[:-1] <= bars.dates[1:]).all() else bars[np.argsort(bars.dates, kind="stable")]


def adjust_prices(bars: RawBars, request: DataRequest, base_index: int = -1) -> RawBars:
    """Scale open, high, low and close to `adj_close` or, without it, by `adj_factor`.

    Factors are relative to the valid one at `base_index`: -1 for the latest, or 0 for the first.
    """
    source = bars.values
    values = {name: source[name] for name in (*PRICE_COLUMNS, *_REFERENCE_COLUMNS) if name in source}
    if "close" not in source:
        values["close"] = source["adj_close"]
        if not request.adjust:
            bars = bars.add_note("There is only an adjusted close, so data.adjust=false has no effect.")
    source_close = values["close"]
    if request.adjust and bars.is_adjustable and "close" in source:
        if np.isfinite(source.get("adj_close", ())).any():
            adjusted_close = source["adj_close"]
        else:
            factors = np.where(source["adj_factor"] > 0, source["adj_factor"], np.nan)
            valid_factors = factors[np.isfinite(factors)]
            adjusted_close = source_close * (factors / (valid_factors[base_index] if len(valid_factors) else 1))
        scale = adjusted_close / np.where(source_close == 0, np.nan, source_close)
        values |= {name: values[name] * scale for name in OPEN_HIGH_LOW if name in values}
        values["close"] = np.where(source_close == 0, 0, adjusted_close)
    return replace(bars, values=values | {"source_close": source_close})


def flag_suspended_rows(values: dict[str, Floats]) -> Mask:
    """Rows that repeat the previous close, with no volume and no high-low range. No flag depends on a later row."""
    is_suspended = np.zeros(len(values["source_close"]), dtype=bool)
    if "volume" in values and not (values["volume"] > 0).all():
        rows = np.flatnonzero(values["source_close"] > 0)
        has_no_volume = ~(values["volume"][rows] > 0)
        has_changed = np.diff(values["source_close"][rows], prepend=np.nan) != 0
        # Trading went on, with its volume unrecorded, before the first volume, and once the close has changed on most
        # rows of a run without volume.
        indices = np.arange(len(rows))
        last_volume_indices = np.maximum.accumulate(np.where(has_no_volume, -1, indices))
        cumulative_changes = np.cumsum(has_changed)
        change_counts = cumulative_changes - cumulative_changes[last_volume_indices]
        is_mostly_changing = (change_counts >= 5) & (2 * change_counts > indices - last_volume_indices)
        is_unrecorded = (last_volume_indices < 0) | is_mostly_changing
        has_range = values["high"][rows] > values["low"][rows] if {"high", "low"} <= values.keys() else False
        is_suspended[rows] = has_no_volume & ~(has_changed | is_unrecorded | has_range)
    return is_suspended


def flag_forward_filled_rows(bars: RawBars) -> Mask:
    """Daily rows made by a forward fill: copies of a whole bar, or weekend rows if nearly all so far are copies."""
    values, is_copy = bars.values, np.arange(len(bars.dates)) > 0
    for name in values.keys() & PRICE_COLUMNS:
        is_copy[1:] &= values[name][1:] == values[name][:-1]
    if not is_copy.any() or is_intraday(bars.dates):
        return np.zeros_like(is_copy)
    days = bars.dates.astype("datetime64[D]")
    is_copy[1:] &= np.isin(np.diff(days).astype(np.int64), (1, 2, 3))
    is_weekend = ~np.is_busday(days)
    is_weekend[0] = False  # the first row has no earlier row to copy
    has_filled_weekends = np.cumsum(is_copy & is_weekend) > 0.9 * np.cumsum(is_weekend)
    # A fill covers the first weekend too, so a lone weekend row after it is a special session.
    has_filled_weekends &= (np.cumsum(is_weekend) > 1) | (days < days[0] + np.timedelta64(7, "D"))
    # An illiquid stock can repeat its prices, but not together with a nonzero range and volume.
    has_columns = {"high", "low", "volume"} <= values.keys()
    has_range_and_volume = has_columns and (values["high"] > values["low"]) & (values["volume"] > 0)
    return np.asarray(is_copy & np.where(is_weekend, has_filled_weekends, has_range_and_volume))


def _select_span(bars: RawBars, request: DataRequest) -> RawBars:
    if not (in_span := request.is_in_span(bars.dates)).any():
        raise DataError(
            f"its bars run from {format_date(bars.dates[0])} to {format_date(bars.dates[-1])}, and none is between "
            f"data.start={request.start or 'null'} and data.end={request.end or 'null'}. Change either."
        )
    return bars if in_span.all() else bars[in_span]


def _reject_negative_prices(bars: RawBars, request: DataRequest) -> None:
    values = bars.values
    is_negative = np.any([values[name] < 0 for name in (*OPEN_HIGH_LOW, "close") if name in values], axis=0)
    if not is_negative.any():
        return
    if len(is_negative) >= 20 and np.mean(np.diff(is_negative)) > 0.3:  # the sign changes on over 30% of rows
        raise DataError(
            "it holds returns, not prices. Pass prices, such as (1 + returns).cumprod(), and target=return."
        )
    if request.source == "akshare":
        advice = "Use data.adjust=true, which stays positive"
    elif (values["source_close"][is_negative] > 0).all() and (values["close"][is_negative] < 0).all():
        advice = "Only the adjusted close is negative: use data.adjust=false"
    else:
        advice = "Subtracting dividends (qfq) causes this: use unadjusted or proportionally adjusted prices"
    if len(later_dates := bars.dates[bars.dates > bars.dates[is_negative][-1]]):
        advice += f", or start after them with data.start={format_date(later_dates[0])}"
    elif not is_negative[0]:
        advice += ", or end before them with data.end"
    raise DataError(f"it has {describe_rows(bars.dates[is_negative], 'with a negative price')}. {advice}.")


def drop_duplicate_dates(bars: RawBars, request: DataRequest) -> RawBars:
    """Keep one row per date. Rows of one date with different closes are an error unless `request.duplicates` is set."""
    is_repeat = np.append(False, bars.dates[1:] == bars.dates[:-1])
    if not is_repeat.any():
        return bars
    if request.duplicates:
        drop_mask = is_repeat if request.duplicates == "first" else np.roll(is_repeat, -1)
        return bars.drop_rows(drop_mask, f"with a repeated date, keeping the {request.duplicates}")
    close = bars.values["close"]
    if len(conflicts := find_conflicting_rows(bars)):
        raise DataError(
            f"it has {describe_rows(bars.dates[conflicts], 'with a duplicate date and a different close')}, such as "
            f"{close[conflicts[0] - 1]:.8g} and {close[conflicts[0]]:.8g}. Remove the wrong rows, or keep one per date "
            "with data.duplicates=first or data.duplicates=last. If they are different symbols, set data.symbol_column."
        )
    # Keep the row with the largest volume, so that the result does not depend on the source's row order.
    volume = np.nan_to_num(bars.values.get("volume", close))
    return bars[np.lexsort((-volume, bars.dates))].drop_rows(is_repeat, "with a repeated date and the same close")


def find_conflicting_rows(bars: RawBars) -> Ints:
    """The rows of sorted `bars` that have the date of the row before, but another close."""
    close, rows = bars.values["close"], np.flatnonzero(bars.dates[1:] == bars.dates[:-1]) + 1
    return rows[~np.isclose(close[rows], close[rows - 1], rtol=1e-6, atol=0)] if len(rows) else rows


def _mask_missing_values(bars: RawBars) -> RawBars:
    """Drop columns with no positive value, and set non-positive prices and negative volumes to NaN.

    Sources write zero for a missing price, and a column of zeros for a volume that they do not record.
    """
    values = {name: bars.values[name] for name in (*PRICE_COLUMNS, "source_close") if name in bars.values}
    values = {name: array for name, array in values.items() if (array > 0).any()}
    values |= {name: np.where(values[name] > 0, values[name], np.nan) for name in OPEN_HIGH_LOW if name in values}
    if "volume" in values and (is_negative := values["volume"] < 0).any():
        values["volume"] = np.where(is_negative, np.nan, values["volume"])
        rows_text = describe_rows(bars.dates[is_negative], "where it is negative")
        bars = bars.add_note(f"Left the volume empty in {rows_text}.")
    return replace(
        bars, values=values | {name: bars.values[name] for name in _REFERENCE_COLUMNS if name in bars.values}
    )
