"""The scheduler: one process that submits the jobs of any number of tasks to an engine, and delivers their results."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from foretick.errors import ForetickError, StoreError
from foretick.execution.engines import Engine
from foretick.execution.jobs import FailedJob
from foretick.execution.worker import Job
from foretick.signals import raise_if_interrupted


class Task[Result](ABC):
    """One symbol's train run, sweep or diagnosis.

    It ends by setting `result`, or by raising the `ForetickError` that the scheduler stores in `error`. A run that
    fails the look-ahead audit does both.
    """

    symbol: str
    result: Result | None = None
    error: ForetickError | None = None

    @property
    def is_done(self) -> bool:
        return self.result is not None or self.error is not None

    @property
    @abstractmethod
    def progress(self) -> tuple[float, str]:
        """The completed fraction, and a status line."""

    @abstractmethod
    def get_next_job(self) -> Job | None:
        """None if no job can start yet."""

    @abstractmethod
    def receive_outcome(self, job: Any, outcome: Any) -> None:
        """`outcome` is the return value of `job.run`, or a `FailedJob` if its worker died."""

    def close(self) -> None:  # noqa: B027
        """Release any resources. It must be idempotent."""


@dataclass(eq=False)
class SingleJobTask[Result](Task[Result]):
    """`log_outcome` stores the job's outcome and returns the task's result."""

    symbol: str
    status: str
    job: Job | None
    log_outcome: Callable[[Any], Result]

    @property
    def progress(self) -> tuple[float, str]:
        return float(self.is_done), self.status

    def get_next_job(self) -> Job | None:
        job, self.job = self.job, None
        return job

    def receive_outcome(self, job: Job, outcome: object) -> None:
        self.result = self.log_outcome(outcome)
        if isinstance(outcome, FailedJob):
            raise outcome.error


def run_tasks[Result](
    tasks: Iterable[Task[Result]], task_count: int, engine: Engine, on_progress: Callable[[float, str], None]
) -> Generator[Task[Result]]:
    """Yield each task when it is done. Closing the generator closes the unfinished ones.

    The next task starts only when the active ones leave a worker idle. An error other than a `StoreError` ends its own
    task alone. `on_progress` takes the completed fraction of all `task_count` tasks, and a status line.
    """
    queued_tasks, done_count = iter(tasks), 0
    active_tasks: list[Task[Result]] = []
    tasks_by_job: dict[Job, Task[Result]] = {}

    def submit_jobs() -> None:
        for task in active_tasks:
            with _capture_error(task):
                while not task.is_done and engine.pending_count < engine.capacity and (job := task.get_next_job()):
                    tasks_by_job[job] = task
                    engine.submit_job(job)

    def report_progress(job_fraction: float = 0) -> None:
        if active_tasks:
            fraction = (done_count + sum(task.progress[0] for task in active_tasks)) / task_count
            on_progress(job_fraction if task_count == 1 and not fraction else fraction, active_tasks[0].progress[1])

    try:
        while True:
            submit_jobs()
            for task in [task for task in active_tasks if task.is_done]:
                active_tasks.remove(task)
                task.close()
                done_count += 1
                yield task
            report_progress()
            raise_if_interrupted()
            if engine.pending_count < engine.capacity and (next_task := next(queued_tasks, None)):
                active_tasks.append(next_task)
            elif engine.pending_count:
                job, outcome = engine.wait_for_result(report_progress)
                submit_jobs()  # so that the workers are busy while this outcome is stored
                if not (task := tasks_by_job.pop(job)).is_done:
                    with _capture_error(task):
                        task.receive_outcome(job, outcome)
            elif active_tasks:
                time.sleep(0.2)  # another process holds the lock of the same sweep
            else:
                return
    finally:
        for task in active_tasks:
            task.close()


@contextmanager
def _capture_error(task: Task[Any]) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except ForetickError as error:
        task.error = error
