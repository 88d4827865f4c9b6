"""`load_universe`: the validated bars of many symbols as one long table, the input of `Panel.from_table`.

    universe_sources -> RawUniverse -> universe_validation -> universe_dates -> members -> Prices

No row depends on a later bar, so an earlier `data.end` gives a prefix of the table.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow

from foretick.data import universe_sources
from foretick.data.anomalies import find_leaks
from foretick.data.bars import PRICE_COLUMNS, Floats, Ints, Mask, format_date
from foretick.data.calendars import check_calendar
from foretick.data.members import Members, describe_unpriced_members, read_members
from foretick.data.prices import DataRequest, Prices
from foretick.data.readers.file_limits import check_grid_size
from foretick.data.readers.files import get_symbol_from_filename
from foretick.data.sources import dispatch
from foretick.data.sources.dispatch import Frames
from foretick.data.universe_dates import Timeline, build_timeline, infer_universe_interval
from foretick.data.universe_sources import MEMBER_COLUMN, RawUniverse
from foretick.data.universe_validation import SymbolValidator
from foretick.data.validation import RawBars, reject_incomplete_feature, sort_by_date
from foretick.errors import ConfigError, DataError
from foretick.formatting import format_count, format_names

SURVIVORSHIP_CAUTION = (
    "The universe may carry survivorship bias: if its symbols were chosen recently, those that failed or were removed "
    "are missing from the earlier dates. Set data.members to a file of symbol,start,end."
)
_LEAK_SAMPLE_SIZE = 5
_MAX_NEGATIVE_SHARE = 0.3

type _AlignedBars = dict[str, tuple[Ints, dict[str, Floats]]]
"""For each symbol, the indices of its dates in `Timeline.dates`, and its columns."""


def load_universe(
    request: DataRequest, cache_directory: Path | None, frame: Frames | None = None, *, latest: bool = False
) -> Prices:
    """Load `request.symbols`, or all the symbols of `frame` or of `request.source`.

    `Prices.table` is sorted by `date` and then by `symbol`, a categorical with sorted categories. Then come the price
    columns and `request.features` (float64, not lagged), and a boolean `member`. A symbol has no row on a date on which
    it did not trade. Without `request.members`, a source's own `member` column gives the membership.

    Only a service needs `cache_directory`, and `latest` downloads even if that cache is fresh.
    """
    _check_request(request)
    members = read_members(request.members, request.date_format) if request.members else None
    universe = _read_universe(request, members, cache_directory, frame, latest)
    pyarrow.default_memory_pool().release_unused()  # it would keep the size of the source table
    with dispatch.prefix_errors(universe.label):
        _require_symbols(universe.bars, universe)
        _reject_returns(universe)
        source_interval = infer_universe_interval(universe.bars.values(), request)
        _clean_symbols(universe, request, source_interval)
        _require_symbols(universe.bars, universe)
        timeline = build_timeline(universe, source_interval, request)
        check_grid_size(len(timeline.dates), len(universe.bars), len(PRICE_COLUMNS) + len(request.features))
        aligned_bars, leak_cautions = _adjust_symbols(universe, timeline, request)
        _require_symbols(aligned_bars, universe)
        symbols = sorted(aligned_bars)
        is_member, member_cautions = _build_membership(members, aligned_bars, timeline, request)
        table = _build_table(aligned_bars, symbols, timeline, is_member, request.features)
    cautions = (*member_cautions, *leak_cautions, *universe.log.list_cautions())
    notes = (*cautions, *(members.notes if members else ()), *universe.log.list_notes(), *timeline.notes)
    adjustment, interval = mode(universe.adjustments[symbol] for symbol in symbols), timeline.interval
    return Prices(universe.name, table, request.source, adjustment, interval, timeline.calendar, notes, cautions)


def _check_request(request: DataRequest) -> None:
    if request.weights:
        raise ConfigError("data.weights merges the symbols into one series, which cannot be ranked. Remove it.")
    if reserved_names := {"symbol", MEMBER_COLUMN} & set(request.features):
        raise ConfigError(f"data.features lists {min(reserved_names)}, a reserved name. Rename that column.")
    if request.calendar:
        check_calendar(request.calendar)


def _read_universe(
    request: DataRequest, members: Members | None, cache_directory: Path | None, frame: Frames | None, latest: bool
) -> RawUniverse:
    if frame is not None:
        return universe_sources.read_frames(frame, request)
    if request.source == "file":
        return universe_sources.read_path(request)
    if request.source not in universe_sources.SERVICES:
        raise ConfigError(
            f"data={request.source} is not a universe, which target=rank needs. Use data=file with a table or "
            "directory of many symbols, or data=yahoo or data=akshare with a list in data.symbol."
        )
    name = None
    if members and request.members and not request.symbols:
        is_recent = members.ends >= request.date_range[0].astype("datetime64[D]")
        request = replace(request, symbols=tuple(np.array(members.symbols, dtype=object)[is_recent]))
        name = get_symbol_from_filename(Path(request.members or ""))
    if len(request.symbols) < 2:
        raise ConfigError(
            f"target=rank needs many tickers from data={request.source}, but got {len(request.symbols)}. List them, as "
            "in data.symbol=[AAPL,MSFT,KO], or set data.members."
        )
    assert cache_directory is not None
    return universe_sources.download_symbols(request, name, cache_directory, latest)


def _clean_symbols(universe: RawUniverse, request: DataRequest, interval: str) -> None:
    """Replace each of `universe.bars` by its valid rows within the requested span."""
    (start, stop), spans = request.date_range, []
    for symbol in list(universe.bars):
        bars = sort_by_date(universe.bars.pop(symbol), keep_times=interval == "intraday")
        validator = SymbolValidator(symbol, request, interval, universe.log)
        is_in_span = (start <= bars.dates) & (bars.dates < stop)
        if not len(bars.dates):
            universe.log.failures[symbol] = "no row has a date."
        elif not is_in_span.any():  # it was listed later, or delisted earlier
            spans.append(bars.dates[[0, -1]])
        elif len((bars := validator.clean_rows(bars, is_in_span)).dates):
            universe.bars[symbol] = bars
        else:
            universe.log.failures[symbol] = "no row has a valid, positive close."
    if spans and not universe.bars:
        raise DataError(
            f"its bars run from {format_date(np.min(spans))} to {format_date(np.max(spans))}, and none is between "
            f"data.start={request.start or 'null'} and data.end={request.end or 'null'}. Change either."
        )


def _adjust_symbols(universe: RawUniverse, timeline: Timeline, request: DataRequest) -> tuple[_AlignedBars, list[str]]:
    """Consume `universe.bars`. Return them adjusted and aligned with `timeline`, and cautions on leaking features."""
    longest_symbols = sorted(universe.bars, key=lambda symbol: -len(universe.bars[symbol].dates))[:_LEAK_SAMPLE_SIZE]
    aligned_bars, leaks = {}, Counter[str]()
    for symbol in list(universe.bars):
        validator = SymbolValidator(symbol, request, timeline.source_interval, universe.log)
        bars, is_adjusted = universe.bars.pop(symbol), universe.adjustments[symbol] != dispatch.UNADJUSTED
        if request.adjust and not is_adjusted:
            adjusted_bars = validator.adjust_to_reference_prices(bars, timeline.sessions)
            if adjusted_bars is not bars:
                bars, universe.adjustments[symbol] = adjusted_bars, dispatch.REFERENCE_ADJUSTMENT
        bars = validator.settle_jumps(bars, is_adjusted)
        if symbol in longest_symbols:
            leaks.update(find_leaks(replace(bars, features=_select_columns(bars.features, request.features))))
        prices = _select_columns(bars.values, PRICE_COLUMNS)
        rows, columns, stray_dates = timeline.align_bars(replace(bars, values=prices))
        template = "Dropped {rows} on dates on which most of the universe did not trade ({examples})."
        universe.log.add_rows(template, symbol, stray_dates)
        if len(rows):
            aligned_bars[symbol] = rows, columns
        elif len(stray_dates):
            universe.log.failures[symbol] = "it has no bar on a date on which the other symbols traded."
    return aligned_bars, [message for message, count in leaks.items() if 2 * count > len(longest_symbols)]


def _select_columns(columns: dict[str, Floats], names: Sequence[str]) -> dict[str, Floats]:
    return {name: columns[name] for name in names if name in columns}


def _require_symbols(symbols: Collection[str], universe: RawUniverse) -> None:
    if len(symbols) >= 2:
        return
    log = universe.log
    cause = (
        f"Dropped {format_count(len(log.failures), 'symbol')}, such as {log.describe_first_failure()}"
        if log.failures
        else "Add symbols, or widen data.start and data.end."
    )
    subject = f"only {format_names(symbols)}" if symbols else "none"
    raise DataError(f"target=rank needs many symbols, but {subject} has bars. {cause}")


def _reject_returns(universe: RawUniverse) -> None:
    closes = [bars.values.get("close", bars.values.get("adj_close", ())) for bars in universe.bars.values()]
    if sum(int(np.less(close, 0).sum()) for close in closes) > _MAX_NEGATIVE_SHARE * universe.row_count:
        raise DataError("it holds returns, not prices. Pass prices, such as (1 + returns).cumprod().")


def _build_membership(
    members: Members | None, aligned_bars: _AlignedBars, timeline: Timeline, request: DataRequest
) -> tuple[Mask, list[str]]:
    """The membership, of shape (dates, sorted symbols), and the cautions on it."""
    symbols, shape = sorted(aligned_bars), (len(timeline.dates), len(aligned_bars))
    if members is None:
        if not any(MEMBER_COLUMN in columns for _, columns in aligned_bars.values()):
            return np.broadcast_to(True, shape), [SURVIVORSHIP_CAUTION]
        is_member = np.zeros(shape, dtype=bool)
        for index, (rows, columns) in enumerate(map(aligned_bars.__getitem__, symbols)):
            is_member[rows, index] = columns.pop(MEMBER_COLUMN, 0) == 1
        if not is_member.any():
            raise DataError(f"its column {MEMBER_COLUMN} is never true. Correct it, or set data.members.")
        return is_member, []
    is_member, unpriced_members = members.build_mask(timeline.dates, symbols)
    if not is_member.any():
        raise DataError(
            f"none of its symbols ({format_names(symbols, 3)}) is a member between {format_date(timeline.dates[0])} "
            f"and {format_date(timeline.dates[-1])}. data.members={request.members} has "
            f"{format_names(dict.fromkeys(members.symbols), 3)}. Check its spelling of the symbols, and its dates."
        )
    return is_member, [describe_unpriced_members(unpriced_members, timeline.dates)] if unpriced_members else []


def _build_table(
    aligned_bars: _AlignedBars, symbols: list[str], timeline: Timeline, is_member: Mask, features: Sequence[str]
) -> pd.DataFrame:
    """Consume `aligned_bars` one column at a time, writing each value directly to its row of the table."""
    row_counts = np.zeros(len(timeline.dates), dtype=np.int64)
    for rows, _ in aligned_bars.values():
        row_counts[rows] += 1
    dates, next_positions = np.repeat(timeline.dates, row_counts), np.cumsum(row_counts) - row_counts
    codes, members, positions = np.empty(len(dates), dtype=np.int32), np.empty(len(dates), dtype=bool), {}
    for code, symbol in enumerate(symbols):
        rows = aligned_bars[symbol][0]
        positions[symbol] = next_positions[rows]
        codes[positions[symbol]], members[positions[symbol]] = code, is_member[rows, code]
        next_positions[rows] += 1
    table = {"date": dates, "symbol": pd.Categorical.from_codes(codes, pd.Index(symbols, dtype="str"))}
    for name in dict.fromkeys((*PRICE_COLUMNS, *features)):
        values = np.empty(len(dates))
        for symbol in symbols:
            values[positions[symbol]] = aligned_bars[symbol][1].pop(name, np.nan)
        if name in features:
            has_value = np.isin(timeline.dates, pd.unique(dates[np.isfinite(values)]))
            reject_incomplete_feature(RawBars(timeline.dates, {}, {name: np.where(has_value, 0, np.nan)}), name)
        if not np.isnan(values).all():
            table[name] = values
    return pd.DataFrame(table | {MEMBER_COLUMN: members}, copy=False)
