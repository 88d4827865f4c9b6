import numpy as np
import pytest
from model_factory import make_model
from numpy.lib.stride_tricks import sliding_window_view
from simulated_signals import score_last_200_bars
from sklearn.svm import SVR

from foretick.data.targets import Target
from foretick.testing import prices_from, simulated_prices

KERNELS = ["rbf", "linear", "poly", "sigmoid"]


@pytest.mark.parametrize(("kernel", "size"), [*((kernel, 400) for kernel in KERNELS), ("rbf", 4200)])
def test_forecasts_match_scikit_learn_on_standardised_returns(kernel, size):
    bars = Target().make_bars(simulated_prices(size, autocorrelation=0.4))
    model = make_model(
        "svr", f"model.kernel={kernel}", "model.coef0=0.2", "model.window=null", "model.working_set=false"
    )
    model.fit(bars)
    returns = np.diff(np.log(bars.y))
    scaled = (returns - returns.mean()) / returns.std()
    rows = sliding_window_view(scaled, 5)
    oracle = SVR(kernel=kernel, C=0.1, epsilon=0.5, coef0=0.2).fit(rows[:-1], scaled[5:])
    forecasts = model.forecast(bars, np.arange(size - 50, size), 1)[:, 0]
    predicted = (np.log(forecasts / bars.y[-50:]) - returns.mean()) / returns.std()
    np.testing.assert_allclose(predicted, oracle.predict(rows[-50:]), atol=2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf", "C": 1},
        {"kernel": "linear", "epsilon": 0},
        {"kernel": "poly", "C": 0.05},
        {"kernel": "sigmoid", "C": 0.01, "gamma": 0.01},
        {"inputs": "levels", "C": 1},
        {"epsilon": 9},
    ],
    ids=str,
)
def test_fit_and_refits_on_a_working_set_match_scikit_learn_on_all_rows(settings):
    bars = Target().make_bars(simulated_prices(900, autocorrelation=0.4))
    model = make_model("svr", "model.window=800", *(f"model.{key}={value}" for key, value in settings.items()))
    for length in (780, 795, 900):  # the window grows, and then slides
        model.fit(bars[:length])
        windows, targets = model.make_training_set(bars[:length])
        epsilon = model.epsilon * model.compute_change_scale(windows, targets)
        oracle = SVR(kernel=model.kernel, C=model.C, epsilon=epsilon, gamma=model.gamma).fit(windows[:, :, 0], targets)
        expected = oracle.predict(windows[:, :, 0])
        np.testing.assert_allclose(model.make_predict_function()(windows), expected, atol=4e-3)
        np.testing.assert_allclose(model.fitted_state["residuals"], targets - expected, atol=4e-3)


def test_refit_passes_few_rows_to_the_solver(monkeypatch):
    bars, model, row_counts = Target().make_bars(simulated_prices(1500)), make_model("svr", "model.window=1400"), []
    model.fit(bars[:1490])
    fit = SVR.fit
    monkeypatch.setattr(
        SVR, "fit", lambda self, rows, targets: row_counts.append(len(rows)) or fit(self, rows, targets)
    )
    model.fit(bars)
    assert 0 < max(row_counts) < 400


@pytest.mark.parametrize("inputs", ["changes", "levels"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_extreme_settings_stay_bounded_for_500_steps(kernel, inputs):
    bars, origins = Target().make_bars(simulated_prices(200)), np.arange(190, 200)
    settings = {"kernel": kernel, "C": 10, "gamma": 1, "epsilon": 0.05, "lags": 20, "inputs": inputs}
    model = make_model("svr", *(f"model.{key}={value}" for key, value in settings.items()))
    model.fit(bars)
    assert np.abs(np.log(model.forecast(bars, origins, 500) / bars.y[origins, None])).max() < 1


def test_tally_counts_clipped_predictions_and_unconverged_fits():
    bars = Target().make_bars(simulated_prices(300))
    model = make_model("svr", "model.kernel=poly", "model.C=1000", "model.gamma=1", "model.lags=3")
    model.fit(bars)
    bars = Target().make_bars(prices_from(np.tile([0.05, -0.05], 150)))
    counts = model.tally(bars, np.arange(290, 300), 50)
    assert counts["origins_from_unconverged_fits"] == 10
    assert 0 < counts["limited_steps"] <= 500


def test_epsilon_is_scaled_by_one_bar_change_on_levels():
    model = make_model("svr", "model.inputs=levels", "model.kernel=linear", "model.C=10")
    assert score_last_200_bars(model, simulated_prices(600))["relative_rmse"] < 1.1
