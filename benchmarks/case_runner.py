"""Workload sizes, timing and the entry point shared by foretick's cases and the peers'.

This module also runs in the peers' environment, so it must not import foretick.
"""

import json
import statistics
import sys
import time

import numpy as np
import pandas as pd

BAR_COUNT = 2571
SPAN_LENGTH = 252
REFIT_INTERVAL = 21
TRIAL_COUNT = 30
ARIMA_ORDERS = [(p, 1, q) for p in range(5) for q in range(5)]
LSTM_SETTINGS = {"layers": 2, "units": 50, "lags": 60, "batch_size": 32, "learning_rate": 0.001}
WINDOWS_PER_EPOCH = 2000


def compute_rmse(actual, forecast):
    return float(np.sqrt(np.mean((np.asarray(actual) - np.asarray(forecast)) ** 2)))


def time_function(function, repeat_count=5):
    """Return the median duration of `function` in seconds, and its last result.

    An untimed first call excludes imports and compilation.
    """
    function()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), result


def run_case(benchmark):
    """Handle `python SCRIPT CASE PRICES.csv [PEER]`: call `benchmark` and print its report as a final line of JSON."""
    report = benchmark(pd.read_csv(sys.argv[2], parse_dates=["date"]))
    print("\n" + json.dumps(report))
