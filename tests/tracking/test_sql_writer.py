"""Contract tests: the SQL adapter writes what MLflow's own client writes."""

import gzip
import math
import re
import sqlite3
from contextlib import closing

import pytest

import foretick
from foretick.errors import StoreError
from foretick.tracking import database
from foretick.tracking.experiment_records import ClientExperiments
from foretick.tracking.run_writer import ClientRunWriter, MetricValue
from foretick.tracking.schema import Tag
from foretick.tracking.sql_writer import SqlRunWriter
from foretick.tracking.store import open_store
from foretick.tracking.workspace import Workspace


def read_rows(connection):
    tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    return {(table, *row) for table in tables for row in connection.execute(f"SELECT * FROM {table}")}


def write_run(store, writer, experiment_id):
    """Return the rows that it adds to any table, with generated ids and current times replaced by placeholders."""
    earlier_rows = read_rows(store.connection)
    run_id, run_uri = writer.create_run(experiment_id, "it's 新", 1000, {Tag.USER: "user", "tag": "first"})
    model_id, model_uri = writer.create_model(experiment_id, "model 1", run_id, {"symbol": "A'B"})
    metrics = [
        MetricValue("val_rmse", 1.5, 2000, 0, model_id),
        MetricValue("nan", math.nan, 2000, 0, model_id),
        MetricValue("high", math.inf, 2000, 0, model_id),
        MetricValue("low", -math.inf, 2000, 0, None),
        *(MetricValue("curve", value, 2000, step, None) for step, value in ((1, 3.0), (3, 1.0), (2, 2.0))),
    ]
    writer.log_values(run_id, {"p": "1", "text": "'; --"}, metrics, {"tag": "second", "empty": ""})
    later_metrics = [MetricValue("val_rmse", 0.5, 3000, 0, model_id), MetricValue("curve", 9.0, 3000, 1, None)]
    writer.log_values(run_id, {"p": "1"}, [*metrics, *later_metrics], {Tag.RUN_NAME: "renamed"})
    writer.finalize_model(model_id)
    writer.link_model(run_id, model_id, 7)
    assert writer.list_model_steps(run_id) == {model_id: 7}
    for _ in range(2):
        writer.log_dataset(run_id, f"result of {run_id}", "RMSE", "{}")
    writer.end_run(run_id, "FINISHED", 3000)
    writer.reopen_run(run_id)
    assert store.client.get_run(run_id).info.status == "RUNNING"
    writer.end_run(run_id, "KILLED", 4000)
    assert store.client.get_run(run_id).info.artifact_uri == run_uri
    assert store.client.get_logged_model(model_id).artifact_location == model_uri
    texts = [repr(row) for row in read_rows(store.connection) - earlier_rows]
    texts = [text.replace(run_id, "RUN").replace(model_id, "MODEL") for text in texts]
    return sorted(re.sub(r"\b([0-9a-f]{32}|\d{13})\b", "GENERATED", text) for text in texts)


def test_sql_writer_adds_the_same_rows_as_mlflows_client(workspace):
    with open_store() as store:
        assert type(store.writer) is SqlRunWriter, "Check the new schema, and add its revision to TESTED_REVISIONS."
        experiment_id = store.get_or_create_experiment("study")
        expected_rows = write_run(store, ClientRunWriter(store.client), experiment_id)
        assert len(expected_rows) == 30
        assert write_run(store, store.writer, experiment_id) == expected_rows


def test_sql_experiments_agree_with_mlflows_client(workspace):
    with open_store() as store:
        implementations, rows = (ClientExperiments(store.client), store.experiments), []
        for name, experiments in zip(("first", "other"), implementations, strict=True):
            earlier_rows = read_rows(store.connection)
            experiment_id = experiments.create_experiment(name, workspace.as_uri(), {"a": "1", "b": "2"})
            experiments.set_tag(experiment_id, "a", "it's 新")
            experiments.delete_tag(experiment_id, "b")
            texts = map(repr, read_rows(store.connection) - earlier_rows)
            rows.append(sorted(re.sub(rf"\b({name}|{experiment_id}|\d{{13}})\b", "OWN", text) for text in texts))
        assert rows[0] == rows[1]
        store.client.delete_experiment("1")
        expected, actual = (
            (
                experiments.list_experiments(),
                [experiments.find_by_name(name) for name in ("first", "other", "FIRST")],
                experiments.get_by_id("2"),
                experiments.get_tags("2"),
            )
            for experiments in implementations
        )
        assert actual == expected
        assert [experiment.is_active for experiment in actual[0]] == [True, False, True]


def test_changed_param_is_rejected_with_its_whole_batch(workspace):
    with open_store() as store:
        run_id = store.start_run(store.get_or_create_experiment("study"), "run", {})
        store.log_batch(run_id, {"p": 1})
        with pytest.raises(sqlite3.IntegrityError):
            store.log_batch(run_id, {"q": 1, "p": 2})
        assert store.client.get_run(run_id).data.params == {"p": "1"}


def test_deleted_run_and_experiment_accept_no_write(workspace):
    with open_store() as store:
        experiment_id = store.get_or_create_experiment("study")
        run_id = store.start_run(experiment_id, "run", {})
        store.client.delete_experiment(experiment_id)
        with pytest.raises(StoreError, match=f"The run {run_id[:8]} was deleted"):
            store.log_batch(run_id, {"p": 1})
        with pytest.raises(StoreError, match="The experiment with id 1 was deleted"):
            store.start_run(experiment_id, "run", {})


def test_untested_schema_revision_is_written_through_mlflows_client(prices_csv, client, monkeypatch):
    direct = foretick.train(*prices_csv, model="naive")
    monkeypatch.setattr(database, "TESTED_REVISIONS", frozenset())
    with open_store() as store:
        assert type(store.writer) is ClientRunWriter
    indirect = foretick.train(*prices_csv, model="naive")
    direct_data, indirect_data = (client.get_run(run.run_id).data for run in (direct, indirect))
    assert (direct_data.params, direct_data.metrics) == (indirect_data.params, indirect_data.metrics)


@pytest.mark.parametrize("content", [b"", gzip.compress(b"SQLite format 3" * 100)[:-9]], ids=["empty", "truncated"])
def test_damaged_cache_of_the_empty_database_is_rebuilt(tmp_path, monkeypatch, content):
    monkeypatch.setattr(database, "user_cache_path", lambda name: tmp_path / "cache")
    cache_file = tmp_path / "cache" / f"mlflow-{database.version('mlflow')}.db.gz"
    cache_file.parent.mkdir()
    cache_file.write_bytes(content)
    for name in ("built", "cached"):
        (tmp_path / name).mkdir()
        (workspace := Workspace(tmp_path / name / "mlruns")).initialize_storage()
        monkeypatch.setattr(database, "_build_empty_database", None)
        with closing(sqlite3.connect(workspace.database)) as connection:
            experiments = connection.execute("SELECT name, artifact_location FROM experiments").fetchall()
            assert experiments == [("Default", f"{workspace.artifact_root}/0")]
            assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
