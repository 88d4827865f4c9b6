import os
import shutil
import signal
from pathlib import Path

import pytest

# Tests run in parallel, so each is limited to one thread.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

pytest_plugins = ["yahoo_replies"]

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """Real prices and published data sets, which cannot be redistributed. Skips the test if they are absent."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("the reference data in ../shared/data is absent")
    return REFERENCE_DATA


@pytest.fixture(scope="session")
def empty_workspace(tmp_path_factory):
    from foretick.tracking.workspace import Workspace

    workspace = Workspace(tmp_path_factory.mktemp("template") / "mlruns")
    workspace.initialize_storage()
    return workspace.root


@pytest.fixture
def workspace(empty_workspace, tmp_path, monkeypatch):
    """The working directory, with an empty `mlruns/`. Copying a template avoids a second of database setup."""
    shutil.copytree(empty_workspace, tmp_path / "mlruns")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def client(workspace):
    """An unmodified MLflow client for the workspace's database."""
    from mlflow import MlflowClient

    uri = f"sqlite:///{workspace}/mlruns/mlflow.db"
    return MlflowClient(uri, uri)


@pytest.fixture
def cli(capsys):
    """A function that runs a command in this process, and returns its exit status and its stdout plus stderr."""
    from foretick.cli import main

    def run_command(*arguments):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as exit_info:
                main([str(argument) for argument in arguments])
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        captured = capsys.readouterr()
        return exit_info.value.code, captured.out + captured.err

    return run_command


@pytest.fixture
def prices_csv(workspace):
    """The overrides that select prices.csv in the workspace: 361 bars with a return autocorrelation of 0.5."""
    from foretick.testing import simulated_prices

    simulated_prices(autocorrelation=0.5).to_csv(workspace / "prices.csv", index=False)
    return ["data=file", "data.path=prices.csv"]
