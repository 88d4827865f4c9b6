"""The `forecast` command: forecast from the latest bars with the champion, and record the result in the ledger."""

import os
import shlex
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from foretick.data.bars import Floats
from foretick.data.prices import Prices
from foretick.errors import ConfigError
from foretick.formatting import format_count
from foretick.orchestration.desk import Desk, concatenate_tables, is_name_pattern, match_champion_names, run_for_names
from foretick.orchestration.registry_steps import (
    LiveData,
    format_last_date,
    load_latest_prices,
    make_data_notes,
    make_gate_notes,
    open_champion,
)
from foretick.record_schema import RecordSchema
from foretick.reporting.console import Displayable, OutputBlock, TextLine, format_table, make_note_lines
from foretick.reporting.output_files import resolve_output_file, write_file
from foretick.reporting.risk import render_live_risk
from foretick.reporting.table_formats import format_csv
from foretick.serving.predictor import AnyPredictor
from foretick.serving.ranking_predictor import RankingPredictor
from foretick.tracking import ledger
from foretick.tracking.damage import DamagedItemError
from foretick.tracking.registry import Registry, list_model_names
from foretick.tracking.run_records import format_json
from foretick.tracking.saved_models import is_model_directory, open_model_directory, read_registered_identity
from foretick.tracking.schema import DESK_FORECAST_KEYS, DESK_OUTPUT_COLUMNS, FORECAST_KEYS, OUTPUT_COLUMNS
from foretick.tracking.store import Store, open_store
from foretick.tracking.workspace import Workspace

_NOT_RECORDED_NOTE = "This forecast is not recorded in the ledger, so `monitor` will not score it."
_DISPLAYED_TOP_COUNT, _DISPLAYED_BOTTOM_COUNT = 20, 5
_NO_RISK_MESSAGE = "has no value-at-risk, because its run had no backtest.var_levels. Train and promote it again."


@dataclass(frozen=True)
class Forecast(Displayable):
    """`table` has `date, step, forecast, lower, upper` for the bars after `origin`, with intervals at `level`.

    `risk` has `date, level, value_at_risk, expected_shortfall`: positive losses in the log return from `origin` to
    `date`, for each of the run's `backtest.var_levels`. `version` is None for a model directory that does not record
    its registered version. For a ranking model, `table` has `origin, rank, symbol, forecast`, highest score first.
    """

    name: str
    version: int | None
    model: str
    symbol: str
    target: str
    origin: str
    level: float
    refit_due: bool
    notes: list[str]
    table: pd.DataFrame = field(repr=False)
    risk: pd.DataFrame = field(repr=False)

    @property
    def row(self) -> dict[str, Any]:
        """Its row in `Desk.summary`."""
        return {key: getattr(self, key) for key in ("name", "symbol", "origin", "version", "model", "refit_due")}

    def to_csv(self, risk: bool = False) -> bytes:
        return format_csv(self.risk if risk else self.table)

    def to_json(self) -> bytes:
        """Return the fields as JSON, with the rows of `table` under `forecasts`. A missing bound is null."""
        return format_json(self.to_record())

    def to_record(self) -> dict[str, Any]:
        table = self._table_with_text_dates
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        risk_rows = self.risk.assign(date=rows[-1].get("date")).to_dict("records")
        return RecordSchema(Forecast, *FORECAST_KEYS).dump_record(self) | {"forecasts": rows, "risk": risk_rows}

    def render_blocks(self) -> list[OutputBlock]:
        label = f"{self.name} version {self.version}" if self.version else self.name
        return [
            TextLine(f"{label}: {self.model} on {self.symbol}, {self.target}", "bold"),
            *(self._render_ranked_list() if self.target == "rank" else self._render_steps()),
            *([TextLine()] if self.notes else []),
            *make_note_lines(self.notes),
        ]

    def _render_ranked_list(self) -> list[OutputBlock]:
        table = self.table.drop(columns="origin")
        omitted_rows = table.index[_DISPLAYED_TOP_COUNT:-_DISPLAYED_BOTTOM_COUNT]
        footer = f"{len(omitted_rows):,} rows in the middle are not shown. --output FILE writes them all."
        return [
            TextLine(f"{len(table):,} symbols, from the bar of {self.origin}. A score is an order, not a return."),
            TextLine(),
            format_table(table.drop(omitted_rows)),
            *([TextLine(footer, "dim")] if len(omitted_rows) else []),
        ]

    def _render_steps(self) -> list[OutputBlock]:
        table = self._table_with_text_dates
        period = f"the {format_count(len(table), 'bar')} to {table['date'].iloc[-1]}"
        return [
            TextLine(f"From the bar of {self.origin}, with {100 * self.level:g}% intervals."),
            *_render_step_explanation([self]),
            TextLine(),
            format_table(table),
            *render_live_risk(self.risk.drop(columns="date"), period),
        ]

    @property
    def _table_with_text_dates(self) -> pd.DataFrame:
        """pandas formats the column as a whole, so either all dates have a time of day or none has."""
        return self.table.astype({"origin" if self.target == "rank" else "date": "str"})


@dataclass(frozen=True)
class DeskForecast(Desk[Forecast]):
    @property
    def table(self) -> pd.DataFrame:
        """The rows of every `Forecast.table`, after `name, symbol, origin`. A ranked list keeps its own symbols."""
        return self._concatenate_results("table", DESK_OUTPUT_COLUMNS["forecast"])

    @property
    def risk(self) -> pd.DataFrame:
        """The rows of every `Forecast.risk`, after `name, symbol, origin`."""
        return self._concatenate_results("risk", DESK_OUTPUT_COLUMNS["risk"])

    def to_csv(self, risk: bool = False) -> bytes:
        return format_csv(self.risk if risk else self.table)

    def to_json(self) -> bytes:
        """Return the objects of `Forecast.to_json` under `results`, and the error messages by name under `errors`."""
        records = [result.to_record() for result in self.results.values()]
        messages = {name: str(error) for name, error in self.errors.items()}
        return format_json(dict(zip(DESK_FORECAST_KEYS, (records, messages), strict=True)))

    def render_blocks(self) -> list[OutputBlock]:
        blocks = super().render_blocks()
        risk = render_live_risk(self.risk.astype({"origin": "str", "date": "str"}), "each whole horizon")
        ranked_lists = [
            block
            for result in self.results.values()
            if result.target == "rank"
            for block in (*replace(result, notes=[]).render_blocks(), TextLine())
        ]
        steps = [] if self.results and self._make_display_table().empty else blocks[:1]
        return [*ranked_lists, *_render_step_explanation(self.results.values()), *steps, *risk, *blocks[1:]]

    def _make_display_table(self) -> pd.DataFrame:
        """A ranked list is shown on its own, since it has other columns and can have thousands of rows."""
        table = self.table
        return table[table["step"].notna()].astype({"origin": "str", "date": "str"})

    def _concatenate_results(self, field_name: str, columns: list[str]) -> pd.DataFrame:
        tables = (
            table.assign(name=name, symbol=table.get("symbol", result.symbol), origin=pd.Timestamp(result.origin))
            for name, result in self.results.items()
            for table in [getattr(result, field_name)]
        )
        return concatenate_tables(tables, columns)


def _render_step_explanation(results: Iterable[Forecast]) -> list[TextLine]:
    if all(result.target != "volatility" for result in results):
        return []
    return [TextLine("Each volatility and its interval are of one bar's log return, not of the whole horizon's.")]


def forecast(
    name: str | os.PathLike[str],
    data: LiveData = None,
    *,
    output: str | os.PathLike[str] | None = None,
    splits: str | None = None,
    risk: bool = False,
) -> Forecast | DeskForecast:
    """Forecast from the last bar of `data`, or of the model's training source, and record the result in the ledger.

    `name` is a registered name, a shell pattern, which gives a `DeskForecast`, or an exported model's
    directory, which needs no workspace and has no ledger. If `output` is set, the result is also written to that .csv
    or .json file. `splits` overrides the run's `data.splits`. With `risk`, a .csv file holds the result's `risk`
    instead of its `table`, and a model without value-at-risk is an error.
    """
    output_file = resolve_output_file(output, "forecast") if output else None
    result: Forecast | DeskForecast
    if isinstance(name, os.PathLike) or _names_directory(name):
        result = _forecast_from_directory(Path(name).expanduser(), data, splits, risk)
    else:
        with open_store(create=False, allow_read_only=True) as store:

            def forecast_name(champion_name: str) -> Forecast:
                return _forecast_from_champion(store, champion_name, data, splits, risk, refit_argument=name)

            if is_name_pattern(store, name):
                result = DeskForecast(*run_for_names(store, match_champion_names(store, name), forecast_name))
            else:
                result = forecast_name(name)
    if output_file:
        write_file(output_file, result.to_json() if output_file.suffix.lower() == ".json" else result.to_csv(risk))
    return result


def _names_directory(name: str) -> bool:
    """A registered name has no path separator. It takes precedence over a model directory of the same name."""
    if not isinstance(name, str):
        return False
    if "/" in name or os.sep in name:
        return True
    if not is_model_directory(Path(name)):
        return False
    if not Workspace.find_nearest().has_runs:
        return True
    with open_store(create=False, allow_read_only=True) as store:
        return name not in list_model_names(store)


def _forecast_from_directory(directory: Path, data: LiveData, splits: str | None, needs_risk: bool) -> Forecast:
    with open_model_directory(directory) as stored_predictor, tempfile.TemporaryDirectory() as cache_directory:
        predictor = stored_predictor.resolve_split_policy(splits)
        prices = load_latest_prices(Workspace.find_nearest(), predictor, data, Path(cache_directory))
        name, version = read_registered_identity(directory) or (directory.resolve().name, None)
        return _make_forecast(name, version, predictor, prices, needs_risk, "Refit the champion and export it again.")[
            0
        ]


def _forecast_from_champion(
    store: Store, name: str, data: LiveData, splits: str | None, needs_risk: bool, refit_argument: str
) -> Forecast:
    champion = Registry(store, name).require_champion()
    with open_champion(store, champion, splits) as predictor:
        prices = load_latest_prices(store.workspace, predictor, data)
        refit_advice = f"Run `foretick refit {shlex.quote(refit_argument)}`."
        result, baseline = _make_forecast(name, champion.number, predictor, prices, needs_risk, refit_advice)
    notes, origin = make_gate_notes(name, champion) + result.notes, pd.Timestamp(result.origin)
    if origin < pd.Timestamp(predictor.fitted_at):
        return replace(result, notes=notes)
    if unwritable_path := store.workspace.unwritable_ledger_path:
        notes.append(f"{_NOT_RECORDED_NOTE} {unwritable_path} is read-only.")
    else:
        try:
            ledger.insert_forecast(
                store.workspace, name, champion, result.table.assign(origin=origin, baseline=baseline)
            )
        except DamagedItemError as error:
            notes.append(f"{_NOT_RECORDED_NOTE} {error}")
    return replace(result, notes=notes)


def _make_forecast(
    name: str, version: int | None, predictor: AnyPredictor, prices: Prices, needs_risk: bool, refit_advice: str
) -> tuple[Forecast, Floats]:
    """The forecast, and the baseline's value for each of its rows."""
    run_spec, notes = predictor.run_spec, make_data_notes(prices)
    if needs_risk and not run_spec.var_levels:
        reason = "ranks symbols, so it has no value-at-risk." if run_spec.is_ranking else _NO_RISK_MESSAGE
        raise ConfigError(f"--risk is set, but {name} {reason}")
    if isinstance(predictor, RankingPredictor):
        table, risk = predictor.forecast(prices), pd.DataFrame(columns=OUTPUT_COLUMNS["risk"])
        baseline = table.pop("baseline").to_numpy()
    else:
        (table, risk), baseline = predictor.forecast_with_risk(prices), predictor.forecast_baseline(prices)
    origin = format_last_date(prices)
    bars_since_fit, refit_every = predictor.count_bars_since_fit(prices), run_spec.spans.refit_every
    if refit_due := bars_since_fit >= refit_every:
        notes.append(
            f"A refit is due: the backtest refitted every {refit_every} bars, and {bars_since_fit} have come since the "
            f"fit of {predictor.fitted_at}. {refit_advice}"
        )
    if run_spec.is_ranking and len(table) > 1 and table["forecast"].nunique() == 1:
        notes.append("All the scores are equal, so this list has no order. Check that the bars have enough history.")
    if "lower" in table and table["lower"].hasnans:
        notes.append("An interval is empty until enough of the model's past errors at that step are known.")
    if pd.Timestamp(origin) < pd.Timestamp(predictor.fitted_at):
        notes.append(
            f"These bars end on {origin}, and the model was fitted on the bars to {predictor.fitted_at}. This is "
            "not a live forecast, so it is not recorded in the ledger."
        )
    result = Forecast(
        name=name,
        version=version,
        model=run_spec.model_name,
        symbol=run_spec.symbol,
        target=run_spec.target.name,
        origin=origin,
        level=run_spec.level,
        refit_due=refit_due,
        notes=notes,
        table=table,
        risk=risk,
    )
    return result, baseline
