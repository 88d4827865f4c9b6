"""Adapter that inserts a run's rows into the workspace's database, since MLflow's ORM takes 30 ms for a trial.

tests/tracking/test_sql_writer.py checks that MLflow's client writes the same rows.
"""

import math
import sqlite3
import sys
import uuid
from collections.abc import Mapping, Sequence

from foretick.errors import StoreError
from foretick.tracking.database import begin_transaction
from foretick.tracking.run_writer import MetricValue, get_time_ms
from foretick.tracking.schema import Tag

_MODEL_PENDING, _MODEL_READY = 1, 2
_METRIC_COLUMNS = "(key, value, timestamp, step, is_nan, run_uuid) VALUES (?, ?, ?, ?, ?, ?)"


class SqlRunWriter:
    """The methods of `ClientRunWriter`, each as one transaction on a connection from `database.connect_database`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def create_run(self, experiment_id: str, name: str, start_time: int, tags: Mapping[str, str]) -> tuple[str, str]:
        run_id = uuid.uuid4().hex
        with begin_transaction(self._connection):
            artifact_uri = f"{self._read_artifact_location(experiment_id)}/{run_id}/artifacts"
            self._connection.execute(
                "INSERT INTO runs (run_uuid, name, user_id, start_time, artifact_uri, experiment_id, status, "
                "lifecycle_stage, source_type, source_name, source_version, entry_point_name) "
                "VALUES (?, ?, ?, ?, ?, ?, 'RUNNING', 'active', 'UNKNOWN', '', '', '')",
                (run_id, name, tags[Tag.USER], start_time, artifact_uri, experiment_id),
            )
            self._set_tags(run_id, {**tags, Tag.RUN_NAME: name})
        return run_id, artifact_uri

    def log_values(
        self, run_id: str, params: Mapping[str, str], metrics: Sequence[MetricValue], tags: Mapping[str, str]
    ) -> None:
        execute_many = self._connection.executemany
        rows = [(key, _make_finite(value), *times, math.isnan(value), run_id) for key, value, *times, _ in metrics]
        with begin_transaction(self._connection):
            experiment_id = self._read_experiment_id(run_id)
            # A changed value becomes NULL, which the column rejects.
            execute_many(
                "INSERT INTO params (key, value, run_uuid) VALUES (?, ?, ?) "
                "ON CONFLICT (key, run_uuid) DO UPDATE SET value = NULL WHERE value != excluded.value",
                [(*param, run_id) for param in params.items()],
            )
            execute_many(f"INSERT OR IGNORE INTO metrics {_METRIC_COLUMNS}", rows)
            execute_many(
                f"INSERT INTO latest_metrics {_METRIC_COLUMNS} ON CONFLICT (key, run_uuid) DO UPDATE SET "
                "(value, timestamp, step, is_nan) = (excluded.value, excluded.timestamp, excluded.step, "
                "excluded.is_nan) WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)",
                rows,
            )
            execute_many(
                "INSERT OR IGNORE INTO logged_model_metrics (model_id, experiment_id, metric_name, metric_value, "
                "metric_timestamp_ms, metric_step, run_id) VALUES (?, ?, ?, ?, ?, ?, ?)",
                [
                    (metric.model_id, experiment_id, key, None if is_nan else value, timestamp, step, run_id)
                    for metric, (key, value, timestamp, step, is_nan, _) in zip(metrics, rows, strict=True)
                    if metric.model_id
                ],
            )
            self._set_tags(run_id, tags)
            if name := tags.get(Tag.RUN_NAME):  # as in MLflow, this tag renames the run
                self._connection.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", (name, run_id))

    def end_run(self, run_id: str, status: str, end_time: int) -> None:
        with begin_transaction(self._connection):
            self._read_experiment_id(run_id)
            self._connection.execute(
                "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?", (status, end_time, run_id)
            )

    def reopen_run(self, run_id: str) -> None:
        self._connection.execute("UPDATE runs SET status = 'RUNNING' WHERE run_uuid = ?", (run_id,))

    def create_model(
        self, experiment_id: str, name: str, source_run_id: str, params: Mapping[str, str]
    ) -> tuple[str, str]:
        model_id, now = f"m-{uuid.uuid4().hex}", get_time_ms()
        with begin_transaction(self._connection):
            artifact_uri = f"{self._read_artifact_location(experiment_id)}/models/{model_id}/artifacts"
            self._connection.execute(
                "INSERT INTO logged_models (model_id, experiment_id, name, artifact_location, source_run_id, status, "
                "creation_timestamp_ms, last_updated_timestamp_ms, lifecycle_stage) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'active')",
                (model_id, experiment_id, name, artifact_uri, source_run_id, _MODEL_PENDING, now, now),
            )
            self._connection.executemany(
                "INSERT INTO logged_model_params (model_id, experiment_id, param_key, param_value) VALUES (?, ?, ?, ?)",
                [(model_id, experiment_id, *param) for param in params.items()],
            )
        return model_id, artifact_uri

    def finalize_model(self, model_id: str) -> None:
        self._connection.execute(
            "UPDATE logged_models SET status = ?, last_updated_timestamp_ms = ? WHERE model_id = ?",
            (_MODEL_READY, get_time_ms(), model_id),
        )

    def link_model(self, run_id: str, model_id: str, step: int = 0) -> None:
        self._connection.execute(
            "INSERT INTO inputs (input_uuid, source_type, source_id, destination_type, destination_id, step) "
            "VALUES (?, 'RUN_OUTPUT', ?, 'MODEL_OUTPUT', ?, ?)",
            (uuid.uuid4().hex, run_id, model_id, step),
        )

    def list_model_steps(self, run_id: str) -> dict[str, int]:
        query = (
            "SELECT destination_id, step FROM inputs "
            "WHERE source_type = 'RUN_OUTPUT' AND source_id = ? AND destination_type = 'MODEL_OUTPUT'"
        )
        return dict(self._connection.execute(query, (run_id,)))

    def log_dataset(self, run_id: str, name: str, digest: str, source: str) -> None:
        with begin_transaction(self._connection):
            key = self._read_experiment_id(run_id), name, digest
            self._connection.execute(
                "INSERT OR IGNORE INTO datasets (experiment_id, name, digest, dataset_uuid, dataset_source, "
                "dataset_source_type) VALUES (?, ?, ?, ?, ?, 'local')",
                (*key, uuid.uuid4().hex, source),
            )
            self._connection.execute(
                "INSERT OR IGNORE INTO inputs (input_uuid, source_type, source_id, destination_type, destination_id) "
                "SELECT ?, 'DATASET', dataset_uuid, 'RUN', ? FROM datasets "
                "WHERE experiment_id = ? AND name = ? AND digest = ?",
                (uuid.uuid4().hex, run_id, *key),
            )

    def _set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self._connection.executemany(
            "INSERT OR REPLACE INTO tags (key, value, run_uuid) VALUES (?, ?, ?)",
            [(*tag, run_id) for tag in tags.items()],
        )

    def _read_artifact_location(self, experiment_id: str) -> str:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = ? AND lifecycle_stage = 'active'"
        if not (row := self._connection.execute(query, (experiment_id,)).fetchone()):
            raise StoreError(f"The experiment with id {experiment_id} was deleted in MLflow during this command.")
        return str(row[0]).rstrip("/")

    def _read_experiment_id(self, run_id: str) -> int:
        """Raise StoreError unless the run is active."""
        query = "SELECT experiment_id FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'"
        if not (row := self._connection.execute(query, (run_id,)).fetchone()):
            raise StoreError(f"The run {run_id[:8]} was deleted in MLflow during this command.")
        return int(row[0])


def _make_finite(value: float) -> float:
    """MLflow stores NaN as 0 with a flag, and an infinity as the largest float."""
    return 0 if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
