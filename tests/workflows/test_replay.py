import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from user_models import write_config_directory

import foretick
from foretick.config.settings import Settings
from foretick.errors import LookAheadError
from foretick.testing import simulated_prices


def get_artifact_path(client, run_id, name):
    return Path(client.get_run(run_id).info.artifact_uri.removeprefix("file://"), name)


def test_sweep_and_trial_replay_without_the_source_file(workspace, cli):
    simulated_prices().to_csv("gone.csv", index=False)
    sweep = foretick.sweep("hybrid=arima_svr", "sweep.trials=2", "engine.workers=1", "horizon=2", data="gone.csv")
    Path("gone.csv").unlink()
    code, output = cli("replay", sweep.sweep_id)
    assert (code, "Match" in output, "versions are the same" in output) == (0, True, True)
    assert foretick.replay(sweep.trials["run_id"][1]).matches


def test_altered_snapshot_and_library_versions_are_reported(workspace, client, cli):
    run = foretick.train("model=drift", data=simulated_prices())
    libraries = get_artifact_path(client, run.run_id, "libraries.json")
    libraries.write_text(json.dumps(json.loads(libraries.read_text()) | {"numpy": "1.0"}))
    replay = foretick.replay(run)
    assert replay.matches
    assert [change.split()[0] for change in replay.changes] == ["numpy"]

    bars = pd.read_parquet(snapshot := get_artifact_path(client, run.run_id, "data.parquet"))
    bars.loc[350, "close"] += 1
    bars.to_parquet(snapshot)
    code, output = cli("replay", run.run_id)
    assert code == 3
    for phrase in ("have been altered", "forecast differs", f"first from {bars['date'][350]:%Y-%m-%d}", "was 1.0"):
        assert phrase in output
    assert "processor" not in output


def test_lstm_mismatch_names_the_processor_as_a_possible_cause(workspace, client):
    run = foretick.train("model=lstm", "model.epochs=1", "backtest.refit_every=100", data=simulated_prices())
    assert foretick.replay(run).matches
    client.log_metric(run.run_id, "test_rmse", 99, step=1)
    metric, cause = foretick.replay(run).differences
    assert (metric.startswith("test_rmse"), "another kind of processor" in cause) == (True, True)


def test_failed_audit_is_reproduced(workspace, client):
    with pytest.raises(LookAheadError):
        foretick.train("model=centred", data=simulated_prices(), config_dir=write_config_directory(workspace))
    (run,) = client.search_runs([client.get_experiment_by_name("foretick").experiment_id])
    replay = foretick.replay(run.info.run_id)
    assert (replay.matches, "audit" in replay.compared) == (True, True)
    run_spec_path = get_artifact_path(client, run.info.run_id, "recipe.json")
    run_spec_path.write_text(run_spec_path.read_text().replace("user_models.", "deleted_module."))
    with pytest.raises(foretick.ForetickError, match=r"has no saved model .*deleted_module"):
        foretick.replay(run.info.run_id)


def test_stored_spec_can_instantiate_only_a_forecaster(workspace, client):
    run = foretick.train("model=naive", data=simulated_prices())
    run_spec_path = get_artifact_path(client, run.run_id, "recipe.json")
    spec = {"_target_": "os.mkdir", "path": str(workspace / "called")}
    run_spec_path.write_text(json.dumps(json.loads(run_spec_path.read_text()) | {"spec": spec}))
    with pytest.raises(foretick.ForetickError, match="not a subclass"):
        foretick.replay(run)
    assert not (workspace / "called").exists()


def test_run_stored_without_stale_price_widening_replays_with_its_own_intervals(workspace, monkeypatch):
    table = simulated_prices(400)[["date", "close"]]
    table["close"] = (table["close"] / 1000).round(2)
    widened = foretick.train(data=table, model="drift")
    make_run_spec = Settings.make_run_spec
    monkeypatch.setattr(
        Settings, "make_run_spec", lambda *arguments: replace(make_run_spec(*arguments), widen_stale_intervals=False)
    )
    earlier = foretick.train(data=table, model="drift")
    assert not earlier.forecasts[["lower", "upper"]].equals(widened.forecasts[["lower", "upper"]])
    assert foretick.replay(earlier).matches
    assert foretick.replay(widened).matches
