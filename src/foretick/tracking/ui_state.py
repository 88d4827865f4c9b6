"""Adapter for the undocumented routes and saved views of MLflow's UI. tests/tracking/test_mlflow_internals.py checks
their keys.

A parallel-coordinates chart draws only the rows of the runs table, which hides nested runs until they are expanded.
So each sweep's chart is a saved view that lists its trials.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from foretick.tracking.damage import DamagedItemError
from foretick.tracking.schema import Param, RunKind, Tag
from foretick.tracking.scored_runs import get_forecast_task
from foretick.tracking.store import Store, StoredRun
from foretick.tracking.value_limits import MAX_TAG_LENGTH, truncate_text

_VIEW_TAG_PREFIX = "mlflow.sharedViewState."
_VIEW_KEY_PREFIX = "foretick-"
_ML_MODE = "workflowType=machine_learning"
_MAX_VIEW_COUNT = 5
_MAX_CHART_COUNT = 4
_PAGE_SIZE = 100
"""The number of runs that the UI loads at first."""
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[+-]?\d+)?")


def format_runs_route(experiment_id: str | None) -> str:
    """The route of an experiment's runs table, or of the list of experiments. A route is relative to the UI's URL."""
    return f"#/experiments/{experiment_id}/runs?{_ML_MODE}" if experiment_id else f"#/experiments?{_ML_MODE}"


def format_run_route(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}?{_ML_MODE}"


def format_chart_route(sweep: StoredRun) -> str:
    """The route of the view that `save_trial_views` saves for `sweep`."""
    return f"{format_runs_route(sweep.experiment_id)}&compareRunsMode=CHART&viewStateShareKey={_make_view_key(sweep)}"


def find_latest_experiment(store: Store) -> str | None:
    """Return the id of the experiment with foretick's newest run."""
    runs = store.search_runs(store.list_experiment_ids(), f"tags.`{Tag.KIND}` LIKE '%'", max_count=1)
    return runs[0].experiment_id if runs else None


def save_trial_views(store: Store, experiment_id: str, experiment_tags: Mapping[str, str]) -> list[StoredRun]:
    """Keep one saved view for each of the newest finished sweeps, and return those sweeps.

    MLflow returns every view with its experiment, so those of older sweeps are deleted. A view that a user has saved
    again has no `source`, and is left as it is.
    """
    query = f"attributes.status = 'FINISHED' AND tags.`{Tag.KIND}` = '{RunKind.SWEEP}'"
    sweeps = store.search_runs([experiment_id], query, max_count=_MAX_VIEW_COUNT)
    sources = {
        tag: _read_view_source(value)
        for tag, value in experiment_tags.items()
        if tag.startswith(_VIEW_TAG_PREFIX + _VIEW_KEY_PREFIX)
    }
    charted_sweeps = []
    for sweep in sweeps:
        tag = _VIEW_TAG_PREFIX + _make_view_key(sweep)
        name = f"Trials of {truncate_text(sweep.name, 60)} ({sweep.id[:6]})"
        source = f"{name} {sweep.tags.get(Tag.TRIAL_COUNT)}"
        with suppress(DamagedItemError):  # without its params, a sweep has no metric to chart
            if sources.pop(tag, "") not in (source, None):
                view = {"name": name, "createdAt": sweep.start_time_ms, "source": source}
                store.set_experiment_tag(experiment_id, tag, _dump_view(view, _build_trial_state(store, sweep)))
            charted_sweeps.append(sweep)
    for tag, stored_source in sources.items():
        if stored_source is not None:
            store.experiments.delete_tag(experiment_id, tag)
    return charted_sweeps


def choose_chart_axes(trial_params: Sequence[Mapping[str, str]]) -> list[list[str]]:
    """Return the params of each chart. The first chart draws every trial.

    MLflow omits a run that lacks an axis or has text, such as `gamma=scale`, on a numeric one. If most runs have text,
    it makes the axis categorical instead. So a param that only some trials use is an axis of a later chart.
    """
    values: dict[str, set[str]] = {}
    for params in trial_params:
        for key, value in params.items():
            values.setdefault(key, set()).add(value)
    numbers = {key: set(filter(_NUMBER.fullmatch, texts)) for key, texts in values.items()}
    axis_values = {key: usable for key, texts in values.items() if len(usable := numbers[key] or texts) > 1}
    key_sets = [frozenset(key for key in axis_values if params.get(key) in axis_values[key]) for params in trial_params]
    charts = [frozenset.intersection(*key_sets)] if key_sets else []
    for keys in sorted(set(key_sets), key=lambda keys: (-key_sets.count(keys), sorted(keys))):
        drawn_count = sum(keys <= other_keys for other_keys in key_sets)
        candidate_count = sum(keys <= params.keys() for params in trial_params)
        if keys not in charts and drawn_count > 1 and 2 * drawn_count >= candidate_count:
            charts.append(keys)
    return [sorted(keys) for keys in charts if keys][:_MAX_CHART_COUNT]


def _make_view_key(sweep: StoredRun) -> str:
    return _VIEW_KEY_PREFIX + sweep.id[:8]


def _read_view_source(tag_value: str) -> str | None:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(tag_value)["source"])
    return None


def _dump_view(view: dict[str, Any], state: dict[str, Any]) -> str:
    """The UI's Views menu stores a view in this form. The last charts are dropped if they exceed a tag's length."""
    while len(text := json.dumps(view | {"state": json.dumps(state)})) > MAX_TAG_LENGTH and state["compareRunCharts"]:
        state["compareRunCharts"].pop()
    return text


def _build_trial_state(store: Store, sweep: StoredRun) -> dict[str, Any]:
    """Return the view state that lists the complete trials of `sweep`, best first, and charts them."""
    metric_key, objective = sweep.params[Param.SWEEP_METRIC], get_forecast_task(sweep).objective
    is_ascending = all(
        f"val_{metric.name}" != metric_key or metric.direction != "maximize" for metric in objective.metrics
    )
    query = f"tags.`{Tag.PARENT_RUN}` = '{sweep.id}' AND tags.`{Tag.TRIAL_STATE}` = 'COMPLETE'"
    order_key = f"metrics.`{metric_key}`"
    trials = [trial for trial in store.search_runs([sweep.experiment_id], query) if metric_key in trial.metrics]
    trials = sorted(trials, key=lambda trial: trial.metrics[metric_key], reverse=not is_ascending)[:_PAGE_SIZE]
    axes = choose_chart_axes([trial.params for trial in trials])
    charts = [
        {
            "uuid": f"parallel-{index}",
            "metricSectionId": "trials",
            "type": "PARALLEL",
            "showAllRuns": True,
            "selectedParams": keys,
            "selectedMetrics": [metric_key],
        }
        for index, keys in enumerate(axes)
    ]
    return {
        "searchFilter": query,
        # Under any order but the start time, the table lists nested runs without their parent.
        "orderByKey": order_key,
        "orderByAsc": is_ascending,
        "selectedColumns": [order_key, *(f"params.`{key}`" for keys in axes[:1] for key in keys[:8])],
        "compareRunSections": [{"uuid": "trials", "name": "Complete trials", "display": True, "columns": 1}],
        "compareRunCharts": charts,
        "runsHiddenMode": "SHOW_ALL",
    }
