"""The code that runs in a worker process, local or on Ray: initialization, job execution and timeouts."""

import ctypes
import faulthandler
import functools
import gc
import importlib
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Protocol

import pandas as pd

from foretick.evaluation.backtest import fit_model_copy
from foretick.evaluation.run_spec import RunSpec
from foretick.execution.jobs import JobProgressCallback
from foretick.hybrids.fit_cache import FitCache
from foretick.models.specs import build_model

WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_WARM_UP_BAR_COUNT = 60
_MAX_TIMER_SECONDS = 2e9  # 63 years: a longer timer overflows

_fit_cache = FitCache()


class Job[Result = object](Protocol):
    """A picklable unit of work whose result depends only on its fields. `timeout` is in seconds."""

    @property
    def timeout(self) -> float | None: ...

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> Result: ...


def execute_job(job: Job, on_progress: JobProgressCallback | None = None) -> object:
    """A job that exceeds its timeout terminates this process, the only way to interrupt a loop in compiled code."""
    configure_allocator()
    if job.timeout is None:
        return job.run(_fit_cache, on_progress)
    with open(os.devnull, "w") as null_device:  # noqa: PTH123
        faulthandler.dump_traceback_later(min(job.timeout, _MAX_TIMER_SECONDS), exit=True, file=null_device)
        try:
            return job.run(_fit_cache, on_progress)
        finally:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def block_sigint(is_spawning: bool) -> Iterator[None]:
    """A worker started in this block inherits a mask for SIGINT, which protects it until `initialize_worker` runs."""
    if sys.platform == "win32":
        yield
        return
    if is_spawning:
        resource_tracker.ensure_running()  # loky needs it, and starting it would unblock SIGINT
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when process `parent_pid` terminates, even by SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a forked worker inherits the command's handler
    gc.set_threshold(100_000)  # as in the command line
    gc.freeze()  # scanning inherited objects would copy their pages
    threading.Thread(target=_exit_with_process, args=(parent_pid,), daemon=True).start()


def _exit_with_process(pid: int) -> None:
    import psutil  # type: ignore[import-untyped]

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # Process.wait() would block until a killed process is reaped, which may itself wait for this worker's pipes.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


@functools.cache
def configure_allocator() -> None:
    """Make glibc reuse freed memory, since page faults take half of an LSTM's training time.

    The setting is process-wide, so only foretick's own commands and workers call this.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def preload_libraries() -> None:
    """Import what the coordinator and every worker need to score a backtest, so that forked workers inherit it."""
    importlib.import_module("scipy.special")


def warm_up_worker(run_spec: RunSpec, table: pd.DataFrame) -> None:
    """Fit the model on a few bars, so that its libraries load while the parent process opens the store."""
    with suppress(Exception):  # a job reports any error that is not due to the few bars
        bars = run_spec.target.make_bars(table)[:_WARM_UP_BAR_COUNT]
        fit_model_copy(build_model(run_spec.model_spec), bars)
