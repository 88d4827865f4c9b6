"""Aligns forecasts from another tool with the forecast table of a template run, which `--like` names."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.comparison.grouping import ForecastTask, compute_actual_returns, find_first_mismatch
from foretick.data.bars import Bars, Floats, format_date
from foretick.data.readers.dates import convert_to_text, parse_dates
from foretick.data.readers.numbers import find_unambiguous_decimal_mark, parse_numbers
from foretick.data.readers.price_table import is_same_symbol
from foretick.errors import DataError
from foretick.evaluation.intervals import ConformalScores

# The case-folded names that foretick, StatsForecast, Darts, Prophet and R use for each role of a column.
_COLUMN_ALIASES = {
    "date": ("date", "ds", "time", "timestamp", "datetime", "unnamed: 0", ""),
    "origin": ("origin", "cutoff"),
    "step": ("step", "h", "horizon"),
    "actual": ("actual", "y"),
    "symbol": ("symbol", "unique_id", "ticker"),
    "forecast": ("forecast", "point forecast", "point.forecast", "yhat"),
    "lower": ("lower",),
    "upper": ("upper",),
    "ignored": ("split", "baseline", "index"),
}
_BOUND_COLUMN_PATTERN = re.compile(r"(.*-|)(lo|hi)[-. ][0-9.]+", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class ExternalForecast:
    """One input column as a forecast table. `notes` report dropped rows and the source of the intervals."""

    column: str
    table: pd.DataFrame
    notes: list[str]


def align_external_forecasts(
    frame: pd.DataFrame, column: str | None, template: pd.DataFrame, task: ForecastTask, bars: Bars, level: float
) -> list[ExternalForecast]:
    """A forecast table for `column` of `frame` or, if that is None, for each of its forecast columns.

    Actuals, baselines and splits come from `template`, the template run's forecast table.
    """
    columns_by_alias = {str(name).strip().casefold(): name for name in frame}
    roles = {
        role: matches[0]
        for role, aliases in _COLUMN_ALIASES.items()
        if (matches := [columns_by_alias[alias] for alias in aliases if alias in columns_by_alias])
    }
    forecast_columns = _find_forecast_columns(frame, roles, column)
    frame = _select_symbol_rows(frame, roles.get("symbol"), task.symbol).reset_index(drop=True)
    keys = _parse_row_keys(frame, roles, task)
    matched = template.astype(keys.dtypes.to_dict()).merge(keys.reset_index(names="row"), on=list(keys))
    if "actual" in roles and len(matched):
        _validate_actuals(matched, _parse_column(frame, roles["actual"])[matched["row"]], roles["actual"], task)
    forecasts, level_text = [], f"{100 * level:g}%"
    for name in forecast_columns:
        rows = matched.assign(forecast=_parse_column(frame, name)[matched["row"]]).dropna(subset="forecast")
        rows = _select_complete_origins(rows, task)
        _validate_forecasts(rows, template, name, task)
        notes = _make_symbol_notes(frame, roles, task.symbol)
        if dropped_count := len(frame) - len(rows):
            notes.append(
                f"{dropped_count} of {len(frame)} rows are left out: empty, outside the run's spans, or short of steps."
            )
        if bounds := _find_bound_columns(columns_by_alias, name, level, is_only_forecast=len(forecast_columns) == 1):
            lower, upper = (_parse_column(frame, bound)[rows["row"]] for bound in bounds)
            if (lower > upper).any() or (np.isnan(lower) != np.isnan(upper)).any():
                raise DataError(
                    f"The column {bounds[0]} must be at most {bounds[1]}, and empty in the same rows. Check both."
                )
            notes.append(f"The intervals are the file's, scored as {level_text} intervals.")
        elif task.is_fixed_origin:
            lower, upper = np.full((2, len(rows)), np.nan)
            notes.append(f"The file has no {level_text} intervals, and one origin gives no errors to make them from.")
        else:
            lower, upper = _compute_conformal_bounds(rows, bars, task.horizon, level)
            notes.append(f"The file has no {level_text} intervals, so they were made from its past errors.")
        table = rows.assign(lower=lower, upper=upper).drop(columns="row").reset_index(drop=True)
        forecasts.append(ExternalForecast(name, table, notes))
    return forecasts


def is_generic_column_name(column: str, task: ForecastTask) -> bool:
    """Whether `column` does not identify a model, as `forecast` and `yhat` do not."""
    return column.casefold() in (*_COLUMN_ALIASES["forecast"], "0", "close", "value", task.target)


def _find_forecast_columns(frame: pd.DataFrame, roles: dict[str, str], column: str | None) -> list[str]:
    header = ", ".join(frame.columns)
    if "date" not in roles:
        raise DataError(f"None of the columns ({header}) is the date that was forecast. Name that column `date`.")
    if column is not None and column not in frame:
        raise DataError(f"--column {column} is not a column of the forecasts. Choose one of: {header}.")
    if forecast_column := column or roles.get("forecast"):
        return [forecast_column]
    reserved = {alias for aliases in _COLUMN_ALIASES.values() for alias in aliases}
    if model_columns := [
        name for name in frame if name.strip().casefold() not in reserved and not _BOUND_COLUMN_PATTERN.fullmatch(name)
    ]:
        return model_columns
    raise DataError(f"None of the columns ({header}) holds forecasts. Name that column `forecast`, or use --column.")


def _select_symbol_rows(frame: pd.DataFrame, column: str | None, symbol: str) -> pd.DataFrame:
    if column is None or frame[column].nunique() < 2:
        return frame
    symbols = frame[column].astype(str)
    rows = frame[symbols.isin([name for name in symbols.dropna().unique() if is_same_symbol(name, symbol)])]
    if rows.empty:
        raise DataError(f"The column {column} has several symbols, but not {symbol}. Choose another --like run.")
    return rows


def _make_symbol_notes(frame: pd.DataFrame, roles: dict[str, str], symbol: str) -> list[str]:
    """A single series may have any id, so a different one is only a warning. Matching actuals make that unnecessary."""
    if "symbol" not in roles or "actual" in roles:
        return []
    return [
        f"The file's symbol is {name}, but it is scored against {symbol}. Check --like."
        for name in frame[roles["symbol"]].dropna().astype(str).unique()
        if not is_same_symbol(name, symbol)
    ]


def _parse_row_keys(frame: pd.DataFrame, roles: dict[str, str], task: ForecastTask) -> pd.DataFrame:
    """The unique key of each row: `date`, with `origin` or else `step` if `frame` has one."""
    keys = pd.DataFrame({role: parse_dates(frame[roles[role]]) for role in ("date", "origin") if role in roles})
    for role in keys:
        if keys[role].isna().any():
            cell = frame[roles[role]][keys[role].isna()].iloc[0]
            raise DataError(f"The column {roles[role]} holds {cell!r}, which is not a date. Write dates as YYYY-MM-DD.")
    if "origin" not in keys and "step" in roles:
        keys["step"] = pd.Series(_parse_column(frame, roles["step"])).fillna(0).astype(np.int64)
    if len(keys.columns) == 1 and task.horizon > 1:
        raise DataError(f"The --like run has horizon={task.horizon}, so each row needs an `origin` or a `step`.")
    if keys.duplicated().any():
        date = format_date(keys["date"][keys.duplicated()].to_numpy()[0])
        raise DataError(f"Several rows forecast {date}. Keep one, or distinguish them with an `origin` column.")
    return keys


def _parse_column(frame: pd.DataFrame, column: str) -> Floats:
    cells = frame[column]
    decimal_mark = find_unambiguous_decimal_mark([cells]) or _infer_decimal_mark(frame, column)
    numbers, is_invalid = parse_numbers(cells, decimal_mark)
    is_infinite = np.isinf(pd.to_numeric(cells, errors="coerce").astype(np.float64)).to_numpy()
    # Squared errors of much larger values would overflow.
    if (is_invalid := is_invalid | is_infinite | (np.abs(numbers) > 1e100)).any():
        raise DataError(
            f"The column {column} holds {str(cells[is_invalid].iloc[0])!r}, which is not a usable number. Correct it, "
            "or name the forecasts with --column."
        )
    return numbers


def _infer_decimal_mark(frame: pd.DataFrame, column: str) -> str:
    """The decimal mark of all of `frame`, for a `column` whose cells are ambiguous."""
    decimal_mark = find_unambiguous_decimal_mark([cells for _, cells in frame.items()])
    if decimal_mark is None and (has_comma := convert_to_text(frame[column]).str.contains(",")).any():
        raise DataError(
            f"The column {column} holds {frame[column][has_comma].iloc[0]}, whose comma could be a decimal mark or a "
            "thousands separator. Save the numbers with a decimal point and no separators."
        )
    return decimal_mark or "point"


def _select_complete_origins(rows: pd.DataFrame, task: ForecastTask) -> pd.DataFrame:
    """A rolling origin requires all its steps. A fixed origin is scored up to its first missing step."""
    steps = rows.groupby("origin")["step"]
    return rows[
        steps.cumcount() + 1 == rows["step"] if task.is_fixed_origin else steps.transform("size") == task.horizon
    ]


def _validate_actuals(rows: pd.DataFrame, actuals: Floats, column: str, task: ForecastTask) -> None:
    expected = rows["actual"].to_numpy()
    returns = (compute_actual_returns(rows.assign(actual=values), task) for values in (expected, actuals))
    if (index := find_first_mismatch(*returns)) is not None:
        raise DataError(
            f"On {format_date(rows['date'].to_numpy()[index])} the column {column} is {actuals[index]:.6g}, and the "
            f"run's {task.target} is {expected[index]:.6g}. Check the dates, the units and the adjustment, or choose "
            "another --like run."
        )


def _validate_forecasts(rows: pd.DataFrame, template: pd.DataFrame, column: str, task: ForecastTask) -> None:
    if not (rows["split"] == "test").any():
        test = template[template["split"] == "test"]
        origin, first, last = map(format_date, (test["origin"].to_numpy()[0], *test["date"].to_numpy()[[0, -1]]))
        required_steps = f"from the origin {origin}" if task.is_fixed_origin else f"for every step up to {task.horizon}"
        raise DataError(
            f"The column {column} has no forecasts {required_steps} in the run's test span, {first} to {last}. Choose "
            "a --like run with the same dates, horizon and mode."
        )
    if task.kind == "volatility" and (minimum := rows["forecast"].min()) < 1e-100:
        raise DataError(
            f"The column {column} must be positive, and holds {minimum:g}. With target={task.target}, a forecast is "
            "the standard deviation of the log return."
        )


def _find_bound_columns(
    columns_by_alias: dict[str, str], column: str, level: float, is_only_forecast: bool
) -> list[str] | None:
    """The lower and upper bound of `column` at `level`. Names without a model prefix need `is_only_forecast`."""
    prefix, percent = column.strip().casefold(), f"{100 * level:g}"
    pairs = [(f"{prefix}-lo-{percent}", f"{prefix}-hi-{percent}")]
    if is_only_forecast:
        pairs += [("lower", "upper"), (f"lo {percent}", f"hi {percent}"), (f"lo.{percent}", f"hi.{percent}")]
    matches = (pair for pair in pairs if columns_by_alias.keys() >= set(pair))
    return next(([columns_by_alias[lower], columns_by_alias[upper]] for lower, upper in matches), None)


def _compute_conformal_bounds(rows: pd.DataFrame, bars: Bars, horizon: int, level: float) -> tuple[Floats, Floats]:
    origins = np.searchsorted(bars.dates, rows["origin"].to_numpy(dtype="datetime64[s]")[::horizon])
    forecast = rows["forecast"].to_numpy().reshape(-1, horizon)
    scores = ConformalScores.from_forecasts(bars, origins, forecast)
    lower, upper = scores.compute_intervals(bars, origins, forecast, level)
    return lower.ravel(), upper.ravel()
