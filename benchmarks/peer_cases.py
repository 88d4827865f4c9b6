"""The peer libraries' implementation of the cases that are timed in process. It runs in the peers.txt environment.

Libraries are imported inside the functions, so that a case's time and peak memory include only those that it uses.
"""

import logging
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from case_runner import (
    ARIMA_ORDERS,
    LSTM_SETTINGS,
    REFIT_INTERVAL,
    SPAN_LENGTH,
    WINDOWS_PER_EPOCH,
    compute_rmse,
    run_case,
    time_function,
)

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


CLIP_LIMIT = 5
"""foretick clips a learner's inputs at this many standard deviations."""


def make_nixtla_frame(values):
    return pd.DataFrame({"unique_id": "x", "ds": np.arange(len(values)), "y": values})


def scale_changes(changes, holdout_length=SPAN_LENGTH):
    """Return the scaled and clipped `changes`, and the scale, which excludes the last `holdout_length` of them."""
    scale = changes[:-holdout_length].std()
    return np.clip(changes / scale, -CLIP_LIMIT, CLIP_LIMIT), scale


def compute_price_rmse(close, log_return_forecasts):
    return compute_rmse(close[-SPAN_LENGTH:], close[-SPAN_LENGTH - 1 : -1] * np.exp(log_return_forecasts))


def cross_validate_arima(close, order, refit):
    """Return the one-step RMSE over the last SPAN_LENGTH bars, and a fitted model."""
    from statsforecast import StatsForecast
    from statsforecast.models import ARIMA, Naive

    model = ARIMA(order=order)
    forecaster = StatsForecast([model], freq=1, fallback_model=Naive())  # some orders fail to fit
    table = forecaster.cross_validation(df=make_nixtla_frame(close), h=1, n_windows=SPAN_LENGTH, refit=refit)
    # With refit=True, `cross_validation` keeps no fit.
    fit = forecaster.fit(make_nixtla_frame(close[:-1])) if refit is True else model
    return compute_rmse(table["y"], table["ARIMA"]), fit


def backtest_darts_model(model, values, window=None, retrain=REFIT_INTERVAL, length=SPAN_LENGTH, **options):
    """Return one-step forecasts of the last `length` of `values`."""
    from darts import TimeSeries

    series, start = TimeSeries.from_values(values), len(values) - length
    forecasts = model.historical_forecasts(
        series, start=start, retrain=retrain, train_length=window, verbose=False, **options
    )
    return forecasts.values()[:, 0]


def benchmark_arima_orders(prices):
    from statsforecast.models import ARIMA

    close = prices["close"].to_numpy()
    seconds, fits = time_function(lambda: [ARIMA(order=order).fit(close) for order in ARIMA_ORDERS])
    return {"seconds": seconds, "quality": np.mean([fit.model_["loglik"] for fit in fits])}


def benchmark_order_selection(prices):
    from statsforecast.models import AutoARIMA

    seconds, fit = time_function(lambda: AutoARIMA(ic="aic").fit(prices["close"].to_numpy()))
    return {"seconds": seconds, "quality": fit.model_["aic"]}


def benchmark_arima_backtest(prices):
    seconds, (rmse, _) = time_function(lambda: cross_validate_arima(prices["close"].to_numpy(), (2, 1, 2), True), 1)
    return {"seconds": seconds, "quality": rmse}


def benchmark_garch_backtest(prices):
    from arch import arch_model

    returns = 100 * np.diff(np.log(prices["close"].to_numpy()))

    def forecast_volatilities():
        parameters, variances = None, []
        for past in (returns[:end] for end in range(-SPAN_LENGTH, 0)):
            # As in foretick, the recursion starts from the sample variance, and the optimizer from the previous fit.
            fit = arch_model(past).fit(disp="off", backcast=past.var(), starting_values=parameters)
            parameters = fit.params.to_numpy()
            variances.append(fit.forecast(horizon=1).variance.iloc[-1, 0])
        return np.sqrt(variances) / 100

    seconds, volatilities = time_function(forecast_volatilities, 3)
    qlike = np.mean(2 * np.log(volatilities) + (returns[-SPAN_LENGTH:] / 100 / volatilities) ** 2)
    return {"seconds": seconds, "quality": qlike, "volatilities": volatilities.tolist()}


def benchmark_ets_backtest(prices, forecast_with_form):
    """Like foretick, select the form by AICc at the first origin, and refit only that form at the later ones."""
    from statsforecast.models import AutoETS

    close = prices["close"].to_numpy()

    def forecast_span():
        selection = AutoETS().fit(close[:-SPAN_LENGTH])
        *components, damping = selection.model_["components"]
        later_forecasts = forecast_with_form(close, {"model": "".join(components), "damped": damping == "D"})
        return np.append(selection.predict(1)["mean"], later_forecasts)

    seconds, forecasts = time_function(forecast_span, 1)
    return {"seconds": seconds, "quality": compute_rmse(close[-SPAN_LENGTH:], forecasts)}


def forecast_statsforecast_ets(close, form):
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    forecaster = StatsForecast([AutoETS(**form)], freq=1)
    return forecaster.cross_validation(df=make_nixtla_frame(close), h=1, n_windows=SPAN_LENGTH - 1)["AutoETS"]


def forecast_darts_ets(close, form):
    """Darts' `AutoETS` wraps StatsForecast's. Its `ExponentialSmoothing` has no error types and selects no form."""
    from darts.models import AutoETS

    return backtest_darts_model(AutoETS(**form), close, retrain=True, length=SPAN_LENGTH - 1)


def make_lstm(epochs, *callbacks):
    from darts.models import BlockRNNModel

    trainer_options = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return BlockRNNModel(
        model="LSTM",
        input_chunk_length=LSTM_SETTINGS["lags"],
        output_chunk_length=1,
        hidden_dim=LSTM_SETTINGS["units"],
        n_rnn_layers=LSTM_SETTINGS["layers"],
        batch_size=LSTM_SETTINGS["batch_size"],
        optimizer_kwargs={"lr": LSTM_SETTINGS["learning_rate"]},
        n_epochs=epochs,
        random_state=0,
        pl_trainer_kwargs={**trainer_options, "callbacks": list(callbacks)},
    )


def benchmark_lstm_epoch(prices):
    from darts import TimeSeries

    changes = np.diff(np.log(prices["close"].to_numpy()))[: WINDOWS_PER_EPOCH + LSTM_SETTINGS["lags"]]
    series = TimeSeries.from_values((changes / changes.std()).astype(np.float32))
    short_seconds, long_seconds = (
        time_function(lambda epochs=epochs: make_lstm(epochs).fit(series), 2)[0] for epochs in (1, 6)
    )
    return {"seconds": (long_seconds - short_seconds) / 5}


def benchmark_lstm_backtest(prices):
    from darts import TimeSeries
    from pytorch_lightning.callbacks import EarlyStopping

    close = prices["close"].to_numpy()
    changes, scale = scale_changes(np.diff(np.log(close)).astype(np.float32))
    make_lstm(1).fit(TimeSeries.from_values(changes[:200]))
    start_time = time.perf_counter()
    model = make_lstm(50, EarlyStopping("val_loss", patience=5, min_delta=0.005))
    forecasts = backtest_darts_model(model, changes, val_length=350)
    return {"seconds": time.perf_counter() - start_time, "quality": compute_price_rmse(close, scale * forecasts)}


def benchmark_trial_logging(prices):
    import mlflow
    from statsforecast.models import ARIMA

    class Arima(mlflow.pyfunc.PythonModel):
        fit = ARIMA(order=(2, 1, 2)).fit(prices["close"].to_numpy())

        def predict(self, model_input):
            return self.fit.forward(model_input["close"].to_numpy(), h=1)["mean"]

    def log_trial():
        with mlflow.start_run():
            mlflow.log_params({"p": 2, "d": 1, "q": 2})
            mlflow.log_metrics({"rmse": 1.0})
            mlflow.pyfunc.log_model(name="model", python_model=Arima())

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    return {"seconds": time_function(log_trial, 3)[0]}


CASES = {
    ("orders", "StatsForecast"): benchmark_arima_orders,
    ("automatic_order", "StatsForecast"): benchmark_order_selection,
    ("arima_walk", "StatsForecast"): benchmark_arima_backtest,
    ("ets_walk", "StatsForecast"): partial(benchmark_ets_backtest, forecast_with_form=forecast_statsforecast_ets),
    ("ets_walk", "Darts"): partial(benchmark_ets_backtest, forecast_with_form=forecast_darts_ets),
    ("garch_walk", "arch"): benchmark_garch_backtest,
    ("lstm_epoch", "Darts"): benchmark_lstm_epoch,
    ("lstm_walk", "Darts"): benchmark_lstm_backtest,
    ("tracking", "MLflow"): benchmark_trial_logging,
}

if __name__ == "__main__":
    run_case(CASES[sys.argv[1], sys.argv[3]])
