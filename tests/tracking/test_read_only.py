"""Commands in a workspace that the user cannot write to."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import foretick
from foretick.testing import simulated_prices

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a directory's mode has no effect on Windows")

UNPRIVILEGED_ID = 65534
RUN_COMMANDS_SCRIPT = """
import contextlib, io, json, sys
from foretick.cli import main

results = []
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        try:
            main(command.split())
        except SystemExit as error:
            results.append([error.code, " ".join(output.getvalue().split())])
print(json.dumps(results))
"""


@pytest.fixture
def public_directory():
    """A directory that any user can write to. Only its owner can enter pytest's `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


def make_read_only(directory):
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)


def read_directory_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def run_unprivileged(project, *commands):
    """Return each command's exit status and output. Root ignores file modes, so it switches to another user."""
    user = {"user": UNPRIVILEGED_ID, "group": UNPRIVILEGED_ID, "extra_groups": []} if os.getuid() == 0 else {}
    options = {"cwd": project, "env": os.environ | {"HOME": str(project.parent)}, "capture_output": True, **user}
    if (
        user
        and subprocess.run(
            [shutil.which("test"), "-r", sys.executable, "-a", "-r", foretick.__file__], **options
        ).returncode
    ):
        pytest.skip("an unprivileged user cannot read this Python environment")
    process = subprocess.run([sys.executable, "-c", RUN_COMMANDS_SCRIPT, *commands], text=True, **options)
    assert (process.returncode, "Traceback" in process.stderr) == (0, False), process.stderr
    return json.loads(process.stdout)


def test_reading_commands_work_and_writing_commands_are_refused(workspace, public_directory):
    table = simulated_prices(400)
    table.to_csv("prices.csv", index=False)
    run = foretick.train("model=naive", data=table[:390])
    foretick.promote(run, name="m")
    foretick.forecast("m", table[:390])
    # The copy's database has the original's artifact paths, and its last transactions are still in the WAL file.
    project = shutil.copytree(workspace, public_directory / "project", ignore=shutil.ignore_patterns("*-shm"))
    shutil.rmtree(workspace / "mlruns" / "artifacts")
    make_read_only(project)
    original_files = read_directory_tree(project)

    expected_outputs = {
        "history m": "The champion is version 1.",
        f"replay {run.run_id}": "Match",
        "compare --output-dir ../report": "Report: ../report/report.html",
        "forecast m --data prices.csv --output ../next.csv": "not recorded in the ledger",
        "monitor m --data prices.csv": "1 forecast scored",
    }
    writing_commands = [
        *("train model=naive", "sweep model=svr engine.workers=1", "refit m", "rollback m"),
        *(f"promote {run.run_id} --name other", f"import prices.csv --like {run.run_id}"),
    ]
    results = run_unprivileged(project, *expected_outputs, *writing_commands)
    for (exit_status, output), expected_output in zip(results, expected_outputs.values(), strict=False):
        assert (exit_status, expected_output in output) == (0, True), output
    for exit_status, output in results[len(expected_outputs) :]:
        assert (exit_status, output.count("mlruns is read-only")) == (1, 1), output
    assert pd.read_csv(public_directory / "next.csv")["forecast"].item() == pytest.approx(table["close"].iloc[-1])
    assert list(pd.read_csv(public_directory / "report" / "leaderboard.csv")["run_id"]) == [run.run_id]
    assert read_directory_tree(project) == original_files


@pytest.mark.parametrize("is_database_open", [False, True])
def test_history_is_read_with_and_without_a_concurrent_writer(workspace, public_directory, is_database_open):
    foretick.promote(foretick.train("model=naive", data=simulated_prices()), name="m")
    project = shutil.copytree(workspace, public_directory / "project")
    with closing(sqlite3.connect(project / "mlruns" / "mlflow.db", autocommit=True)) as connection:
        connection.execute("UPDATE model_version_tags SET value = 'renamed' WHERE key = 'foretick.model'")
        if not is_database_open:
            connection.close()
        make_read_only(project)
        ((exit_status, output),) = run_unprivileged(project, "history m")
    assert (exit_status, "renamed" in output) == (0, True), output


@pytest.mark.parametrize("name", ["ledger.db", "locks/workspace.lock"])
def test_one_read_only_file_is_named_and_does_not_stop_forecasts(workspace, public_directory, name):
    table = simulated_prices(400)
    table.to_csv("prices.csv", index=False)
    foretick.promote(foretick.train("model=naive", data=table[:390]), name="m")
    foretick.forecast("m", table[:390])
    project = shutil.copytree(workspace, public_directory / "project", ignore=shutil.ignore_patterns("*-shm"))
    (project / "mlruns" / name).touch()
    for path in (project, *project.rglob("*")):
        path.chmod(0o444 if path == project / "mlruns" / name else 0o777)
    forecast, monitor = run_unprivileged(project, "forecast m --data prices.csv", "monitor m --data prices.csv")
    assert (forecast[0], f"{name} is read-only" in forecast[1]) == (0, True), forecast
    assert (monitor[0], "1 forecast scored" in monitor[1]) == (0, True), monitor
