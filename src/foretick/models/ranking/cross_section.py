"""Statistics across the members of each date. None depends on the order of the symbols, or on non-members."""

import numpy as np
from numpy.typing import NDArray

from foretick.data.bars import Floats, Mask
from foretick.models.ranking.rolling import Values

type Ranks = NDArray[np.int8]

MAX_RANK = 127
"""Ranks run from -MAX_RANK to MAX_RANK. The median is 0, and so is a missing value."""
RANK_SCALE = 3**0.5 / MAX_RANK
"""The factor that gives ranks a variance of 1."""
_FIXED_POINT_SCALE = 2.0**32
_BLOCK_CELL_COUNT = 16_384
"""Blocks of this size stay in the CPU's cache."""
_INDEX_MASK = 2**24 - 1
"""Leaves 28 bits of a float64's mantissa, which is more than float32 has."""
_MISSING_VALUE = np.float64(1e300)
"""Sorts after every value. Infinity would become NaN when its lowest bits are set."""


class MemberLayout:
    """Moves each date's members to the first columns, in the order of the symbols, and drops the other symbols.

    A packed array has as many columns as the largest date has members, which is often far fewer than the symbols.
    """

    def __init__(self, members: Mask) -> None:
        counts = members.sum(axis=1, keepdims=True)
        self.is_used: Mask = np.arange(counts.max(initial=1)) < counts
        self._indices = np.zeros(self.is_used.shape, dtype=np.intp)
        self._indices[self.is_used] = np.flatnonzero(members)

    def rank_members(self, values: Values) -> Ranks:
        """The packed ranks of a (dates, symbols) array among each date's members."""
        return rank_rows(np.where(self.is_used, values.take(self._indices), np.nan))


def compute_member_mean(values: Values, members: Mask) -> Values:
    """The mean over each date's members that have a value, with shape (dates, 1).

    The sum is in fixed point, which is exact in any order. That suits returns, and no values far above 1.
    """
    is_included = members & np.isfinite(values)
    sums = np.where(is_included, values * _FIXED_POINT_SCALE, 0).astype(np.int64).sum(axis=1, keepdims=True)
    return np.asarray(sums / (_FIXED_POINT_SCALE * is_included.sum(axis=1, keepdims=True)), dtype=values.dtype)


def scale_ranks(ranks: Ranks) -> Floats:
    """With a variance of 1."""
    return np.asarray(ranks * RANK_SCALE, dtype=np.float64)


def rank_rows(values: Values) -> Ranks:
    """Rank the finite values of each row, rounded to about 8 digits. Ties share their mean rank."""
    block_size = max(_BLOCK_CELL_COUNT // values.shape[1], 1)
    return np.concatenate(
        [_rank_block(block) for block in np.split(values, range(block_size, len(values), block_size))]
    )


def _rank_block(values: Values) -> Ranks:
    """Stores each index in the lowest bits of its value, since a plain sort is much faster than `argsort`."""
    is_finite, width = np.abs(values) < _MISSING_VALUE, values.shape[1]
    counts = is_finite.sum(axis=1, keepdims=True, dtype=np.int32)
    sorted_values = np.ascontiguousarray(np.where(is_finite, values, _MISSING_VALUE))
    bits = sorted_values.view(np.int64)
    bits += _INDEX_MASK // 2
    bits &= ~_INDEX_MASK
    bits |= np.arange(values.size).reshape(values.shape)
    sorted_values.sort(axis=1)
    order = bits & _INDEX_MASK
    bits ^= order
    # Twice the distance from the row's middle, which is an integer for the mean of a tie too.
    offsets = np.arange(1, 2 * width, 2, dtype=np.int32) - counts
    equals_previous = np.zeros(values.shape, dtype=bool)
    np.equal(sorted_values[:, 1:], sorted_values[:, :-1], out=equals_previous[:, 1:])
    tied = np.flatnonzero(equals_previous | np.roll(equals_previous, -1))
    starts = np.flatnonzero(~equals_previous.take(tied))
    sizes = np.diff(starts, append=len(tied))
    offsets.put(tied, np.repeat(offsets.take(tied[starts]) + sizes - 1, sizes))
    ranks = np.empty(values.size, dtype=np.int8)
    ranks[order] = np.rint(offsets * (MAX_RANK / np.maximum(counts, 1))).clip(max=MAX_RANK).astype(np.int8)
    return ranks.reshape(values.shape) * is_finite
