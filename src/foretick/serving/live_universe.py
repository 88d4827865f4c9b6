"""Loading new prices for a saved ranking model, with the data settings of its training run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, format_date
from foretick.data.members import Members
from foretick.data.prices import Prices
from foretick.data.targets import Target
from foretick.data.universe import SURVIVORSHIP_CAUTION, load_universe
from foretick.errors import ConfigError, DataError
from foretick.models.base import State
from foretick.serving.base_predictor import NO_SOURCE_MESSAGE
from foretick.serving.ranking_predictor import RankingPredictor

_MIN_TRADING_SHARE = 0.8
"""A last date with a smaller share of the previous date's members is probably incomplete."""


def load_live_universe(
    predictor: RankingPredictor, data: object, members_file: Path | None, cache_directory: Path | None = None
) -> Prices:
    """`data` is a DataFrame, one for each symbol, a path, or None for the service that the model was trained on.

    As in training, the members are those of `members_file`, or else of the bars' `member` column. With neither, they
    are `predictor.membership`.
    """
    request = replace(predictor.run_spec.request, end=None, members=str(members_file) if members_file else None)
    if data is None:
        if request.source == "frame":
            raise DataError(NO_SOURCE_MESSAGE)
        if not (request.members or request.symbols):
            request = replace(request, symbols=tuple(predictor.member_symbols))
        prices = load_universe(request, cache_directory, latest=True)
    else:
        request = replace(request, adjust=bool(request.adjust), calendar=predictor.run_spec.calendar)
        if isinstance(data, str | os.PathLike):
            prices = load_universe(replace(request, source="file", path=os.fspath(data)), None)
        elif isinstance(data, pd.DataFrame | Mapping):
            prices = load_universe(replace(request, source="frame"), None, _restore_leading_zeros(data, predictor))
        else:
            raise ConfigError(f"data must be a DataFrame or the path of a file, not a {type(data).__name__}.")
    # Survivorship bias concerns a backtest, and not today's list.
    notes = [note for note in prices.notes if note != SURVIVORSHIP_CAUTION]
    table = prices.table
    if predictor.membership and SURVIVORSHIP_CAUTION in prices.cautions:
        table, path = _assign_stored_membership(table, predictor.membership), predictor.run_spec.request.members
        cause = f"data.members={path} is not available" if path else "The bars have no column named member"
        notes.append(
            f"{cause}, so the members are those of the fit of {predictor.fitted_at}. For later changes, "
            f"{'restore that file, or ' if path else ''}add a column named member to the bars."
        )
    notes += [*_describe_incomplete_date(table), *_describe_empty_columns(table, predictor.run_spec.target)]
    return replace(prices, table=table, notes=tuple(notes))


def _assign_stored_membership(table: pd.DataFrame, membership: State) -> pd.DataFrame:
    (rows, dates), (columns, symbols) = pd.factorize(table["date"]), pd.factorize(table["symbol"])
    members = Members(membership["symbol"], membership["start"], membership["end"], notes=())
    mask, _ = members.build_mask(dates.to_numpy(), list(symbols))
    return table.assign(member=mask[rows, columns])


def _restore_leading_zeros[Data](data: Data, predictor: RankingPredictor) -> Data:
    """MLflow's server reads a CSV's symbol 000001 as the integer 1."""
    widths = {len(symbol) for symbol in predictor.member_symbols if symbol.isdecimal()}
    if isinstance(data, pd.DataFrame) and len(widths) == 1 and "symbol" in data and data["symbol"].dtype.kind == "i":
        data = data.assign(symbol=data["symbol"].astype(str).str.zfill(*widths))
    return data


def _describe_empty_columns(table: pd.DataFrame, target: Target) -> list[str]:
    """A model scores a missing value as the median, so a column that has stopped gives no error."""
    dates = table["date"].unique()
    lags = dict.fromkeys(PRICE_COLUMNS, 0) | dict.fromkeys(target.features, target.feature_lag)
    return [
        f"No symbol has a value of {name} on {format_date(dates[-1 - lag].to_datetime64())}, so the scores are made "
        "without it. Check that the data is complete."
        for name, lag in lags.items()
        if name in table and lag < len(dates) and table[name][table["date"] == dates[-1 - lag]].isna().all()
    ]


def _describe_incomplete_date(table: pd.DataFrame) -> list[str]:
    counts = table.groupby("date")["member"].sum().tail(2)
    if counts.iloc[-1] >= _MIN_TRADING_SHARE * counts.iloc[0]:
        return []
    return [
        f"Only {counts.iloc[-1]:,} members have a bar on the last date, against {counts.iloc[0]:,} on the date before. "
        "The others are not ranked. Check that the data is complete."
    ]
