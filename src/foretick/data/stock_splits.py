"""Distinguishing unadjusted splits and bad prices from real moves, from the bars alone.

`benchmarks/split_detection.py` measures the detection and false alarm rates of the constants in this module.
"""

from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from foretick.data.bars import Floats, Ints, Mask
from foretick.data.validation import RawBars

# The log prior odds of each ratio of new to old shares, relative to 3:2. Ratios in tenths are A-share bonus issues.
_LOG_PRIORS = (
    dict.fromkeys((*range(2, 101), *(1 / shares for shares in range(2, 101))), 0.0)
    | dict.fromkeys((1.2, 1.3, 1.4, 1.6, 1.7, 1.8, 2.2), -3.0)
    | {5 / 4: -1.5, 4 / 3: -1.5, 3 / 2: 0.0, 5 / 2: 0.0, 1 / 2: 0.0, 2: 3.5, 3: 4.0}
    | dict.fromkeys((4, 5, 6, 7, 8, 15, 25, 30, 40, 50, 100, 200, 500, 1000), 3.0)
    | {1 / shares: 3.0 for shares in (3, 4, 5, 6, 8, 15, 25, 30, 40, 50, 100, 150, 200, 250, 500, 1000)}
    | dict.fromkeys((10, 20, 1 / 10, 1 / 20), 5.0)
)
_RATIOS, _RATIO_LOG_PRIORS = np.array(list(_LOG_PRIORS)), np.array(list(_LOG_PRIORS.values()))
MIN_SCORE = 10.0
MIN_LOG_JUMP = 0.15
MIN_BAD_PRICE_FACTOR = 1.8
_WINDOW = 20
"""The bars on each side of a jump that give its usual volatility, volume and range."""
REVERSAL_WINDOW = 5
"""A jump that is undone within this many bars is not a split."""


@dataclass(frozen=True)
class StockSplit:
    """`index` is the first bar in the new prices. `ratio` is new shares per old share: 2 for 2:1, and 0.1 for 1:10."""

    index: int
    ratio: float

    def format_ratio(self) -> str:
        return "{}:{}".format(*Fraction(self.ratio).limit_denominator(1000).as_integer_ratio())


def find_splits(bars: RawBars, interval: str) -> list[StockSplit]:
    """The jumps that a split explains better than a real move does, in date order."""
    start_indices = np.arange(len(bars.dates))
    if interval == "intraday":  # a split takes effect between two days
        start_indices = np.unique(bars.dates.astype("datetime64[D]"), return_index=True)[1]
        bars = _aggregate_rows(bars, start_indices)
    elif interval != "daily":  # the open of a week or month can precede the split
        bars = RawBars(bars.dates, {"close": bars.values["close"]})
    close = bars.values["close"]
    opens = bars.values.get("open", close)
    log_jumps = np.fmin(np.abs(np.log(opens[1:] / close[:-1])), np.abs(np.diff(np.log(close))))
    if not len(indices := np.flatnonzero(log_jumps > MIN_LOG_JUMP) + 1):
        return []
    tick, usual_gap = _estimate_tick(close), np.median(np.diff(bars.dates))
    splits = []
    for index in indices.tolist():
        if _is_persistent(close, index) and not _is_limit_down(bars.values, index):
            # A weekend or holiday adds little variance, but a longer gap in the dates does.
            elapsed_bars = max((bars.dates[index] - bars.dates[index - 1]) / usual_gap / 5, 1)
            scores = _score_ratios(bars.values, index, _estimate_volatility(close, index, tick) * elapsed_bars**0.5)
            if scores.max() > MIN_SCORE:
                splits.append(StockSplit(int(start_indices[index]), float(_RATIOS[scores.argmax()])))
    return splits


def score_jump(bars: RawBars, index: int, interval: str) -> tuple[float, float, float]:
    """The likeliest split ratio for the jump into the bar `index`, from that bar and earlier ones only.

    Returns the ratio, its score, and the move that remains without the split, in standard deviations.
    """
    window = bars[max(index - _WINDOW - 1, 0) : index + 1]
    values = window.values if interval == "daily" else {"close": window.values["close"]}
    close, gaps = values["close"], np.diff(window.dates).astype(np.float64)
    if _is_limit_down(values, last_index := len(close) - 1):
        return 1.0, -np.inf, 0.0
    elapsed_bars = max(gaps[-1] / np.median(gaps) / 5, 1)
    volatility = _estimate_volatility(close, last_index, _estimate_tick(close[:-1], 0.0)) * elapsed_bars**0.5
    scores = _score_ratios(values, last_index, volatility)
    ratio = float(_RATIOS[scores.argmax()])
    return ratio, float(scores.max()), float(abs(np.log(ratio * close[-1] / close[-2])) / volatility)


def flag_bad_prices(close: Floats) -> Mask:
    """The closes between two opposite jumps that cancel, each by a factor above 1.8 and of over 10 standard deviations.

    The jumps are at most `REVERSAL_WINDOW` bars apart, unless the factor is above 50, as between pence and pounds.
    """
    returns, is_bad = np.diff(np.log(close), prepend=np.nan), np.zeros(len(close), dtype=bool)
    indices = np.flatnonzero(np.abs(returns) > np.log(MIN_BAD_PRICE_FACTOR)).tolist()
    tick = _estimate_tick(close) if indices else 0.0
    for start, stop in pairwise(indices):
        size = abs(returns[start])
        is_reversed = abs(returns[start] + returns[stop]) < 0.25 * size and not is_bad[start - 1]
        if is_reversed and (stop - start <= REVERSAL_WINDOW or size > np.log(50)):
            is_bad[start:stop] = size > min(10 * _estimate_volatility(close, start, tick), np.log(8))
    return is_bad


def _score_ratios(values: dict[str, Floats], index: int, volatility: float) -> Floats:
    """For each of `_RATIOS`, the log odds, up to a constant, that the jump into the bar `index` is that split.

    A split leaves an ordinary day once its ratio is removed. A real move of that size is far in the tail of the
    returns, and comes with a surge in volume and a wide range.
    """
    close, before = values["close"], slice(max(index - _WINDOW, 0), index)
    has_open = "open" in values and values["open"][index] > 0
    jump = np.log((values["open"] if has_open else close)[index] / close[index - 1])
    scale = 0.5 * volatility if has_open else volatility
    # The log likelihood ratio under Student's t distribution with 3 degrees of freedom.
    scores = _RATIO_LOG_PRIORS + 2 * np.log((scale**2 + jump**2) / (scale**2 + (jump + np.log(_RATIOS)) ** 2))
    scores -= 1.0 if has_open else 0.0  # earnings make large gaps likelier than the distribution implies
    if has_open and {"high", "low"} <= values.keys():
        scores -= 2 * np.log(np.fmax(np.log(values["high"][index] / values["low"][index]) / (2 * volatility), 1))
    if "volume" in values and values["volume"][index] > 0 and (has_volume := values["volume"][before] > 0).any():
        # A forward split multiplies the volume by its ratio, unless the vendor has adjusted the volume.
        surge = values["volume"][index] / np.median(values["volume"][before][has_volume]) / np.maximum(_RATIOS, 1)
        scores += (4.5 if has_open else 1.5) - 3 * np.log(np.clip(surge, 1, 8))
    return np.asarray(scores)


def _is_persistent(close: Floats, index: int) -> bool:
    """Whether the median closes before and after the jump into the bar `index` differ by over half of the jump."""
    before, after = close[max(index - REVERSAL_WINDOW, 0) : index], close[index : index + REVERSAL_WINDOW]
    return bool(np.log(np.median(after) / np.median(before)) / np.log(close[index] / close[index - 1]) > 0.5)


def _is_limit_down(values: dict[str, Floats], index: int) -> bool:
    """Whether the bar `index` closes at its low, at the 20% price limit of ChiNext and STAR, which resembles 5:4."""
    close = values["close"]
    return (
        "low" in values and values["low"][index] == close[index] and abs(close[index] / close[index - 1] - 0.8) < 1e-3
    )


def _estimate_volatility(close: Floats, index: int, tick: float) -> float:
    """The standard deviation of the nonzero log returns around the bar `index`, without its own.

    It is at least half a `tick`, and is raised if there are few returns.
    """
    start = max(index - _WINDOW - 1, 0)
    sizes = np.delete(np.abs(np.diff(np.log(close[start : index + _WINDOW + 1]))), index - start - 1)
    mean_size = np.minimum(sizes, 0.25).sum() / max(np.count_nonzero(sizes), 1)  # the cap limits another split's effect
    return float(max(1.25 * mean_size, 0.5 * tick / close[index - 1 : index + 1].min(), 0.2 / (len(sizes) + 1)))


def _estimate_tick(close: Floats, default: float = 1.0) -> float:
    """The smallest change of `close`, at most 1, or `default` if it never changes."""
    changes = np.abs(np.diff(close))
    return float(changes[changes > 0].min(initial=1.0)) if changes.any() else default


def _aggregate_rows(bars: RawBars, start_indices: Ints) -> RawBars:
    """One bar for each group of consecutive rows that begins at one of `start_indices`."""
    values = bars[start_indices].values | {"close": bars.values["close"][np.roll(start_indices, -1) - 1]}
    for name, function in (("high", np.fmax), ("low", np.fmin), ("volume", np.add)):
        if name in values:
            values[name] = function.reduceat(bars.values[name], start_indices)
    return RawBars(bars.dates[start_indices], values)
