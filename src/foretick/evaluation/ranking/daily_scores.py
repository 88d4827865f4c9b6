"""The cross-sectional statistics of each origin. Every metric, test and figure of a ranking run is made from these."""

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints

QUANTILE_COUNT = 5
QUANTILE_COLUMNS = tuple(f"quantile_{number}" for number in range(1, QUANTILE_COUNT + 1))
MIN_SYMBOL_COUNT = QUANTILE_COUNT
"""An origin at which fewer members have a label is not scored."""


def compute_daily_scores(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each scored origin of a ranking forecast table that is sorted by origin.

    `ic` and `rank_ic` are the Pearson and Spearman correlations of `forecast` with `actual`, and are 0 for a constant.
    `quantile_1` is the mean label of the lowest-scored fifth, in expectation over all orders of tied scores.
    """
    table = table[table["actual"].notna()]
    _, starts, counts = np.unique(table["origin"].to_numpy(), return_index=True, return_counts=True)
    is_filled = np.arange(counts.max(initial=0)) < counts[:, None]

    def reshape_column(name: str) -> Floats:
        values = np.full(is_filled.shape, np.nan)
        values[is_filled] = table[name].to_numpy()
        return values

    actual, forecast = reshape_column("actual"), reshape_column("forecast")
    actual_ranks, forecast_ranks = rank_rows(actual), rank_rows(forecast)
    mean_returns = np.nansum(actual, axis=1) / counts
    quantile_returns = _compute_quantile_returns(forecast_ranks, actual, counts)
    scores = pd.DataFrame(
        {
            "origin": table["origin"].to_numpy()[starts],
            "split": table["split"].iloc[starts].astype(str).to_numpy(),
            "symbol_count": counts,
            "mean_return": mean_returns,
            "ic": correlate_rows(forecast, actual),
            "rank_ic": correlate_rows(forecast_ranks, actual_ranks),
            "baseline_rank_ic": correlate_rows(rank_rows(reshape_column("baseline")), actual_ranks),
            "quantile_spread": quantile_returns[QUANTILE_COLUMNS[-1]] - quantile_returns[QUANTILE_COLUMNS[0]],
            **quantile_returns,
        }
    )
    return scores[counts >= MIN_SYMBOL_COUNT].reset_index(drop=True)


def rank_rows(values: Floats) -> Floats:
    """Ranks from 1 within each row. Ties get their mean rank, and NaN stays NaN."""
    return np.asarray(pd.DataFrame(values, copy=False).rank(axis=1))


def correlate_rows(first: Floats, second: Floats) -> Floats:
    """The correlation of each pair of rows, or 0 if one is constant. Both arrays must be NaN in the same cells."""
    first, second = _center_rows(first), _center_rows(second)
    scales = np.sqrt(np.sum(first**2, axis=1) * np.sum(second**2, axis=1))
    return np.asarray(np.divide(np.sum(first * second, axis=1), scales, out=np.zeros(len(first)), where=scales > 0))


def _compute_quantile_returns(ranks: Floats, labels: Floats, counts: Ints) -> dict[str, Floats]:
    """Tied scores that span a boundary belong to each of its two quantiles in proportion."""
    is_known = np.isfinite(labels)
    rows, ranks, labels = is_known.nonzero()[0], ranks[is_known], labels[is_known]
    tie_ids = 2 * rows * is_known.shape[1] + (2 * ranks).astype(np.int64)
    tie_sizes = np.bincount(tie_ids)[tie_ids]
    lower_counts = ranks - (tie_sizes + 1) / 2
    boundaries = np.rint(np.arange(QUANTILE_COUNT + 1)[:, None] * counts / QUANTILE_COUNT)
    totals = [
        np.bincount(rows, labels * np.clip((boundary[rows] - lower_counts) / tie_sizes, 0, 1), len(counts))
        for boundary in boundaries
    ]
    means = np.diff(totals, axis=0) / np.maximum(np.diff(boundaries, axis=0), 1)
    is_constant = np.bincount(rows, tie_sizes < counts[rows], len(counts)) == 0
    means[:, is_constant] = means[0, is_constant]  # they differ by rounding, and the spread must be exactly 0
    return dict(zip(QUANTILE_COLUMNS, means, strict=True))


def _center_rows(values: Floats) -> Floats:
    """NaN becomes 0. The maximum is subtracted first, so that a constant row becomes exactly 0."""
    shifted = values - np.fmax.reduce(values, axis=1, keepdims=True, initial=-np.inf)
    counts = np.isfinite(values).sum(axis=1, keepdims=True)
    return np.asarray(np.nan_to_num(shifted - np.nansum(shifted, axis=1, keepdims=True) / np.maximum(counts, 1)))
