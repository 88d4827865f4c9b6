import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from filelock import FileLock

import foretick
from foretick.errors import ConfigError, StoreError
from foretick.tracking.saved_models import load_predictor
from foretick.tracking.store import open_store
from foretick.tracking.workspace import Workspace


def read_directory_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_subdirectory_uses_parent_workspace(workspace, monkeypatch):
    (workspace / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(workspace / "a" / "b")
    assert Workspace.find_nearest().root == workspace / "mlruns"


def test_mlruns_of_another_tool_is_neither_used_nor_modified(tmp_path, monkeypatch):
    (tmp_path / "mlruns").mkdir()
    (tmp_path / "project").mkdir()
    sqlite3.connect(tmp_path / "mlruns" / "mlflow.db").execute("CREATE TABLE other_tool (x)").connection.close()
    original_files = read_directory_tree(tmp_path)
    monkeypatch.chdir(tmp_path / "project")
    assert Workspace.find_nearest().root == tmp_path / "project" / "mlruns"
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match="not made by foretick"):
        foretick.train(model="naive")
    assert read_directory_tree(tmp_path) == original_files


@pytest.mark.parametrize("name", ["copy", "新 directory #1 (50%20)?"])
def test_copied_workspace_works_and_does_not_write_to_original(workspace, tmp_path_factory, monkeypatch, name):
    first_run = foretick.train(model="drift")
    copy = tmp_path_factory.mktemp("destination") / name
    shutil.copytree(workspace, copy)
    original_files = read_directory_tree(workspace / "mlruns" / "artifacts")
    monkeypatch.chdir(copy)
    second_run = foretick.train(model="naive")
    assert read_directory_tree(workspace / "mlruns" / "artifacts") == original_files
    assert [path.name for path in copy.parent.iterdir()] == [name]
    shutil.rmtree(workspace / "mlruns" / "artifacts")
    with open_store() as store:
        assert load_predictor(store, store.find_run_by_prefix(first_run.run_id).model_id).run_spec.model_name == "drift"
        assert store.read_file(second_run.run_id, "forecasts.csv") == second_run.files["forecasts.csv"]


def test_newer_workspace_format_is_rejected(workspace):
    (workspace / "mlruns" / "foretick.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(StoreError, match="format 99"):
        Workspace.find_nearest()


def test_exception_marks_open_runs_killed(client):
    with pytest.raises(KeyboardInterrupt), open_store() as store:
        run_id = store.start_run(store.get_or_create_experiment("x"), "interrupted", {})
        raise KeyboardInterrupt
    assert client.get_run(run_id).info.status == "KILLED"


def test_deleted_experiment_raises_config_error(client):
    client.create_run(experiment_id := client.create_experiment("deleted"))
    client.delete_experiment(experiment_id)
    with pytest.raises(ConfigError, match="was deleted"):
        foretick.train(model="naive", tracking={"experiment": "deleted"})


def test_creating_workspace_above_existing_one_logs_warning(workspace, caplog):
    (project := workspace / "project").mkdir()
    shutil.copytree(workspace / "mlruns", project / "notebooks" / "mlruns")
    Workspace(project / "mlruns").initialize_storage()
    assert f"does not include the runs in {project / 'notebooks' / 'mlruns'}" in caplog.text


def test_has_file_and_get_experiment_name(workspace):
    with open_store() as store:
        experiment_id = store.get_or_create_experiment("study")
        run_id = store.start_run(experiment_id, "run", {})
        store.log_files(run_id, {"present.txt": b""})
        assert (store.has_file(run_id, "present.txt"), store.has_file(run_id, "absent.txt")) == (True, False)
        assert store.get_experiment_name(experiment_id) == "study"


def test_lock_files_are_deleted_only_after_release(workspace, client, monkeypatch):
    original_unlink = Path.unlink

    def unlink_unless_locked(path, missing_ok=False):
        if path.suffix == ".lock":  # Windows raises PermissionError where this raises Timeout
            FileLock(path).acquire(blocking=False).lock.release()
        original_unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_unless_locked)
    abandoned_run_id = client.create_run("0", tags={"foretick.process": "dead"}).info.run_id
    (workspace / "mlruns" / "locks" / "process-dead.lock").touch()
    with open_store() as store:
        live_run_id = store.start_run("0", "live", {})
        with open_store():
            statuses = [client.get_run(run_id).info.status for run_id in (abandoned_run_id, live_run_id)]
    assert statuses == ["KILLED", "RUNNING"]
    assert list(workspace.glob("mlruns/locks/process-*")) == []
