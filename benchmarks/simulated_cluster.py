"""An engine with many workers whose trials each last one second, to measure how many the coordinator can feed."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

from foretick.execution.engines import Engine
from foretick.execution.worker import execute_job

WORKER_COUNT, TRIAL_SECONDS = 100, 1
REAL_TRIAL_COUNT = 10


class SimulatedCluster(Engine):
    """Each worker is a thread that sleeps for TRIAL_SECONDS, and returns a copy of an earlier trial's outcome.

    Only the first REAL_TRIAL_COUNT trials are computed, since the others would take this process's GIL and CPU time.
    Jobs and outcomes are pickled, as for a real worker. `trial_starts` has the wall and CPU time of each submission.
    """

    capacity = WORKER_COUNT

    def __init__(self):
        super().__init__()
        self.trial_starts, self._pickled_outcomes = [], []
        self._threads = ThreadPoolExecutor(WORKER_COUNT)

    def _start_job(self, job):
        if (number := getattr(job, "trial_number", None)) is None:
            return self._threads.submit(execute_job, job)
        if number < REAL_TRIAL_COUNT:
            self._pickled_outcomes.append(pickle.dumps(execute_job(job)))
        self.trial_starts.append((time.monotonic(), time.process_time()))
        pickle.dumps(job)
        return self._threads.submit(self._simulate_trial, number)

    def _simulate_trial(self, number):
        time.sleep(TRIAL_SECONDS)
        return pickle.loads(self._pickled_outcomes[number % REAL_TRIAL_COUNT])

    def _store_value(self, value):
        raise NotImplementedError("Only target=rank shares a value.")

    def close(self):
        self._threads.shutdown()
