"""foretick's implementation of the cases that are timed in process. run.py times the sweeps as whole commands."""

import sys
import time
from functools import partial

import numpy as np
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

from foretick.data.targets import Target
from foretick.evaluation.backtest import fit_model_copy, run_backtest
from foretick.evaluation.splits import Spans
from foretick.execution.worker import configure_allocator
from foretick.models.specs import apply_parameters, build_model
from foretick.testing import model_spec


def make_model(name, **settings):
    return build_model(apply_parameters(model_spec(name), settings))


def backtest_last_span(model, bars, refit_every):
    """Return the one-step forecast table of the last SPAN_LENGTH bars."""
    return run_backtest(model, bars, Spans(len(bars) - SPAN_LENGTH, SPAN_LENGTH, 0, 1, refit_every)).table


def benchmark_arima_orders(prices):
    bars = Target().make_bars(prices)
    models = [make_model("arima", p=p, d=d, q=q) for p, d, q in ARIMA_ORDERS]
    seconds, fits = time_function(lambda: [fit_model_copy(model, bars) for model in models])
    return {"seconds": seconds, "quality": np.mean([fit.estimate.log_likelihood for fit in fits])}


def benchmark_order_selection(prices):
    bars = Target().make_bars(prices)
    model = make_model("arima", p="auto", d="auto", q="auto", selection="aic_stepwise", max_order=5)
    seconds, fit = time_function(lambda: fit_model_copy(model, bars))
    return {"seconds": seconds, "quality": fit.estimate.aic}


def benchmark_price_backtest(prices, name, **settings):
    bars, model = Target().make_bars(prices), make_model(name, **settings)
    seconds, table = time_function(lambda: backtest_last_span(model, bars, refit_every=1), repeat_count=3)
    return {"seconds": seconds, "quality": compute_rmse(table["actual"], table["forecast"])}


def benchmark_garch_backtest(prices):
    bars, model = Target("volatility").make_bars(prices), make_model("garch")
    seconds, table = time_function(lambda: backtest_last_span(model, bars, refit_every=1), repeat_count=3)
    qlike = np.mean(2 * np.log(table["forecast"]) + (table["actual"] / table["forecast"]) ** 2)
    return {"seconds": seconds, "quality": qlike, "volatilities": table["forecast"].tolist()}


def benchmark_lstm_epoch(prices):
    """Subtract a 1-epoch fit from a 6-epoch fit, which cancels the setup time."""
    configure_allocator()
    bars = Target().make_bars(prices)[: WINDOWS_PER_EPOCH + LSTM_SETTINGS["lags"] + 1]

    def time_fit(epochs):
        model = make_model("lstm", **LSTM_SETTINGS, dense=0, patience=None, epochs=epochs)
        return time_function(lambda: fit_model_copy(model, bars), repeat_count=2)[0]

    return {"seconds": (time_fit(6) - time_fit(1)) / 5}


def benchmark_lstm_backtest(prices):
    configure_allocator()
    bars = Target().make_bars(prices)
    fit_model_copy(make_model("lstm", epochs=1), bars[:200])  # excludes imports from the timing
    start_time = time.perf_counter()
    table = backtest_last_span(make_model("lstm", **LSTM_SETTINGS, dense=0), bars, REFIT_INTERVAL)
    return {"seconds": time.perf_counter() - start_time, "quality": compute_rmse(table["actual"], table["forecast"])}


def benchmark_trial_logging(prices):
    # Imported here so that MLflow does not count towards the peak memory of the other cases.
    import foretick
    from foretick.execution.jobs import BacktestJob
    from foretick.hybrids.fit_cache import FitCache
    from foretick.orchestration.run_logging import collect_metrics
    from foretick.tracking.run_records import make_run_params, read_run_spec
    from foretick.tracking.saved_models import log_model
    from foretick.tracking.schema import RunKind, Tag
    from foretick.tracking.store import open_store

    run = foretick.train("model.p=2", "model.q=2", data=prices)
    with open_store() as store:
        run_spec, experiment_id = read_run_spec(store, run.run_id), store.get_or_create_experiment("foretick")
        result = BacktestJob(run_spec, prices.iloc[:-SPAN_LENGTH], trial_number=0).run(FitCache())

        def log_trial():
            run_id = store.start_run(experiment_id, "trial", {Tag.KIND: RunKind.TRIAL})
            log_model(store, experiment_id, run_id, run_spec, result.state, result.requirements)
            store.log_batch(run_id, make_run_params(run_spec), collect_metrics(result))
            store.end_run(run_id)

        return {"seconds": time_function(log_trial, repeat_count=20)[0]}


CASES = {
    "orders": benchmark_arima_orders,
    "automatic_order": benchmark_order_selection,
    "arima_walk": partial(benchmark_price_backtest, name="arima", p=2, d=1, q=2),
    "ets_walk": partial(benchmark_price_backtest, name="ets"),
    "garch_walk": benchmark_garch_backtest,
    "lstm_epoch": benchmark_lstm_epoch,
    "lstm_walk": benchmark_lstm_backtest,
    "tracking": benchmark_trial_logging,
}

if __name__ == "__main__":
    run_case(CASES[sys.argv[1]])
