import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from model_factory import make_model, score_model
from statsmodels.stats.multitest import multipletests

from foretick.evaluation.significance import (
    HypothesisTest,
    apply_holm_correction,
    estimate_long_run_variance,
    get_verdict,
    run_clark_west_test,
    run_diebold_mariano_test,
    run_pesaran_timmermann_test,
)
from foretick.testing import simulated_prices

FIRST, SECOND = np.array([0.0, 1, 2, 3, 4, 5]), np.array([0.0, 2, 3, 3, 5, 6])


@pytest.mark.parametrize(
    ("horizon", "power", "statistic", "p_value"),
    [(1, 2, -0.14392, 0.8871), (1, 1, 0.28096, 0.7818), (10, 2, -0.08113, 0.9362)],
)
def test_diebold_mariano_matches_r_on_wwwusage(shared, horizon, power, statistic, p_value):
    losses = pd.read_csv(shared / "reference" / "dm_wwwusage_errors.csv").abs().to_numpy() ** power
    result = run_diebold_mariano_test(*losses.T, horizon)
    assert (result.statistic, result.p_value) == pytest.approx((statistic, p_value), abs=1e-4)


@pytest.mark.parametrize(("horizon", "statistic", "p_value"), [(1, -2.4905, 0.05513), (2, -1.8226, 0.128)])
def test_diebold_mariano_matches_published_small_example(horizon, statistic, p_value):
    result = run_diebold_mariano_test(FIRST**2, SECOND**2, horizon)
    assert (result.statistic, result.p_value) == pytest.approx((statistic, p_value), abs=1e-4)


def test_bartlett_variance_matches_newey_west():
    series = np.random.default_rng(0).normal(size=80).cumsum()
    fit = sm.OLS(series, np.ones(80)).fit(cov_type="HAC", cov_kwds={"maxlags": 6, "use_correction": False})
    assert estimate_long_run_variance(series, 6, bartlett=True) / 80 == pytest.approx(fit.bse[0] ** 2)


def test_identical_losses_give_p_value_one_and_note():
    result = run_diebold_mariano_test(FIRST, FIRST.copy(), 3)
    assert (result.p_value, get_verdict(result)) == (1, "no_better")
    assert "same losses" in result.note


def test_negative_variance_falls_back_to_bartlett_at_same_horizon():
    first, second = np.array([1.0, 1, -1, 2, 3]) ** 2, np.array([3.0, 6, -6, 0, 9]) ** 2
    assert estimate_long_run_variance(first - second, 2) < 0
    result = run_diebold_mariano_test(first, second, 3)
    assert "Bartlett" in result.note
    assert 0 < result.p_value < 1
    assert result.statistic != run_diebold_mariano_test(first, second, 1).statistic


@pytest.mark.parametrize(("second", "horizon", "reason"), [(FIRST + 1, 1, "constant"), (SECOND, 6, "too few")])
def test_untestable_losses_give_note_and_no_p_value(second, horizon, reason):
    result = run_diebold_mariano_test(FIRST, second, horizon, conservative=True)
    assert get_verdict(result) == "untested"
    assert reason in result.note


def test_conservative_form_equals_published_form_at_horizon_1():
    assert run_diebold_mariano_test(FIRST**2, SECOND**2, conservative=True) == run_diebold_mariano_test(
        FIRST**2, SECOND**2
    )


def test_only_conservative_form_has_nominal_size_at_horizon_20():
    """Forecasts with equal and opposite drifts have the same expected loss on a random walk."""
    rng, origins, steps = np.random.default_rng(0), np.arange(233)[:, None], np.arange(1, 21)
    p_values = []
    for _ in range(2000):
        walk = rng.normal(size=253).cumsum()
        changes = walk[origins + steps] - walk[origins]
        losses = [((changes - drift * steps) ** 2).mean(axis=1) for drift in (0.01, -0.01)]
        p_values.append([run_diebold_mariano_test(*losses, 20, conservative).p_value for conservative in (False, True)])
    published, conservative = np.mean(np.array(p_values) < 0.05, axis=0)
    assert published > 0.08
    assert 0.02 < conservative < 0.06


@pytest.mark.integration
@pytest.mark.parametrize("horizon", [1, 20])
@pytest.mark.parametrize("model", ["drift", "arima", "svr"])
def test_false_positive_rate_on_random_walk_is_within_nominal_size(model, horizon):
    spans = {"horizon": horizon, "test": 252, "validation": 20, "refit_every": 126}
    unfitted = make_model(model)
    verdicts = [score_model(unfitted, simulated_prices(600, seed), **spans).verdict for seed in range(200)]
    assert verdicts.count("better") <= 0.025 * 200


@pytest.mark.integration
def test_autocorrelation_is_detected_at_horizon_5():
    table = simulated_prices(1500, autocorrelation=0.6)
    assert score_model(make_model("arima"), table, horizon=5, test=750, refit_every=750).verdict == "better"


def test_clark_west_equals_t_test_of_adjusted_loss_difference():
    rng = np.random.default_rng(1)
    signal, noise, estimation_noise = rng.normal(size=(3, 300, 1))
    actual, forecast, baseline = 0.3 * signal + noise, 0.3 * signal + 0.4 * estimation_noise, np.zeros((300, 1))
    fit = sm.OLS(actual**2 - ((actual - forecast) ** 2 - forecast**2), np.ones(300)).fit()
    result = run_clark_west_test(actual, forecast, baseline)
    assert (result.statistic, result.p_value) == pytest.approx((fit.tvalues[0], fit.pvalues[0] / 2))
    assert result.p_value < 0.05 < run_clark_west_test(actual, -forecast, baseline).p_value
    assert run_clark_west_test(actual, baseline, baseline).p_value is None


def test_pesaran_timmermann_matches_published_formula():
    forecast_changes = np.repeat([1.0, 1, -1, -1, 0], [40, 15, 20, 25, 7])
    actual_changes = np.repeat([1.0, -1, 1, -1, 1], [40, 15, 20, 25, 7])
    n, accuracy, x, y = 100, 0.65, 0.55, 0.6
    null_accuracy = x * y + (1 - x) * (1 - y)
    null_variance = ((2 * y - 1) ** 2 * x * (1 - x) + (2 * x - 1) ** 2 * y * (1 - y)) / n
    null_variance += 4 * x * y * (1 - x) * (1 - y) / n**2
    result = run_pesaran_timmermann_test(forecast_changes, actual_changes)
    assert result.statistic == pytest.approx(
        (accuracy - null_accuracy) / np.sqrt(null_accuracy * (1 - null_accuracy) / n - null_variance)
    )
    assert result.p_value < 0.01


@pytest.mark.parametrize(("forecast_changes", "reason"), [(np.ones(4), "same direction"), (np.zeros(4), "no forecast")])
def test_pesaran_timmermann_is_undefined_for_constant_direction(forecast_changes, reason):
    assert (
        reason in run_pesaran_timmermann_test(forecast_changes, np.array([1.0, -1, 1, 1])).p_value_or_undefined.reason
    )


def test_holm_correction_matches_statsmodels_and_skips_missing_p_values():
    p_values = [0.04, 0.001, 0.03, 0.5, 0.03, 0.9]
    untested, *tested = apply_holm_correction(
        [HypothesisTest(None, None, "reason"), *(HypothesisTest(1.0, p) for p in p_values)]
    )
    assert [result.p_value for result in tested] == pytest.approx(multipletests(p_values, method="holm")[1])
    assert untested == HypothesisTest(None, None, "reason")
