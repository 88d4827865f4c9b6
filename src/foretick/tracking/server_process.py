"""Run MLflow's UI and model server as foreground subprocesses that listen on the loopback address."""

import errno
import os
import signal
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress

from foretick.errors import ConfigError
from foretick.signals import override_signal_handlers
from foretick.tracking.workspace import Workspace

LOOPBACK = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECONDS = 10


def run_mlflow(arguments: Sequence[str], workspace: Workspace) -> int:
    """Run `mlflow ARGUMENTS` on the workspace's store, and return its exit status, or 0 if a signal stopped it."""
    return _run_module(["mlflow", *arguments], workspace)


def run_model_server(model_uri: str, port: int, workspace: Workspace) -> int:
    """Serve a saved model with limits on each request. The return value is as for `run_mlflow`."""
    return _run_module(["foretick.tracking.model_server", model_uri, LOOPBACK, str(port)], workspace)


def _run_module(arguments: Sequence[str], workspace: Workspace) -> int:
    """Run `python -m ARGUMENTS`. No child process outlives the call."""
    with override_signal_handlers(_list_termination_signals(), signal.default_int_handler):
        # A new session puts MLflow and the server that it starts in one process group, which one signal stops.
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments], env=_build_environment(workspace), start_new_session=True
        )
        try:
            return process.wait()
        except KeyboardInterrupt:
            return 0
        finally:
            _terminate_process_group(process)


def validate_port(port: int) -> None:
    """Raise ConfigError unless a server can bind `port` on the loopback address."""
    if not 0 < port < 2**16:
        raise ConfigError(f"--port {port} must be between 1 and 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        problem = (
            "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({os.strerror(error.errno or 0)})"
        )
        raise ConfigError(f"Port {port} {problem}. Choose another with --port.") from None


def _build_environment(workspace: Workspace) -> dict[str, str]:
    return {
        **os.environ,
        # MLflow looks for its servers' executables on PATH.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "MLFLOW_HOST": LOOPBACK,
        "MLFLOW_TRACKING_URI": workspace.tracking_uri,
        "MLFLOW_REGISTRY_URI": workspace.tracking_uri,
        "MLFLOW_BACKEND_STORE_URI": workspace.tracking_uri,
        "MLFLOW_REGISTRY_STORE_URI": workspace.tracking_uri,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "PYTHONWARNINGS": os.environ.get("PYTHONWARNINGS", "ignore:starlette.middleware.wsgi is deprecated"),
        # Only GenAI features use these, and the job runner starts a dozen processes.
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }


def _list_termination_signals() -> list[int]:
    """Return SIGINT, SIGTERM and SIGHUP, excluding any that is ignored, as SIGHUP is under nohup."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _terminate_process_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
        return
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(process.pid, signal_number)
            process.wait(_SHUTDOWN_TIMEOUT_SECONDS)
