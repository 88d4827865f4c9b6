"""A project that commit b18c279 wrote: sweeps, a comparison, an import, a ledger, a user's model and a cache."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

import foretick
from foretick.config.settings import Settings

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1_project"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURE_DIRECTORY / "project.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # config_dir adds to it
    return tmp_path


def assert_matches_records(table, records):
    """A later release may add columns to `table`."""
    actual = json.loads(table.to_json(orient="records", date_format="iso", double_precision=15))
    assert len(actual) == len(records)
    for row, expected in zip(actual, records, strict=True):
        for key, value in expected.items():
            assert row[key] == (pytest.approx(value, rel=1e-5) if isinstance(value, float) else value), key


def assert_matches_metrics(metrics, expected):
    scores = {name: value for name, value in expected.items() if not name.startswith("fit.")}
    assert {name: metrics[name] for name in scores} == pytest.approx(scores, rel=1e-5)


@pytest.mark.parametrize("name", EXPECTED["forecasts"])
def test_champion_gives_the_released_forecast_without_the_users_source_files(name):
    shutil.rmtree("my_conf")
    assert_matches_records(foretick.forecast(name, "latest.csv").table, EXPECTED["forecasts"][name])


def test_stored_runs_and_trials_replay():
    shutil.rmtree("my_conf")
    trial_ids = [sweep["trials"][1]["run_id"] for sweep in EXPECTED["sweeps"].values()]
    for run_id in [*(run["id"] for run in EXPECTED["runs"].values()), *trial_ids]:
        assert foretick.replay(run_id).matches, run_id


def test_compare_gives_the_released_leaderboard():
    comparison = foretick.compare(*(row["run_id"] for row in EXPECTED["leaderboard"]))
    assert_matches_records(comparison.leaderboard, EXPECTED["leaderboard"])
    assert EXPECTED["imported_id"] in set(foretick.compare(experiment="study").leaderboard["run_id"])


def test_stored_comparison_and_diagnosis_keep_their_files(project):
    foretick.history("desk")  # updates the artifact paths after the move
    client = MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")
    experiment_id = client.get_experiment_by_name("study").experiment_id
    (comparison,) = client.search_runs([experiment_id], "tags.`foretick.kind` = 'comparison'")
    leaderboard = pd.read_csv(client.download_artifacts(comparison.info.run_id, "leaderboard.csv"))
    assert list(leaderboard["run_id"]) == [row["run_id"] for row in EXPECTED["leaderboard"]]
    assert len(pd.read_csv(client.download_artifacts(EXPECTED["diagnosis_id"], "prices.csv"))) == 330


def test_monitor_scores_the_stored_ledger():
    health = foretick.monitor("desk", "latest.csv")
    assert (health.status, health.scored) == (EXPECTED["monitor"]["status"], EXPECTED["monitor"]["scored"])
    assert_matches_metrics(health.metrics, EXPECTED["monitor"]["metrics"])


def test_history_holds_the_rollback_and_refits_and_continues():
    assert_matches_records(foretick.history("desk"), EXPECTED["history"])
    assert foretick.refit("desk", "latest.csv", force=True).version == 6
    promotion = foretick.promote(EXPECTED["runs"]["drift"]["id"], name="desk", force=True, reason="again")
    assert (promotion.version, promotion.replaced) == (2, 6)
    assert foretick.rollback("desk").version == 6


def test_stored_trial_can_be_promoted():
    trial = EXPECTED["sweeps"]["user_model"]["trials"][1]
    promotion = foretick.promote(trial["run_id"], name="trial", force=True, reason="test")
    assert (promotion.version, promotion.model) == (1, "momentum")


def test_killed_sweep_resumes_and_equals_an_uninterrupted_one():
    result = foretick.sweep(*EXPECTED["arguments"]["unfinished"])
    assert result.sweep_id == EXPECTED["killed_sweep"]["id"]
    assert_matches_records(result.trials, EXPECTED["resumed"]["trials"])
    assert_matches_metrics(result.metrics, EXPECTED["resumed"]["metrics"])


@pytest.mark.parametrize("name", EXPECTED["sweeps"])
def test_finished_sweep_is_shown_again(name):
    result = foretick.sweep(*EXPECTED["arguments"][name], config_dir="my_conf")
    assert (result.sweep_id, result.run_id) == (EXPECTED["sweeps"][name]["id"], EXPECTED["runs"][name]["id"])
    assert_matches_records(result.trials, EXPECTED["sweeps"][name]["trials"])


def test_sweep_is_not_resumed_after_the_users_model_changes():
    (source,) = Path("my_conf").glob("*.py")
    source.write_text(source.read_text() + "\nEDITED = True\n")
    result = foretick.sweep(*EXPECTED["arguments"]["user_model"], config_dir="my_conf")
    assert result.sweep_id != EXPECTED["sweeps"]["user_model"]["id"]


def test_finished_sweep_takes_more_trials():
    result = foretick.sweep(*EXPECTED["arguments"]["finished"], "sweep.trials=7")
    assert result.sweep_id == EXPECTED["sweeps"]["finished"]["id"]
    assert_matches_records(result.trials, EXPECTED["extended"]["trials"])


def test_download_cache_is_read_with_no_network(offline, monkeypatch):
    make_run_spec = Settings.make_run_spec
    # With the stored run's interval rule, a new run must give all of its metrics.
    monkeypatch.setattr(
        Settings,
        "make_run_spec",
        lambda *arguments: replace(make_run_spec(*arguments), adapt_volatility_intervals=False),
    )
    result = foretick.train(*EXPECTED["arguments"]["downloaded"])
    assert any(note.startswith("From the cache") for note in result.notes)
    assert_matches_metrics(result.metrics, EXPECTED["runs"]["downloaded"]["metrics"])
