import re
import sys
import zipfile
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import yaml
from mlflow.exceptions import MlflowException
from mlflow.models import Model

import foretick
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.testing import simulated_prices

TABLE = simulated_prices(autocorrelation=0.5)
VALUE_COLUMNS = ["forecast", "lower", "upper"]
USER_MODEL_SOURCE = """
from desk_shares import SHARE
from user_models import Shrunk

class Desk(Shrunk):
    def __init__(self):
        super().__init__(SHARE)
"""


def get_model_directory(client, run_id):
    model_id = client.get_run(run_id).outputs.model_outputs[0].model_id
    return Path(client.get_logged_model(model_id).artifact_location.removeprefix("file://"))


def test_trial_model_reproduces_backtest_forecast_and_interval(workspace, client):
    sweep = foretick.sweep("hybrid=arima_svr", "sweep.trials=1", "horizon=3", "engine.workers=1", data=TABLE)
    validation = sweep.forecasts[sweep.forecasts["split"] == "validation"]
    model = mlflow.pyfunc.load_model(directory := get_model_directory(client, sweep.trials["run_id"][0]))
    for origin in validation["origin"].unique()[-2:]:
        rows, served = validation[validation["origin"] == origin], model.predict(TABLE[TABLE["date"] <= origin])
        np.testing.assert_allclose(served[VALUE_COLUMNS], rows[VALUE_COLUMNS], rtol=1e-10, equal_nan=False)
        assert list(served["date"]) == list(rows["date"])
    requirements = {line.partition("==")[0] for line in (directory / "requirements.txt").read_text().split()}
    assert requirements == {"mlflow", "numpy", "pandas", "exchange-calendars", "numba"}
    members = [name for archive in directory.rglob("*.zip") for name in zipfile.ZipFile(archive).namelist()]
    assert {Path(name).suffix for name in members} == {".py", ".json", ".npy"}


def test_pyfunc_accepts_any_table_of_bars_and_rejects_bad_input_with_400(workspace, client):
    model = mlflow.pyfunc.load_model(get_model_directory(client, foretick.train("model=naive", data=TABLE).run_id))
    for bars in (TABLE.set_index("date")["close"], TABLE.to_dict("list"), TABLE.rename(columns=str.title)[::-1]):
        assert model.predict(bars)["forecast"].item() == TABLE["close"].iloc[-1]
    for bars, message in [(TABLE.drop(columns="close"), "close"), ("text", "table of bars"), (TABLE[:1], "history")]:
        with pytest.raises(MlflowException, match=message) as error:
            model.predict(bars)
        assert error.value.get_http_status_code() == 400


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2, "unknown": 1}, "format 2.*Upgrade"), ({"spec": {"_target_": "os.getcwd"}}, "not a subclass")],
)
def test_newer_format_or_non_forecaster_target_is_rejected(workspace, client, change, message):
    directory = get_model_directory(client, foretick.train("model=naive", data=TABLE).run_id)
    state = deserialize_state((file := directory / "data" / "model" / "state.zip").read_bytes())
    file.write_bytes(serialize_state(state | {"recipe": state["recipe"] | change}))
    with pytest.raises(foretick.ForetickError, match=message):
        mlflow.pyfunc.load_model(directory)


def test_saved_model_uses_bundled_user_code_after_source_files_change(workspace, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def train_user_model(share):
        (directory := workspace / f"conf{share}" / "model").mkdir(parents=True)
        (directory / "desk.yaml").write_text("_target_: desk_model.Desk\nname: desk\n")
        (directory.parent / "desk_model.py").write_text(USER_MODEL_SOURCE)
        (directory.parent / "desk_shares.py").write_text(f"SHARE = {share}")
        run = foretick.train("model=desk", data=TABLE, config_dir=directory.parent)
        for name in ("desk_model", "desk_shares"):
            (directory.parent / f"{name}.py").unlink()
        return run

    def get_champion_share():
        previous_close, last_close = TABLE["close"].iloc[-2:]
        return (foretick.forecast("m", TABLE).table["forecast"].item() - last_close) / (last_close - previous_close)

    old_run, new_run = train_user_model(0.1), train_user_model(0.5)
    foretick.promote(old_run, name="m")
    foretick.promote(new_run, name="m")
    assert get_champion_share() == pytest.approx(0.5)
    foretick.rollback("m")
    assert get_champion_share() == pytest.approx(0.1)
    replay = foretick.replay(old_run)
    assert (replay.matches, replay.changes) == (True, [])


def test_conventional_runs_uri_loads_a_train_run_and_a_winner(client, workspace, monkeypatch):
    table = simulated_prices(300)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    for result in (foretick.train(data=table), foretick.sweep("sweep.trials=3", data=table)):
        (output,) = client.get_run(result.run_id).outputs.model_outputs
        by_run, by_id = map(mlflow.pyfunc.load_model, [f"runs:/{result.run_id}/model", f"models:/{output.model_id}"])
        assert by_run.predict(table).equals(by_id.predict(table))


def test_model_files_equal_those_that_mlflow_saves(prices_csv, client, workspace):
    run = foretick.train(*prices_csv, model="naive")
    model_id = client.get_run(run.run_id).outputs.model_outputs[0].model_id
    directory, expected_directory = Path(client.download_artifacts(run.run_id, "model")), workspace / "expected"
    manifest = Model.load(directory)
    mlflow.pyfunc.save_model(
        expected_directory,
        loader_module="foretick_loader",
        data_path=str(directory / "data" / "model"),
        code_paths=[str(directory / "code" / "foretick_loader.py")],
        pip_requirements=str(directory / "requirements.txt"),
        signature=manifest.signature,
    )
    expected_manifest = Model.load(expected_directory)
    assert manifest.flavors == expected_manifest.flavors
    assert manifest.signature.to_dict() == yaml.safe_load((directory / "MLmodel").read_text())["signature"]
    assert manifest.mlflow_version == expected_manifest.mlflow_version
    assert (manifest.run_id, manifest.model_id) == (run.run_id, model_id)

    def read_files(root):
        """MLflow also pins the build tools, to the versions that happen to be installed."""
        paths = (path for path in root.rglob("*") if path.is_file() and path.name != "MLmodel")
        return {
            path.relative_to(root): yaml.safe_load(re.sub(r"(pip|setuptools|wheel)[<=]=\S+", r"\1", path.read_text()))
            if path.suffix == ".yaml"
            else path.read_bytes()
            for path in paths
        }

    assert read_files(directory) == read_files(expected_directory)
