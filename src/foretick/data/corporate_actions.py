"""Adjusting for the dividends and splits that a table states or implies, and rejecting bad prices."""

from dataclasses import replace

import numpy as np

from foretick.data.bars import Dates, Floats, Mask, format_date
from foretick.data.calendars import count_missing_sessions
from foretick.data.prices import DataRequest
from foretick.data.stock_splits import StockSplit, find_splits, flag_bad_prices
from foretick.data.validation import RawBars, describe_rows, format_examples
from foretick.errors import DataError

MIN_LOG_ADJUSTMENT = 5e-4
MIN_LOG_SPLIT = 0.18
MAX_EX_DATE_SHARE = 0.1
"""A column that disagrees with the closes on more of the rows than this measures something else."""
MAX_LAST_BAR_FACTOR = 8
MAX_RANGE_FACTOR = 1.2
_SPLIT_ADVICE = (
    "Set data.splits=adjust to adjust the earlier bars, or data.splits=keep if it was a real move. With forecast, "
    "refit, monitor or serve, pass --splits adjust or --splits keep (in Python, splits='adjust' or splits='keep')."
)


def reject_bad_prices(bars: RawBars, request: DataRequest) -> None:
    """Raise DataError for closes that jump far from their neighbours and back, unless `request` keeps them."""
    _reject_rows(bars, flag_bad_prices(bars.values["close"]), request)


def reject_bad_last_price(bars: RawBars, request: DataRequest) -> None:
    """No later bar can reveal a bad last close, so it is judged by its size and by the bar's own high and low.

    In adjusted `bars`, no split can explain a large factor.
    """
    if len(bars.dates) <= 20:
        return
    close = bars.values["close"][-2:]
    high, low = (bars.values.get(name, close)[-2:] for name in ("high", "low"))
    is_outside = (close > MAX_RANGE_FACTOR * high) | (close < low / MAX_RANGE_FACTOR)
    factor = close.max() / close.min()
    if factor > MAX_LAST_BAR_FACTOR or (factor > MAX_RANGE_FACTOR and is_outside[1] and not is_outside[0]):
        _reject_rows(bars, bars.dates == bars.dates[-1], request)


def adjust_to_reference_prices(
    bars: RawBars, request: DataRequest, listed_dates: Dates, interval: str, calendar: str | None
) -> RawBars:
    """Scale the bars before each ex-date by its reference price over the last close. Return `bars` if there is none.

    The reference price is the previous close that the table states, or that its change column implies. `listed_dates`
    also has the dates of the suspended rows that were dropped.
    """
    close = bars.values["close"]
    for reference, relative_error in list_reference_prices(bars.values) if interval != "intraday" else ():
        log_factors = np.log(np.where(reference > 0, reference, np.nan)[1:] / close[:-1])
        is_mismatch = np.abs(log_factors) > np.maximum(relative_error[1:], MIN_LOG_ADJUSTMENT)
        if not np.isfinite(log_factors).any() or is_mismatch.sum() > max(MAX_EX_DATE_SHARE * len(close), 1):
            continue
        # After a missing row, the reference price is that row's close.
        rows, is_large = np.flatnonzero(is_mismatch), np.abs(log_factors) > MIN_LOG_SPLIT
        if interval == "daily":
            follows_gap = count_missing_sessions(bars.dates[rows], bars.dates[rows + 1], listed_dates, calendar) > 0
        else:
            follows_gap = np.diff(bars.dates)[rows] > 1.5 * np.median(np.diff(bars.dates))
        # A large fall may instead be a split during a suspension, which only `request.splits` can settle.
        is_unsettled = follows_gap & (log_factors[rows] < -MIN_LOG_SPLIT) & ~request.keeps_jump(bars.dates[rows + 1])
        if is_unsettled.any() and request.splits != "adjust":
            row = rows[is_unsettled][0] + 1
            raise DataError(
                f"the previous close on {format_date(bars.dates[row])} is {reference[row]:.6g}, but the close on "
                f"{format_date(bars.dates[row - 1])} is {close[row - 1]:.6g}, and the bars between them are missing. "
                f"This is a split or a real fall. {_SPLIT_ADVICE}"
            )
        is_mismatch[rows[follows_gap & ~is_unsettled]] = False
        # Only a reverse split raises the reference price. A small rise is a vendor's error, as is an adjacent fall.
        is_error = is_mismatch & (log_factors > 0) & ~is_large
        if 3 * is_error.sum() > is_mismatch.sum():
            is_mismatch &= is_large
        is_ex_date = is_mismatch & (np.convolve(is_error, np.ones(3))[1:-1] == 0)
        if not is_ex_date.any():
            return bars
        rows_text = describe_rows(bars.dates[1:][is_ex_date], "where the table's previous close or change shows one")
        factors = _accumulate_factors(np.exp(np.where(is_ex_date, log_factors, 0)))
        return scale_prices(bars, factors).add_note(f"Adjusted for a dividend or split on {rows_text}.")
    return bars


def settle_splits(bars: RawBars, request: DataRequest, interval: str) -> RawBars:
    """Apply `request.splits` to the likely splits of unadjusted `bars`. Adjusted bars are in the latest prices."""
    splits = find_splits(bars, interval)
    if kept := [split for split in splits if request.keeps_jump(bars.dates[split.index])]:
        bars = bars.add_note(f"Kept as a real move, although it looks like a split: {_describe_splits(kept, bars)}.")
    if not (splits := splits[len(kept) :]):
        return bars
    description = _describe_splits(splits, bars)
    if request.splits != "adjust":
        raise DataError(f"it has a likely unadjusted split: {description}. {_SPLIT_ADVICE}")
    if interval not in ("intraday", "daily"):
        bars = _mask_mixed_prices(bars, splits)
    event_factors = np.ones(len(bars.dates) - 1)
    event_factors[[split.index - 1 for split in splits]] = [1 / split.ratio for split in splits]
    factors = _accumulate_factors(event_factors)
    if "volume" in bars.values:
        bars = replace(bars, values=bars.values | {"volume": bars.values["volume"] / factors})
    return scale_prices(bars, factors).add_note(f"Adjusted the prices and volume for a split: {description}.")


def find_split_cautions(bars: RawBars, interval: str) -> list[str]:
    """A message on the likely splits in `bars` to which `data.splits` does not apply."""
    if not (splits := find_splits(bars, interval)):
        return []
    return [
        f"Likely unadjusted split: {_describe_splits(splits, bars)}. It is treated as a real move, because the source "
        "is adjusted or data.adjust=false."
    ]


def _mask_mixed_prices(bars: RawBars, splits: list[StockSplit]) -> RawBars:
    """Set to NaN the open, high and low of a week or month that began before its split, since they mix two scales."""
    close, is_mixed = bars.values["close"], np.zeros(len(bars.dates), dtype=bool)
    names = bars.values.keys() & {"open", "high", "low"}
    for split in splits:
        # The fraction of the split's log ratio that each price still contains: about 1 before it, and 0 after it.
        fractions = np.log([bars.values[name][split.index] / close[split.index] for name in names]) / np.log(
            split.ratio
        )
        is_mixed[split.index] = (fractions > 0.5).any()
    return replace(bars, values=bars.values | {name: np.where(is_mixed, np.nan, bars.values[name]) for name in names})


def _reject_rows(bars: RawBars, is_bad: Mask, request: DataRequest) -> None:
    if len(rows := np.flatnonzero(is_bad & ~request.keeps_jump(bars.dates))):
        close, row = bars.values["close"], rows[0]
        raise DataError(
            f"it has {describe_rows(bars.dates[rows], 'with a bad price')}: the close on "
            f"{format_date(bars.dates[row])} is {close[row]:.6g}, after {close[row - 1]:.6g}. It may be mistyped "
            "or in another unit, such as pence for pounds. Correct it, exclude it with data.start or data.end, or set "
            "data.splits=keep if it is real (--splits keep with forecast, refit, monitor or serve)."
        )


def list_reference_prices(values: dict[str, Floats]) -> list[tuple[Floats, Floats]]:
    """The previous closes by each column that gives them, most exact first, with their relative rounding errors."""
    close, references = values["close"], []
    if "previous_close" in values:
        references.append((values["previous_close"], _find_rounding_unit(values["previous_close"]) / close / 2))
    if "change" in values:
        references.append((close - values["change"], _find_rounding_unit(values["change"]) / close / 2))
    if "change_percent" in values:
        growth = np.where(values["change_percent"] > -1, 1 + values["change_percent"], np.nan)
        references.append((close / growth, _find_rounding_unit(values["change_percent"]) / growth))
    close_error = _find_rounding_unit(close) / np.minimum(close, np.roll(close, 1)) if references else 0.0
    return [(prices, error + close_error) for prices, error in references]


def _find_rounding_unit(numbers: Floats) -> float:
    """The largest of 1, 0.1, ..., 1e-6 of which all finite `numbers` are multiples, or else 0."""
    numbers = numbers[np.isfinite(numbers)]
    return next((0.1**digits for digits in range(7) if np.allclose(numbers, numbers.round(digits), 1e-7, 0)), 0.0)


def _accumulate_factors(event_factors: Floats) -> Floats:
    """Each bar's multiplier, from the factors of the events between consecutive bars. It is 1 for the last bar."""
    return np.append(np.cumprod(event_factors[::-1])[::-1], 1.0)


def scale_prices(bars: RawBars, factors: Floats) -> RawBars:
    scaled = {name: bars.values[name] * factors for name in ("open", "high", "low", "close") if name in bars.values}
    return replace(bars, values=bars.values | scaled)


def _describe_splits(splits: list[StockSplit], bars: RawBars) -> str:
    close = bars.values["close"]
    return format_examples(
        [
            f"{split.format_ratio()} on {format_date(bars.dates[split.index])} "
            f"({close[split.index - 1]:.6g} to {close[split.index]:.6g})"
            for split in splits
        ]
    )
