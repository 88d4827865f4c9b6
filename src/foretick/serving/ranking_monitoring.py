"""Metrics and alarm tests for a ranking model's live scores. The windows and the level are those of `monitoring`."""

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.data.panel import LABEL_DELAY, Panel
from foretick.evaluation.ranking.scoring import compare_rank_ics
from foretick.evaluation.significance import convert_to_one_sided
from foretick.serving.monitoring import AlarmTest, list_window_sizes

SKILL_TOLERANCE = 0.5
"""The fraction of its test Rank IC that a model may lose. Live results are usually below those of a backtest."""


def fill_ranking_actuals(ledger: pd.DataFrame, panel: Panel, horizon: int) -> pd.DataFrame:
    """Return `ledger` with each label that `panel` contains. A label that is stored already is kept if it has none."""
    rows = pd.Index(panel.dates).get_indexer(ledger["origin"].to_numpy(dtype="datetime64[s]"))
    columns = pd.Index(panel.symbols).get_indexer(ledger["symbol"])
    if len(panel) <= horizon + LABEL_DELAY:
        return ledger
    labels = np.where((rows >= 0) & (columns >= 0), panel.compute_labels(horizon)[rows, columns], np.nan)
    return ledger.assign(actual=np.where(np.isnan(labels), ledger["actual"], labels))


def run_shortfall_alarm_test(rank_ics: Floats, references: Floats, horizon: int) -> AlarmTest:
    """A test that the latest `rank_ics` are below `references`, which also has one value per origin."""
    tests = {
        size: convert_to_one_sided(compare_rank_ics(references[-size:], rank_ics[-size:], horizon))
        for size in list_window_sizes(len(rank_ics))
    }
    results = (
        AlarmTest(1.0 if test.p_value is None or test.note else test.p_value, size) for size, test in tests.items()
    )
    return min(results, key=lambda result: result.p_value)


def compute_min_rank_ic(test_rank_ic: float) -> float:
    """The live Rank IC below which the model has lost its skill."""
    return test_rank_ic - SKILL_TOLERANCE * abs(test_rank_ic)
