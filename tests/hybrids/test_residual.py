import numpy as np
import pytest
from model_factory import make_model
from simulated_signals import score_last_200_bars, simulate_nonlinear_prices

from foretick.data.targets import Target
from foretick.errors import ConfigError
from foretick.hybrids.residual import Residual
from foretick.models.drift import Drift
from foretick.testing import prices_from, simulated_prices


class InputSpy(Drift):
    def fit(self, past):
        self.last_input = past
        super().fit(past)


@pytest.mark.parametrize(("name", "target"), [("arima_svr", "close"), ("arima_svr", "return"), ("arima_lstm", "close")])
def test_defaults_beat_arima_on_nonlinear_series(name, target):
    table = simulate_nonlinear_prices()
    assert (
        score_last_200_bars(make_model(name), table, target)["rmse"]
        < 0.93 * score_last_200_bars(make_model("arima"), table, target)["rmse"]
    )


@pytest.mark.parametrize("d", [1, 2])
def test_residual_model_gets_relative_errors_without_first_d(d):
    bars = Target().make_bars(prices_from(np.random.default_rng(0).normal(0.02, 0.01, 300)))
    model = Residual(make_model("arima", "model.p=0", f"model.d={d}", "model.q=0"), InputSpy())
    model.fit(bars)
    np.testing.assert_allclose(model.residual.last_input.y, np.diff(bars.y, d) / bars.y[d - 1 : -1], atol=1e-12)
    np.testing.assert_array_equal(model.residual.last_input.dates, bars.dates[d:])


def test_corrections_accumulate_for_prices_but_not_for_returns():
    table, origin = simulated_prices(100), np.array([90])
    model = Residual(make_model("naive"), Drift())
    prices, returns = Target().make_bars(table), Target("return").make_bars(table)
    model.fit(prices)
    expected = prices.y[90] * (1 + returns.y.mean() * np.arange(1, 4))
    np.testing.assert_allclose(model.forecast(prices, origin, 3)[0], expected)
    model.fit(returns)
    np.testing.assert_allclose(model.forecast(returns, origin, 3), returns.y[1:].mean())


def test_findings_are_prefixed_with_slot_name():
    bars = Target().make_bars(simulated_prices())
    model = make_model("arima_svr", "model@hybrid.base=svr", "model@hybrid.residual=random_forest")
    model.fit(bars)
    findings = model.describe(bars)
    assert "base.support_vectors" in findings.figures
    assert "residual.importances" in findings.tables


@pytest.mark.parametrize(("slot", "name"), [("base", "ewma"), ("residual", "garch")])
def test_incompatible_component_raises_config_error(slot, name):
    with pytest.raises(ConfigError, match=f"model@hybrid.{slot}=NAME"):
        make_model("arima_svr", f"model@hybrid.{slot}={name}").check_kind("level")
