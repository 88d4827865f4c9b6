"""Contract tests for the undocumented parts of the installed MLflow. test_database.py covers its SQL schema."""

import json
import logging
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from mlflow.exceptions import MlflowException

from foretick.tracking.artifact_files import convert_uri_to_path
from foretick.tracking.mlflow_internals import terminate_run
from foretick.tracking.schema import Param, RunKind, Tag
from foretick.tracking.store import open_store
from foretick.tracking.ui_state import format_chart_route, save_trial_views


@pytest.fixture
def mlflow_log(caplog, monkeypatch):
    """MLflow's loggers do not propagate to the root logger, where caplog listens."""
    monkeypatch.setattr(logging.getLogger("mlflow"), "handlers", [caplog.handler])
    return caplog


def test_terminate_run_sets_status_and_end_time_without_output(client, capsys):
    run_id = client.create_run("0", run_name="name").info.run_id
    terminate_run(client, run_id, "KILLED", 1234)
    info = client.get_run(run_id).info
    assert (info.status, info.end_time, info.run_name) == ("KILLED", 1234, "name")
    assert capsys.readouterr().out == ""


def test_artifact_uri_converts_to_path(tmp_path):
    directory = tmp_path / "新 directory #1 (50%20)?"
    assert convert_uri_to_path(directory.as_uri()) == directory
    assert convert_uri_to_path(str(tmp_path)) == tmp_path


def test_database_error_is_raised_but_not_logged(client, workspace, mlflow_log):
    client.search_experiments()
    with closing(sqlite3.connect(workspace / "mlruns" / "mlflow.db")) as connection:
        connection.execute("DROP TABLE experiment_tags")
    with pytest.raises(MlflowException, match="no such table"):
        client.search_experiments()
    assert mlflow_log.text == ""


def test_view_state_keys_occur_in_mlflows_ui_source(client):
    with open_store() as store:
        experiment_id = store.get_or_create_experiment("study")
        sweep_id = store.start_run(experiment_id, "sweep", {Tag.KIND: RunKind.SWEEP})
        task = {Param.TARGET: "close", Param.HORIZON: 1} | dict.fromkeys(
            (Param.SYMBOL, Param.ADJUSTMENT, Param.INTERVAL, Param.MODE), "any"
        )
        store.log_batch(sweep_id, {Param.SWEEP_METRIC: "val_rmse", **task})
        store.end_run(sweep_id)
        for order in (1, 2):
            trial_id = store.start_run(experiment_id, "trial", {Tag.PARENT_RUN: sweep_id, Tag.TRIAL_STATE: "COMPLETE"})
            store.log_batch(trial_id, {"p": order}, {"val_rmse": order})
        (sweep,) = save_trial_views(store, experiment_id, {})
    tags = client.get_experiment(experiment_id).tags
    view = json.loads(tags[f"mlflow.sharedViewState.foretick-{sweep_id[:8]}"])
    state, route_keys = json.loads(view["state"]), re.findall(r"(\w+)=", format_chart_route(sweep))
    keys = {*view, *state, *state["compareRunCharts"][0], *state["compareRunSections"][0], *route_keys}
    missing_keys = keys | {"mlflow.sharedViewState.", "mlflow.experimentKind", tags["mlflow.experimentKind"]}
    for script in Path(mlflow.__file__).parent.glob("server/js/build/**/*.js"):
        source = script.read_bytes()
        missing_keys = {key for key in missing_keys if key.encode() not in source}
    assert not missing_keys
