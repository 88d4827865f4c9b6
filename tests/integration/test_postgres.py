"""MLflow's and Optuna's stores on a PostgreSQL server on loopback that requires a password."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from processes import find_free_port, wait_until

import foretick
from foretick.errors import StoreError
from foretick.tracking.store import open_store

pytestmark = pytest.mark.integration

PASSWORD = "hunter/?#:%zebra"


@pytest.fixture(scope="module")
def port():
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
    options = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        if options:
            shutil.chown(directory, "postgres")
        Path(directory, "password").write_text(PASSWORD)
        data_options = ["-D", f"{directory}/data"]
        authentication_options = ["-U", "team", "-A", "scram-sha-256", f"--pwfile={directory}/password"]
        subprocess.run(
            [bin_directory / "initdb", *data_options, *authentication_options, "-E", "UTF8", "-N"],
            check=True,
            **options,
        )
        address_options = ["-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(
            [bin_directory / "postgres", *data_options, *address_options, "-k", "", "-F"], **options
        ) as server:
            try:
                wait_until(
                    lambda: subprocess.run([bin_directory / "pg_isready", "-q", *address_options]).returncode == 0
                )
                yield port
            finally:
                server.send_signal(signal.SIGINT)  # fast shutdown, which does not wait for clients


def create_database(port, scheme="postgresql"):
    name = f"db_{uuid4().hex}"
    options = {"host": "127.0.0.1", "port": port, "user": "team", "password": PASSWORD, "dbname": "postgres"}
    with psycopg.connect(**options, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{scheme}://team:{PASSWORD}@127.0.0.1:{port}/{name}"


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg2", "postgresql+psycopg"])
def test_fusion_sweep_runs_and_stores_no_password(port, prices_csv, workspace, cli, monkeypatch, scheme):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", create_database(port, scheme))
    overrides = ["hybrid=fusion", "sweep.trials=1", "engine.workers=1", "backtest.refit_every=500", "output_dir=out"]
    status, output = cli("sweep", *prices_csv, *overrides, f"sweep.storage={create_database(port, scheme)}")
    assert status == 0, output
    with open_store() as store:
        runs = store.search_runs(store.list_experiment_ids())
    assert [len(run.name) for run in runs if run.kind == "trial"] == [250]
    assert "hunter" not in output + repr(runs)
    assert not [file for file in workspace.rglob("*") if file.is_file() and b"hunter" in file.read_bytes()]


def test_long_names_keys_and_values_are_truncated(port, prices_csv, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", create_database(port))
    monkeypatch.setenv("MLFLOW_TRUNCATE_LONG_VALUES", "false")
    foretick.promote(
        foretick.train(*prices_csv, "model=naive", f"data.symbol={'S' * 300}"), name="m", force=True, reason="test"
    )
    run_id = foretick.train(*prices_csv, "model=naive", f"tracking.run_name={'名' * 300}").run_id
    with open_store() as store:
        store.log_batch(
            run_id, params={"k" * 300 + suffix: "\0" + suffix * 9000 for suffix in "ab"}, tags={"t": "t" * 9000}
        )
        run = store.get_run(run_id)
    assert run.name == "名" * 247 + "..."
    assert [len(value) for key, value in run.params.items() if key.startswith("kkk")] == [6000, 6000]
    with pytest.raises(StoreError, match=r"value too long for type character varying\(250\)$"), open_store() as store:
        store.client.create_run("0", run_name="n" * 300)


def test_wrong_password_is_reported_without_installation_advice(port, workspace, cli):
    status, output = cli("sweep", "model=svr", f"sweep.storage={create_database(port).replace('zebra', 'wrong')}")
    assert status == 1
    assert "password authentication failed" in output
    assert "hunter" not in output
    assert "foretick[postgres]" not in output
