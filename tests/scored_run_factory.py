"""Synthetic `ScoredRun`s with a specified skill, which need no store."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foretick.comparison.grouping import ForecastTask, ScoredRun

DEFAULT_TASK = ForecastTask("ACME", "splits and dividends", "daily", "close", 1, "rolling")
BACKTEST_PARAMS = {"backtest.validation": "100", "backtest.refit_every": "8", "backtest.window": "expanding"}


def make_scored_run(
    name,
    /,
    skill=0.0,
    noise=0.0,
    rows=slice(0, 400),
    test_size=300,
    price_seed=0,
    trend=0.0,
    task_fields=None,
    **run_fields,
):
    """A run that predicts the fraction `skill` of each price change, plus `noise` standard deviations of a change.

    `rows` selects from 1,000 origins, of which the last `test_size` are the test split. `trend` is the mean return.
    """
    close = 100 * np.exp(np.random.default_rng(price_seed).normal(trend, 0.01, 1001).cumsum())
    dates, baseline = pd.bdate_range("2020-01-01", periods=1001), close[:-1]
    errors = np.random.default_rng(list(name.encode())).normal(0, 0.01, 1000) * baseline
    forecast = baseline + skill * np.diff(close) + noise * errors
    table = pd.DataFrame(
        {"origin": dates[:-1], "date": dates[1:], "step": 1, "split": "test", "actual": close[1:]}
        | {"forecast": forecast, "baseline": baseline, "lower": forecast * 0.984, "upper": forecast * 1.016}
    )[rows].reset_index(drop=True)
    table.loc[: len(table) - test_size - 1, "split"] = "validation"
    task = replace(DEFAULT_TASK, **(task_fields or {}))
    return replace(ScoredRun(name, name, name, task, table, backtest_params=BACKTEST_PARAMS, seed=0), **run_fields)


def make_drift_run(name, /, trend=0.003, **fields):
    """The last close times 1.0001, on a rising price."""
    run = make_scored_run(name, trend=trend, **fields)
    run.table["forecast"] = 1.0001 * run.table["baseline"]
    return run


def make_lucky_run(name, /, **fields):
    """Its validation loss is 0.1% below the baseline's, which is a small fraction of one standard error."""
    run = make_scored_run(name, **fields)
    table = run.table
    change = table["actual"] - table["baseline"]
    errors = change * np.random.default_rng(0).uniform(0.7, 1.3, len(table))
    is_validation = table["split"] == "validation"
    scale = np.sqrt(0.999 * (change[is_validation] ** 2).sum() / (errors[is_validation] ** 2).sum())
    table["forecast"] = table["actual"] - scale * errors
    return run
