"""Sweeps in real processes that are killed, run concurrently or run out of disk space."""

import json
import os
import resource
import signal
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from processes import count_recorded_trials, start_command, wait_for_exit, wait_until

pytestmark = pytest.mark.integration

SWEEP = ["sweep", "hybrid=arima_svr", "data.start=2016-01-01", "sweep.trials=18", "sweep.batch=4", "output_dir=out"]


def read_results(directory):
    trials = pd.read_csv(directory / "out" / "trials.csv").drop(columns="run_id")
    return trials.to_csv(), (directory / "out" / "forecasts.csv").read_text()


def list_runs(directory):
    client = MlflowClient(f"sqlite:///{directory}/mlruns/mlflow.db")
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def list_runs_of_kind(directory, kind):
    return [run for run in list_runs(directory) if run.data.tags["foretick.kind"] == kind]


@pytest.fixture(scope="module")
def uninterrupted_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    wait_for_exit(start_command(*SWEEP, "engine.workers=1", cwd=directory))
    return read_results(directory)


@pytest.mark.parametrize("engine", ["local", "ray"])
def test_two_workers_give_the_results_of_one_worker(uninterrupted_results, workspace, engine):
    if engine == "ray":
        pytest.importorskip("ray")
    wait_for_exit(start_command(*SWEEP, f"engine={engine}", "engine.workers=2"))
    assert read_results(workspace) == uninterrupted_results


def test_repeatedly_interrupted_sweep_equals_an_uninterrupted_one(uninterrupted_results, tmp_path):
    interruptions = [
        (signal.SIGKILL, lambda: (tmp_path / "mlruns" / "foretick.json").exists()),  # while the database is made
        (signal.SIGKILL, lambda: any(tmp_path.glob("mlruns/locks/process-*"))),  # while the parent run is made
        (signal.SIGKILL, lambda: any(tmp_path.glob("mlruns/artifacts/*/models/*"))),  # while a trial is written
        (signal.SIGKILL, lambda: count_recorded_trials(tmp_path) >= 2),
        (signal.SIGINT, lambda: count_recorded_trials(tmp_path) > max(4, previous_count)),
        (signal.SIGTERM, lambda: count_recorded_trials(tmp_path) > max(8, previous_count)),
        (signal.SIGKILL, lambda: count_recorded_trials(tmp_path) >= 14),
        (signal.SIGKILL, lambda: any(tmp_path.glob("mlruns/artifacts/*/*/artifacts/forecasts.csv"))),  # the winner
    ]
    finished = set()
    for signal_number, is_triggered in interruptions:
        previous_count = count_recorded_trials(tmp_path)
        process = start_command(*SWEEP, "engine.workers=2", cwd=tmp_path)
        wait_until(lambda: is_triggered() or process.poll() is not None)  # noqa: B023
        assert process.poll() is None, wait_for_exit(process)
        # A terminal's Ctrl-C goes to the workers too. The others go to the parent alone, whose workers must then exit.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        output = wait_for_exit(process, -signal_number if signal_number == signal.SIGKILL else 128 + signal_number)
        if signal_number != signal.SIGKILL:
            assert "Stopped." in output
            assert "RUNNING" not in {run.info.status for run in list_runs(tmp_path)}
        if count_recorded_trials(tmp_path):
            finished |= {
                run.info.run_id for run in list_runs_of_kind(tmp_path, "trial") if run.info.status == "FINISHED"
            }
    wait_for_exit(start_command(*SWEEP, cwd=tmp_path))
    assert read_results(tmp_path) == uninterrupted_results
    trials = set(pd.read_csv(tmp_path / "out" / "trials.csv")["run_id"])
    assert finished <= trials == {run.info.run_id for run in list_runs_of_kind(tmp_path, "trial")}
    assert [run.info.status for kind in ("sweep", "winner") for run in list_runs_of_kind(tmp_path, kind)] == [
        "FINISHED"
    ] * 2
    assert "RUNNING" not in {run.info.status for run in list_runs(tmp_path)}


def test_sigint_during_worker_startup_prints_one_line(workspace):
    process = start_command(*SWEEP, "engine.workers=2")

    def count_workers():
        children = (child.as_dict(["cmdline"])["cmdline"] for child in psutil.Process(process.pid).children())
        with suppress(psutil.NoSuchProcess):
            return sum("resource_tracker" not in " ".join(arguments or []) for arguments in children)

    wait_until(lambda: count_workers() == 2)
    time.sleep(0.1)  # until a worker's interpreter has started, Ctrl-C terminates it silently
    os.killpg(process.pid, signal.SIGINT)
    assert len(wait_for_exit(process, 130).splitlines()) == 1


def test_concurrent_commands_on_a_new_workspace_all_succeed(tmp_path):
    commands = [["train", "model=drift"], ["sweep", "sweep.trials=3"], ["sweep", "sweep.trials=3"]]
    for process in [start_command(*command, cwd=tmp_path) for command in commands]:
        wait_for_exit(process)
    assert [len(list_runs_of_kind(tmp_path, kind)) for kind in ("train", "sweep", "trial", "winner")] == [1, 1, 3, 1]


@pytest.mark.parametrize("max_file_size", [60_000, 600_000], ids=["at an artifact", "at the database"])
def test_full_disk_gives_a_clear_error_and_preserves_earlier_runs(workspace, max_file_size):
    """A file size limit simulates a full disk, since only root can mount a small one."""
    wait_for_exit(start_command("train", "output_dir=first"))
    train_summary = json.loads((workspace / "first" / "summary.json").read_text())

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

    assert "The disk is full" in wait_for_exit(start_command("sweep", "sweep.trials=12", preexec_fn=limit_file_size), 1)
    wait_for_exit(start_command("sweep", "sweep.trials=12", "output_dir=out"))
    assert len(list_runs_of_kind(workspace, "trial")) == 12
    assert "RUNNING" not in {run.info.status for run in list_runs(workspace)}
    assert list_runs_of_kind(workspace, "train")[0].data.metrics == train_summary["metrics"]
    assert "Match:" in wait_for_exit(start_command("replay", train_summary["run_id"]))
