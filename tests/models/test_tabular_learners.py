"""Ridge, LightGBM and `model=sklearn`, against the libraries' own estimators on a lag matrix that is built here."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from model_factory import make_model
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import ElasticNet, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from foretick.data.targets import Target
from foretick.evaluation.backtest import fit_model_copy
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import build_model
from foretick.testing import check_forecaster, model_spec, simulated_prices

BARS = Target().make_bars(simulated_prices(1200, autocorrelation=0.4))
RETURNS = np.diff(np.log(BARS.y))
SCALED_RETURNS = (RETURNS - RETURNS.mean()) / RETURNS.std()
ROWS = sliding_window_view(SCALED_RETURNS, 5)
ORIGINS = np.arange(len(BARS) - 50, len(BARS))


def assert_matches_oracle(model, oracle):
    forecasts = fit_model_copy(model, BARS).forecast(BARS, ORIGINS, 1)[:, 0]
    predicted = (np.log(forecasts / BARS.y[-50:]) - RETURNS.mean()) / RETURNS.std()
    expected = oracle.fit(ROWS[:-1], SCALED_RETURNS[5:]).predict(ROWS[-50:])
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(predicted, expected, atol=1e-9)


@pytest.mark.parametrize(("alpha", "oracle"), [(30, Ridge(30)), ("auto", RidgeCV(np.logspace(0, 6, 13)))])
def test_ridge_matches_scikit_learn(alpha, oracle):
    assert_matches_oracle(model := make_model("ridge", f"model.alpha={alpha}"), oracle)
    table = fit_model_copy(model, BARS).describe(BARS).tables["importances"].sort_values("input", ascending=False)
    np.testing.assert_allclose(table["coefficient"], oracle.coef_)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "settings", [{}, {"subsample": 0.5, "colsample_bytree": 0.6, "reg_lambda": 3.0, "min_split_gain": 2.0}]
)
def test_lightgbm_matches_lgbm_regressor(settings):
    defaults = {"num_leaves": 4, "min_child_samples": 50, "min_split_gain": 5.0, "max_bin": 31}
    oracle = LGBMRegressor(
        **defaults | settings, subsample_freq=1, subsample_for_bin=1000, random_state=7, n_jobs=1, verbose=-1
    )
    assert_matches_oracle(make_model("lightgbm", {"model": settings}, seed=7), oracle)


def test_lightgbm_without_splits_forecasts_training_mean_and_reports_it():
    model = fit_model_copy(make_model("lightgbm", "model.min_child_samples=1000"), BARS)
    changes = np.log(model.forecast(BARS, ORIGINS, 1)[:, 0] / BARS.y[-50:])
    np.testing.assert_allclose(changes, RETURNS[5:].mean(), rtol=1e-4)
    assert model.tally(BARS, ORIGINS, 1) == {"origins_without_splits": 50}


@pytest.mark.parametrize(
    "estimator",
    [
        ElasticNet(alpha=0.1),
        make_pipeline(PolynomialFeatures(2), Ridge(50)),
        RandomForestRegressor(5, max_depth=3, random_state=4, n_jobs=2),
    ],
)
def test_estimator_instance_forecasts_as_it_does_in_scikit_learn(estimator):
    assert_matches_oracle(make_model("sklearn", {"model": estimator}), estimator)


def test_column_transformer_selects_inputs_by_name_also_after_loading():
    def make_selector(columns):
        return make_pipeline(ColumnTransformer([("kept", "passthrough", columns)]), Ridge())

    spec = model_spec("sklearn", {"model": make_selector(["lag_1"])})
    assert_matches_oracle(build_model(spec), make_selector([4]))
    model, loaded = fit_model_copy(build_model(spec), BARS), build_model(spec)
    loaded.restore(deserialize_state(serialize_state(model.state())))
    importances = loaded.describe(BARS).tables["importances"]
    assert importances.iloc[0].tolist() == ["lag_1", 1.0]


@pytest.mark.parametrize(
    ("params", "event"),
    [({}, "origins_from_zero_coefficients"), ({"alpha": 0.001, "max_iter": 1}, "origins_from_unconverged_fits")],
)
def test_degenerate_estimator_fit_is_counted(params, event):
    model = fit_model_copy(make_model("sklearn", {"model": ElasticNet(**params)}), BARS)
    assert model.tally(BARS, ORIGINS, 1) == {event: 50}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("hybrid", "slots"),
    [
        ("arima_svr", ["base", "residual"]),
        ("arima_gm", ["first", "second"]),
        ("fusion", ["mean", "volatility", "ranker", "learner"]),
    ],
)
def test_estimator_in_every_hybrid_slot_passes_conformance_suite(hybrid, slots):
    spec = model_spec(hybrid, {f"model@hybrid.{slot}": Ridge(alpha=20) for slot in slots})
    assert [spec[slot]["params"] for slot in slots] == [{"alpha": 20}] * len(slots)
    check_forecaster(spec)
