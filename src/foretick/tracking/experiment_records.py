"""Reading and writing experiments, through MLflow's client or directly in the workspace's database.

tests/tracking/test_sql_writer.py checks that the two agree.
"""

import sqlite3
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from foretick.errors import StoreError
from foretick.tracking.database import begin_transaction
from foretick.tracking.run_writer import get_time_ms

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment


class StoredExperiment(NamedTuple):
    id: str
    name: str
    artifact_location: str
    is_active: bool


class ClientExperiments:
    """Reads include the deleted experiments."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def list_experiments(self) -> list[StoredExperiment]:
        """Newest first."""
        from mlflow.entities import ViewType

        return list(map(_convert_experiment, self._client.search_experiments(ViewType.ALL, 50_000)))

    def find_by_name(self, name: str) -> StoredExperiment | None:
        experiment = self._client.get_experiment_by_name(name)
        return _convert_experiment(experiment) if experiment else None

    def get_by_id(self, experiment_id: str) -> StoredExperiment:
        return _convert_experiment(self._client.get_experiment(experiment_id))

    def create_experiment(self, name: str, artifact_location: str | None, tags: Mapping[str, str]) -> str:
        return str(self._client.create_experiment(name, artifact_location, dict(tags)))

    def get_tags(self, experiment_id: str) -> dict[str, str]:
        return dict(self._client.get_experiment(experiment_id).tags)

    def set_tag(self, experiment_id: str, key: str, value: str) -> None:
        self._client.set_experiment_tag(experiment_id, key, value)

    def delete_tag(self, experiment_id: str, key: str) -> None:
        self._client.delete_experiment_tag(experiment_id, key)


class SqlExperiments:
    """The methods of `ClientExperiments`, on a connection from `database.connect_database`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def list_experiments(self) -> list[StoredExperiment]:
        return self._select_experiments("ORDER BY creation_time DESC, experiment_id")

    def find_by_name(self, name: str) -> StoredExperiment | None:
        return next(iter(self._select_experiments("WHERE name = ?", name)), None)

    def get_by_id(self, experiment_id: str) -> StoredExperiment:
        if not (experiments := self._select_experiments("WHERE experiment_id = ?", experiment_id)):
            raise StoreError(f"There is no experiment with id {experiment_id}.")
        return experiments[0]

    def create_experiment(self, name: str, artifact_location: str | None, tags: Mapping[str, str]) -> str:
        with begin_transaction(self._connection):
            cursor = self._connection.execute(
                "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, last_update_time) "
                "VALUES (:name, :location, 'active', :time_ms, :time_ms)",
                {"name": name, "location": artifact_location, "time_ms": get_time_ms()},
            )
            for key, value in tags.items():
                self.set_tag(str(cursor.lastrowid), key, value)
        return str(cursor.lastrowid)

    def get_tags(self, experiment_id: str) -> dict[str, str]:
        query = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
        return dict(self._connection.execute(query, (experiment_id,)))

    def set_tag(self, experiment_id: str, key: str, value: str) -> None:
        statement = "INSERT OR REPLACE INTO experiment_tags (experiment_id, key, value) VALUES (?, ?, ?)"
        self._connection.execute(statement, (experiment_id, key, value))

    def delete_tag(self, experiment_id: str, key: str) -> None:
        self._connection.execute(
            "DELETE FROM experiment_tags WHERE experiment_id = ? AND key = ?", (experiment_id, key)
        )

    def _select_experiments(self, clause: str, *arguments: str) -> list[StoredExperiment]:
        query = f"SELECT experiment_id, name, artifact_location, lifecycle_stage FROM experiments {clause}"
        rows = self._connection.execute(query, arguments)
        return [
            StoredExperiment(str(number), name, location, stage == "active") for number, name, location, stage in rows
        ]


def _convert_experiment(experiment: Experiment) -> StoredExperiment:
    is_active = experiment.lifecycle_stage == "active"
    return StoredExperiment(str(experiment.experiment_id), experiment.name, experiment.artifact_location, is_active)
