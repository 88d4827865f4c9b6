"""The live metrics and the alarm messages of a ranking champion."""

from contextlib import suppress

import numpy as np
import pandas as pd

from foretick.evaluation.objectives import RANK
from foretick.evaluation.scoring import partition_metrics
from foretick.serving.monitoring import MIN_SCORED_ORIGINS
from foretick.serving.ranking_monitoring import compute_min_rank_ic, run_shortfall_alarm_test
from foretick.tracking.schema import LiveMetric


def evaluate_live_rankings(
    daily: pd.DataFrame, horizon: int, test_rank_ic: str | None, champion_count: int
) -> tuple[dict[str, float], list[str]]:
    """`daily` is from `compute_daily_scores`. `test_rank_ic` is the version's tag, which a user can edit or delete."""
    if daily.empty:
        return {}, []
    metrics, _ = partition_metrics({LiveMetric.PREFIX + metric.name: metric.compute(daily) for metric in RANK.metrics})
    if len(daily) < MIN_SCORED_ORIGINS:
        return metrics, []
    rank_ics, alarms = daily["rank_ic"].to_numpy(), []
    references = {LiveMetric.LOSS_P_VALUE: ("the baseline's", daily["baseline_rank_ic"].to_numpy())}
    with suppress(ValueError):
        min_rank_ic = compute_min_rank_ic(float(test_rank_ic or ""))
        references[LiveMetric.SKILL_P_VALUE] = "half its backtest's", np.full(len(daily), min_rank_ic)
    for name, (label, reference) in references.items():
        test = run_shortfall_alarm_test(rank_ics, reference, horizon)
        metrics[name], recent = test.p_value, slice(-test.origin_count, None)
        if test.is_alarm(champion_count):
            alarms.append(
                f"Its Rank IC over its last {test.origin_count} forecasts is significantly below {label} "
                f"({rank_ics[recent].mean():.4f} against {reference[recent].mean():.4f}; p = {test.p_value:.1g})."
            )
    return metrics, alarms
