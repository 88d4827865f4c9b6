"""A shared deployment, all on loopback: two Ray nodes, and an MLflow server and the studies on PostgreSQL."""

import os
import secrets
import signal
import subprocess
import tempfile

import optuna
import pandas as pd
import pytest
from mlflow import MlflowClient
from processes import BIN, find_free_port, run_process, start_command, wait_for_exit, wait_until

from foretick.execution.ray_engine import NO_HTTP_ENVIRONMENT

pytest.importorskip("ray")
pytestmark = pytest.mark.integration

SWEEP = ["sweep", "model=svr", "data.start=2013-01-01", "sweep.trials=24", "output_dir=out"]


@pytest.fixture
def cluster(monkeypatch):
    """The head node's address, and the process of a second node."""
    port = find_free_port()
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # `ray start` requires one, and generates none
    address = f"127.0.0.2:{port}"  # Ray replaces 127.0.0.1 with the network address
    node = ["ray", "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.2", "--object-store-memory=100000000"]
    head = ["--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"]

    def get_ray_status():
        status = subprocess.run([BIN / "ray", "status", "--address", address], capture_output=True, text=True)
        return status.stdout

    with (
        tempfile.TemporaryDirectory() as directory,
        run_process(*node, *head, f"--temp-dir={directory}", env=NO_HTTP_ENVIRONMENT),
    ):
        wait_until(lambda: "/1.0 CPU" in get_ray_status())
        with run_process(*node, f"--address={address}", env=NO_HTTP_ENVIRONMENT) as second:
            wait_until(lambda: "/2.0 CPU" in get_ray_status())
            yield address, second


def test_sweep_survives_a_lost_node_and_promotes_and_forecasts_through_a_shared_server(
    postgres, server, cluster, tmp_path
):
    address, second_node = cluster
    standalone, team, colleague = (tmp_path / name for name in ("standalone", "team", "colleague"))
    for directory in (standalone, team, colleague):
        directory.mkdir()
    wait_for_exit(start_command(*SWEEP, "engine.workers=1", cwd=standalone))

    server_environment, client = {"MLFLOW_TRACKING_URI": server}, MlflowClient(server, server)
    remote_overrides = ["engine=ray", f"engine.address={address}", f"sweep.storage={postgres}/optuna"]
    sweep = start_command(*SWEEP, *remote_overrides, cwd=team, env=server_environment)

    def list_trial_runs():
        experiment = client.get_experiment_by_name("foretick")
        return client.search_runs([experiment.experiment_id], "tags.foretick.kind = 'trial'") if experiment else []

    wait_until(lambda: len(list_trial_runs()) >= 6 or sweep.poll() is not None)
    os.killpg(second_node.pid, signal.SIGKILL)
    assert len(list_trial_runs()) < 24
    wait_for_exit(sweep)

    expected, actual = (pd.read_csv(directory / "out" / "trials.csv") for directory in (standalone, team))
    pd.testing.assert_frame_equal(actual.drop(columns="run_id"), expected.drop(columns="run_id"))
    assert {run.info.run_id for run in list_trial_runs()} == set(actual["run_id"])
    (name,) = optuna.get_all_study_names(f"{postgres}/optuna")
    assert len(optuna.load_study(study_name=name, storage=f"{postgres}/optuna").trials) == 24
    assert "secret" not in (team / "out" / "config.yaml").read_text()
    assert not (team / "mlruns" / "mlflow.db").exists()

    for directory, env in ((standalone, None), (colleague, server_environment)):
        wait_for_exit(start_command("promote", "--best", "--name", "index", cwd=directory, env=env))
        wait_for_exit(start_command("forecast", "index", "--output", "next.csv", cwd=directory, env=env))
    assert client.get_model_version_by_alias("index", "champion").version == "1"
    assert (colleague / "next.csv").read_text() == (standalone / "next.csv").read_text()
