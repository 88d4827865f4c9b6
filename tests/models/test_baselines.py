import numpy as np
import pandas as pd
import pytest
from model_factory import make_model

from foretick.data.targets import Target
from foretick.errors import ConfigError

CLOSES = [100.0, 110.0, 99.0, 118.8]


def fit_and_forecast(name, target, origins, *overrides, closes=CLOSES):
    table = pd.DataFrame({"date": pd.bdate_range("2024-01-01", periods=len(closes)), "close": closes})
    bars, model = Target(target).make_bars(table), make_model(name, *overrides)
    model.fit(bars[: origins[0] + 1])
    return model.forecast(bars, np.array(origins), 2)


@pytest.mark.parametrize(
    ("target", "expected"),
    [("close", [110, 99]), ("cumulative_return", [0.1, -0.01]), ("return", [0, 0]), ("log_return", [0, 0])],
)
def test_naive_repeats_last_level_and_forecasts_zero_return(target, expected):
    np.testing.assert_allclose(fit_and_forecast("naive", target, [1, 2]), np.transpose([expected, expected]))


def test_drift_applies_training_slope_to_later_origins():
    np.testing.assert_allclose(fit_and_forecast("drift", "close", [2, 3]), [[98.5, 98], [118.3, 117.8]])


def test_drift_forecasts_mean_return():
    np.testing.assert_allclose(fit_and_forecast("drift", "return", [2]), [[0.2 / 3, 0.2 / 3]])


def test_ewma_is_root_of_weighted_mean_of_squared_log_returns():
    first, second, third = np.log([1.1, 0.9, 1.2]) ** 2
    expected = np.sqrt([first, (first / 2 + second) / 1.5, (first / 4 + second / 2 + third) / 1.75])
    np.testing.assert_allclose(
        fit_and_forecast("ewma", "volatility", [0, 1, 2], "model.decay=0.5"), np.transpose([expected, expected])
    )


def test_ewma_is_positive_for_constant_prices():
    assert (fit_and_forecast("ewma", "volatility", [2], closes=[5.0] * 4) > 0).all()


@pytest.mark.parametrize("decay", [0, 1])
def test_ewma_rejects_decay_out_of_range(decay):
    with pytest.raises(ConfigError, match="between 0 and 1"):
        make_model("ewma", f"model.decay={decay}")


@pytest.mark.parametrize(("name", "kind"), [("naive", "volatility"), ("drift", "volatility"), ("ewma", "level")])
def test_baseline_rejects_unsupported_series_kind(name, kind):
    with pytest.raises(ConfigError, match=r"It takes target="):
        make_model(name).check_kind(kind)
