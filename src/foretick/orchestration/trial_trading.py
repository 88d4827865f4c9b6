"""Trading the validation forecasts of a sweep's trials."""

from dataclasses import replace

import pandas as pd

from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.scoring import SPLIT_PREFIXES, Scores
from foretick.execution.jobs import CompletedBacktest
from foretick.trading.market import Market
from foretick.trading.performance import SHARPE, compute_sharpe_scores
from foretick.trading.simulation import SimulatedTrades, trade_forecasts
from foretick.trading.strategies import Strategy


class TrialTrader:
    """`table` holds the prices before the test span."""

    def __init__(self, strategy: Strategy, run_spec: RunSpec, table: pd.DataFrame) -> None:
        self._strategy, self._run_spec = strategy, run_spec
        self._market = Market.from_prices(run_spec.make_prices(table))

    def trade_trial(self, trial: CompletedBacktest, metric_name: str) -> tuple[CompletedBacktest, SimulatedTrades]:
        """A copy of `trial` with the trading metrics, and with the scores of the Sharpe ratio if it is the metric."""
        scores, trades = self.add_metrics(trial.scores["validation"], trial.forecasts)
        trial = replace(trial, scores={"validation": scores})
        if metric_name == SHARPE.name:
            net_returns = trades.returns["net_return"].to_numpy()
            trial = replace(trial, metric_scores=compute_sharpe_scores(net_returns, trades.periods_per_year))
        return trial, trades

    def add_metrics(self, scores: Scores, forecasts: pd.DataFrame) -> tuple[Scores, SimulatedTrades]:
        """`scores` are those of the validation `forecasts`."""
        run_spec, prefix = self._run_spec, f"{SPLIT_PREFIXES['validation']}_"
        trades = trade_forecasts(forecasts, self._market, self._strategy, run_spec.target.name, run_spec.spans.horizon)
        metrics = {name.removeprefix(prefix): value for name, value in trades.metrics.items()}
        return replace(scores, metrics=scores.metrics | metrics), trades
