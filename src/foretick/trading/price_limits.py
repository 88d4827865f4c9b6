"""The daily price limits of A-shares, by board and date."""

import re
from dataclasses import dataclass

import numpy as np

from foretick.data.bars import Dates, Floats, Mask
from foretick.data.sources.listings import parse_listing
from foretick.errors import DataError

_TOLERANCE = 0.005
"""A limit price is rounded to 0.01 yuan, which changes the move of a share above 1 yuan by less than this."""
_SPECIAL_TREATMENT_LIMIT = 0.05
_EMBEDDED_CODE_PATTERN = re.compile(r"(?<![0-9a-z])(?:sh|sz|bj)?[0-9]{6}(?![0-9a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Board:
    """`limits` maps the first date of each limit to its size, in chronological order."""

    prefixes: tuple[str, ...]
    limits: dict[str, float]


_BOARDS = (
    Board(("sh60", "sz00"), {"1996-12-16": 0.1}),  # the main boards
    Board(("sz30",), {"2009-10-30": 0.1, "2020-08-24": 0.2}),  # ChiNext
    Board(("sh68",), {"2019-07-22": 0.2}),  # STAR
    Board(("bj43", "bj83", "bj87", "bj92"), {"2020-07-27": 0.3}),  # Beijing, and the NEEQ Select tier before it
)


def find_board(symbol: str, calendar: str | None = None) -> Board | None:
    """None unless `symbol` is an A-share's code, or a file name with one, such as 601318_daily.

    Other exchanges have six-digit codes too, hence `calendar`.
    """
    if "." not in symbol and len(codes := _EMBEDDED_CODE_PATTERN.findall(symbol)) == 1:
        symbol = codes[0]
    if symbol.isdecimal() and calendar not in (None, "XSHG"):
        return None
    try:
        listing = str(parse_listing(symbol))
    except DataError:
        return None
    return next((board for board in _BOARDS if listing.startswith(board.prefixes)), None)


def find_limit_closes(board: Board, dates: Dates, moves: Floats, has_single_price: Mask) -> Mask:
    """Whether each bar of one share closes at its limit. `moves` are the returns since the previous session's close.

    Prices do not say which shares are under special treatment (ST), so their 5% limit is recognized only on a bar
    whose high equals its low.
    """
    first_dates, sizes = np.array(list(board.limits), dtype="datetime64[s]"), np.abs(moves)
    limits = np.array([np.inf, *board.limits.values()])[np.searchsorted(first_dates, dates, side="right")]
    is_special_limit = has_single_price & np.isfinite(limits) & (np.abs(sizes - _SPECIAL_TREATMENT_LIMIT) <= _TOLERANCE)
    return np.asarray((sizes >= limits - _TOLERANCE) | is_special_limit)
