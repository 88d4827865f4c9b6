import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from mlflow.store.db.utils import _get_alembic_config, _get_latest_schema_revision
from mlflow.store.tracking.dbmodels.initial_models import Base as InitialBase
from sqlalchemy import NullPool, create_engine

import foretick
from foretick.errors import StoreError
from foretick.tracking.database import _needs_upgrade
from foretick.tracking.store import open_store

REVISIONS = [script.revision for script in ScriptDirectory.from_config(_get_alembic_config("")).walk_revisions()]
OLD_REVISION = REVISIONS[12]
INSERT_EXPERIMENT = "INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage) VALUES "


def execute_sql(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def get_revision(database):
    return execute_sql(database, "SELECT version_num FROM alembic_version")[0][0]


@pytest.fixture(scope="module")
def old_template(tmp_path_factory):
    database = tmp_path_factory.mktemp("old") / "mlflow.db"
    InitialBase.metadata.create_all(create_engine(f"sqlite:///{database}", poolclass=NullPool))
    command.upgrade(_get_alembic_config(f"sqlite:///{database}"), OLD_REVISION)
    execute_sql(database, f"{INSERT_EXPERIMENT} (0, 'Default', 'file:///old/artifacts/0', 'active')")
    execute_sql(database, "PRAGMA journal_mode=WAL")
    return database


@pytest.fixture
def old_database(old_template, workspace):
    for file in workspace.glob("mlruns/mlflow.db*"):
        file.unlink()
    return shutil.copyfile(old_template, workspace / "mlruns" / "mlflow.db")


def test_only_head_revision_needs_no_upgrade():
    assert [revision for revision in REVISIONS if not _needs_upgrade(revision, "")] == [_get_latest_schema_revision()]


def test_older_schema_is_upgraded_with_backup_that_includes_wal(old_database, workspace, caplog):
    statement = f"{INSERT_EXPERIMENT} (1, 'in_wal', 'file:///old/artifacts/1', 'active')"
    script = f"import os, sqlite3; c = sqlite3.connect('{old_database}'); c.executescript({statement!r}); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert old_database.with_name("mlflow.db-wal").stat().st_size
    foretick.train(model="naive")
    with open_store() as store:
        assert store.list_experiment_ids("in_wal") == ["1"]
    backup = old_database.with_name(f"mlflow.db.{OLD_REVISION}.backup")
    assert (get_revision(old_database), get_revision(backup)) == (REVISIONS[0], OLD_REVISION)
    assert execute_sql(backup, "SELECT name FROM experiments WHERE experiment_id = 1") == [("in_wal",)]
    assert execute_sql(old_database, "PRAGMA journal_mode") == [("wal",)]
    assert caplog.text.count(f"kept as {backup.name}") == 1
    subprocess.run(["git", "init", "-q"], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_sigkill_during_migration_leaves_database_unchanged(old_database):
    script = """
import os, signal
from sqlalchemy import Engine, event
from foretick.tracking.workspace import Workspace

@event.listens_for(Engine, "after_cursor_execute")
def kill_process(connection, cursor, statement, *_):
    if "CREATE TABLE" in statement:
        os.kill(os.getpid(), signal.SIGKILL)

Workspace.find_nearest().initialize_storage()
"""
    expected = old_database.read_bytes()
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert old_database.read_bytes() == expected
    with open_store():
        assert get_revision(old_database) == REVISIONS[0]
    assert not old_database.with_name("mlflow.db.upgrade").exists()


def test_database_with_another_open_connection_is_not_upgraded(old_database, monkeypatch):
    monkeypatch.setattr("foretick.tracking.database._EXCLUSIVE_LOCK_TIMEOUT_SECONDS", 0.1)
    with closing(sqlite3.connect(old_database)) as connection:
        connection.execute("SELECT * FROM runs").fetchall()
        with pytest.raises(StoreError, match="another process has it open"), open_store():
            pass
    assert get_revision(old_database) == OLD_REVISION


def test_newer_schema_is_rejected(workspace):
    database = workspace / "mlruns" / "mlflow.db"
    execute_sql(database, "UPDATE alembic_version SET version_num = 'f0f0f0f0f0f0'")
    with pytest.raises(StoreError, match="pip install --upgrade mlflow") as error, open_store():
        pass
    assert str(database) in str(error.value)


def test_external_database_is_not_migrated(old_template, workspace, monkeypatch):
    database = shutil.copyfile(old_template, workspace / "external.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    with pytest.raises(StoreError, match="mlflow db upgrade"), open_store():
        pass
    assert database.read_bytes() == old_template.read_bytes()


def test_artifact_path_update_covers_every_column_of_mlflows_schema(workspace, tmp_path_factory, monkeypatch):
    foretick.promote(foretick.train(model="naive"), name="m")
    copy = shutil.copytree(workspace, tmp_path_factory.mktemp("moved") / "project")
    monkeypatch.chdir(copy)
    with open_store() as store, closing(sqlite3.connect(store.workspace.database)) as connection:
        stale_rows = [row for row in connection.iterdump() if f"{workspace.as_uri()}/mlruns" in row]
    assert stale_rows == []
