"""`Market`: the returns of a run's symbols, and the closes at which each can be traded."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, Dates, Floats, Mask
from foretick.data.panel import Panel
from foretick.data.prices import Prices
from foretick.trading.price_limits import find_board, find_limit_closes

_YEAR = np.timedelta64(31_557_600, "s")


@dataclass(frozen=True, eq=False)
class Market:
    """Arrays of shape (dates, symbols), whose row t is known at the close of date t.

    `returns` are simple returns since the symbol's previous close, and 0 where it has no bar. `is_quoted` is false
    where it has no bar or is suspended, and `is_tradable` is also false at a price limit. `is_a_share` is by symbol.
    """

    dates: Dates
    symbols: tuple[str, ...]
    returns: Floats
    is_quoted: Mask
    is_tradable: Mask
    members: Mask
    is_a_share: Mask
    interval: str

    @classmethod
    def from_prices(cls, prices: Prices) -> Market:
        """`prices.table` holds one symbol, or is the long table of a universe."""
        panel = Panel.from_table(prices.table) if "member" in prices.table else _make_single_symbol_panel(prices)
        close, has_bar = pd.DataFrame(panel.columns["close"]).ffill().to_numpy(), np.isfinite(panel.columns["close"])
        returns = np.zeros(close.shape)
        returns[1:] = np.nan_to_num(close[1:] / close[:-1] - 1)
        is_quoted = has_bar
        if (volume := panel.columns.get("volume")) is not None:
            # Some sources have a volume of 0 throughout, which does not mean a suspension.
            is_quoted = has_bar & ~((volume == 0) & (returns == 0) & np.logical_or.accumulate(volume > 0))
        boards, is_tradable = [find_board(symbol, prices.calendar) for symbol in panel.symbols], is_quoted.copy()
        if prices.interval in ("daily", "intraday"):
            days = panel.dates.astype("datetime64[D]")
            previous_session_rows = np.maximum(np.searchsorted(days, days) - 1, 0)
            has_single_price = np.broadcast_to(
                panel.columns.get("high", np.nan) == panel.columns.get("low", np.nan), close.shape
            )
            for column, board in enumerate(boards):
                if board:
                    moves = close[:, column] / close[previous_session_rows, column] - 1
                    is_tradable[:, column] &= ~find_limit_closes(board, panel.dates, moves, has_single_price[:, column])
        is_a_share = np.array([board is not None for board in boards])
        members = panel.members & is_quoted
        return cls(panel.dates, panel.symbols, returns, is_quoted, is_tradable, members, is_a_share, prices.interval)

    def count_periods_per_year(self, row: int) -> float:
        """The factor that annualizes a mean return. It sizes positions, so it uses only the dates up to `row`."""
        if self.interval in ("weekly", "monthly"):
            return 52 if self.interval == "weekly" else 12
        dates = self.dates[: max(row, 1) + 1]
        if self.interval == "daily":
            weekday_count = len(np.unique(dates[-60:].astype("datetime64[D]").astype(np.int64) % 7))
            return 365 if weekday_count == 7 else 252
        return float((len(dates) - 1) * (_YEAR / (dates[-1] - dates[0])))

    def find_delistings(self, day_counts: Floats) -> Mask:
        """True on the first date on which a symbol has had no quote for its entry of `day_counts` calendar days."""
        days = self.dates.astype("datetime64[D]").astype(np.float32)[:, None]
        is_overdue = days - np.fmax.accumulate(np.where(self.is_quoted, days, np.float32(np.nan))) >= day_counts
        return np.asarray(np.diff(is_overdue, axis=0, prepend=False) & is_overdue)


def _make_single_symbol_panel(prices: Prices) -> Panel:
    table = prices.table
    columns = {name: table[name].to_numpy()[:, None] for name in PRICE_COLUMNS if name in table}
    dates = table["date"].to_numpy(dtype="datetime64[s]")
    return Panel(dates, (prices.symbol,), columns, np.ones((len(table), 1), dtype=bool))
