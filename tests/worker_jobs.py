"""Jobs that a worker process can import."""

import multiprocessing
import os
import subprocess
import sys
import time
from dataclasses import dataclass

SLEEP_COMMAND = [sys.executable, "-c", "import time; time.sleep(60)"]


@dataclass(frozen=True)
class ProgressJob:
    timeout = None

    def run(self, fit_cache, on_progress=None):
        time.sleep(0.15)
        on_progress(0.5)
        return os.getpid(), multiprocessing.current_process().daemon, subprocess.Popen(SLEEP_COMMAND).pid


@dataclass(frozen=True)
class CrashingJob:
    timeout = None

    def run(self, fit_cache, on_progress=None):
        os._exit(3)


@dataclass(frozen=True)
class RaisingJob:
    timeout = None

    def run(self, fit_cache, on_progress=None):
        raise EOFError("the archive is truncated")
