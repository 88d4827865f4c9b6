"""Adapter for MLflow's private SQL schema: creation, schema upgrades and artifact path updates.

tests/tracking/test_database.py checks it against the installed MLflow.
The caller holds the workspace lock for every function that takes the path of the workspace's database.
"""

import functools
import gzip
import logging
import re
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import distribution, version
from pathlib import Path

from platformdirs import user_cache_path

from foretick.atomic_write import write_atomically
from foretick.credentials import mask_url
from foretick.errors import StoreError
from foretick.tracking.schema import WorkspacePath
from foretick.tracking.urls import describe_error

TESTED_REVISIONS = frozenset({"a8f7c2d654e9"})
"""The schema revisions whose tables foretick reads and writes directly. Add one when the contract tests pass on it."""
_EXCLUSIVE_LOCK_TIMEOUT_SECONDS = 5
_SYNCHRONOUS = "NORMAL"
"""With a write-ahead log this loses no data in a crash, and at most the last writes in a power failure."""
_REVISION_QUERY = "SELECT version_num FROM alembic_version"
_ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_STALE_SOURCE_CONDITION = (
    f"source LIKE 'file:%/{WorkspacePath.ROOT}/{WorkspacePath.ARTIFACTS}/%' AND source != storage_location"
)
_WORKSPACE_LOCATION = re.compile(rf"(?P<root>file:.*/{WorkspacePath.ROOT}/{WorkspacePath.ARTIFACTS})/[0-9a-f]+")
"""The artifact location of an experiment that foretick or `foretick ui` created in a workspace."""


def prepare_database(database: Path, artifact_root: str) -> None:
    """Create or upgrade the workspace's database, and point its artifact paths at `artifact_root`."""
    if not database.exists():
        for stale_wal_file in database.parent.glob(f"{database.name}-*"):
            stale_wal_file.unlink()
        write_atomically(database, _load_empty_database())
    if _needs_upgrade(revision := _read_revision(database), str(database)):
        _upgrade_database(database, revision)
    _rebase_artifact_paths(database, artifact_root)


def connect_database(database: Path) -> sqlite3.Connection | None:
    """Return a connection in autocommit mode, or None if the schema's revision is not in `TESTED_REVISIONS`."""
    if _read_revision(database) not in TESTED_REVISIONS:
        return None
    connection = sqlite3.connect(database, timeout=30, isolation_level=None, check_same_thread=False)
    # A trial changes about 60 pages, so by default a checkpoint and its fsync would follow every 16 trials.
    connection.executescript(
        f"PRAGMA synchronous={_SYNCHRONOUS}; PRAGMA foreign_keys=ON; PRAGMA wal_autocheckpoint=10000; "
        "PRAGMA cache_size=-32000"
    )
    return connection


@contextmanager
def begin_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """It takes the write lock first. A transaction that has read would fail at once if another process wrote first."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def configure_client_connections(database: Path) -> None:
    """Call it before MLflow's client opens `database`."""
    _set_synchronous_pragma(database, _SYNCHRONOUS)


def refresh_database_copy(database: Path, artifact_root: str) -> None:
    """Copy a read-only workspace's database to `get_database_copy_path`, and prepare the copy instead. Needs no lock.

    SQLite cannot open a WAL database without creating files beside it, and the workspace may have moved since its
    last write.
    """
    with tempfile.TemporaryDirectory(prefix="foretick-") as directory:
        copy = Path(directory, database.name)
        if database.with_name(f"{database.name}-shm").exists():  # another process may be writing
            _back_up_database(database, copy)
        else:
            for file in (database, *database.parent.glob(f"{database.name}-wal")):
                shutil.copyfile(file, copy.with_name(file.name))
        if _needs_upgrade(_read_revision(copy), str(database)):
            _migrate_schema(copy, database)
        _rebase_artifact_paths(copy, artifact_root)
        _back_up_database(copy, get_database_copy_path(database))


def get_database_copy_path(database: Path) -> Path:
    """The path is constant within a process, because MLflow keeps connections open for each URI that it has seen."""
    return Path(_get_copy_directory(database).name, database.name)


@functools.cache
def _get_copy_directory(database: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="foretick-", ignore_cleanup_errors=True)


def _back_up_database(source: Path, destination: Path) -> None:
    with closing(sqlite3.connect(source, timeout=30)) as reader, closing(sqlite3.connect(destination)) as writer:
        reader.backup(writer)


def _read_revision(database: Path) -> str:
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        if not (row := connection.execute(_REVISION_QUERY).fetchone()):
            raise sqlite3.DatabaseError("malformed table alembic_version")
    return str(row[0])


def check_external_database(url: str) -> None:
    """Reject a user's database that has another schema revision, because MLflow would migrate it on opening."""
    from sqlalchemy import NullPool, create_engine, inspect, make_url

    location = mask_url(url)
    if url.startswith("sqlite") and not Path(make_url(url).database or "").is_file():
        return
    try:
        engine = create_engine(url, poolclass=NullPool)
        with engine.connect() as connection:
            has_schema = inspect(connection).has_table("alembic_version")
            revision = connection.exec_driver_sql(_REVISION_QUERY).scalar() if has_schema else None
    except Exception as error:
        raise StoreError(f"MLFLOW_TRACKING_URI={location} cannot be opened: {describe_error(error, url)}") from None
    if revision and _needs_upgrade(revision, location):
        raise StoreError(
            f"The database at {location} has schema revision {revision}, which is older than that of MLflow "
            f"{version('mlflow')}. foretick does not migrate it. Back it up and run "
            '`mlflow db upgrade "$MLFLOW_TRACKING_URI"`, or install the MLflow version that created it.'
        )


def _needs_upgrade(revision: str, location: str) -> bool:
    """Return whether `revision` precedes the installed MLflow's head revision. Raise StoreError if it is unknown."""
    # Alembic imports every migration to find the head. A text search is faster: only the head has no successor that
    # names it, so it occurs in exactly one file.
    migrations = Path(str(distribution("mlflow").locate_file("mlflow/store/db_migrations/versions"))).glob("*.py")
    if sum(revision.encode() in file.read_bytes() for file in migrations) == 1:
        return False

    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    scripts = ScriptDirectory.from_config(_get_alembic_config(""))  # type: ignore[no-untyped-call]
    if revision not in {script.revision for script in scripts.walk_revisions()}:
        raise StoreError(
            f"The database at {location} has schema revision {revision}, which is newer than the installed MLflow "
            f"{version('mlflow')} supports. Run `pip install --upgrade mlflow`."
        )
    return revision != scripts.get_current_head()


def _upgrade_database(database: Path, revision: str) -> None:
    """Migrate a copy, because MLflow's migrations are not transactional, and write it back in one transaction.

    SQLite's backup API includes the write-ahead log, which copying or renaming the file would not.
    """
    backup = database.with_name(f"{database.name}.{revision}.backup")
    temporary_directory = database.with_name(f"{database.name}.upgrade")
    copy = temporary_directory / database.name
    with closing(sqlite3.connect(database, timeout=_EXCLUSIVE_LOCK_TIMEOUT_SECONDS)) as connection:
        try:
            # The lock lasts until the connection closes, so no write can fall between the copy and the write-back.
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise StoreError(
                f"{database} needs a schema upgrade for MLflow {version('mlflow')}, but another process has it "
                "open. Stop that process (such as `foretick ui` or a notebook), and run the command again."
            ) from None
        shutil.rmtree(temporary_directory, ignore_errors=True)  # left by a killed upgrade
        temporary_directory.mkdir()
        try:
            with closing(sqlite3.connect(copy)) as destination:
                connection.backup(destination)
            copy.replace(backup)
            shutil.copyfile(backup, copy)
            _migrate_schema(copy, database)
            with closing(sqlite3.connect(copy)) as source:
                source.backup(connection)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    logging.getLogger("foretick").warning(
        "Note: upgraded the schema of %s for MLflow %s. The previous database is kept as %s.",
        database,
        version("mlflow"),
        backup.name,
    )


def _migrate_schema(copy: Path, database: Path) -> None:
    """Run MLflow's migrations on `copy`. Errors name the original, `database`."""
    from mlflow.store.db.utils import _upgrade_db
    from sqlalchemy import NullPool, create_engine

    try:
        _upgrade_db(create_engine(build_sqlite_uri(copy), poolclass=NullPool))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise StoreError(
            f"The schema upgrade of {database} for MLflow {version('mlflow')} failed, and the database "
            f"is unchanged: {describe_error(error, '')}"
        ) from error


def _load_empty_database() -> bytes:
    """Return the content of a new database. MLflow's migrations take over a second, so the user's cache keeps it."""
    path = user_cache_path("foretick") / f"mlflow-{version('mlflow')}.db.gz"
    with suppress(OSError, EOFError, zlib.error):  # gzip's checksum rejects a damaged file
        if content := gzip.decompress(path.read_bytes()):
            return content
    content = _build_empty_database()
    with suppress(OSError):
        write_atomically(path, gzip.compress(content, compresslevel=1))
    return content


def _build_empty_database() -> bytes:
    """It has no default experiment, which `_rebase_artifact_paths` adds."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with tempfile.TemporaryDirectory() as directory:
        database = Path(directory, WorkspacePath.DATABASE)
        _set_synchronous_pragma(database, "OFF")
        SqlAlchemyStore(build_sqlite_uri(database), directory).engine.dispose()  # type: ignore[no-untyped-call]
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript("DELETE FROM experiments; PRAGMA journal_mode=WAL")
        return database.read_bytes()


def _rebase_artifact_paths(database: Path, artifact_root: str) -> None:
    """Update MLflow's absolute paths after the workspace has moved.

    Any experiment can be purged by `mlflow gc`, so the old root is read from all of them.
    """
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        locations = dict(connection.execute("SELECT experiment_id, ifnull(artifact_location, '') FROM experiments"))
        roots = {match["root"] for location in locations.values() if (match := _WORKSPACE_LOCATION.fullmatch(location))}
        for old_root in roots - {artifact_root}:
            for table, column in _ARTIFACT_COLUMNS.items():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{old_root}/", "new": f"{artifact_root}/"},
                )
        # `mlflow gc` keeps a deleted model's files only if a version's source names them. Release 0.1.0 left it stale.
        if connection.execute(f"SELECT 1 FROM model_versions WHERE {_STALE_SOURCE_CONDITION}").fetchone():
            connection.execute(f"UPDATE model_versions SET source = storage_location WHERE {_STALE_SOURCE_CONDITION}")
        if locations.get(0) != (default_location := f"{artifact_root}/0"):
            _reset_default_experiment(connection, default_location)


def _reset_default_experiment(connection: sqlite3.Connection, location: str) -> None:
    """Ensure that experiment 0 exists and stores new artifacts at `location`.

    After `mlflow gc` has purged it, any MLflow client would recreate it relative to that client's working directory.
    """
    for name in ("Default", "Default (0)"):  # another experiment may have taken the first name
        connection.execute(
            "INSERT OR IGNORE INTO experiments (experiment_id, name, lifecycle_stage, creation_time, last_update_time) "
            "VALUES (0, :name, 'active', :time_ms, :time_ms)",
            {"name": name, "time_ms": int(1000 * time.time())},
        )
    connection.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = 0", (location,))


@functools.cache
def _set_synchronous_pragma(database: Path, level: str) -> None:
    """Set `PRAGMA synchronous` on every SQLAlchemy connection to `database`. MLflow has no setting for it."""
    from sqlalchemy import Engine, event

    def configure_connection(connection: object, connection_record: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            (_, _, file), *_ = connection.execute("PRAGMA database_list").fetchall()
            if Path(file) == database.resolve():
                connection.execute(f"PRAGMA synchronous={level}")

    event.listen(Engine, "connect", configure_connection)


def build_sqlite_uri(path: Path) -> str:
    """SQLAlchemy decodes percent signs, and parses a question mark as the start of a query."""
    return f"sqlite:///{path.as_posix().replace('%', '%25').replace('?', '%3F')}"
