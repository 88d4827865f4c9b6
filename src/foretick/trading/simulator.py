"""The portfolio simulator: it trades at closes, and lets the weights drift with prices in between.

Costs are taken from all holdings in proportion, so they do not change the weights. One simulation therefore gives the
net returns at any cost.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foretick.data.bars import Floats, Mask

type Rebalancer = Callable[[int, Floats], Floats]
"""Takes a row and the weights at its close, which it must not modify, and returns the target weights."""

_MIN_TRADE = 1e-12
"""A smaller change of weight is rounding error."""


@dataclass(frozen=True, eq=False)
class Portfolio:
    """Entry t is the period from the close of row t to the next close.

    `weights` are held through the period, and `turnover` is the sum of the absolute weight changes at its start.
    """

    weights: Floats
    gross_returns: Floats
    turnover: Floats


def simulate_portfolio(
    returns: Floats, is_tradable: Mask, rebalance: Rebalancer, is_delisted: Mask | None = None
) -> Portfolio:
    """Start in cash at the close of row 0. The arrays have shape (dates, symbols), as in `Market`.

    A holding is closed where `is_delisted`, although it is not tradable. A portfolio that loses all its value stops.
    """
    period_count, symbol_count = len(returns) - 1, returns.shape[1]
    drifted, held = np.zeros((period_count + 1, symbol_count)), np.zeros((period_count, symbol_count))
    gross_returns, growth, is_restricted = np.zeros(period_count), 1 + returns, (~is_tradable.all(axis=1)).tolist()
    for row in range(period_count):
        weights = drifted[row] if is_delisted is None else np.where(is_delisted[row], 0.0, drifted[row])
        targets = rebalance(row, weights)
        held[row] = weights = np.where(is_tradable[row], targets, weights) if is_restricted[row] else targets
        gross_returns[row] = gross_return = max(-1.0, float(weights.dot(returns[row + 1])))
        if gross_return == -1:
            break
        drifted[row + 1] = weights * growth[row + 1] / (1 + gross_return)
    trades = np.abs(held - drifted[:-1])
    return Portfolio(held, gross_returns, trades.sum(axis=1, where=trades > _MIN_TRADE))
