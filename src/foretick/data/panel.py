"""`Panel`, the input of every ranking model: the bars of many symbols as read-only arrays of shape (dates, symbols)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foretick.data.bars import PRICE_COLUMNS, Dates, Floats, Mask, format_date

LABEL_DELAY = 1
"""Bars from an origin to the close at which its label starts, which is the first close at which it can be traded."""


@dataclass(frozen=True, eq=False)
class Panel:
    """Row t of every array is known at the close of date t.

    `columns` holds `close`, and those of `open`, `high`, `low` and `volume` that the source has. `features` holds the
    columns of `data.features`, already lagged. Both are NaN where a symbol has no bar: before its listing, while it is
    suspended, and after its delisting. `members` is true where a symbol has a bar and belongs to the universe.
    """

    dates: Dates
    symbols: tuple[str, ...]
    columns: Mapping[str, Floats]
    members: Mask
    features: Mapping[str, Floats] = field(default_factory=dict)
    _root: Panel | None = field(default=None, repr=False)
    _derived: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)

    @classmethod
    def from_table(cls, table: pd.DataFrame, features: Sequence[str] = (), feature_lag: int = 1) -> Panel:
        """Pivot the long `Prices.table` of a universe. `feature_lag` is in rows of the panel."""
        rows, dates = pd.factorize(table["date"], sort=True)
        column_indices, symbols = pd.factorize(table["symbol"], sort=True)

        def pivot_column(name: str, fill_value: Any, lag: int = 0) -> NDArray[Any]:
            values = np.full((len(dates) + lag, len(symbols)), fill_value)
            values[rows + lag, column_indices] = table[name].to_numpy()
            values.flags.writeable = False
            return values[: len(dates)]

        return cls(
            dates=dates.to_numpy(dtype="datetime64[s]"),
            symbols=tuple(map(str, symbols)),
            columns={name: pivot_column(name, np.nan) for name in PRICE_COLUMNS if name in table},
            members=pivot_column("member", False),
            features={name: pivot_column(name, np.nan, feature_lag) for name in features},
        )

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, rows: slice) -> Panel:
        """A view of consecutive dates, which shares the arrays of `derive_array` with this panel."""
        return replace(self._select_cells(rows, slice(None)), _root=self._root or self)

    def truncate_at(self, row: int) -> Panel:
        """The panel as it was known at `row`: no later dates, no symbol that had no bar yet, and no derived arrays."""
        rows = slice(row + 1)
        return self._select_cells(rows, np.flatnonzero(np.isfinite(self.columns["close"][rows]).any(axis=0)))

    def derive_array(self, key: str, compute: Callable[[Panel], NDArray[Any]]) -> NDArray[Any]:
        """This panel's rows of an array that `compute` makes once, for the whole panel of which this is a view.

        The array has one row per date, and row t may depend only on rows up to t. The look-ahead audit checks that.
        `key` must identify `compute` and its parameters.
        """
        root = self._root or self
        if key not in root._derived:
            root._derived[key] = compute(root)
            root._derived[key].flags.writeable = False
        start = int(np.searchsorted(root.dates, self.dates[0]))
        return root._derived[key][start : start + len(self)]

    def has_derived_array(self, key: str) -> bool:
        """Whether `derive_array` would return the array of `key` without computing it."""
        return key in (self._root or self)._derived

    def compute_labels(self, horizon: int) -> Floats:
        """For each origin, the return from the next date's close to the close `horizon` dates after that.

        NaN for the last `horizon + 1` origins, so a fit on a panel that ends at its origin is purged by construction.
        NaN too where the symbol has no bar on the next date, as it could not be bought. A symbol that has no bar at the
        end of the period is valued at its last close.
        """
        close, span = self.columns["close"], LABEL_DELAY + horizon
        last_close = pd.DataFrame(close).ffill(limit=horizon).to_numpy()
        labels = np.full(close.shape, np.nan)
        labels[:-span] = last_close[span:] / close[LABEL_DELAY:-horizon] - 1
        return labels

    def format_date_at(self, row: int) -> str:
        """The date at index `row`, for messages."""
        return format_date(self.dates[row])

    def _select_cells(self, rows: slice, symbols: slice | NDArray[np.intp]) -> Panel:
        return Panel(
            dates=self.dates[rows],
            symbols=tuple(np.array(self.symbols, dtype=object)[symbols]),
            columns={name: values[rows, symbols] for name, values in self.columns.items()},
            members=self.members[rows, symbols],
            features={name: values[rows, symbols] for name, values in self.features.items()},
        )
