"""A desk from a directory of prices: in a workspace, and on a real MLflow server with PostgreSQL."""

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import foretick
from foretick.testing import simulated_prices

pytestmark = pytest.mark.integration

TABLES = {f"S{index:02}": simulated_prices(430, index) for index in range(40)}


def write_prices(directory, symbols, bar_count):
    directory.mkdir(exist_ok=True)
    for symbol in symbols:
        TABLES[symbol][:bar_count].to_csv(directory / f"{symbol}.csv", index=False)


def run_three_commands(cli, directory, symbols):
    write_prices(directory / "prices", symbols, 400)
    for arguments in (
        ["train", "model=naive", "data=file", "data.path=prices", "engine.workers=1"],
        ["promote", "--best", "--name", "desk-{symbol}"],
        ["forecast", "desk-*", "--output", "next.csv"],
    ):
        exit_status, output = cli(*arguments)
        assert exit_status == 0, output
    table = pd.read_csv(directory / "next.csv", parse_dates=["date"])
    assert list(table["name"]) == [f"desk-{symbol}" for symbol in symbols]
    assert set(table["date"]) == {TABLES["S00"]["date"][400]}
    np.testing.assert_allclose(table["forecast"], [TABLES[symbol]["close"][399] for symbol in symbols])


def test_three_commands_forecast_a_directory_of_40_symbols(workspace, cli):
    run_three_commands(cli, workspace, list(TABLES))


def test_desk_runs_on_a_server_and_follows_changes_in_its_registry(server, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    client, symbols = MlflowClient(server, server), list(TABLES)[:4]
    run_three_commands(cli, tmp_path, symbols)

    client.rename_registered_model("desk-S00", "desk-renamed")
    client.copy_model_version("models:/desk-S01/1", "desk-copy")
    client.set_registered_model_alias("desk-copy", "champion", "1")
    backtest = client.get_run(client.get_model_version("desk-S02", "1").run_id)
    model_id = backtest.outputs.model_outputs[0].model_id
    client.create_model_version("desk-S02", f"models:/{model_id}", backtest.info.run_id, model_id=model_id)
    client.set_registered_model_alias("desk-S02", "champion", "2")
    client.delete_logged_model(client.get_model_version("desk-S03", "1").tags["foretick.model_id"])
    write_prices(tmp_path / "prices", symbols, 430)

    refits = foretick.refit("desk-*")
    assert (refits.errors, list(refits.summary["refitted"])) == ({}, [True] * 5)
    assert "not gated" in foretick.forecast("desk-*")["desk-S02"].notes[0]
    scored_counts = {name: health.scored for name, health in foretick.monitor("desk-*").results.items()}
    assert scored_counts == {"desk-S01": 1, "desk-S02": 0, "desk-S03": 1, "desk-copy": 1, "desk-renamed": 1}
    assert foretick.rollback("desk-S02").version == 1
    (tmp_path / "prices" / "S03.csv").unlink()
    assert cli("forecast", "desk-*", "--output", "next.csv")[0] == 1
    assert len(pd.read_csv("next.csv")) == 4
    assert not (tmp_path / "mlruns" / "mlflow.db").exists()
