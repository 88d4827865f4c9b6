"""The measurements of docs/trading.md. Overrides are those of `foretick sweep` or `foretick train`.

    python benchmarks/trading.py random-walks strategy=long_short strategy.cost_bps=0
    python benchmarks/trading.py defaults strategy=top_k target=rank data=file ... --key k --values 20 50
    python benchmarks/trading.py index --runs RUN RUN --index FILE

`random-walks` sweeps on the Sharpe ratio with foretick's study, jobs and selection, without MLflow.
`defaults` varies one key of a strategy on validation spans.
`index` compares `top_k` on two stored ranking runs with an index, as Qlib does, and with each other.
"""

import argparse
import time
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import optuna
import pandas as pd
from markdown_table import print_header, print_row

import foretick
from foretick.config.settings import load_settings
from foretick.execution.jobs import CompletedBacktest
from foretick.hybrids.fit_cache import FitCache
from foretick.orchestration.backtest_jobs import TrialJobFactory, make_full_job
from foretick.testing import prices_from
from foretick.trading.market import Market
from foretick.trading.overfitting import compute_deflated_sharpe
from foretick.trading.performance import measure_excess_return
from foretick.trading.simulation import trade_forecasts
from foretick.trading.summary import TrialCounts, summarize_trades
from foretick.tuning.study import Study, Trial, TrialState
from foretick.tuning.winner import select_winner
from foretick.workflows.sweep import make_search_options

QLIB_DAYS_PER_YEAR = 238


def sweep_on_sharpe(settings, prices):
    """The winner's trades, and their summary."""
    options, run_spec = make_search_options(settings), settings.make_run_spec(settings.requests[0], prices)
    study, moments = Study("benchmark", optuna.storages.InMemoryStorage(), options, run_spec.seed), []
    jobs = TrialJobFactory(run_spec, prices.table, (), options.strategy)
    while (number := study.propose_trial()) is not None:
        trial = Trial(number, study.points[number], TrialState.FAIL, "")
        trial_spec = replace(run_spec, model_spec=options.space.make_model_spec(trial.point))
        if isinstance(outcome := jobs.make_job(trial_spec, number).run(FitCache()), CompletedBacktest):
            outcome, trades = jobs.trader.trade_trial(outcome, options.metric.name)
            moments.append(trades.blocks.moments)
            arrays = {"excess_losses": outcome.excess_losses, "metric_scores": outcome.metric_scores}
            trial = replace(trial, state=TrialState.COMPLETE, value=trades.metrics["val_sharpe"], **arrays)
        study.record_trial(trial)
    winner_spec = options.space.make_model_spec(select_winner(study, options, run_spec).trial.point)
    forecasts = make_full_job(replace(run_spec, model_spec=winner_spec), prices.table).run(FitCache()).forecasts
    target = settings.target.name
    trades = trade_forecasts(forecasts, Market.from_prices(prices), options.strategy, target, settings.horizon)
    return trades, summarize_trades(trades, target, TrialCounts(len(moments)), moments)


def measure_random_walks(arguments):
    overrides = ["sweep.metric=sharpe", "horizon=2", *arguments.overrides]
    tables = [
        prices_from(np.random.default_rng(seed).normal(arguments.drift, 0.01, arguments.bars), seed)
        for seed in range(arguments.walks)
    ]
    settings, counts, probabilities = load_settings("sweep", overrides, tables[0], None), Counter(), []
    for table in tables:
        trades, summary = sweep_on_sharpe(settings, replace(settings, frame=table).load_prices(settings.requests[0]))
        counts[summary.verdict] += 1
        probabilities.append(summary.metrics.get("val_overfitting_probability", np.nan))
        for split, rows in trades.returns.groupby("split"):
            returns = rows["net_return"].to_numpy()
            counts[f"{split} significant without deflation"] += bool(
                returns.any() and compute_deflated_sharpe(returns, 1) >= 0.95
            )
    print(dict(counts), f"mean probability of backtest overfitting: {np.nanmean(probabilities):.2f}")


def measure_defaults(arguments):
    settings, results = load_settings("train", arguments.overrides, None, None), defaultdict(list)
    for request in settings.requests:
        prices = settings.load_prices(request)
        run_spec = settings.make_run_spec(request, prices)
        jobs = TrialJobFactory(run_spec, prices.table, [run_spec.model_spec], settings.strategy)
        forecasts, market = jobs.make_job(run_spec, 0).run(FitCache()).forecasts, Market.from_prices(prices)
        for value in arguments.values:
            strategy = replace(settings.strategy, **{arguments.key: value})
            results[value].append(trade_forecasts(forecasts, market, strategy, settings.target.name, settings.horizon))
    names = ("val_sharpe", "val_excess_return", "val_excess_return_error", "val_turnover")
    print_header(arguments.key, *names)
    for value, rows in results.items():
        print_row(value, *(f"{np.mean([trades.metrics[name] for trades in rows]):.3f}" for name in names))


def measure_against_index(arguments):
    index_returns = pd.read_csv(arguments.index, parse_dates=["date"], index_col="date")["close"].pct_change()
    net_returns = {}
    for run in arguments.runs:
        start_time = time.process_time()
        simulation = foretick.simulate(run, "strategy=top_k", *arguments.overrides)
        print(simulation, f"\n{time.process_time() - start_time:.1f} CPU seconds")
        returns = simulation.returns.query("split == 'test'").set_index("date")
        net_returns[simulation.model] = returns["net_return"]
    for name, values in (net_returns | {"members": returns["benchmark_return"]}).items():
        excess_returns = (values - index_returns[values.index]).to_numpy()
        print(name, "above the index:", measure_excess_return(excess_returns, QLIB_DAYS_PER_YEAR))
    first, *_, last = net_returns.values()
    print(
        "the first run above the last:", measure_excess_return((first - last).to_numpy(), simulation.periods_per_year)
    )


def main():
    commands = {"random-walks": measure_random_walks, "defaults": measure_defaults, "index": measure_against_index}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--walks", type=int, default=200)
    parser.add_argument("--bars", type=int, default=750)
    parser.add_argument(
        "--drift", type=float, default=-0.00005, help="The mean log return. The default is a fair game."
    )
    parser.add_argument("--key")
    parser.add_argument("--values", nargs="+", type=lambda text: int(text) if text.isdecimal() else float(text))
    parser.add_argument("--runs", nargs=2)
    parser.add_argument("--index")
    arguments = parser.parse_intermixed_args()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
