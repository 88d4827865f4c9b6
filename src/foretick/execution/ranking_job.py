"""The backtest job of `target=rank`: a pure function from a run spec and a panel to scores and a serialized model."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from foretick.data.panel import Panel
from foretick.evaluation.objectives import RANK
from foretick.evaluation.ranking.analysis import compute_decay, summarize_quantiles, summarize_years
from foretick.evaluation.ranking.audit import audit_restored_ranker
from foretick.evaluation.ranking.backtest import build_ranker, count_scored_origins, run_ranking_backtest
from foretick.evaluation.ranking.scoring import score_ranking
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.selection import compute_batch_means, compute_excess_losses, compute_jackknife_scores
from foretick.evaluation.splits import Block, get_training_window
from foretick.execution.jobs import BacktestOutcome, CompletedBacktest, FailedJob, JobProgressCallback, PrunedTrial
from foretick.execution.pruning import Pruner, TrialPrunedError
from foretick.execution.shared_value import SharedValue
from foretick.hybrids.fit_cache import FitCache
from foretick.models.base import Findings, collect_requirements
from foretick.models.ranking.base import Ranker
from foretick.serving.base_predictor import restore_model
from foretick.serving.ranking_predictor import RankingPredictor
from foretick.signals import raise_if_interrupted


@dataclass(frozen=True, eq=False)
class RankingJob:
    """The fields are those of a `BacktestJob`. A trial's `panel` ends before the test span."""

    run_spec: RunSpec
    panel: SharedValue[Panel]
    trial_number: int | None = None
    thresholds: tuple[float, ...] | None = None
    timeout: float | None = None
    metric_name: str | None = None
    is_traded: bool = False

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> BacktestOutcome:
        start_time, spans, panel = time.perf_counter(), self.run_spec.spans, self.panel.get_value()
        pruner = Pruner(RANK, self.thresholds)
        outcome: BacktestOutcome
        try:
            model = build_ranker(self.run_spec.model_spec, self.run_spec.seed)

            def observe_block(block: Block, daily: pd.DataFrame) -> None:
                if on_progress:
                    on_progress((int(block.origins[-1]) + 2 - spans.training) / (len(panel) - spans.training))
                if self.trial_number is not None and model.is_slow and len(daily):
                    losses = (RANK.compute_origin_losses(daily, name) for name in ("forecast", "baseline"))
                    pruner.add_block(*losses, is_last=block.origins[-1] + spans.horizon + 2 >= len(panel))

            outcome = replace(self._run_backtest(model, panel, observe_block), loss_curve=tuple(pruner.loss_curve))
        except TrialPrunedError as error:
            losses = pruner.excess_losses
            padded_losses = np.pad(losses, (0, count_scored_origins(panel, spans, "validation") - len(losses)))
            outcome = PrunedTrial(str(error), tuple(pruner.loss_curve), compute_batch_means(padded_losses))
        except Exception as error:
            outcome = FailedJob.from_exception(error, self.run_spec.model_name)
        raise_if_interrupted()
        return replace(outcome, seconds=time.perf_counter() - start_time)

    def _run_backtest(
        self, model: Ranker, panel: Panel, on_block: Callable[[Block, pd.DataFrame], None]
    ) -> CompletedBacktest:
        run_spec, spans, is_trial = self.run_spec, self.run_spec.spans, self.trial_number is not None
        with threadpool_limits(1):
            result = run_ranking_backtest(model, panel, spans, on_block)
            model, daily, fit_index = result.model, result.daily, result.fitted_at
            findings = Findings() if is_trial else model.describe(get_training_window(panel, fit_index, spans.window))
        state = RankingPredictor.from_fit(run_spec, model, panel[: fit_index + 1]).to_bytes()
        scores = {str(split): score_ranking(rows, spans.horizon) for split, rows in daily.groupby("split", sort=False)}
        backtest = CompletedBacktest(
            result.table, scores, state, collect_requirements(model), result.failures, {}, findings
        )
        if is_trial:
            return self._add_selection_inputs(backtest, daily)
        audit_restored_ranker(model, restore_model(state)["model"], panel)
        findings.choices = {name: str(choice) for name, choice in findings.choices.items()}
        findings.tables |= {
            "daily_scores": daily,
            "quantile_returns": summarize_quantiles(daily, spans.horizon),
            "rank_ic_by_year": summarize_years(daily, spans.horizon),
            "decay": compute_decay(result.table, panel, spans.horizon),
        }
        return backtest

    def _add_selection_inputs(self, backtest: CompletedBacktest, daily: pd.DataFrame) -> CompletedBacktest:
        """A trial's forecast table is not logged, so it is sent back only if it `is_traded`."""
        forecasts = backtest.forecasts if self.is_traded else pd.DataFrame()
        backtest = replace(backtest, forecasts=forecasts, excess_losses=compute_excess_losses(daily, RANK))
        metric = RANK.get_metric(self.metric_name or RANK.loss_metric)
        if metric.monotonic_in_loss or metric.name in backtest.scores["validation"].omitted:
            return backtest
        scores = compute_jackknife_scores(len(daily), lambda rows: metric.compute(daily.iloc[rows]), maximize=True)
        return replace(backtest, metric_scores=scores)
