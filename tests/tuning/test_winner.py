"""Whole searches, without MLflow."""

from dataclasses import replace

import numpy as np
import optuna
import pytest
from user_models import write_config_directory

from foretick.config.settings import load_settings
from foretick.execution.jobs import BacktestJob, PrunedTrial
from foretick.hybrids.fit_cache import FitCache
from foretick.orchestration.backtest_jobs import TrialJobFactory
from foretick.testing import prices_from, simulated_prices
from foretick.tuning.study import Study, Trial, TrialState
from foretick.tuning.winner import select_winner, summarize_selection
from foretick.workflows.sweep import make_search_options

SMALL_SPACE = ["model.d=1", "model.space.p.high=2", "model.q=0"]


def prepare_search(table, *overrides, config_dir=None):
    settings = load_settings("sweep", overrides, table, config_dir)
    prices = settings.load_prices(request := settings.requests[0])
    run_spec = settings.make_run_spec(request, prices)
    return make_search_options(settings), run_spec, prices.table[: -run_spec.spans.test]


def run_search(table, *overrides):
    options, run_spec, trial_table = prepare_search(table, *overrides)
    study, name = Study("s", optuna.storages.InMemoryStorage(), options, 0), options.metric.name
    while (number := study.propose_trial()) is not None:
        trial_spec = replace(run_spec, model_spec=options.space.make_model_spec(point := study.points[number]))
        outcome = BacktestJob(trial_spec, trial_table, number, metric_name=name).run(FitCache())
        trial = Trial(number, point, TrialState.COMPLETE, "", outcome.scores["validation"].metrics[name])
        study.record_trial(replace(trial, excess_losses=outcome.excess_losses, metric_scores=outcome.metric_scores))
    winner = select_winner(study, options, run_spec)
    return summarize_selection(winner, study, options, run_spec, *TrialJobFactory(run_spec, table, ()).score_baseline())


def simulate_ar2_prices():
    returns = np.random.default_rng(0).normal(0, 0.01, 1200)
    for row in range(2, len(returns)):
        returns[row] += 0.4 * returns[row - 2]
    return prices_from(returns)


@pytest.mark.parametrize(
    "override",
    [
        *(f"sweep.metric={name}" for name in ("rmse", "mae", "mape", "r2", "interval_score")),
        *("horizon=3", "target=cumulative_return"),
    ],
)
def test_planted_ar2_is_selected_and_significant(override):
    summary = run_search(simulate_ar2_prices(), *SMALL_SPACE, override)
    assert summary.candidates["selected"].params == {"p": 2}
    assert summary.spa_p < 0.05


@pytest.mark.parametrize(("sharpe", "expected"), [(0.1, 1), (-0.1, 0)])
def test_tied_trial_nearest_to_the_baseline_wins_on_sharpe_unless_it_trails_cash(sharpe, expected):
    options, run_spec, _ = prepare_search(simulated_prices(), *SMALL_SPACE, "strategy=long_flat", "sweep.metric=sharpe")
    study, noise = Study("s", optuna.storages.InMemoryStorage(), options, 0), np.resize([20.0, -20.0], 72)
    for number, (value, scores, loss) in enumerate([(0.5, noise, 1.0), (sharpe, -noise, 0.1)]):
        arrays = {"excess_losses": np.full(72, loss), "metric_scores": scores - value}
        study.record_trial(Trial(number, {"p": number + 1}, TrialState.COMPLETE, "", value, **arrays))
    winner = select_winner(study, options, run_spec)
    assert (winner.trial.number, winner.below_cash_count) == (expected, 1 - expected)


def test_direction_accuracy_has_no_baseline_value():
    summary = run_search(simulate_ar2_prices(), *SMALL_SPACE, "model.space.p.low=1", "sweep.metric=direction_accuracy")
    assert (summary.candidates["selected"].params, summary.candidates["baseline"].value) == ({"p": 2}, None)


def test_fixed_origin_selects_the_best_trial_and_says_so():
    summary = run_search(simulated_prices(), *SMALL_SPACE, "backtest.mode=fixed", "sweep.metric=mae")
    assert (summary.rule, summary.spa_p, summary.candidates["selected"]) == ("best", None, summary.candidates["best"])
    assert "A fixed origin gives no standard error" in summary.findings[0]


@pytest.mark.parametrize(("t_statistic", "expected_number"), [(2.4, 0), (2.6, 1)])
def test_volatility_keeps_the_default_config_unless_the_best_trial_is_clearly_better(t_statistic, expected_number):
    options, run_spec, _ = prepare_search(simulated_prices(), "model=ewma", "target=volatility")
    study, noise = Study("s", optuna.storages.InMemoryStorage(), options, 0), np.tile([1.0, -1.0], 50)
    for number, (decay, losses) in enumerate([(0.94, 2 * noise), (0.99, noise - 0.1 * t_statistic)]):
        study.record_trial(
            Trial(number, {"decay": decay}, TrialState.COMPLETE, "", losses.mean(), excess_losses=losses)
        )
    assert select_winner(study, options, run_spec).trial.number == expected_number


def test_pruned_trial_has_the_baselines_losses_after_the_pruning(workspace):
    overrides, config_dir = ("model=slowshrunk", "model.share=3.0"), write_config_directory(workspace)
    _, run_spec, table = prepare_search(simulated_prices(), *overrides, config_dir=config_dir)
    pruned, complete = (BacktestJob(run_spec, table, 1, thresholds).run(FitCache()) for thresholds in ((), None))
    assert isinstance(pruned, PrunedTrial)
    assert pruned.excess_losses == pytest.approx(np.append(complete.excess_losses[:24], np.zeros(48)))
