"""An experiment's description, which names the leader on validation. MLflow shows its first line on every tab."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from foretick.comparison.grouping import ForecastTask, RunGroup, group_comparable_runs
from foretick.comparison.ranking import Leader, Ranking, find_leader
from foretick.evaluation.objectives import PRICE, RANK, VOLATILITY, Objective
from foretick.formatting import format_count
from foretick.orchestration.run_annotations import format_loss, format_verdict
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.descriptions import Description, compute_digest, escape_markdown, format_link, parse_description
from foretick.tracking.schema import Tag
from foretick.tracking.scored_runs import (
    drop_orphaned_winners,
    find_sweeps,
    get_forecast_task,
    load_scored_runs,
    search_scored_runs,
)
from foretick.tracking.storage_errors import suppress_storage_errors
from foretick.tracking.store import Store, StoredRun
from foretick.tracking.ui_state import format_chart_route, format_run_route, save_trial_views
from foretick.tracking.value_limits import MAX_TAG_LENGTH, truncate_text

_BASE_RUN_LIMIT, _RUN_LIMIT_PER_CHANGE = 30, 3
_MAX_TASK_COUNT = 20
_HEADLINE_NAME_LENGTH = 32
"""The characters of the task and the label with which the verdict is still visible in a window of 1366 pixels."""
_LOCK_TIMEOUT_SECONDS = 2
_BASELINE_SUFFIXES = {PRICE: "× naive", VOLATILITY: "vs EWMA", RANK: "vs momentum"}
_OUTDATED_PREFIX = "**Outdated: run `foretick ui` or `foretick compare`.** "
_LEGEND = (
    "A loss is RMSE over the naive forecast's (below 1 is better) or, with a sign, QLIKE less that of EWMA (below 0 is "
    "better). A ranking shows its Rank IC less momentum's (above 0 is better). "
    "The leader is the first row of `foretick compare`: of the runs within one standard error of the lowest "
    "validation loss, the nearest to the baseline. Its verdict is corrected for the number of runs. The Dataset column "
    "has each run's own result. If you edit this text, foretick stops updating it until you clear it."
)


def update_overview(
    store: Store, experiment_id: str, changed_run_count: int | None = None, rankings: Sequence[Ranking] = ()
) -> None:
    """Update the experiment's description and its sweeps' saved views. A storage error only leaves them as they are.

    Finding the leaders reads each run's forecasts. A command that passes `changed_run_count` does that only if the cost
    is small beside its own work, and otherwise marks the description as outdated. The runs and leaders of
    `rankings` are reused.
    """
    # The lock stops a process that read the runs earlier from writing last. Its Timeout is an OSError.
    with suppress_storage_errors(), store.workspace.make_lock("overview").acquire(_LOCK_TIMEOUT_SECONDS):
        tags = store.get_experiment_tags(experiment_id)
        sweeps = save_trial_views(store, experiment_id, tags)
        if (stored := parse_description(tags.get(Tag.DESCRIPTION))) is None:
            return
        if changed_run_count is not None and _exceeds_run_limit(store, experiment_id, changed_run_count):
            description = Description((_OUTDATED_PREFIX + _remove_outdated_prefix(stored.text)).strip())
        else:
            description = _build_description(store, experiment_id, sweeps, stored, rankings)
        # A user can edit the description while the runs are read.
        if description != stored and parse_description(store.get_experiment_tags(experiment_id).get(Tag.DESCRIPTION)):
            store.set_experiment_tag(experiment_id, Tag.DESCRIPTION, description.to_tag())


def _remove_outdated_prefix(text: str) -> str:
    return text.removeprefix(_OUTDATED_PREFIX.strip()).lstrip()


def _exceeds_run_limit(store: Store, experiment_id: str, changed_run_count: int) -> bool:
    limit = _BASE_RUN_LIMIT + _RUN_LIMIT_PER_CHANGE * changed_run_count
    return len(store.search_runs([experiment_id], f"tags.`{Tag.AUDIT}` LIKE '%'", max_count=limit + 1)) > limit


def _build_description(
    store: Store,
    experiment_id: str,
    charted_sweeps: Sequence[StoredRun],
    stored: Description,
    rankings: Sequence[Ranking],
) -> Description:
    """Return `stored` if no run was added, deleted, restored or renamed since it was built."""
    runs = search_scored_runs(store, [experiment_id])
    runs = drop_orphaned_winners(runs, sweeps := find_sweeps(store, runs))
    if not (runs or stored.text):
        return stored
    inputs = [*runs, *sweeps.values(), *charted_sweeps]
    digest = compute_digest(repr(sorted((run.id, run.name, run.tags.get(Tag.TRIAL_COUNT, "")) for run in inputs)))
    if digest == stored.input_digest:
        return stored
    selected_runs, omitted_task_count = _select_largest_tasks(runs)
    leaders = _find_leaders(store, selected_runs, sweeps, rankings)
    time = f"As of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    if not leaders:
        return Description(f"No run has validation forecasts. {time}.", digest)
    headline = (
        f"{_format_headline(experiment_id, *leaders[0])} {time}, among {format_count(len(leaders[0][0].runs), 'run')}."
    )
    if other_count := len(leaders) - 1 + omitted_task_count:
        headline += f" Expand for {format_count(other_count, 'more group')}."
    links = [format_link(truncate_text(sweep.name, 40), format_chart_route(sweep)) for sweep in charted_sweeps]
    paragraphs = [headline, *([f"Chart the trials of {', '.join(links)}."] if links else [])]
    max_list_length = MAX_TAG_LENGTH - len("".join([*paragraphs, _LEGEND, _OUTDATED_PREFIX])) - 200
    leader_list = _format_leader_list(experiment_id, leaders, omitted_task_count, max_list_length)
    return Description("\n\n".join([*paragraphs, leader_list, _LEGEND]), digest)


def _find_leaders(
    store: Store, runs: Sequence[StoredRun], sweeps: Mapping[str, StoredRun], rankings: Sequence[Ranking]
) -> list[tuple[RunGroup, Leader]]:
    """`runs` are newest first."""
    loaded_runs = {run.id: run for ranking in rankings for run in ranking.group.runs}
    new_runs, _ = load_scored_runs(store, [run for run in runs if run.id not in loaded_runs], sweeps)
    loaded_runs |= {run.id: run for run in new_runs}
    known_leaders = {
        ranking.group.runs: ranking.leader
        for ranking in rankings
        if ranking.selection == "one_se" and ranking.objective is ranking.task.objective
    }
    groups = group_comparable_runs([loaded_runs[run.id] for run in runs if run.id in loaded_runs])
    return [(group, leader) for group in groups if (leader := known_leaders.get(group.runs) or find_leader(group))]


def _select_largest_tasks(runs: Sequence[StoredRun]) -> tuple[list[StoredRun], int]:
    """Return the runs of the tasks that have the most runs, and the number of other tasks."""
    tasks: dict[str, ForecastTask] = {}
    for run in runs:
        with suppress(DamagedItemError, ValueError):  # `compare` names a damaged run
            tasks[run.id] = get_forecast_task(run)
    counts = Counter(tasks.values())
    selected_tasks = set(sorted(counts, key=lambda task: (-counts[task], task.symbol))[:_MAX_TASK_COUNT])
    return [run for run in runs if tasks.get(run.id) in selected_tasks], len(counts) - len(selected_tasks)


def _format_task_name(task: ForecastTask) -> str:
    """Such as `AAPL weekly return h5`. As in a run's name, a default is omitted."""
    horizon = "fixed origin" if task.is_fixed_origin else f"h{task.horizon}"
    settings = (text for text in (task.interval, task.target, horizon) if text not in ("daily", "close", "h1"))
    return " ".join([task.symbol, *settings])


def _format_headline(experiment_id: str, group: RunGroup, leader: Leader) -> str:
    objective = group.task.objective
    task_name = truncate_text(_format_task_name(group.task), _HEADLINE_NAME_LENGTH - 10)
    link = _format_leader_link(experiment_id, leader, _HEADLINE_NAME_LENGTH - len(task_name))
    loss = (
        f"{objective.get_metric(objective.loss_metric).label} {_format_leader_loss(leader.validation_loss, objective)}"
    )
    return (
        f"**{escape_markdown(task_name)}**: {link} leads on validation, {loss} "
        f"{_BASELINE_SUFFIXES[objective]}. Test verdict: **{format_verdict(leader.verdict)}**."
    )


def _format_leader_list(
    experiment_id: str, leaders: Sequence[tuple[RunGroup, Leader]], omitted_count: int, max_length: int
) -> str:
    """MLflow renders a table without any padding, so this is a list."""
    text = ""
    for index, (group, leader) in enumerate(leaders):
        validation, test = (
            _format_leader_loss(loss, group.task.objective) for loss in (leader.validation_loss, leader.test_loss)
        )
        item = (
            f"- **{escape_markdown(truncate_text(_format_task_name(group.task), 40))}**, "
            f"{format_count(len(group.runs), 'run')}: {_format_leader_link(experiment_id, leader, len(leader.label))}, "
            f"validation {validation}, test {test}, {format_verdict(leader.verdict)}\n"
        )
        if len(text + item) > max_length:
            omitted_count += len(leaders) - index
            break
        text += item
    return (
        f"{text}- `foretick compare` has {format_count(omitted_count, 'more group')}" if omitted_count else text.strip()
    )


def _format_leader_loss(loss: float | None, objective: Objective) -> str:
    return format_loss(-loss if loss and objective.is_skill else loss, objective)


def _format_leader_link(experiment_id: str, leader: Leader, max_length: int) -> str:
    return format_link(truncate_text(leader.label, max_length), format_run_route(experiment_id, leader.run.id))
