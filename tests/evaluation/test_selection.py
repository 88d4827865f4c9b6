import numpy as np
import pandas as pd
import pytest
from arch.bootstrap import SPA

from foretick.evaluation.bootstrap import choose_block_length
from foretick.evaluation.metrics import ForecastArrays
from foretick.evaluation.objectives import PRICE
from foretick.evaluation.selection import (
    Selection,
    compute_batch_means,
    compute_metric_scores,
    count_overlapping_batches,
    run_spa_test,
    select_candidate,
    select_forecasts,
)

ALTERNATING = np.tile([1.0, -1.0], 50)
"""Its mean is 0, and the standard error of that mean is 0.1."""


def make_table(actual, forecast):
    return pd.DataFrame({"step": 1, "actual": actual, "forecast": forecast, "baseline": 0.0})


@pytest.mark.parametrize(("gain", "expected"), [(0.09, Selection(1, 0, (0, 1))), (0.11, Selection(0, 0, (0,)))])
def test_anchor_is_selected_only_within_one_standard_error_of_the_best(gain, expected):
    assert select_candidate(np.array([ALTERNATING - gain, 0 * ALTERNATING]), 0) == expected


def test_tied_candidate_nearest_to_the_anchor_is_selected_and_the_lower_index_wins_a_tie():
    losses = np.array([ALTERNATING - 0.02, 0.5 * ALTERNATING, 0.5 * ALTERNATING, 3 * ALTERNATING])
    assert select_candidate(losses, 0).selected == 1
    assert select_candidate(losses, 0, anchor=losses[3]).selected == 3
    assert select_candidate(losses, None) == Selection(0, 0, (0,))


def test_overlapping_errors_widen_the_standard_error():
    losses = np.array([np.repeat(ALTERNATING[:10], 10) - 0.15, np.zeros(100)])
    assert [select_candidate(losses, lag_count).selected for lag_count in (0, 4)] == [0, 1]


def test_scores_decide_the_ties_and_losses_the_distance():
    losses = np.array([2 * ALTERNATING + 1, ALTERNATING + 1, 0 * ALTERNATING])
    scores = np.array([ALTERNATING, 0 * ALTERNATING + 0.05, 0 * ALTERNATING + 1])
    assert select_candidate(losses, 0, scores=scores) == Selection(1, 0, (0, 1))


def test_forecast_with_a_signal_is_selected_and_noise_usually_is_not():
    rng, noise_win_count, lucky_count = np.random.default_rng(0), 0, 0
    for _ in range(20):
        signal, noise, *forecasts = rng.normal(size=(7, 1000))
        actual = 0.3 * signal + noise
        tables = [make_table(actual, forecast) for forecast in (0.0, *(0.01 * np.array(forecasts)))]
        selection = select_forecasts(tables, PRICE)
        noise_win_count, lucky_count = noise_win_count + bool(selection.selected), lucky_count + bool(selection.best)
        assert select_forecasts([*tables, make_table(actual, 0.3 * signal)], PRICE).selected == 6
    assert noise_win_count < 0.7 * lucky_count


@pytest.mark.parametrize(
    ("origin_count", "horizon", "expected"), [(1008, 1, 0), (1008, 9, 1), (1008, 10, 2), (60, 5, 4), (5, 5, None)]
)
def test_lag_count_covers_the_batches_that_share_a_target_bar(origin_count, horizon, expected):
    assert count_overlapping_batches(origin_count, horizon) == expected


def test_unequal_batches_keep_the_mean():
    values = np.random.default_rng(0).normal(size=1000)
    assert len(means := compute_batch_means(values)) == 126
    assert means.mean() == pytest.approx(values.mean())


def test_jackknife_scores_equal_the_batch_means_of_a_linear_metric():
    actual, forecast = np.random.default_rng(0).normal(size=(2, 252, 1))
    data = ForecastArrays(actual, forecast, 0 * actual, actual, actual, 0.9, False)
    errors, hits = np.abs(actual - forecast), actual * forecast > 0
    assert compute_metric_scores(data, PRICE.get_metric("mae")) == pytest.approx(errors.reshape(126, 2).mean(axis=1))
    scores = compute_metric_scores(data, PRICE.get_metric("direction_accuracy"))
    assert -scores == pytest.approx(hits.reshape(126, 2).mean(axis=1))


def test_spa_p_value_equals_that_of_the_maximum_of_independent_normals():
    noise = np.random.default_rng(0).normal(size=(10, 126))
    losses = (noise - noise.mean(axis=1, keepdims=True)) / noise.std(axis=1, keepdims=True)
    losses[0] -= 1.645 / np.sqrt(126)
    assert 0.02 < run_spa_test(losses[:1], 0).p_value < 0.12
    assert run_spa_test(1e-20 * losses, 0).p_value == pytest.approx(1 - 0.95**10, abs=0.1)


@pytest.mark.parametrize("batch_count", [40, 126])
def test_spa_p_value_equals_the_consistent_p_value_of_arch(batch_count):
    noise = np.random.default_rng(2).normal(size=(batch_count, 12))
    # The higher means are on both sides of the threshold for recentring.
    losses = (noise - noise.mean(axis=0)) / noise.std(axis=0) + np.linspace(-1.2, 2.6, 12) / np.sqrt(batch_count)
    oracle = SPA(np.zeros(batch_count), losses, choose_block_length(batch_count, 1), 500, studentize=False, seed=0)
    oracle.compute()
    assert oracle.pvalues["lower"] < oracle.pvalues["consistent"] < oracle.pvalues["upper"]
    assert run_spa_test(losses.T, 0).p_value == pytest.approx((500 * oracle.pvalues["consistent"] + 1) / 501)


def test_trials_pruned_after_one_block_do_not_hide_a_clear_gain():
    losses = np.random.default_rng(0).normal(size=(6, 126))
    losses[0] -= losses[0].mean() + 4 / np.sqrt(126)
    losses[1:, :11] += 1
    losses[1:, 11:] = 0
    assert run_spa_test(losses, 0).p_value < 0.01


@pytest.mark.integration
def test_spa_test_holds_its_size_over_ten_useless_candidates():
    searches = np.random.default_rng(1).normal(size=(100, 10, 126))
    assert 1 <= sum(run_spa_test(losses, 0).p_value < 0.05 for losses in searches) <= 10


def test_spa_test_needs_a_better_candidate_and_enough_batches():
    assert run_spa_test(np.array([ALTERNATING + 0.1, 0 * ALTERNATING]), 0).p_value == 1
    assert "too short" in run_spa_test(np.array([ALTERNATING - 0.1]), 20).note
    assert "fixed origin" in run_spa_test(np.array([[-1.0]]), None, fixed_origin=True).note
