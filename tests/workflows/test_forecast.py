"""The forecast, refit and monitor commands."""

import json
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from user_models import write_config_directory

import foretick
from foretick.data.sources import yahoo
from foretick.data.sources.downloads import Download
from foretick.errors import DataError
from foretick.testing import prices_from, simulated_prices

TABLE = simulated_prices(460, autocorrelation=0.3)
VALUE_COLUMNS = ["forecast", "lower", "upper"]


def train_and_promote(*overrides, data=TABLE[:400], **kwargs):
    return foretick.promote(foretick.train(*overrides, data=data, **kwargs), name="m")


def apply_stock_split(table):
    return table.assign(**{name: table[name] / 4 for name in ("open", "high", "low", "close")})


def load_with_stock_mlflow(client):
    return mlflow.pyfunc.load_model(client.get_model_version_download_uri("m", "1"))


@pytest.mark.parametrize(
    "settings",
    [
        ["model.q=1", "horizon=3"],
        pytest.param(["hybrid=arima_svr", "target=cumulative_return"], marks=pytest.mark.integration),
        pytest.param(["model=garch", "target=volatility", "backtest.window=250"], marks=pytest.mark.integration),
    ],
)
def test_daily_refit_forecast_and_monitor_reproduce_backtest(workspace, client, settings):
    settings = [*settings, "backtest.validation=80", "backtest.refit_every=20"]
    train_and_promote(*settings, "backtest.test=40")
    refit_days = []
    for day in range(400, 460):
        if foretick.refit("m", TABLE[:day]).refitted:
            refit_days.append(day)
        foretick.forecast("m", TABLE[:day])
        health = foretick.monitor("m", TABLE[: day + 1])
    assert refit_days == [420, 440]
    backtest = foretick.train(*settings, "backtest.test=100", data=TABLE).forecasts
    backtest = backtest[backtest["origin"] >= TABLE["date"][399]]
    ledger, columns = health.table[: len(backtest)], ["actual", "baseline", *VALUE_COLUMNS]
    assert (ledger[["origin", "date"]].to_numpy() == backtest[["origin", "date"]].to_numpy()).all()
    np.testing.assert_allclose(ledger[columns], backtest[columns], rtol=1e-9, atol=1e-12, equal_nan=False)
    assert (health.scored, health.scored + health.waiting) == (backtest["origin"].nunique(), 60)
    assert health.status == ("healthy" if health.scored == 60 else "too_early")
    curve = client.get_metric_history(health.run_id, "live_scored")
    assert sorted(point.step for point in curve) == list(range(1, health.scored + 1))


def test_cli_python_and_stock_mlflow_read_file_with_training_options(workspace, client, cli):
    table = simulated_prices(1000)
    vendor = pd.DataFrame({"Day": table["date"].dt.strftime("%d/%m/%y"), "Close": table["close"]})
    vendor.assign(**{"Adj Close": table["close"] * np.linspace(0.5, 1, 1000)}).to_csv("vendor.csv", index=False)
    options = {"interval": "weekly", "adjust": False, "date_format": "%d/%m/%y", "start": "2010-03", "end": "2013-06"}
    train_and_promote(
        "model=drift", "horizon=2", {f"data.{key}": value for key, value in options.items()}, data="vendor.csv"
    )
    result = foretick.forecast("m")
    weekly = table.set_index("date")["close"]["2010-03":].resample("W-FRI").last()
    fitted = weekly[:"2013-06"]
    slope = (fitted.iloc[-1] - fitted.iloc[0]) / (len(fitted) - 1)
    np.testing.assert_allclose(result.table["forecast"], weekly.iloc[-1] + slope * np.array([1, 2]))
    assert (result.origin, result.refit_due) == ("2013-11-01", True)
    assert list(result.table["date"].astype(str)) == ["2013-11-08", "2013-11-15"]

    assert cli("forecast", "m", "--data", "vendor.csv", "--output", "out/f.csv")[0] == 0
    exit_status, cli_output = cli("forecast", "m", "--output", "out/f.json")
    assert exit_status == 0
    assert all(phrase in cli_output for phrase in ("2013-11-08", "refit is due", "stale"))
    frame = pd.read_csv("vendor.csv")
    for other_table in (
        pd.read_csv("out/f.csv"),
        pd.DataFrame(json.loads((workspace / "out" / "f.json").read_text())["forecasts"]),
        foretick.forecast("m", frame).table,
        load_with_stock_mlflow(client).predict(frame),
        load_with_stock_mlflow(client).predict(table),
    ):
        np.testing.assert_allclose(other_table[VALUE_COLUMNS], result.table[VALUE_COLUMNS], rtol=1e-12)
    assert len(foretick.monitor("m").table) == 2


def test_forecast_downloads_from_training_source_and_ignores_data_end(workspace, monkeypatch):
    responses = iter([TABLE[:420], TABLE])
    monkeypatch.setattr(yahoo, "fetch_history", lambda symbol: Download(next(responses), None))
    train_and_promote("model=naive", "data.symbol=ACME", "data.end=2011-06-30", data="yahoo")
    result = foretick.forecast("m")
    assert (result.origin, result.table["forecast"].item()) == ("2011-10-07", TABLE["close"].iloc[-1])


def test_invalid_bars_raise_data_error_and_are_not_recorded_in_ledger(workspace):
    train_and_promote("model=drift")
    for data, message in [
        (TABLE[-70:], "Too little history: 70 bars"),
        (simulated_prices(460, seed=1), "not the model's"),
        (TABLE[::5], "These bars are weekly"),
        ("absent.csv", "absent.csv does not exist"),
        (None, "trained on a DataFrame"),
    ]:
        with pytest.raises(DataError, match=message):
            foretick.forecast("m", data)
    with pytest.raises(DataError, match="Too little history to refit"):
        foretick.refit("m", TABLE[-150:])
    assert "not a live forecast" in foretick.forecast("m", TABLE[:390]).notes[-1]
    assert foretick.monitor("m", TABLE).table.empty


def test_copied_project_reads_its_copy_of_training_file(workspace, tmp_path_factory, monkeypatch):
    TABLE[:400].to_csv("bars.csv", index=False)
    train_and_promote(data="bars.csv")
    copy = shutil.copytree(workspace, tmp_path_factory.mktemp("copy") / "project")
    TABLE[:401].to_csv(copy / "bars.csv", index=False)
    monkeypatch.chdir(copy / "mlruns")
    assert foretick.forecast("m").origin == f"{TABLE['date'][400]:%F}"


def test_forced_refit_replaces_fit_on_bad_price(workspace):
    train_and_promote("model=drift")
    corrupted = TABLE[:420].copy()
    corrupted.loc[419, "close"] *= 1.2
    assert foretick.refit("m", corrupted).refitted
    assert not foretick.refit("m", TABLE[:420]).refitted
    assert [foretick.refit("m", TABLE[:420], force=True).refitted for _ in range(2)] == [True, False]
    first_close, last_close = TABLE["close"][[0, 419]]
    assert foretick.forecast("m", TABLE[:420]).table["forecast"][0] == pytest.approx(
        last_close + (last_close - first_close) / 419
    )


def test_current_bars_get_no_stale_note(workspace):
    table = TABLE.assign(date=pd.bdate_range(end=pd.Timestamp.now().normalize(), periods=len(TABLE)))
    train_and_promote("model=naive", data=table)
    assert not any("stale" in note for note in foretick.forecast("m", table).notes)


def test_missing_interval_is_null_in_json(workspace, client):
    train_and_promote("model=naive", "backtest.validation=5", "backtest.test=5")
    result = foretick.forecast("m", TABLE[:400])
    assert json.loads(result.to_json())["forecasts"][0]["lower"] is None
    assert "interval is empty" in result.notes[-1]
    assert load_with_stock_mlflow(client).predict(TABLE[:400]).to_dict("records")[0]["upper"] is None


def test_stock_split_rescales_forecast_and_leaves_metrics_unchanged(workspace, tmp_path_factory, monkeypatch):
    train_and_promote("model=drift")
    for day in (400, 401, 402):
        foretick.forecast("m", TABLE[:day])
    project_copy = shutil.copytree(workspace, tmp_path_factory.mktemp("moved") / "copy")
    unsplit_results = foretick.forecast("m", TABLE[:403]), foretick.monitor("m", TABLE)
    monkeypatch.chdir(project_copy)
    shutil.rmtree(workspace / "mlruns")
    split_results = (
        foretick.forecast("m", apply_stock_split(TABLE[:403])),
        foretick.monitor("m", apply_stock_split(TABLE)),
    )
    np.testing.assert_allclose(4 * split_results[0].table[VALUE_COLUMNS], unsplit_results[0].table[VALUE_COLUMNS])
    assert split_results[1].metrics == pytest.approx(unsplit_results[1].metrics)
    assert foretick.monitor("m", apply_stock_split(TABLE[420:]).assign(close=TABLE["close"])).scored == 4


def test_monitor_exits_with_status_3_on_loss_alarm(workspace, cli):
    returns = np.random.default_rng(0).normal(0, 0.01, 460)
    for index in range(1, 460):
        returns[index] += (0.8 if index < 400 else -0.8) * returns[index - 1]
    table = prices_from(returns)
    table.to_csv("bars.csv", index=False)
    train_and_promote("model=shrunk", "model.share=0.8", data=table[:400], config_dir=write_config_directory(workspace))
    for day in range(400, 459):
        foretick.forecast("m", table[:day])
    exit_status, cli_output = cli("monitor", "m", "--data", "bars.csv")
    assert (exit_status, "too early" in cli_output) == (0, True)
    foretick.forecast("m", table[:459])
    exit_status, cli_output = cli("monitor", "m", "--data", "bars.csv", "--output", "scored.csv")
    assert exit_status == 3
    assert "significantly worse than the baseline over its last 60 forecasts (relative RMSE " in cli_output
    np.testing.assert_allclose(pd.read_csv("scored.csv")["actual"], table["close"][400:])


def test_output_does_not_overwrite_input_prices(workspace):
    (workspace / "prices").mkdir()
    for file in ("acme.csv", "prices/acme.csv"):
        TABLE.to_csv(file, index=False)
    train_and_promote("model=naive", data="acme.csv")
    for command in (foretick.forecast, foretick.monitor):
        for data, output in [(None, "acme.csv"), (TABLE, "acme.csv"), ("prices", "prices/acme.csv")]:
            with pytest.raises(foretick.ForetickError, match="is not an earlier output"):
                command("m", data, output=output)
            assert len(pd.read_csv(output)) == len(TABLE)


def test_canonical_bars_are_read_regardless_of_training_file_encoding(workspace):
    TABLE[:400].to_csv("utf16.csv", index=False, encoding="utf-16")
    TABLE.to_csv("plain.csv", index=False)
    train_and_promote("model=naive", "data.encoding=utf-16", data="utf16.csv")
    assert foretick.forecast("m", "plain.csv").table["forecast"].item() == pytest.approx(TABLE["close"].iloc[-1])


def test_champion_forecasts_while_its_experiment_is_deleted_and_after_it_is_restored(workspace, client):
    experiment = client.get_run(train_and_promote("model=naive").run_id).info.experiment_id
    for change_experiment in (client.delete_experiment, client.restore_experiment):
        change_experiment(experiment)
        assert foretick.forecast("m", TABLE).table["forecast"].item() == TABLE["close"].iloc[-1]
