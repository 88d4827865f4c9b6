import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import foretick
from foretick.orchestration.run_logging import load_run_result
from foretick.testing import prices_from
from foretick.tracking.store import open_store

TRENDING_PRICES = prices_from(np.random.default_rng(0).normal(0.004, 0.01, 700))


@pytest.fixture
def drift_run(workspace):
    return foretick.train("model=drift", "backtest.test=120", data=TRENDING_PRICES)


def store_earlier_verdict(client, run_id):
    """Rewrite a run as release 0.1.0 stored it: `better`, with no drift test."""
    client.set_tag(run_id, "foretick.verdict", "better")
    with closing(sqlite3.connect("mlruns/mlflow.db", autocommit=True)) as database:
        for table in ("metrics", "latest_metrics"):
            database.execute(f"DELETE FROM {table} WHERE key LIKE '%drift_p'")
    path = Path(client.get_run(run_id).info.artifact_uri.removeprefix("file://"), "summary.json")
    summary = json.loads(path.read_text())
    metrics = {name: value for name, value in summary["metrics"].items() if not name.endswith("drift_p")}
    path.write_text(json.dumps(summary | {"verdict": "better", "metrics": metrics}))


def test_trained_and_imported_drifts_are_no_better_with_a_note(drift_run):
    forecasts = drift_run.forecasts.set_index("date")["baseline"].rename("forecast") * 1.0001
    for run in (drift_run, *foretick.import_forecasts(forecasts, like=drift_run)):
        assert (run.verdict, run.metrics["test_dm_p"] < 0.05) == ("no_better", True)
        assert any("almost a constant drift" in note for note in run.notes)


def test_earlier_better_replays_and_is_not_repeated(drift_run, client):
    store_earlier_verdict(client, drift_run.run_id)
    replay = foretick.replay(drift_run)
    assert replay.matches
    assert "better under the earlier rule, and no_better under the current one" in replay.changes[-1]
    with open_store(create=False) as store:
        result = load_run_result(store, drift_run.run_id)
    assert result.verdict == json.loads(result.files["summary.json"])["verdict"] == "no_better"
    verdict_line, note = foretick.promote(drift_run, name="m").checks
    assert verdict_line.startswith("Verdict: no better")
    assert f"drift test p = {drift_run.metrics['test_drift_p']:.3f}" in verdict_line
    assert "almost a constant drift" in note


def test_altered_verdict_of_a_current_run_is_a_mismatch(drift_run, client):
    client.set_tag(drift_run.run_id, "foretick.verdict", "better")
    replay = foretick.replay(drift_run)
    assert (replay.differences, replay.changes) == (["The verdict is no_better, and was better."], [])
