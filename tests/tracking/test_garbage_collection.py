"""The workspace after experiments are deleted in MLflow and purged with `mlflow gc`."""

import shutil

import pytest
from mlflow.cli import _gc_tracking_resources
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

import foretick
from foretick.tracking.store import open_store


def purge_experiments(client, *names):
    """Delete the experiments, and call what `mlflow gc` calls."""
    for name in names:
        client.delete_experiment(client.get_experiment_by_name(name).experiment_id)
    store = client._tracking_client.store
    _gc_tracking_resources(store, None, None, None, None, 0, False, False, registry_store_uri=client.tracking_uri)


@pytest.fixture
def move_workspace(workspace, tmp_path_factory, monkeypatch):
    def move_to_new_directory():
        destination = shutil.copytree(workspace, tmp_path_factory.mktemp("moved") / "project")
        shutil.rmtree(workspace / "mlruns")
        monkeypatch.chdir(destination)
        return destination

    return move_to_new_directory


@pytest.mark.parametrize("is_recreated_by_mlflow", [False, True])
def test_moved_workspace_works_after_default_experiment_is_purged(
    workspace, client, prices_csv, move_workspace, is_recreated_by_mlflow
):
    run = foretick.train(*prices_csv, model="drift")
    foretick.promote(run, name="m", force=True, reason="test")
    purge_experiments(client, "Default")
    assert client.get_experiment_by_name("Default") is None
    if is_recreated_by_mlflow:  # as the next stock client does
        SqlAlchemyStore(client.tracking_uri, "./mlruns")
    destination = move_workspace()
    assert len(foretick.forecast("m").table) == 1
    new_run = foretick.train(*prices_csv, model="naive", tracking={"experiment": "Default"})
    with open_store() as store:
        assert store.read_file(run.run_id, "forecasts.csv") == run.files["forecasts.csv"]
        assert store.find_local_directory(new_run.run_id).is_relative_to(destination / "mlruns" / "artifacts")
    assert not (workspace / "mlruns").exists()


def test_champion_of_moved_workspace_survives_purge_of_every_experiment(prices_csv, move_workspace):
    foretick.promote(foretick.train(*prices_csv, model="drift"), name="m", force=True, reason="test")
    move_workspace()
    with open_store() as store:
        purge_experiments(store.client, "Default", "foretick")
        assert store.client.get_experiment_by_name("foretick").lifecycle_stage == "deleted"
    assert foretick.list_runs().table.empty
    run = foretick.train(*prices_csv, model="naive")
    with open_store() as store:
        assert [stored.id for stored in store.search_runs(store.list_experiment_ids())] == [run.run_id]
    assert len(foretick.forecast("m").table) == 1


def test_default_experiment_is_recreated_if_another_has_its_name(client):
    purge_experiments(client, "Default")
    client.create_experiment("Default")
    with open_store() as store:
        assert store.get_experiment_name("0") == "Default (0)"


def test_move_keeps_artifact_location_outside_workspace(client, move_workspace, tmp_path_factory):
    location = (tmp_path_factory.mktemp("team") / "artifacts" / "1").as_uri()
    experiment_id = client.create_experiment("external", location)
    move_workspace()
    with open_store() as store:
        assert store.client.get_experiment(experiment_id).artifact_location == location
