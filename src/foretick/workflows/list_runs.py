"""The `runs list` command: find stored runs."""

import typing
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from foretick.errors import StoreError, require_value
from foretick.evaluation.objectives import OBJECTIVES
from foretick.evaluation.significance import Verdict
from foretick.formatting import format_count
from foretick.reporting.console import OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.listings import Listing
from foretick.tracking.run_catalog import find_run, list_runs_except_trials, list_trials
from foretick.tracking.run_records import HasRunId
from foretick.tracking.schema import SCORED_KINDS, Param, RunKind, Tag
from foretick.tracking.store import Store, StoredRun, open_store

_OTHER_KIND = "other"
"""The kind of a run that foretick did not create."""
_REGISTRY_KINDS = (RunKind.PROMOTION, RunKind.REFIT, RunKind.MONITOR)
"""Each champion adds runs of these kinds on a schedule, so they are listed only on request."""
_METRIC_COLUMNS = [f"{span}_{objective.relative_metric}" for objective in OBJECTIVES for span in ("val", "test")]
_COLUMN_TYPES = {
    **dict.fromkeys(("run_id", "started", "experiment", "name", "kind", "status", "model", "symbol", "target"), "str"),
    **dict.fromkeys(("horizon", "trials"), "Int64"),
    **dict.fromkeys(_METRIC_COLUMNS, "float64"),
    **dict.fromkeys(("verdict", "winner_id"), "str"),
}
_TASK_COLUMNS = ("experiment", "symbol", "target", "horizon")
_MAX_DISPLAYED_NAME_LENGTH = 48


@dataclass(frozen=True)
class RunList(Listing):
    """`total_count` is the number of runs that match the filters, before `limit` applies."""

    total_count: int

    def render_blocks(self) -> list[OutputBlock]:
        if self.table.empty:
            return [TextLine("No run matches."), *make_note_lines(self.notes)]
        table = self.table.drop(columns="winner_id")
        # To fit a terminal, a task column with one value moves to the title, and the metrics share two columns.
        constants = {key: table[key].dropna().iloc[0] for key in _TASK_COLUMNS if table[key].nunique() == 1}
        legend = [
            f"{objective.relative_metric} ({'above' if objective.is_skill else 'below'} {objective.parity:g} beats "
            f"{objective.baseline_name})"
            for objective in OBJECTIVES
            if table.filter(like=objective.relative_metric).notna().any(axis=None)
        ]
        is_long_name = table["name"].str.len() > _MAX_DISPLAYED_NAME_LENGTH
        displayed = table.drop(columns=[*constants, *_METRIC_COLUMNS, "status", "verdict"]).assign(
            run_id=table["run_id"].str[:8],
            started=table["started"].str[:16].str.replace("T", " "),
            name=table["name"].mask(is_long_name, table["name"].str[: _MAX_DISPLAYED_NAME_LENGTH - 3] + "..."),
            val=table.filter(regex="^val_").max(axis=1).map("{:.4f}".format, na_action="ignore"),
            test=table.filter(regex="^test_").max(axis=1).map("{:.4f}".format, na_action="ignore"),
            verdict=table["verdict"],
            status=table["status"].where(table["status"] != "finished"),
        )
        formatted = format_table(displayed.dropna(axis=1, how="all"))
        is_numeric = [name in ("horizon", "trials", "val", "test") for name in formatted.header]
        title = [format_count(self.total_count, "run"), *(f"{key} {value}" for key, value in constants.items())]
        return [
            TextLine(", ".join(title), "bold"),
            replace(formatted, is_numeric=is_numeric),
            TextLine("Times are in UTC." + (f" val and test: {' or '.join(legend)}." if legend else ""), "dim"),
            *make_note_lines(self.notes),
        ]


def list_runs(
    *,
    experiment: str | None = None,
    symbol: str | None = None,
    model: str | None = None,
    target: str | None = None,
    kind: str | None = None,
    verdict: Verdict | None = None,
    sweep: str | HasRunId | None = None,
    limit: int | None = None,
) -> RunList:
    """List the runs that match all filters, newest first. A sweep, its trials and its winner are one row.

    `symbol`, `model` and `target` ignore case and accept the wildcards `*` and `?`. `sweep` lists that sweep's trials.
    """
    for key, value, choices in (
        ("kind", kind, [*RunKind, _OTHER_KIND]),
        ("verdict", verdict, typing.get_args(Verdict)),
    ):
        require_value(value in (None, *choices), key, value, f"one of {', '.join(choices)}")
    require_value(limit is None or (type(limit) is int and limit > 0), "limit", limit, "a whole number, 1 or more")
    patterns = {"symbol": symbol, "model": model, "target": target, "verdict": verdict}
    for key, pattern in patterns.items():
        require_value(isinstance(pattern, str | None), key, pattern, "a string")
    with open_store(create=False, allow_read_only=True) as store:
        experiment_ids, experiment_names = store.list_experiment_ids(experiment), store.list_experiment_names()
        runs = _find_runs(store, experiment_ids, kind, sweep)
        runs |= (rescored_runs := _rescore_outdated_verdicts(store, runs))
        rows = [
            row
            for run in runs.values()
            if (_get_kind(run) == kind if kind else not _is_folded_winner(run, runs))
            and _matches_patterns(row := _make_row(run, runs, experiment_names), patterns)
        ]
        notes = []
        if not kind and (counts := Counter(row["kind"] for row in rows if row["kind"] in _REGISTRY_KINDS)):
            rows = [row for row in rows if row["kind"] not in _REGISTRY_KINDS]
            hidden = ", ".join(format_count(count, f"{name} run") for name, count in counts.items())
            notes.append(f"Listed only with --kind: {hidden}.")
        for row in rows[:limit]:
            if row["kind"] == RunKind.SWEEP and row["trials"] is None:
                row["trials"] = len(list_trials(store, runs[row["run_id"]]))
    if rescored_count := sum(bool({row["run_id"], row["winner_id"]} & rescored_runs.keys()) for row in rows[:limit]):
        count = format_count(rescored_count, "run")
        notes.append(f"The drift test changes the verdict of {count} that release 0.1.0 stored as better.")
    if limit and len(rows) > limit:
        notes.insert(0, f"These are the newest {limit:,} of {len(rows):,} runs. Raise --limit to see more.")
    return RunList(pd.DataFrame(rows[:limit], columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES), notes, len(rows))


def _find_runs(
    store: Store, experiment_ids: list[str], kind: str | None, sweep: str | HasRunId | None
) -> dict[str, StoredRun]:
    """Return the candidates by id, newest first."""
    if sweep is not None:
        parent = find_run(store, sweep)
        require_value(parent.kind == RunKind.SWEEP, "sweep", parent.id[:8], "the id of a sweep")
        runs = list_trials(store, parent) if parent.experiment_id in experiment_ids else []
    elif kind == RunKind.TRIAL:
        runs = store.search_runs(experiment_ids, f"tags.`{Tag.KIND}` = '{RunKind.TRIAL}'")
    else:
        runs = list_runs_except_trials(store, experiment_ids)
    return {run.id: run for run in runs}


def _rescore_outdated_verdicts(store: Store, runs: Mapping[str, StoredRun]) -> dict[str, StoredRun]:
    """Return the runs whose stored `better` predates the drift test and fails it, with their current verdicts."""
    rescored_runs = {}
    for run in runs.values():
        lacks_drift_test = "test_relative_rmse" in run.metrics and "test_drift_p" not in run.metrics
        if run.kind in SCORED_KINDS and run.tags.get(Tag.VERDICT) == "better" and lacks_drift_test:
            from foretick.orchestration.run_logging import rescore_run  # its imports are slow

            with suppress(StoreError):  # a damaged run keeps its stored verdict
                if (rescored_run := rescore_run(store, run)).tags[Tag.VERDICT] != "better":
                    rescored_runs[run.id] = rescored_run
    return rescored_runs


def _get_kind(run: StoredRun) -> str:
    return run.kind or _OTHER_KIND


def _is_folded_winner(run: StoredRun, runs: Mapping[str, StoredRun]) -> bool:
    return run.kind == RunKind.WINNER and run.tags.get(Tag.SWEEP_RUN) in runs


def _make_row(run: StoredRun, runs: Mapping[str, StoredRun], experiment_names: Mapping[str, str]) -> dict[str, Any]:
    """Users can delete any tag in MLflow, so none is required."""
    winner = runs.get(run.tags.get(Tag.WINNER_RUN, ""))
    scored_run = winner if run.kind == RunKind.SWEEP else run
    status = run.status.lower()
    if run.tags.get(Tag.TRIAL_STATE) == "PRUNED":
        status = "pruned"
    elif status == "finished" and not scored_run:
        status = "winner_deleted"
    # An unfinished sweep's tag, if it has one, is from an earlier completion.
    trial_count = _parse_count(run.tags.get(Tag.TRIAL_COUNT)) if run.status == "FINISHED" else None
    return {
        "run_id": run.id,
        "started": datetime.fromtimestamp(run.start_time_ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "experiment": experiment_names.get(run.experiment_id),
        "name": run.name,
        "kind": _get_kind(run),
        "status": status,
        "model": (winner or run).params.get(Param.MODEL),
        "symbol": run.params.get(Param.SYMBOL),
        "target": run.params.get(Param.TARGET),
        "horizon": _parse_count(run.params.get(Param.HORIZON)),
        "trials": trial_count,
        **{name: scored_run.metrics.get(name) if scored_run else None for name in _METRIC_COLUMNS},
        "verdict": scored_run.tags.get(Tag.VERDICT, scored_run.tags.get(Tag.TRADING_VERDICT)) if scored_run else None,
        "winner_id": winner.id if winner else None,
    }


def _parse_count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def _matches_patterns(row: Mapping[str, Any], patterns: Mapping[str, str | None]) -> bool:
    return all(
        pattern is None or (row[key] is not None and fnmatchcase(row[key].lower(), pattern.lower().replace("[", "[[]")))
        for key, pattern in patterns.items()
    )
