"""Loading new prices for a saved model, with the data settings of its training run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, format_date
from foretick.data.prices import DataRequest, Prices
from foretick.data.sources.dispatch import ADJUSTED_CLOSE, Frames, load, load_frame
from foretick.data.stock_splits import find_splits
from foretick.data.symbol_mappings import parse_weights
from foretick.data.validation import RawBars
from foretick.errors import ConfigError, DataError
from foretick.evaluation.run_spec import RunSpec
from foretick.formatting import format_names
from foretick.serving.base_predictor import NO_SOURCE_MESSAGE
from foretick.serving.predictor import Predictor


def load_frame_prices(run_spec: RunSpec, frame: Frames) -> Prices:
    return load_frame(frame, _make_request(run_spec, "frame"), is_resolved=True)


def load_mapping_prices(run_spec: RunSpec, frames: Mapping[str, object]) -> Prices:
    """Load the frames of the symbols that the model uses, from one frame for each symbol."""
    request = run_spec.request
    targets = [run_spec.symbol] if run_spec.symbol in frames or not request.weights else parse_weights(request.weights)
    selected = {}
    for symbol in dict.fromkeys([*targets, *request.feature_symbols]):
        if symbol not in frames:
            raise DataError(f"data has no key {symbol}. Its keys are: {format_names(map(str, frames))}.")
        selected[symbol] = require_frame(frames[symbol])
    return load_frame_prices(run_spec, selected if len(selected) > 1 else selected[symbol])


def require_frame(data: object) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame | pd.Series):
        raise ConfigError(f"data must be a DataFrame or the path of a file, not a {type(data).__name__}.")
    return data


def load_file_prices(run_spec: RunSpec, path: Path, cache_directory: Path) -> Prices:
    """Read `path` with the layout settings of the training file, or else with an inferred layout."""
    if not path.expanduser().exists():
        raise DataError(f"{path} does not exist. Pass a price file or directory, absolute or relative to {Path.cwd()}.")
    request = replace(_make_request(run_spec, "file"), path=str(path))
    fallback_request = replace(
        request, date_column=None, close_column=None, symbol_column=None, sheet=None, decimal=None, encoding=None
    )
    try:
        return load(request, cache_directory, is_resolved=True)
    except DataError as error:
        try:
            return load(fallback_request, cache_directory, is_resolved=True)
        except DataError:
            raise error from None


def load_source_prices(run_spec: RunSpec, cache_directory: Path, file: Path | None) -> Prices:
    """Load the latest bars from the training data's source. If that is a file, `file` is its current path."""
    request = replace(run_spec.request, end=None, path=str(file) if file else None)
    if request.source == "frame":
        raise DataError(NO_SOURCE_MESSAGE)
    if file and not file.exists():
        raise DataError(f"This model's training file {request.path} no longer exists. Pass its bars with --data.")
    return load(request, cache_directory, latest=True, is_resolved=True)


def prepare_live_prices(predictor: Predictor, prices: Prices) -> Prices:
    """Check each symbol behind `prices` for a new split, and put a portfolio on the scale of its model."""
    weights, reference = parse_weights(predictor.run_spec.request.weights), predictor.reference_prices
    for symbol_prices in (*prices.components, *([] if weights else [prices])):
        _reject_appended_splits(predictor, symbol_prices)
    if not (weights and reference):
        return prices
    # A portfolio's level starts at 100 on its first bar, so only common dates relate it to the level of the fit.
    if not reference.overlaps_table(prices.table):
        raise DataError(
            f"These bars of {prices.symbol} start on {format_date(prices.table['date'].to_numpy()[0])}, so its level "
            f"cannot be continued from the model's. Pass bars that include the weeks up to {predictor.fitted_at}."
        )
    if len(prices.components) < len(weights) and not reference.is_proportional(prices.table):
        raise DataError(
            f"These bars are one series, which is not the portfolio {predictor.run_spec.symbol}. Pass a directory or "
            f"a table that has its symbols: {format_names(weights)}."
        )
    return replace(prices, table=prices.table.assign(close=prices.table["close"] / predictor.validate_prices(prices)))


def reject_stale_symbols(prices: Prices) -> None:
    """Raise DataError if a feature lacks its latest session. This is for callers that cannot return a note."""
    for component in prices.components:
        if component.symbol in prices.stale_symbols:
            raise DataError(
                f"The feature {component.symbol} ends on {format_date(component.table['date'].to_numpy()[-1])}, and "
                "lacks a bar that had closed by the origin. Add that bar or, if it did not trade, its unchanged close."
            )


def _reject_appended_splits(predictor: Predictor, prices: Prices) -> None:
    """Raise DataError if a table's adjusted close has a likely split after the fit, unless the request keeps it.

    `data.splits` does not apply to an adjusted close, but appending rows to a file does not restate its earlier rows.
    """
    if ADJUSTED_CLOSE not in prices.adjustment or not prices.cautions:
        return
    dates = prices.table["date"].to_numpy(dtype="datetime64[s]")
    bars = RawBars(dates, {name: prices.table[name].to_numpy() for name in PRICE_COLUMNS if name in prices.table})
    for split in find_splits(bars, prices.interval):
        date = dates[split.index]
        if date > pd.Timestamp(predictor.fitted_at) and not predictor.run_spec.request.keeps_jump(date):
            raise DataError(
                f"The adjusted close of {prices.symbol} has a likely split, {split.format_ratio()} on "
                f"{format_date(date)}, for which its earlier rows are not adjusted. Export the whole history again, or "
                "pass --splits keep if it was a real move. --splits adjust does not apply to an adjusted close."
            )


def _make_request(run_spec: RunSpec, source: str) -> DataRequest:
    return replace(
        run_spec.request,
        source=source,
        symbol=run_spec.symbol,
        end=None,
        adjust=bool(run_spec.request.adjust),
        calendar=run_spec.calendar,
    )
