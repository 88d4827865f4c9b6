"""`runs list`, `runs diff` and `runs delete`."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import chdir, closing
from types import SimpleNamespace

import pytest

import foretick
from foretick.errors import ConfigError, StoreError
from foretick.testing import simulated_prices
from foretick.tracking.store import open_store

BARS = simulated_prices(autocorrelation=0.5)
FORCE = {"force": True, "reason": "test"}


def run_sweep():
    return foretick.sweep({"sweep.trials": 3, "engine.workers": 1, "data.symbol": "AAA"}, data=BARS, model="arima")


@pytest.fixture(scope="module")
def stored_runs(empty_workspace, tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalog")
    shutil.copytree(empty_workspace, directory / "mlruns")
    revised_bars = BARS.assign(close=BARS["close"].mask(BARS.index == 100, BARS["close"] * 1.0001))
    with chdir(directory):
        drift = foretick.train("data.symbol=AAA", data=BARS, model="drift")
        sweep = run_sweep()
        revised = foretick.train("data.symbol=AAA", "seed=7", data=revised_bars[["date", "close"]], model="drift")
        volatility = foretick.train(
            "data.symbol=BBB", "tracking.experiment=risk", data=BARS, model="ewma", target="volatility"
        )
        (imported,) = foretick.import_forecasts(drift.forecasts[["date", "forecast"]], drift, name="=mine")
    results = {"drift": drift, "sweep": sweep, "revised": revised, "volatility": volatility, "imported": imported}
    return SimpleNamespace(directory=directory, **results)


@pytest.fixture
def workspace(stored_runs, tmp_path, monkeypatch):
    shutil.copytree(stored_runs.directory / "mlruns", tmp_path / "mlruns")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def runs(stored_runs, workspace):
    return stored_runs


def list_ids(**filters):
    return foretick.list_runs(**filters).table["run_id"].tolist()


def find_trial_id(sweep, number):
    table = foretick.list_runs(sweep=sweep).table
    return table["run_id"][table["name"].str.contains(rf"trial {number}\b")].item()


def list_deleted_ids():
    with open_store() as store:
        return {run.id for run in store.search_runs(store.list_experiment_ids(), deleted=True)}


def test_list_is_newest_first_and_folds_a_sweep_into_one_row(runs):
    table, sweep = foretick.list_runs().table, runs.sweep
    newer_runs = (runs.imported, runs.volatility, runs.revised)
    assert table["run_id"].tolist() == [*(run.run_id for run in newer_runs), sweep.sweep_id, runs.drift.run_id]
    row = table.iloc[3]
    assert row[["kind", "trials", "winner_id", "verdict"]].tolist() == ["sweep", 3, sweep.run_id, sweep.verdict]
    assert row["val_relative_rmse"] == sweep.metrics["val_relative_rmse"]
    assert table["test_qlike_difference"][1] == runs.volatility.metrics["test_qlike_difference"]


def test_list_filters(runs):
    assert list_ids(experiment="risk") == list_ids(symbol="b*") == list_ids(target="volatility")
    assert list_ids(experiment="risk") == [runs.volatility.run_id]
    assert list_ids(model="drift", symbol="AAA") == [runs.revised.run_id, runs.drift.run_id]
    assert list_ids(kind="winner") == [runs.sweep.run_id]
    assert len(list_ids(kind="trial")) == 3
    assert list_ids(kind="trial") == list_ids(sweep=runs.sweep)
    assert runs.drift.run_id in list_ids(verdict=runs.drift.verdict)
    assert list_ids(verdict="worse", model="arima") == list_ids(symbol="' OR '1' = '1") == []
    limited = foretick.list_runs(limit=1)
    assert (limited.table["run_id"].tolist(), limited.total_count) == ([runs.imported.run_id], 5)
    assert "newest 1 of 5" in str(limited)


def test_list_formats(runs, cli):
    records = json.loads(cli("runs", "list", "--format", "json")[1])
    rows = list(csv.DictReader(io.StringIO(cli("runs", "list", "--format", "csv")[1])))
    assert (records[0]["model"], records[0]["trials"], rows[0]["model"]) == ("=mine", None, "'=mine")
    assert list(records[0]) == list(rows[0]) == list(foretick.list_runs(symbol="none").table)
    assert f"{runs.sweep.metrics['test_relative_rmse']:.4f}" in cli("runs", "list")[1]
    assert cli("runs", "list", "--symbol", "none") == (0, "No run matches.\n")


def test_list_follows_changes_made_in_mlflow(runs, client):
    client.update_run(runs.sweep.sweep_id, name="renamed")
    client.delete_run(runs.sweep.run_id)
    foreign_id = client.create_run("0", run_name="other tool").info.run_id
    row = foretick.list_runs(kind="sweep").table.iloc[0]
    assert row[["name", "status"]].tolist() == ["renamed", "winner_deleted"]
    assert row[["verdict", "test_relative_rmse"]].isna().all()
    assert list_ids()[:1] == list_ids(kind="other") == [foreign_id]
    assert "other tool" in str(foretick.list_runs(kind="other"))


def test_list_applies_the_drift_test_to_a_verdict_that_predates_it(runs, client, workspace):
    client.set_tag(runs.drift.run_id, "foretick.verdict", "better")
    with closing(sqlite3.connect(workspace / "mlruns" / "mlflow.db")) as connection, connection:
        connection.execute("DELETE FROM latest_metrics WHERE key = 'test_drift_p'")
    result = foretick.list_runs(model="drift")
    assert result.table["verdict"].iloc[-1] == runs.drift.verdict != "better"
    assert "verdict of 1 run" in result.notes[0]


def test_list_counts_the_trials_of_an_interrupted_sweep(runs, client):
    client.set_terminated(runs.sweep.sweep_id, "KILLED")
    client.delete_tag(runs.sweep.sweep_id, "foretick.trials")
    assert foretick.list_runs(kind="sweep").table[["status", "trials"]].to_numpy().tolist() == [["killed", 3]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "--kind", "trian"], "kind=trian must be one of train, sweep"),
        (["list", "--limit", "0"], "limit=0 must be"),
        (["list", "--experiment", "nope"], "no experiment named nope"),
        (["diff", "abcdef", "abcdef"], "No run has the id abcdef. `foretick runs list`"),
    ],
)
def test_invalid_arguments_are_rejected(workspace, cli, arguments, message):
    status, output = cli("runs", *arguments)
    assert status == 1
    assert message in output


def test_diff_has_only_what_differs(runs):
    result = foretick.diff_runs(runs.drift, runs.revised)
    assert result.table[["section", "key"]].to_numpy().tolist() == [["settings", "seed"], ["data", "fingerprint"]]
    assert result.table.loc[0, ["a", "b"]].tolist() == ["0", "7"]
    assert any(f"differs on 1 of 361 shared dates, first on {BARS['date'][100]:%Y-%m-%d}" in n for n in result.notes)
    identical = foretick.diff_runs(runs.sweep, runs.sweep.run_id)
    assert (len(identical.table), len(identical.metrics), identical.notes) == (0, 0, [])


def test_diff_of_a_run_and_a_sweep_uses_the_winner(runs, cli):
    result = foretick.diff_runs(runs.drift, runs.sweep)
    table, row = result.table.set_index("key"), result.metrics.set_index("metric").loc["test_rmse"]
    assert table.loc[["model", "p", "sweep.trials"], "b"].tolist() == ["arima", str(runs.sweep.params["p"]), "3"]
    assert "data" not in set(table["section"])
    assert row["change"] == runs.sweep.metrics["test_rmse"] - runs.drift.metrics["test_rmse"]
    assert "No difference in: data." in cli("runs", "diff", runs.drift.run_id[:8], runs.sweep.sweep_id[:8])[1]


def test_diff_of_trials_and_imports(runs):
    trials = foretick.diff_runs(find_trial_id(runs.sweep, 0), find_trial_id(runs.sweep, 1))
    first, second = runs.sweep.trials.iloc[0], runs.sweep.trials.iloc[1]
    assert set(trials.table["key"]) == {key for key in "pdq" if first[key] != second[key]}
    assert foretick.diff_runs(find_trial_id(runs.sweep, 0), runs.sweep).notes[0].startswith("Only B has val_risk_")
    imported = foretick.diff_runs(runs.drift, runs.imported)
    assert {"model", "audit"} == set(imported.table["key"]) - {"chosen.drift"}
    assert not imported.metrics["metric"].str.contains("rmse").any()


def test_diff_notes_other_tasks_and_damaged_files(runs):
    with open_store() as store:
        (store.find_local_directory(runs.drift.run_id) / "recipe.json").write_text("")
    notes = " ".join(foretick.diff_runs(runs.drift, runs.volatility).notes)
    assert "differ in data.symbol, target" in notes
    assert "recipe.json is empty" in notes


def test_deleted_sweep_resumes_after_it_is_restored(runs, client, cli):
    sweep, expected = runs.sweep, {runs.sweep.sweep_id, runs.sweep.run_id, *list_ids(kind="trial")}
    assert set(foretick.delete_runs(sweep, dry_run=True).table["run_id"]) == expected
    assert list_deleted_ids() == set()
    status, output = cli("runs", "delete", sweep.run_id[:8], sweep.sweep_id[:8])
    assert (status, list_deleted_ids()) == (0, expected)
    assert f"Deleted {sweep.sweep_id[:8]}" in output
    assert "with 3 trials and 1 winner" in output
    with pytest.raises(StoreError, match=f"was deleted.*--run-id {sweep.sweep_id}"):
        foretick.delete_runs(sweep)
    for run_id in expected:
        client.restore_run(run_id)
    resumed = run_sweep()
    assert (resumed.sweep_id, resumed.run_id) == (sweep.sweep_id, sweep.run_id)
    assert set(list_ids(kind="trial")) == expected - {sweep.sweep_id, sweep.run_id}


def test_delete_keeps_what_a_champion_or_a_rollback_needs(runs):
    foretick.promote(runs.drift, name="desk", **FORCE)
    foretick.promote(runs.sweep, name="desk", **FORCE)
    assert "2 promotion runs" in foretick.list_runs().notes[0]
    for reference, message in [
        (runs.sweep, "version 2 of desk, the champion"),
        (runs.drift, "version 1 of desk, which a rollback"),
        (list_ids(kind="promotion")[0], "version 2 of desk"),
    ]:
        with pytest.raises(ConfigError, match=message):
            foretick.delete_runs(runs.imported, reference)
    assert list_deleted_ids() == set()


def test_delete_keeps_the_sweep_of_a_trial_that_was_registered_in_mlflow(runs, client):
    model_id = client.get_run(find_trial_id(runs.sweep, 1)).outputs.model_outputs[0].model_id
    client.create_registered_model("by hand")
    client.create_model_version("by hand", client.get_logged_model(model_id).artifact_location)
    with pytest.raises(ConfigError, match="version 1 of by hand"):
        foretick.delete_runs(runs.sweep)


def test_delete_refuses_parts_of_a_sweep_and_running_runs(runs):
    for run_id in (runs.sweep.run_id, find_trial_id(runs.sweep, 0)):
        with pytest.raises(ConfigError, match=f"runs delete {runs.sweep.sweep_id[:8]}"):
            foretick.delete_runs(run_id)
    with open_store() as store, pytest.raises(ConfigError, match="still running"):
        foretick.delete_runs(store.start_run("0", "live", {}))
