"""Log another tool's forecasts as a run, so that they can be compared."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from foretick.comparison.external_forecasts import ExternalForecast, align_external_forecasts, is_generic_column_name
from foretick.data.readers.files import read_cells
from foretick.errors import ConfigError, DataError
from foretick.evaluation.constant_drift import describe_constant_forecast
from foretick.evaluation.scoring import flatten_split_scores, make_leak_warning, score_forecasts
from foretick.evaluation.significance import Verdict
from foretick.orchestration.experiment_overview import update_overview
from foretick.orchestration.run_annotations import log_result_cell
from foretick.reporting.console import Displayable, OutputBlock, TextLine, make_note_lines
from foretick.reporting.table_formats import format_csv
from foretick.reporting.verdicts import format_verdict
from foretick.tracking.run_records import (
    HasRunId,
    format_date_span,
    format_json,
    read_forecasts,
    read_run_spec,
    read_snapshot,
    resolve_run,
)
from foretick.tracking.schema import BACKTEST_KINDS, Artifact, Param, RunKind, Tag
from foretick.tracking.scored_runs import get_forecast_task
from foretick.tracking.store import Store, StoredRun, open_store

_INHERITED_PARAMS = (
    Param.SYMBOL,
    Param.ADJUSTMENT,
    Param.INTERVAL,
    Param.TARGET,
    Param.HORIZON,
    Param.MODE,
    Param.LEVEL,
)


@dataclass(frozen=True)
class Imported(Displayable):
    """An imported run. `omitted` has the reason for each undefined metric."""

    run_id: str
    symbol: str
    model: str
    metrics: dict[str, float]
    verdict: Verdict
    omitted: dict[str, str]
    notes: list[str]
    forecasts: pd.DataFrame = field(repr=False)

    def render_blocks(self) -> list[OutputBlock]:
        return [
            TextLine(f"{self.model} on {self.symbol}: imported, and not audited. Run {self.run_id}", "bold"),
            *make_note_lines(self.notes),
            TextLine(format_verdict(self.verdict, self.metrics, self.omitted.get("test_dm_p"))),
        ]


def import_forecasts(
    forecasts: str | Path | pd.DataFrame | pd.Series,
    like: str | HasRunId,
    name: str | None = None,
    column: str | None = None,
) -> list[Imported]:
    """Log one run for each forecast column of a file or a DataFrame, or for `column` alone.

    `like` is the template run, which supplies the symbol, target, horizon, spans, actuals and experiment. The new runs
    are tagged as not audited, and cannot be promoted.
    """
    is_pandas = isinstance(forecasts, pd.DataFrame | pd.Series)
    frame = _convert_index_to_columns(pd.DataFrame(forecasts) if is_pandas else _read_forecast_file(forecasts))
    with open_store(create=False) as store:
        template = resolve_run(store, like)
        if template.kind not in BACKTEST_KINDS or template.status != "FINISHED":
            raise ConfigError(
                f"--like {template.id[:8]} must be a finished train run or sweep. `foretick runs list` lists them."
            )
        run_spec, task = read_run_spec(store, template.id), get_forecast_task(template)
        if run_spec.is_ranking:
            raise ConfigError(
                f"--like {template.id[:8]} is a ranking run. To evaluate your own scores, add them to the prices as a "
                "column, and train a ranking model with it in data.features."
            )
        bars = run_spec.target.make_bars(read_snapshot(store, template.id))
        aligned = align_external_forecasts(frame, column, read_forecasts(store, template), task, bars, run_spec.level)
        if name:
            models = [name] if len(aligned) == 1 else [f"{name} {forecast.column}" for forecast in aligned]
        else:
            stem = "imported" if is_pandas else Path(forecasts).stem
            models = [stem if is_generic_column_name(item.column, task) else item.column for item in aligned]
        runs = [
            _log_imported_run(store, template, forecast, model[:200])
            for forecast, model in zip(aligned, models, strict=True)
        ]
        update_overview(store, template.experiment_id, len(runs))
        return runs


def _read_forecast_file(path: str | Path) -> pd.DataFrame:
    """The file's cells, without empty rows and without columns that are both unnamed and empty."""
    try:
        cells = read_cells(Path(path).expanduser(), encoding=None, sheet=None)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    if cells.names is None:
        raise DataError(f"{path} has no header. Name its columns, such as date and forecast.")
    frame = pd.concat(cells.columns, axis=1, keys=cells.names).replace("", None)
    return frame.dropna(how="all").loc[:, (frame.columns != "") | frame.notna().any().to_numpy()].reset_index(drop=True)


def _convert_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Named index levels become columns, and an unnamed DatetimeIndex becomes `date`. Column names must be unique."""
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        raise DataError(f"Several columns are named {frame.columns[frame.columns.duplicated()][0]}. Rename them.")
    if frame.index.names == [None] and not isinstance(frame.index, pd.DatetimeIndex):
        return frame
    levels = frame.index.set_names([str(name or "date") for name in frame.index.names]).to_frame(index=False)
    return frame.reset_index(drop=True).join(levels.drop(columns=frame.columns, errors="ignore"))


def _log_imported_run(store: Store, template: StoredRun, forecast: ExternalForecast, model: str) -> Imported:
    task, level, table = get_forecast_task(template), float(template.params[Param.LEVEL]), forecast.table
    scores = {
        split: score_forecasts(rows, task.objective, level, task.is_fixed_origin)
        for split, rows in table.groupby("split")
    }
    metrics, omitted = flatten_split_scores(scores)
    leak_warning = make_leak_warning(metrics.get("test_relative_rmse", 1), task.interval, task.is_fixed_origin)
    test_table, verdict = table[table["split"] == "test"], scores["test"].verdict
    notes = [*forecast.notes, *filter(None, [leak_warning, describe_constant_forecast(test_table, task.objective)])]
    test_dates = test_table["date"].to_numpy()
    tags = {
        Tag.KIND: RunKind.IMPORTED,
        Tag.TEMPLATE_RUN: template.id,
        Tag.AUDIT: "not audited",
        Tag.VERDICT: verdict,
        Tag.TEST_SPAN: format_date_span(test_dates[0], test_dates[-1]),
    }
    run_id = store.start_run(template.experiment_id, f"imported {model} {task.symbol}", tags)
    summary = {"run_id": run_id, "symbol": task.symbol, "model": model, "params": {}, "metrics": metrics}
    summary |= {"verdict": verdict, "audit": tags[Tag.AUDIT], "omitted": omitted, "notes": notes}
    store.log_batch(run_id, {Param.MODEL: model} | {key: template.params[key] for key in _INHERITED_PARAMS}, metrics)
    store.log_files(run_id, {Artifact.FORECASTS: format_csv(table), Artifact.SUMMARY: format_json(summary)})
    log_result_cell(store, run_id, task.objective, metrics, verdict)
    store.end_run(run_id)
    return Imported(run_id, task.symbol, model, metrics, verdict, omitted, notes, table)
