"""The order of a group's runs on validation, which `compare` and `promote --best` share."""

from collections.abc import Callable
from typing import Any

from foretick.comparison.grouping import RunGroup, ScoredRun
from foretick.evaluation.objectives import Objective
from foretick.evaluation.selection import SelectionRule, select_forecasts


def order_runs(
    group: RunGroup,
    selection: SelectionRule = "one_se",
    tie_key: Callable[[ScoredRun], Any] = lambda run: run.id,
    objective: Objective | None = None,
) -> list[ScoredRun]:
    """The run that `selection` chooses, and then the others by ascending validation loss. No test row is read.

    A run without the group's shared validation dates is omitted, so the result can be empty. Of runs with equal
    forecasts, the lowest `tie_key` comes first. `objective` replaces the loss of the group's task.
    """
    objective, tables = objective or group.task.objective, group.validation_tables
    mean_losses = {run_id: objective.compute_origin_losses(table).mean() for run_id, table in tables.items()}
    runs = sorted((run for run in group.runs if run.id in tables), key=lambda run: (mean_losses[run.id], tie_key(run)))
    if selection == "one_se" and len(runs) > 1:
        choice = select_forecasts(
            [tables[run.id] for run in runs], objective, group.task.is_fixed_origin, group.task.horizon
        )
        runs.insert(0, runs.pop(choice.selected))
    return runs
