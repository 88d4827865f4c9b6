"""Building one series from several symbols of a source: a portfolio, and symbols as features."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from foretick.data.bars import PRICE_COLUMNS
from foretick.data.calendars import check_calendar
from foretick.data.closing_times import Timeline, compute_comparable_times, has_same_clock
from foretick.data.markets import EVERY_WEEKDAY, find_named_market, infer_market
from foretick.data.portfolios import build_portfolio
from foretick.data.prices import DataRequest, Prices, get_return_column
from foretick.data.readers.layouts import find_name
from foretick.data.sources.symbol_lookup import SymbolSource
from foretick.data.symbol_features import (
    JoinedReturns,
    describe_empty_rows,
    describe_missing_bars,
    describe_suspicious_lead,
    join_returns,
)
from foretick.data.symbol_mappings import format_symbol_mapping, parse_calendars, parse_weights
from foretick.errors import DataError
from foretick.formatting import format_names


def compose_prices(source: SymbolSource, request: DataRequest, is_resolved: bool) -> Prices:
    """Load `request.symbol` or the portfolio of `request.weights`, with the features that are symbols joined to it.

    `is_resolved` is true for the request of a saved model. Its `calendars` then lists the features that are symbols.
    """
    calendars = parse_calendars(request.calendars)
    for symbol, calendar in calendars.items():
        if calendar:
            check_calendar(calendar, f"data.calendars.{symbol}")
    return _Composer(source, request, is_resolved, calendars).load_prices()


@dataclass(frozen=True)
class _Composer:
    source: SymbolSource
    request: DataRequest
    is_resolved: bool
    calendars: Mapping[str, str | None]

    def load_prices(self) -> Prices:
        weights, symbol = parse_weights(self.request.weights), self.request.symbol
        if self.is_resolved and len(self.source.symbols or ()) == 1 and not any(map(self.source.has_symbol, weights)):
            weights = {}  # the portfolio's own closes, as its run stores them
        for name in weights:
            if not self.source.has_symbol(name):
                raise self._make_missing_symbol_error("data.weights", name)
        columns, feature_symbols = self._classify_features(next(iter(weights), symbol))
        target_request = replace(self.request, symbol=symbol, features=columns, weights=None)
        if not weights:
            prices = self.source.load_symbol(target_request)
            members = {symbol: prices}
        else:
            members = {
                name: self._load_listed_symbol("data.weights", name, replace(target_request, symbol=name))
                for name in weights
            }
            _reject_repeated_symbols(members)
            prices = build_portfolio(weights, {str(name): item for name, item in members.items()}, columns)
            prices = _add_components(prices, members)
        notes = [
            f"The feature {name} is read as a column. If it is a symbol, set data.layout=wide to use its returns."
            for name in columns
            if not self.is_resolved and self.source.may_be_symbol(name, next(iter(members)))
        ]
        prices = _add_notes(prices, notes, []) if notes else prices
        if not feature_symbols and len(members) == 1:
            return prices
        timelines = {name: self._make_target_timeline(name, member) for name, member in members.items()}
        if weights and not self.is_resolved:
            prices = _check_portfolio_clocks(prices, timelines)
        markets = {name or prices.symbol: timeline.market for name, timeline in timelines.items()}
        targets = [_select_dates(timeline, prices) for timeline in {t.market: t for t in timelines.values()}.values()]
        calendars = dict(markets)
        for name in feature_symbols:
            prices, calendars[name] = self._join_feature(prices, name, targets, markets, symbol)
        return replace(
            prices, calendars=format_symbol_mapping("data.calendars", calendars) if feature_symbols else None
        )

    def _classify_features(self, symbol: str | None) -> tuple[tuple[str, ...], list[str]]:
        """The columns to load with `symbol`, and the features to join."""
        columns, symbols, source = list[str](), list[str](), self.source
        available_columns = source.list_columns(symbol) if self.request.features else ()
        for name in dict.fromkeys(self.request.features):
            if not (name in self.calendars if self.is_resolved else source.is_symbol_feature(name, available_columns)):
                if not self.is_resolved and name not in PRICE_COLUMNS and not find_name(name, available_columns):
                    raise self._make_unknown_feature_error(name, available_columns)
                columns.append(name)
            elif source.has_symbol(name) or name == symbol or name in available_columns:
                symbols.append(name)
            elif get_return_column(name) in available_columns:  # a table that a run stored, which is joined already
                columns.append(get_return_column(name))
            else:
                raise self._make_missing_symbol_error("data.features", name)
        return tuple(columns), symbols

    def _load_listed_symbol(self, key: str, name: str, request: DataRequest) -> Prices:
        try:
            return self.source.load_symbol(request)
        except DataError as error:
            raise DataError(f"{key} lists {name}: {str(error).removeprefix(f'{name}: ')}") from None

    def _make_target_timeline(self, symbol: str | None, prices: Prices) -> Timeline:
        declared_markets = [market for name, market in self.calendars.items() if name in (symbol, prices.symbol)]
        if declared_markets or self.request.calendar:
            return self._make_timeline(symbol, prices, [*declared_markets, self.request.calendar][0])
        market = None
        with suppress(DataError):  # only resampling may make a series of mixed intervals valid
            request = replace(self.request, symbol=symbol, features=(), weights=None, interval=None)
            market = infer_market(self.source.load_symbol(request) if self.request.interval else prices)
        return self._make_timeline(symbol, prices, market)

    def _make_timeline(self, symbol: str | None, prices: Prices, market: str | None) -> Timeline:
        dates = prices.table["date"].to_numpy(dtype="datetime64[s]")
        offsets = self.source.read_utc_offsets(symbol, dates) if prices.interval == "intraday" else None
        return Timeline(dates, prices.interval, market, "high" in prices.table or "volume" in prices.table, offsets)

    def _join_feature(
        self,
        prices: Prices,
        name: str,
        targets: list[Timeline],
        markets: Mapping[str, str | None],
        target_symbol: str | None,
    ) -> tuple[Prices, str | None]:
        """Return `prices` with the returns of the symbol `name`, and its market. `markets` are the targets'."""
        declared_markets = {**markets, **self.calendars}
        calendar = declared_markets.get(name) or find_named_market(name)
        request = replace(self.request, symbol=name, features=(), weights=None, interval=None, calendar=calendar)
        if (
            not self.source.has_symbol(name) and name != target_symbol
        ):  # a column of closes, beside the series in a live table
            request = replace(request, symbol=target_symbol, close_column=name)
        feature = self._load_listed_symbol("data.features", name, request)
        market = declared_markets[name] if name in declared_markets else infer_market(feature)
        if feature.interval == "intraday" and prices.interval != "intraday":
            feature = self._load_listed_symbol("data.features", name, replace(request, interval="daily"))
        timeline = self._make_timeline(request.symbol, feature, market)
        if is_target := name == prices.symbol:  # any calendar joins a series to itself
            timeline = replace(timeline, market=market or EVERY_WEEKDAY)
            targets = [replace(targets[0], market=timeline.market)]
        joined = join_returns(name, targets, timeline, feature.table["close"].to_numpy())
        cautions = [describe_missing_bars(name, timeline, joined)] if joined.missing_count else []
        notes = [describe_empty_rows(name, targets[0].dates, joined)]
        if not (self.is_resolved or is_target):
            notes.append(_describe_join(name, prices.interval, _select_examples(markets) | {name: market}, joined))
            is_timing_assumed = name not in self.calendars and self.request.feature_lag < 2
            if is_timing_assumed and (
                caution := describe_suspicious_lead(name, prices.table["close"].to_numpy(), joined)
            ):
                cautions.append(caution)
        is_stale = joined.missing_count and market not in (None, EVERY_WEEKDAY)  # else it may be a holiday
        prices = replace(
            prices if is_target else _add_components(prices, {name: replace(feature, symbol=name)}),
            table=prices.table.assign(**{get_return_column(name): joined.returns}),
            stale_symbols=(*prices.stale_symbols, *([name] if is_stale else [])),
        )
        return _add_notes(prices, [note for note in notes if note], cautions), market

    def _make_missing_symbol_error(self, key: str, name: str) -> DataError:
        symbols = format_names(self.source.symbols or ())
        content = f"Its symbols are: {symbols}." if len(self.source.symbols or ()) > 1 else "It holds one series."
        return DataError(
            f"{self.source.label}: it has no symbol {name}, which {key} lists. {content} Pass a directory that has a "
            "file for each symbol, or a table with all of them, such as one of date, symbol and close."
        )

    def _make_unknown_feature_error(self, name: str, columns: Collection[str]) -> DataError:
        symbols = self.source.symbols or ()
        advice = (
            f"The symbols are: {format_names(symbols)}."
            if len(symbols) > 1
            else "For another symbol, set data.path to a directory or a table that has both."
        )
        choices = f" Choose from: {format_names(columns)}." if columns else ""
        return DataError(f"{self.source.label}: data.features lists {name}, which is not a column.{choices} {advice}")


def _reject_repeated_symbols(constituents: Mapping[str | None, Prices]) -> None:
    names: dict[str, str | None] = {}
    for name, prices in constituents.items():
        if (first_name := names.setdefault(prices.symbol.casefold(), name)) != name:
            raise DataError(f"data.weights lists {first_name} and {name}, which are one symbol. Remove one.")


def _select_dates(timeline: Timeline, prices: Prices) -> Timeline:
    """The `timeline` of a constituent, on the dates of its portfolio."""
    dates, offsets = prices.table["date"].to_numpy(dtype="datetime64[s]"), timeline.utc_offsets
    return replace(
        timeline, dates=dates, utc_offsets=None if offsets is None else offsets[np.searchsorted(timeline.dates, dates)]
    )


def _add_notes(prices: Prices, notes: list[str], cautions: list[str]) -> Prices:
    all_notes, all_cautions = (*prices.notes, *notes, *cautions), (*prices.cautions, *cautions)
    return replace(prices, notes=tuple(dict.fromkeys(all_notes)), cautions=tuple(dict.fromkeys(all_cautions)))


def _add_components[Name](prices: Prices, components: Mapping[Name, Prices]) -> Prices:
    for name, component in components.items():
        notes, cautions = ([f"{name}: {text}" for text in texts] for texts in (component.notes, component.cautions))
        prices = _add_notes(replace(prices, components=(*prices.components, component)), notes, cautions)
    return prices


def _check_portfolio_clocks(prices: Prices, timelines: Mapping[str | None, Timeline]) -> Prices:
    """Reject intraday bars on different clocks, and add a caution if the daily closes are at different times."""
    first_symbol, first = next(iter(timelines.items()))
    if prices.interval == "intraday":
        for symbol, timeline in timelines.items():
            if not has_same_clock(first, timeline):
                raise DataError(
                    f"data.weights lists {first_symbol} and {symbol}, whose intraday bars differ in their trading "
                    "hours or time zones. Give both in UTC, with offsets, or set data.interval=daily."
                )
        return prices
    markets = {timeline.market: _select_dates(timeline, prices) for timeline in timelines.values() if timeline.market}
    first, *others = [replace(item, dates=item.dates[-20:]) for item in markets.values()] or [first]
    if not any(np.any(np.not_equal(*compute_comparable_times(first, other))) for other in others):
        return prices
    caution = (
        f"The symbols of data.weights close at different times ({format_names(markets)}), so the portfolio's next "
        "return partly follows its last one. That skill cannot be traded. A longer data.interval reduces it."
    )
    return _add_notes(prices, [], [caution])


def _select_examples(markets: Mapping[str, str | None]) -> dict[str, str | None]:
    """The first symbol of each known market, and every symbol of an unknown one."""
    examples: dict[str, str | None] = {}
    for symbol, market in markets.items():
        if market is None or market not in examples.values():
            examples[symbol] = market
    return examples


def _describe_join(name: str, interval: str, markets: Mapping[str, str | None], joined: JoinedReturns) -> str:
    note = f"The feature {name} is that symbol's return, as known at each close"
    if interval == "intraday":
        return f"{note}. {joined.same_day_share:.0%} of its closes are used on their own day."
    note += f" ({format_names(f'{symbol}: {market or "unknown"}' for symbol, market in markets.items())})"
    if interval == "daily":
        note += ", which is usually " + ("the same day's" if joined.same_day_share > 0.5 else "the previous day's")
    if unknown_symbols := [symbol for symbol, market in markets.items() if not market]:
        example = format_symbol_mapping("data.calendars", dict.fromkeys(unknown_symbols[:2], "XNYS"))
        return f"{note}. An unknown closing time delays it: give the exchanges, as in data.calendars={example}."
    return f"{note}."
