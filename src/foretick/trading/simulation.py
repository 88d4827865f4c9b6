"""Trading a forecast table: a pure function of the forecasts, the prices and the strategy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Mask, format_date
from foretick.data.targets import TARGET_KINDS
from foretick.evaluation.scoring import SPLIT_PREFIXES
from foretick.formatting import format_count
from foretick.trading.market import Market
from foretick.trading.overfitting import BLOCK_COUNT, compute_block_moments
from foretick.trading.performance import measure_excess_return, measure_performance, measure_returns
from foretick.trading.signals import Signals, compute_signals
from foretick.trading.simulator import Portfolio, Rebalancer, simulate_portfolio
from foretick.trading.strategies import BASIS_POINT, LongShort, Strategy, TopK, TradeInputs


@dataclass(frozen=True, eq=False)
class ReturnBlocks:
    """The `compute_block_moments` of the net returns on a validation span. `key` has its dates and the cost."""

    key: str
    moments: Floats


@dataclass(frozen=True, eq=False)
class SimulatedTrades:
    """`returns` and `positions` are the tables of returns.csv and positions.csv. `strategy` has its defaults resolved.

    `metrics` have their split's prefix. `blocks` is None without a validation span of two bars per block.
    """

    strategy: Strategy
    returns: pd.DataFrame
    positions: pd.DataFrame
    metrics: dict[str, float]
    periods_per_year: float
    blocks: ReturnBlocks | None
    notes: list[str]


def trade_forecasts(
    forecasts: pd.DataFrame, market: Market, strategy: Strategy, target: str, horizon: int, with_baseline: bool = False
) -> SimulatedTrades:
    """Each split of the rolling `forecasts` starts in cash. Between origins, the portfolio is left as it is.

    `with_baseline` adds the metrics of the same strategy on the baseline's forecasts, unless those never trade.
    """
    tables = {split: rows for split in SPLIT_PREFIXES if len(rows := forecasts[forecasts["split"] == split])}
    signals = {split: compute_signals(rows, market, target, horizon, strategy.delay) for split, rows in tables.items()}
    trader = _Trader.create(market, strategy, next(iter(signals.values())))
    returns, positions, metrics, blocks, delisting_count = [], [], dict[str, float](), None, 0
    for split, split_signals in signals.items():
        rows = trader.select_rows(split, split_signals)
        portfolio, benchmark = trader.trade_signals(split_signals, rows), trader.simulate_benchmark(rows)
        costs = portfolio.turnover * strategy.cost_bps * BASIS_POINT
        columns: dict[str, Any] = {"date": market.dates[rows][1:].astype("datetime64[us]"), "split": split}
        columns |= {"gross_return": portfolio.gross_returns, "turnover": portfolio.turnover, "cost": costs}
        columns |= {"net_return": portfolio.gross_returns - costs, "benchmark_return": benchmark}
        returns.append(pd.DataFrame(columns))
        positions.append(_make_position_table(market, rows, split, portfolio))
        split_metrics = measure_performance(returns[-1], trader.periods_per_year)
        if with_baseline and TARGET_KINDS[target] in ("volatility", "rank"):
            baseline_signals = compute_signals(tables[split], market, target, horizon, strategy.delay, "baseline")
            split_metrics |= trader.measure_baseline(baseline_signals, rows, benchmark)
        metrics |= {f"{SPLIT_PREFIXES[split]}_{name}": value for name, value in split_metrics.items()}
        if trader.is_delisted is not None:
            delisting_count += int(np.count_nonzero(portfolio.weights[trader.is_delisted[rows][1:]]))
        if split == "validation":
            blocks = _make_return_blocks(market, split_signals, columns["net_return"], strategy.cost_bps)
    table = pd.concat(returns, ignore_index=True)
    notes = _collect_notes(market, strategy, target, horizon, delisting_count, table)
    position_table = pd.concat(positions, ignore_index=True)
    return SimulatedTrades(trader.strategy, table, position_table, metrics, trader.periods_per_year, blocks, notes)


@dataclass(frozen=True, eq=False)
class _Trader:
    """A strategy in a market. `returns` are the market's, with the strategy's return on each delisting."""

    market: Market
    strategy: Strategy
    periods_per_year: float
    returns: Floats
    is_delisted: Mask | None

    @classmethod
    def create(cls, market: Market, strategy: Strategy, first_signals: Signals) -> _Trader:
        """The defaults depend only on what is known at the first origin."""
        periods_per_year = market.count_periods_per_year(int(first_signals.origins[0]))
        strategy = strategy.resolve_defaults(int(np.count_nonzero(~np.isnan(first_signals.values[0]))))
        if not isinstance(strategy, TopK):
            return cls(market, strategy, periods_per_year, market.returns, None)
        strategy.check_member_count(int(market.members.sum(axis=1).max()))
        is_delisted = market.find_delistings(strategy.get_delisting_days(market.is_a_share))
        returns = np.where(is_delisted, strategy.delisting_return, market.returns)
        return cls(market, strategy, periods_per_year, returns, is_delisted)

    def select_rows(self, split: str, signals: Signals) -> slice:
        """From the first trade to the last close."""
        self.strategy.check_span(split, signals.last_row - int(signals.origins[0]))
        return slice(int(signals.origins[0]) + self.strategy.delay, signals.last_row + 1)

    def trade_signals(self, signals: Signals, rows: slice) -> Portfolio:
        is_tradable, was_quoted = self.market.is_tradable[rows], self.market.is_quoted[signals.origins[0] :]
        signals_by_row = dict(zip((signals.origins - signals.origins[0]).tolist(), signals.values, strict=True))

        def rebalance(row: int, weights: Floats) -> Floats:
            if (signal := signals_by_row.get(row)) is None:
                return weights
            inputs = TradeInputs(signal, weights, is_tradable[row], was_quoted[row], self.periods_per_year)
            return self.strategy.choose_weights(inputs)

        return self._simulate_rows(rows, is_tradable, rebalance)

    def simulate_benchmark(self, rows: slice) -> Floats:
        """The returns of the members at equal weights, rebalanced at every close without costs or price limits."""
        if len(self.market.symbols) == 1:
            return self.returns[rows][1:, 0]
        is_quoted, members = self.market.is_quoted[rows], self.market.members[rows]

        def rebalance(row: int, weights: Floats) -> Floats:
            weight = (1 - weights[~is_quoted[row]].sum()) / max(1, np.count_nonzero(members[row]))
            return np.where(members[row], weight, 0.0)

        return self._simulate_rows(rows, is_quoted, rebalance).gross_returns

    def measure_baseline(self, signals: Signals, rows: slice, benchmark: Floats) -> dict[str, float]:
        portfolio = self.trade_signals(signals, rows)
        net_returns = portfolio.gross_returns - portfolio.turnover * self.strategy.cost_bps * BASIS_POINT
        metrics = measure_returns(net_returns, self.periods_per_year, "baseline_")
        metrics |= measure_excess_return(net_returns - benchmark, self.periods_per_year, "baseline_")
        return {name: value for name, value in metrics.items() if np.isfinite(value)}

    def _simulate_rows(self, rows: slice, is_tradable: Mask, rebalance: Rebalancer) -> Portfolio:
        is_delisted = None if self.is_delisted is None else self.is_delisted[rows]
        return simulate_portfolio(self.returns[rows], is_tradable, rebalance, is_delisted)


def _make_position_table(market: Market, rows: slice, split: str, portfolio: Portfolio) -> pd.DataFrame:
    """The weights after the trades at each close. A universe has rows for its holdings only."""
    periods, columns = np.nonzero((portfolio.weights != 0) | (len(market.symbols) == 1))
    dates, symbols = market.dates[rows][periods].astype("datetime64[us]"), pd.Index(market.symbols)[columns]
    return pd.DataFrame(
        {"date": dates, "split": split, "symbol": symbols, "weight": portfolio.weights[periods, columns]}
    )


def _make_return_blocks(market: Market, signals: Signals, net_returns: Floats, cost_bps: float) -> ReturnBlocks | None:
    """The bars before the first trade count as cash, so that the blocks of any delay have the same dates."""
    dates = market.dates[signals.origins[0] + 1 : signals.last_row + 1]
    if len(dates) < 2 * BLOCK_COUNT:
        return None
    key = f"{len(dates)} from {format_date(dates[0])} to {format_date(dates[-1])} at {cost_bps:g} bp"
    return ReturnBlocks(key, compute_block_moments(np.pad(net_returns, (len(dates) - len(net_returns), 0))))


def _collect_notes(
    market: Market, strategy: Strategy, target: str, horizon: int, delisting_count: int, returns: pd.DataFrame
) -> list[str]:
    notes, delay, trade_rows = [], strategy.delay, pd.Index(market.dates).get_indexer(returns["date"]) - 1
    if delay >= horizon and TARGET_KINDS[target] in ("level", "return"):
        notes.append(
            f"With horizon={horizon} and strategy.delay={delay}, the forecast period is over when the position is "
            f"opened. Train with horizon={delay + 1} to forecast the bar on which it is held."
        )
    if delay == 0:
        notes.append("strategy.delay=0 trades at the close that the forecast is computed from, which is optimistic.")
    if isinstance(strategy, LongShort) and market.is_a_share.any():
        notes.append("Most investors cannot sell A-shares short. The simulation allows it, without a borrowing fee.")
    if len(market.symbols) == 1 and (count := np.count_nonzero(~market.is_tradable[trade_rows])):
        notes.append(
            f"No trade was possible at {format_count(int(count), 'close')}: a suspension or a daily price limit."
        )
    if delisting_count and isinstance(strategy, TopK):
        notes.append(
            f"strategy.delisting_days closed {format_count(delisting_count, 'holding')} without a quote, at the last "
            f"close with strategy.delisting_return={strategy.delisting_return}."
        )
    for ruin in returns[returns["gross_return"] == -1].itertuples():
        notes.append(f"The portfolio lost all its value on {ruin.date:%Y-%m-%d}, which ends its {ruin.split} span.")
    return notes
