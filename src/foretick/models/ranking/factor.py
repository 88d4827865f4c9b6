"""Three classic signals with no fitted coefficients. The default, 12-1 momentum, is the baseline of `target=rank`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from foretick.data.bars import Dates, Floats, Ints
from foretick.data.panel import Panel
from foretick.models.base import Findings, State, validate_argument
from foretick.models.ranking.base import Ranker

_TRADING_DAYS_PER_YEAR = 252


@dataclass(kw_only=True)
class Factor(Ranker):
    """Scores each member by one signal over the last `lookback` bars.

    - `momentum`: the return, without the latest twelfth of the bars (Jegadeesh and Titman, 1993).
    - `reversal`: the negative return (Jegadeesh, 1990).
    - `low_volatility`: the negative standard deviation of log returns (Ang, Hodrick, Xing and Zhang, 2006).

    By default `lookback` is a year, or a month for `reversal`. A member whose history is too short gets the median
    score of that date.
    """

    signal: Literal["momentum", "reversal", "low_volatility"] = "momentum"
    lookback: int | None = None

    def __post_init__(self) -> None:
        minimum = 2 if self.signal == "low_volatility" else 1
        is_valid = self.lookback is None or self.lookback >= minimum
        validate_argument(self, "lookback", is_valid, f"null, or {minimum} or more")

    @property
    def memory(self) -> int:
        """That of daily bars, which is the largest."""
        lookback = self._get_lookback(_TRADING_DAYS_PER_YEAR)
        return lookback + _get_fill_limit(lookback) + 1

    def fit(self, past: Panel, horizon: int) -> None:
        """There are no parameters to fit."""

    def score(self, panel: Panel, origins: Ints) -> Floats:
        rows = slice(max(int(origins[0]) + 1 - self.memory, 0), origins[-1] + 1)
        lookback = self._get_lookback(_infer_bars_per_year(panel.dates[rows]))
        signal = self._compute_signal(pd.DataFrame(panel.columns["close"][rows]), lookback)
        scores = signal.iloc[origins - rows.start].where(panel.members[origins])
        medians = scores.median(axis=1).fillna(0).to_numpy()
        return np.asarray(np.where(scores.isna() & panel.members[origins], medians[:, None], scores))

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """There are no parameters to restore."""

    def describe(self, past: Panel) -> Findings:
        return Findings(figures={"lookback_bars": self._get_lookback(_infer_bars_per_year(past.dates))})

    def _get_lookback(self, bars_per_year: int) -> int:
        return self.lookback or (max(bars_per_year // 12, 1) if self.signal == "reversal" else bars_per_year)

    def _compute_signal(self, close: pd.DataFrame, lookback: int) -> pd.DataFrame:
        last_close = close.ffill(limit=_get_fill_limit(lookback))
        match self.signal:
            case "momentum":
                return last_close.shift(lookback // 12) / last_close.shift(lookback) - 1
            case "reversal":
                return 1 - last_close / last_close.shift(lookback)
            case "low_volatility":
                log_returns = pd.DataFrame(np.log(close / last_close.shift()))
                return -log_returns.rolling(lookback, min_periods=max(lookback // 2, 2)).std()


def _get_fill_limit(lookback: int) -> int:
    """The number of bars for which a suspended symbol keeps its last close."""
    return max(lookback // 4, 1)


def _infer_bars_per_year(dates: Dates) -> int:
    """52 for weekly bars and 12 for monthly ones. Intraday bars are treated as daily."""
    gap_days = float(np.median(np.diff(dates) / np.timedelta64(1, "D"))) if len(dates) > 1 else 1.0
    return _TRADING_DAYS_PER_YEAR if gap_days < 5 else max(round(365.25 / gap_days), 2)
