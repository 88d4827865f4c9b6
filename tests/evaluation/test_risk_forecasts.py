import numpy as np
import pandas as pd
import pytest
from model_factory import make_model

from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.intervals import ConformalScores
from foretick.evaluation.risk.assessment import backtest_risk, get_risk_verdict
from foretick.evaluation.risk.forecasts import RISK_MEASURES, forecast_risk
from foretick.evaluation.splits import Spans
from foretick.testing import prices_from, simulated_prices

MEASURES = list(RISK_MEASURES)


def make_risk_report(model, table, target, horizon=1, training=100):
    bars = Target(target).make_bars(table)
    spans = Spans(training - (len(table) - len(bars)), 100, len(table) - training - 100, horizon, 10_000)
    return backtest_risk(run_backtest(make_model(model), bars, spans), bars, target, (0.975, 0.99))


@pytest.mark.parametrize("horizon", [1, 10])
@pytest.mark.parametrize("bias", [0.9, 1.2])
def test_risk_converges_to_closed_form_for_normal_returns_despite_biased_volatility(horizon, bias):
    bars = Target("volatility").make_bars(prices_from(np.random.default_rng(0).normal(0, 0.01, 5001)))
    forecast = np.full((5000, horizon), 0.01 * bias)
    scores = ConformalScores.from_forecasts(bars, np.arange(5000), forecast)
    risk = forecast_risk(scores, bars, np.array([4999]), forecast[:1], "volatility", [0.975])
    expected = 0.01 * np.sqrt(horizon) * np.array([1.96, 2.3378])
    assert risk[MEASURES].to_numpy()[0] == pytest.approx(expected, rel=0.05 if horizon == 1 else 0.15)


def test_first_origin_has_risk_of_unit_variance_student_distribution_over_summed_variances():
    bars, forecast = Target("volatility").make_bars(simulated_prices()), np.array([[0.03, 0.04]])
    scores = ConformalScores.from_forecasts(bars, np.array([50]), forecast)
    risk = forecast_risk(scores, bars, np.array([50]), forecast, "volatility", [0.975])
    assert risk[MEASURES].to_numpy()[0] == pytest.approx(0.05 * np.array([2.7764, 3.9936]) / np.sqrt(2), rel=1e-4)


@pytest.mark.parametrize("target", ["close", "cumulative_return", "return", "log_return"])
def test_naive_forecast_of_any_target_has_risk_of_ewma_volatility(target):
    table = simulated_prices(500)
    report, expected = make_risk_report("naive", table, target, 5), make_risk_report("ewma", table, "volatility", 5)
    pd.testing.assert_frame_equal(report.table, expected.table, rtol=1e-2 if target == "return" else 1e-9)
    log_close = np.log(table.set_index("date")["close"])
    actual = log_close[report.table["date"]].to_numpy() - log_close[report.table["origin"]].to_numpy()
    np.testing.assert_allclose(report.table["actual"], actual, atol=1e-12)


def test_forecast_gain_lowers_risk_by_its_log_return():
    bars, origins = Target("close").make_bars(simulated_prices()), np.array([50])
    unchanged = np.full((1, 2), bars.y[50])
    scores = ConformalScores.from_forecasts(bars, origins, unchanged)
    risks = [forecast_risk(scores, bars, origins, unchanged * [1, gain], "close", [0.99]) for gain in (1, 1.01)]
    np.testing.assert_allclose(risks[0][MEASURES] - risks[1][MEASURES], np.log(1.01))


@pytest.mark.parametrize(("model", "target"), [("drift", "close"), ("har", "volatility")])
def test_later_bars_change_no_earlier_risk(model, target):
    returns = np.random.default_rng(0).normal(0, 0.01, 500)
    original = make_risk_report(model, (table := prices_from(returns))[["date", "close"]], target, 10).table
    returns[400:] -= 0.2
    changed = make_risk_report(model, prices_from(returns)[["date", "close"]], target, 10).table
    is_earlier = original["origin"] < table["date"][400]
    pd.testing.assert_frame_equal(changed[is_earlier][MEASURES], original[is_earlier][MEASURES], check_exact=True)
    assert (changed[~is_earlier]["value_at_risk"] != original[~is_earlier]["value_at_risk"]).all()


def test_loss_after_trading_halt_does_not_dominate_later_shortfall():
    returns = np.random.default_rng(0).normal(0, 0.01, 2000)
    unhalted = make_risk_report("naive", prices_from(returns), "close").table
    returns[300:700], returns[700] = 0, -0.1
    halted = make_risk_report("naive", prices_from(returns), "close").table
    assert ((halted["value_at_risk"] > 0) & (halted["expected_shortfall"] >= halted["value_at_risk"])).all()
    assert halted["expected_shortfall"].iloc[-2] < 1.5 * unhalted["expected_shortfall"].iloc[-2]


def test_span_with_few_independent_returns_is_untested():
    report = make_risk_report("naive", simulated_prices(400), "close", horizon=20)
    assert get_risk_verdict(report.metrics) == "untested"
    assert report.omitted["test_risk_99_kupiec_p"] == "a backtest at horizon 20 needs 400 origins; got 181"
