"""A workspace and saved models of format 1, which every later release must still read."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import foretick

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
VALUES = ["forecast", "lower", "upper"]


@pytest.fixture(scope="module")
def workspace_directory(tmp_path_factory):
    shutil.unpack_archive(FIXTURE_DIRECTORY / "workspace.tar.xz", directory := tmp_path_factory.mktemp("format_1"))
    return directory


@pytest.fixture(autouse=True)
def working_directory(workspace_directory, monkeypatch):
    monkeypatch.chdir(workspace_directory)


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_model_gives_the_released_forecast(workspace_directory, name):
    result, expected = foretick.forecast(name, "bars.csv"), pd.DataFrame(EXPECTED[name])
    uri = f"sqlite:///{workspace_directory}/mlruns/mlflow.db"
    stock = mlflow.pyfunc.load_model(MlflowClient(uri, uri).get_model_version_download_uri(name, str(result.version)))
    for table in (result.table, stock.predict(pd.read_csv("bars.csv"))):
        np.testing.assert_allclose(table[VALUES], expected[VALUES], rtol=1e-5, equal_nan=False)
        assert list(table["date"].astype(str)) == list(expected["date"])


def test_stored_history_ledger_and_runs_are_usable():
    history, health = foretick.history("arima"), foretick.monitor("arima", "bars.csv")
    assert (list(history["action"]), history["forced"][0]) == (["promote", "refit"], "fixture")
    assert (health.scored, health.waiting) == (1, 1)
    assert foretick.refit("drift", "bars.csv").refitted
    naive = foretick.history("naive")["run_id"][0]
    assert foretick.replay(naive).matches
    assert foretick.promote(naive, name="again").changed
