"""Changes that a user makes to the registry with stock MLflow."""

import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from mlflow.cli import gc
from user_models import write_config_directory

import foretick
from foretick.errors import DataError, StoreError
from foretick.testing import simulated_prices
from foretick.tracking.schema import Tag

pytestmark = pytest.mark.integration

TABLE = simulated_prices(460, autocorrelation=0.5)


@pytest.fixture(scope="module")
def template(empty_workspace, tmp_path_factory):
    """A sweep, and the name `m` with two versions. Each version has forecast from two origins."""
    directory = tmp_path_factory.mktemp("registry")
    shutil.copytree(empty_workspace, directory / "mlruns")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        space = "model.space.share.low=0.25", "model.space.share.high=0.5", "engine.workers=1"
        sweep = foretick.sweep("model=shrunk", *space, data=TABLE[:400], config_dir=write_config_directory(directory))
        run = foretick.train("model=naive", data=TABLE[:400])
        foretick.promote(run, name="m")
        for day in range(400, 404):
            if day == 402:
                foretick.refit("m", TABLE[:day], force=True)
            foretick.forecast("m", TABLE[:day])
        health = foretick.monitor("m", TABLE)
    return SimpleNamespace(directory=directory, sweep=sweep, run_id=run.run_id, health=health)


@pytest.fixture
def workspace(template, tmp_path, monkeypatch):
    shutil.copytree(template.directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    foretick.history("m")  # updates the artifact paths after the copy
    # MLflow resolves a models:/ source with its global tracking URI.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlruns/mlflow.db")
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)  # `mlflow gc` sets it
    return tmp_path


def register_champion(client, name, source, run_id=None):
    """What the UI's Register button and alias dialog do."""
    if name not in [model.name for model in client.search_registered_models()]:
        client.create_registered_model(name)
    version = client.create_model_version(name, source, run_id).version
    client.set_registered_model_alias(name, "champion", version)


def get_model_uri(client, run_id):
    return f"models:/{client.get_run(run_id).outputs.model_outputs[0].model_id}"


def collect_garbage(client):
    result = CliRunner().invoke(gc, ["--backend-store-uri", client.tracking_uri, "--tracking-uri", client.tracking_uri])
    assert result.exit_code == 0, result.output


def get_champion_tags(client):
    return client.get_model_version_by_alias("m", "champion").tags


def test_trial_registered_in_mlflow_forecasts_as_not_gated_and_is_rolled_back(template, client, cli):
    trial = template.sweep.trials.iloc[0]
    register_champion(client, "m", get_model_uri(client, trial["run_id"]), trial["run_id"])
    result, (previous_close, close) = foretick.forecast("m", TABLE[:410]), TABLE["close"][408:410]
    share = float(client.get_run(trial["run_id"]).data.params["share"])
    assert result.table["forecast"].item() == pytest.approx(close + share * (close - previous_close))
    assert (result.version, "Version 3 is not gated" in result.notes[0]) == (3, True)
    with pytest.raises(DataError, match="not the model's"):
        foretick.forecast("m", simulated_prices(460, seed=1))
    assert "not gated" in foretick.refit("m", TABLE[:420]).notes[0]
    assert "Version 4 is not gated" in foretick.forecast("m", TABLE[:420]).notes[0]
    assert foretick.monitor("m", TABLE).scored == 2
    assert list(foretick.history("m")["verdict"][2:]) == ["not gated"] * 2
    assert cli("rollback", "m") == (0, "m version 2 is the champion again, replacing version 4.\n")
    assert foretick.monitor("m", TABLE).scored == 4


def test_promoting_the_run_of_an_external_version_gates_it(template, client):
    trial_id = template.sweep.trials["run_id"].iloc[0]
    for name, run_id, source in [
        ("trial", trial_id, get_model_uri(client, trial_id)),
        ("train", template.run_id, f"runs:/{template.run_id}/{get_logged_model_name(client, template.run_id)}"),
        ("conventional", template.run_id, f"runs:/{template.run_id}/model"),
    ]:
        register_champion(client, name, source)
        assert f"foretick promote {run_id[:8]} --name {name}" in foretick.forecast(name, TABLE).notes[0]
        assert foretick.promote(run_id, name=name).replaced == 1
        assert not any("gated" in note for note in foretick.forecast(name, TABLE).notes)
        assert foretick.rollback(name).version == 1


def test_external_versions_forecast_after_their_runs_are_purged(template, client):
    winner_number = client.get_run(template.sweep.run_id).data.tags[Tag.TRIAL_NUMBER]
    trial_id = next(
        run_id
        for run_id in template.sweep.trials["run_id"]
        if client.get_run(run_id).data.tags[Tag.TRIAL_NUMBER] != winner_number
    )
    register_champion(client, "x-trial", get_model_uri(client, trial_id))
    register_champion(client, "x-train", f"runs:/{template.run_id}/{get_logged_model_name(client, template.run_id)}")
    expected = foretick.forecast("x-*", TABLE).table
    for run_id in (template.run_id, template.sweep.sweep_id):
        client.delete_run(run_id)
    collect_garbage(client)
    assert (len(expected), foretick.forecast("x-*", TABLE).table.equals(expected)) == (2, True)
    with pytest.raises(StoreError, match="`mlflow gc` purged its sweep"):
        foretick.promote(trial_id, name="x-trial")


def get_logged_model_name(client, run_id):
    return client.get_logged_model(get_model_uri(client, run_id).removeprefix("models:/")).name


def test_challenger_is_compared_with_an_external_version(template, client):
    register_champion(client, "other", get_model_uri(client, template.sweep.run_id), template.sweep.sweep_id)
    with pytest.raises(foretick.GateError, match="the champion's is"):
        foretick.promote(template.run_id, name="other")


@pytest.mark.parametrize("is_logged_model", [True, False])
def test_foreign_model_does_not_lock_its_name(template, workspace, client, cli, is_logged_model):
    source = f"models:/{client.create_logged_model('0').model_id}" if is_logged_model else str(workspace / "other")
    register_champion(client, "m", source)
    with pytest.raises(StoreError, match=r"Version 3, the champion of m, is not a foretick model.*foretick rollback"):
        foretick.forecast("m", TABLE)
    assert "not a foretick model" in cli("history", "m")[1]
    with pytest.raises(foretick.GateError, match="cannot be compared with version 3"):
        foretick.promote(template.sweep, name="m")
    assert foretick.promote(template.sweep, name="m", force=True, reason="foreign").replaced == 3
    assert [foretick.rollback("m").version for _ in range(2)] == [3, 2]
    assert foretick.forecast("m", TABLE).version == 2


def test_ledger_and_monitor_run_follow_a_rename(template, client):
    client.delete_model_version("m", "1")
    client.rename_registered_model("m", name := "Ann's (new)")
    assert foretick.monitor(name, TABLE).table.equals(template.health.table)
    foretick.forecast(name, TABLE[:404])
    health = foretick.monitor(name, TABLE)
    assert (health.scored, health.run_id) == (5, template.health.run_id)
    assert client.get_run(health.run_id).info.run_name == f"monitor {name}"
    assert list(foretick.history(name)["action"]) == ["promote", "refit"]
    foretick.promote(template.run_id, name="m")
    assert foretick.monitor("m", TABLE).table.empty


def test_copy_inherits_the_ledger_and_then_diverges(client):
    client.set_registered_model_alias("copy", "champion", client.copy_model_version("models:/m/2", "copy").version)
    assert foretick.monitor("copy", TABLE).scored == 4
    foretick.refit("copy", TABLE[:404], force=True)
    foretick.forecast("copy", TABLE[:404])
    assert [foretick.monitor(name, TABLE).scored for name in ("m", "copy")] == [4, 5]
    client.delete_registered_model("m")
    assert foretick.monitor("copy", TABLE).scored == 5


def test_copy_of_an_external_version_outlives_its_source_and_experiment(template, client):
    register_champion(client, "source", get_model_uri(client, template.run_id))
    client.set_registered_model_alias("copy", "champion", client.copy_model_version("models:/source/1", "copy").version)
    client.delete_registered_model("source")
    client.delete_experiment(client.get_run(template.run_id).info.experiment_id)
    collect_garbage(client)
    assert foretick.forecast("copy", TABLE).table["forecast"].item() == pytest.approx(TABLE["close"].iloc[-1])


def test_rollback_restores_a_deleted_alias_or_the_version_before_a_deleted_one(client, cli):
    client.delete_registered_model_alias("m", "champion")
    with pytest.raises(StoreError, match="Restore version 2 with `foretick rollback`"):
        foretick.forecast("m", TABLE)
    assert "There is no champion" in cli("history", "m")[1]
    assert cli("rollback", "m") == (0, "m version 2 is the champion again.\n")
    client.delete_model_version("m", "2")
    assert foretick.rollback("m").version == 1
    assert foretick.monitor("m", TABLE).scored == 4


@pytest.mark.parametrize("deleted_item", ["runs", "model", "experiment"])
def test_champion_works_after_deletion_and_garbage_collection(template, workspace, client, deleted_item):
    expected = foretick.forecast("m", TABLE[:404]).table
    if deleted_item == "runs":
        for run_id in (template.run_id, template.health.run_id, get_champion_tags(client)["foretick.fit_run"]):
            client.delete_run(run_id)
    elif deleted_item == "model":
        client.delete_logged_model(get_champion_tags(client)["foretick.model_id"])
    else:
        client.delete_experiment(client.get_run(template.run_id).info.experiment_id)
    collect_garbage(client)
    assert foretick.forecast("m", TABLE[:404]).table.equals(expected)
    assert foretick.monitor("m", TABLE).scored == 5
    challenger = foretick.train(
        "model=shrunk",
        "model.share=0.5",
        "tracking.experiment=new",
        data=TABLE,
        config_dir=write_config_directory(workspace),
    )
    assert foretick.promote(challenger, name="m").replaced == 2
    assert foretick.rollback("m").version == 2
    assert foretick.refit("m", TABLE).version == 4
    assert foretick.forecast("m", TABLE).version == 4
