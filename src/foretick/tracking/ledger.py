"""The ledger: SQLite tables of every live forecast. After a row is inserted, only its `actual` is updated."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from foretick.tracking.damage import is_sqlite_corruption, make_damage_error
from foretick.tracking.registry import Lineage, RegisteredVersion
from foretick.tracking.schema import LEDGER_COLUMNS, RANKING_LEDGER_COLUMNS, WorkspacePath
from foretick.tracking.workspace import Workspace

_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True)
class _LedgerTable:
    """The column `key` tells the rows of one model and origin apart."""

    name: str
    columns: dict[str, str]
    key: str

    @property
    def date_columns(self) -> list[str]:
        return [column for column in ("origin", "date") if column in self.columns]


def _get_table(is_ranking: bool) -> _LedgerTable:
    if is_ranking:
        return _LedgerTable("rankings", RANKING_LEDGER_COLUMNS, "symbol")
    return _LedgerTable("forecasts", LEDGER_COLUMNS, "step")


def insert_forecast(workspace: Workspace, name: str, version: RegisteredVersion, forecast: pd.DataFrame) -> None:
    """Insert the rows of one origin, unless `version` already has a forecast from that origin."""
    made_at = datetime.now(UTC).strftime(_TIME_FORMAT)
    rows = forecast.assign(
        name=name, version=version.number, run_id=version.run_id, model_id=version.model_id, made_at=made_at
    )
    schema = _get_table("symbol" in forecast)
    columns = [column for column in schema.columns if column != "actual"]
    parameters = _to_sql_parameters(rows, schema)
    with _open_transaction(workspace, schema) as connection:
        # Scores from two cross-sections are not comparable, so a later list must not add its other symbols.
        query = f"SELECT 1 FROM {schema.name} WHERE model_id = :model_id AND origin = :origin"
        if not connection.execute(query, parameters[0]).fetchone():
            connection.executemany(
                f"INSERT OR IGNORE INTO {schema.name} ({', '.join(columns)}) "
                f"VALUES ({', '.join(f':{column}' for column in columns)})",
                parameters,
            )


def read_entries(workspace: Workspace, lineage: Lineage, is_ranking: bool = False) -> pd.DataFrame:
    """Return the forecasts of `lineage`, sorted by origin and then by step or symbol.

    Where several versions forecast from one origin, only the newest version's rows are returned.
    """
    schema = _get_table(is_ranking)
    with _open_transaction(workspace, schema) as connection:
        table = pd.read_sql(f"SELECT * FROM {schema.name} WHERE run_id = ?", connection, params=(lineage.run_id,))
    dtypes = {column: "float64" for column, sql_type in schema.columns.items() if sql_type == "REAL"}
    table = table.astype(dtypes | dict.fromkeys(schema.date_columns, "datetime64[s]") | {"version": "int64"})
    # A row has the name and version that its model had at the time. Only the model's id never changes.
    current_numbers = table["model_id"].map(lineage.numbers_by_model_id)
    has_own_name = table["name"].isin([lineage.name, *table["name"][current_numbers == table["version"]]])
    is_own = current_numbers.notna() | (has_own_name & table["version"].isin(lineage.deleted_numbers))
    is_inherited = table["model_id"].isin(lineage.source_model_ids)
    is_inherited |= pd.MultiIndex.from_frame(table[["name", "version"]]).isin(lineage.source_versions)
    table = table.assign(version=current_numbers.fillna(table["version"]).astype("int64"), is_own=is_own)
    table = table[is_own | is_inherited].sort_values(["origin", "is_own", "version"])
    is_newest = table["model_id"] == table.groupby("origin")["model_id"].transform("last")
    table = table[is_newest].drop(columns="is_own")
    return table.sort_values(["origin", schema.key], ignore_index=True)


def update_actuals(workspace: Workspace, entries: pd.DataFrame) -> None:
    """Store the non-missing actuals of `entries`, so that they are still scored once the bars no longer cover them."""
    schema = _get_table("symbol" in entries)
    with _open_transaction(workspace, schema) as connection:
        connection.executemany(
            f"UPDATE {schema.name} SET actual = :actual "
            f"WHERE model_id = :model_id AND origin = :origin AND {schema.key} = :{schema.key}",
            _to_sql_parameters(entries.dropna(subset="actual"), schema),
        )


def _to_sql_parameters(table: pd.DataFrame, schema: _LedgerTable) -> list[dict[str, Any]]:
    dates = {column: table[column].dt.strftime(_TIME_FORMAT) for column in schema.date_columns}
    return list(table.assign(**dates).to_dict("records"))


@contextmanager
def _open_transaction(workspace: Workspace, schema: _LedgerTable) -> Iterator[sqlite3.Connection]:
    """If the ledger is read-only, the connection is to an in-memory copy, so its writes are discarded."""
    path, is_read_only = workspace.root / WorkspacePath.LEDGER, workspace.unwritable_ledger_path is not None
    columns = ", ".join(f"{column} {sql_type}" for column, sql_type in schema.columns.items())
    key = f"model_id, origin, {schema.key}"
    if path.exists() and not path.stat().st_size:  # SQLite opens an empty file as a new database
        logging.getLogger("foretick").warning("Note: %s is empty. Any earlier forecasts in it are lost.", path)
    try:
        with closing(sqlite3.connect(":memory:" if is_read_only else path, timeout=30)) as connection:
            if is_read_only and path.exists():
                with closing(sqlite3.connect(path, timeout=30)) as source:
                    source.backup(connection)
            with connection:
                connection.execute(f"CREATE TABLE IF NOT EXISTS {schema.name} ({columns}, PRIMARY KEY ({key}))")
                connection.execute(f"CREATE INDEX IF NOT EXISTS {schema.name}_by_run ON {schema.name} (run_id)")
                yield connection
    except (sqlite3.Error, pd.errors.DatabaseError) as error:
        if not is_sqlite_corruption(error):
            raise
        advice = "Restore it from a backup, or move it elsewhere to start a new ledger."
        raise make_damage_error(f"The ledger {path}", "it is truncated or corrupt", advice) from error
