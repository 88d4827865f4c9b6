"""Select the backtest to promote: the best run on validation, or a sweep's trial scored on the test span."""

from collections.abc import Mapping, Sequence

from foretick.comparison.grouping import RunGroup, group_comparable_runs
from foretick.comparison.ordering import order_runs
from foretick.errors import ConfigError, StoreError
from foretick.evaluation.selection import SelectionRule
from foretick.formatting import format_count
from foretick.orchestration.backtest_with_figures import ReportJob
from foretick.orchestration.run_logging import RunSetup, find_intact_result, log_run, run_in_process
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.registry import ModelScope, RegisteredVersion
from foretick.tracking.run_records import read_config, read_snapshot, replace_config_model
from foretick.tracking.saved_models import open_model
from foretick.tracking.schema import BACKTEST_KINDS, Param, RunKind, Tag
from foretick.tracking.scored_runs import (
    list_scored_runs,
    list_untagged_runs,
    load_run_forecasts,
    load_scored_runs,
    make_run_name,
    verify_backtest,
)
from foretick.tracking.store import Store, StoredRun

_MAX_LISTED_GROUPS = 8
_TEMPLATE_FIELDS = ("symbol", "interval", "target", "horizon")


def list_candidate_runs(store: Store, experiment: str | None) -> list[StoredRun]:
    """Return the finished rolling backtests of `experiment` or of all experiments, and any damaged runs among them."""
    experiment_ids = store.list_experiment_ids(experiment)
    runs = list_scored_runs(store, experiment_ids) + list_untagged_runs(store, experiment_ids)
    return [run for run in runs if _is_eligible(run, None)]


def find_best_run(
    store: Store,
    candidates: Sequence[StoredRun],
    experiment: str | None,
    champion: RegisteredVersion | None,
    selection: SelectionRule,
) -> tuple[StoredRun, str, list[str]]:
    """Return the intact candidate that `selection` chooses on validation, a message on it, and one per damaged run.

    Only runs with the champion's `ModelScope` are considered. Test scores are not used.
    """
    key = champion.scope if champion else None
    runs = {run.id: run for run in candidates if _is_eligible(run, key)}
    scored_runs, errors = load_run_forecasts(store, list(runs.values()))
    while intact_runs := [run for run in scored_runs if run.id not in errors]:
        best_run, message = _select_best_run(group_comparable_runs(intact_runs), runs, champion, selection)
        # Only the best is verified, because reading every spec and model would be slow.
        if spec_errors := load_scored_runs(store, [best_run])[1]:
            errors |= spec_errors
            continue
        try:
            verify_backtest(store, best_run)
        except DamagedItemError as error:
            errors[best_run.id] = error
        else:
            return best_run, message, describe_damaged_runs(errors)
    raise make_no_candidate_error(experiment, key, errors)


def make_no_candidate_error(
    experiment: str | None, key: ModelScope | None, errors: Mapping[str, DamagedItemError]
) -> StoreError:
    scope = (f" of {key}" if key else "") + (f" in the experiment {experiment}" if experiment else "")
    message = (
        f"There is no {'intact' if errors else 'finished'} rolling backtest{scope}. Make one with `foretick train`."
    )
    return StoreError("\n".join([message, *describe_damaged_runs(errors)]))


def _is_eligible(run: StoredRun, key: ModelScope | None) -> bool:
    try:
        is_rolling_backtest = run.kind != RunKind.IMPORTED and run.params[Param.MODE] != "fixed"
        return is_rolling_backtest and key in (None, ModelScope.from_run(run))
    except DamagedItemError:  # loading the run reports it
        return True


def describe_damaged_runs(errors: Mapping[str, DamagedItemError]) -> list[str]:
    return [f"Left out the damaged run {run_id[:8]}: {error.reason}." for run_id, error in errors.items()]


def _select_best_run(
    groups: list[RunGroup], runs: Mapping[str, StoredRun], champion: RegisteredVersion | None, selection: SelectionRule
) -> tuple[StoredRun, str]:
    def rank_runs(group: RunGroup, rule: SelectionRule = selection) -> list[StoredRun]:
        # Ties go to the champion and then to the oldest run, so that repeating a job does not change the champion.
        champion_run_id = champion.run_id if champion else None
        ordered = order_runs(group, rule, lambda run: (run.id != champion_run_id, runs[run.id].start_time_ms))
        return [runs[run.id] for run in ordered]

    if len(groups) > 1:
        lines = (_describe_group(group, rank_runs(group)) for group in groups[:_MAX_LISTED_GROUPS])
        sentences = [f"--best needs runs that can be compared, and these fall into {len(groups)} groups."]
        if fields := [field for field in _TEMPLATE_FIELDS if len({getattr(group.task, field) for group in groups}) > 1]:
            placeholders = "-".join(f"{{{field}}}" for field in fields)
            sentences.append(f"For a champion per {' and '.join(fields)}, put {placeholders} in --name.")
        if len({run.experiment_id for run in runs.values()}) > 1:
            sentences.append("To consider fewer runs, pass --experiment.")
        sentences.append("To promote the best run of one group, pass its id:")
        raise ConfigError("\n  ".join([" ".join(sentences), *lines]))
    if not (ranking := rank_runs(groups[0])):
        raise ConfigError("These runs share too few validation dates, so --best cannot choose. Promote one by its id.")
    lowest_loss_run = rank_runs(groups[0], "best")[0]
    best, score = ("highest", "Rank IC") if groups[0].task.kind == "rank" else ("lowest", "loss")
    message = f"{lowest_loss_run.name} has the {best} validation {score} of {format_count(len(ranking), 'run')}."
    if ranking[0] is not lowest_loss_run:
        message += (
            f" {ranking[0].name} is selected: of the runs within one standard error of that {score}, it is the closest "
            f"to the baseline. --selection best selects the {best} {score}."
        )
    if excluded_count := len(groups[0].runs) - len(ranking):
        message += f" Left out, for sharing too few validation dates: {format_count(excluded_count, 'run')}."
    if shortened_validation := groups[0].describe_shortened_validation():
        message += f" {shortened_validation}"
    return ranking[0], message


def _describe_group(group: RunGroup, ranking: list[StoredRun]) -> str:
    if not ranking:
        return f"none of {len(group.runs)} runs on {group.task.symbol}, which share too few validation dates"
    return f"{ranking[0].id[:8]} {ranking[0].name}" + (
        f" ({group.separation_reason})" if group.separation_reason else ""
    )


def score_trial(store: Store, trial: StoredRun) -> StoredRun:
    """Return the run that scores `trial` on the test span: its sweep's winner, an earlier scored trial or a new one."""
    sweep_id, trial_number = trial.tags[Tag.PARENT_RUN], trial.tags[Tag.TRIAL_NUMBER]
    tags = {Tag.SWEEP_RUN: sweep_id, Tag.TRIAL_NUMBER: trial_number}

    def list_backtests() -> list[StoredRun]:
        runs = store.find_tagged_runs(trial.experiment_id, tags)
        return [
            run
            for run in runs
            if run.kind in BACKTEST_KINDS
            and (run.status == "FAILED" or (run.status == "FINISHED" and find_intact_result(store, run.id)))
        ]

    with store.workspace.make_lock(f"trial-{trial.id}"):
        if not (backtests := list_backtests()):
            if store.find_run(sweep_id) is None:
                raise StoreError(
                    f"The trial {trial.id[:8]} cannot be scored, because `mlflow gc` purged its sweep, which stored "
                    "the bars. Train its hyperparameters with `foretick train`, and promote that run."
                )
            # A failed audit is logged as a failed run, which the gate then rejects.
            with open_model(store, str(trial.model_id)) as predictor:
                run_spec, table = predictor.run_spec, read_snapshot(store, sweep_id)
                setup = RunSetup(
                    run_spec,
                    run_spec.make_prices(table),
                    replace_config_model(read_config(store, sweep_id), run_spec.model_spec),
                    store.get_experiment_name(trial.experiment_id),
                    make_run_name(run_spec, f"trial {trial_number} "),
                )
                outcome = run_in_process(ReportJob(run_spec, table), f"{run_spec.model_name} on {run_spec.symbol}")
                return store.get_run(log_run(store, setup, outcome, tags | {Tag.KIND: RunKind.SCORED_TRIAL}).run_id)
    return backtests[0]
