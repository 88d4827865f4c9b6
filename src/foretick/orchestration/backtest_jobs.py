"""Making the backtest job of a series or of a universe: for a whole run, or for a trial, which gets no test bar."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import pandas as pd

from foretick.data.panel import Panel
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.objectives import RANK
from foretick.evaluation.ranking.backtest import BASELINE, build_ranker, run_ranking_backtest
from foretick.evaluation.ranking.scoring import score_ranking
from foretick.evaluation.run_spec import RunSpec, make_panel
from foretick.evaluation.scoring import Scores, score_forecasts
from foretick.execution.jobs import BacktestJob
from foretick.execution.ranking_job import RankingJob
from foretick.execution.shared_value import SharedValue
from foretick.models.specs import Spec
from foretick.orchestration.trial_trading import TrialTrader
from foretick.trading.performance import SHARPE
from foretick.trading.strategies import Strategy

type AnyBacktestJob = BacktestJob | RankingJob


def make_full_job(run_spec: RunSpec, table: pd.DataFrame) -> AnyBacktestJob:
    """The backtest through the test span."""
    if run_spec.is_ranking:
        return RankingJob(run_spec, SharedValue(make_panel(run_spec.target, table)))
    return BacktestJob(run_spec, table)


class TrialJobFactory:
    """`table` is the whole `Prices.table`. For a panel, the features of `model_specs` are computed once, here."""

    def __init__(
        self, run_spec: RunSpec, table: pd.DataFrame, model_specs: Iterable[Spec], strategy: Strategy | None = None
    ) -> None:
        first_test_date = table["date"].unique()[-run_spec.spans.test]
        self._run_spec, self._model_specs = run_spec, model_specs
        self._table = table.iloc[: table["date"].searchsorted(first_test_date)]
        self.trader = TrialTrader(strategy, run_spec, self._table) if strategy else None

    def make_job(
        self,
        run_spec: RunSpec,
        number: int,
        thresholds: tuple[float, ...] | None = None,
        timeout: float | None = None,
        metric_name: str | None = None,
    ) -> AnyBacktestJob:
        metric_name = None if metric_name == SHARPE.name else metric_name  # `trader` computes it
        if run_spec.is_ranking:
            return RankingJob(run_spec, self._panel, number, thresholds, timeout, metric_name, bool(self.trader))
        return BacktestJob(run_spec, self._table, number, thresholds, timeout, metric_name, bool(self.trader))

    def score_baseline(self) -> tuple[Scores, pd.DataFrame]:
        """The baseline's validation scores, and its forecast table or, for a panel, its daily scores."""
        run_spec, spans, objective = self._run_spec, self._run_spec.spans, self._run_spec.objective
        if objective is RANK:
            backtest = run_ranking_backtest(BASELINE, self._panel.get_value(), spans)
            forecasts, table = backtest.table, backtest.daily
            scores = score_ranking(table, spans.horizon)
        else:
            bars, level = run_spec.target.make_bars(self._table), run_spec.level
            table = run_backtest(objective.baseline, bars, spans, level, None, run_spec.widen_stale_intervals).table
            forecasts, scores = table, score_forecasts(table, objective, level, spans.mode == "fixed")
        if self.trader:
            scores, _ = self.trader.add_metrics(scores, forecasts)
        return scores, table

    @cached_property
    def _panel(self) -> SharedValue[Panel]:
        panel = make_panel(self._run_spec.target, self._table)
        for model in (BASELINE, *map(build_ranker, self._model_specs)):
            with suppress(Exception):  # a user's feature that raises fails each trial, with its message
                model.prepare_panel(panel)
        return SharedValue(panel)
