"""The contract of `sql_reader`: it returns the runs that MLflow's client returns."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow.entities import LoggedModelOutput

from foretick.tracking.client_reader import convert_run, search_client_runs
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.sql_reader import select_run, select_runs
from foretick.tracking.store import open_store


@pytest.fixture
def filled_store(tmp_path, monkeypatch):
    """A store whose runs MLflow's client wrote, their experiment's id, and their ids."""
    monkeypatch.chdir(tmp_path)
    with open_store() as store:
        client, experiment_id, run_ids = store.client, store.get_or_create_experiment("runs"), []
        client.create_run(store.get_or_create_experiment("other"), tags={"kind": "train"})
        for index, symbol in enumerate(["AAPL", "aapl", "A*[1]", '平安 "x"\n', "AAPL", "AAPL"]):
            tags = {"kind": "trial" if index % 2 else "train"} if index != 2 else {}
            run_ids.append(run_id := client.create_run(experiment_id, 1 + index // 2, tags).info.run_id)
            client.log_param(run_id, "data.symbol", symbol)
        for step, value in enumerate([0.1, 1 / 3]):
            client.log_metric(run_ids[0], "loss", value, step=step)
        client.log_metric(run_ids[0], "undefined", math.nan)
        client.log_metric(run_ids[0], "infinite", math.inf)
        model_ids = [client.create_logged_model(experiment_id).model_id for _ in range(3)]
        client.log_outputs(run_ids[0], list(map(LoggedModelOutput, model_ids, [1, 2, 0], strict=True)))
        client.set_terminated(run_ids[0])
        client.delete_run(run_ids[-1])
        yield store, experiment_id, run_ids


def format_rows(rows):
    """As text, in which NaN equals itself."""
    return [repr([sorted(field.items()) if isinstance(field, dict) else field for field in row]) for row in rows]


def test_runs_equal_those_of_mlflow(filled_store):
    store, experiment_id, run_ids = filled_store
    queries = [
        "",
        "tags.`kind` = 'train'",
        "tags.`kind` != 'trial'",
        "tags.`kind` IS NULL AND params.`data.symbol` LIKE '%'",
        "attributes.status = 'FINISHED' AND tags.`kind` = 'train'",
        "attributes.status = 'RUNNING' AND tags.`kind` = 'trial' AND params.`data.symbol` = 'aapl'",
        "params.`data.symbol` LIKE 'A_P%'",
        "params.`data.symbol` LIKE 'A*[1]'",
        "params.`data.symbol` ILIKE 'aA_l'",
        f"run_id = '{run_ids[1]}'",
        f"attributes.run_id LIKE '{run_ids[2][:6]}%'",
        f"attributes.run_id IN ('{run_ids[0]}', '{run_ids[3]}', '{run_ids[-1]}')",
    ]
    for query in queries:
        for deleted, max_count in ((False, None), (False, 1), (True, None)):
            expected = search_client_runs(store.client, [experiment_id], query, deleted, max_count)
            rows = select_runs(store.connection, [experiment_id], query, deleted, max_count)
            assert format_rows(rows) == format_rows(expected), query
            assert rows or deleted
    expected = [convert_run(store.client.get_run(run_id)) for run_id in run_ids]
    assert format_rows(select_run(store.connection, run_id) for run_id in run_ids) == format_rows(expected)
    assert store.find_run("0" * 32) is None


def test_other_queries_go_to_mlflow_and_any_thread_can_read(filled_store):
    store, experiment_id, run_ids = filled_store
    assert select_runs(store.connection, [experiment_id], "metrics.loss > 0", False, None) is None
    assert [run.id for run in store.search_runs([experiment_id], "metrics.loss > 0")] == run_ids[:1]
    with ThreadPoolExecutor(1) as executor:  # as `foretick ui` does
        assert executor.submit(store.get_run, run_ids[0]).result().metrics["loss"] == 1 / 3


def test_missing_local_artifact_is_reported_without_mlflows_client(workspace):
    with open_store() as store:
        run_id = store.start_run(store.get_or_create_experiment("study"), "run", {})
        assert store.read_files(run_id) == {}
        with pytest.raises(DamagedItemError, match=r"its forecasts\.csv is missing"):
            store.read_file(run_id, "forecasts.csv")
        assert "client" not in vars(store)


def test_remote_artifacts_have_no_local_directory(workspace):
    with open_store() as store:
        run_id = store.start_run(store.experiments.create_experiment("remote", "s3://bucket/runs", {}), "run", {})
        assert store.find_local_directory(run_id) is None
