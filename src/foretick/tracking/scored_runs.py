"""Lists, loads and verifies the stored runs that have test forecasts."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import batched

from foretick.comparison.grouping import ForecastTask, ScoredRun, SweepRecord, convert_daily_scores
from foretick.errors import StoreError
from foretick.evaluation.run_spec import RunSpec
from foretick.models.specs import is_spec
from foretick.tracking.damage import DamagedItemError, make_run_damage_error, translate_parse_errors
from foretick.tracking.run_records import (
    make_setting_params,
    read_config,
    read_daily_scores,
    read_finding_tables,
    read_forecast_records,
    read_run_spec,
    read_snapshot,
)
from foretick.tracking.saved_models import verify_model
from foretick.tracking.schema import SCORED_KINDS, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun

_BACKTEST_KEYS = (
    Param.WINDOW,
    Param.REFIT_EVERY,
    Param.LEVEL,
    Param.VALIDATION,
    Param.VALIDATION_REFIT_EVERY,
    Param.TEST,
    Param.SOURCE,
    Param.MEMBERS,
)
_REQUEST_FIELDS = ("start", "end", "suspended", "splits")
_MAX_IDS_PER_QUERY = 200
_READER_THREAD_COUNT = 2


def list_scored_runs(store: Store, experiment_ids: Sequence[str]) -> list[StoredRun]:
    """The finished runs that have forecasts for a test span, newest first, without the winners of deleted sweeps."""
    runs = search_scored_runs(store, experiment_ids)
    return drop_orphaned_winners(runs, find_sweeps(store, runs))


def find_sweeps(store: Store, runs: Sequence[StoredRun]) -> dict[str, StoredRun]:
    """By id, the sweeps that selected any of `runs`. A deleted sweep is absent."""
    winners = [run for run in runs if run.kind == RunKind.WINNER]
    experiment_ids = list({run.experiment_id for run in winners})
    # A user can edit the tag, and a query is not escaped.
    sweep_ids = {run_id for run in winners if re.fullmatch("[0-9a-f]{32}", run_id := run.tags.get(Tag.SWEEP_RUN, ""))}
    id_lists = (", ".join(map(repr, ids)) for ids in batched(sweep_ids, _MAX_IDS_PER_QUERY, strict=False))
    return {
        run.id: run for ids in id_lists for run in store.search_runs(experiment_ids, f"attributes.run_id IN ({ids})")
    }


def drop_orphaned_winners(runs: Sequence[StoredRun], sweeps: Mapping[str, StoredRun]) -> list[StoredRun]:
    """MLflow deletes a sweep without its winner, unless the winner is nested in it. `sweeps` is from `find_sweeps`."""
    return [
        run
        for run in runs
        if run.kind != RunKind.WINNER or Tag.SWEEP_RUN not in run.tags or run.tags[Tag.SWEEP_RUN] in sweeps
    ]


def search_scored_runs(store: Store, experiment_ids: Sequence[str], deleted: bool = False) -> list[StoredRun]:
    """All active or all `deleted` runs that finished with forecasts for a test span, newest first."""
    queries = (f"attributes.status = 'FINISHED' AND tags.`{Tag.KIND}` = '{kind}'" for kind in SCORED_KINDS)
    runs = [run for query in queries for run in store.search_runs(experiment_ids, query, deleted)]
    return sorted(runs, key=lambda run: -run.start_time_ms)


def list_untagged_runs(store: Store, experiment_ids: Sequence[str]) -> list[StoredRun]:
    """The finished runs that `list_scored_runs` cannot find, because their `Tag.KIND` was deleted."""
    conditions = "attributes.status = 'FINISHED'", f"params.`{Param.ADJUSTMENT}` LIKE '%'"
    return store.search_runs_without_kind(experiment_ids, *conditions)


def load_scored_runs(
    store: Store, runs: Sequence[StoredRun], sweeps: Mapping[str, StoredRun] | None = None
) -> tuple[list[ScoredRun], dict[str, DamagedItemError]]:
    """Read the forecasts of finished `runs`. Return the intact ones, newest first, and the others' errors by run id.

    `sweeps` is the result of `find_sweeps`, if the caller has it.
    """
    sweeps = find_sweeps(store, runs) if sweeps is None else sweeps
    return _load_runs(runs, lambda run: _load_scored_run(store, run, sweeps.get(run.tags.get(Tag.SWEEP_RUN, ""))))


def load_run_forecasts(store: Store, runs: Sequence[StoredRun]) -> tuple[list[ScoredRun], dict[str, DamagedItemError]]:
    """As `load_scored_runs`, but without each run's spec and sweep, which grouping and ordering do not use."""
    return _load_runs(runs, lambda run: _load_forecasts(store, run))


def _load_runs(
    runs: Sequence[StoredRun], load_run: Callable[[StoredRun], ScoredRun]
) -> tuple[list[ScoredRun], dict[str, DamagedItemError]]:
    def try_load_run(run: StoredRun) -> ScoredRun | DamagedItemError:
        try:
            return load_run(run)
        except DamagedItemError as error:
            return error
        except (StoreError, PermissionError) as error:  # a newer format, or another user's file
            return make_run_damage_error(run.id, f"it cannot be read ({str(error).rstrip('.')})")

    runs = sorted(runs, key=lambda run: -run.start_time_ms)
    # Reading and parsing a file release the GIL, and take about half of the time.
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as executor:
        results = dict(zip((run.id for run in runs), executor.map(try_load_run, runs), strict=True))
    errors = {run_id: result for run_id, result in results.items() if isinstance(result, DamagedItemError)}
    return [result for result in results.values() if isinstance(result, ScoredRun)], errors


def verify_backtest(store: Store, run: StoredRun) -> None:
    """Raise DamagedItemError unless a finished backtest has everything that its promotion reads."""
    _load_scored_run(store, run)
    read_snapshot(store, run.id)
    _ = run.tags[Tag.VERDICT]
    if not run.model_id:
        raise make_run_damage_error(run.id, "its model is missing")
    verify_model(store, run.model_id)


def get_forecast_task(run: StoredRun) -> ForecastTask:
    return ForecastTask(
        symbol=run.params[Param.SYMBOL],
        adjustment=run.params[Param.ADJUSTMENT],
        interval=run.params[Param.INTERVAL],
        target=run.params[Param.TARGET],
        horizon=int(run.params[Param.HORIZON]),
        mode=run.params[Param.MODE],
    )


def make_run_name(run_spec: RunSpec, prefix: str = "") -> str:
    """The default run name, such as `arima AAPL return h5`. A target or horizon at its default is omitted."""
    target = "" if run_spec.target.name == "close" else f" {run_spec.target.name}"
    horizon = f" h{run_spec.spans.horizon}" if run_spec.spans.horizon > 1 else ""
    suffix = " fixed origin" if run_spec.spans.mode == "fixed" else horizon
    return f"{prefix}{run_spec.model_name} {run_spec.symbol}{target}{suffix}"


def _load_forecasts(store: Store, run: StoredRun) -> ScoredRun:
    model, task, level = run.params[Param.MODEL], get_forecast_task(run), float(run.params[Param.LEVEL])
    is_ranking = task.kind == "rank"
    table = convert_daily_scores(read_daily_scores(store, run)) if is_ranking else read_forecast_records(store, run)
    return ScoredRun(run.id, model, model, task, table, level, audited=run.tags[Tag.KIND] != RunKind.IMPORTED)


def _load_scored_run(store: Store, run: StoredRun, sweep: StoredRun | None = None) -> ScoredRun:
    if not (scored_run := _load_forecasts(store, run)).audited:
        return scored_run
    run_spec = read_run_spec(store, run.id)
    with translate_parse_errors(run.id, f"tag {Tag.TRIAL_COUNT}"):
        trial_count = int(run.tags.get(Tag.TRIAL_COUNT, 0)) or None
    sweep = sweep if run.kind == RunKind.WINNER else None
    scored_run = replace(
        scored_run,
        model_params={key: str(value) for key, value in run_spec.params.items()},
        backtest_params=_collect_backtest_params(run_spec),
        seed=run_spec.seed,
        component_models=tuple(run_spec.params[slot] for slot, value in run_spec.model_spec.items() if is_spec(value)),
        trial_count=trial_count,
        cautions=run.cautions,
        model_spec=run_spec.model_spec,
        feature_symbols=run_spec.request.feature_symbols,
        sweep=_make_sweep_record(run, sweep) if trial_count else None,
        risk_verdict=run.tags.get(Tag.RISK_VERDICT),
        finding_tables=read_finding_tables(store, run.id) if run_spec.is_ranking else {},
    )
    # A default name repeats the task, which a group's title already shows.
    return replace(scored_run, name=_find_custom_name(store, run, run_spec, sweep) or scored_run.default_name)


def _collect_backtest_params(run_spec: RunSpec) -> dict[str, str]:
    """By config key, the settings in which comparable runs can differ, apart from the model and the seed."""
    target, params = run_spec.target, make_setting_params(run_spec)
    features = {Param.FEATURES: ",".join(target.features), "data.feature_lag": str(target.feature_lag)}
    return {
        **(features if target.features else {}),
        **{f"data.{name}": str(getattr(run_spec.request, name)) for name in _REQUEST_FIELDS},
        **{key: str(params[key]) for key in _BACKTEST_KEYS if key in params},
    }


def _make_sweep_record(winner: StoredRun, sweep: StoredRun | None) -> SweepRecord:
    """Release 0.1.0 stored no rule, and always selected the best value."""
    params = sweep.params if sweep else {}
    return SweepRecord(
        winner.tags.get(Tag.SWEEP_RUN, winner.id),
        winner.tags.get(Tag.SELECTION, "best"),
        models=params.get(Param.MODEL, ""),
        metric=params.get(Param.SWEEP_METRIC, ""),
        sampler=params.get("sweep.sampler", ""),
        space={key.removeprefix("space."): text for key, text in params.items() if key.startswith("space.")},
    )


def _find_custom_name(store: Store, run: StoredRun, run_spec: RunSpec, sweep: StoredRun | None) -> str | None:
    """The name from `tracking.run_name` or a later rename. A winner that was not renamed takes its sweep's new name."""
    name = None if run.name == make_run_name(run_spec, "best " if run.kind == RunKind.WINNER else "") else run.name
    if not sweep or sweep.name == f"sweep {name}":
        return name
    sweep_spec = replace(run_spec, model_spec={"name": sweep.params.get(Param.MODEL, run_spec.model_name)})
    if sweep.name == make_run_name(sweep_spec, "sweep "):
        return name
    if name is None:
        return sweep.name
    with suppress(DamagedItemError):  # only the config tells which of the two was renamed
        return sweep.name if name == read_config(store, run.id)["tracking"].get("run_name") else name
    return name
