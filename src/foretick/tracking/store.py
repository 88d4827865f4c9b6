"""MLflow's experiments, runs and artifacts, behind methods that take and return plain types.

MLflow takes two seconds to import and open. So runs and experiments in the workspace's own database are read and
written directly, and MLflow's client is created on first use: for a server, another database or a rare operation.
"""

import getpass
import json
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import BaseFileLock, Timeout

from foretick.errors import ConfigError, StoreError
from foretick.forking import forbid_fork
from foretick.signals import raise_if_interrupted, trap_keyboard_interrupt
from foretick.tracking.artifact_files import convert_uri_to_path, write_files
from foretick.tracking.client_reader import convert_run, search_client_runs
from foretick.tracking.damage import StoredValues, make_run_damage_error
from foretick.tracking.database import configure_client_connections, connect_database
from foretick.tracking.experiment_records import ClientExperiments, SqlExperiments
from foretick.tracking.run_writer import ClientRunWriter, MetricValue, get_time_ms
from foretick.tracking.schema import Artifact, Tag, WorkspacePath
from foretick.tracking.sql_reader import RunRow, select_run, select_runs
from foretick.tracking.sql_writer import SqlRunWriter
from foretick.tracking.storage_errors import describe_storage_error, list_storage_errors, suppress_storage_errors
from foretick.tracking.value_limits import (
    MAX_NAME_LENGTH,
    MAX_PARAM_LENGTH,
    MAX_TAG_LENGTH,
    sanitize_key,
    sanitize_values,
    truncate_text,
)
from foretick.tracking.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

type RunStatus = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
_LIVENESS_GUARD = "liveness"
"""The lock under which a process's lock file is acquired or deleted. Windows cannot delete a lock file that is held."""


@dataclass(frozen=True)
class StoredRun:
    """`start_time_ms` is in milliseconds since the epoch. `model_id` is that of the run's latest logged model."""

    id: str
    name: str
    experiment_id: str
    status: RunStatus
    start_time_ms: int
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    model_id: str | None

    @property
    def kind(self) -> str | None:
        """A `RunKind` value, or None for a run that foretick did not create."""
        return self.tags.get(Tag.KIND)

    @property
    def cautions(self) -> tuple[str, ...]:
        """The warnings that comparisons and promotions of this run must repeat."""
        return tuple(self.tags.get(Tag.CAUTIONS, "").splitlines())

    @property
    def scores(self) -> dict[str, float]:
        """The metrics of the validation and test spans, excluding the per-step curves."""
        return {name: value for name, value in self.metrics.items() if _is_score(name)}


class Store:
    """Create one with `open_store`. Only `foretick.tracking` may use its public attributes.

    `connection` is None unless the store is the workspace's own database, with a schema that the adapters know.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.connection = connection = None if workspace.external_uri else connect_database(workspace.active_database)
        self.writer = SqlRunWriter(connection) if connection else ClientRunWriter(self.client)
        self.experiments = SqlExperiments(connection) if connection else ClientExperiments(self.client)
        self._owner_id = uuid.uuid4().hex
        self._liveness_lock: BaseFileLock | None = None
        self._open_run_ids: set[str] = set()
        self._artifact_uris: dict[str, str] = {}
        self._code_bundle_paths: dict[bytes, Path] = {}

    @cached_property
    def client(self) -> MlflowClient:
        from mlflow import MlflowClient

        configure_client_connections(self.workspace.database)
        return MlflowClient(self.workspace.tracking_uri, self.workspace.tracking_uri)

    def get_or_create_experiment(self, name: str) -> str:
        """Return the experiment's id."""
        with self.workspace.make_lock("workspace"):
            if (experiment := self.experiments.find_by_name(name)) is None:
                location = (
                    None if self.workspace.external_uri else f"{self.workspace.artifact_root}/{uuid.uuid4().hex[:8]}"
                )
                # The tag makes MLflow's UI open on the runs table.
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return self.experiments.create_experiment(name, location, tags)
            if not experiment.is_active:
                # `mlflow gc` purges a deleted experiment's runs, but keeps the experiment if it has a registered model.
                if self.search_runs([experiment.id], deleted=True):
                    raise ConfigError(
                        f"The experiment {name} was deleted in MLflow. Restore it, purge it with `mlflow gc`, or set "
                        "tracking.experiment."
                    )
                self.client.restore_experiment(experiment.id)
        return experiment.id

    def list_experiment_names(self) -> dict[str, str]:
        """Return the name of each active experiment, by id."""
        experiments = self.experiments.list_experiments()
        return {experiment.id: experiment.name for experiment in experiments if experiment.is_active}

    def list_experiment_ids(self, name: str | None = None) -> list[str]:
        """Return the id of the experiment `name`, or those of all experiments if `name` is None."""
        ids_by_name = {value: key for key, value in self.list_experiment_names().items()}
        if name is not None and name not in ids_by_name:
            raise StoreError(f"There is no experiment named {name}. The experiments are: {', '.join(ids_by_name)}.")
        return list(ids_by_name.values()) if name is None else [ids_by_name[name]]

    def list_all_experiment_ids(self) -> list[str]:
        """Include the deleted experiments."""
        return [experiment.id for experiment in self.experiments.list_experiments()]

    def get_experiment_name(self, experiment_id: str) -> str:
        return self.experiments.get_by_id(experiment_id).name

    def get_experiment_tags(self, experiment_id: str) -> dict[str, str]:
        return self.experiments.get_tags(experiment_id)

    def set_experiment_tag(self, experiment_id: str, key: str, value: str) -> None:
        self.experiments.set_tag(experiment_id, key, truncate_text(value, MAX_TAG_LENGTH))

    def start_run(self, experiment_id: str, name: str, tags: Mapping[str, str], seconds_ago: float = 0) -> str:
        """Create a run and return its id. If this process exits before `end_run`, the run is marked KILLED."""
        self._acquire_liveness_lock()
        self._open_run_ids.add("")  # a placeholder, because the run exists before its id is returned
        tags = {**tags, Tag.OWNER_PROCESS: self._owner_id, Tag.USER: truncate_text(_get_user_name(), MAX_NAME_LENGTH)}
        run_id, artifact_uri = self.writer.create_run(
            experiment_id,
            truncate_text(name, MAX_NAME_LENGTH),
            get_time_ms() - int(1000 * seconds_ago),
            sanitize_values(tags, MAX_TAG_LENGTH),
        )
        self._artifact_uris[run_id] = artifact_uri
        self._open_run_ids = (self._open_run_ids - {""}) | {run_id}
        return run_id

    def reopen_run(self, run_id: str) -> None:
        self._acquire_liveness_lock()
        self._open_run_ids.add(run_id)
        self.log_batch(run_id, tags={Tag.OWNER_PROCESS: self._owner_id})
        self.writer.reopen_run(run_id)

    def end_run(self, run_id: str, status: RunStatus = "FINISHED") -> None:
        self.writer.end_run(run_id, status, get_time_ms())
        self._open_run_ids.discard(run_id)

    def log_batch(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float | Sequence[float]] | None = None,
        tags: Mapping[str, Any] | None = None,
        step: int = 0,
        model_id: str | None = None,
    ) -> None:
        """Log all values in one call. A scalar metric is logged at `step`, and a sequence as a curve from step 1.

        The logged model `model_id` gets the run's `StoredRun.scores` too.
        """
        timestamp = get_time_ms()
        self.writer.log_values(
            run_id,
            sanitize_values(params or {}, MAX_PARAM_LENGTH),
            [
                MetricValue(
                    sanitize_key(key), float(value), timestamp, value_step, model_id if _is_score(key) else None
                )
                for key, values in (metrics or {}).items()
                for value_step, value in (enumerate(values, 1) if isinstance(values, Sequence) else [(step, values)])
            ],
            sanitize_values(tags or {}, MAX_TAG_LENGTH),
        )

    def log_dataset(self, run_id: str, name: str, digest: str) -> None:
        """Add an entry to the run's Dataset column, which shows `name (digest)`. MLflow cannot remove an entry."""
        self.writer.log_dataset(run_id, name, digest, json.dumps({"uri": Artifact.FORECASTS}))

    def log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        self._write_artifacts(
            self._get_artifact_uri(run_id), files, lambda path: self.client.log_artifacts(run_id, path)
        )

    def log_model_files(self, model_id: str, artifact_uri: str, files: Mapping[str, bytes]) -> None:
        self._write_artifacts(artifact_uri, files, lambda path: self.client.log_model_artifacts(model_id, path))

    def _write_artifacts(self, uri: str, files: Mapping[str, bytes], upload_directory: Callable[[str], object]) -> None:
        if uri.startswith("file:") and not self.workspace.external_uri:
            write_files(convert_uri_to_path(uri), files, self._code_bundle_paths)
            return
        with tempfile.TemporaryDirectory() as directory:
            write_files(Path(directory), files, {})
            upload_directory(directory)

    def has_file(self, run_id: str, name: str) -> bool:
        """Return whether the run has a top-level artifact called `name`."""
        return name in self._list_files(run_id)

    def read_file(self, run_id: str, name: str) -> bytes:
        """Return a top-level artifact, or raise DamagedItemError if it is missing."""
        # MLflow's download takes 15 ms per file, and `compare` reads hundreds.
        if local_directory := self.find_local_directory(run_id):
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                return (local_directory / name).read_bytes()
        else:
            try:
                with tempfile.TemporaryDirectory() as directory:
                    return Path(self.client.download_artifacts(run_id, name, directory)).read_bytes()
            except list_storage_errors():
                if self.has_file(run_id, name):  # if the server is down, this raises too
                    raise
        raise make_run_damage_error(run_id, f"its {name} is missing")

    def read_files(self, run_id: str) -> dict[str, bytes]:
        """Return the run's top-level artifacts by name."""
        return {name: self.read_file(run_id, name) for name in self._list_files(run_id)}

    def _list_files(self, run_id: str) -> list[str]:
        if directory := self.find_local_directory(run_id):
            return sorted(path.name for path in directory.iterdir() if path.is_file()) if directory.is_dir() else []
        return [file.path for file in self.client.list_artifacts(run_id) if not file.is_dir]

    def find_local_directory(self, run_id: str) -> Path | None:
        """Return the run's artifact directory, or None if the store is external or the artifacts are remote."""
        if self.workspace.external_uri:
            return None
        path = convert_uri_to_path(self._get_artifact_uri(run_id))
        return path if path.is_absolute() else None

    def _get_artifact_uri(self, run_id: str) -> str:
        return self._artifact_uris.get(run_id) or self._read_run_row(run_id).artifact_uri

    def get_run(self, run_id: str) -> StoredRun:
        return _make_stored_run(self._read_run_row(run_id))

    def _read_run_row(self, run_id: str) -> RunRow:
        """For an unknown id, MLflow raises its error."""
        row = select_run(self.connection, run_id) if self.connection else None
        return row or convert_run(self.client.get_run(run_id))

    def find_run(self, run_id: str) -> StoredRun | None:
        """Return the run, even if it is deleted, or None if `mlflow gc` has purged it."""
        try:
            return self.get_run(run_id)
        except list_storage_errors() as error:
            if getattr(error, "error_code", None) != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def find_run_by_prefix(self, prefix: str) -> StoredRun:
        """Return the one run whose id starts with `prefix`, which has 6 to 32 hexadecimal digits."""
        runs = []
        if re.fullmatch("[0-9a-f]{6,32}", prefix):
            condition = f"= '{prefix}'" if len(prefix) == 32 else f"LIKE '{prefix}%'"
            experiment_ids, query = self.list_experiment_ids(), f"attributes.run_id {condition}"
            runs = self.search_runs(experiment_ids, query)
            if not runs and (deleted_runs := self.search_runs(experiment_ids, query, deleted=True)):
                raise StoreError(
                    f"The run {prefix} was deleted. Restore it in MLflow's UI, or with "
                    f"`mlflow runs restore --run-id {deleted_runs[0].id}`. `foretick runs list` lists the other runs."
                )
        if len(runs) != 1:
            problem = "Several runs have an id that starts with" if runs else "No run has the id"
            raise StoreError(f"{problem} {prefix}. `foretick runs list` lists the runs.")
        return runs[0]

    def search_runs(
        self,
        experiment_ids: Sequence[str],
        query: str = "",
        deleted: bool = False,
        max_count: int | None = None,
    ) -> list[StoredRun]:
        """Return the runs that match `query`, newest first. It is in MLflow's syntax, and is not escaped."""
        if not experiment_ids:  # every experiment was deleted
            return []
        connection = self.connection
        if not connection or (rows := select_runs(connection, experiment_ids, query, deleted, max_count)) is None:
            rows = search_client_runs(self.client, experiment_ids, query, deleted, max_count)
        self._artifact_uris |= {row.id: row.artifact_uri for row in rows}
        return list(map(_make_stored_run, rows))

    def search_runs_without_kind(self, experiment_ids: Sequence[str], *conditions: str) -> list[StoredRun]:
        """Return the runs that lack `Tag.KIND` and match `conditions`. An older tracking server finds none."""
        query = " AND ".join([f"tags.`{Tag.KIND}` IS NULL", *conditions])
        if self.connection:
            return self.search_runs(experiment_ids, query)
        from mlflow.exceptions import MlflowException

        with suppress(MlflowException):  # it rejects IS NULL
            return self.search_runs(experiment_ids, query)
        return []

    def find_tagged_runs(self, experiment_id: str, tags: Mapping[str, str]) -> list[StoredRun]:
        """Return the runs that have all `tags`, newest first. Values are not escaped, so never pass user input."""
        return self.search_runs(
            [experiment_id], " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        )

    def delete_run(self, run_id: str) -> None:
        """Delete an interrupted run."""
        self.end_run(run_id, "KILLED")
        self.mark_run_deleted(run_id)

    def mark_run_deleted(self, run_id: str) -> None:
        """The run keeps its status, artifacts and models, so MLflow can restore it until `mlflow gc` purges it."""
        self.client.delete_run(run_id)

    def close_abandoned_runs(self) -> None:
        """Mark the runs of dead processes KILLED. A live process holds its lock file while it has runs open."""
        for lock_file in self.workspace.ensure_directory(WorkspacePath.LOCKS).glob("process-*.lock"):
            with self.workspace.make_lock(_LIVENESS_GUARD), suppress(Timeout):
                with self.workspace.make_lock(lock_file.stem).acquire(blocking=False):
                    self._kill_open_runs(lock_file.stem.removeprefix("process-"))
                lock_file.unlink(missing_ok=True)

    def close(self) -> None:
        try:
            if self.connection:
                self.connection.rollback()  # an interrupt can arrive just as a transaction begins
            self._release_liveness_lock()
        finally:
            if self.connection:
                self.connection.close()

    def _release_liveness_lock(self) -> None:
        if (lock := self._liveness_lock) is None:
            return
        try:
            if self._open_run_ids:
                self._kill_open_runs(self._owner_id)
        finally:
            lock.release(force=True)
        with self.workspace.make_lock(_LIVENESS_GUARD):
            Path(lock.lock_file).unlink(missing_ok=True)

    def _acquire_liveness_lock(self) -> None:
        if self._liveness_lock is None:
            with self.workspace.make_lock(_LIVENESS_GUARD):
                self._liveness_lock = self.workspace.make_lock(f"process-{self._owner_id}")
                self._liveness_lock.acquire()

    def _kill_open_runs(self, owner_id: str) -> None:
        for run in self.search_runs(
            self.list_experiment_ids(), f"attributes.status = 'RUNNING' AND tags.`{Tag.OWNER_PROCESS}` = '{owner_id}'"
        ):
            self.end_run(run.id, "KILLED")


@contextmanager
def open_store(create: bool = True, allow_read_only: bool = False) -> Iterator[Store]:
    """Open the store of the nearest workspace, or of MLFLOW_TRACKING_URI. Storage errors are raised as StoreError.

    A caller that sets `allow_read_only` must write nothing if `store.workspace.is_read_only`.
    """
    workspace = Workspace.find_nearest()
    if not create and not workspace.has_runs:
        raise StoreError(f"There are no runs at or above {Path.cwd()}. Make one with `foretick train`.")
    if workspace.is_read_only and not allow_read_only:
        raise StoreError(
            f"This command writes to the workspace, and {workspace.unwritable_path} is read-only for this user. "
            "Make it writable, or copy the project to a writable directory."
        )
    with trap_keyboard_interrupt():
        forbid_fork()
        raise_if_interrupted()
        try:
            workspace.initialize_storage()
            store = Store(workspace)
            try:
                if not workspace.is_read_only:
                    store.close_abandoned_runs()
                raise_if_interrupted()
                yield store
            finally:
                with suppress_storage_errors():  # the next command closes any run that is left open
                    store.close()
        except list_storage_errors() as error:
            # A chained traceback would print the library's message, which can contain the server's URL.
            raise StoreError(describe_storage_error(error, workspace)) from (None if workspace.external_uri else error)


def _make_stored_run(row: RunRow) -> StoredRun:
    item = f"The run {row.id[:8]}"
    params, tags = StoredValues(row.params, item, "param"), StoredValues(row.tags, item, "tag")
    return StoredRun(
        row.id, row.name, row.experiment_id, row.status, row.start_time_ms, params, row.metrics, tags, row.model_id
    )


def _is_score(metric_name: str) -> bool:
    return metric_name.startswith(("val_", "test_")) and not metric_name.endswith("_by_step")


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:
        return "unknown"
