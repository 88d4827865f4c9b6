"""Determining the unit of a table's change columns, which their names do not give.

`Change` is in price units at Tushare and a fraction at FinanceDataReader. `pct_change` is a percentage at Tushare and a
fraction in pandas.
"""

import numpy as np

from foretick.data.bars import Dates, Floats


def normalize_changes(dates: Dates, values: dict[str, Floats]) -> dict[str, Floats]:
    """Return `values` with `change` in price units and `change_percent` as a fraction (0.02 for 2%).

    Each takes the unit in which it best matches the changes of the close. One that matches in no unit is removed: it
    measures something else, such as the change since the open.
    """
    roles = [role for role in ("change", "change_percent") if role in values]
    normalized = {role: column for role, column in values.items() if role not in roles}
    if not roles:
        return normalized
    close = values["close" if "close" in values else "adj_close"]
    rows = np.flatnonzero(close > 0)
    rows = rows[np.argsort(dates[rows], kind="stable")]
    rows, previous_close = rows[1:], close[rows[:-1]]
    returns = close[rows] / previous_close - 1
    for role in roles:
        column = values[role]
        if not (is_compared := np.isfinite(column[rows]) & (returns != 0)).any():
            continue
        # The column as a fraction, a percentage and a log return, and then in price units.
        candidates = [("change_percent", unit) for unit in (column, column / 100, np.expm1(np.minimum(column, 50)))]
        implied_returns = [unit[rows] for _, unit in candidates]
        if role == "change":
            candidates.append(("change", column))
            implied_returns.append(column[rows] / previous_close)
        errors = np.median(np.abs(np.array(implied_returns)[:, is_compared] / returns[is_compared] - 1), axis=1)
        if errors.min() < 0.2:
            normalized.update([candidates[errors.argmin()]])
    return normalized
