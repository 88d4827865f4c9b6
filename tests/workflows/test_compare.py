import pandas as pd
import pytest
from user_models import write_config_directory

import foretick
from foretick.errors import LookAheadError
from foretick.testing import simulated_prices

PRICES = simulated_prices(400)


@pytest.fixture(autouse=True)
def no_figure_files(monkeypatch):
    """Figure files take most of the time, and tests/reporting covers them."""
    monkeypatch.setattr("foretick.reporting.comparison.html_report.MAX_GROUPS_WITH_FIGURE_FILES", 0)


def train_run(*overrides, data=PRICES, **options):
    return foretick.train("model=drift", "data.symbol=ACME", *overrides, data=data, **options)


def test_comparison_reproduces_run_metrics_and_is_logged(client, workspace):
    run = train_run("horizon=3")
    sweep = foretick.sweep("sweep.trials=3", "engine.workers=1", "horizon=3", "data.symbol=ACME", data=PRICES)
    comparison = foretick.compare(output_dir="out")
    leaderboard = pd.read_csv("out/leaderboard.csv", dtype={"run_id": str}).set_index("run_id")
    assert set(leaderboard.index) == {run.run_id, sweep.run_id}
    scores = {name: value for name, value in run.metrics.items() if name.startswith(("val_", "test_"))}
    scores = {name: value for name, value in scores.items() if "_risk_" not in name}
    del scores["val_dm_p"], scores["val_drift_p"]
    assert leaderboard.loc[run.run_id, list(scores)].to_dict() == pytest.approx(scores)
    assert leaderboard.loc[sweep.run_id, ["label", "trials", "looks"]].tolist() == ["arima tuned", 3, 2]
    assert comparison.report.read_bytes() == comparison.files["report.html"]
    assert {"report.html", "leaderboard.csv"} < {file.path for file in client.list_artifacts(comparison.run_id)}
    by_sweep = foretick.compare(sweep.sweep_id[:8], sweep.run_id)
    assert by_sweep.leaderboard["run_id"].tolist() == [sweep.run_id]
    assert by_sweep.report.is_relative_to(workspace / "mlruns")
    assert by_sweep.report.exists()
    with pytest.raises(foretick.ForetickError, match="trial, which has no test forecasts"):
        foretick.compare(sweep.trials["run_id"][0])
    with pytest.raises(foretick.ForetickError, match="holds no backtest"):
        foretick.compare(comparison.run_id)


def test_explicit_incomparable_runs_show_reasons_within_100_columns(workspace, cli):
    runs = [
        train_run(),
        train_run("model=naive"),
        train_run("backtest.mode=fixed"),
        train_run("target=volatility", "model=ewma"),
    ]
    exit_code, output = cli("compare", *(run.run_id for run in runs), "--output-dir", "out")
    assert exit_code == 0
    assert "80 shared test dates" in output
    assert f"Set apart, drift ({runs[2].run_id[:8]}): the mode is fixed, not rolling." in output
    assert "the target is volatility, not close" in output
    assert output.endswith("Report: out/report.html\n")
    assert max(map(len, output.splitlines())) <= 100
    leaderboard = pd.read_csv("out/leaderboard.csv")
    fixed = leaderboard[leaderboard["mode"] == "fixed"].dropna(axis=1)
    assert fixed["verdict"].item() == "untested"
    assert "test_rmse" in fixed
    assert not [name for name in fixed if name.endswith(("_p", "_holm", "_lower"))]
    assert leaderboard["test_kupiec_p"].notna().tolist() == (leaderboard["target"] == "volatility").tolist()


def test_looks_include_other_experiments_and_deleted_runs_but_not_other_dates(client):
    train_run("tracking.experiment=selected")
    client.delete_run(train_run("target=return").run_id)
    train_run(data=PRICES[:200])
    assert foretick.compare(experiment="selected").leaderboard["looks"].tolist() == [2]


def test_run_with_failed_audit_is_not_ranked(client, workspace):
    with pytest.raises(LookAheadError):
        train_run("model=centred", config_dir=write_config_directory(workspace))
    (failed,) = client.search_runs([client.get_experiment_by_name("foretick").experiment_id])
    with pytest.raises(foretick.ForetickError, match="no test forecasts"):
        foretick.compare()
    comparison = foretick.compare(failed.info.run_id, train_run().run_id)
    assert comparison.summary.unscored == {failed.info.run_id: "it failed the look-ahead audit"}
    assert comparison.leaderboard["model"].tolist() == ["drift"]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["abcdef"], "No run has the id"), (["--experiment", "nope"], "no experiment named")]
)
def test_invalid_arguments_print_one_error_line(workspace, cli, arguments, message):
    exit_code, output = cli("compare", *arguments, "--output-dir", "out")
    assert (exit_code, output.count("\n")) == (1, 1)
    assert message in output
    assert not (workspace / "out").exists()


def test_statsforecast_table_is_imported_and_compared_but_not_promotable(workspace, cli):
    run = train_run("horizon=2")
    table = run.forecasts
    external = pd.DataFrame({"unique_id": "ACME", "ds": table["date"], "cutoff": table["origin"], "y": table["actual"]})
    external = external.assign(
        Twin=table["forecast"], Naive=table["baseline"], **{"Naive-lo-90": 0, "Naive-hi-90": 1000}
    )
    pd.concat([external, external.assign(unique_id="OTHER", y=1)]).sample(frac=1, random_state=0).to_csv("cv.csv")
    exit_code, output = cli("import", "cv.csv", "--like", run.run_id[:8])
    assert exit_code == 0
    assert "Twin on ACME: imported, and not audited" in output
    leaderboard = foretick.compare().leaderboard.set_index("model")
    compared_columns = ["test_rmse", "val_rmse", "test_dm_p", "test_interval_score"]
    assert leaderboard.loc["Twin", compared_columns].tolist() == pytest.approx(
        leaderboard.loc["drift", compared_columns].tolist()
    )
    assert leaderboard.loc["Naive", ["test_relative_loss", "test_coverage"]].tolist() == pytest.approx([1, 1])
    assert leaderboard["audited"].to_dict() == {"drift": True, "Twin": False, "Naive": False}
    exit_code, output = cli("promote", leaderboard["run_id"]["Twin"], "--name", "acme", "--force", "--reason", "to see")
    assert exit_code == 1
    assert "import" in output


def test_r_fixed_origin_file_and_darts_frame_are_imported(workspace):
    fixed, rolling = train_run("backtest.mode=fixed"), train_run()
    dates, level = PRICES["date"][-80:], PRICES["close"].iloc[-81]
    pd.DataFrame({"Point Forecast": level, "Lo 90": 0, "Hi 90": 1}, index=dates.to_numpy()).to_csv("ets.csv")
    (ets,) = foretick.import_forecasts("ets.csv", fixed.run_id)
    assert (ets.model, ets.verdict, ets.metrics["test_coverage"]) == ("ets", "untested", 0)
    assert ets.metrics["test_relative_rmse"] == pytest.approx(1)
    (leak,) = foretick.import_forecasts(PRICES.set_index("date")[["close"]][-80:], rolling.run_id, name="tft")
    assert leak.notes[-1].startswith("Probable leak")
    leaderboard = foretick.compare().leaderboard
    assert leaderboard.groupby("mode")["model"].agg(list).to_dict() == {
        "fixed": ["drift", "ets"],
        "rolling": ["drift", "tft"],
    }


def test_invalid_forecasts_raise_and_log_no_run(workspace):
    run = train_run("horizon=2")
    valid = run.forecasts[["origin", "date", "actual", "forecast"]]
    cases = {
        "Check the dates, the units": valid.assign(actual=valid["actual"].shift(2)),
        "needs an `origin` or a `step`": valid.drop(columns="origin"),
        "Several rows forecast": pd.concat([valid, valid]),
        "not a usable number": valid.assign(forecast=float("inf")),
        "no forecasts for every step up to 2": valid[::2],
        "has no forecasts": valid[:0],
        "is the date": valid.drop(columns="date"),
        "holds forecasts": valid.drop(columns="forecast"),
        "must be at most": valid.assign(lower=2, upper=1),
        "cannot be read": "absent.csv",
    }
    for message, forecasts in cases.items():
        with pytest.raises(foretick.ForetickError, match=message):
            foretick.import_forecasts(forecasts, run.run_id)
    assert len(foretick.compare().leaderboard) == 1


def test_import_accepts_pandas_objects_and_results_as_run_references(workspace):
    run = train_run()
    table = run.forecasts[["date", "forecast"]]
    inputs = (table.set_index("date")["forecast"], table.set_index("date", drop=False), table.assign(ticker="OTHER"))
    imported = [foretick.import_forecasts(forecasts, run)[0] for forecasts in inputs]
    assert ["symbol is OTHER" in result.notes[0] for result in imported] == [False, False, True]
    assert foretick.compare(run, *imported).leaderboard["test_rmse"].tolist() == pytest.approx(
        [run.metrics["test_rmse"]] * 4
    )
    with pytest.raises(foretick.ForetickError, match="Several columns are named forecast"):
        foretick.import_forecasts(table[["date", "forecast", "forecast"]], run)
    with pytest.raises(foretick.ForetickError, match="not a list"):
        foretick.replay([run])


def test_german_csv_and_excel_imports_reproduce_metrics(workspace):
    run = train_run()
    table = run.forecasts[["date", "forecast"]]
    rows = table.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    (workspace / "de.csv").write_text(f"Prognosen für ACME;\n;\n{rows};\n", encoding="cp1252")
    table.to_excel("book.xlsx", index=False)
    for file in ("de.csv", "book.xlsx"):
        assert foretick.import_forecasts(file, run)[0].metrics["test_rmse"] == pytest.approx(run.metrics["test_rmse"])
    table.assign(forecast="1,234").to_csv("ambiguous.csv", index=False)
    with pytest.raises(foretick.ForetickError, match="decimal mark or a thousands separator"):
        foretick.import_forecasts("ambiguous.csv", run)


def test_split_and_failed_refit_cautions_appear_in_comparison_and_promotion(workspace, cli, monkeypatch):
    def fit_once(self, past):
        self.slope = 0.0 if len(past) < 300 else 1 / 0

    monkeypatch.setattr("foretick.models.drift.Drift.fit", fit_once)
    split_prices = PRICES[["date", "close"]].assign(close=PRICES["close"] / (1 + 3 * (PRICES.index >= 380)))
    run = train_run("data.adjust=false", data=split_prices)
    assert run.metrics["failed_fits"] == 18
    monkeypatch.undo()
    monkeypatch.chdir(workspace)
    for output in (cli("compare")[1], cli("promote", run.run_id, "--name", "m")[1]):
        assert "Likely unadjusted split: 4:1" in output
        assert "18 refits failed" in output


def test_label_is_model_name_only_for_default_run_name(workspace):
    train_run("horizon=2")
    train_run("horizon=2", {"tracking.run_name": "drift ACME retrained"})
    assert set(foretick.compare().leaderboard["label"]) == {"drift", "drift ACME retrained"}


def sweep_arima(*overrides):
    return foretick.sweep("sweep.trials=2", "engine.workers=1", "data.symbol=ACME", *overrides, data=PRICES)


def list_labels():
    return sorted(foretick.compare().leaderboard["label"])


def test_renamed_sweep_or_winner_changes_the_label(client):
    default, named = sweep_arima(), sweep_arima("seed=1", "tracking.run_name=mine")
    assert list_labels() == ["arima tuned", "mine"]
    client.update_run(default.sweep_id, name="first")
    client.update_run(named.sweep_id, name="second")
    assert list_labels() == ["first", "second"]
    winner_name = client.get_run(default.run_id).info.run_name
    client.update_run(default.run_id, name=f"{winner_name} v2")
    client.update_run(named.run_id, name="mine v2")
    assert list_labels() == [f"{winner_name} v2", "mine v2"]


def test_deleted_sweep_or_winner_leaves_the_comparison_until_restored(client, cli):
    run, sweep = train_run(), sweep_arima()
    client.delete_run(sweep.sweep_id)
    assert foretick.compare().leaderboard[["label", "looks"]].to_numpy().tolist() == [["drift", 2]]
    assert b"chosen from 2 trials" in foretick.compare(sweep.run_id).files["report.html"]
    client.restore_run(sweep.sweep_id)
    assert list_labels() == ["arima tuned", "drift"]
    client.delete_run(sweep.run_id)
    assert list_labels() == ["drift"]
    for run_ids, expected_exit_code in (([sweep.sweep_id[:8]], 1), ([sweep.sweep_id[:8], run.run_id], 0)):
        exit_code, output = cli("compare", *run_ids)
        assert exit_code == expected_exit_code
        assert sweep.sweep_id[:8] in output
        assert "the winner of this sweep was deleted" in output
        assert sweep.run_id[:8] not in output


def test_report_states_each_sweep_and_tells_feature_lags_apart(workspace):
    sweep = sweep_arima("sweep.selection=best", "sweep.sampler=random", "sweep.metric=mae")
    for lag in (1, 2):
        train_run("data.features=[volume]", f"data.feature_lag={lag}")
    comparison = foretick.compare()
    assert sorted(comparison.leaderboard["label"]) == ["arima tuned", "drift feature_lag=1", "drift feature_lag=2"]
    expected = "arima tuned was chosen from 2 trials of a random search, by the best MAE on the 80 bars before the test"
    assert expected in comparison.files["report.html"].decode()
    table = comparison.files["tables/parameters.md"].decode()
    assert f"| arima tuned | 2 | best | MAE | p | {sweep.params['p']} | 0 to 4 |" in table


def test_unknown_selection_rule_is_rejected(workspace):
    with pytest.raises(foretick.ForetickError, match="selection=lowest must be one of one_se, best"):
        foretick.compare(selection="lowest")
