"""Another symbol as a feature: its log return between two closes of the target, as far as it was known at each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Floats, Ints, format_date
from foretick.data.closing_times import Timeline, compute_comparable_times
from foretick.data.validation import describe_rows
from foretick.errors import DataError
from foretick.formatting import format_count

_MAX_MISSING_BARS = 10
"""As for a column that ends before the prices."""
_MIN_LEAD_CORRELATION, _MIN_LEAD_Z_SCORE = 0.1, 4.0
_INTERVAL_ORDER = ("intraday", "daily", "weekly", "monthly", "irregular")


@dataclass(frozen=True, eq=False)
class JoinedReturns:
    """`returns` has one element per bar of the target: NaN before the feature's history, and 0 without a new close.

    `same_day_share` is the share of the new closes that have the date of the target's bar. `missing_count` is the
    number of bars that the feature lacks at its end, although they would have been known at the target's last close.
    """

    returns: Floats
    same_day_share: float
    missing_count: int


def join_returns(name: str, targets: Sequence[Timeline], feature: Timeline, close: Floats) -> JoinedReturns:
    """Join the `close` of the feature `name`. `targets` has one timeline for each market of the target series.

    Each return is the difference of two known log closes, so every move of the feature is in exactly one of them.
    """
    dates, interval = targets[0].dates, targets[0].interval
    if _INTERVAL_ORDER.index(feature.interval) > _INTERVAL_ORDER.index(interval):
        raise DataError(
            f"data.features lists {name}, whose bars are {feature.interval}, but the series' are {interval}. Give both "
            "the same interval, or put its values in a column."
        )
    extended = feature.append_future_bars(_MAX_MISSING_BARS + 1)
    known_counts = np.min([_count_known_bars(target, extended) for target in targets], axis=0)
    last_date, missing_count = format_date(feature.dates[-1]), max(int(known_counts[-1]) - len(close), 0)
    if missing_count > _MAX_MISSING_BARS:
        raise DataError(
            f"The feature {name} ends on {last_date}, over {_MAX_MISSING_BARS} of its bars before the series' last, "
            f"{format_date(dates[-1])}. Update it, set data.end={last_date[:10]}, or remove it from data.features."
        )
    rows = np.minimum(known_counts, len(close)) - 1
    returns = np.diff(np.where(rows >= 0, np.log(close)[rows], np.nan), prepend=np.nan)
    if not (has_new_close := np.isfinite(returns) & (np.diff(rows, prepend=-1) > 0)).any():
        raise DataError(
            f"The feature {name} starts on {format_date(feature.dates[0])}, so none of its returns was known by "
            f"{format_date(dates[-1])}. Change data.end, or remove it from data.features."
        )
    is_same_day = feature.dates[rows].astype("datetime64[D]") == dates.astype("datetime64[D]")
    return JoinedReturns(returns, float(is_same_day[has_new_close].mean()), missing_count)


def describe_missing_bars(name: str, feature: Timeline, joined: JoinedReturns) -> str:
    doubt = "" if feature.market else ", unless its market was closed"
    return (
        f"The feature {name} is stale{doubt}: it ends on {format_date(feature.dates[-1])}, and lacks "
        f"{format_count(joined.missing_count, 'bar')} that had closed by the last origin. It counts as unchanged since."
    )


def describe_suspicious_lead(name: str, target_close: Floats, joined: JoinedReturns) -> str | None:
    """A caution if same-day returns predict the target's next one, as they do if the feature in fact closes later.

    Prices cannot tell that from a real lead, so the join is not changed.
    """
    pairs = pd.DataFrame({"feature": joined.returns[:-1], "target": np.diff(np.log(target_close))}).dropna()
    correlation = float(pairs.rank().corr().to_numpy()[0, 1])
    threshold = max(_MIN_LEAD_CORRELATION, _MIN_LEAD_Z_SCORE / np.sqrt(max(len(pairs), 1)))
    if not (joined.same_day_share > 0.5 and abs(correlation) > threshold):
        return None
    return (
        f"The feature {name} predicts the next bar's return (rank correlation {correlation:.2f}). That is a leak if "
        f"{name} closes later than the series, and their closing times were inferred. Give both exchanges in "
        "data.calendars, or delay it with data.feature_lag=2."
    )


def describe_empty_rows(name: str, dates: Dates, joined: JoinedReturns) -> str | None:
    is_empty = np.isnan(joined.returns)
    return f"The feature {name} is empty in {describe_rows(dates[is_empty])}." if is_empty.mean() > 0.1 else None


def _count_known_bars(target: Timeline, feature: Timeline) -> Ints:
    """For each bar of `target`, how many of the first bars of `feature` had closed by then."""
    target_times, feature_times = compute_comparable_times(target, feature)
    return np.maximum.accumulate(np.searchsorted(np.maximum.accumulate(feature_times), target_times, "right"))
