import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from foretick.evaluation.objectives import PRICE, VOLATILITY
from foretick.evaluation.scoring import score_forecasts


def make_table(actual, forecast, baseline, lower=np.nan, upper=np.nan, step=1):
    columns = {"actual": actual, "forecast": forecast, "baseline": baseline, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, dtype=float).assign(step=step)


def test_point_metrics_match_scikit_learn():
    actual, forecast, baseline = np.random.default_rng(0).normal(100, 5, (3, 50))
    metrics = score_forecasts(make_table(actual, forecast, baseline), PRICE).metrics
    assert metrics["mae"] == pytest.approx(sklearn_metrics.mean_absolute_error(actual, forecast))
    assert metrics["rmse"] == pytest.approx(sklearn_metrics.root_mean_squared_error(actual, forecast))
    assert metrics["mape"] == pytest.approx(100 * sklearn_metrics.mean_absolute_percentage_error(actual, forecast))
    assert metrics["r2"] == pytest.approx(sklearn_metrics.r2_score(actual, forecast))
    assert metrics["relative_rmse"] ** 2 == pytest.approx(
        metrics["mse"] / sklearn_metrics.mean_squared_error(actual, baseline)
    )


@pytest.mark.parametrize("zero", [0, 1e-7])
def test_mape_is_omitted_with_reason_for_zero_actual(zero):
    scores = score_forecasts(make_table([zero, 0.01, -0.01], [0.001] * 3, 0), PRICE)
    assert scores.omitted["mape"] == "an actual is zero"
    assert np.isfinite(list(scores.metrics.values())).all()


def test_direction_accuracy_excludes_ties():
    scores = score_forecasts(make_table([1, -1, 1, 0, 1], [1, 1, 1, 1, 0], 0), PRICE)
    assert scores.metrics["direction_accuracy"] == pytest.approx(2 / 3)


def test_interval_score_penalizes_width_and_misses():
    metrics = score_forecasts(make_table([0, 3, 9], 0, 0, [-1, -1, np.nan], [1, 1, np.nan]), PRICE, level=0.8).metrics
    assert (metrics["coverage"], metrics["interval_score"]) == pytest.approx((0.5, (2 + 2 + 10 * 2) / 2))


def test_origin_loss_is_mean_over_steps():
    assert PRICE.compute_origin_losses(make_table([1, 3, 2, 4], 0, 0, step=[1, 2, 1, 2])).tolist() == [5, 10]


def test_qlike_is_lowest_for_true_volatility():
    returns = np.random.default_rng(0).normal(0, 0.01, 2000)
    assert {
        score_forecasts(make_table(returns, 0.01, baseline), VOLATILITY).verdict for baseline in (0.007, 0.014)
    } == {"better"}


def test_value_at_risk_is_lower_bound_of_first_step():
    returns = np.zeros((252, 2))
    returns[[10, 11, 12, 50, 51, 52], 0] = returns[:, 1] = -0.05
    rows = make_table(returns.ravel(), 0.01, 0.02, -0.03, 0.03, np.tile([1, 2], 252))
    metrics = score_forecasts(rows, VOLATILITY, level=0.98).metrics
    assert (metrics["var_breach_rate"], metrics["kupiec_p"]) == pytest.approx((6 / 252, 0.0614), abs=1e-4)
    assert metrics["christoffersen_p"] < 1e-6


@pytest.mark.parametrize("objective", [PRICE, VOLATILITY])
def test_fixed_origin_has_no_p_values(objective):
    scores = score_forecasts(
        make_table([0.01, -0.04, 0.02], 0.01, 0.02, -0.03, 0.03, [1, 2, 3]), objective, fixed_origin=True
    )
    assert scores.verdict == "untested"
    assert not [name for name in scores.metrics if name.endswith("_p")]
