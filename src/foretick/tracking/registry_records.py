"""Reading and writing the model registry, through MLflow's client or directly in the workspace's database.

tests/tracking/test_registry_records.py checks that the two agree.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from foretick.errors import StoreError
from foretick.tracking.database import begin_transaction
from foretick.tracking.run_writer import get_time_ms
from foretick.tracking.schema import CHAMPION_ALIAS
from foretick.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

# MLflow has a workspace of its own for each tenant of a server. A local database has only this one.
_NAME_CONDITION = "workspace = 'default' AND name = ?"
_VERSION_CONDITION = f"{_NAME_CONDITION} AND version = ifnull(?, version)"
_ACTIVE_CONDITION = f"{_VERSION_CONDITION} AND current_stage != 'Deleted_Internal'"
_PROMPT_TAG = "mlflow.prompt.is_prompt"
"""MLflow stores a prompt as a registered model with this tag, and omits it from the models."""


class ModelRecord(NamedTuple):
    """A registered model."""

    name: str
    champion_number: int | None
    tags: dict[str, str]


class VersionRecord(NamedTuple):
    name: str
    number: int
    run_id: str | None
    source: str | None
    tags: dict[str, str]


class LoggedModelRecord(NamedTuple):
    experiment_id: str
    source_run_id: str | None
    artifact_location: str


class ClientRegistry:
    """No read returns a deleted item."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def list_models(self) -> list[ModelRecord]:
        """In order of name."""
        search = partial(self._client.search_registered_models, max_results=1000)
        return list(map(_convert_model, _iterate_pages(search)))

    def find_model(self, name: str) -> ModelRecord | None:
        with _suppress_missing_item():
            return _convert_model(self._client.get_registered_model(name))
        return None

    def list_versions(self, name: str) -> list[VersionRecord]:
        """Oldest first."""
        # MLflow's search syntax cannot quote every name.
        query = None if set(name) & set("'\"`\\") else f"name = '{name}'"
        versions = map(_convert_version, _iterate_pages(partial(self._client.search_model_versions, query)))
        return sorted((version for version in versions if version.name == name), key=lambda version: version.number)

    def list_all_versions(self) -> list[VersionRecord]:
        """Those of every model, in any order."""
        return list(map(_convert_version, _iterate_pages(self._client.search_model_versions)))

    def get_version(self, name: str, number: int) -> VersionRecord:
        return _convert_version(self._client.get_model_version(name, str(number)))

    def find_logged_model(self, model_id: str) -> LoggedModelRecord | None:
        with _suppress_missing_item():
            model = self._client.get_logged_model(model_id)
            return LoggedModelRecord(str(model.experiment_id), model.source_run_id, model.artifact_location)
        return None

    def create_model(self, name: str) -> None:
        self._client.create_registered_model(name)

    def create_version(self, name: str, source: str, run_id: str, tags: Mapping[str, str], model_id: str) -> int:
        """Return its number. `source` is the artifact location of the logged model `model_id`."""
        return int(self._client.create_model_version(name, source, run_id, dict(tags), model_id=model_id).version)

    def set_model_tag(self, name: str, key: str, value: str) -> None:
        self._client.set_registered_model_tag(name, key, value)

    def set_version_tag(self, name: str, number: int, key: str, value: str) -> None:
        self._client.set_model_version_tag(name, str(number), key, value)

    def delete_version_tag(self, name: str, number: int, key: str) -> None:
        self._client.delete_model_version_tag(name, str(number), key)

    def set_champion_alias(self, name: str, number: int) -> None:
        self._client.set_registered_model_alias(name, CHAMPION_ALIAS, str(number))


class SqlRegistry:
    """The methods of `ClientRegistry`, on a connection from `database.connect_database`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def list_models(self) -> list[ModelRecord]:
        return self._select_models(None)

    def find_model(self, name: str) -> ModelRecord | None:
        return next(iter(self._select_models(name)), None)

    def list_versions(self, name: str) -> list[VersionRecord]:
        return self._select_versions(name, None)

    def list_all_versions(self) -> list[VersionRecord]:
        return [version for model in self.list_models() for version in self.list_versions(model.name)]

    def get_version(self, name: str, number: int) -> VersionRecord:
        if not (versions := self._select_versions(name, number)):
            raise StoreError(f"Version {number} of {name} was deleted in MLflow during this command.")
        return versions[0]

    def find_logged_model(self, model_id: str) -> LoggedModelRecord | None:
        row = self._connection.execute(
            "SELECT CAST(experiment_id AS TEXT), source_run_id, artifact_location FROM logged_models "
            "WHERE model_id = ? AND lifecycle_stage != 'deleted'",
            (model_id,),
        ).fetchone()
        return LoggedModelRecord(*row) if row else None

    def create_model(self, name: str) -> None:
        self._connection.execute(
            "INSERT INTO registered_models (name, creation_time, last_updated_time) VALUES (:name, :time_ms, :time_ms)",
            {"name": name, "time_ms": get_time_ms()},
        )

    def create_version(self, name: str, source: str, run_id: str, tags: Mapping[str, str], model_id: str) -> int:
        """As in MLflow's SQL stores, `model_id` is not stored, and the number of a deleted version is not reused."""
        execute, now = self._connection.execute, get_time_ms()
        with begin_transaction(self._connection):
            execute(f"UPDATE registered_models SET last_updated_time = ? WHERE {_NAME_CONDITION}", (now, name))
            query = f"SELECT ifnull(max(version), 0) + 1 FROM model_versions WHERE {_NAME_CONDITION}"
            number = int(execute(query, (name,)).fetchone()[0])
            execute(
                "INSERT INTO model_versions (name, version, creation_time, last_updated_time, source, "
                "storage_location, run_id, current_stage, status) VALUES (?, ?, ?, ?, ?, ?, ?, 'None', 'READY')",
                (name, number, now, now, source, source, run_id),
            )
            for key, value in tags.items():
                self.set_version_tag(name, number, key, value)
        return number

    def set_model_tag(self, name: str, key: str, value: str) -> None:
        statement = "INSERT OR REPLACE INTO registered_model_tags (name, key, value) VALUES (?, ?, ?)"
        self._connection.execute(statement, (name, key, value))

    def set_version_tag(self, name: str, number: int, key: str, value: str) -> None:
        statement = "INSERT OR REPLACE INTO model_version_tags (name, version, key, value) VALUES (?, ?, ?, ?)"
        self._connection.execute(statement, (name, number, key, value))

    def delete_version_tag(self, name: str, number: int, key: str) -> None:
        statement = f"DELETE FROM model_version_tags WHERE {_VERSION_CONDITION} AND key = ?"
        self._connection.execute(statement, (name, number, key))

    def set_champion_alias(self, name: str, number: int) -> None:
        with begin_transaction(self._connection):
            self.get_version(name, number)
            statement = "INSERT OR REPLACE INTO registered_model_aliases (name, alias, version) VALUES (?, ?, ?)"
            self._connection.execute(statement, (name, CHAMPION_ALIAS, number))

    def _select_models(self, name: str | None) -> list[ModelRecord]:
        """One statement reads the alias and the tags, so that they agree while another process changes them."""
        condition = "workspace = 'default'" + ("" if name is None else " AND name = :name")
        rows = self._connection.execute(
            f"""SELECT name, version, ifnull(tags, '{{}}') FROM (SELECT name FROM registered_models WHERE {condition})
            LEFT JOIN (SELECT name, version FROM registered_model_aliases WHERE {condition} AND alias = :alias)
                USING (name)
            LEFT JOIN (SELECT name, json_group_object(key, value) AS tags FROM registered_model_tags
                WHERE {condition} GROUP BY name) USING (name)
            ORDER BY name""",
            {"name": name, "alias": CHAMPION_ALIAS},
        )
        models = (ModelRecord(model_name, number, json.loads(tags)) for model_name, number, tags in rows)
        return [model for model in models if _PROMPT_TAG not in model.tags]

    def _select_versions(self, name: str, number: int | None) -> list[VersionRecord]:
        rows = self._connection.execute(
            f"""SELECT version, run_id, source, ifnull(tags, '{{}}')
            FROM (SELECT * FROM model_versions WHERE {_ACTIVE_CONDITION})
            LEFT JOIN (SELECT version, json_group_object(key, value) AS tags FROM model_version_tags
                WHERE {_VERSION_CONDITION} GROUP BY version) USING (version)
            ORDER BY version""",
            (name, number, name, number),
        )
        return [
            VersionRecord(name, version, run_id, source, json.loads(tags)) for version, run_id, source, tags in rows
        ]


def get_registry_records(store: Store) -> ClientRegistry | SqlRegistry:
    return SqlRegistry(store.connection) if store.connection else ClientRegistry(store.client)


@contextmanager
def _suppress_missing_item() -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def _iterate_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def _convert_model(model: RegisteredModel) -> ModelRecord:
    number = model.aliases.get(CHAMPION_ALIAS)
    return ModelRecord(model.name, int(number) if number else None, dict(model.tags))


def _convert_version(version: ModelVersion) -> VersionRecord:
    return VersionRecord(version.name, int(version.version), version.run_id, version.source, dict(version.tags))
