"""Restores the cached bars that a new download from the same provider omits or sends with null prices.

A dividend or split restates earlier prices by a ratio that is constant between ex-dates. The bars that both tables
have (anchors) give that ratio, which converts a cached bar to the download's adjustment.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Mask
from foretick.data.sources.downloads import Download
from foretick.data.validation import describe_rows

RESTATEMENT_RTOL = 2e-4
"""Yahoo's adjusted closes vary in the fifth digit between downloads. A larger relative change is a restatement."""
_CLOSE_COLUMNS = ["close", "adj_close"]


def flag_valid_bars(table: pd.DataFrame) -> Mask:
    """For each row, whether it has a close and, if `table` has that column, an adjusted close."""
    return np.asarray(_flag_present_values(table.filter(_CLOSE_COLUMNS)).all(axis=1))


def recover_cached_bars(cached: pd.DataFrame, download: Download, can_rescale: bool) -> Download | None:
    """Return `download` with the bars and fields that only `cached` has, converted to the download's adjustment.

    None if the ratio of such a bar is undetermined, or is not 1 although `can_rescale` is false.
    """
    new_table = download.table.set_index("date")
    old = cached[flag_valid_bars(cached)].drop_duplicates("date").set_index("date").reindex(columns=new_table.columns)
    new = new_table.reindex(old.index)
    is_present, is_valid = _flag_present_values(new), flag_valid_bars(new)
    anchors = _select_anchors((new / old).filter(_CLOSE_COLUMNS)[is_valid])
    # A valid bar that is not an anchor was corrected, so its cached fields no longer apply.
    lacks_fields = (_flag_present_values(old) & ~is_present).any(axis=1) & old.index.isin(anchors.index)
    if (dates := old.index[~is_valid | lacks_fields]).empty:
        return download
    ex_dates = pd.DatetimeIndex(download.ex_dates)
    ratios = pd.DataFrame([_find_ratios(date, anchors, ex_dates) for date in dates], dates, anchors.columns)
    ratios = ratios.mask(_is_close(ratios, 1), 1)
    if ratios.isna().any(axis=None) or (not can_rescale and (ratios != 1).any(axis=None)):
        return None
    scales = {name: 1 / ratios["close"] if name == "volume" else ratios.get(name, ratios["close"]) for name in old}
    restored = new[is_valid].where(is_present).reindex(dates).fillna(old.loc[dates] * pd.DataFrame(scales))
    table = pd.concat([new_table.drop(dates, errors="ignore"), restored]).sort_index().reset_index()
    rows_text = describe_rows(dates.to_numpy(), "that the reply lacks in whole or in part")
    return replace(download, table=table, notes=(*download.notes, f"Restored from the cache {rows_text}."))


def _flag_present_values(table: pd.DataFrame) -> pd.DataFrame:
    """Providers send a missing value as null or zero."""
    return np.isfinite(table) & (table != 0)


def _is_close(left: pd.DataFrame | Floats, right: pd.DataFrame | Floats | float) -> Mask:
    return np.isclose(left, right, rtol=RESTATEMENT_RTOL, atol=0)


def _select_anchors(ratios: pd.DataFrame) -> pd.DataFrame:
    """The rows of `ratios` that equal 1 or a neighbouring row. Any other is a corrected price, not an adjustment."""
    return ratios[np.any([_is_close(ratios, other).all(axis=1) for other in (1, ratios.shift(), ratios.shift(-1))], 0)]


def _find_ratios(date: pd.Timestamp, anchors: pd.DataFrame, ex_dates: pd.DatetimeIndex) -> Floats:
    """The ratios of the new to the cached closes on `date`, from the nearest anchors. NaN if they are undetermined."""
    ratios: Floats = anchors.to_numpy()
    undetermined = np.full(ratios.shape[1], np.nan)
    previous_row, next_row = anchors.index.searchsorted(date, "right") - 1, anchors.index.searchsorted(date)
    if previous_row < 0:
        return ratios[0] if len(ratios) else undetermined
    has_next = next_row < len(ratios)
    # The bars after the last ex-date are unadjusted in both tables.
    after = ratios[next_row] if has_next else np.ones(ratios.shape[1])
    before: Floats = ratios[previous_row]
    has_event_before = ((ex_dates > anchors.index[previous_row]) & (ex_dates <= date)).any()
    later_ex_dates = ex_dates[ex_dates > date]
    has_event_after = (later_ex_dates <= anchors.index[next_row]).any() if has_next else len(later_ex_dates) > 0
    if _is_close(before, after).all() or (not has_event_before and (has_event_after or not has_next)):
        return before
    return after if has_event_before and not has_event_after else undetermined
