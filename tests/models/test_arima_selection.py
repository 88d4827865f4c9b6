import itertools
from typing import get_args

import numpy as np
import pytest
from model_factory import make_model
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.stattools import adfuller

from foretick.data.targets import Target
from foretick.models.arima import suggest_orders
from foretick.models.arima.order_selection import SelectionMethod
from foretick.models.identification import count_required_differences, run_unit_root_test
from foretick.testing import prices_from, simulated_prices

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:statsmodels", "error::RuntimeWarning:foretick")


def simulate_arma(ar=(), ma=(), size=2000, seed=0):
    return lfilter([1, *ma], [1, *-np.array(ar)], np.random.default_rng(seed).normal(0, 0.01, size))


def fit_order(bars, *settings):
    model = make_model("arima", *(f"model.{setting}" for setting in settings))
    model.fit(bars)
    return model.describe(bars).choices["order"]


@pytest.mark.parametrize(("ar", "ma"), [([], []), ([0.5, 0.35], []), ([], [0.9, 0.8]), ([0.8], [0.7])])
def test_acf_and_bic_recover_true_order(ar, ma):
    orders = suggest_orders(simulate_arma(ar, ma, seed=1).cumsum(), d=1)
    assert orders["acf"] == orders["bic"] == orders["bic_stepwise"] == (len(ar), 1, len(ma))


def test_stepwise_search_reaches_order_far_from_its_starts():
    assert suggest_orders(simulate_arma([0, 0, 0.3, 0.4]), d=0)["bic_stepwise"] == (4, 0, 0)


def test_grid_search_and_cross_validation_match_statsmodels():
    y = 100 * simulate_arma([0.5, 0.12], [0.3], size=200)
    aic, bic, squared_error = {}, {}, {}
    for order in itertools.product(range(3), [0], range(3)):
        fit = ARIMA(y, order=order).fit(cov_type="none")
        aic[order], bic[order], squared_error[order] = fit.aic, fit.bic, 0
        for start in range(100, 200, 20):
            fold = ARIMA(y[:start], order=order).fit(cov_type="none").extend(y[start : start + 20])
            squared_error[order] += np.sum(fold.resid**2)
    orders = suggest_orders(y, d=0, max_order=2)
    assert [orders["aic"], orders["bic"], orders["cv"]] == [
        min(loss, key=loss.get) for loss in (aic, bic, squared_error)
    ]


@pytest.mark.parametrize("test", ["kpss", "adf"])
def test_unit_root_tests_count_required_differences(test):
    noise = simulate_arma([0.3], size=600, seed=1)
    assert [count_required_differences(y, test) for y in (noise, noise.cumsum(), noise.cumsum().cumsum())] == [0, 1, 2]


@pytest.mark.parametrize("size", [10, 25, 108, 600])
def test_adf_equals_statsmodels_with_its_lag_selection(size):
    for seed, coefficients in enumerate(([0.3], [0.6, -0.5], [0.2, 0, 0, 0.5])):
        series = simulate_arma(coefficients, size=size, seed=seed).cumsum()
        expected = adfuller(series, result_object=True)
        assert run_unit_root_test(series, "adf") == pytest.approx((expected.statistic, expected.pvalue, expected.lags))


def test_fit_selects_p_d_and_q():
    table = prices_from(simulate_arma([0.6, -0.5]))
    assert fit_order(Target("close").make_bars(table), "p=auto", "d=auto", "q=auto", "unit_root_test=adf").startswith(
        "(2,1,"
    )
    assert fit_order(Target("log_return").make_bars(table), "p=auto", "d=auto", "q=auto") == "(2,0,0)"


@pytest.mark.parametrize("method", get_args(SelectionMethod))
def test_selection_respects_fixed_order_and_max_order(method):
    bars = Target("log_return").make_bars(prices_from(simulate_arma([0.6, -0.5, 0.4], size=500)))
    assert fit_order(bars, "p=auto", "q=0", f"selection={method}") in ("(3,0,0)", "(4,0,0)")
    assert fit_order(bars, "p=5", "q=auto", "max_order=1", f"selection={method}") in ("(5,0,0)", "(5,0,1)")


@pytest.mark.parametrize("size", [20, 66])
def test_every_method_handles_short_series_and_is_scale_invariant(size):
    y = simulated_prices(size, autocorrelation=0.5)["close"].to_numpy()
    for d in range(3):
        orders = suggest_orders(y, d)
        assert set(orders) == set(get_args(SelectionMethod))
        assert orders == suggest_orders(y / 1e6, d)
