"""Logging a backtest through the test span as an MLflow run, and loading its result again."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import pandas as pd

from foretick.data.prices import UNNAMED_SYMBOL, Prices
from foretick.errors import LookAheadError
from foretick.evaluation.constant_drift import describe_constant_forecast
from foretick.evaluation.pretraining import describe_overlap
from foretick.evaluation.ranking.scoring import make_rank_leak_warning
from foretick.evaluation.risk.assessment import get_risk_verdict
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.scoring import SPLIT_PREFIXES, flatten_split_scores, make_leak_warning, score_forecasts
from foretick.evaluation.significance import OVERLAP_METRIC, Verdict, get_verdict
from foretick.execution.jobs import CompletedBacktest, FailedJob
from foretick.execution.worker import Job
from foretick.formatting import format_count
from foretick.hybrids.fit_cache import FitCache
from foretick.models.specs import build_model
from foretick.orchestration.backtest_with_figures import BacktestReport, ReportJob
from foretick.orchestration.results import SUMMARY_SCHEMA, RunResult, RunSummary
from foretick.orchestration.run_annotations import log_result_cell
from foretick.orchestration.strategy_logging import add_strategy_results
from foretick.reporting.progress import open_progress_bar
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.descriptions import format_code_block
from foretick.tracking.packaging.model_files import get_library_versions
from foretick.tracking.run_records import (
    dump_config,
    format_json,
    format_test_span,
    make_provenance_files,
    make_provenance_tags,
    make_run_params,
    read_artifact,
    read_config,
    read_forecasts,
)
from foretick.tracking.saved_models import log_model
from foretick.tracking.schema import Artifact, Param, RunKind, Tag
from foretick.tracking.scored_runs import get_forecast_task, make_run_name, verify_backtest
from foretick.tracking.store import Store, StoredRun


@dataclass(frozen=True)
class RunSetup:
    """The inputs of one symbol's run. `config` is the resolved config, and `name` is `tracking.run_name`."""

    run_spec: RunSpec
    prices: Prices
    config: dict[str, Any]
    experiment: str
    name: str | None = None

    @property
    def report_job(self) -> ReportJob:
        return ReportJob(self.run_spec, self.prices.table)


def run_in_process[Result](job: Job[Result], status: str) -> Result:
    """Run `job` without an engine, under a progress bar that shows `status`."""
    with open_progress_bar() as show_progress:
        return job.run(FitCache(), lambda fraction: show_progress(fraction, status))


def log_run(store: Store, setup: RunSetup, outcome: BacktestReport | FailedJob, tags: Mapping[str, str]) -> RunResult:
    """A backtest that failed the look-ahead audit is logged as FAILED. Any other failure is raised, and not logged."""
    if isinstance(outcome, FailedJob) and not isinstance(outcome.error, LookAheadError):
        raise outcome.error
    run_spec, experiment_id = setup.run_spec, store.get_or_create_experiment(setup.experiment)
    prefix = "best " if tags[Tag.KIND] == RunKind.WINNER else ""
    name, model_id = setup.name or make_run_name(run_spec, prefix), None
    if Tag.SWEEP_RUN in tags:
        tags = {**tags, Tag.PARENT_RUN: tags[Tag.SWEEP_RUN]}
    seconds = outcome.seconds if isinstance(outcome, FailedJob) else outcome.backtest.seconds
    run_id = store.start_run(experiment_id, name, {**tags, **make_provenance_tags(run_spec, setup.prices)}, seconds)
    summary = _summarize_run(run_id, setup, outcome)
    files = {
        Artifact.SUMMARY: format_json(SUMMARY_SCHEMA.dump_record(summary)),
        **make_provenance_files(run_spec, setup.prices, setup.config),
    }
    forecasts, cautions = pd.DataFrame(), list(setup.prices.cautions)
    curves: dict[str, list[float]] = {}
    if isinstance(outcome, BacktestReport):
        backtest = outcome.backtest
        forecasts = convert_forecast_dates(backtest.forecasts)
        cautions += _describe_refit_errors(backtest)
        files |= outcome.files | {Artifact.LIBRARIES: format_json(get_library_versions(backtest.requirements))}
        fit_curves = {f"fit.{name}": curve for name, curve in backtest.findings.curves.items()}
        curves = collect_step_curves(backtest, run_spec) | fit_curves
        state, requirements = backtest.state, backtest.requirements
        model_id = log_model(
            store, experiment_id, run_id, run_spec, state, requirements, prefix=prefix, copy_to_run=True
        )
        log_result_cell(store, run_id, run_spec.objective, summary.metrics, summary.verdict)
    optional_tags = {
        Tag.RISK_VERDICT: summary.risk_verdict,
        Tag.CAUTIONS: "\n".join(" ".join(caution.split()) for caution in cautions),
        Tag.DESCRIPTION: format_code_block("\n".join(summary.notes)),
    }
    store.log_batch(
        run_id,
        make_run_params(run_spec) | {f"chosen.{name}": choice for name, choice in summary.choices.items()},
        {**summary.metrics, **curves},
        {Tag.VERDICT: summary.verdict, Tag.AUDIT: summary.audit}
        | {key: text for key, text in optional_tags.items() if text},
        model_id=model_id,
    )
    store.log_files(run_id, files)
    result = RunResult(**vars(summary), files=files, forecasts=forecasts)
    result = add_strategy_results(store, result, setup.config, setup.prices)
    store.end_run(run_id, "FAILED" if isinstance(outcome, FailedJob) else "FINISHED")
    return result


def load_run_result(store: Store, run_id: str) -> RunResult:
    """The result of a FINISHED run that `log_run` stored. Raises DamagedItemError unless all of it is intact."""
    verify_backtest(store, run := store.get_run(run_id))
    # read_config masks the credentials that an earlier release may have stored.
    files = store.read_files(run_id) | {Artifact.CONFIG: dump_config(read_config(store, run_id))}
    summary = read_artifact(store, run_id, Artifact.SUMMARY, lambda text: SUMMARY_SCHEMA.load_record(json.loads(text)))
    if (rescored := rescore_run(store, run)).tags[Tag.VERDICT] != summary.verdict:
        verdict = cast(Verdict, rescored.tags[Tag.VERDICT])
        summary = replace(summary, verdict=verdict, metrics=rescored.scores | summary.metrics)
        files[Artifact.SUMMARY] = format_json(SUMMARY_SCHEMA.dump_record(summary))
    return RunResult(**vars(summary), files=files, forecasts=read_forecasts(store, run))


def rescore_run(store: Store, run: StoredRun) -> StoredRun:
    """A copy of a finished backtest, with the verdict and `test_drift_p` that its stored forecasts get now.

    Release 0.1.0 had no drift test, so a verdict that it stored may be a `better` that the current rule rejects.
    """
    if (task := get_forecast_task(run)).kind == "rank":
        return run
    table = read_forecasts(store, run).query("split == 'test'")
    scores = score_forecasts(table, task.objective, float(run.params[Param.LEVEL]), task.is_fixed_origin)
    drift_metrics = {"test_drift_p": scores.metrics["drift_p"]} if "drift_p" in scores.metrics else {}
    verdict = get_verdict(scores.baseline_test, scores.drift_test, run.metrics.get(f"test_{OVERLAP_METRIC}"))
    return replace(run, metrics=drift_metrics | run.metrics, tags=run.tags | {Tag.VERDICT: verdict})


def find_intact_result(store: Store, run_id: str) -> RunResult | None:
    """`load_run_result`, or None after a warning if the run is damaged."""
    try:
        return load_run_result(store, run_id)
    except DamagedItemError as error:
        logging.getLogger("foretick").warning("Note: ignoring the damaged run %s: %s.", run_id[:8], error.reason)
        return None


def convert_forecast_dates(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Give the dates the dtype that pandas reads from forecasts.csv, so that new and loaded tables are alike."""
    return forecasts.astype({name: "datetime64[us]" for name in ("origin", "date") if name in forecasts})


def collect_metrics(backtest: CompletedBacktest) -> dict[str, float]:
    """The finite scores, event counts and fit statistics, under the names that runs log."""
    scores, _ = flatten_split_scores(backtest.scores)
    scores |= backtest.risk.metrics if backtest.risk else {}
    fit_statistics = {f"fit.{name}": float(value) for name, value in backtest.findings.figures.items()}
    metrics = scores | {"failed_fits": len(backtest.refit_errors)} | backtest.event_counts | fit_statistics
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def collect_step_curves(backtest: CompletedBacktest, run_spec: RunSpec) -> dict[str, list[float]]:
    """Each split's loss at each step of the horizon. Empty for a horizon of 1."""
    return {
        f"{SPLIT_PREFIXES[split]}_{run_spec.objective.loss_metric}_by_step": scores.step_losses
        for split, scores in backtest.scores.items()
        if len(scores.step_losses) > 1
    }


def _summarize_run(run_id: str, setup: RunSetup, outcome: BacktestReport | FailedJob) -> RunSummary:
    run_spec = setup.run_spec
    unscored = RunSummary(
        run_id=run_id,
        symbol=run_spec.symbol,
        model=run_spec.model_name,
        target=run_spec.target.name,
        horizon=run_spec.spans.horizon,
        mode=run_spec.spans.mode,
        test_span=format_test_span(run_spec, setup.prices),
        adjustment=run_spec.adjustment,
        params=run_spec.params,
        metrics={},
        verdict="untested",
        audit="failed",
        omitted={},
        choices={},
        notes=[],
    )
    if isinstance(outcome, FailedJob):
        return replace(unscored, notes=[str(outcome.error)])
    backtest = outcome.backtest
    return replace(
        unscored,
        metrics=collect_metrics(backtest),
        verdict=backtest.scores["test"].verdict,
        audit="passed",
        risk_verdict=get_risk_verdict(backtest.risk.metrics) if backtest.risk else None,
        omitted=flatten_split_scores(backtest.scores)[1] | (backtest.risk.omitted if backtest.risk else {}),
        choices=backtest.findings.choices,
        notes=[*setup.prices.notes, *_collect_warnings(run_spec, backtest)],
    )


def _collect_warnings(run_spec: RunSpec, backtest: CompletedBacktest) -> list[str]:
    test_scores, model = backtest.scores["test"], build_model(run_spec.model_spec)
    notes = describe_doubtful_results(run_spec, collect_metrics(backtest), backtest.forecasts)
    if run_spec.symbol == UNNAMED_SYMBOL and not run_spec.is_ranking:
        notes.append(
            "The DataFrame names no symbol. Give it one with 'data.symbol=NAME', to tell its runs from others."
        )
    if run_spec.target.features and not model.uses_features:
        notes.append(
            f"{run_spec.model_name} does not read data.features. The learners, such as model=svr, do, and so does "
            "ARIMA with regressors=true."
        )
    notes += _describe_refit_errors(backtest) + [
        f"{event}: {count:,} in the validation and test spans. {model.describe_event(event)}".strip()
        for event, count in backtest.event_counts.items()
        if count
    ]
    if test_scores.baseline_test.note and test_scores.baseline_test.p_value not in (None, 1):
        notes.append(f"Diebold-Mariano test: {test_scores.baseline_test.note}.")
    return notes


def describe_doubtful_results(run_spec: RunSpec, metrics: Mapping[str, float], forecasts: pd.DataFrame) -> list[str]:
    """Warnings of a probable leak, a constant forecast or pretraining on the test span. `metrics` are the run's."""
    if run_spec.is_ranking:
        warnings = [make_rank_leak_warning(metrics.get("test_rank_ic", 0), run_spec.interval)]
    else:
        test_table, is_fixed_origin = forecasts.query("split == 'test'"), run_spec.spans.mode == "fixed"
        warnings = [
            make_leak_warning(metrics.get("test_relative_rmse", 1), run_spec.interval, is_fixed_origin),
            describe_constant_forecast(test_table, run_spec.objective),
            describe_overlap(run_spec.model_spec, test_table),
        ]
    return [warning for warning in warnings if warning]


def _describe_refit_errors(backtest: CompletedBacktest) -> list[str]:
    """One note, or none if every refit succeeded."""
    errors = backtest.refit_errors
    refits = format_count(len(errors), "refit")
    return [f"{refits} failed and kept the fit before. The first: {errors[0]}"] if errors else []
