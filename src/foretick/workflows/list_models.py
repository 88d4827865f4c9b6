"""The `models list` command: list the champions of the model registry."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from foretick.errors import StoreError, require_value
from foretick.formatting import format_names
from foretick.reporting.console import OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.listings import Listing
from foretick.tracking.registry import RegisteredVersion, Registry, list_champion_names, list_model_names
from foretick.tracking.schema import VersionTag
from foretick.tracking.store import open_store

_TAGS_BY_COLUMN = {
    "model": VersionTag.MODEL,
    "symbol": VersionTag.SYMBOL,
    "interval": VersionTag.INTERVAL,
    "target": VersionTag.TARGET,
    "horizon": VersionTag.HORIZON,
    "fitted_at": VersionTag.FITTED_AT,
    "verdict": VersionTag.VERDICT,
}
_COLUMNS = ["name", "version", *_TAGS_BY_COLUMN, "gate", "run_id"]
_GATE_LEGEND = {
    "not_gated": "not_gated: registered in MLflow, so the promotion gate has not checked it.",
    "foreign": "foreign: not a foretick model, or its files are missing, so foretick cannot use it.",
}


@dataclass(frozen=True)
class ModelList(Listing):
    def render_blocks(self) -> list[OutputBlock]:
        if self.table.empty:
            advice = "No champion matches. Make one with `foretick promote RUN --name NAME`."
            return [TextLine(advice), *make_note_lines(self.notes)]
        displayed = self.table.assign(run_id=self.table["run_id"].str[:8]).dropna(axis=1, how="all")
        legend = [TextLine(text, "dim") for gate, text in _GATE_LEGEND.items() if gate in set(self.table["gate"])]
        return [format_table(displayed), *legend, *make_note_lines(self.notes)]


def list_models(pattern: str = "*") -> ModelList:
    """List the champion of each registered model whose name matches the case-sensitive shell `pattern`, by name."""
    require_value(isinstance(pattern, str), "pattern", pattern, "a string")
    rows, notes = [], []
    with open_store(create=False, allow_read_only=True) as store:
        for name in (names := list_champion_names(store, pattern)):
            try:
                if champion := Registry(store, name).find_champion():
                    rows.append(_make_row(name, champion))
            except StoreError as error:  # such as a model in a newer format
                rows.append({"name": name})
                notes.append(f"{name} cannot be read. {error}")
        if others := sorted(name for name in list_model_names(store) - set(names) if fnmatchcase(name, pattern)):
            notes.append(f"Registered with no champion: {format_names(others)}.")
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype="str")
    for column in ("version", "horizon"):  # a tag can be edited in MLflow
        table[column] = table[column].where(table[column].str.fullmatch("[0-9]{1,9}")).astype("Int64")
    return ModelList(table, notes)


def _make_row(name: str, champion: RegisteredVersion) -> dict[str, Any]:
    gate = "foreign" if champion.is_foreign else "not_gated"
    if champion.is_gated:
        gate = "forced" if champion.tags.get(VersionTag.FORCE_REASON) else "passed"
    tags = {column: champion.tags.get(tag) for column, tag in _TAGS_BY_COLUMN.items()}
    return {"name": name, "version": champion.number, **tags, "gate": gate, "run_id": champion.run_id or None}
