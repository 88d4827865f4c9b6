"""The Sharpe ratio's error, the deflated Sharpe ratio, backtest overfitting and the verdict."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy

from foretick.reporting.trading_text import collect_batch_notes, describe_trading_verdict
from foretick.trading.overfitting import (
    compute_block_moments,
    compute_deflated_sharpe,
    compute_expected_max_sharpe,
    compute_overfitting_probability,
    compute_probabilistic_sharpe,
)
from foretick.trading.performance import compute_sharpe, compute_sharpe_scores, get_trading_verdict, measure_performance
from foretick.trading.summary import TradingSummary, TrialCounts, deflate_summary


def measure_arrays(returns, benchmark, turnover=0.1):
    columns = {"gross_return": returns, "net_return": returns, "benchmark_return": benchmark, "turnover": turnover}
    return measure_performance(pd.DataFrame(columns), 252)


def test_deflated_sharpe_matches_bailey_and_lopez_de_prado_2014():
    threshold = compute_expected_max_sharpe(100, 0.5 / 250)
    assert threshold == pytest.approx(0.1132, abs=1e-4)
    assert compute_probabilistic_sharpe(2.5 / 250**0.5, 1250, -3, 10, threshold) == pytest.approx(0.9004, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "expected"), [((24,), 0.982), ((24, -2.448, 10.164), 0.913), ((36, -2.448, 10.164), 0.953)]
)
def test_probabilistic_sharpe_matches_bailey_and_lopez_de_prado_2012(arguments, expected):
    assert compute_probabilistic_sharpe(0.458, *arguments) == pytest.approx(expected, abs=1e-3)


def test_deflated_sharpe_uses_the_sample_moments_and_falls_with_the_trial_count():
    returns = 0.012 - np.random.default_rng(0).gamma(2, 0.005, 300)
    moments = scipy.stats.skew(returns), scipy.stats.kurtosis(returns, fisher=False)
    expected = compute_probabilistic_sharpe(compute_sharpe(returns, 1), 300, *moments)
    values = [compute_deflated_sharpe(returns, count) for count in (1, 2, 30, 1000)]
    assert values[0] == pytest.approx(expected)
    assert (np.diff(values) < 0).all()


def test_best_of_many_random_trials_passes_without_deflation_and_fails_with_it():
    trials = np.random.default_rng(0).normal(0, 0.01, (200, 30, 252))
    best_trials = [max(group, key=lambda returns: returns.mean() / returns.std()) for group in trials]
    assert np.mean([compute_deflated_sharpe(returns, 1) >= 0.95 for returns in best_trials]) > 0.7
    assert np.mean([compute_deflated_sharpe(returns, 30) >= 0.95 for returns in best_trials]) <= 0.05


@pytest.mark.integration
@pytest.mark.parametrize(
    ("sharpe", "period_count", "expected"), [(1, 500, 0.650), (1, 1000, 0.354), (1, 2500, 0.093), (2, 500, 0.146)]
)
def test_overfitting_probability_matches_the_published_simulation(sharpe, period_count, expected):
    returns = scipy.stats.zscore(np.random.default_rng(0).normal(size=(100, 10, period_count)), axis=2)
    returns[:, 0] += sharpe / np.sqrt(260)
    moments = [np.array([compute_block_moments(trial) for trial in matrix]) for matrix in returns]
    assert np.mean(list(map(compute_overfitting_probability, moments))) == pytest.approx(expected, abs=0.03)


def test_overfitting_probability_matches_its_definition_on_the_full_returns():
    returns = np.random.default_rng(1).normal(0.1, [[1], [2], [3], [1], [5]], (5, 48))
    halves = np.array([np.isin(np.arange(48) // 3, blocks) for blocks in itertools.combinations(range(16), 8)])
    in_sample, out_of_sample = (
        (values := returns[:, np.nonzero(rows)[1].reshape(-1, 24)]).mean(axis=2) / values.std(axis=2)
        for rows in (halves, ~halves)
    )
    ranks = scipy.stats.rankdata(out_of_sample, axis=0)[in_sample.argmax(axis=0), np.arange(len(halves))]
    moments = np.array([compute_block_moments(trial) for trial in returns])
    assert compute_overfitting_probability(moments) == pytest.approx(np.mean(scipy.special.logit(ranks / 6) <= 0))


@pytest.mark.parametrize("autocorrelation", [0, 0.2])
def test_sharpe_interval_covers_the_true_ratio(autocorrelation):
    noise = np.random.default_rng(0).standard_t(5, (400, 500))
    returns = 0.1 + scipy.signal.lfilter([1], [1, -autocorrelation], noise)
    true_sharpe = 0.1 * np.sqrt(252 * (1 - autocorrelation**2) * 3 / 5)
    results = [measure_arrays(0.01 * row, 0.0) for row in returns]
    assert 0.92 <= np.mean([row["sharpe_lower"] < true_sharpe < row["sharpe_upper"] for row in results]) <= 0.98


def test_sharpe_scores_have_the_ratio_as_their_mean_and_the_jackknife_error():
    returns = np.random.default_rng(0).normal(0.002, 0.01, 126)
    scores = compute_sharpe_scores(returns, 252)
    partial_ratios = [compute_sharpe(np.delete(returns, index), 252) for index in range(126)]
    assert -scores.mean() == pytest.approx(returns.mean() / returns.std(ddof=1) * np.sqrt(252))
    assert scipy.stats.sem(scores) == pytest.approx(np.sqrt(125 * np.var(partial_ratios)), rel=0.02)


@pytest.mark.parametrize(
    ("alpha", "beta", "noise", "turnover", "trial_count", "expected"),
    [
        (0.003, 0, 0.01, 0.1, 1, "profitable"),
        (0.003, 0, 0.01, 0.1, 10**6, "unproven"),
        (0, 1, 0, 0.1, 1, "benchmark_exposure"),
        (0, 0.5, 0.001, 0.1, 1, "benchmark_exposure"),
        (-0.001, 0, 0.01, 0.1, 1, "loses"),
        (0, 0, 0, 0, 1, "no_trades"),
    ],
)
def test_verdict(alpha, beta, noise, turnover, trial_count, expected):
    benchmark, errors = scipy.stats.zscore(np.random.default_rng(0).normal(size=(2, 252)), axis=1)
    benchmark = 0.002 + 0.01 * benchmark
    returns = alpha + beta * benchmark + noise * errors
    metrics = {f"test_{name}": value for name, value in measure_arrays(returns, benchmark, turnover).items()}
    if turnover:
        metrics["test_deflated_sharpe"] = compute_deflated_sharpe(returns, trial_count)
    assert get_trading_verdict(metrics, trial_count) == expected


def summarize_lucky_trial(trial_count, has_pretraining_overlap=False):
    """Four years in a market with a Sharpe ratio of 2.4, plus noise whose mean is 2.5 standard errors."""
    benchmark, errors = scipy.stats.zscore(np.random.default_rng(0).normal(size=(2, 1000)), axis=1)
    benchmark = 0.0015 + 0.01 * benchmark
    returns = benchmark + 0.002 * (errors + 2.5 / 1000**0.5)
    metrics = {f"test_{name}": value for name, value in measure_arrays(returns, benchmark).items()}
    summary = TradingSummary({}, "close", 252, metrics, "unproven", TrialCounts(), 0, has_pretraining_overlap, [])
    return deflate_summary(summary, pd.DataFrame({"net_return": returns, "split": "test"}), TrialCounts(trial_count))


def test_alpha_and_excess_return_allow_for_the_trial_count():
    only_trial, best_trial = summarize_lucky_trial(1), summarize_lucky_trial(30)
    assert best_trial.metrics["test_deflated_sharpe"] > 0.99
    assert (only_trial.verdict, best_trial.verdict) == ("profitable", "benchmark_exposure")
    assert describe_trading_verdict(only_trial).endswith("which is significant.")
    assert describe_trading_verdict(best_trial).endswith("not significant after allowing for 30 trials.")
    assert "significant" not in describe_trading_verdict(summarize_lucky_trial(1, has_pretraining_overlap=True))


def test_batch_lists_a_shared_note_once_and_warns_of_selection_among_symbols():
    summaries = {
        "A": replace(summarize_lucky_trial(30), notes=["Shared.", "Suspended."]),
        "B": replace(summarize_lucky_trial(30), notes=["Shared."]),
    }
    assert collect_batch_notes(summaries) == ["Shared.", "A: Suspended."]
    assert "Among 3 symbols" in collect_batch_notes(summaries | {"C": summarize_lucky_trial(1)})[-1]
