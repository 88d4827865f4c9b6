"""One symbol's sweep: its trials as child runs of one parent run, and then its winner on the test span."""

import json
import logging
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from filelock import Timeout

from foretick.errors import FitError, ForetickError
from foretick.evaluation.run_spec import RunSpec
from foretick.execution.jobs import BacktestOutcome, CompletedBacktest, FailedJob, PrunedTrial
from foretick.execution.scheduler import Task
from foretick.formatting import format_count
from foretick.orchestration.backtest_jobs import AnyBacktestJob, TrialJobFactory
from foretick.orchestration.backtest_with_figures import BacktestReport, ReportJob
from foretick.orchestration.results import RunResult, SweepResult
from foretick.orchestration.run_annotations import annotate_sweep
from foretick.orchestration.run_logging import (
    RunSetup,
    collect_metrics,
    collect_step_curves,
    find_intact_result,
    log_run,
)
from foretick.orchestration.strategy_logging import add_strategy_results
from foretick.orchestration.study_files import StudyFilesJob
from foretick.orchestration.sweep_resume import SweepResumer, compute_lineage
from foretick.tracking.descriptions import format_code_block
from foretick.tracking.run_records import format_json, make_run_params, replace_config_model
from foretick.tracking.saved_models import link_latest_model, log_model
from foretick.tracking.schema import Artifact, RunKind, Tag, WorkspacePath
from foretick.tracking.store import RunStatus, Store
from foretick.tracking.trading_records import make_blocks_tags, make_strategy_params
from foretick.tuning.search_options import SearchOptions
from foretick.tuning.search_space import Point
from foretick.tuning.study import BaseStorage, Study, Trial, TrialState, has_study, open_journal_storage
from foretick.tuning.winner import SelectionSummary, select_winner, summarize_selection

type SweepJob = AnyBacktestJob | ReportJob | StudyFilesJob

_RUN_STATUSES: dict[TrialState, RunStatus] = {
    TrialState.COMPLETE: "FINISHED",
    TrialState.PRUNED: "KILLED",
    TrialState.FAIL: "FAILED",
}
_SPA_METRIC = "spa_p"
_MAX_INITIAL_FAILURES = 8
"""A sweep stops if this many first trials all fail and no later one has completed."""


class SweepTask(Task[SweepResult]):
    """Proposes and logs one symbol's trials, and then scores the winner on the test span.

    The study is kept in `storage`, or in a journal file in the workspace if that is None.
    """

    def __init__(self, store: Store, setup: RunSetup, options: SearchOptions, storage: BaseStorage | None) -> None:
        self.symbol = setup.run_spec.symbol
        self._store, self._setup, self._options, self._storage = store, setup, options, storage
        self._lock = store.workspace.make_lock(f"sweep-{compute_lineage(setup, options)}")
        self._is_started = self._is_scoring_winner = self._has_waited = False
        self._pending_trial_count, self._best_value_status = 0, ""
        self._study_files_job: StudyFilesJob | None = None
        self._study_files: dict[str, bytes] = {}
        self._winner_outcome: RunResult | BacktestReport | FailedJob | None = None

    @property
    def progress(self) -> tuple[float, str]:
        if not self._is_started:
            return 0, f"{self.symbol}: waiting for another process"
        count, total = len(self._study.trials), self._options.trial_count
        status = "scoring the winner" if self._is_scoring_winner else f"{count}/{total} trials"
        return count / (total + 1), f"{self.symbol}: {status}{self._best_value_status}"

    def get_next_job(self) -> SweepJob | None:
        if self._is_scoring_winner:
            if self._study_files_job:
                return None
            self._study_files_job = StudyFilesJob.from_study(self._study, self._options, self._selection)
            return self._study_files_job
        if not (self._is_started or self._start_sweep()):
            return None
        is_timed_out = (self._study.trials or self._pending_trial_count) and time.monotonic() > self._deadline
        if not is_timed_out and (number := self._study.propose_trial()) is not None:
            self._pending_trial_count += 1
            run_spec, thresholds = (
                self._make_run_spec(self._study.points[number]),
                self._study.compute_pruning_thresholds(number),
            )
            timeout, metric_name = self._options.trial_timeout, self._options.metric.name
            return self._trial_jobs.make_job(run_spec, number, thresholds, timeout, metric_name)
        if self._pending_trial_count:
            return None
        if not self._study.rank_trials():
            self._abort_without_complete_trial()
        self._winner = select_winner(self._study, self._options, self._setup.run_spec)
        self._is_scoring_winner = True
        if stored_winner := self._recover_stored_winner():
            # More trials may have run since, which deflate its Sharpe ratio further.
            self._winner_outcome = add_strategy_results(
                self._store, stored_winner, self._setup.config, self._setup.prices
            )
            return self.get_next_job()
        return self._winner_setup.report_job

    def receive_outcome(self, job: SweepJob, outcome: Any) -> None:
        if isinstance(job, ReportJob):
            self._winner_outcome = outcome
        elif not isinstance(job, StudyFilesJob):
            self._receive_trial(job, outcome)
        elif isinstance(outcome, FailedJob):
            raise outcome.error
        else:
            self._study_files = outcome
        if self._winner_outcome and self._study_files:
            self._log_winner(self._winner_outcome)

    def _receive_trial(self, job: AnyBacktestJob, outcome: BacktestOutcome) -> None:
        assert job.trial_number is not None
        self._pending_trial_count -= 1
        self._log_trial(job.trial_number, job.run_spec, outcome)
        if ranked_trials := self._study.rank_trials():
            self._best_value_status = f", best {self._options.metric_key} {ranked_trials[0].value:.6g}"
        elif all(
            (trial := self._study.trials.get(number)) and trial.state == TrialState.FAIL
            for number in range(_MAX_INITIAL_FAILURES)
        ):
            self._abort_without_complete_trial()

    def close(self) -> None:
        self._lock.release(force=True)

    def _start_sweep(self) -> bool:
        """Open the parent run and the study. False if another process holds the lock."""
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            if not self._has_waited:
                logging.getLogger("foretick").warning("Waiting for another process that runs the same sweep.")
            self._has_waited = True
            return False
        resumer = SweepResumer(self._store, self._setup, self._options, self._has_study, self._open_study)
        self._parent = resumer.open_run()
        self._setup, self._options = self._parent.setup, self._parent.options
        self._study = self._open_study(self._parent.id, self._options)
        self._deadline = time.monotonic() + (self._options.timeout or float("inf"))
        if self._parent.is_resumed:
            self._reconcile_trial_runs()
        self._resumed_trial_count, self._is_started = len(self._study.trials), True
        return True

    def _get_journal_path(self, parent_id: str) -> Path:
        return self._store.workspace.ensure_directory(WorkspacePath.STUDIES) / f"{parent_id}.log"

    def _has_study(self, parent_id: str) -> bool:
        return has_study(self._storage, parent_id) if self._storage else self._get_journal_path(parent_id).exists()

    def _open_study(self, parent_id: str, options: SearchOptions) -> Study:
        storage = self._storage or open_journal_storage(self._get_journal_path(parent_id))
        return Study(parent_id, storage, options, self._setup.run_spec.seed)

    @cached_property
    def _trial_jobs(self) -> TrialJobFactory:
        setup, options = self._setup, self._options
        return TrialJobFactory(setup.run_spec, setup.prices.table, options.space.specs.values(), options.strategy)

    def _make_run_spec(self, point: Point) -> RunSpec:
        return replace(self._setup.run_spec, model_spec=self._options.space.make_model_spec(point))

    def _reconcile_trial_runs(self) -> None:
        """The study decides which trials exist. After a crash, close their runs and delete partially written ones."""
        statuses = {trial.run_id: _RUN_STATUSES[trial.state] for trial in self._study.trials.values()}
        tags = {Tag.PARENT_RUN: self._parent.id, Tag.KIND: RunKind.TRIAL}
        for run in self._store.find_tagged_runs(self._parent.experiment_id, tags):
            if run.id not in statuses and run.status != "FINISHED":
                self._store.delete_run(run.id)
            elif run.status != statuses.get(run.id, run.status):
                self._store.end_run(run.id, statuses[run.id])

    def _log_trial(self, number: int, run_spec: RunSpec, outcome: BacktestOutcome) -> None:
        store, point, metric_key = self._store, self._study.points[number], self._options.metric_key
        params, strategy_tags = make_run_params(run_spec), {}
        if isinstance(outcome, CompletedBacktest) and (trader := self._trial_jobs.trader):
            outcome, trades = trader.trade_trial(outcome, self._options.metric.name)
            params, strategy_tags = (
                params | make_strategy_params(trades.strategy.to_dict()),
                make_blocks_tags(trades.blocks),
            )
        if isinstance(outcome, CompletedBacktest) and (
            reason := outcome.scores["validation"].omitted.get(self._options.metric.name)
        ):
            outcome = FailedJob(FitError(f"{metric_key} is undefined: {reason}."), outcome.seconds)
        values = [f"{key}={value:.3g}" if type(value) is float else f"{key}={value}" for key, value in point.items()]
        # MLflow has no status for a pruned run, and displays KILLED like FAILED, so the name says which it is.
        markers = {PrunedTrial: " (pruned)", FailedJob: " (failed)"}
        name = " ".join([f"trial {number}{markers.get(type(outcome), '')}", *values])
        tags = {Tag.PARENT_RUN: self._parent.id, Tag.KIND: RunKind.TRIAL, Tag.TRIAL_NUMBER: str(number)}
        run_id = store.start_run(self._parent.experiment_id, name, tags, outcome.seconds)
        metrics: dict[str, Any] = {}
        model_id = None
        if isinstance(outcome, CompletedBacktest):
            metrics = collect_metrics(outcome) | collect_step_curves(outcome, run_spec)
            trial = Trial(number, point, TrialState.COMPLETE, run_id, metrics[metric_key], outcome.loss_curve)
            trial = replace(trial, excess_losses=outcome.excess_losses, metric_scores=outcome.metric_scores)
            model = run_spec, outcome.state, outcome.requirements
            model_id = log_model(store, self._parent.experiment_id, run_id, *model, prefix=f"trial {number} ")
        elif isinstance(outcome, PrunedTrial):
            trial = Trial(number, point, TrialState.PRUNED, run_id, None, outcome.loss_curve, outcome.reason)
            trial = replace(trial, excess_losses=outcome.excess_losses)
        else:
            trial = Trial(number, point, TrialState.FAIL, run_id, reason=str(outcome.error))
        tags = {Tag.TRIAL_STATE: trial.state.name}
        if trial.reason:
            tags |= {Tag.FAILURE_REASON: trial.reason, Tag.DESCRIPTION: format_code_block(trial.reason)}
        store.log_batch(run_id, params, metrics, tags | strategy_tags, model_id=model_id)
        self._study.record_trial(trial)
        store.end_run(run_id, _RUN_STATUSES[trial.state])

    @property
    def _winner_tags(self) -> dict[str, str]:
        number = self._winner.trial.number
        return {Tag.KIND: RunKind.WINNER, Tag.SWEEP_RUN: self._parent.id, Tag.TRIAL_NUMBER: str(number)}

    def _recover_stored_winner(self) -> RunResult | None:
        """The winner's finished run on the test span, if a resumed sweep has one. Interrupted runs are deleted."""
        if self._parent.is_resumed:
            for run in self._store.find_tagged_runs(self._parent.experiment_id, self._winner_tags):
                if run.status == "FINISHED" and (result := find_intact_result(self._store, run.id)):
                    return result
                if run.status == "KILLED":
                    self._store.delete_run(run.id)
        return None

    @cached_property
    def _winner_setup(self) -> RunSetup:
        run_spec = self._make_run_spec(self._winner.trial.point)
        config = replace_config_model(self._setup.config, run_spec.model_spec)
        return replace(self._setup, run_spec=run_spec, config=config)

    def _log_winner(self, outcome: RunResult | BacktestReport | FailedJob) -> None:
        """A `RunResult` is that of a winner that was logged before the sweep resumed."""
        if isinstance(outcome, RunResult):
            self._finish_sweep(outcome)
            return
        try:
            self._finish_sweep(log_run(self._store, self._winner_setup, outcome, self._winner_tags))
        except ForetickError as error:
            self._abort_sweep(error)
        if isinstance(outcome, FailedJob):
            self._abort_sweep(outcome.error)

    def _finish_sweep(self, winner: RunResult) -> None:
        """Copy the winner's results to the parent run, end that run, and set `result`."""
        assert self._study_files_job
        store, options, parent_id = self._store, self._options, self._parent.id
        trials, selection = self._study_files_job.table, self._selection
        summary = json.loads(winner.files[Artifact.SUMMARY]) | {"selection": selection.to_dict()}
        files = self._study_files | {Artifact.SUMMARY: format_json(summary)}
        store.log_files(parent_id, files)
        rule_tags = {} if options.is_legacy else {Tag.SELECTION: selection.rule}
        # Release 0.1.0 did not nest a winner.
        store.log_batch(winner.run_id, tags={Tag.TRIAL_COUNT: len(trials), Tag.PARENT_RUN: parent_id, **rule_tags})
        if model_id := store.get_run(winner.run_id).model_id:
            link_latest_model(store, parent_id, model_id, len(trials))
        store.log_batch(
            parent_id,
            metrics={name: value for name, value in winner.metrics.items() if name.startswith(("val_", "test_"))}
            | ({} if selection.spa_p is None else {_SPA_METRIC: selection.spa_p}),
            tags={
                **rule_tags,
                Tag.WINNER_RUN: winner.run_id,
                Tag.TRIAL_COUNT: len(trials),
                Tag.REMAINING_TRIAL_COUNT: max(0, options.trial_count - len(trials)),
                Tag.VERDICT: winner.verdict,
                **({Tag.RISK_VERDICT: winner.risk_verdict} if winner.risk_verdict else {}),
            },
        )
        if winner.audit == "passed":
            objective = self._setup.run_spec.objective
            annotate_sweep(store, parent_id, objective, winner, self._winner.trial.number, len(trials))
        store.end_run(parent_id, "FINISHED" if winner.audit == "passed" else "FAILED")
        winner = replace(winner, files=winner.files | files, notes=self._collect_notes() + winner.notes)
        self.result = SweepResult(
            **vars(winner),
            sweep_id=parent_id,
            metric=options.metric_key,
            maximise=options.is_maximizing,
            trials=trials,
            selection=selection,
        )

    @cached_property
    def _selection(self) -> SelectionSummary:
        baseline = self._trial_jobs.score_baseline()
        return summarize_selection(self._winner, self._study, self._options, self._setup.run_spec, *baseline)

    def _collect_notes(self) -> list[str]:
        options, notes = self._options, list(self._parent.notes)
        count, grid_size = len(self._study.trials), options.point_count or 0
        if resumed_count := self._resumed_trial_count:
            notes.append(f"Continued the sweep {self._parent.id[:8]}, which had {resumed_count} of its {count} trials.")
        if count < options.trial_count:
            notes.append(
                f"sweep.timeout ended the sweep at {count} of {options.trial_count} trials. Run it again to resume."
            )
        elif 0 < grid_size < (options.max_trials or 0):
            notes.append(f"The search space is exhausted: it has {format_count(grid_size, 'point')}.")
        elif options.sampler == "grid" and count < grid_size:
            notes.append(f"sweep.trials covers {count} of the grid's {grid_size} points.")
        if failed := [trial for _, trial in sorted(self._study.trials.items()) if trial.state == TrialState.FAIL]:
            notes.append(f"{len(failed)} of {count} trials failed. Trial {failed[0].number}: {failed[0].reason}")
        return notes

    def _abort_without_complete_trial(self) -> NoReturn:
        trials = [trial for _, trial in sorted(self._study.trials.items())]
        failed = [trial for trial in trials if trial.state == TrialState.FAIL]
        if len(failed) == len(trials):
            message = "Every trial failed, so the sweep stopped."
        else:
            message = (
                f"No trial completed, so the sweep stopped: {len(failed)} failed, and pruning stopped "
                f"{len(trials) - len(failed)}. Set sweep.prune=false to complete those."
            )
        self._abort_sweep(FitError(f"{message} The first error: {(failed or trials)[0].reason}"))

    def _abort_sweep(self, error: ForetickError) -> NoReturn:
        """End the parent run as FAILED, and raise `error`."""
        self._store.log_batch(self._parent.id, tags={Tag.FAILURE_REASON: error})
        self._store.end_run(self._parent.id, "FAILED")
        raise error from None
