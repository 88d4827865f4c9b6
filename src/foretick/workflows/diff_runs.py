"""The `runs diff` command: show what differs between two runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.formatting import format_count, format_names
from foretick.reporting.console import Displayable, OutputBlock, TextLine, format_table, make_note_lines
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.run_catalog import find_run
from foretick.tracking.run_description import RunDescription, describe_run
from foretick.tracking.run_records import HasRunId, read_snapshot
from foretick.tracking.schema import Param, RunKind
from foretick.tracking.store import Store, open_store

_RELATIVE_TOLERANCE = 1e-9
"""Numbers within it are equal, because sums in another order differ in their last digits."""


@dataclass(frozen=True)
class RunDiff(Displayable):
    """`table` has `section`, `key`, `a` and `b` as text, and `metrics` has `metric`, `a`, `b` and `change`.

    Both have only the rows that differ. A value that one run lacks is missing, and `change` is `b - a`.
    """

    run_ids: tuple[str, str]
    names: tuple[str, str]
    table: pd.DataFrame
    metrics: pd.DataFrame
    notes: list[str]

    def render_blocks(self) -> list[OutputBlock]:
        blocks: list[OutputBlock] = [
            TextLine(f"{label}: {run_id[:8]} {name}", "bold")
            for label, run_id, name in zip("AB", self.run_ids, self.names, strict=True)
        ]
        for section, rows in self.table.groupby("section", sort=False):
            table = rows[["key", "a", "b"]].fillna("-").set_axis([section, "A", "B"], axis=1)
            blocks += [TextLine(), format_table(table)]
        if not self.metrics.empty:
            blocks += [TextLine(), format_table(self.metrics.set_axis(["metrics", "A", "B", "B - A"], axis=1))]
        differing = {*self.table["section"], *([] if self.metrics.empty else ["metrics"])}
        blocks.append(TextLine())
        if equal := [section for section in ("settings", "data", "metrics") if section not in differing]:
            blocks.append(TextLine(f"No difference in: {', '.join(equal)}."))
        return [*blocks, *make_note_lines(self.notes)]


def diff_runs(a: str | HasRunId, b: str | HasRunId) -> RunDiff:
    """Return the settings, data, code, results and metrics in which two runs differ. A sweep includes its winner."""
    with open_store(create=False, allow_read_only=True) as store:
        first, second = (describe_run(store, find_run(store, reference)) for reference in (a, b))
        notes = [*first.notes, *second.notes, *_describe_data_changes(store, first, second)]
    names = sorted(first.metrics.keys() & second.metrics.keys(), key=_get_metric_order)
    metrics = pd.DataFrame(
        [
            (name, *values, values[1] - values[0])
            for name in names
            if not math.isclose(*(values := (first.metrics[name], second.metrics[name])), rel_tol=_RELATIVE_TOLERANCE)
            and not all(map(math.isnan, values))
        ],
        columns=["metric", "a", "b", "change"],
    ).astype({"metric": "str", "a": float, "b": float, "change": float})
    for label, description in (("A", first), ("B", second)):
        if unshared := sorted(description.metrics.keys() - set(names), key=_get_metric_order):
            notes.append(f"Only {label} has {format_names(unshared, 4)}.")
    return RunDiff(
        (first.run.id, second.run.id),
        (first.run.name, second.run.name),
        pd.DataFrame(_find_differences(first, second), columns=["section", "key", "a", "b"], dtype="str"),
        metrics,
        list(dict.fromkeys(notes)),
    )


def _get_metric_order(name: str) -> tuple[bool, bool, str]:
    return not name.startswith("val_"), not name.startswith("test_"), name


def _find_differences(
    first: RunDescription, second: RunDescription
) -> Iterator[tuple[str, str, str | None, str | None]]:
    """A key that one run lacks is a difference only where the other could have recorded it too."""
    is_partial = any(item.run.kind == RunKind.IMPORTED or item.notes for item in (first, second))
    for section, a_values in first.sections.items():
        b_values = second.sections[section]
        allow_missing = section == "results" or (section == "settings" and not is_partial)
        for key in a_values | b_values:
            a_value, b_value = a_values.get(key), b_values.get(key)
            is_unset = {a_value, b_value} <= {None, "None", ""}
            if a_value != b_value and not is_unset and (allow_missing or None not in (a_value, b_value)):
                yield section, key, a_value, b_value


def _describe_data_changes(store: Store, first: RunDescription, second: RunDescription) -> Iterator[str]:
    """Say whether the metrics are comparable, and whether differing bars are revisions or only other dates."""
    a_values, b_values = (item.sections["settings"] | item.sections["data"] for item in (first, second))
    changed_keys = {key for key in a_values.keys() & b_values.keys() if a_values[key] != b_values[key]}
    task_keys = (Param.SYMBOL, Param.INTERVAL, Param.TARGET, Param.HORIZON, Param.MODE, Param.VALIDATION, "test_span")
    if changed_task_keys := [key for key in task_keys if key in changed_keys]:
        yield f"The runs differ in {', '.join(changed_task_keys)}, so their metrics do not rank the models."
    is_same_series = not changed_keys & {Param.SYMBOL, Param.INTERVAL}
    if not (is_same_series and "fingerprint" in changed_keys and first.data_run_id and second.data_run_id):
        return
    try:
        a_bars, b_bars = (read_snapshot(store, run_id) for run_id in (first.data_run_id, second.data_run_id))
    except DamagedItemError as error:
        yield str(error)
        return
    shared = a_bars[["date", "close"]].merge(b_bars[["date", "close"]], on="date")
    revised_dates = shared["date"][~np.isclose(shared["close_x"], shared["close_y"], _RELATIVE_TOLERANCE, 0)]
    if len(revised_dates):
        yield (
            f"The close differs on {len(revised_dates):,} of {format_count(len(shared), 'shared date')}, first on "
            f"{revised_dates.iloc[0]:%Y-%m-%d} and last on {revised_dates.iloc[-1]:%Y-%m-%d}."
        )
    elif len(shared):
        yield f"The close is equal on all {format_count(len(shared), 'shared date')}."
