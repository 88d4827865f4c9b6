"""Running a registry command for many names in one process, so that an error in one name does not stop the others."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import pandas as pd

from foretick.errors import ForetickError, StoreError, describe_exception
from foretick.formatting import format_names
from foretick.orchestration.keyed_results import KeyedResults
from foretick.reporting.console import OutputBlock, TextLine, format_table, make_note_lines
from foretick.signals import raise_if_interrupted
from foretick.tracking.registry import has_wildcards, list_champion_names, list_model_names
from foretick.tracking.store import Store

_MAX_NAMES_PER_NOTE = 3


class NamedResult(Protocol):
    """A `Promotion`, `Forecast`, `Refit` or `Health`."""

    @property
    def row(self) -> dict[str, Any]: ...

    @property
    def notes(self) -> list[str]: ...


@dataclass(frozen=True)
class Desk[Result: NamedResult](KeyedResults[Result]):
    """The outcome for several registered names. Each name is a key of either `results` or `errors`."""

    @property
    def summary(self) -> pd.DataFrame:
        """One row per name, with the message of a failed one in `error`."""
        rows = [result.row | {"error": None} for result in self.results.values()]
        rows += [{"name": name, "error": str(error)} for name, error in self.errors.items()]
        return pd.DataFrame(rows, dtype=object).convert_dtypes()

    def list_notes(self) -> list[str]:
        """Each distinct note once, after the names that have it."""
        names_by_note = _group_names((name, note) for name, result in self.results.items() for note in result.notes)
        return [f"{format_names(names, _MAX_NAMES_PER_NOTE)}: {note}" for note, names in names_by_note.items()]

    def render_error_lines(self) -> list[TextLine]:
        names_by_message = _group_names((name, str(error)) for name, error in self.errors.items())
        lines = [f"Error: {', '.join(names)}: {message}" for message, names in names_by_message.items()]
        if self.errors:
            lines.append(f"{len(self.errors)} of {len(self.errors) + len(self.results)} names failed.")
        return [TextLine(line, "red") for line in lines]

    def render_blocks(self) -> list[OutputBlock]:
        return [
            *([format_table(self._make_display_table())] if self.results else []),
            *make_note_lines(self.list_notes()),
            *self.render_error_lines(),
        ]

    def _make_display_table(self) -> pd.DataFrame:
        table = self.summary.head(len(self.results)).dropna(axis="columns", how="all")
        return table.assign(run_id=table["run_id"].str[:8]) if "run_id" in table else table


def _group_names(messages: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """From pairs of a name and a message, return the names of each distinct message."""
    names_by_message = defaultdict(list)
    for name, message in messages:
        names_by_message[message].append(name)
    return names_by_message


def is_name_pattern(store: Store, name: object) -> bool:
    """A registered name takes precedence, because a name that was set in MLflow can contain wildcards."""
    return isinstance(name, str) and has_wildcards(name) and name not in list_model_names(store)


def match_champion_names(store: Store, pattern: str) -> list[str]:
    """Return the names that match `pattern` and have or had a champion. Raise StoreError if there are none."""
    if names := list_champion_names(store, pattern, include_former=True):
        return names
    other_names = list_champion_names(store)
    raise StoreError(
        f"No champion's name matches '{pattern}'. "
        + (
            f"Models with a champion: {format_names(other_names)}."
            if other_names
            else "Make some with `foretick promote --best --name 'desk-{symbol}'`."
        )
    )


def run_for_names[Result](
    store: Store, names: Iterable[str], run_command: Callable[[str], Result]
) -> tuple[dict[str, Result], dict[str, ForetickError]]:
    """Return the fields of a `Desk`. Only an interruption or a failure of the whole store is raised."""
    results, errors = {}, dict[str, ForetickError]()
    for name in names:
        raise_if_interrupted()
        try:
            results[name] = run_command(name)
        except ForetickError as error:
            errors[name] = error
        except Exception as error:  # from one model's code or files, unless the next call fails too
            store.list_experiment_ids()
            errors[name] = ForetickError(describe_exception(error))
    return results, errors


def concatenate_tables(tables: Iterable[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """Return the `columns` of all `tables`, of which there may be none. A ranked list leaves some columns empty."""
    table = pd.concat([table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True)
    table = table.reindex(columns=columns)
    return table.astype({"step": "Int64"}) if "step" in table and table["step"].hasnans else table
