"""A backtest job that also renders the run's tables and figures, so that rendering happens in the workers."""

from dataclasses import dataclass

import pandas as pd

from foretick.evaluation.run_spec import RunSpec
from foretick.execution.jobs import CompletedBacktest, FailedJob, JobProgressCallback, PrunedTrial
from foretick.hybrids.fit_cache import FitCache
from foretick.orchestration.backtest_jobs import make_full_job
from foretick.reporting.table_formats import format_csv
from foretick.tracking.schema import Artifact


@dataclass(frozen=True)
class BacktestReport:
    backtest: CompletedBacktest
    files: dict[str, bytes]


@dataclass(frozen=True, eq=False)
class ReportJob:
    """A backtest through the test span, for a train run, a sweep's winner or a promoted trial."""

    run_spec: RunSpec
    table: pd.DataFrame
    timeout = None

    def run(self, fit_cache: FitCache, on_progress: JobProgressCallback | None = None) -> BacktestReport | FailedJob:
        outcome = make_full_job(self.run_spec, self.table).run(fit_cache, on_progress)
        assert not isinstance(outcome, PrunedTrial)
        try:
            return outcome if isinstance(outcome, FailedJob) else BacktestReport(outcome, self._render_files(outcome))
        except Exception as error:  # the findings of a user's model can hold anything
            return FailedJob.from_exception(error, self.run_spec.model_name)

    def _render_files(self, backtest: CompletedBacktest) -> dict[str, bytes]:
        title = f"{self.run_spec.model_name} on {self.run_spec.symbol}"
        render = self._render_ranking_files if self.run_spec.is_ranking else self._render_series_files
        tables = {f"{name}.csv": format_csv(finding) for name, finding in backtest.findings.tables.items()}
        return render(backtest, title) | tables

    def _render_ranking_files(self, backtest: CompletedBacktest, title: str) -> dict[str, bytes]:
        from foretick.reporting.figures.ranking_figures import plot_feature_importances, plot_ranking

        tables = backtest.findings.tables
        files = {
            Artifact.RANKING_FORECASTS: backtest.forecasts.to_parquet(index=False),
            "ranking.png": plot_ranking(tables, self.run_spec.model_name, title, self.run_spec.spans.horizon),
        }
        return files | {
            f"{name}.png": plot_feature_importances(table, title)
            for name, table in tables.items()
            if name.endswith("feature_importances")
        }

    def _render_series_files(self, backtest: CompletedBacktest, title: str) -> dict[str, bytes]:
        from foretick.reporting.figures.risk_figures import plot_risk
        from foretick.reporting.figures.run_figures import plot_forecasts, plot_residuals

        run_spec, table, is_fixed_origin = self.run_spec, backtest.forecasts, self.run_spec.spans.mode == "fixed"
        risk_files = backtest.risk and {
            Artifact.RISK: format_csv(backtest.risk.table),
            "risk.png": plot_risk(backtest.risk.table, title, run_spec.spans.horizon),
        }
        return {
            Artifact.FORECASTS: format_csv(table),
            "forecast.png": plot_forecasts(table, title, run_spec.target.name, run_spec.level, is_fixed_origin),
            **(risk_files or {}),
            **{
                f"{name}.png": plot_residuals(residuals, f"{title}: {name} of the last fit")
                for name, residuals in backtest.findings.residuals.items()
            },
        }
