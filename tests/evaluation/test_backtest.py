from dataclasses import dataclass

import numpy as np
import pytest
from model_factory import make_model
from user_models import Centred, Shrunk

from foretick.data.targets import Target
from foretick.errors import FitError, LookAheadError
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.splits import plan_spans
from foretick.testing import check_forecaster, simulated_prices

TABLE = simulated_prices(200)
BARS = Target().make_bars(TABLE)


@dataclass
class TrainingLengthModel(Shrunk):
    """Forecasts its training length. A fit on `failure_trigger` bars raises after it has changed the state."""

    def fit(self, past):
        self.training_length = len(past)
        if len(past) == self.failure_trigger:
            raise np.linalg.LinAlgError("singular")

    def forecast(self, bars, origins, horizon):
        return np.full((len(origins), horizon), float(self.training_length))


def backtest_model(model, **settings):
    """The result, and its distinct forecasts."""
    result = run_backtest(model, BARS, plan_spans(BARS, test=20, validation=20, refit_every=10, **settings))
    return result, result.table["forecast"].drop_duplicates().tolist()


def test_fit_receives_bars_up_to_first_origin_of_block():
    assert backtest_model(TrainingLengthModel(0))[1] == [160, 170, 180, 190]
    assert backtest_model(TrainingLengthModel(0), window=50)[1] == [50]


def test_failed_refit_retains_previous_fit_and_is_recorded():
    result, training_lengths = backtest_model(TrainingLengthModel(0, failure_trigger=170))
    assert training_lengths == [160, 180, 190]
    assert len(result.table) == 40
    assert len(result.failures) == 1
    assert "LinAlgError: singular" in result.failures[0]


def test_failed_first_fit_raises_fit_error():
    with pytest.raises(FitError, match="160 bars"):
        backtest_model(TrainingLengthModel(0, failure_trigger=160))


def test_non_finite_forecast_raises_fit_error():
    with pytest.raises(FitError, match="forecast nan from 2010-08-13"):
        backtest_model(Shrunk(float("nan")))


@pytest.mark.parametrize("name", ["close", "return", "log_return", "cumulative_return"])
def test_forecast_table_aligns_dates_actuals_and_baselines(name):
    close = TABLE.set_index("date")["close"]
    series = {
        "close": close,
        "return": close.pct_change(),
        "log_return": np.log(close).diff(),
        "cumulative_return": close / close.iloc[0] - 1,
    }[name]
    bars = Target(name).set_base_bar(TABLE).make_bars(TABLE)
    table = run_backtest(make_model("drift"), bars, plan_spans(bars, horizon=3)).table
    assert list(table) == ["origin", "date", "step", "split", "actual", "forecast", "baseline", "lower", "upper"]
    assert (close.index.get_indexer(table["date"]) - close.index.get_indexer(table["origin"]) == table["step"]).all()
    np.testing.assert_allclose(table["actual"], series[table["date"]], atol=1e-12)
    np.testing.assert_allclose(table["baseline"], series[table["origin"]] if bars.kind == "level" else 0, atol=1e-12)


def test_cumulative_return_base_is_invariant_to_truncation_and_splits():
    target = Target("cumulative_return").set_base_bar(TABLE)
    expected = target.make_bars(TABLE).y
    np.testing.assert_allclose(target.make_bars(TABLE.iloc[50:]).y, expected[50:])
    np.testing.assert_allclose(target.make_bars(TABLE.assign(close=TABLE["close"] / 4)).y, expected)


def test_fixed_origin_uses_one_origin_per_span_and_widening_intervals():
    bars = Target().make_bars(simulated_prices(2000))
    table = run_backtest(make_model("naive"), bars, plan_spans(bars, test=100, validation=50, mode="fixed")).table
    assert table.groupby("split")["origin"].nunique().tolist() == [1, 1]
    width = (table["upper"] - table["lower"])[table["split"] == "test"].to_numpy()
    assert len(width) == 100
    assert 6 < width[-1] / width[0] < 14  # a random walk's standard deviation grows as the square root of the step


def test_audit_detects_centered_moving_average_and_reports_origin():
    with pytest.raises(LookAheadError, match="Centred's forecast from 2010-09-10"):
        backtest_model(Centred(0))


def test_check_forecaster_accepts_valid_model_and_rejects_look_ahead():
    check_forecaster({"_target_": "user_models.Shrunk", "share": 0.1})
    with pytest.raises(LookAheadError):
        check_forecaster({"_target_": "user_models.Centred", "share": 0.1})
