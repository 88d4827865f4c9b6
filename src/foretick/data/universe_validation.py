"""The rules for one symbol of a universe. Each decides on a bar from that bar and earlier ones, and none raises.

Rejecting a symbol for a defect, as `validation` does, would remove it from the dates before the defect was known.
"""

from dataclasses import dataclass, replace

import numpy as np

from foretick.data import corporate_actions, stock_splits, validation
from foretick.data.bars import Dates, Floats, Mask
from foretick.data.prices import DataRequest
from foretick.data.universe_log import UniverseLog
from foretick.data.validation import OPEN_HIGH_LOW, RawBars

_STALE_BAR_COUNT = 5
"""Without a volume or a range, a close that has been repeated this many times marks a suspension."""
_MAX_SPLIT_RESIDUAL = 4.0
"""By default a split is adjusted only if the move that remains is within this many standard deviations."""
_MIN_JUMP_TO_MOVE_RATIO = 4.0
"""A jump is scored only if it is this many times the mean move of the `_WINDOW` bars before it."""
_MIN_VOLUME_SURGE = 3.0
_MAX_SPLIT_RANGE_RATIO = 2.5
"""By default a split is adjusted only if its bar's range is within this many times the mean of the bars before it."""
_MAX_CERTAIN_SPLIT_RATIO = 1 / 5
"""A rise by a factor of 5 or more is a reverse split, even if the bars have no range."""
_MAX_CRASH_FACTOR = 50
"""Without a volume, a fall by up to this factor is real."""
_WINDOW = 20
_UNIT_RATIOS = (100, 1 / 100)
"""Between pence and pounds, or cents and rand. Adjusted sources have such changes too."""


@dataclass(frozen=True)
class SymbolValidator:
    """Applies the rules to the bars of `symbol`, and counts the affected rows in `log`."""

    symbol: str
    request: DataRequest
    interval: str
    log: UniverseLog

    def clean_rows(self, bars: RawBars, is_in_span: Mask) -> RawBars:
        """The rows of sorted `bars` within the requested span that have a unique date and a positive, traded close."""
        bars = validation.adjust_prices(bars, self.request, base_index=0)
        close, is_kept = bars.values["close"], is_in_span & ~np.isnan(bars.values["close"])
        self._record("Dropped {rows} with a negative close ({examples}).", bars, is_kept & (close < 0), True)
        is_suspended = close == 0
        if self.request.suspended == "drop":
            is_suspended |= validation.flag_suspended_rows(bars.values) | _flag_stale_rows(bars.values)
            if self.interval != "intraday":
                is_suspended |= validation.flag_forward_filled_rows(bars)
        self._record("Dropped {rows} with no trading, as suspended ({examples}).", bars, is_kept & is_suspended)
        bars = _select_rows(bars, is_kept & ~is_suspended & (close > 0))
        return self._drop_closes_outside_range(_mask_missing_values(self._drop_duplicate_dates(bars)))

    def adjust_to_reference_prices(self, bars: RawBars, sessions: Dates) -> RawBars:
        """Scale the bars from each ex-date on, by the table's previous close or change. Return `bars` if there is none.

        The rules are those of `corporate_actions.adjust_to_reference_prices`, with `sessions` as the calendar.
        """
        references = corporate_actions.list_reference_prices(bars.values) if self.interval != "intraday" else []
        if not (references := [pair for pair in references if np.isfinite(pair[0]).any()]):
            return bars
        (reference, relative_error), close = references[0], bars.values["close"]
        log_factors = np.append(0, np.log(np.where(reference > 0, reference, np.nan)[1:] / close[:-1]))
        is_mismatch = np.abs(log_factors) > np.maximum(relative_error, corporate_actions.MIN_LOG_ADJUSTMENT)
        is_large = np.abs(log_factors) > corporate_actions.MIN_LOG_SPLIT
        # After a missing row, the reference price is that row's close, unless a split fell in a suspension.
        follows_gap = np.diff(np.searchsorted(sessions, bars.dates), prepend=0) > 1
        is_mismatch &= ~follows_gap | (is_large & (log_factors < 0) & ~self.request.keeps_jump(bars.dates))
        max_counts = np.maximum(corporate_actions.MAX_EX_DATE_SHARE * np.arange(len(close)), 2)
        is_ex_date = is_mismatch & (is_large | (log_factors < 0)) & (np.cumsum(is_mismatch) <= max_counts)
        if not is_ex_date.any():
            return bars
        template = "Adjusted for a dividend or split on {rows}, by the table's previous close or change ({examples})."
        self._record(template, bars, is_ex_date)
        return corporate_actions.scale_prices(bars, np.exp(-np.cumsum(np.where(is_ex_date, log_factors, 0))))

    def settle_jumps(self, bars: RawBars, is_adjusted: bool) -> RawBars:
        """Adjust the bars from each split on, and drop extreme closes until a later bar confirms their level."""
        close = bars.values["close"]
        returns = np.diff(np.log(close), prepend=np.log(close[0]))
        if np.abs(returns).max() <= stock_splits.MIN_LOG_JUMP:
            return bars
        ratios = self._find_split_ratios(bars, returns, is_adjusted)
        if (ratios != 1).any():
            template = (
                "Adjusted for a likely split at {rows} ({examples}). If the prices were adjusted already, so that "
                "these moves are real, set data.splits=keep."
            )
            self._record(template, bars, ratios != 1, True)
            if "volume" in bars.values:
                share_factors = np.cumprod(np.where(np.isin(ratios, _UNIT_RATIOS), 1, ratios))
                bars = replace(bars, values=bars.values | {"volume": bars.values["volume"] / share_factors})
            bars = corporate_actions.scale_prices(bars, np.cumprod(ratios))
        if np.abs(returns).max() <= np.log(stock_splits.MIN_BAD_PRICE_FACTOR):
            return bars
        bars = self._drop_bad_prices(bars, _flag_unconfirmed_closes(bars))
        template = "Kept {rows} whose jump was reversed only later ({examples}). Correct any that is a bad price."
        is_reversed = stock_splits.flag_bad_prices(bars.values["close"]) & ~self.request.keeps_jump(bars.dates)
        self._record(template, bars, is_reversed, True)
        return bars

    def _find_split_ratios(self, bars: RawBars, returns: Floats, is_adjusted: bool) -> Floats:
        """For each bar, the new shares per old share, which is 1 without a split."""
        ratios, is_suspect = np.ones(len(returns)), np.zeros(len(returns), dtype=bool)
        previous_index = 0
        is_jump = _flag_jumps(bars, returns, self.interval) & ~self.request.keeps_jump(bars.dates)
        for index in np.flatnonzero(is_jump).tolist():
            size = abs(returns[previous_index])
            is_recent = index - previous_index <= stock_splits.REVERSAL_WINDOW or size > np.log(50)
            if is_recent and abs(returns[previous_index] + returns[index]) < 0.25 * size:
                ratios[index], previous_index = 1 / ratios[previous_index], 0
                continue
            previous_index = index
            ratio, score, residual = stock_splits.score_jump(bars, index, self.interval)
            if score > stock_splits.MIN_SCORE:
                is_applicable = self.request.adjust and (not is_adjusted or ratio in _UNIT_RATIOS)
                is_certain = residual < _MAX_SPLIT_RESIDUAL and not _can_be_real_move(bars, index, ratio, self.interval)
                if is_applicable and (is_certain or self.request.splits == "adjust"):
                    ratios[index] = ratio
                else:
                    is_suspect[index] = True
        reason = (
            "The source is adjusted, or data.adjust=false."
            if is_adjusted or not self.request.adjust
            else "If the prices are unadjusted, set data.splits=adjust."
        )
        self._record("Kept {rows} with a possible split as a real move ({examples}). " + reason, bars, is_suspect, True)
        return ratios

    def _drop_duplicate_dates(self, bars: RawBars) -> RawBars:
        if not (bars.dates[1:] == bars.dates[:-1]).any():
            return bars
        if not self.request.duplicates and len(rows := validation.find_conflicting_rows(bars)):
            is_conflict = np.isin(bars.dates, bars.dates[rows])
            template = (
                "Dropped {rows} with a duplicate date and a different close ({examples}). To keep one per date, set "
                "data.duplicates=first or data.duplicates=last."
            )
            self._record(template, bars, is_conflict, True)
            bars = bars[~is_conflict]
        is_repeat = np.append(False, bars.dates[1:] == bars.dates[:-1])[: len(bars.dates)]
        self._record("Dropped {rows} with a repeated date ({examples}).", bars, is_repeat)
        return validation.drop_duplicate_dates(bars, self.request)

    def _drop_closes_outside_range(self, bars: RawBars) -> RawBars:
        """A close is bad if it jumps out of its own bar's range. One that never was within it has another scale."""
        if not {"high", "low"} <= bars.values.keys():
            return bars
        close, factor = bars.values["close"], corporate_actions.MAX_RANGE_FACTOR
        is_outside = (close > factor * bars.values["high"]) | (close < bars.values["low"] / factor)
        if not is_outside.any():
            return bars
        last_inside_rows = np.maximum.accumulate(np.where(is_outside, -1, np.arange(len(close))))
        has_jumped = (last_inside_rows >= 0) & (np.abs(np.log(close / close[last_inside_rows])) > np.log(factor))
        is_recent = np.arange(len(close)) - last_inside_rows <= stock_splits.REVERSAL_WINDOW
        return self._drop_bad_prices(bars, is_outside & has_jumped & is_recent)

    def _drop_bad_prices(self, bars: RawBars, is_bad: Mask) -> RawBars:
        is_bad = is_bad & ~self.request.keeps_jump(bars.dates)
        template = "Dropped {rows} with a likely bad price ({examples}). If they are real, set data.splits=keep."
        self._record(template, bars, is_bad, True)
        return _select_rows(bars, ~is_bad)

    def _record(self, template: str, bars: RawBars, mask: Mask, is_caution: bool = False) -> None:
        if mask.any():
            self.log.add_rows(template, self.symbol, bars.dates[mask], is_caution=is_caution)


def _select_rows(bars: RawBars, mask: Mask) -> RawBars:
    return bars if mask.all() else bars[mask]


def _flag_stale_rows(values: dict[str, Floats]) -> Mask:
    """A table of closes alone, once forward filled, shows a suspension or delisting only by its unchanged close."""
    close = values["source_close"]
    if values.keys() & {"volume", "high"}:
        return np.zeros(len(close), dtype=bool)
    rows = np.arange(len(close))
    last_change_rows = np.maximum.accumulate(np.where(np.diff(close, prepend=np.nan) != 0, rows, 0))
    return rows - last_change_rows >= _STALE_BAR_COUNT


def _mask_missing_values(bars: RawBars) -> RawBars:
    """Set to NaN non-positive prices, negative volumes, and the zeros before the first recorded volume."""
    is_valid = {name: bars.values[name] > 0 for name in OPEN_HIGH_LOW if name in bars.values}
    if (volume := bars.values.get("volume")) is not None:
        is_valid["volume"] = (volume >= 0) & np.logical_or.accumulate(volume > 0)
    masked = {name: np.where(mask, bars.values[name], np.nan) for name, mask in is_valid.items() if not mask.all()}
    return replace(bars, values=bars.values | masked)


def _flag_jumps(bars: RawBars, returns: Floats, interval: str) -> Mask:
    """The bars that may follow a split: those whose open and close are both far from the previous close."""
    sizes, rows = np.abs(returns), np.arange(len(returns))
    totals = np.append(0, np.cumsum(np.minimum(sizes, 0.25)))
    mean_moves = (totals[:-1] - totals[np.maximum(rows - _WINDOW, 0)]) / np.clip(rows, 1, _WINDOW)
    if interval == "daily" and "open" in bars.values:
        sizes = np.fmin(sizes, np.abs(returns + np.log(bars.values["open"] / bars.values["close"])))
    elif interval == "intraday":  # a split takes effect between two days
        sizes[1:] *= np.diff(bars.dates.astype("datetime64[D]")).astype(bool)
    return np.asarray(sizes > np.maximum(stock_splits.MIN_LOG_JUMP, _MIN_JUMP_TO_MOVE_RATIO * mean_moves))


def _can_be_real_move(bars: RawBars, index: int, ratio: float, interval: str) -> bool:
    """Adjusting a crash would remove it from the labels, so a split needs a daily bar of ordinary range and volume."""
    if ratio in _UNIT_RATIOS or ratio <= _MAX_CERTAIN_SPLIT_RATIO:
        return False
    if interval != "daily" or not {"high", "low"} <= bars.values.keys():
        return True
    rows = slice(max(index - _WINDOW, 0), index + 1)
    *earlier_ranges, bar_range = np.log(bars.values["high"][rows] / bars.values["low"][rows])
    if not 0 < bar_range <= _MAX_SPLIT_RANGE_RATIO * np.nansum(earlier_ranges) / len(earlier_ranges):
        return True
    return "volume" in bars.values and _has_volume_surge(bars.values["volume"], index, max(ratio, 1))


def _flag_unconfirmed_closes(bars: RawBars) -> Mask:
    """Closes that are over `MAX_LAST_BAR_FACTOR` from the last accepted one, and came without a surge in volume.

    The next different close at the new level is accepted, so a real move is only delayed. Without a volume, a
    fall by up to `_MAX_CRASH_FACTOR` is accepted at once.
    """
    log_close, limit = np.log(bars.values["close"]), np.log(corporate_actions.MAX_LAST_BAR_FACTOR)
    is_unconfirmed, volume = np.zeros(len(log_close), dtype=bool), bars.values.get("volume")
    next_index = 0
    for start in (np.flatnonzero(np.abs(np.diff(log_close)) > limit) + 1).tolist():
        is_crash = 0 < log_close[start - 1] - log_close[start] <= np.log(_MAX_CRASH_FACTOR)
        if start < next_index or (is_crash if volume is None else _has_volume_surge(volume, start)):
            continue
        stop = start + 1
        while stop < len(log_close) and abs(log_close[stop] - log_close[start - 1]) > limit:
            if 0 < abs(log_close[stop] - log_close[stop - 1]) <= limit:
                break
            stop += 1
        is_unconfirmed[start:stop], next_index = True, stop + 1
    return is_unconfirmed


def _has_volume_surge(volume: Floats, index: int, share_ratio: float = 1) -> bool:
    earlier = volume[max(index - _WINDOW, 0) : index]
    return bool(
        (earlier > 0).any() and volume[index] > share_ratio * _MIN_VOLUME_SURGE * np.median(earlier[earlier > 0])
    )
