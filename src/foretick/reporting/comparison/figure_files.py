"""Rendering a comparison's figure files, in worker processes where those can be forked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from foretick.execution.engines import Engine, LocalEngine, count_cores
from foretick.execution.jobs import FailedJob, JobProgressCallback
from foretick.forking import can_fork
from foretick.hybrids.fit_cache import FitCache
from foretick.reporting.figures.charts import AnyChart, FigureFormat

_MAX_WORKER_COUNT = 4


@dataclass(frozen=True)
class _FigureJob:
    """`charts` are keyed by the path of their file."""

    charts: Mapping[str, AnyChart]
    figure_format: FigureFormat
    timeout = None

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> dict[str, bytes]:
        from foretick.reporting.figures.matplotlib_backend import render_publication_chart

        return {path: render_publication_chart(chart, self.figure_format) for path, chart in self.charts.items()}


def make_figure_engine() -> Engine:
    """Call it before the store is opened. The workers import Matplotlib while the runs are read."""
    worker_count = min(count_cores(), _MAX_WORKER_COUNT) if can_fork() else 1
    # Without a writable home, Matplotlib's import warns and creates a temporary cache, which no worker would delete.
    if worker_count > 1 and not os.access(os.path.expanduser("~"), os.W_OK | os.X_OK):  # noqa: PTH111
        _import_backend()
    return LocalEngine(worker_count, worker_count, worker_count > 1, _import_backend, use_fork=True)


def _import_backend() -> None:
    import foretick.reporting.figures.matplotlib_backend  # noqa: F401


def submit_figures(engine: Engine, charts: Mapping[str, AnyChart], figure_format: FigureFormat) -> None:
    items, job_count = list(charts.items()), min(engine.capacity, len(charts))
    for index in range(job_count):
        engine.submit_job(_FigureJob(dict(items[index::job_count]), figure_format))


def collect_figures(engine: Engine) -> dict[str, bytes]:
    """Wait for the submitted figures, and return their content by path, in any order."""
    files: dict[str, bytes] = {}
    while engine.pending_count:
        _, result = engine.wait_for_result(lambda fraction: None)
        if isinstance(result, FailedJob):
            raise result.error
        assert isinstance(result, dict)
        files |= result
    return files
