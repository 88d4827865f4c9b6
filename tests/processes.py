"""foretick subprocesses, for tests that signal or kill them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

BIN = Path(sys.executable).parent


def start_command(*arguments, cwd=None, env=None, **options):
    command = [sys.executable, "-m", "foretick", *map(str, arguments)]
    environment = os.environ | (env or {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **streams, **options)


def wait_for_exit(process, expected_status=0):
    """Assert that `process` exits with `expected_status` and no traceback, and return its output."""
    output = process.communicate(timeout=600)[0]
    assert process.returncode == expected_status, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} seconds"
        time.sleep(0.005)


def count_recorded_trials(directory):
    return sum(log.read_bytes().count(b'"run_id"') for log in Path(directory).glob("mlruns/studies/*.log"))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_process(*command, env=None, **options):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    null_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        list(map(str, command)), env=environment, start_new_session=True, **null_streams, **options
    )
    try:
        yield process
    finally:
        for signal_number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(15)


class VisibleDevicesJob:
    """A job for worker processes, which can import this module but not a test module."""

    timeout = None

    def run(self, fit_cache, on_progress=None):
        return os.environ["CUDA_VISIBLE_DEVICES"]
