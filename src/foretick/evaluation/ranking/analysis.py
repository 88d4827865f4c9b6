"""Tables that explain a ranking run: returns by quantile, Rank IC by year, and its decay by horizon."""

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.data.panel import LABEL_DELAY, Panel
from foretick.evaluation.objectives import RANK
from foretick.evaluation.ranking.daily_scores import MIN_SYMBOL_COUNT, QUANTILE_COLUMNS
from foretick.evaluation.ranking.scoring import estimate_standard_error
from foretick.evaluation.significance import Undefined

_DECAY_HORIZONS = (1, 2, 5, 10, 20)


def summarize_quantiles(daily: pd.DataFrame, horizon: int) -> pd.DataFrame:
    """For each split and quantile of the scores, the mean label in excess of the equal-weighted members'."""
    rows = [
        (split, number, *_estimate_mean((scores[column] - scores["mean_return"]).to_numpy(), horizon))
        for split, scores in daily.groupby("split", sort=False)
        for number, column in enumerate(QUANTILE_COLUMNS, 1)
    ]
    return pd.DataFrame(rows, columns=["split", "quantile", "excess_return", "standard_error"])


def summarize_years(daily: pd.DataFrame, horizon: int) -> pd.DataFrame:
    """The Rank IC of each calendar year, beside the baseline's. The years can include both spans."""
    rows = [
        (
            *(year, len(scores), (scores["split"] == "test").sum()),
            *(*_estimate_mean(scores["rank_ic"].to_numpy(), horizon), scores["baseline_rank_ic"].mean()),
        )
        for year, scores in daily.groupby(daily["origin"].dt.year)
    ]
    columns = ["year", "origins", "test_origins", "rank_ic", "standard_error", "baseline_rank_ic"]
    return pd.DataFrame(rows, columns=columns)


def compute_decay(table: pd.DataFrame, panel: Panel, horizon: int) -> pd.DataFrame:
    """The test Rank IC of the forecast table's scores against the labels of several horizons, `horizon` among them."""
    test_rows = table[table["split"] == "test"]
    rows = np.searchsorted(panel.dates, test_rows["origin"].to_numpy(dtype="datetime64[s]"))
    panel, columns = panel[rows[0] :], pd.Index(panel.symbols).get_indexer(test_rows["symbol"])
    scores = np.full(panel.members.shape, np.nan)
    scores[rows - rows[0], columns] = test_rows["forecast"].to_numpy()
    decay = []
    for label_horizon in sorted({*_DECAY_HORIZONS, horizon}):
        if label_horizon + LABEL_DELAY >= len(panel):
            break
        labels = panel.compute_labels(label_horizon)
        is_known = np.isfinite(scores) & np.isfinite(labels)
        if (is_scored := is_known.sum(axis=1) >= MIN_SYMBOL_COUNT).any():
            losses = RANK.compute_losses(
                *(np.where(is_known, values, np.nan)[is_scored] for values in (labels, scores))
            )
            decay.append((label_horizon, *_estimate_mean(-losses[:, 0], label_horizon)))
    return pd.DataFrame(decay, columns=["horizon", "rank_ic", "standard_error"])


def _estimate_mean(values: Floats, horizon: int) -> tuple[float, float]:
    """The mean and its standard error, which is NaN for too few origins."""
    error = estimate_standard_error(values, horizon)
    return float(values.mean()), np.nan if isinstance(error, Undefined) else error
