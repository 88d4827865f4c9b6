"""A local worker process, which runs one job at a time and exchanges messages with the coordinator over a pipe.

An executor is not used, because its threads would make the next fork unsafe, and it cannot report a job's progress.
"""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil  # type: ignore[import-untyped]

from foretick.execution.jobs import FailedJob, JobProgressCallback
from foretick.execution.worker import Job, block_sigint, execute_job, initialize_worker

_PROGRESS_INTERVAL_SECONDS = 0.1
_EXIT_TIMEOUT_SECONDS = 1


class WorkerProcess:
    """`warm_up` runs before the first job. `future` is that of the current job, or None if the worker is idle."""

    def __init__(self, environment: Mapping[str, str], use_fork: bool, warm_up: Callable[[], None] | None) -> None:
        from loky.backend import get_context

        self.environment = environment
        self.future: Future[object] | None = None
        self.connection, worker_connection = multiprocessing.Pipe()
        # Unlike the standard library's spawn method, loky's does not run the user's script again.
        context: Any = multiprocessing.get_context("fork") if use_fork else get_context("loky")
        arguments = worker_connection, os.getpid(), environment, warm_up
        options = {} if use_fork else {"env": environment}
        self._process = context.Process(target=_serve_jobs, args=arguments, daemon=True, **options)
        # Python warns of Arrow's native threads, which Arrow restarts after a fork.
        with block_sigint(not use_fork), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process.start()
        worker_connection.close()

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def start_job(self, job: Job) -> Future[object]:
        self.future = Future()
        with suppress(ConnectionError):  # `receive_message` reports that the process has died
            self.connection.send(job)
        return self.future

    def receive_message(self, on_progress: JobProgressCallback) -> None:
        """Report progress, or complete the future. Call it if `connection` is readable or the worker is dead."""
        assert self.future
        try:
            if not self.connection.poll():
                raise EOFError
            is_result, value = self.connection.recv()
        except EOFError, OSError:
            self._process.join(_EXIT_TIMEOUT_SECONDS)  # its pipe closes just before it exits
            self.terminate_process()
            self.future.set_exception(ChildProcessError(f"exit status {self._process.exitcode}"))
        else:
            if not is_result:
                on_progress(value)
                return
            self.future.set_result(value)
        self.future = None

    def terminate_process(self) -> None:
        """Kill the worker, and any process that a user's model started."""
        if self.is_alive:
            worker = psutil.Process(self._process.pid)
            for process in (*worker.children(recursive=True), worker):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.join()
        self.connection.close()


def _serve_jobs(
    connection: Connection, parent_pid: int, environment: Mapping[str, str], warm_up: Callable[[], None] | None
) -> None:
    """Each message to the coordinator is (True, a result) or (False, the completed fraction)."""
    os.environ.update(environment)
    multiprocessing.current_process().daemon = False  # a daemon may start no process
    initialize_worker(parent_pid)
    report_time = 0.0

    def report_progress(fraction: float) -> None:
        nonlocal report_time
        if time.monotonic() > report_time:
            report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            connection.send((False, fraction))

    if warm_up:
        warm_up()
    with suppress(EOFError, ConnectionError):  # the coordinator has exited
        while True:
            job, report_time = connection.recv(), time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            try:
                connection.send((True, execute_job(job, report_progress)))
            except Exception as error:  # another worker would fail in the same way
                connection.send((True, FailedJob.from_exception(error, type(job).__name__)))
