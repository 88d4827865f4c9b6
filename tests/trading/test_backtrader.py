"""The simulator against backtrader, which keeps its accounts in shares and cash. The rules are written again for it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from trading_inputs import make_dates, make_forecasts, make_market, simulate_universe_arrays, trade_universe

from foretick.trading.simulation import trade_forecasts
from foretick.trading.strategies import LongFlat, LongShort, TopK, VolatilityTarget

with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
    backtrader = pytest.importorskip("backtrader")


def run_backtrader(closes, choose_values, cost_bps):
    """The portfolio's value at each close from row 1. `choose_values(row, values, equity)` returns target values."""
    closes, equities = pd.DataFrame(closes).ffill().bfill().set_index(make_dates(len(closes))), []

    class Rebalancing(backtrader.Strategy):
        def next(self):
            if (row := len(self) - 1) > 0:
                equities.append(self.broker.getvalue())
                values = np.array([self.getposition(data).size * data.close[0] for data in self.datas])
                targets = choose_values(row, values, equities[-1])
                # As in the simulator, all holdings pay for the commission in proportion.
                targets = targets * (1 - np.abs(targets - values).sum() / equities[-1] * cost_bps / 1e4)
                for data, change in zip(self.datas, targets - values, strict=True):
                    if abs(change) > 1e-12:
                        (self.buy if change > 0 else self.sell)(data, size=abs(change) / data.close[0])

    cerebro = backtrader.Cerebro(stdstats=False)
    for _, close in closes.items():
        # An order is filled at the next open, which is set to the close at which the order is made.
        cerebro.adddata(
            backtrader.feeds.PandasData(dataname=pd.DataFrame({"open": close.shift().bfill(), "close": close}))
        )
    cerebro.broker = CreditBroker(cash=1.0, checksubmit=False)
    cerebro.broker.setcommission(commission=cost_bps / 1e4)
    cerebro.addstrategy(Rebalancing)
    cerebro.run()
    return np.array(equities)


class CreditBroker(backtrader.brokers.BackBroker):
    """Has a credit line that is no part of its value, so that a fully invested portfolio can pay its commissions."""

    def start(self):
        super().start()
        self.cash += 10

    def getvalue(self, *arguments, **options):
        return super().getvalue(*arguments, **options) - 10


def assert_same_returns(trades, equities, cost_bps):
    """The simulator subtracts a cost from the period's return, so it omits their product."""
    expected = equities[1:] / equities[:-1] - 1
    np.testing.assert_allclose(trades.returns["net_return"], expected, rtol=0, atol=1e-12 + cost_bps * 1e-5)
    assert trades.returns["net_return"].sum() == pytest.approx(expected.sum(), abs=1e-10 + cost_bps * 1e-4)
    assert trades.returns["turnover"].sum() > 10


@pytest.mark.parametrize("cost_bps", [0, 10])
@pytest.mark.parametrize("strategy_type", [LongFlat, LongShort, VolatilityTarget])
def test_series_strategy_matches_backtrader(strategy_type, cost_bps):
    rng = np.random.default_rng(0)
    closes, signals = 100 * np.exp(np.cumsum(rng.normal(0, 0.015, 150))), rng.normal(0, 0.5, 149)
    target, forecasts = (
        ("volatility", 0.012 * np.exp(signals)) if strategy_type is VolatilityTarget else ("return", signals)
    )

    def choose_values(row, values, equity):
        forecast = forecasts[row - 1]
        if strategy_type is not VolatilityTarget:
            return equity * (np.sign(forecast) if strategy_type is LongShort else forecast > 0)
        value = equity * min(1, 0.15 / (forecast * np.sqrt(252)))
        return values if abs(values[0] / value - 1) <= 0.2 else value

    market = make_market(closes)
    trades = trade_forecasts(make_forecasts(market, forecasts), market, strategy_type(cost_bps=cost_bps), target, 1)
    assert_same_returns(trades, run_backtrader(closes, choose_values, cost_bps), cost_bps)


@pytest.mark.parametrize("cost_bps", [0, 10])
def test_top_k_matches_backtrader(cost_bps):
    closes, scores, members = simulate_universe_arrays()
    has_bar, k, max_replacements = np.isfinite(closes), 4, 2

    def choose_values(row, values, equity):
        if row > len(scores):
            return values
        score, targets = scores[row - 1], np.where(values > 1e-9, values, 0)
        tradable = [index for index in np.argsort(-score) if has_bar[row, index] and has_bar[row - 1, index]]
        candidates = [index for index in tradable if members[row - 1, index] and not targets[index]]
        targets[[index for index in tradable if not members[row - 1, index]]] = 0
        holdings, vacancy_count = [index for index in tradable if targets[index]], k - np.count_nonzero(targets)
        purchases = candidates[:vacancy_count]
        for candidate in candidates[vacancy_count:][:max_replacements]:
            if holdings and score[candidate] > score[holdings[-1]]:
                targets[holdings.pop()] = 0
                purchases.append(candidate)
        targets[purchases] = (equity - targets.sum()) / max(1, len(purchases))
        return targets

    trades = trade_universe(TopK(cost_bps, k=k, max_replacements=max_replacements), closes, scores, members)
    assert_same_returns(trades, run_backtrader(closes, choose_values, cost_bps), cost_bps)
