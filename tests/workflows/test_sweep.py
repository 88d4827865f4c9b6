import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from user_models import write_config_directory

import foretick
from foretick.errors import FitError
from foretick.testing import simulated_prices

SMALL_SPACE = ["model.d=1", "model.space.p.high=1", "model.space.q.high=1"]


def list_trial_runs(client, sweep):
    experiment = client.get_run(sweep.sweep_id).info.experiment_id
    query = f"tags.mlflow.parentRunId = '{sweep.sweep_id}' AND tags.foretick.kind = 'trial'"
    runs = client.search_runs([experiment], query)
    return sorted(runs, key=lambda run: int(run.data.tags["foretick.trial"]))


def test_trials_are_child_runs_with_models_and_the_winner_equals_train(client, prices_csv, workspace):
    sweep = foretick.sweep(*prices_csv, *SMALL_SPACE, output_dir="out")
    trials, runs = pd.read_csv(workspace / "out" / "trials.csv"), list_trial_runs(client, sweep)
    assert list(trials) == ["number", "state", "value", "run_id", "p", "q"]
    assert [run.info.run_id for run in runs] == trials["run_id"].tolist()
    assert "The search space is exhausted: it has 4 points." in sweep.notes
    bars = pd.read_csv("prices.csv")
    for run, trial in zip(runs, trials.itertuples(), strict=True):
        assert (run.data.params["p"], run.data.metrics["val_rmse"]) == (str(trial.p), pytest.approx(trial.value))
        assert not any(name.startswith("test_") for name in run.data.metrics)
        location = client.get_logged_model(run.outputs.model_outputs[0].model_id).artifact_location
        assert np.isfinite(mlflow.pyfunc.load_model(location).predict(bars)["forecast"]).all()
    assert len({file.stat().st_ino for file in workspace.glob("mlruns/artifacts/**/code.zip")}) == 1
    best = trials.loc[sweep.selection.candidates["selected"].trial]
    assert (sweep.params["p"], sweep.params["q"], sweep.metrics["val_rmse"]) == (
        best.p,
        best.q,
        pytest.approx(best.value),
    )
    trained = foretick.train(*prices_csv, "model.d=1", f"model.p={best.p}", f"model.q={best.q}")
    pd.testing.assert_frame_equal(sweep.forecasts, trained.forecasts, check_exact=True)
    stored_forecasts = pd.read_csv(workspace / "out" / "forecasts.csv", parse_dates=["origin", "date"])
    pd.testing.assert_frame_equal(sweep.forecasts, stored_forecasts)
    files = {file.path for file in client.list_artifacts(sweep.sweep_id)}
    assert files >= {"trials.csv", "history.png", "slices.png", "importances.png", "data.parquet"}


def test_trials_are_independent_of_the_test_span(workspace):
    table = simulated_prices(autocorrelation=0.5)
    changed = table.copy()
    changed.iloc[-72:, 1:] *= 1.2
    first, second = (foretick.sweep(*SMALL_SPACE, data=prices) for prices in (table, changed))
    assert first.trials["value"].tolist() == second.trials["value"].tolist()
    assert first.metrics["test_rmse"] != second.metrics["test_rmse"]
    assert f"Started a new study, because the data changed since the sweep {first.sweep_id[:8]}." in second.notes


def test_same_settings_resume_the_study_and_changed_settings_start_a_new_one(client, prices_csv):
    first = foretick.sweep(*prices_csv, "sweep.trials=2")
    repeated = foretick.sweep(*prices_csv, "sweep.trials=2")
    assert (repeated.sweep_id, repeated.run_id) == (first.sweep_id, first.run_id)
    extended = foretick.sweep(*prices_csv, "sweep.trials=4")
    assert extended.sweep_id == first.sweep_id
    assert extended.trials["run_id"].tolist()[:2] == first.trials["run_id"].tolist()
    assert len(list_trial_runs(client, extended)) == 4
    for override, changed_group in {"backtest.test=50": "spans", "model.space.p.high=2": "search space"}.items():
        other = foretick.sweep(*prices_csv, "sweep.trials=1", override)
        assert other.sweep_id != first.sweep_id
        assert any(note.startswith("Started a new study") and changed_group in note for note in other.notes)


def test_sweep_with_its_study_in_another_storage_is_not_resumed(client, prices_csv):
    first = foretick.sweep(*prices_csv, "sweep.trials=2")
    other = foretick.sweep(*prices_csv, "sweep.trials=1", "sweep.storage=sqlite:///studies.db")
    assert any("is not here" in note for note in other.notes)
    assert len(list_trial_runs(client, first)) == 2
    assert foretick.sweep(*prices_csv, "sweep.trials=3").sweep_id == first.sweep_id


def test_unfinished_sweep_resumes_on_its_snapshot_after_a_new_bar(workspace):
    table = simulated_prices(362)
    first = foretick.sweep(*SMALL_SPACE, "sweep.timeout=1e-9", data=table.iloc[:-1])
    assert len(first.trials) == 1
    resumed = foretick.sweep(*SMALL_SPACE, data=table)
    assert (resumed.sweep_id, len(resumed.trials)) == (first.sweep_id, 4)
    assert resumed.forecasts["date"].max() == table["date"].iloc[-2]
    assert foretick.sweep(*SMALL_SPACE, "sweep.trials=1", data=table).sweep_id != first.sweep_id


@pytest.mark.parametrize(
    ("failure_mode", "reason"),
    [
        ("raise", "ZeroDivisionError: planted"),
        ("hang", "time limit of 5 s"),
        ("crash", "worker died"),
        ("blank", "forecast nan"),
    ],
)
@pytest.mark.integration
def test_failed_trial_is_recorded_and_the_sweep_continues(client, prices_csv, workspace, failure_mode, reason):
    overrides = [
        "model=shrunk",
        f"model.failure_mode={failure_mode}",
        "model.failure_trigger=0.25",
        "model.space.share.choices=[0.25,0.5,1.0]",
    ]
    timeout = ["sweep.trial_timeout=5"] if failure_mode == "hang" else []
    sweep = foretick.sweep(
        *prices_csv, *overrides, *timeout, "engine.workers=1", config_dir=write_config_directory(workspace)
    )
    assert sweep.trials.set_index("share")["state"].to_dict() == {0.25: "FAIL", 0.5: "COMPLETE", 1.0: "COMPLETE"}
    (failed,) = (run for run in list_trial_runs(client, sweep) if run.info.status == "FAILED")
    assert failed.data.params["share"] == "0.25"
    assert reason in failed.data.tags["foretick.reason"]


def test_sweep_stops_early_if_every_trial_fails(client, prices_csv, workspace):
    with pytest.raises(FitError, match=r"Every trial failed.*ZeroDivisionError: planted"):
        foretick.sweep(
            *prices_csv,
            "model=shrunk",
            "model.failure_mode=raise",
            "model.space.share.step=null",
            "engine.workers=1",
            config_dir=write_config_directory(workspace),
        )
    runs = client.search_runs([client.get_experiment_by_name("foretick").experiment_id])
    assert len(runs) < 14
    assert {run.info.status for run in runs} == {"FAILED"}


@pytest.mark.integration
def test_pruning_is_independent_of_the_worker_count(client, prices_csv, workspace):
    overrides = [*prices_csv, "model=slowshrunk", "model.space.share.step=null", "sweep.trials=16", "sweep.batch=2"]
    serial, parallel = (
        foretick.sweep(
            *overrides,
            f"engine.workers={count}",
            f"tracking.experiment=on {count}",
            config_dir=write_config_directory(workspace),
        )
        for count in (1, 2)
    )
    pd.testing.assert_frame_equal(serial.trials.drop(columns="run_id"), parallel.trials.drop(columns="run_id"))
    pruned = [run for run in list_trial_runs(client, serial) if run.data.tags["foretick.state"] == "PRUNED"]
    assert any("above the median" in run.data.tags["foretick.reason"] for run in pruned)
    assert serial.params["share"] == pytest.approx(0.5, abs=0.2)


def test_trial_is_pruned_against_the_baseline_before_thresholds_exist(client, prices_csv, workspace):
    overrides = [
        "model=slowshrunk",
        "model.share=3.0",
        "+model.space.failure_trigger.choices=[1.0,2.0]",
        "engine.workers=1",
    ]
    first, second = list_trial_runs(
        client, foretick.sweep(*prices_csv, *overrides, config_dir=write_config_directory(workspace))
    )
    assert first.info.status == "FINISHED"
    assert "twice the naive forecast's" in second.data.tags["foretick.reason"]


def test_several_symbols_give_one_study_per_symbol_and_one_summary(workspace):
    tables = {"TREND": simulated_prices(autocorrelation=0.6), "WALK": simulated_prices(seed=3)}
    pd.concat(tables, names=["symbol"]).reset_index(level=0).to_csv("long.csv", index=False)
    batch = foretick.sweep("sweep.models=[naive,arima]", "sweep.trials=3", data="long.csv", output_dir="out")
    assert batch.results["TREND"].model == "arima"
    assert len({result.sweep_id for result in batch.results.values()}) == 2
    assert pd.read_csv("out/summary.csv")["symbol"].tolist() == ["TREND", "WALK"]
    assert set(pd.read_csv("out/WALK/trials.csv")["model"]) == {"naive", "arima"}
    lines = str(batch).splitlines()
    assert ["symbol", "baseline", "default", "best", "selected"] in [line.split() for line in lines]
    assert "WALK: Tuning found nothing: the winner is the naive forecast." in lines


def test_r2_is_maximized(prices_csv):
    sweep = foretick.sweep(*prices_csv, *SMALL_SPACE, "sweep.metric=r2", "sweep.selection=best")
    assert sweep.metrics["val_r2"] == sweep.trials["value"].max()


def test_lucky_trial_loses_to_the_naive_forecast_until_the_rule_changes(client, workspace):
    table = simulated_prices()
    sweep = foretick.sweep(*SMALL_SPACE, data=table, output_dir="out")
    stored = json.loads((workspace / "out" / "summary.json").read_text())["selection"]
    baseline, default, best, selected = stored["candidates"].values()
    assert (default["params"], selected["params"]) == ({"p": 1, "q": 0}, {"p": 0, "q": 0})
    assert best["value"] == sweep.trials["value"].min() < selected["value"] == pytest.approx(baseline["value"])
    assert stored["spa_p"] == client.get_run(sweep.sweep_id).data.metrics["spa_p"] > 0.05
    assert "Tuning found nothing: the winner is the naive forecast." in str(sweep)
    changed = foretick.sweep(*SMALL_SPACE, "sweep.selection=best", data=table)
    assert (changed.sweep_id, changed.metrics["val_rmse"]) == (sweep.sweep_id, best["value"])
    assert client.get_run(changed.run_id).data.tags["foretick.selection"] == "best"
    assert foretick.sweep(*SMALL_SPACE, data=table).run_id == sweep.run_id


def test_sweep_of_release_0_1_keeps_its_spans_and_rule_unless_one_se_is_explicit(client):
    table, overrides = simulated_prices(1000), ["sweep.trials=1", "engine.workers=1"]
    first = foretick.sweep(*overrides, "backtest.validation=200", data=table)
    client.delete_tag(first.sweep_id, "foretick.selection")
    resumed = foretick.sweep(*overrides, data=table)
    assert (resumed.run_id, resumed.selection.rule) == (first.run_id, "best")
    assert "foretick 0.1.0 began this sweep" in str(resumed)
    restarted = foretick.sweep(*overrides, "sweep.selection=one_se", data=table)
    assert any("because the selection rule changed" in note for note in restarted.notes)
