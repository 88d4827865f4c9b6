"""`models list` and `models export`."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest

import foretick
from foretick.errors import ConfigError, StoreError


@pytest.fixture
def run(prices_csv):
    result = foretick.train(*prices_csv, model="arima")
    foretick.promote(result, name="desk")
    return result


def register_champion(client, name, source):
    client.create_registered_model(name)
    client.set_registered_model_alias(name, "champion", client.create_model_version(name, source).version)


def get_model_location(client, run):
    return client.get_logged_model(client.get_run(run.run_id).outputs.model_outputs[0].model_id).artifact_location


def test_list_has_gated_external_and_foreign_champions(run, client, cli, tmp_path):
    register_champion(client, "by hand (UI)", get_model_location(client, run))
    register_champion(client, "churn", str(tmp_path / "other"))
    client.create_registered_model("empty")
    result = foretick.list_models()
    table = result.table.set_index("name")
    assert table["gate"].to_dict() == {"by hand (UI)": "not_gated", "churn": "foreign", "desk": "passed"}
    for name in ("desk", "by hand (UI)"):
        assert table.loc[name, ["model", "symbol", "horizon", "run_id"]].tolist() == ["arima", "prices", 1, run.run_id]
    assert result.notes == ["Registered with no champion: empty."]
    assert "not a foretick model" in cli("models", "list")[1]
    (record,) = json.loads(cli("models", "list", "d*", "--format", "json")[1])
    assert (record["name"], record["version"], record["verdict"]) == ("desk", 1, run.verdict)
    assert cli("models", "list", "none")[1].startswith("No champion matches")
    with pytest.raises(StoreError, match="not a foretick model"):
        foretick.export_model("churn", "exported")
    assert foretick.export_model("by hand (UI)", "exported").model == "arima"


def test_export_is_independent_of_the_workspace(run, workspace, cli, tmp_path_factory, monkeypatch):
    expected, bars = foretick.forecast("desk").table, pd.read_csv("prices.csv")
    for directory in workspace.glob("mlruns/artifacts/*/models/*/artifacts/code"):  # as loading it there does
        (directory / "__pycache__").mkdir()
        (directory / "__pycache__" / "foretick_loader.pyc").write_text(str(directory))
    assert cli("models", "export", "desk", "out/model")[0] == 0
    for file in filter(Path.is_file, Path("out").rglob("*")):
        assert file.stat().st_nlink == 1
        assert not file.is_symlink()
        assert str(workspace).encode() not in file.read_bytes()
    moved = shutil.move("out/model", tmp_path_factory.mktemp("deployment"))
    monkeypatch.chdir(Path(moved).parent)
    shutil.rmtree(workspace)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # MLflow prepends the model's code directory
    assert mlflow.pyfunc.load_model(moved).predict(bars)["forecast"].tolist() == expected["forecast"].tolist()


def test_export_overwrites_nothing_and_leaves_nothing_after_an_error(run, workspace, monkeypatch):
    Path("used").mkdir()
    Path("used/MLmodel").write_text("mine")
    for directory in ("used", "prices.csv"):
        with pytest.raises(ConfigError, match=f"directory={directory} exists"):
            foretick.export_model("desk", directory)
    assert [path.read_text() for path in Path("used").iterdir()] == ["mine"]
    original_open = Path.open

    def open_unless_state(path, mode="r", *arguments, **options):
        if (path.name, mode) == ("state.zip", "xb"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_open(path, mode, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space left"):
        patch.setattr(Path, "open", open_unless_state)
        foretick.export_model("desk", "new/model")
    assert not Path("new").exists()
    Path("empty").mkdir()
    assert (foretick.export_model("desk", "empty").directory / "MLmodel").is_file()


@pytest.mark.integration
def test_export_loads_in_a_new_process_from_its_bundled_code(run, workspace, tmp_path_factory):
    expected, directory = foretick.forecast("desk").table["forecast"].item(), tmp_path_factory.mktemp("deployment")
    shutil.move(foretick.export_model("desk", "model").directory, directory)
    shutil.move("prices.csv", directory)
    shutil.rmtree(workspace / "mlruns")
    script = Path(__file__).parents[1] / "integration" / "stock_load.py"
    output = subprocess.check_output([sys.executable, script, "model", "prices.csv"], cwd=directory)
    assert json.loads(output)["forecast"]["forecast"] == [expected]
