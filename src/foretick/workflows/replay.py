"""`replay`: rerun a backtest from its stored run spec and bars, and compare the results with the stored ones."""

import io
import json
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import format_date
from foretick.errors import ConfigError, LookAheadError, StoreError
from foretick.evaluation.risk.forecasts import RISK_MEASURES
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.significance import get_verdict
from foretick.execution.jobs import BacktestOutcome, CompletedBacktest, FailedJob
from foretick.models.specs import build_model
from foretick.orchestration.backtest_jobs import TrialJobFactory, make_full_job
from foretick.orchestration.run_logging import collect_metrics, convert_forecast_dates, run_in_process
from foretick.reporting.console import Displayable, OutputBlock, TextLine, make_note_lines
from foretick.tracking.packaging.code_bundle import compute_code_digest, find_user_modules, get_version_tags
from foretick.tracking.packaging.model_files import get_library_versions
from foretick.tracking.run_records import (
    HasRunId,
    read_artifact,
    read_forecasts,
    read_run_spec,
    read_snapshot,
    resolve_run,
)
from foretick.tracking.saved_models import open_model
from foretick.tracking.schema import BACKTEST_KINDS, Artifact, RunKind, Tag
from foretick.tracking.store import Store, StoredRun, open_store
from foretick.trading.performance import is_trading_metric

_TOLERANCE = 1e-6
"""For a forecast, relative to the baseline's RMSE. For a metric, relative to its value."""
_MAX_DISPLAYED_METRICS = 6


@dataclass(frozen=True)
class Replay(Displayable):
    """`differences` are in the results, and `changes` in the code, library versions and rules that produced them.

    `compared` describes which results were compared.
    """

    run_id: str
    name: str
    compared: str
    differences: list[str]
    changes: list[str]

    @property
    def matches(self) -> bool:
        return not self.differences

    def render_blocks(self) -> list[OutputBlock]:
        run = f"{self.name} ({self.run_id[:8]})"
        changes = make_note_lines(self.changes) or [TextLine("The code and the library versions are the same.")]
        if self.matches:
            return [*changes, TextLine(f"Match: {run} gives {self.compared} again.", "bold")]
        return [
            *changes,
            TextLine(f"Mismatch: {run} differs.", "red"),
            *(TextLine(f"  {difference}", "red") for difference in self.differences),
        ]


def replay(run: str | HasRunId) -> Replay:
    """Rerun a train run, a sweep's winner or a trial from its stored bars and recipe. Nothing is fetched or logged."""
    with open_store(create=False, allow_read_only=True) as store:
        stored = resolve_run(store, run)
        has_result = stored.status == "FINISHED" or stored.tags.get(Tag.AUDIT) == "failed"
        if stored.kind not in (*BACKTEST_KINDS, RunKind.TRIAL) or not has_result:
            raise StoreError(f"The run {stored.id[:8]} is not a finished train run, sweep or trial of foretick's.")
        trial_number = int(stored.tags[Tag.TRIAL_NUMBER]) if stored.kind == RunKind.TRIAL else None
        # A trial's bars and provenance are stored in its sweep's parent run.
        source = stored if trial_number is None else store.get_run(stored.tags[Tag.PARENT_RUN])
        # Inside open_model, a user's class is imported from the saved code.
        with open_model(store, stored.model_id) if stored.model_id else nullcontext() as predictor:
            run_spec = predictor.run_spec if predictor and source is not stored else read_run_spec(store, stored.id)
            try:
                model = build_model(run_spec.model_spec)
            except ConfigError as error:  # a class that is missing, or is not a Forecaster, is not a mismatch
                if predictor:
                    raise
                raise ConfigError(
                    f"The run {stored.id[:8]} has no saved model to take the code from. {error}"
                ) from None
            table = read_snapshot(store, source.id)
            job = (
                make_full_job(run_spec, table)
                if trial_number is None
                else TrialJobFactory(run_spec, table, ()).make_job(run_spec, trial_number)
            )
            outcome = run_in_process(job, f"{run_spec.model_name} on {run_spec.symbol}")
            changes = _list_environment_changes(store, source, run_spec)
        compared, differences = _compare_outcome(store, stored, outcome)
        if isinstance(outcome, CompletedBacktest) and _predates_drift_test(stored, outcome):
            changes.append(
                "The verdict rule has changed: `better` now needs skill beyond a constant drift. The run's verdict is "
                f"{stored.tags[Tag.VERDICT]} under the earlier rule, and {outcome.scores['test'].verdict} under the "
                "current one."
            )
        if differences and "torch" in model.requirements:
            differences.append(
                "If it was trained on another kind of processor, rounding alone can give another network."
            )
        if (actual := run_spec.make_prices(table).fingerprint) != (expected := source.tags[Tag.FINGERPRINT]):
            differences.insert(
                0, f"The stored bars have been altered: their fingerprint is {actual}, and was {expected}."
            )
        return Replay(stored.id, stored.name, compared, differences, changes)


def _compare_outcome(store: Store, run: StoredRun, outcome: BacktestOutcome) -> tuple[str, list[str]]:
    """The `compared` and `differences` of a `Replay`."""
    error = outcome.error if isinstance(outcome, FailedJob) else None
    if run.status != "FINISHED":
        difference = f"It failed the audit then, and now {f'fails with: {error}' if error else 'passes it.'}"
        return "its failure of the look-ahead audit", [] if isinstance(error, LookAheadError) else [difference]
    if not isinstance(outcome, CompletedBacktest):
        return "its outcome", [f"It finished then, and now fails with: {error}"]
    # Trading is a function of the forecasts, which `simulate` repeats, and of the trials that MLflow holds.
    run = replace(run, metrics={name: value for name, value in run.metrics.items() if not is_trading_metric(name)})
    differences = _compare_metrics(run.scores, collect_metrics(outcome))
    if run.kind == RunKind.TRIAL:
        return f"its {len(run.scores)} validation metrics", differences
    test_scores = outcome.scores["test"]
    actual = get_verdict(test_scores.baseline_test) if _predates_drift_test(run, outcome) else test_scores.verdict
    if actual != (expected := run.tags[Tag.VERDICT]):
        differences.append(f"The verdict is {actual}, and was {expected}.")
    forecasts = read_forecasts(store, run)
    noun = "forecasts and intervals" if "lower" in forecasts else "scores"
    compared = f"its {len(forecasts):,} {noun}, {len(run.scores)} metrics and verdict"
    forecast_differences = _compare_forecasts(forecasts, convert_forecast_dates(outcome.forecasts))
    if outcome.risk and not forecast_differences:
        stored_risk = read_artifact(store, run.id, Artifact.RISK, _parse_risk_table)
        differences += _compare_risk(stored_risk, outcome.risk.table)
    return compared, forecast_differences + differences


def _parse_risk_table(content: bytes) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(content), usecols=list(RISK_MEASURES), dtype=np.float64)


def _compare_risk(stored: pd.DataFrame, rerun: pd.DataFrame) -> list[str]:
    if len(stored) != len(rerun):
        return [f"{Artifact.RISK} has {len(rerun):,} rows, and had {len(stored):,}."]
    counts = {name: (~np.isclose(rerun[name], stored[name], rtol=_TOLERANCE)).sum() for name in RISK_MEASURES}
    return [f"{name} differs in {count:,} of {len(stored):,} rows." for name, count in counts.items() if count]


def _predates_drift_test(run: StoredRun, rerun: CompletedBacktest) -> bool:
    """Whether `run` stored its verdict without the drift test that `rerun` has, as release 0.1.0 did."""
    has_drift_test = "test" in rerun.scores and "drift_p" in rerun.scores["test"].metrics
    return has_drift_test and Tag.VERDICT in run.tags and run.status == "FINISHED" and "test_drift_p" not in run.metrics


def _compare_forecasts(stored: pd.DataFrame, rerun: pd.DataFrame) -> list[str]:
    key_columns = [name for name in ("origin", "date", "step", "symbol", "split") if name in stored]
    if not stored[key_columns].equals(rerun[key_columns]):
        return [f"The origins or dates differ: there are {len(rerun):,} forecasts, and there were {len(stored):,}."]
    tolerance, differences = _TOLERANCE * np.sqrt(((stored["actual"] - stored["baseline"]) ** 2).mean()), []
    for column in stored.columns.drop(key_columns):
        is_different = ~np.isclose(rerun[column], stored[column], rtol=0, atol=tolerance, equal_nan=True)
        if is_different.any():
            row = int(is_different.argmax())
            differences.append(
                f"{column} differs in {is_different.sum():,} of {len(stored):,} rows, first from "
                f"{format_date(stored['origin'].to_numpy()[row])}: it is {rerun[column][row]:.10g}, and was "
                f"{stored[column][row]:.10g}."
            )
    return differences


def _compare_metrics(stored: Mapping[str, float], rerun: Mapping[str, float]) -> list[str]:
    differences = [
        f"{name} is {f'{rerun[name]:.10g}' if name in rerun else 'undefined'}, and was {value:.10g}."
        for name, value in sorted(stored.items())
        if not math.isclose(rerun.get(name, math.nan), value, rel_tol=_TOLERANCE, abs_tol=1e-12)
    ]
    hidden_count = len(differences) - _MAX_DISPLAYED_METRICS
    return differences[:_MAX_DISPLAYED_METRICS] + ([f"{hidden_count} more metrics differ."] if hidden_count > 0 else [])


def _list_environment_changes(store: Store, run: StoredRun, run_spec: RunSpec) -> list[str]:
    """The versions and code that differ from those of `run`. A sweep's library versions are stored in its winner."""
    library_run_id = run.tags.get(Tag.WINNER_RUN, run.id)
    stored = {"foretick": run.tags[Tag.VERSION]}
    if store.has_file(library_run_id, Artifact.LIBRARIES):
        stored |= read_artifact(store, library_run_id, Artifact.LIBRARIES, lambda content: dict(json.loads(content)))
    installed = {
        "foretick": get_version_tags()[Tag.VERSION],
        **get_library_versions(frozenset(stored) - {"python", "foretick"}),
    }
    changes = [
        f"{name} is {installed[name]}, and was {version}."
        for name, version in stored.items()
        if installed[name] != version
    ]
    # A sweep's digest covers its first model, so it does not apply to a trial whose classes come from other modules.
    modules = find_user_modules(run_spec.model_spec)
    is_digest_comparable = modules == find_user_modules(read_run_spec(store, run.id).model_spec)
    if is_digest_comparable and run.tags[Tag.CODE_DIGEST] != compute_code_digest(modules):
        commit = run.tags.get(Tag.GIT_COMMIT)
        changes.append(f"The forecasting code has changed since{f' commit {commit[:10]}' if commit else ' the run'}.")
    return changes
