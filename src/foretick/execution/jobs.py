"""The backtest job: a pure function from a run spec and a price table to forecasts, scores and a serialized model."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from threadpoolctl import get_cached_controller

from foretick.data.bars import Bars, Floats, Records
from foretick.errors import FitError, ForetickError, describe_exception
from foretick.evaluation.audit import audit_restored_model
from foretick.evaluation.backtest import BlockResult, run_backtest
from foretick.evaluation.diagnostics import compute_residual_metrics
from foretick.evaluation.metrics import ForecastArrays
from foretick.evaluation.pretraining import mark_overlap
from foretick.evaluation.risk.assessment import RiskReport, backtest_risk
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.scoring import Scores, score_forecasts
from foretick.evaluation.selection import compute_batch_means, compute_excess_losses, compute_metric_scores
from foretick.evaluation.splits import get_training_window
from foretick.execution.pruning import Pruner, TrialPrunedError
from foretick.hybrids.fit_cache import FitCache, use_fit_cache
from foretick.models.base import Findings, Forecaster, collect_requirements
from foretick.models.specs import build_model
from foretick.serving.predictor import Predictor
from foretick.signals import raise_if_interrupted

type JobProgressCallback = Callable[[float], None]
"""Takes the completed fraction of one job."""


@dataclass(frozen=True, eq=False)
class CompletedBacktest:
    """`scores` is keyed by split, and `state` is the serialized `Predictor` of the last fit.

    `loss_curve` is the cumulative mean loss after each block, for a slow model's trial. A trial has empty `findings`
    and no `risk`. Only a trial has `excess_losses` and, if its metric is not monotonic in the loss, `metric_scores`.
    """

    forecasts: pd.DataFrame
    scores: dict[str, Scores]
    state: bytes
    requirements: frozenset[str]
    refit_errors: tuple[str, ...]
    event_counts: dict[str, int]
    findings: Findings
    loss_curve: tuple[float, ...] = ()
    seconds: float = 0
    excess_losses: Floats = field(default_factory=lambda: np.empty(0))
    metric_scores: Floats = field(default_factory=lambda: np.empty(0))
    risk: RiskReport | None = None


@dataclass(frozen=True, eq=False)
class PrunedTrial:
    """`excess_losses` are zero after the pruning, as if the trial had forecast the baseline from then on."""

    reason: str
    loss_curve: tuple[float, ...]
    excess_losses: Floats
    seconds: float = 0


@dataclass(frozen=True)
class FailedJob:
    error: ForetickError
    seconds: float = 0

    @classmethod
    def from_exception(cls, error: Exception, model_name: str) -> FailedJob:
        """Any exception other than a `ForetickError` is attributed to the model."""
        if isinstance(error, ForetickError):
            return cls(error)
        return cls(FitError(f"{model_name} raised {describe_exception(error)}"))


type BacktestOutcome = CompletedBacktest | PrunedTrial | FailedJob


@dataclass(frozen=True, eq=False)
class BacktestJob:
    """A sweep trial has a `number` and the `thresholds` of its `Pruner`, and its `table` ends before the test span.

    `metric_name` is the sweep's metric. A trial's forecast table is not logged, so it is empty unless `is_traded`.
    """

    run_spec: RunSpec
    table: pd.DataFrame
    trial_number: int | None = None
    thresholds: tuple[float, ...] | None = None
    timeout: float | None = None
    metric_name: str | None = None
    is_traded: bool = False

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> BacktestOutcome:
        """`fit_cache` shares the fits of hybrids' components between trials. `on_progress` is called per block."""
        start_time, spans = time.perf_counter(), self.run_spec.spans
        bars = self.run_spec.target.make_bars(self.table)
        pruner = Pruner(self.run_spec.objective, self.thresholds)

        def observe_block(result: BlockResult) -> None:
            if on_progress:
                on_progress((int(result.block.origins[-1]) + 1 - spans.training) / (len(bars) - spans.training))
            if self.trial_number is not None and result.model.is_slow:
                pruner.check_block(bars, result)

        outcome: BacktestOutcome
        try:
            outcome = replace(self._run_backtest(bars, fit_cache, observe_block), loss_curve=tuple(pruner.loss_curve))
        except TrialPrunedError as error:
            losses, origin_count = pruner.excess_losses, spans.validation - spans.horizon + 1
            padded_losses = np.pad(losses, (0, origin_count - len(losses)))
            outcome = PrunedTrial(str(error), tuple(pruner.loss_curve), compute_batch_means(padded_losses))
        except Exception as error:
            outcome = FailedJob.from_exception(error, self.run_spec.model_name)
        raise_if_interrupted()
        return replace(outcome, seconds=time.perf_counter() - start_time)

    def _run_backtest(
        self, bars: Bars, fit_cache: FitCache, on_block: Callable[[BlockResult], None]
    ) -> CompletedBacktest:
        run_spec, spans, is_trial = self.run_spec, self.run_spec.spans, self.trial_number is not None
        model = build_model(run_spec.model_spec, run_spec.seed)
        # One thread on every engine, because the order of summation affects floating-point results.
        with get_cached_controller().limit(limits=1), use_fit_cache(fit_cache) if is_trial else nullcontext():
            interval_rules = run_spec.widen_stale_intervals, run_spec.adapt_volatility_intervals
            result = run_backtest(model, bars, spans, run_spec.level, on_block, *interval_rules)
            model, fit_index = result.model, result.fitted_at
            training_bars = get_training_window(bars, fit_index, spans.window)
            findings = Findings() if is_trial else _describe_fit(model, training_bars)
        fit_date = bars.format_date_at(fit_index)
        state = Predictor(run_spec, model, fit_date, fit_index + 1, result.conformal_scores).to_bytes()
        if not is_trial:
            audit_restored_model(model, Predictor.from_bytes(state).model, bars)
        scores: dict[str, Scores] = {
            split: mark_overlap(
                score_forecasts(rows, run_spec.objective, run_spec.level, spans.mode == "fixed"),
                run_spec.model_spec,
                rows,
            )
            for split, rows in result.records.items()
        }
        forecasts = pd.DataFrame() if is_trial and not self.is_traded else result.table
        backtest = CompletedBacktest(
            forecasts, scores, state, collect_requirements(model), result.failures, result.event_counts, findings
        )
        if run_spec.var_levels and not is_trial:
            backtest = replace(backtest, risk=backtest_risk(result, bars, run_spec.target.name, run_spec.var_levels))
        return self._add_selection_inputs(backtest, result.records["validation"]) if is_trial else backtest

    def _add_selection_inputs(self, backtest: CompletedBacktest, table: Records) -> CompletedBacktest:
        objective = self.run_spec.objective
        backtest = replace(backtest, excess_losses=compute_excess_losses(table, objective))
        metric = objective.get_metric(self.metric_name or objective.loss_metric)
        if metric.monotonic_in_loss or metric.name in backtest.scores["validation"].omitted:
            return backtest
        data = ForecastArrays.from_table(table, self.run_spec.level, self.run_spec.spans.mode == "fixed")
        return replace(backtest, metric_scores=compute_metric_scores(data, metric))


def _describe_fit(model: Forecaster, training_bars: Bars) -> Findings:
    """The model's findings, with the diagnostics of each residual series added to `figures`."""
    findings = model.describe(training_bars)
    findings.choices = {name: str(choice) for name, choice in findings.choices.items()}
    for name, residuals in findings.residuals.items():
        findings.figures |= {f"{name}.{check}": value for check, value in compute_residual_metrics(residuals).items()}
    return findings
