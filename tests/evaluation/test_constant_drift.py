import numpy as np
import pandas as pd
import pytest
from model_factory import make_model, score_model
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter
from scipy.stats import ttest_rel

from foretick.comparison.ranking import AbsoluteErrorObjective
from foretick.evaluation.constant_drift import compare_with_drift, describe_constant_forecast, fit_drift_references
from foretick.evaluation.metrics import reshape_columns
from foretick.evaluation.objectives import PRICE, VOLATILITY
from foretick.evaluation.scoring import flatten_split_scores, score_forecasts
from foretick.evaluation.significance import get_verdict
from foretick.reporting.verdicts import format_verdict
from foretick.testing import prices_from


def simulate_returns(seed=0, drift=0.003, autocorrelation=0.0, size=253):
    return drift + lfilter([0.01], [1, -autocorrelation], np.random.default_rng(seed).normal(size=size))


def run_drift_test(table, objective):
    return compare_with_drift(*reshape_columns(table, "actual", "forecast", "baseline"), objective)


def make_table(actual, forecast, baseline):
    columns = {"actual": actual, "forecast": forecast, "baseline": baseline, "lower": np.nan, "upper": np.nan}
    return pd.DataFrame(columns, dtype=float).assign(step=1)


def make_close_table(returns, forecast_returns):
    close = 100 * np.exp(returns.cumsum())
    return make_table(close[1:], close[:-1] * (1 + forecast_returns), close[:-1])


def count_better(all_scores):
    """The number of `better` verdicts with the drift test, and without it."""
    verdicts = [(scores.verdict, get_verdict(scores.baseline_test)) for scores in all_scores]
    return np.sum(np.array(verdicts) == "better", axis=0)


def test_drift_test_is_a_paired_t_test_against_the_mean_forecast():
    returns = simulate_returns(autocorrelation=0.4)
    actual, forecast = returns[1:], 0.002 + 0.4 * returns[:-1]
    expected = ttest_rel((actual - forecast) ** 2, (actual - forecast.mean()) ** 2, alternative="less")
    result = run_drift_test(make_table(actual, forecast, 0), PRICE)
    assert (result.statistic, result.p_value) == pytest.approx((expected.statistic, expected.pvalue))


@pytest.mark.parametrize("objective", [PRICE, AbsoluteErrorObjective()])
def test_constant_forecast_is_tested_against_the_drift_with_the_lowest_loss(objective):
    table = make_close_table(simulate_returns(drift=0.01), 1e-4)
    actual, baseline = table["actual"], table["baseline"]
    optimum = minimize_scalar(lambda rate: objective.compute_losses(actual, baseline * (1 + rate)).mean())
    assert fit_drift_references([table], objective)[0].losses.mean() == pytest.approx(optimum.fun, rel=1e-3)
    assert run_drift_test(table, objective).p_value > 0.5


@pytest.mark.parametrize("sign", [1, -1])
def test_fixed_growth_is_never_better_on_trending_random_walks(sign):
    tables = (make_close_table(simulate_returns(seed, sign * 0.002), sign * 1e-4) for seed in range(200))
    better_count, baseline_only_count = count_better(score_forecasts(table, PRICE) for table in tables)
    assert better_count == 0
    assert baseline_only_count > 150


def test_reversion_to_the_trend_is_rarely_better_on_random_walks():
    all_returns = [simulate_returns(seed, 0.002) for seed in range(200)]
    tables = (make_close_table(returns, 7e-4 - 0.006 * (returns - 0.002).cumsum()[:-1]) for returns in all_returns)
    better_count, baseline_only_count = count_better(score_forecasts(table, PRICE) for table in tables)
    assert better_count <= 10
    assert baseline_only_count > 50


def test_planted_autocorrelation_is_better_on_most_trending_series():
    all_returns = [simulate_returns(seed, 0.001, 0.3) for seed in range(200)]
    tables = (make_close_table(returns, 0.3 * returns[:-1]) for returns in all_returns)
    better_count, baseline_only_count = count_better(score_forecasts(table, PRICE) for table in tables)
    assert better_count > max(100, 0.9 * baseline_only_count)


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize("target", ["close", "return", "log_return", "cumulative_return"])
def test_refitted_drift_is_no_better_and_the_verdict_says_why(target, horizon):
    table = prices_from(simulate_returns(drift=0.004, size=700))
    scores = score_model(make_model("drift"), table, target, horizon=horizon, test=252, refit_every=21)
    assert (get_verdict(scores.baseline_test), scores.verdict) == ("better", "no_better")
    assert "constant drift" in format_verdict(scores.verdict, flatten_split_scores({"test": scores})[0])


def test_drift_against_the_trend_is_worse():
    assert score_forecasts(make_close_table(simulate_returns(), -1e-4), PRICE).verdict == "worse"


def test_note_is_only_for_an_almost_constant_forecast_other_than_the_baseline():
    returns = simulate_returns()
    assert "by +0.001 at step 1" in describe_constant_forecast(make_table(returns, 0.001, 0), PRICE)
    assert "0.0% of" in describe_constant_forecast(make_close_table(returns, 0.05), PRICE)
    assert describe_constant_forecast(make_close_table(returns, 0.05 * returns[:-1]), PRICE) is None
    assert describe_constant_forecast(make_close_table(returns, 0), PRICE) is None
    assert describe_constant_forecast(make_table([1], [2], [3]), PRICE) is None


def test_constant_volatility_forecast_has_no_drift_test():
    table = make_table(simulate_returns(drift=0), 0.01, 0.02)
    scores = score_forecasts(table, VOLATILITY)
    assert (scores.verdict, scores.drift_test, describe_constant_forecast(table, VOLATILITY)) == ("better", None, None)


def test_unchanged_prices_are_not_better():
    table = make_table(np.full(30, 5.0), 5.1, 5.0)
    assert (score_forecasts(table, PRICE).verdict, describe_constant_forecast(table, PRICE)) == ("untested", None)
