"""A job that renders a sweep's table of trials and its figures, so that rendering happens in the workers."""

from dataclasses import dataclass

import pandas as pd

from foretick.execution.jobs import JobProgressCallback
from foretick.hybrids.fit_cache import FitCache
from foretick.reporting.table_formats import format_csv
from foretick.tuning.search_options import SearchOptions
from foretick.tuning.study import FrozenTrial, Study, compute_importances
from foretick.tuning.winner import SelectionSummary


@dataclass(frozen=True, eq=False)
class StudyFilesJob:
    """`references` maps the role of each candidate to its trial number and value. `log_scaled` names dimensions."""

    table: pd.DataFrame
    complete_trials: list[FrozenTrial]
    metric_key: str
    is_maximizing: bool
    references: dict[str, tuple[int | None, float | None]]
    has_dimensions: bool
    log_scaled: list[str]
    timeout = None

    @classmethod
    def from_study(cls, study: Study, options: SearchOptions, selection: SelectionSummary) -> StudyFilesJob:
        dimensions = options.space.dimensions
        return cls(
            study.to_table(),
            study.export_complete_trials(),
            options.metric_key,
            options.is_maximizing,
            {role: (candidate.trial, candidate.value) for role, candidate in selection.candidates.items()},
            bool(dimensions),
            [dimension.name for dimension in dimensions if getattr(dimension.distribution, "log", False)],
        )

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> dict[str, bytes]:
        from foretick.reporting.figures.sweep_figures import plot_importances, plot_slices, plot_sweep_history

        files = {
            "trials.csv": format_csv(self.table),
            "history.png": plot_sweep_history(self.table, self.metric_key, self.is_maximizing, self.references),
        }
        if self.has_dimensions:
            files["slices.png"] = plot_slices(self.table, self.metric_key, self.log_scaled)
        if importances := compute_importances(self.complete_trials, self.is_maximizing):
            files["importances.png"] = plot_importances(importances)
        return files
