"""Compare the default config, the best trial and the one-standard-error winner of default sweeps on the test span.

    python benchmarks/selection.py prices --directory DIRECTORY --years 3 model=arima
    python benchmarks/selection.py ar2 --strength 0.2 --bars 2500 --seeds 10 model=arima

DIRECTORY has one file of daily prices per symbol. The sweeps use foretick's study, jobs and selection, without MLflow.
"""

import argparse
import hashlib
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from markdown_table import print_header, print_row

from foretick.config.settings import load_settings
from foretick.execution.jobs import BacktestJob, CompletedBacktest, PrunedTrial
from foretick.hybrids.fit_cache import FitCache
from foretick.testing import prices_from
from foretick.tuning.study import Study, Trial, TrialState
from foretick.tuning.winner import select_winner
from foretick.workflows.sweep import make_search_options

YEAR_LENGTH = 252
ROLES = ("default", "best", "selected")
SIGNALS = {
    "ar2": lambda returns, strength: strength * returns[-2],
    "cosine": lambda returns, strength: strength * (np.cos(1.5 * returns[-1]) - 0.3),
}
"""The expected next return, in standard deviations of the noise."""


def run_trials(options, run_spec, table) -> list[Trial]:
    study, fit_cache = Study("benchmark", optuna.storages.InMemoryStorage(), options, run_spec.seed), FitCache()
    while (number := study.propose_trial()) is not None:
        point, thresholds = study.points[number], study.compute_pruning_thresholds(number)
        trial_spec = replace(run_spec, model_spec=options.space.make_model_spec(point))
        outcome = BacktestJob(trial_spec, table[: -run_spec.spans.test], number, thresholds).run(fit_cache)
        trial = Trial(number, point, TrialState.FAIL, "")
        if isinstance(outcome, CompletedBacktest | PrunedTrial):
            trial = replace(trial, state=TrialState.PRUNED, loss_curve=outcome.loss_curve)
            trial = replace(trial, excess_losses=outcome.excess_losses)
        if isinstance(outcome, CompletedBacktest):
            trial = replace(
                trial, state=TrialState.COMPLETE, value=outcome.scores["validation"].metrics[options.metric.name]
            )
        study.record_trial(trial)
    return list(study.trials.values())


def run_test_span(options, run_spec, table, point):
    """The test span's scores and forecast table."""
    outcome = BacktestJob(replace(run_spec, model_spec=options.space.make_model_spec(point)), table).run(FitCache())
    return outcome.scores["test"], outcome.forecasts.query("split == 'test'")


def run_sweep(table: pd.DataFrame, overrides: list[str], cache_directory: Path) -> dict:
    """For each of ROLES, the result of `run_test_span`."""
    settings = load_settings("sweep", overrides, table, None)
    options, (request,) = make_search_options(settings), settings.requests
    prices = settings.load_prices(request)
    run_spec = settings.make_run_spec(request, prices)

    def call_cached(function, *arguments):
        key = repr((function.__name__, prices.fingerprint, overrides, arguments))
        path = cache_directory / hashlib.sha256(key.encode()).hexdigest()
        if not path.exists():
            path.write_bytes(pickle.dumps(function(options, run_spec, prices.table, *arguments)))
        return pickle.loads(path.read_bytes())

    study = Study("benchmark", optuna.storages.InMemoryStorage(), options, run_spec.seed)
    study.trials = {trial.number: trial for trial in call_cached(run_trials)}
    winner = select_winner(study, options, run_spec)
    trials = winner.default, winner.best, winner.trial
    return {role: call_cached(run_test_span, trial.point) for role, trial in zip(ROLES, trials, strict=True)}


def measure_prices(arguments, overrides: list[str]) -> None:
    """Each symbol has one case per test year, on the `arguments.bars` bars that end with that year."""
    cases = []
    for path in sorted(arguments.directory.glob("*.csv")):
        table = pd.read_csv(path)
        for year in range(arguments.years):
            history = table[: len(table) - year * YEAR_LENGTH].tail(arguments.bars)
            cases.append(run_sweep(history, ["data.splits=keep", *overrides], arguments.cache))
    metric = "qlike_difference" if "target=volatility" in overrides else "relative_rmse"
    values = pd.DataFrame([{role: case[role][0].metrics[metric] for role in ROLES} for case in cases])
    print_header(f"{len(cases)} cases", metric, "Minus default", "Standard error", "Significantly worse")
    for role in ROLES:
        differences, worse_count = (
            values[role] - values["default"],
            sum(case[role][0].verdict == "worse" for case in cases),
        )
        print_row(
            role, f"{values[role].mean():.4f}", f"{differences.mean():+.4f}", f"{differences.sem():.4f}", worse_count
        )


def measure_signal(arguments, overrides: list[str]) -> None:
    """A forecast's expected gain is the true model's, minus the mean squared distance between the two."""
    shares = []
    for seed in range(arguments.seeds):
        returns, means = (
            np.random.default_rng([seed, arguments.bars]).normal(size=arguments.bars),
            np.zeros(arguments.bars),
        )
        for row in range(2, arguments.bars):
            means[row] = SIGNALS[arguments.series](returns[:row], arguments.strength)
            returns[row] += means[row]
        case, share = run_sweep(prices_from(0.01 * returns, seed), overrides, arguments.cache), {}
        for role, (_, table) in case.items():
            true_means, forecasts = 0.01 * means[-len(table) :], np.log(table["forecast"] / table["baseline"])
            share[role] = 1 - np.mean((forecasts - true_means) ** 2) / np.mean(true_means**2)
        shares.append(share)
    print_header(f"{len(shares)} series", "Mean share of the true gain", "Median", "Minimum")
    for role, values in pd.DataFrame(shares).items():
        print_row(role, f"{values.mean():.0%}", f"{values.median():.0%}", f"{values.min():.0%}")


def main(command_line: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("series", choices=["prices", *SIGNALS])
    parser.add_argument("--directory", type=Path)
    parser.add_argument("--years", type=int, default=3)
    parser.add_argument("--bars", type=int, default=2520)
    parser.add_argument("--strength", type=float, default=0.2)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="a directory in which to keep the results of trials between runs")
    arguments, overrides = parser.parse_known_args(command_line)
    with tempfile.TemporaryDirectory() as directory:
        arguments.cache = arguments.cache or Path(directory)
        arguments.cache.mkdir(exist_ok=True)
        (measure_prices if arguments.series == "prices" else measure_signal)(arguments, overrides)


if __name__ == "__main__":
    main()
