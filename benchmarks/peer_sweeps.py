"""The peers' sweeps, with Optuna and MLflow. run.py times this script as a whole, in the peers.txt environment.

Trials run in two processes on one journal file, as in "Multi-process optimization" of
https://optuna.readthedocs.io/en/stable/tutorial/10_key_features/004_distributed.html. Darts' guide,
https://unit8co.github.io/darts/userguide/hyperparameter_optimization.html, leaves tuning to Optuna. The alternatives
parallelize less. The threads of Optuna's `n_jobs` share the GIL. The `n_jobs` of scikit-learn's forests and of LightGBM
covers only the fit, and `SVR` has none. StatsForecast's `n_jobs` splits series, and there is one.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import pickle
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import mlflow
import numpy as np
import optuna
import pandas as pd
from case_runner import REFIT_INTERVAL, SPAN_LENGTH, TRIAL_COUNT, compute_rmse
from optuna.storages.journal import JournalFileBackend
from peer_cases import backtest_darts_model, compute_price_rmse, cross_validate_arima, make_nixtla_frame, scale_changes

SVR_WINDOW = 2000


def open_journal_storage():
    """Each process opens its own. Forked copies of one storage share a worker id, and can claim the same trial."""
    return optuna.storages.JournalStorage(JournalFileBackend("journal.log"))


def run_tracked_sweep(close, evaluate_trial, grid, trial_count, worker_count):
    """Log each trial, and then the winner on the test span, as a child run. Return the study.

    `evaluate_trial(trial, close)` returns the RMSE of the last SPAN_LENGTH bars, and the last fitted model. Models are
    logged as pickled artifacts, the fastest method. `log_model` is much slower.
    """
    os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"  # no SQLite connection may stay open across a fork
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.set_experiment("peer")
    study = optuna.create_study(study_name="peer", storage=open_journal_storage())
    context = multiprocessing.get_context("fork")  # the workers inherit the imported libraries
    remaining_trials = context.Semaphore(trial_count)

    def run_trial(trial, bars):
        with mlflow.start_run(nested=True, parent_run_id=parent.info.run_id), tempfile.TemporaryDirectory() as name:
            rmse, model = evaluate_trial(trial, bars)
            mlflow.log_params(trial.params)
            mlflow.log_metric("rmse", rmse)
            (path := Path(name, "model.pkl")).write_bytes(pickle.dumps(model))
            mlflow.log_artifact(path)
        return rmse

    def run_worker(seed):
        sampler = optuna.samplers.GridSampler(grid, seed=0) if grid else optuna.samplers.TPESampler(seed=seed)
        worker_study = optuna.load_study(study_name="peer", storage=open_journal_storage(), sampler=sampler)
        while remaining_trials.acquire(block=False):
            worker_study.optimize(partial(run_trial, bars=close[:-SPAN_LENGTH]), n_trials=1, catch=ValueError)

    with mlflow.start_run() as parent:
        workers = [context.Process(target=run_worker, args=(seed,)) for seed in range(1, worker_count)]
        for worker in workers:
            worker.start()
        run_worker(0)
        for worker in workers:
            worker.join()
        with suppress(ValueError):  # StatsForecast can fail on an order, which run.py reports
            run_trial(optuna.trial.FixedTrial(study.best_params), close)
    return study


def list_refit_indices(length):
    return range(length - SPAN_LENGTH, length, REFIT_INTERVAL)


def evaluate_arima(trial, close, refit):
    return cross_validate_arima(close, (trial.suggest_int("p", 0, 4), 1, trial.suggest_int("q", 0, 4)), refit)


def suggest_svr(trial):
    """Sample the search space of conf/model/svr.yaml."""
    from darts.models import SKLearnModel
    from sklearn.svm import SVR

    kernel = trial.suggest_categorical("kernel", ["rbf", "linear", "poly", "sigmoid"])
    regressor = SVR(
        kernel=kernel,
        C=trial.suggest_float("C", 0.001, 10, log=True),
        epsilon=trial.suggest_float("epsilon", 0.05, 1.5, log=True),
        gamma="scale" if kernel == "linear" else trial.suggest_float("gamma", 0.001, 1, log=True),
        max_iter=50_000,
    )
    return SKLearnModel(lags=trial.suggest_int("lags", 1, 20), model=regressor)


def suggest_forest(trial):
    """Sample the search space of conf/model/random_forest.yaml."""
    from darts.models import RandomForestModel

    return RandomForestModel(
        n_estimators=trial.suggest_int("n_estimators", 50, 200, step=50),
        max_depth=trial.suggest_int("max_depth", 2, 9),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 200, log=True),
        max_features=trial.suggest_float("max_features", 0.1, 1.0),
        lags=trial.suggest_int("lags", 1, 20),
        max_samples=0.3,
        random_state=0,
    )


def suggest_lightgbm_arguments(trial):
    """Sample the search space of conf/model/lightgbm.yaml, but `lags`. The fixed arguments are foretick's too."""
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 2, 16, log=True),
        "min_child_samples": trial.suggest_int("min_child_samples", 10, 500, log=True),
        "min_split_gain": trial.suggest_float("min_split_gain", 2, 50, log=True),
        "max_bin": 31,
        "subsample_for_bin": 1000,
        "force_col_wise": True,
        "n_jobs": 1,
        "verbosity": -1,
    }


def suggest_darts_lightgbm(trial):
    from darts.models import LightGBMModel

    return LightGBMModel(lags=trial.suggest_int("lags", 1, 20), **suggest_lightgbm_arguments(trial))


def forecast_darts_block(model, values, start, window):
    """Fit `model` on the last `window` values before index `start`, and forecast REFIT_INTERVAL values one step ahead.

    With `retrain=False`, `historical_forecasts` predicts all the origins at once (its `enable_optimization` argument).
    """
    from darts import TimeSeries

    series = TimeSeries.from_values(values[: start + REFIT_INTERVAL])
    model.fit(series[max(start - (window or start), 0) : start])
    return model.historical_forecasts(series, start=start, retrain=False, verbose=False).values()[:, 0]


def evaluate_darts_model(trial, close, suggest_model, window=None, single_call=False):
    from darts import TimeSeries

    model, (changes, scale) = suggest_model(trial), scale_changes(np.diff(np.log(close)))
    if single_call:
        forecasts = backtest_darts_model(model, changes, window)
        model.fit(TimeSeries.from_values(changes[-(window or len(changes)) :]))  # the backtest fits only copies
    else:
        starts = list_refit_indices(len(changes))
        forecasts = np.concatenate([forecast_darts_block(model, changes, start, window) for start in starts])
    return compute_price_rmse(close, scale * forecasts), model


def evaluate_mlforecast_lightgbm(trial, close, single_call=False):
    """`preprocess` and `fit_models`, from https://nixtlaverse.nixtla.io/mlforecast/forecast.html, build the lags once.

    `cross_validation` builds them at each origin.
    """
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast

    changes, scale = scale_changes(np.diff(np.log(close)))
    regressors, frame = {"forecast": LGBMRegressor(**suggest_lightgbm_arguments(trial))}, make_nixtla_frame(changes)
    model = MLForecast(regressors, freq=1, lags=range(1, trial.suggest_int("lags", 1, 20) + 1))
    if single_call:
        forecasts = model.cross_validation(frame, SPAN_LENGTH, h=1, refit=REFIT_INTERVAL, as_numpy=True)["forecast"]
    else:
        inputs, targets = model.preprocess(frame, return_X_y=True, as_numpy=True)
        fits = (
            (model.fit_models(inputs[:start], targets[:start]).models_["forecast"], start)
            for start in list_refit_indices(len(targets))
        )
        forecasts = np.concatenate([fit.predict(inputs[start : start + REFIT_INTERVAL]) for fit, start in fits])
    return compute_price_rmse(close, scale * forecasts), model


def make_arima_svr_evaluator():
    """Darts has no residual hybrid, so its SVR is fitted to the residuals of StatsForecast's ARIMA."""
    from statsforecast.models import ARIMA

    @cache  # trials with the same order share their fits, as in foretick
    def forecast_arima_block(order, history):
        """Return the model fitted before the last REFIT_INTERVAL bars, and its one-step forecast of every bar."""
        history, start = np.array(history), len(history) - REFIT_INTERVAL
        # Many orders with d=0 fail on prices. The fallback is the naive forecast, as in `cross_validate_arima`.
        for candidate_order in (order, (0, 1, 0)):
            with suppress(ValueError):
                model = ARIMA(order=candidate_order).fit(history[:start])
                forecasts = model.forward(history, h=1, fitted=True)["fitted"]
                if np.isfinite(forecasts).all():
                    break
        # Fitted values are forecasts only if the MA part is invertible. Otherwise they depend on the target bar.
        if not np.isclose(forecasts[start], model.forward(history[:start], h=1)["mean"][0], rtol=1e-7):
            forecasts[start:] = [model.forward(history[:end], h=1)["mean"][0] for end in range(start, len(history))]
        return model, forecasts

    def evaluate_trial(trial, close):
        order = tuple(trial.suggest_int(name, 0, high) for name, high in (("p", 4), ("d", 2), ("q", 4)))
        learner, forecasts = suggest_svr(trial), []
        for start in list_refit_indices(len(close)):
            history = close[: start + REFIT_INTERVAL]
            base, base_forecasts = forecast_arima_block(order, tuple(history.tolist()))
            residuals, scale = scale_changes((history - base_forecasts)[3:] / history[2:-1], REFIT_INTERVAL)
            errors = scale * forecast_darts_block(learner, residuals, start - 3, SVR_WINDOW)
            forecasts.append(base_forecasts[start:] + errors * history[start - 1 : -1])
        return compute_rmse(close[-SPAN_LENGTH:], np.concatenate(forecasts)), (base, learner)

    return evaluate_trial


def make_evaluator(case_name, peer_name, single_call):
    """Return the `evaluate_trial` of `run_tracked_sweep`. Its libraries are imported here, once for all the workers."""
    if "Darts" in peer_name:
        importlib.import_module("darts.models.forecasting.sklearn_model")
    else:
        importlib.import_module(peer_name.lower())
    evaluate_darts = partial(evaluate_darts_model, single_call=single_call)
    match case_name, peer_name:
        case "arima_sweep", _:
            return partial(evaluate_arima, refit=True)
        case "arima_sweep_21", _:
            return partial(evaluate_arima, refit=REFIT_INTERVAL)
        case "svr_sweep", _:
            return partial(evaluate_darts, suggest_model=suggest_svr, window=SVR_WINDOW)
        case "forest_sweep", _:
            return partial(evaluate_darts, suggest_model=suggest_forest)
        case "lightgbm_sweep", "Darts":
            return partial(evaluate_darts, suggest_model=suggest_darts_lightgbm)
        case "lightgbm_sweep", "mlforecast":
            return partial(evaluate_mlforecast_lightgbm, single_call=single_call)
        case "arima_svr_sweep", _:
            return make_arima_svr_evaluator()
    raise ValueError(f"There is no sweep for {case_name=} and {peer_name=}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("case_name", "price_file", "peer_name"):
        parser.add_argument(name)
    parser.add_argument("--trials", type=int, default=TRIAL_COUNT)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--single-call", action="store_true")
    arguments = parser.parse_args()
    close = pd.read_csv(arguments.price_file)["close"].to_numpy()
    evaluate_trial = make_evaluator(arguments.case_name, arguments.peer_name, arguments.single_call)
    grid = {"p": range(5), "q": range(5)} if arguments.case_name.startswith("arima_sweep") else None
    study = run_tracked_sweep(close, evaluate_trial, grid, arguments.trials, arguments.workers)
    print("\n" + json.dumps({"quality": study.best_value}))


if __name__ == "__main__":
    main()
