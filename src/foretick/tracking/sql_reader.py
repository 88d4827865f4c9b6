"""Adapter that reads runs from the workspace's database, since MLflow's ORM takes 2 ms for each.

tests/tracking/test_sql_reader.py checks that MLflow's client returns the same runs.
"""

import json
import math
import re
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from foretick.tracking.schema import Tag

_CONDITION = re.compile(
    r"(?:(?:attributes\.)?(?P<attribute>run_id|status)|(?P<table>tags|params)\.`(?P<key>[^`]+)`) "
    r"(?:(?P<operator>=|!=|LIKE|ILIKE) '(?P<value>[^'\\]*)'|IN \((?P<ids>'\w+'(?:, '\w+')*)\)|IS NULL)"
)
"""The part of MLflow's filter syntax that foretick uses."""
_ATTRIBUTE_COLUMNS = {"run_id": "run_uuid", "status": "status"}
# SQLite's LIKE ignores case, and MLflow's does not.
_SQL_OPERATORS = {"=": "=", "!=": "!=", "LIKE": "GLOB", "ILIKE": "LIKE"}
_LIKE_TO_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})
_IN_JSON_LIST = "IN (SELECT value FROM json_each(?))"
_RUN_QUERY = """
    SELECT run_uuid, name, experiment_id, status, start_time, artifact_uri,
        (SELECT json_group_object(key, value) FROM params WHERE run_uuid = runs.run_uuid),
        (SELECT json_group_object(key, value) FROM tags WHERE run_uuid = runs.run_uuid),
        (SELECT destination_id FROM inputs WHERE source_type = 'RUN_OUTPUT' AND source_id = runs.run_uuid
            AND destination_type = 'MODEL_OUTPUT' ORDER BY step DESC, destination_id DESC LIMIT 1)
    FROM (SELECT * FROM runs WHERE {} ORDER BY start_time DESC, run_uuid LIMIT ?) AS runs
    ORDER BY start_time DESC, run_uuid
"""
_METRIC_QUERY = "SELECT key, iif(is_nan, NULL, value) FROM latest_metrics WHERE run_uuid = ?"


class RunRow(NamedTuple):
    """The fields of a `StoredRun`, and the location of its artifacts."""

    id: str
    name: str
    experiment_id: str
    status: Any
    start_time_ms: int
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    model_id: str | None
    artifact_uri: str


def select_run(connection: sqlite3.Connection, run_id: str) -> RunRow | None:
    """Return the run, even if it is deleted."""
    return next(iter(_select_rows(connection, ["run_uuid = ?"], [run_id], None)), None)


def select_runs(
    connection: sqlite3.Connection, experiment_ids: Sequence[str], query: str, deleted: bool, max_count: int | None
) -> list[RunRow] | None:
    """Return the runs that match `query`, newest first, or None if only MLflow can parse `query`."""
    conditions = [f"experiment_id {_IN_JSON_LIST}", "lifecycle_stage = ?"]
    arguments = [json.dumps(list(map(int, experiment_ids))), "deleted" if deleted else "active"]
    # Values have no index. The first key's rows are scanned, unless the runs that must be checked are probably fewer.
    has_candidates = deleted or "status = 'RUNNING'" in query or " IS NULL" in query
    for text in query.split(" AND ") if query else []:
        if not (match := _CONDITION.fullmatch(text)):
            return None
        operator, value = match["operator"], match["value"]
        comparison = f"{_SQL_OPERATORS[operator]} ?" if operator else _IN_JSON_LIST
        value = value.translate(_LIKE_TO_GLOB) if operator == "LIKE" else value
        if match["attribute"] and (operator or match["ids"]):
            conditions.append(f"{_ATTRIBUTE_COLUMNS[match['attribute']]} {comparison}")
            arguments.append(value if operator else json.dumps(re.findall(r"\w+", match["ids"])))
        elif match["attribute"] or match["ids"]:
            return None
        elif not operator:
            conditions.append(f"NOT EXISTS (SELECT 1 FROM {match['table']} WHERE key = ? AND run_uuid = runs.run_uuid)")
            arguments.append(match["key"])
        else:
            rows = f"SELECT run_uuid FROM {match['table']} WHERE key = ? AND value {comparison}"
            conditions.append(
                f"EXISTS ({rows} AND run_uuid = runs.run_uuid)" if has_candidates else f"run_uuid IN ({rows})"
            )
            arguments += [match["key"], value]
            has_candidates = True
    return _select_rows(connection, conditions, arguments, max_count)


def _select_rows(
    connection: sqlite3.Connection, conditions: Sequence[str], arguments: Sequence[str], max_count: int | None
) -> list[RunRow]:
    rows = connection.execute(_RUN_QUERY.format(" AND ".join(conditions)), [*arguments, max_count or -1]).fetchall()
    runs = []
    for run_id, name, experiment_id, status, start_time, artifact_uri, params_json, tags_json, model_id in rows:
        params, tags = json.loads(params_json), json.loads(tags_json)
        # SQLite's JSON would round the metrics.
        metric_rows = connection.execute(_METRIC_QUERY, (run_id,))
        metrics = {key: math.nan if value is None else value for key, value in metric_rows}
        name = name or tags.get(Tag.RUN_NAME) or name
        runs.append(
            RunRow(run_id, name, str(experiment_id), status, start_time, params, metrics, tags, model_id, artifact_uri)
        )
    return runs
