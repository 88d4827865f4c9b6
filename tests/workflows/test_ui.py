"""What MLflow's UI shows of the runs. tests/integration/test_mlflow_ui.py checks how it renders them."""

import json
import re
import socket
import time

import pytest
from user_models import write_config_directory

import foretick
from foretick.orchestration import experiment_overview
from foretick.testing import simulated_prices
from foretick.tracking import ui_state
from foretick.tracking.store import open_store

DESCRIPTION = "mlflow.note.content"
TABLE = simulated_prices(autocorrelation=0.5)


@pytest.fixture
def train_shrunk(workspace):
    config_dir = write_config_directory(workspace)
    return lambda share, *overrides: foretick.train(
        "model=shrunk", f"model.share={share}", *overrides, data=TABLE, config_dir=config_dir
    )


@pytest.fixture
def sweep_shrunk(workspace):
    config_dir = write_config_directory(workspace)
    space = "model.space.share.low=0", "model.space.share.high=0.5", "sweep.sampler=grid", "engine.workers=1"
    return lambda *overrides: foretick.sweep("model=shrunk", *space, *overrides, data=TABLE, config_dir=config_dir)


def get_description(client):
    return client.get_experiment_by_name("foretick").tags[DESCRIPTION]


def get_headline(client):
    return get_description(client).splitlines()[0]


def list_views(client):
    tags = client.get_experiment_by_name("foretick").tags
    return [json.loads(value) for key, value in tags.items() if key.startswith("mlflow.sharedViewState.")]


def list_dataset_names(client, run_id):
    return [item.dataset.name for item in client.get_run(run_id).inputs.dataset_inputs]


def update_overview():
    """What `foretick ui` does at intervals."""
    with open_store() as store:
        for experiment_id in store.list_experiment_ids():
            experiment_overview.update_overview(store, experiment_id)


def test_port_in_use_is_reported(workspace, cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert cli("ui", "--port", port) == (1, f"Error: Port {port} is in use. Choose another with --port.\n")


def test_ui_without_runs_fails_and_creates_no_files(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    exit_status, output = cli("ui")
    assert (exit_status, list(tmp_path.iterdir())) == (1, [])
    assert "foretick train" in output


def test_description_follows_a_rename_while_the_server_runs(client, train_shrunk, monkeypatch):
    run_id = train_shrunk(0.5).run_id

    def rename_run_and_wait(arguments, workspace):
        client.update_run(run_id, name="renamed")
        deadline = time.monotonic() + 10
        while "renamed" not in get_headline(client) and time.monotonic() < deadline:
            time.sleep(0.05)

    monkeypatch.setattr("foretick.workflows.ui._MIN_POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr("foretick.workflows.ui.run_mlflow", rename_run_and_wait)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    foretick.ui(port, browser=False)
    assert "[renamed]" in get_headline(client)


def test_description_names_the_first_row_of_compare_as_runs_are_added_and_deleted(client, train_shrunk):
    worst = train_shrunk(-0.5)
    assert worst.run_id in get_headline(client) and "**worse**" in get_headline(client)
    runs = [train_shrunk(share) for share in (0.5, 0.4)]
    description = get_description(client)
    first = foretick.compare().leaderboard.iloc[0]
    assert get_description(client) == description
    assert f"/runs/{first['run_id']}?" in get_headline(client)
    assert f"RMSE {first['val_relative_loss']:.4f} " in get_headline(client)
    assert f"test {first['test_relative_loss']:.4f}, {first['verdict'].replace('_', ' ')}" in description
    assert re.search(r"As of 20\S+ \d\d:\d\d UTC, among 3 runs", get_headline(client))

    foretick.delete_runs(*runs)
    assert worst.run_id in get_headline(client)
    client.update_run(worst.run_id, name="*a* <b>")
    update_overview()
    assert "[&#42;a&#42; &#60;b&#62;]" in get_headline(client)
    foretick.delete_runs(worst)
    assert get_headline(client).startswith("No run has validation forecasts.")
    assert DESCRIPTION not in client.get_experiment("0").tags


def test_description_that_a_user_edited_is_kept_until_it_is_cleared(client, train_shrunk):
    train_shrunk(0)
    experiment_id = client.get_experiment_by_name("foretick").experiment_id
    for text in (get_description(client).replace("leads", "is ahead"), "My notes"):
        client.set_experiment_tag(experiment_id, DESCRIPTION, text)
        run = train_shrunk(0.5)
        assert get_description(client) == text
    client.set_experiment_tag(experiment_id, DESCRIPTION, "")
    update_overview()
    assert "among 3 runs" in get_headline(client)
    losses = run.metrics["val_relative_rmse"], run.metrics["test_relative_rmse"]
    assert list_dataset_names(client, run.run_id) == [
        "val {:.4f} test {:.4f} {}".format(*losses, run.verdict.replace("_", " "))
    ]


def test_train_marks_the_description_of_a_large_experiment_as_outdated(client, train_shrunk, monkeypatch):
    monkeypatch.setattr(experiment_overview, "_BASE_RUN_LIMIT", 1)
    monkeypatch.setattr(experiment_overview, "_RUN_LIMIT_PER_CHANGE", 0)
    for share in (0, 0.25, 0.5):
        train_shrunk(share)
    assert get_headline(client).startswith("**Outdated") and get_headline(client).count("Outdated") == 1
    update_overview()
    assert "Outdated" not in get_headline(client) and "among 3 runs" in get_headline(client)


def test_description_of_many_symbols_counts_the_omitted_groups(client, monkeypatch):
    monkeypatch.setattr(experiment_overview, "_MAX_TASK_COUNT", 2)
    foretick.train("model=ewma", "target=volatility", "engine.workers=1", data=dict.fromkeys("CAB", TABLE))
    assert get_headline(client).startswith("**A volatility**: [ewma]")
    assert "QLIKE +0.0000 vs EWMA" in get_headline(client) and "2 more groups" in get_headline(client)
    assert re.findall(r"^- (\S+ \S+)", get_description(client), re.MULTILINE) == [
        *("**A volatility**,", "**B volatility**,"),
        "`foretick compare`",
    ]


def test_sweep_nests_its_winner_and_names_its_models_and_failed_trials(client, sweep_shrunk):
    sweep = sweep_shrunk("model.failure_mode=raise", "model.failure_trigger=0.25")
    parent, winner = client.get_run(sweep.sweep_id), client.get_run(sweep.run_id)
    assert winner.data.tags["mlflow.parentRunId"] == sweep.sweep_id
    assert sweep.run_id in parent.data.tags[DESCRIPTION]
    assert list_dataset_names(client, sweep.sweep_id)[0].startswith(
        f"val {sweep.metrics['val_relative_rmse']:.4f} in 3 trials, "
    )
    failed = client.get_run(sweep.trials.query("share == 0.25")["run_id"].item())
    assert re.fullmatch(r"trial \d \(failed\) share=0.25", failed.info.run_name)
    assert "planted" in failed.data.tags[DESCRIPTION]
    models = {model.name: model for model in client.search_logged_models([parent.info.experiment_id])}
    assert len(models) == 3
    metrics = {metric.key: metric.value for metric in models[f"best shrunk {sweep.symbol} {sweep.run_id[:6]}"].metrics}
    assert metrics["test_rmse"] == sweep.metrics["test_rmse"] == winner.data.metrics["test_rmse"]


@pytest.mark.integration
def test_extended_sweep_updates_its_view_and_keeps_an_edited_description(client, sweep_shrunk, monkeypatch):
    sweep = sweep_shrunk("sweep.trials=1", "sweep.prune=false")
    assert json.loads(list_views(client)[0]["state"])["compareRunCharts"] == []
    client.set_tag(sweep.sweep_id, DESCRIPTION, "My notes")
    assert sweep_shrunk("sweep.trials=3", "sweep.prune=false").sweep_id == sweep.sweep_id
    assert client.get_run(sweep.sweep_id).data.tags[DESCRIPTION] == "My notes"
    (view,) = list_views(client)
    state = json.loads(view["state"])
    assert [chart["selectedParams"] for chart in state["compareRunCharts"]] == [["share"]]
    assert len(client.search_runs(["1"], state["searchFilter"])) == 3

    monkeypatch.setattr(ui_state, "_MAX_VIEW_COUNT", 1)
    newer_sweep = sweep_shrunk("sweep.trials=1", "sweep.metric=r2")
    (view,) = list_views(client)
    assert newer_sweep.sweep_id[:6] in view["name"] and not json.loads(view["state"])["orderByAsc"]


@pytest.mark.parametrize(
    ("gammas", "expected_axes"),
    [
        (["0.1", "1e-05", "0.3"], [["C", "gamma"]]),
        (["scale", "0.1", "1e-05"], [["C"], ["C", "gamma"]]),
        ([None, None, None, "0.1", "0.2"], [["C"], ["C", "gamma"]]),
        (["scale", "scale", "scale", "0.1", "0.2"], [["C"]]),
        (["scale", "auto"], [["C", "gamma"]]),
    ],
)
def test_first_chart_draws_every_trial_and_no_axis_mixes_text_and_numbers(gammas, expected_axes):
    trials = [
        {"model": "svr", "C": str(index)} | ({"gamma": text} if text else {}) for index, text in enumerate(gammas)
    ]
    assert ui_state.choose_chart_axes(trials) == expected_axes
