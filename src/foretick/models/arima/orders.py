"""The regular and seasonal orders of an ARIMA model, and the differencing that they define."""

from typing import NamedTuple

from foretick.data.bars import Floats


class ArimaOrder(NamedTuple):
    p: int
    d: int
    q: int

    def __str__(self) -> str:
        return f"({self.p},{self.d},{self.q})"


class SeasonalOrder(NamedTuple):
    """(P, D, Q, s). `period` is in bars."""

    p: int = 0
    d: int = 0
    q: int = 0
    period: int = 0


NO_SEASON = SeasonalOrder()


def format_orders(order: ArimaOrder, seasonal_order: SeasonalOrder) -> str:
    """R's notation, as in (0,1,1)(0,1,1)[12]."""
    p, d, q, period = seasonal_order
    return str(order) if seasonal_order == NO_SEASON else f"{order}({p},{d},{q})[{period}]"


def difference_series(y: Floats, d: int, seasonal_order: SeasonalOrder) -> Floats:
    """Apply (1 - B)^d (1 - B^s)^D along the last axis."""
    for lag in [1] * d + [seasonal_order.period] * seasonal_order.d:
        y = y[..., lag:] - y[..., :-lag]
    return y
