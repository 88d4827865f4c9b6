import json
import re
import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import yaml
from user_models import write_config_directory

import foretick
from foretick.testing import simulated_prices


def list_runs(client):
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def test_run_logs_params_metrics_files_and_model(cli, client, prices_csv, workspace):
    code, output = cli("train", *prices_csv, "model.p=2", "horizon=2", "output_dir=out")
    assert code == 0
    (run,) = list_runs(client)
    summary = json.loads((workspace / "out" / "summary.json").read_text())
    assert (summary["run_id"], summary["audit"], run.info.status) == (run.info.run_id, "passed", "FINISHED")
    assert run.info.run_id in output
    assert run.info.run_name == "arima prices h2"
    assert run.data.params.items() >= {"model": "arima", "p": "2", "backtest.refit_every": "6"}.items()
    assert run.data.metrics.items() >= summary["metrics"].items()
    assert {"foretick.fingerprint", "foretick.version", "foretick.code"} <= set(run.data.tags)
    files = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert files == {"model", *(file.name for file in (workspace / "out").glob("[!.]*"))}
    assert files >= {
        "config.yaml",
        "data.parquet",
        "forecasts.csv",
        "forecast.png",
        "coefficients.csv",
        "residuals.png",
    }
    assert yaml.safe_load((workspace / "out" / "config.yaml").read_text())["backtest"]["test"] == 72

    table = pd.read_csv(workspace / "out" / "forecasts.csv")
    test = table[table["split"] == "test"]
    assert summary["metrics"]["test_rmse"] == pytest.approx(np.sqrt(np.mean((test["actual"] - test["forecast"]) ** 2)))
    bars = pd.read_csv("prices.csv")
    last_rows = table[table["origin"] == table["origin"].max()]
    model = mlflow.pyfunc.load_model(client.get_logged_model(run.outputs.model_outputs[0].model_id).artifact_location)
    served = model.predict(bars[bars["date"] <= last_rows["origin"].iloc[0]])
    np.testing.assert_allclose(served[["forecast", "lower", "upper"]], last_rows[["forecast", "lower", "upper"]])


def test_dataframe_and_file_give_the_same_metrics(prices_csv):
    from_file = foretick.train(*prices_csv, model="drift")
    from_frame = foretick.train(data=pd.read_csv("prices.csv"), model="drift")
    assert from_frame.metrics == pytest.approx(from_file.metrics)
    assert len(from_frame.forecasts) == 2 * 72


def test_implausible_skill_is_flagged_as_a_probable_leak(workspace):
    result = foretick.train(data=simulated_prices(autocorrelation=0.8))
    assert result.verdict == "better"
    assert any(note.startswith("Probable leak") for note in result.notes)


def test_fixed_origin_run_is_labelled_and_untested(cli, client, prices_csv):
    _, output = cli("train", *prices_csv, "model=naive", "backtest.mode=fixed")
    (run,) = list_runs(client)
    assert "from a fixed origin" in output
    assert "fixed origin" in run.info.run_name
    assert run.data.tags["foretick.verdict"] == "untested"
    assert "test_dm_p" not in run.data.metrics


def test_look_ahead_fails_the_run(cli, client, prices_csv, workspace):
    code, output = cli(
        "train", *prices_csv, "--config-dir", write_config_directory(workspace), "model=centred", "output_dir=out"
    )
    (run,) = list_runs(client)
    assert (code, run.info.status, run.data.tags["foretick.audit"]) == (1, "FAILED", "failed")
    assert "Look-ahead: Centred's forecast from 2011-02-10" in output
    assert json.loads((workspace / "out" / "summary.json").read_text())["audit"] == "failed"
    assert not run.outputs.model_outputs


def test_model_with_incomplete_state_is_rejected(cli, client, prices_csv, workspace):
    code, output = cli("train", *prices_csv, "--config-dir", write_config_directory(workspace), "model=forgetful")
    assert code == 1
    assert "once it is saved and restored" in output
    assert not list_runs(client)


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("horizn=2", "Did you mean horizon?"),
        ("data=file data.path=absent.csv", "absent.csv does not exist"),
        ("data=file data.path=short.csv", "only 10 bars"),
        ("data=file data.path=flat.csv", "constant"),
        ("backtest.test=9000", "Shorten backtest.test"),
        ("output_dir=flat.csv/out", "a writable directory"),
    ],
)
def test_bad_input_prints_one_line_and_writes_nothing(cli, tmp_path, monkeypatch, command, overrides, message):
    monkeypatch.chdir(tmp_path)
    simulated_prices(10).to_csv("short.csv", index=False)
    simulated_prices(300)[["date"]].assign(close=7.0).to_csv("flat.csv", index=False)
    code, output = cli(command, *overrides.split())
    assert code == 1
    assert message in output
    assert len(output.splitlines()) == 1
    assert sorted(file.name for file in tmp_path.iterdir()) == ["flat.csv", "short.csv"]


def test_failed_symbol_does_not_stop_the_others(cli, workspace):
    (workspace / "prices").mkdir()
    for seed, (name, size) in enumerate({"=1+1": 200, "BAD": 5, "[red]C": 200}.items()):
        simulated_prices(size, seed).to_csv(workspace / "prices" / f"{name}.csv", index=False)
    code, output = cli("train", "data=file", "data.path=prices", "model=drift", "output_dir=out")
    summary = pd.read_csv(workspace / "out" / "summary.csv").set_index("symbol")
    assert code == 1
    assert "[red]C" in output
    assert summary["error"].notna().to_dict() == {"'=1+1": False, "[red]C": False, "BAD": True}
    assert json.loads((workspace / "out" / "[red]C" / "summary.json").read_text())["symbol"] == "[red]C"


def test_multirun_validates_every_job_before_running_any(cli, client, prices_csv, workspace):
    assert cli("train", "-m", *prices_csv, "model=naive,ewma")[0] == 1
    assert not list_runs(client)
    assert cli("train", "-m", *prices_csv, "model=naive,drift", "output_dir=out")[0] == 0
    summaries = [json.loads((workspace / "out" / job / "summary.json").read_text()) for job in "01"]
    assert [summary["model"] for summary in summaries] == ["naive", "drift"]


def test_arima_regressors_without_features_are_rejected(cli, prices_csv):
    status, output = cli("train", *prices_csv, "hybrid=arima_svr", "hybrid.base.regressors=true")
    assert status == 1
    assert "hybrid.base.regressors=true has no effect without data.features" in output


def list_imported_modules(*arguments):
    """Worker processes inherit `-v`, so their imports are included."""
    command = [sys.executable, "-v", "-c", "import sys, foretick.cli; foretick.cli.main(sys.argv[1:])", *arguments]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return set(re.findall(r"import '([\w.]+)' # <", stderr))


def test_help_imports_no_heavy_library():
    assert not list_imported_modules("--help") & {"numpy", "pandas", "mlflow", "hydra", "optuna"}


@pytest.mark.parametrize("arguments", [("train", "model=naive"), ("sweep", "model=arima", "sweep.trials=6")])
def test_naive_run_and_arima_sweep_import_no_other_models_library(prices_csv, arguments):
    modules = list_imported_modules(*arguments, *prices_csv)
    assert ("numba" in modules) == ("model=arima" in arguments)
    assert not modules & {
        "torch",
        "sklearn",
        "skops",
        "mlflow",
        "lightgbm",
        "statsmodels",
        "arch",
        "scipy.stats",
        "yfinance",
        "akshare",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such a file name")
def test_file_name_that_is_not_utf8_fails_only_its_symbol(prices_csv, workspace):
    (directory := workspace / "market").mkdir()
    for name in ("A", "B\udce9"):
        (directory / f"{name}.csv").write_bytes((workspace / "prices.csv").read_bytes())
    batch = foretick.train("data=file", "data.path=market", model="naive")
    assert list(batch.results) == ["A"]
    assert list(batch.table["symbol"]) == ["A", r"B\udce9"]
    assert str(batch.errors[r"B\udce9"]).startswith(r"The name 'B\udce9' is not valid UTF-8.")
