"""Starts a recursive filter (of ARIMA, ETS or GARCH) at the first bar of its training window."""

from collections.abc import Callable

import numpy as np

from foretick.data.bars import Bars, Floats, Ints


def forecast_from_fit_start(
    forecast: Callable[[Bars, Ints, int], Floats],
    bars: Bars,
    origins: Ints,
    horizon: int,
    start_date: np.datetime64,
    warmup: int,
) -> Floats:
    """Call `forecast` without the bars before `start_date`, except for origins that would then lack `warmup` bars.

    A short window often gives a filter with unbounded memory (an MA root on the unit circle, a GARCH beta near 1). Its
    parameters are then valid only from the window's first bar, and older bars would accumulate in its state.
    """
    start_index = int(bars.dates.searchsorted(start_date))
    if start_index == 0:
        return forecast(bars, origins, horizon)
    early_count = origins.searchsorted(start_index + warmup - 1)
    groups = ((0, origins[:early_count]), (start_index, origins[early_count:]))
    return np.concatenate([forecast(bars[offset:], group - offset, horizon) for offset, group in groups if len(group)])
