"""The spread of one configuration's relative test loss over seeds."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from foretick.comparison.labels import make_labels
from foretick.comparison.ranking import LeaderboardRow, Ranking


def aggregate_by_seed(rankings: Sequence[Ranking]) -> pd.DataFrame:
    """seeds.csv: one row for each configuration of a group that was run with several seeds."""
    records = []
    for group_number, ranking in enumerate(rankings, 1):
        configurations: dict[Hashable, dict[int | None, LeaderboardRow]] = defaultdict(dict)
        for row in ranking.rows:
            if "test_relative_loss" in row.metrics:
                run = row.run
                key = run.configuration_name, run.trial_count, *run.configuration.items(), *run.backtest_params.items()
                configurations[key][run.seed] = row
        repeated = [list(by_seed.values()) for by_seed in configurations.values() if len(by_seed) > 1]
        runs = [rows[0].run for rows in repeated]
        settings = [{**run.configuration, **run.backtest_params} for run in runs]
        labels = make_labels([run.name for run in runs], settings, [run.id for run in runs])
        for label, rows in zip(labels, repeated, strict=True):
            losses = np.array([row.metrics["test_relative_loss"] for row in rows])
            records.append(
                {"group": group_number, "symbol": ranking.task.symbol, "target": ranking.task.target, "label": label}
                | {"seeds": len(rows), "mean_relative_loss": losses.mean(), "sd": losses.std(ddof=1)}
                | {"min": losses.min(), "max": losses.max()}
            )
    return pd.DataFrame(records)
