"""Time walk-forward refits of ETS and seasonal ARIMA against plain loops over statsmodels.

Run `python benchmarks/classical.py`. It uses the last 2,500 closes of the built-in S&P 500, and refits at each origin.
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from markdown_table import print_header, print_row
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.sarimax import SARIMAX
from threadpoolctl import threadpool_limits

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load
from foretick.data.targets import Target
from foretick.evaluation.backtest import walk_forward
from foretick.evaluation.splits import Block
from foretick.models.specs import build_model
from foretick.testing import model_spec

ORIGINS = np.arange(2499 - 42, 2499)


def forecast_with_foretick(spec, bars, origins):
    blocks = [Block("test", np.array([origin]), 1) for origin in origins]
    return [result.forecasts[0, 0] for result in walk_forward(build_model(spec), bars, blocks)]


def forecast_with_ets(y):
    """The lowest AICc among the six non-seasonal forms that `model=ets` tries."""
    fits = [
        ETSModel(y, error, trend, damped).fit(disp=False)
        for error in ("add", "mul")
        for trend, damped in ((None, False), ("add", False), ("add", True))
    ]
    return min(fits, key=lambda fit: fit.aicc).forecast(1)[0]


def forecast_with_sarimax(y):
    return SARIMAX(y, order=(1, 1, 0), seasonal_order=(1, 0, 1, 5)).fit(disp=False, cov_type="none").forecast(1)[0]


def measure_forecasts(bars, forecast, *arguments):
    """The CPU seconds and the RMSE of `forecast(*arguments, origins)`, after a call that loads its libraries."""
    forecast(*arguments, ORIGINS[:1])
    start_time = time.process_time()
    errors = forecast(*arguments, ORIGINS) - bars.y[ORIGINS + 1]
    return time.process_time() - start_time, np.sqrt(np.mean(errors**2))


def forecast_with_statsmodels(forecast_next, bars, origins):
    return [forecast_next(bars.y[: origin + 1]) for origin in origins]


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as cache_directory:
        bars = Target().make_bars(load(DataRequest("sp500"), Path(cache_directory)).table[-2500:])
    print_header("Model", "foretick, s", "statsmodels, s", "Speedup", "RMSE, foretick / statsmodels")
    for model, forecast_next in {
        "ets": forecast_with_ets,
        "arima model.seasonal_order=[1,0,1,5]": forecast_with_sarimax,
    }.items():
        seconds, rmse = measure_forecasts(bars, forecast_with_foretick, model_spec(*model.split()), bars)
        peer_seconds, peer_rmse = measure_forecasts(bars, forecast_with_statsmodels, forecast_next, bars)
        speedup = f"{peer_seconds / seconds:.0f}x"
        print_row(f"`{model}`", f"{seconds:.2f}", f"{peer_seconds:.1f}", speedup, f"{rmse:.2f} / {peer_rmse:.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
