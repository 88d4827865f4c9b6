"""The engine interface, and the engine that runs jobs in this process or in local worker processes."""

import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from multiprocessing import connection

from foretick.errors import FitError
from foretick.execution.jobs import FailedJob, JobProgressCallback
from foretick.execution.shared_value import Loader, SharedValue
from foretick.execution.worker import WORKER_ENVIRONMENT, Job
from foretick.execution.worker_process import WorkerProcess
from foretick.hybrids.fit_cache import FitCache
from foretick.limits import MAX_WORKERS_PER_CORE, check_limit

_MAX_ATTEMPTS = 3
_GPU_VARIABLE, _NO_GPU = "CUDA_VISIBLE_DEVICES", "-1"
_LIVENESS_INTERVAL_SECONDS = 1
_MIN_POOL_WORKLOAD_SECONDS = 4.0
"""The estimated remaining work above which worker processes save more time than they take to start."""


class Engine(ABC):
    """Runs up to `capacity` jobs at a time, and returns the result of each exactly once."""

    def __init__(self) -> None:
        # Each value is the job, its start time and its attempt number.
        self._submissions: dict[Future[object], tuple[Job, float, int]] = {}

    @property
    @abstractmethod
    def capacity(self) -> int: ...

    @abstractmethod
    def _start_job(self, job: Job) -> Future[object]:
        """The future has an exception if the job's worker dies."""

    @abstractmethod
    def _store_value(self, value: object) -> Loader:
        """Put a `SharedValue`'s content where workers can read its arrays without copying them."""

    @abstractmethod
    def close(self) -> None:
        """Terminate the workers, without waiting for their jobs."""

    @property
    def pending_count(self) -> int:
        return len(self._submissions)

    def submit_job(self, job: Job, attempt: int = 1) -> None:
        for value in vars(job).values():
            if isinstance(value, SharedValue):
                value.publish_value(self._store_value)
        self._submissions[self._start_job(job)] = job, time.monotonic(), attempt

    def _wait_for_future(self, on_progress: JobProgressCallback) -> Future[object]:
        """Return the earliest submitted future that is done."""
        completed = wait(self._submissions, return_when=FIRST_COMPLETED).done
        return next(future for future in self._submissions if future in completed)

    def wait_for_result(self, on_progress: JobProgressCallback) -> tuple[Job, object]:
        """A job whose worker dies is retried, as the machine may be at fault. Jobs on Ray report no progress."""
        while True:
            future = self._wait_for_future(on_progress)
            job, start_time, attempt = self._submissions.pop(future)
            seconds = time.monotonic() - start_time
            if (error := future.exception()) is None:
                return job, future.result()
            if job.timeout is not None and seconds >= job.timeout:
                reason = f"It was stopped at the time limit of {job.timeout:g} s (sweep.trial_timeout)."
            elif attempt == _MAX_ATTEMPTS:
                cause = error if isinstance(error, ChildProcessError) else type(error).__name__
                reason = f"Its worker died {attempt} times ({cause}): a crash, or too little memory."
            else:
                self.submit_job(job, attempt + 1)
                continue
            return job, FailedJob(FitError(reason), seconds)


class LocalEngine(Engine):
    """Runs jobs in this process, until their durations show that worker processes would finish the rest sooner.

    With `use_pool` it starts the workers at once, by forking if `use_fork`, and each of them first calls `warm_up`.

    Each worker sees only the least used of `gpu_ids`, and by default there is one worker per GPU. With an empty
    `gpu_ids` workers see no GPU, and with None they see those of this process.
    """

    def __init__(
        self,
        worker_count: int | None,
        job_count: int,
        use_pool: bool,
        warm_up: Callable[[], None] | None = None,
        gpu_ids: Sequence[str] | None = None,
        use_fork: bool = False,
    ) -> None:
        super().__init__()
        self._worker_count = min(worker_count or len(gpu_ids or ()) or count_cores(), job_count)
        check_worker_count(self._worker_count, worker_count)
        self._gpu_ids, self._remaining_job_count, self._use_pool = gpu_ids, job_count, use_pool
        self._workers: list[WorkerProcess] = []
        self._in_process_job: Job | None = None
        self._fit_cache = FitCache()
        self._durations: list[float] = []
        self._value_directories: list[tempfile.TemporaryDirectory[str]] = []
        for _ in range(self._worker_count if use_pool else 0):
            self._start_worker(use_fork, warm_up)

    @property
    def capacity(self) -> int:
        return self._worker_count if self._use_pool else 1

    @property
    def pending_count(self) -> int:
        return super().pending_count + (1 if self._in_process_job else 0)

    def submit_job(self, job: Job, attempt: int = 1) -> None:
        if self._use_pool:
            super().submit_job(job, attempt)
        else:
            self._in_process_job = job

    def wait_for_result(self, on_progress: JobProgressCallback) -> tuple[Job, object]:
        if self._in_process_job is None:
            return super().wait_for_result(on_progress)
        job, self._in_process_job = self._in_process_job, None
        start_time = time.monotonic()
        result = job.run(self._fit_cache, on_progress)
        self._remaining_job_count -= 1
        self._durations.append(time.monotonic() - start_time)
        # The first duration includes imports and compilation.
        if (durations := self._durations[1:]) and self._worker_count > 1 and self._remaining_job_count > 1:
            self._use_pool = self._remaining_job_count * sum(durations) / len(durations) > _MIN_POOL_WORKLOAD_SECONDS
        return job, result

    def _start_job(self, job: Job) -> Future[object]:
        while worker := next((worker for worker in self._workers if worker.future is None), None):
            if worker.is_alive:
                return worker.start_job(job)
            self._workers.remove(worker)
        return self._start_worker().start_job(job)

    def _wait_for_future(self, on_progress: JobProgressCallback) -> Future[object]:
        while not (future := next((future for future in self._submissions if future.done()), None)):
            busy_workers = {worker.connection: worker for worker in self._workers if worker.future}
            # A process that a model started can hold the pipe of a dead worker open.
            readable = connection.wait(list(busy_workers), _LIVENESS_INTERVAL_SECONDS)
            for pipe, worker in busy_workers.items():
                if pipe in readable or not (readable or worker.is_alive):
                    worker.receive_message(on_progress)
        return future

    def _store_value(self, value: object) -> Loader:
        import joblib

        directory = tempfile.TemporaryDirectory(prefix="foretick-", ignore_cleanup_errors=True)
        self._value_directories.append(directory)
        (path,) = joblib.dump(value, f"{directory.name}/value")
        return partial(joblib.load, path, mmap_mode="r")

    def _start_worker(self, use_fork: bool = False, warm_up: Callable[[], None] | None = None) -> WorkerProcess:
        used_ids = [worker.environment.get(_GPU_VARIABLE) for worker in self._workers]
        gpu_id = min(self._gpu_ids or [_NO_GPU], key=used_ids.count)
        environment = WORKER_ENVIRONMENT | ({} if self._gpu_ids is None else {_GPU_VARIABLE: gpu_id})
        self._workers.append(worker := WorkerProcess(environment, use_fork, warm_up))
        return worker

    def close(self) -> None:
        for worker in self._workers:
            worker.terminate_process()
        for directory in self._value_directories:
            directory.cleanup()


def check_worker_count(process_count: int, setting: int | None) -> None:
    """`process_count` is the number of workers that `engine.workers={setting}` starts on this machine."""
    if process_count > MAX_WORKERS_PER_CORE:
        fix = f"That is {MAX_WORKERS_PER_CORE} per CPU core. Lower it."
        check_limit(f"engine.workers={setting}", process_count, MAX_WORKERS_PER_CORE * count_cores(), fix)


def count_cores() -> int:
    """The cores that this process may use, which in a container can be fewer than the machine's."""
    from loky import cpu_count

    return int(cpu_count())
