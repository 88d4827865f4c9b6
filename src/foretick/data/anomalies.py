"""Checks on validated bars that report a suspect pattern and change no data."""

import numpy as np

from foretick.data.bars import Dates, Floats, format_date
from foretick.data.date_checks import flag_long_gaps
from foretick.data.validation import RawBars, describe_rows, format_examples
from foretick.formatting import format_count

_MAX_LEAK_LEAD = 21
"""A feature is compared with closes and returns up to this many bars later."""


def find_leaks(bars: RawBars) -> list[str]:
    """Messages on features that leak the future, which invalidates a result."""
    return [message for name, values in bars.features.items() if (message := _detect_leak(name, values, bars))]


def find_anomalies(bars: RawBars) -> list[str]:
    """Messages on long gaps, closes outside the high-low range, mostly unchanged closes and partly empty features."""
    messages = [_detect_gaps(bars.dates), _detect_out_of_range_closes(bars), _detect_unchanged_closes(bars)]
    messages += [_detect_empty_rows(name, bars) for name in bars.features]
    return [message for message in messages if message]


def _detect_gaps(dates: Dates) -> str | None:
    gap_days, rows = np.diff(dates) / np.timedelta64(1, "D"), np.flatnonzero(flag_long_gaps(dates))
    examples = [
        f"{gap_days[row]:.0f} days from {format_date(dates[row])} to {format_date(dates[row + 1])}"
        for row in rows[np.argsort(-gap_days[rows], kind="stable")]
    ]
    return f"Long gap, counted as one step: {format_examples(examples)}." if examples else None


def _detect_unchanged_closes(bars: RawBars) -> str | None:
    is_unchanged = np.diff(bars.values["source_close"]) == 0
    if len(is_unchanged) < 20 or is_unchanged.mean() <= 0.5:
        return None
    return (
        f"The close is unchanged on {is_unchanged.mean():.0%} of the bars, so the scores rest on only "
        f"{format_count(int((~is_unchanged).sum()), 'price change')}. A longer data.interval has fewer unchanged bars."
    )


def _detect_empty_rows(name: str, bars: RawBars) -> str | None:
    is_empty = np.isnan(bars.features[name])
    return f"The feature {name} is empty in {describe_rows(bars.dates[is_empty])}." if is_empty.mean() > 0.1 else None


def _detect_out_of_range_closes(bars: RawBars) -> str | None:
    if not {"high", "low"} <= bars.values.keys():
        return None
    close = bars.values["close"]
    dates = bars.dates[(close > 1.01 * bars.values["high"]) | (close < 0.99 * bars.values["low"])]
    return f"Kept {describe_rows(dates, 'whose close is outside the high and low')}." if len(dates) else None


def _detect_leak(name: str, feature: Floats, bars: RawBars) -> str | None:
    """Compare `feature` with later closes and returns, adjusted and unadjusted, and report the first near match."""
    for lead in range(1, _MAX_LEAK_LEAD + 1):
        if len(finite_rows := np.flatnonzero(np.isfinite(feature[:-lead]))) < 20:
            break
        # A sample of up to 4,000 rows is conclusive.
        rows = finite_rows[:: len(finite_rows) // 4000 + 1]
        for close in (bars.values["close"], bars.values["source_close"]):
            current, preceding, future = close[rows], close[rows + lead - 1], close[rows + lead]
            matches_close = np.mean(np.abs(feature[rows] - future)) < 0.05 * np.mean(np.abs(future - preceding))
            future_changes = (future / preceding, future / current, future - preceding)
            if matches_close or any(_is_highly_correlated(feature[rows], change) for change in future_changes):
                return (
                    f"The feature {name} all but equals the {'close' if matches_close else 'return'} "
                    f"{format_count(lead, 'bar')} later: a probable leak. "
                    "Take it out of data.features unless it was really known at the time."
                )
    return None


def _is_highly_correlated(feature: Floats, change: Floats) -> bool:
    """Whether the absolute Pearson correlation exceeds 0.95. False, without a warning, if either is constant."""
    feature, change = feature - feature.mean(), change - change.mean()
    return bool(abs(feature @ change) > 0.95 * np.linalg.norm(feature) * np.linalg.norm(change))
