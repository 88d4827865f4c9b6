"""The entry points that turn a `DataRequest` or a DataFrame into validated `Prices`. `_LOADERS` lists the sources."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from foretick.data import corporate_actions
from foretick.data.anomalies import find_anomalies, find_leaks
from foretick.data.bars import PRICE_COLUMNS, format_date
from foretick.data.calendars import check_calendar, find_symbol_calendar, infer_calendar
from foretick.data.date_checks import reject_mistyped_dates, validate_interval
from foretick.data.portfolios import format_portfolio_name
from foretick.data.prices import UNNAMED_SYMBOL, DataRequest, Prices
from foretick.data.readers import files
from foretick.data.readers.headers import read_frame_cells
from foretick.data.readers.price_table import PriceTable, is_same_symbol, parse_table, select_symbol
from foretick.data.resampling import drop_unfinished_bar, is_session_open, resample_bars
from foretick.data.sources import ashares, download_cache, downloads, listings, yahoo
from foretick.data.sources.composition import compose_prices
from foretick.data.sources.symbol_lookup import SymbolSource, list_default_targets, parse_with_symbol_features
from foretick.data.symbol_mappings import parse_weights
from foretick.data.validation import RawBars, clean_bars
from foretick.errors import ConfigError, DataError

# Values of `Prices.adjustment`. They are stored with runs, and their first word is part of AKShare's cache key.
_FULL_ADJUSTMENT, _INDEX_ADJUSTMENT = "splits and dividends", "none (an index)"
UNADJUSTED, REFERENCE_ADJUSTMENT = "the table's close, as given", "the table's previous close or change"
ADJUSTED_CLOSE = "the table's adjusted close"
_FRAME_LABEL = "The data"

type Frames = pd.DataFrame | Mapping[str, pd.DataFrame]
"""One table, or a table for each symbol."""


def load(request: DataRequest, cache: Path, *, latest: bool = False, is_resolved: bool = False) -> Prices:
    """Load the validated prices of one symbol or portfolio from `request.source`.

    `cache` is the directory of downloads, created on the first one. `latest` downloads even if the cache is fresh.
    `is_resolved` is as in `compose_prices`.
    """
    if request.source not in _LOADERS:
        raise ConfigError(f"data.source={request.source} is unknown. Choose one of: {', '.join(_LOADERS)}.")
    if request.calendar:
        check_calendar(request.calendar)

    def load_symbol(symbol_request: DataRequest) -> Prices:
        return _LOADERS[request.source](symbol_request, cache, latest)

    if not (request.features or request.weights):
        return load_symbol(request)
    if request.source != "file":
        symbols = None if _LOADERS[request.source] is _load_download else [request.source.upper()]
        source = SymbolSource(f"data={request.source}", load_symbol, symbols)
    elif (path := resolve_path(request)).is_dir():
        source = _open_directory(path, request, load_symbol)
    else:
        source = _open_table(partial(_parse_file, path), request, is_resolved, path)
    return compose_prices(source, request, is_resolved)


def load_frame(frame: Frames, request: DataRequest, *, is_resolved: bool = False) -> Prices:
    """Load a DataFrame by the rules for a file, or a mapping by those for a directory. Nothing is modified.

    The dates may be a column or the index.
    """
    is_composed = request.features or request.weights
    if isinstance(frame, Mapping):
        source = _open_mapping(frame, request)
        return compose_prices(source, request, is_resolved) if is_composed else source.load_symbol(request)
    if is_composed:
        return compose_prices(_open_table(partial(parse_frame, frame), request, is_resolved), request, is_resolved)
    with prefix_errors(_FRAME_LABEL):
        return _extract_prices(parse_frame(frame, request), request, UNNAMED_SYMBOL)


def expand_symbols(request: DataRequest, symbols: Sequence[str], frame: Frames | None = None) -> list[DataRequest]:
    """One request for each of `symbols` or, if none is selected, for each symbol of the directory, file or `frame`.

    An error that concerns one symbol or one file of a directory is deferred to its `load`, so that it fails alone.
    """
    symbols = list(dict.fromkeys(symbols or ([request.symbol] if request.symbol else [])))
    if weights := parse_weights(request.weights):
        if symbols and set(symbols) != set(weights):
            raise ConfigError(
                f"data.symbol lists other symbols than data.weights={request.weights}. Set data.symbol=null."
            )
        return [replace(request, symbol=format_portfolio_name(weights))]
    source = resolve_path(request) if frame is None and request.source == "file" else frame
    if isinstance(source, Path) and source.is_dir():
        symbols = symbols or list(dict.fromkeys(files.list_price_files(source).values()))
    elif isinstance(source, Mapping):
        symbols = symbols or list(source)
    elif source is not None and len(symbols) != 1:
        with prefix_errors(source if isinstance(source, Path) else _FRAME_LABEL):
            parse = partial(_parse_file, source) if isinstance(source, Path) else partial(parse_frame, source)
            table = parse_with_symbol_features(parse, request)
        if len(table.selections) == 1 and symbols:
            raise ConfigError(
                f"data.symbol lists {len(symbols)} symbols, but the table holds one series. Set data.symbol=null."
            )
        symbols = symbols or (list_default_targets(table, request) if len(table.selections) > 1 else [])
    return [replace(request, symbol=symbol) for symbol in symbols] or [request]


def _open_directory(
    directory: Path, request: DataRequest, load_symbol: Callable[[DataRequest], Prices]
) -> SymbolSource:
    def read_table(symbol: str | None) -> tuple[PriceTable, str]:
        path, symbol = files.find_symbol_file(directory, symbol)
        with prefix_errors(path):
            table = _parse_file(path, request)
            return table, table.find_symbol(symbol)

    return SymbolSource(str(directory), load_symbol, list(files.list_price_files(directory).values()), read_table)


def _open_mapping(frames: Mapping[str, pd.DataFrame], request: DataRequest) -> SymbolSource:
    """Each frame is parsed alone, so it can have its own column names, date format and time zone."""

    def parse_symbol(symbol_request: DataRequest) -> tuple[PriceTable, str]:
        with prefix_errors(_FRAME_LABEL):
            symbol = select_symbol(frames, symbol_request.symbol)
        frame = frames[symbol].to_frame("close") if isinstance(frames[symbol], pd.Series) else frames[symbol]
        with prefix_errors(f"{_FRAME_LABEL} of {symbol}"):
            return parse_frame(frame, symbol_request), symbol

    def load_symbol(symbol_request: DataRequest) -> Prices:
        table, symbol = parse_symbol(symbol_request)
        with prefix_errors(f"{_FRAME_LABEL} of {symbol}"):
            return _extract_named_prices(table, symbol_request, symbol)

    def read_table(symbol: str | None) -> tuple[PriceTable, str]:
        table, symbol = parse_symbol(replace(request, symbol=symbol))
        return table, table.find_symbol(symbol)

    return SymbolSource(_FRAME_LABEL, load_symbol, list(frames), read_table)


def _open_table(
    parse: Callable[[DataRequest], PriceTable], request: DataRequest, is_resolved: bool, path: Path | None = None
) -> SymbolSource:
    """The symbols of the file at `path`, or of a DataFrame."""
    label, default_symbol = (
        (str(path), files.get_symbol_from_filename(path)) if path else (_FRAME_LABEL, UNNAMED_SYMBOL)
    )
    with prefix_errors(label):
        table = parse_with_symbol_features(parse, request, is_resolved)
    targets = list_default_targets(table, request)
    only_target = targets[0] if len(targets) == 1 < len(table.selections) else None

    def load_symbol(symbol_request: DataRequest) -> Prices:
        symbol_request = replace(symbol_request, symbol=symbol_request.symbol or only_target)
        with prefix_errors(label):
            symbol_table = table if symbol_request.close_column == request.close_column else parse(symbol_request)
            return _extract_prices(symbol_table, symbol_request, default_symbol, path)

    def read_table(symbol: str | None) -> tuple[PriceTable, str]:
        with prefix_errors(label):
            return table, table.find_symbol(symbol or only_target)

    return SymbolSource(label, load_symbol, list(table.selections), read_table)


def _load_built_in(request: DataRequest, _cache: Path, _latest: bool) -> Prices:
    # Importing arch takes a second, and only its data file is needed.
    spec = find_spec("arch")
    if spec is None or spec.origin is None:
        raise DataError(f"data={request.source} ships with the arch package. Install it.")
    frame = pd.read_csv(Path(spec.origin).parent / "data" / request.source / f"{request.source}.csv.gz")
    dates = pd.to_datetime(frame["Date"], format="%m/%d/%Y").to_numpy(dtype="datetime64[s]")
    raw_bars = RawBars(dates, {name: frame[name.title()].to_numpy(dtype=np.float64) for name in PRICE_COLUMNS})
    with prefix_errors(f"data={request.source}"):
        return _build_prices(raw_bars, request, request.source.upper(), _INDEX_ADJUSTMENT, "XNYS")


def fetch_download(request: DataRequest, cache: Path, latest: bool) -> tuple[downloads.Download, str]:
    """The unvalidated bars of `request.symbol` from Yahoo or AKShare, and their `Prices.adjustment`."""
    symbol = _require_symbol(request)
    if request.source == "yahoo":
        providers = {"Yahoo": partial(yahoo.fetch_history, symbol)}
        download = download_cache.fetch_with_cache(providers, symbol.upper(), request, cache, latest)
        return download, _FULL_ADJUSTMENT if request.adjust else "splits"
    listing = listings.parse_listing(symbol)
    adjustments = {True: _FULL_ADJUSTMENT, False: "none", "qfq": "qfq", "hfq": "hfq"}
    adjustment = _INDEX_ADJUSTMENT if listing.is_index else adjustments[request.adjust]
    cache_key = f"{listing}-{adjustment.split()[0]}"
    download = download_cache.fetch_with_cache(
        ashares.list_providers(listing, request.adjust), cache_key, request, cache, latest
    )
    if adjustment in ("qfq", "hfq"):
        note = f"data.adjust={adjustment} distorts daily returns. data.adjust=true keeps them."
        download = replace(download, notes=(*download.notes, note))
    return download, adjustment


def _load_download(request: DataRequest, cache: Path, latest: bool) -> Prices:
    with prefix_errors(symbol := _require_symbol(request)):
        download, adjustment = fetch_download(request, cache, latest)
        return _convert_download(download, request, symbol, adjustment)


def _load_path(request: DataRequest, _cache: Path, _latest: bool) -> Prices:
    path = resolve_path(request)
    if not path.is_dir():
        with prefix_errors(path):
            return _extract_prices(_parse_file(path, request), request, files.get_symbol_from_filename(path), path)
    path, symbol = files.find_symbol_file(path, request.symbol)
    with prefix_errors(path):
        return _extract_named_prices(_parse_file(path, request), request, symbol, path)


_LOADERS: dict[str, Callable[[DataRequest, Path, bool], Prices]] = {
    "sp500": _load_built_in,
    "nasdaq": _load_built_in,
    "yahoo": _load_download,
    "akshare": _load_download,
    "file": _load_path,
}
"""For each value of `data.source`, the function that takes the arguments of `load`."""


@contextmanager
def prefix_errors(label: object) -> Iterator[None]:
    """Prefix the message of a `DataError` with `label`, the file or symbol, which the lower layers do not know."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{label}: {error}") from None


def _require_symbol(request: DataRequest) -> str:
    if not (symbol := (request.symbol or "").strip()):
        example = "600519" if request.source == "akshare" else "AAPL"
        raise ConfigError(f"data={request.source} needs a ticker, such as data.symbol={example}.")
    return symbol


def resolve_path(request: DataRequest) -> Path:
    if not request.path:
        raise ConfigError("data=file needs data.path, a file or a directory of files.")
    try:
        path = Path(request.path).expanduser()
        path.stat()
    except (OSError, RuntimeError, ValueError) as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be opened ({error})"
        raise DataError(
            f"data.path={request.path} {cause}. Give a file or a directory, absolute or relative to {Path.cwd()}."
        ) from None
    return path


def parse_frame(frame: pd.DataFrame, request: DataRequest) -> PriceTable:
    files.check_row_count(len(frame))
    if isinstance(frame, pd.Series):
        frame = frame.to_frame(frame.name or "close")
    if {"date", "close"} <= set(frame.columns):
        # A saved model receives canonical column names, so ignore options that name columns of its training file.
        request = replace(
            request,
            date_column=request.date_column if request.date_column in frame.columns else None,
            close_column=request.close_column if request.close_column in frame.columns else None,
            symbol_column=request.symbol_column if request.symbol_column in frame.columns else None,
        )
    return parse_table(read_frame_cells(frame), request)


def _parse_file(path: Path, request: DataRequest) -> PriceTable:
    """Parse `path`, or reuse a recent result if the file is unchanged, so a table of many symbols is parsed once."""
    status = path.stat()
    file_version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    options = replace(request, symbol=None, start=None, end=None, features=tuple(request.features))
    options = replace(options, interval=None, calendar=None, weights=None, calendars=None)
    return _parse_file_cached(path.resolve(), file_version, options)


@lru_cache(maxsize=3)  # a feature's file, and a target's with and without the features that are symbols
def _parse_file_cached(path: Path, _file_version: tuple[int, ...], options: DataRequest) -> PriceTable:
    table = parse_table(files.read_cells(path, options.encoding, options.sheet), options)
    files.check_row_count(int((~np.isnat(table.dates)).sum()))
    return table


def _extract_prices(table: PriceTable, request: DataRequest, default_symbol: str, path: Path | None = None) -> Prices:
    """The prices of `request.symbol`. `default_symbol` applies if neither `table` nor `request` names a symbol."""
    table_symbol = table.find_symbol(request.symbol)
    raw_bars = table.extract_bars(table_symbol, request)
    symbol = table_symbol or request.symbol or default_symbol
    if table_symbol and request.symbol and not is_same_symbol(table_symbol, request.symbol):
        raw_bars = raw_bars.add_note(f"data.symbol is {request.symbol}, but the table's one series is {table_symbol}.")
    elif table_symbol.isdecimal() and request.symbol and request.symbol.isdecimal():
        symbol = max(table_symbol, request.symbol, key=len)  # restores leading zeros that a spreadsheet dropped
    is_adjusted = raw_bars.is_adjustable and (request.adjust or "close" not in raw_bars.values)
    adjustment = ADJUSTED_CLOSE if is_adjusted else UNADJUSTED
    export_time = pd.Timestamp(path.stat().st_mtime_ns, tz="UTC") if path else downloads.get_current_time()
    return _build_prices(raw_bars, request, symbol, adjustment, find_symbol_calendar(symbol), export_time)


def _extract_named_prices(table: PriceTable, request: DataRequest, symbol: str, path: Path | None = None) -> Prices:
    """A file's name in a directory, or a mapping's key, determines the `symbol`, whatever `table` calls it."""
    request = replace(request, symbol=symbol if len(table.selections) > 1 else None)
    return replace(_extract_prices(table, request, symbol, path), symbol=symbol)


def _convert_download(download: downloads.Download, request: DataRequest, symbol: str, adjustment: str) -> Prices:
    values = {name: column.to_numpy() for name, column in download.table.drop(columns="date").items()}
    raw_bars = RawBars(download.table["date"].to_numpy(dtype="datetime64[s]"), values, notes=download.notes)
    return _build_prices(raw_bars, request, symbol, adjustment, download.calendar)


def _build_prices(
    raw_bars: RawBars,
    request: DataRequest,
    symbol: str,
    adjustment: str,
    calendar: str | None,
    export_time: pd.Timestamp | None = None,
) -> Prices:
    """The last step of every source: validate and adjust `raw_bars`, report anomalies, and resample.

    `export_time` is when a file or DataFrame was written. It is None for a source that sends only finished bars.
    """
    bars, calendar, now = clean_bars(raw_bars, request), request.calendar or calendar, downloads.get_current_time()
    reject_mistyped_dates(raw_bars.dates, bars.dates, np.datetime64(now.date()))
    interval, times = validate_interval(bars.dates, request.interval), [export_time or now, now]
    last_day = bars.dates[-1].astype("datetime64[D]")
    has_daily_closes = interval == "daily" or (interval == "intraday" and request.interval)
    if export_time and has_daily_closes and bars.dates[0] < last_day and is_session_open(bars.dates, calendar, times):
        advice = "" if calendar else " If its market had closed, set data.calendar."
        note = f"Dropped the last day, which is unfinished on {format_date(bars.dates[-1])}.{advice}"
        bars = bars[bars.dates < last_day].add_note(note)
    corporate_actions.reject_bad_prices(bars, request)
    if request.adjust and adjustment == UNADJUSTED:
        listed_dates = raw_bars.dates[~np.isnan(raw_bars.values["close"])]
        adjusted_bars = corporate_actions.adjust_to_reference_prices(bars, request, listed_dates, interval, calendar)
        adjustment = adjustment if adjusted_bars is bars else REFERENCE_ADJUSTMENT
        bars = corporate_actions.settle_splits(adjusted_bars, request, interval)
        cautions = tuple(find_leaks(bars))
    else:
        cautions = (*corporate_actions.find_split_cautions(bars, interval), *find_leaks(bars))
    if request.adjust:
        corporate_actions.reject_bad_last_price(bars, request)
    columns = {name: bars.values[name] for name in PRICE_COLUMNS if name in bars.values}
    columns |= {name: values for name, values in bars.features.items() if name not in columns}
    if missing_features := [name for name in request.features if name not in columns]:
        raise ConfigError(
            f"data.features lists {missing_features[0]}, which data={request.source} lacks. Use a file that has it."
        )
    table, resampling_notes = pd.DataFrame({"date": bars.dates} | columns), list[str]()
    if request.interval in (None, interval):
        table, resampling_notes = drop_unfinished_bar(table, interval, calendar, times)
    elif request.interval and len(table) > 1:
        if interval == "daily":  # infer it now, since the resampled dates will not show the holidays
            calendar = calendar or infer_calendar(bars.dates.astype("datetime64[D]"))
        complete_until = min(request.date_range[1], raw_bars.dates.max())
        table, resampling_notes = resample_bars(table, interval, request.interval, calendar, complete_until)
    notes = (*bars.notes, *cautions, *find_anomalies(bars), *resampling_notes)
    return Prices(symbol, table, request.source, adjustment, request.interval or interval, calendar, notes, cautions)
