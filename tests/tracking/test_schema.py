"""Stored names. Changing a value here makes existing workspaces unreadable; add names, and never edit them."""

import json
import sqlite3
from contextlib import closing

import pytest

import foretick
from foretick.testing import simulated_prices
from foretick.tracking import schema

RELEASED_NAMES = {
    schema.RunKind: "train sweep trial winner scored_trial imported comparison diagnosis promotion refit monitor",
    schema.Tag: """
        foretick.kind foretick.process foretick.fingerprint foretick.bars foretick.test_span foretick.code
        foretick.version foretick.like foretick.verdict foretick.audit foretick.cautions foretick.lineage
        foretick.identity foretick.sweep foretick.winner foretick.trial foretick.trials foretick.trials_left
        foretick.state foretick.reason foretick.name foretick.backtest foretick.status foretick.alarms
        mlflow.parentRunId mlflow.note.content mlflow.source.git.commit mlflow.user""",
    schema.Artifact: "config.yaml recipe.json data.parquet forecasts.csv summary.json libraries.json model ledger.csv",
    schema.Param: """
        model data.symbol data.source data.interval data.adjustment data.features target horizon backtest.mode
        backtest.validation backtest.test backtest.refit_every backtest.window backtest.level seed sweep.metric""",
    schema.LiveMetric: "live_ live_scored live_loss_p live_coverage_p",
    schema.ModelFile: "code.zip state.zip",
    schema.VersionTag: """
        foretick. foretick.symbol foretick.interval foretick.target foretick.horizon foretick.model foretick.verdict
        foretick.validation_end foretick.gate foretick.forced foretick.replaced foretick.kind foretick.model_id
        foretick.fit_run foretick.fitted_at foretick.fingerprint""",
    schema.WorkspacePath: "mlruns foretick.json mlflow.db ledger.db artifacts studies cache locks",
}


@pytest.mark.parametrize("namespace", RELEASED_NAMES, ids=lambda namespace: namespace.__name__)
def test_released_names_are_unchanged_and_unique(namespace):
    values = [getattr(namespace, name) for name in vars(namespace) if name.isupper()]
    released_names = RELEASED_NAMES[namespace].split()
    # The order is compared too, so that swapping the values of two constants fails.
    assert [value for value in values if value in released_names] == released_names
    assert len(set(values)) == len(values)


def test_moves_ledger_and_forecast_json_are_written_with_released_keys(workspace, client):
    table = simulated_prices()
    foretick.promote(foretick.train("model=naive", data=table), name="m", force=True, reason="test")
    result = json.loads(foretick.forecast("m", table).to_json())
    assert " ".join(result) == "name version model symbol target origin level refit_due notes forecasts risk"
    assert " ".join(result["forecasts"][0]) == "date step forecast lower upper"

    registered_model = client.get_registered_model("m")
    assert list(registered_model.aliases) == ["champion"]
    move = json.loads(registered_model.tags["foretick.move.000000"])
    assert move.pop("time").endswith("Z")
    assert move == {"action": "promote", "version": 1, "replaced": None, "forced": "test", "done": True}

    with closing(sqlite3.connect(workspace / "mlruns" / "ledger.db")) as connection:
        columns = connection.execute("SELECT name, type, pk FROM pragma_table_info('forecasts')").fetchall()
        rows = connection.execute("SELECT name, version, step, typeof(forecast), actual FROM forecasts").fetchall()
    assert ", ".join(f"{name} {sql_type}" for name, sql_type, _ in columns) == (
        "name TEXT, version INTEGER, run_id TEXT, model_id TEXT, made_at TEXT, origin TEXT, date TEXT, step INTEGER, "
        "forecast REAL, baseline REAL, lower REAL, upper REAL, actual REAL"
    )
    assert [name for name, _, key_position in columns if key_position] == ["model_id", "origin", "step"]
    assert rows == [("m", 1, 1, "real", None)]
