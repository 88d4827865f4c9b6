"""Wall time, CPU time and peak memory of a command and its child processes, on Linux."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

FORETICK_COMMAND = [sys.executable, "-m", "foretick"]
SINGLE_THREAD_VARIABLES = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
RSS_INTERVAL_SECONDS = 0.1
PSS_CPU_FRACTION = 0.015
"""Reading a PSS walks the process's page tables, so PSS samples are spaced to use this fraction of one core."""


@dataclass(frozen=True)
class Measurement:
    """`total_megabytes` and `pss_megabytes` are the peak sums over the command's processes of their RSS and their PSS.

    RSS counts a shared page once in each process, and PSS once in all. `parent_cpu_seconds` excludes child processes.
    """

    seconds: float
    parent_cpu_seconds: float
    total_megabytes: float
    pss_megabytes: float
    stdout: str


class MemorySampler(threading.Thread):
    """Records the peak memory of process `pid` and its descendants, until `stop_event` is set."""

    def __init__(self, pid):
        super().__init__(daemon=True)
        self.stop_event = threading.Event()
        self.rss_bytes = self.pss_bytes = 0
        self._processes, self._seen_pids = {pid: psutil.Process(pid)}, set()

    def run(self):
        next_pss_time = 0
        while not self.stop_event.wait(RSS_INTERVAL_SECONDS):
            self._update_processes()
            self.rss_bytes = max(self.rss_bytes, self._sum_sizes(lambda process: process.memory_info().rss))
            if time.monotonic() >= next_pss_time:
                start_time = time.thread_time()
                self.pss_bytes = max(self.pss_bytes, self._sum_sizes(lambda process: process.memory_full_info().pss))
                next_pss_time = time.monotonic() + (time.thread_time() - start_time) / PSS_CPU_FRACTION

    def _update_processes(self):
        """Read the parent of new processes only. `Process.children` reads that of every process on each call."""
        pids = set(psutil.pids())
        for pid in sorted(pids - self._seen_pids):
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).ppid() in self._processes:
                    self._processes[pid] = process
        self._processes = {pid: process for pid, process in self._processes.items() if pid in pids}
        self._seen_pids = pids

    def _sum_sizes(self, read_size):
        total_bytes = 0
        for process in self._processes.values():
            with suppress(psutil.Error):
                total_bytes += read_size(process)
        return total_bytes


def measure_command(command, working_directory, variables=None):
    """Run `command` with the extra environment `variables`. Raise SubprocessError on a non-zero exit status."""
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"} | (variables or {})
    for name in ("PYTHONDONTWRITEBYTECODE", "MLFLOW_TRACKING_URI"):
        environment.pop(name, None)
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        with subprocess.Popen(
            list(map(str, command)), cwd=working_directory, env=environment, stdout=stdout, stderr=stderr
        ) as process:
            (sampler := MemorySampler(process.pid)).start()
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # leaves a zombie, whose CPU times can be read
            seconds, cpu_times = time.perf_counter() - start_time, psutil.Process(process.pid).cpu_times()
            sampler.stop_event.set()
            sampler.join()
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            output = stdout.read()[-2000:] + stderr.read()[-2000:]
            raise subprocess.SubprocessError(f"{command} exited with status {process.returncode}:\n{output}")
        megabytes = sampler.rss_bytes / 2**20, sampler.pss_bytes / 2**20
        return Measurement(seconds, cpu_times.user + cpu_times.system, *megabytes, stdout.read())
