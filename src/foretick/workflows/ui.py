"""The `ui` command: serve MLflow's UI for the workspace's runs."""

import socket
import threading
import time
import webbrowser
from collections.abc import Callable

from foretick.credentials import mask_url
from foretick.errors import ConfigError, StoreError
from foretick.orchestration.experiment_overview import update_overview
from foretick.tracking.server_process import LOOPBACK, run_mlflow, validate_port
from foretick.tracking.storage_errors import suppress_storage_errors
from foretick.tracking.store import open_store
from foretick.tracking.ui_state import find_latest_experiment, format_runs_route

_MIN_POLL_INTERVAL_SECONDS = 2
_IDLE_TO_BUSY_RATIO = 20
"""The poll interval is this many times a poll's duration, so that a large workspace takes little CPU time."""


def ui(port: int = 5000, browser: bool = True, announce: Callable[[str], None] = print) -> None:
    """Serve the UI on the loopback address until interrupted.

    Once it accepts connections, the URL of the latest runs is passed to `announce` and, if `browser` is set, opened.
    Meanwhile each experiment's description follows the runs that are added, renamed, deleted and restored.
    """
    with open_store(create=False) as store:
        workspace = store.workspace
        if workspace.external_uri and workspace.external_uri.startswith(("http", "databricks")):
            raise ConfigError(
                f"MLFLOW_TRACKING_URI names {mask_url(workspace.external_uri)}, which has its own UI. "
                "Open that, or unset it."
            )
        validate_port(port)
        if experiment_id := find_latest_experiment(store):
            update_overview(store, experiment_id)
        url = f"http://{LOOPBACK}:{port}/{format_runs_route(experiment_id)}"
    server_exited = threading.Event()

    def announce_when_listening() -> None:
        while not server_exited.wait(0.25):
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, port)) == 0:
                    announce(url)
                    if browser:
                        webbrowser.open(url)
                    return

    threading.Thread(target=announce_when_listening, daemon=True).start()
    threading.Thread(target=_follow_run_changes, args=(server_exited,), daemon=True).start()
    arguments = [
        *("server", "--port", str(port), "--workers", "1"),
        *("--no-serve-artifacts", "--default-artifact-root", workspace.artifact_root),
        *("--uvicorn-opts", "--log-level warning"),
    ]
    try:
        if exit_status := run_mlflow(arguments, workspace):
            raise StoreError(f"MLflow's UI exited with status {exit_status}. See its messages above.")
    finally:
        server_exited.set()


def _follow_run_changes(server_exited: threading.Event) -> None:
    """MLflow has no event for a change to a run, so the experiments are polled."""
    interval = 0.0
    with suppress_storage_errors(), open_store(create=False) as store:
        while not server_exited.wait(max(_MIN_POLL_INTERVAL_SECONDS, interval)):
            start_time = time.thread_time()
            with suppress_storage_errors():
                for experiment_id in store.list_experiment_ids():
                    update_overview(store, experiment_id)
            interval = _IDLE_TO_BUSY_RATIO * (time.thread_time() - start_time)
