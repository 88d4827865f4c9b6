"""Reading the unvalidated bars of every symbol of a universe: from a table, a directory, frames or a service."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from foretick.data.bars import PRICE_COLUMNS
from foretick.data.calendars import find_symbol_calendar
from foretick.data.prices import UNNAMED_SYMBOL, DataRequest
from foretick.data.readers import files
from foretick.data.readers.dates import factorize_text
from foretick.data.readers.file_limits import check_size
from foretick.data.readers.layouts import find_name
from foretick.data.readers.price_table import PriceTable, SymbolIndex, parse_table
from foretick.data.sources import dispatch, downloads
from foretick.data.sources.dispatch import Frames
from foretick.data.universe_log import UniverseLog
from foretick.data.validation import RawBars
from foretick.errors import ConfigError, DataError
from foretick.formatting import format_names

MEMBER_COLUMN = "member"
SERVICES = ("yahoo", "akshare")
_MAX_CONSECUTIVE_OUTAGES = 3
_MEMBER_VALUES = dict.fromkeys(("true", "yes", "1"), 1.0) | dict.fromkeys(("false", "no", "0", "", "member"), 0.0)


@dataclass
class RawUniverse:
    """`label` names the source in errors. `export_time` is when it was written, or None for a service.

    `adjustments` has each symbol's `Prices.adjustment`, and `calendars` those that are known.
    """

    name: str
    label: str
    export_time: pd.Timestamp | None = None
    log: UniverseLog = field(default_factory=UniverseLog)
    bars: dict[str, RawBars] = field(default_factory=dict)
    adjustments: dict[str, str] = field(default_factory=dict)
    calendars: Counter[str] = field(default_factory=Counter)
    row_count: int = 0

    def add_symbol(self, symbol: str, bars: RawBars, adjustment: str, calendar: str | None) -> None:
        self.row_count += int(np.isfinite(bars.values["close" if "close" in bars.values else "adj_close"]).sum())
        with dispatch.prefix_errors(self.label):
            check_size(row_count=self.row_count)
        self.log.add_notes(symbol, bars.notes)
        self.bars[symbol], self.adjustments[symbol] = bars, adjustment
        self.calendars.update([calendar] if calendar else [])

    def add_table_symbol(self, symbol: str, bars: RawBars, request: DataRequest) -> None:
        is_adjusted = bars.is_adjustable and (request.adjust or "close" not in bars.values)
        adjustment = dispatch.ADJUSTED_CLOSE if is_adjusted else dispatch.UNADJUSTED
        self.add_symbol(symbol, bars, adjustment, find_symbol_calendar(symbol))


def read_frames(frames: Frames, request: DataRequest) -> RawUniverse:
    """Read one table of all the symbols, or a mapping from each symbol to its table."""
    universe = RawUniverse(_name_selection(UNNAMED_SYMBOL, request.symbols), "The data", downloads.get_current_time())
    if isinstance(frames, Mapping):
        for symbol, frame in frames.items():
            if not isinstance(frame, pd.DataFrame | pd.Series):
                raise DataError(f"data[{symbol!r}] is a {type(frame).__name__}. Pass a DataFrame for each symbol.")
        parsers = {str(symbol): partial(dispatch.parse_frame, frame, request) for symbol, frame in frames.items()}
        _read_tables(universe, parsers, request)
    else:
        _read_table(universe, partial(dispatch.parse_frame, frames, request), request)
    return universe


def read_path(request: DataRequest) -> RawUniverse:
    """Read `request.path`, a table of all the symbols or a directory with a file for each."""
    path = dispatch.resolve_path(request)
    if not path.is_dir():
        name = _name_selection(files.get_symbol_from_filename(path), request.symbols)
        universe = RawUniverse(name, str(path), _get_export_time([path]))
        _read_table(universe, partial(_parse_file, path, request), request)
        return universe
    symbols = files.list_price_files(path)
    if request.members:  # it is often kept beside the prices
        members_path = Path(request.members).expanduser().resolve()
        symbols = {file_path: symbol for file_path, symbol in symbols.items() if file_path.resolve() != members_path}
    universe = RawUniverse(_name_selection(path.resolve().name, request.symbols), str(path), _get_export_time(symbols))
    paths: dict[str, list[Path]] = {}
    for file_path, symbol in symbols.items():
        paths.setdefault(symbol, []).append(file_path)
    parsers = {symbol: partial(_parse_symbol_file, file_paths, request) for symbol, file_paths in paths.items()}
    _read_tables(universe, parsers, request)
    return universe


def download_symbols(request: DataRequest, name: str | None, cache_directory: Path, latest: bool) -> RawUniverse:
    """Download `request.symbols` through the cache. `name` is None to name the universe after them."""
    _reject_service_features(request)
    symbols = [symbol.strip() for symbol in request.symbols]
    if request.source == "akshare":  # a spreadsheet drops the leading zeros of a code
        symbols = [symbol.zfill(6) if symbol.isdecimal() else symbol for symbol in symbols]
    symbols = list({symbol.upper(): symbol for symbol in symbols}.values())
    universe = RawUniverse(name or _name_selection(min(symbols), symbols), f"data={request.source}")
    outage_count = 0
    for symbol in symbols:
        try:
            download, adjustment = dispatch.fetch_download(replace(request, symbol=symbol), cache_directory, latest)
        except DataError as error:
            universe.log.failures[symbol] = str(error)
            outage_count = outage_count + 1 if isinstance(error, downloads.UnavailableError) else 0
            if outage_count == _MAX_CONSECUTIVE_OUTAGES:
                raise DataError(
                    f"{symbol}: {error} Stopped after {outage_count} such failures in a row. The "
                    f"{len(universe.bars):,} of {len(symbols):,} tickers that were loaded are in the cache."
                ) from None
            continue
        outage_count = 0
        values = {name: column.to_numpy() for name, column in download.table.drop(columns="date").items()}
        bars = RawBars(download.table["date"].to_numpy(dtype="datetime64[s]"), values, notes=download.notes)
        universe.add_symbol(symbol, bars, adjustment, download.calendar)
    return universe


def _read_table(universe: RawUniverse, parse: Callable[[], PriceTable], request: DataRequest) -> None:
    """Add the symbols of one table. An error concerns its layout, so it fails the whole universe."""
    with dispatch.prefix_errors(universe.label):
        table = parse()
        if len(table.selections) < 2:
            raise DataError(
                "it holds one series, but target=rank needs many. Use a table with a symbol column (see "
                "data.symbol_column) or a column for each symbol, or a directory with a file for each."
            )
        for name in request.features:
            _check_table_feature(table, name)
        universe.log.add_notes("", table.cells.notes)
        table = replace(table, cells=replace(table.cells, notes=()))
        table, table_request = _include_member_column(table, request)
        selected = {
            symbol: table.extract_bars(symbol, table_request, skip_invalid=True)
            for symbol in _select_symbols(table.selections, request, universe.log)
        }
    for symbol, bars in selected.items():
        universe.add_table_symbol(symbol, bars, request)


def _read_tables(universe: RawUniverse, parsers: Mapping[str, Callable[[], PriceTable]], request: DataRequest) -> None:
    """Add a symbol from each table, or drop it if its table cannot be read. A feature that it lacks is NaN."""
    found_features: set[str] = set()
    for symbol in _select_symbols(parsers, request, universe.log):
        try:
            table = parsers[symbol]()
            table_symbol = table.find_symbol(symbol)
            columns = table.selections[table_symbol][1]
            features = [name for name in request.features if find_name(name, [*columns.by_name, *columns.by_role])]
            table, table_request = _include_member_column(table, replace(request, features=tuple(features)))
            bars = table.extract_bars(table_symbol, table_request, skip_invalid=True)
        except DataError as error:
            universe.log.failures[symbol] = str(error)
            continue
        if missing_features := [name for name in request.features if name not in features]:
            bars = bars.add_note(f"It has no column {format_names(missing_features)}, so that feature is empty.")
        found_features.update(features)
        universe.add_table_symbol(symbol, bars, request)
    for name in request.features:
        if universe.bars and name not in found_features:
            _reject_symbol_feature(name, parsers)
            raise DataError(f"{universe.label}: data.features lists {name}, which is a column of no symbol. Remove it.")


def _include_member_column(table: PriceTable, request: DataRequest) -> tuple[PriceTable, DataRequest]:
    """Convert the `MEMBER_COLUMN` of `table` to 1 and 0 and request it as a feature, unless `data.members` is set."""
    by_name = next(iter(table.selections.values()))[1].by_name
    is_long = table.layout.symbol_index is not None or len(table.selections) == 1
    if request.members or not is_long or (name := find_name(MEMBER_COLUMN, by_name)) is None:
        return table, request
    codes, labels = factorize_text(table.cells.columns[by_name[name]])
    if unknown_labels := [label for label in labels if label.lower() not in _MEMBER_VALUES]:
        raise DataError(f"its column {name} has {unknown_labels[0][:40]!r}. Use true and false, or set data.members.")
    columns = list(table.cells.columns)
    columns[by_name[name]] = pd.Series(np.array([_MEMBER_VALUES[label.lower()] for label in labels])[codes])
    table = replace(table, cells=replace(table.cells, columns=columns))
    return table, replace(request, features=(*request.features, MEMBER_COLUMN))


def _select_symbols(available: Collection[str], request: DataRequest, log: UniverseLog) -> list[str]:
    """The source's spellings of `request.symbols`, or all the `available` symbols if it is empty."""
    index = SymbolIndex(available)
    matches = {name: index.find_symbol(name) for name in request.symbols}
    reason = f"the source has no such symbol. It has: {format_names(available, 5)}."
    log.failures |= {name: reason for name, symbol in matches.items() if symbol is None}
    return list(dict.fromkeys(filter(None, matches.values())) if matches else available)


def _check_table_feature(table: PriceTable, name: str) -> None:
    """Reject a feature that is a symbol of a long table, or a column that all the symbols of a wide table share."""
    first, second = (columns.by_name for _, columns in islice(table.selections.values(), 2))
    if (column_name := find_name(name, first)) is None:
        _reject_symbol_feature(name, table.selections)
    elif table.layout.symbol_index is None and first[column_name] == second.get(column_name):
        _reject_symbol_feature(name, [name])


def _reject_symbol_feature(name: str, symbols: Collection[str]) -> None:
    if SymbolIndex(symbols).find_symbol(name):
        raise ConfigError(
            f"data.features lists {name}, which is another series, not a column of each symbol. With target=rank it "
            "would be equal for all the symbols on a date, and so cannot rank them. Remove it."
        )


def _reject_service_features(request: DataRequest) -> None:
    for name in request.features:
        if name not in PRICE_COLUMNS:
            raise ConfigError(
                f"data.features lists {name}, but with target=rank a feature is a column of each symbol, and "
                f"data={request.source} has only {', '.join(PRICE_COLUMNS)}. Remove it, or use a file that has it."
            )


def _parse_file(path: Path, request: DataRequest) -> PriceTable:
    return parse_table(files.read_cells(path, request.encoding, request.sheet), request)


def _parse_symbol_file(paths: Sequence[Path], request: DataRequest) -> PriceTable:
    if len(paths) > 1:
        raise DataError(f"it has several files: {format_names(path.name for path in paths)}. Keep one.")
    return _parse_file(paths[0], request)


def _get_export_time(paths: Collection[Path]) -> pd.Timestamp:
    return pd.Timestamp(max((path.stat().st_mtime_ns for path in paths if path.exists()), default=0), tz="UTC")


def _name_selection(stem: str, symbols: Sequence[str]) -> str:
    """`stem`, or for a list of `symbols` a name such as AAPL-30-5f3a9c, with their count and a hash of the set."""
    if not (keys := sorted({symbol.upper() for symbol in symbols})):
        return stem
    return f"{stem}-{len(keys)}-{hashlib.sha256(','.join(keys).encode()).hexdigest()[:6]}"
