"""The training, validation and test spans of a backtest, and its refit schedule."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Ints
from foretick.data.panel import Panel
from foretick.errors import ConfigError, DataError
from foretick.limits import MAX_FIXED_SPAN, MAX_FORECAST_COUNT, MAX_HORIZON, check_limit

Split = Literal["validation", "test"]
Mode = Literal["rolling", "fixed"]

MIN_TRAINING_BARS = 20
_MIN_BARS_FOR_DEFAULT_SPANS = MIN_TRAINING_BARS * 5 // 3
_MAX_DEFAULT_SPAN = 252
_MAX_EXTENDED_VALIDATION, _MIN_TRAINING_AFTER_EXTENSION = 1008, 400
_DEFAULT_FIT_COUNT = 12


@dataclass(frozen=True)
class Block:
    """The origins, as row indices, that share one fit. The fit is made at the first of them."""

    split: Split
    origins: Ints
    horizon: int


@dataclass(frozen=True)
class Spans:
    """Lengths in bars. The three spans are consecutive and cover all the bars.

    `validation_refit_every` is None unless the validation span has another refit interval than `refit_every`.
    """

    training: int
    validation: int
    test: int
    horizon: int
    refit_every: int
    window: int | None = None
    mode: Mode = "rolling"
    validation_refit_every: int | None = None

    @property
    def test_start(self) -> int:
        return self.training + self.validation

    def iterate_blocks(self, split: Split) -> Iterator[Block]:
        """An origin belongs to a span only if all its targets do. Each span starts with a fit."""
        start, length = (self.training, self.validation) if split == "validation" else (self.test_start, self.test)
        if self.mode == "fixed":
            yield Block(split, np.array([start - 1]), length)
            return
        origins = np.arange(start - 1, start + length - self.horizon)
        interval = (split == "validation" and self.validation_refit_every) or self.refit_every
        for offset in range(0, len(origins), interval):
            yield Block(split, origins[offset : offset + interval], self.horizon)


def get_training_window[Rows: (Bars, Panel)](bars: Rows, origin: int, window: int | None) -> Rows:
    """The last `window` bars up to and including `origin`, or all of them if `window` is None."""
    return bars[max(0, origin + 1 - window) if window else 0 : origin + 1]


def plan_spans(
    bars: Bars | Panel,
    horizon: int = 1,
    test: int | float | str | None = None,
    validation: int | float | str | None = None,
    refit_every: int | None = None,
    window: int | None = None,
    mode: Mode = "rolling",
    validation_refit_every: int | None = None,
    extend_validation: bool = True,
) -> Spans:
    """Resolve the `backtest` settings. A span is a number of bars, a fraction of all the bars, or a start date.

    Without `extend_validation`, the default validation span is that of release 0.1.0. By default each span of a panel
    is a fifth of its dates, with a refit every year.
    """
    if isinstance(bars, Panel):
        refit_every, extend_validation = refit_every or _count_bars_per_year(bars), False
    intervals = {"backtest.refit_every": refit_every, "backtest.validation_refit_every": validation_refit_every}
    for key, value in {"horizon": horizon, **intervals}.items():
        if value is not None and value < 1:
            raise ConfigError(f"{key}={value} must be 1 or more.")
    check_limit(f"horizon={horizon}", horizon, MAX_HORIZON, "Lower it, or use a longer data.interval.")
    if window is not None and window < MIN_TRAINING_BARS:
        raise ConfigError(f"backtest.window={window} is too short to fit on. Use {MIN_TRAINING_BARS} bars or more.")
    if mode == "fixed" and (horizon > 1 or any(intervals.values())):
        key = "horizon" if horizon > 1 else next(key for key, value in intervals.items() if value)
        raise ConfigError(f"{key} has no effect with backtest.mode=fixed, which forecasts a whole span from one fit.")
    if len(bars) < _MIN_BARS_FOR_DEFAULT_SPANS and (test is None or validation is None):
        raise DataError(
            f"There are only {len(bars)} bars, and a backtest needs {_MIN_BARS_FOR_DEFAULT_SPANS} or more. "
            "Use a longer history."
        )
    test_length = _resolve_span_length("test", test, bars, len(bars), horizon)
    validation_length = _resolve_span_length("validation", validation, bars, len(bars) - test_length, horizon)
    test_interval = refit_every or max(1, validation_length // _DEFAULT_FIT_COUNT)
    if validation is None and mode == "rolling" and extend_validation:
        validation_length = max(validation_length, _compute_extended_validation(bars, len(bars) - test_length))
    # A longer default span has the same number of fits, so that it does not slow a sweep.
    validation_interval = validation_refit_every or refit_every or max(1, validation_length // _DEFAULT_FIT_COUNT)
    training_length = len(bars) - test_length - validation_length
    if training_length < MIN_TRAINING_BARS:
        raise ConfigError(
            f"Of {len(bars)} bars, {test_length} for the test and {validation_length} for validation leave "
            f"{max(training_length, 0)} to train on, and {MIN_TRAINING_BARS} are needed. Shorten backtest.test or "
            "backtest.validation."
        )
    if np.ptp(bars.columns["close"][:training_length]) == 0:
        scope = " over the training span" if np.ptp(bars.columns["close"]) else ""
        raise DataError(f"The close is constant{scope}, so no model can be fitted. Check the data's close column.")
    _check_forecast_count(validation_length, test_length, horizon, mode)
    return Spans(
        training_length,
        validation_length,
        test_length,
        horizon,
        test_interval,
        window,
        mode,
        None if validation_interval == test_interval else validation_interval,
    )


def _count_bars_per_year(panel: Panel) -> int:
    """A round number for the usual intervals, so that later dates do not move the refits of earlier ones."""
    dates = panel.dates[:_MAX_DEFAULT_SPAN]
    count = (len(dates) - 1) * np.timedelta64(365, "D") / max(dates[-1] - dates[0], np.timedelta64(1, "D"))
    return next((usual for usual in (12, 52, 252, 365) if abs(count / usual - 1) < 0.15), max(1, round(count)))


def _compute_extended_validation(bars: Bars | Panel, test_start: int) -> int:
    """The longest default validation span. It never leaves a training span that is short or has a constant close."""
    length = min(_MAX_EXTENDED_VALIDATION, test_start // 2, test_start - _MIN_TRAINING_AFTER_EXTENSION)
    return length if length > 0 and np.ptp(bars.columns["close"][: test_start - length]) else 0


def _check_forecast_count(validation_length: int, test_length: int, horizon: int, mode: Mode) -> None:
    if mode == "fixed":
        for split, length in {"validation": validation_length, "test": test_length}.items():
            subject = f"With backtest.mode=fixed, the {split} span of {length:,} bars"
            check_limit(subject, length, MAX_FIXED_SPAN, f"Shorten backtest.{split}.")
        return
    origin_count = validation_length + test_length - 2 * (horizon - 1)
    check_limit(
        f"horizon={horizon} from {origin_count:,} origins gives {horizon * origin_count:,} forecasts, which",
        horizon * origin_count,
        MAX_FORECAST_COUNT,
        "Lower horizon, or shorten backtest.test or backtest.validation.",
    )


def _resolve_span_length(
    split: Split, value: int | float | str | None, bars: Bars | Panel, end: int, horizon: int
) -> int:
    """The length in bars of the span `backtest.{split}={value}`, which ends before row `end`."""
    setting = f"The default {split} span" if value is None else f"backtest.{split}={value}"
    if value is None:
        length = len(bars) // 5 if isinstance(bars, Panel) else min(len(bars) // 5, _MAX_DEFAULT_SPAN)
    elif isinstance(value, str) and (match := re.fullmatch(r"([0-9]{1,18}) ?bars", value)):
        length = int(match[1])
    elif isinstance(value, str):
        try:
            start_date = pd.to_datetime(value, format="ISO8601").to_datetime64()
        except ValueError:
            raise ConfigError(f"{setting} must be a number of bars, a fraction, or a date as YYYY-MM-DD.") from None
        length = end - int(np.searchsorted(bars.dates, start_date))
        if length <= 0 < end:
            raise ConfigError(
                f"{setting} is after {bars.format_date_at(end - 1)}, the last date available to this span."
            )
    elif isinstance(value, float):
        if not 0 < value < 1:
            raise ConfigError(f"{setting} must be a whole number of bars, or a fraction between 0 and 1.")
        length = round(value * len(bars))
    elif pd.Timestamp(bars.dates[0]).year <= value <= pd.Timestamp(bars.dates[-1]).year:
        raise ConfigError(
            f"{setting} is ambiguous, because {value} is also a year of these bars. Use {setting}-01-01 to start the "
            f"span in that year, or {setting}bars for {value:,} bars."
        )
    else:
        length = value
    if length < horizon:
        raise ConfigError(
            f"{setting} has {length} bars, and horizon={horizon} needs {horizon} or more. Lengthen backtest.{split}."
        )
    return length
