"""Champions in other processes: stock MLflow, the HTTP model server and a tracking server."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_catalog import MODEL_NAMES, make_quick_settings
from model_servers import is_port_open, parse_predictions, post_request, run_server
from processes import find_free_port, start_command, wait_for_exit, wait_until
from user_models import write_config_directory

import foretick
from foretick.testing import simulated_prices

pytestmark = pytest.mark.integration

TABLE = simulated_prices(380, autocorrelation=0.5)
VALUE_COLUMNS = ["forecast", "lower", "upper"]
STOCK_LOAD_SCRIPT = Path(__file__).with_name("stock_load.py")


def train_and_promote(*settings, name="m", **kwargs):
    TABLE.to_csv("bars.csv", index=False)
    run = foretick.train(*settings, **{"data": TABLE[:360]} | kwargs)
    return foretick.promote(run, name=name, force=True, reason="test")


def get_model_directory(client, name="m"):
    return Path(client.get_model_version_download_uri(name, "1").removeprefix("file://"))


def forecast_with_stock_mlflow(*arguments, python=sys.executable, **environment):
    command = [python, STOCK_LOAD_SCRIPT, *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def assert_forecasts_equal(table, expected):
    np.testing.assert_allclose(pd.DataFrame(table)[VALUE_COLUMNS], expected[VALUE_COLUMNS], rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_cli_server_and_stock_mlflow_agree_and_requirements_are_minimal(workspace, client, cli, name):
    train_and_promote(make_quick_settings(name))
    expected = foretick.forecast("m", TABLE).table
    assert cli("forecast", "m", "--data", "bars.csv", "--output", "out.csv")[0] == 0
    assert_forecasts_equal(pd.read_csv("out.csv"), expected)
    with run_server("serve", "m") as url:
        assert_forecasts_equal(parse_predictions(post_request(url, Path("bars.csv").read_bytes())), expected)
    requirements = get_model_directory(client) / "requirements.txt"
    loaded = forecast_with_stock_mlflow(
        "models:/m@champion", "bars.csv", requirements, MLFLOW_TRACKING_URI=client.tracking_uri
    )
    assert_forecasts_equal(loaded["forecast"], expected)
    required_distributions = {line.partition("==")[0].lower() for line in requirements.read_text().split()}
    # exchange-calendars is imported only for bars with holidays, and these have none.
    assert required_distributions - {"exchange-calendars"} <= set(loaded["imported"])


def test_invalid_request_gets_4xx_with_cause_and_server_keeps_running(workspace):
    vendor = TABLE.assign(date=TABLE["date"].dt.strftime("%d/%m/%y")).rename(columns={"close": "Px"})
    vendor.to_csv("vendor.csv", index=False)
    options = {"data.interval": "weekly", "data.close_column": "Px", "data.date_format": "%d/%m/%y"}
    name = "^平安 A&B"
    train_and_promote("model=drift", "backtest.validation=5", "backtest.test=5", options, name=name, data="vendor.csv")
    canonical_bars, other_series = (table.astype({"date": str}) for table in (TABLE, simulated_prices(380, seed=1)))
    with run_server("serve", name) as url:
        for body, content_type, cause in [
            (canonical_bars[-100:].to_csv(index=False), "text/csv", "Too little history"),
            (other_series.to_csv(index=False), "text/csv", "not vendor's"),
            (canonical_bars.drop(columns="date").to_csv(index=False), "text/csv", "no column holds dates"),
            (canonical_bars.assign(close=-1.0).to_csv(index=False), "text/csv", "negative price"),
            ('{"dataframe_records": []}', "application/json", "no rows"),
            ('{"inputs": "text"}', "application/json", "table of bars"),
            ("{", "application/json", "cannot be parsed as application/json"),
            ("x", "image/png", "content types"),
        ]:
            response = post_request(url, body, content_type)
            assert (response.status_code // 100, cause in response.text) == (4, True), response.text
        expected = foretick.forecast(name).table
        for response in (
            post_request(url, Path("vendor.csv").read_bytes()),
            post_request(url, json.dumps({"dataframe_records": canonical_bars.to_dict("records")}), "application/json"),
            post_request(url, json.dumps({"inputs": canonical_bars.to_dict("list")}), "application/json"),
        ):
            (row,) = parse_predictions(response)
            assert (row["forecast"], row["lower"]) == (pytest.approx(expected["forecast"].item()), None)
            assert pd.Timestamp(row["date"]) == expected["date"].item()


def test_models_load_in_virtual_environment_built_from_their_requirements(workspace, client, tmp_path_factory):
    train_and_promote("hybrid=arima_svr", "data.calendar=XNYS")
    train_and_promote("model=shrunk", "model.share=0.5", name="user", config_dir=write_config_directory(workspace))
    expected = {name: foretick.forecast(name, TABLE).table for name in ("m", "user")}
    export_directory = tmp_path_factory.mktemp("export")
    for name in expected:
        shutil.copytree(get_model_directory(client, name), export_directory / name)
    shutil.rmtree(workspace / "mlruns")
    venv.create(export_directory / "env", with_pip=True)
    python = export_directory / "env" / "bin" / "python"
    for name in ("user", "m"):
        install = ["install", "--quiet", "--no-compile", "-r", export_directory / name / "requirements.txt"]
        subprocess.run([python, "-m", "pip", *install], check=True)
        assert_forecasts_equal(
            forecast_with_stock_mlflow(export_directory / name, "bars.csv", python=python)["forecast"], expected[name]
        )
    assert not list(export_directory.glob("env/lib/*/site-packages/torch"))


def test_concurrent_commands_promote_and_forecast_user_model_from_subdirectory(workspace):
    config_directory = write_config_directory(workspace)
    shutil.copy(sys.modules["user_models"].__file__, config_directory)
    TABLE.to_csv("bars.csv", index=False)
    wait_for_exit(
        start_command(
            "train", "data=file", "data.path=bars.csv", "model=shrunk", "model.share=0.5", "-cd", config_directory
        )
    )
    shutil.rmtree(config_directory)
    (subdirectory := workspace / "cron").mkdir()
    for command in (["promote", "--best", "--name", "m"], ["forecast", "m"]):
        for process in [start_command(*command, cwd=subdirectory) for _ in range(2)]:
            wait_for_exit(process)
    previous_close, last_close = TABLE["close"].iloc[-2:]
    assert foretick.monitor("m").table["forecast"].item() == pytest.approx(
        last_close + 0.5 * (last_close - previous_close)
    )
    assert len(foretick.history("m")) == 1


def test_registry_commands_work_on_tracking_server(workspace, tmp_path_factory, monkeypatch):
    server_directory, port = tmp_path_factory.mktemp("server"), find_free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(
        command, cwd=server_directory, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        wait_until(lambda: is_port_open(port))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        first_promotion = train_and_promote("model=drift", "backtest.refit_every=5")
        sweep = foretick.sweep("sweep.trials=2", "engine.workers=1", "backtest.refit_every=5", data=TABLE[:360])
        trial = sweep.trials.sort_values("value")["run_id"].iloc[-1]
        assert foretick.promote(trial, name="m", force=True, reason="test").replaced == 1
        foretick.forecast("m", TABLE[:365])
        assert foretick.refit("m", TABLE[:370]).version == 3
        assert foretick.monitor("m", TABLE).scored == 1
        assert foretick.rollback("m").version == 1
        assert foretick.replay(first_promotion.run_id).matches
        expected = foretick.forecast("m", TABLE).table
        assert_forecasts_equal(forecast_with_stock_mlflow("models:/m@champion", "bars.csv")["forecast"], expected)
        with run_server("serve", "m") as url:
            assert_forecasts_equal(parse_predictions(post_request(url, Path("bars.csv").read_bytes())), expected)
    finally:
        server.terminate()
        server.wait(60)
    assert not (workspace / "mlruns" / "artifacts").exists()
