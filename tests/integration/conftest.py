"""An MLflow server on PostgreSQL, both on loopback."""

import os
import shutil
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from processes import find_free_port, run_process, wait_until


@pytest.fixture
def postgres():
    """The URL of a server, without a database name. It has the databases `mlflow` and `optuna`."""
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
    options = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}  # it refuses to run as root
    port = find_free_port()
    client = ["-h", "127.0.0.1", "-p", str(port), "-U", "team"]
    with tempfile.TemporaryDirectory() as directory:
        if options:
            shutil.chown(directory, "postgres")
        subprocess.run(
            [bin_directory / "initdb", "-D", directory, "-U", "team", "-A", "trust", "-N"], check=True, **options
        )
        with run_process(
            bin_directory / "postgres", "-D", directory, "-h", "127.0.0.1", "-p", port, "-k", "", "-F", **options
        ):
            wait_until(lambda: subprocess.run([bin_directory / "pg_isready", "-q", *client]).returncode == 0)
            for name in ("mlflow", "optuna"):
                subprocess.run([bin_directory / "createdb", *client, name], check=True)
            yield f"postgresql+psycopg2://team:secret@127.0.0.1:{port}"


@pytest.fixture
def server(postgres, tmp_path_factory):
    port, artifacts = find_free_port(), tmp_path_factory.mktemp("artifacts")
    url = f"http://127.0.0.1:{port}"

    def is_healthy():
        with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return True

    stores = ["--backend-store-uri", f"{postgres}/mlflow", "--artifacts-destination", artifacts]
    minimal_environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    with run_process(
        "mlflow",
        "server",
        *stores,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
        env=minimal_environment,
        cwd=artifacts,
    ):
        wait_until(is_healthy)
        yield url
