"""Checks that a timed sweep logged all of its work. They read MLflow's database directly, not through foretick."""

import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.request import url2pathname

TRIAL_QUERY = """
SELECT runs.status, logged_models.artifact_location,
    EXISTS (SELECT 1 FROM params WHERE params.run_uuid = runs.run_uuid),
    EXISTS (SELECT 1 FROM latest_metrics WHERE latest_metrics.run_uuid = runs.run_uuid)
FROM runs
JOIN tags ON tags.run_uuid = runs.run_uuid AND tags.key = 'foretick.kind' AND tags.value = 'trial'
LEFT JOIN logged_models ON logged_models.source_run_id = runs.run_uuid
"""
PEER_RUN_QUERY = "SELECT status, artifact_uri FROM runs JOIN tags USING (run_uuid) WHERE key = 'mlflow.parentRunId'"
TRIAL_STATES = {"FINISHED": "complete", "KILLED": "pruned", "FAILED": "failed"}


def query_database(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def verify_trials(directory, expected_count):
    """Return the number of trials in each of TRIAL_STATES, in the workspace under `directory`.

    Raise RuntimeError unless there are `expected_count`, and each complete one has params, metrics and a model file.
    """
    rows = query_database(Path(directory, "mlruns", "mlflow.db"), TRIAL_QUERY)
    if len(rows) != expected_count:
        raise RuntimeError(f"The workspace has {len(rows)} trials; expected {expected_count}.")
    for status, location, has_params, has_metrics in rows:
        has_model = location and any(Path(url2pathname(location.removeprefix("file:"))).rglob("state.zip"))
        if status == "FINISHED" and not (has_params and has_metrics and has_model):
            raise RuntimeError(f"A complete trial is not fully logged: {has_params=}, {has_metrics=}, {has_model=}.")
    return Counter(TRIAL_STATES[status] for status, *_ in rows)


def verify_peer_runs(directory, expected_count):
    """The same for the child runs that peer_sweeps.py logged in `directory`, which include the winner's."""
    rows = query_database(Path(directory, "mlflow.db"), PEER_RUN_QUERY)
    if len(rows) != expected_count:
        raise RuntimeError(f"The peer logged {len(rows)} child runs; expected {expected_count}.")
    for status, artifact_directory in rows:
        if status == "FINISHED" and not Path(artifact_directory, "model.pkl").exists():
            raise RuntimeError(f"The peer logged no model in {artifact_directory}.")
    return Counter(TRIAL_STATES[status] for status, _ in rows)
