from dataclasses import replace

import numpy as np
import pytest
from model_factory import make_model
from simulated_signals import score_last_200_bars, simulate_nonlinear_prices, simulate_prices_with_leading_feature

from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.models.drift import Drift
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import build_model, remove_config_only_defaults
from foretick.testing import check_forecaster, model_spec, simulated_prices

FORECAST_FEATURES = {"forecast.mean", "forecast.volatility", "forecast.ranker"}


class InputSpy(Drift):
    warmup = 21

    def fit(self, past):
        self.last_input = past
        super().fit(past)

    def forecast(self, bars, origins, horizon):
        self.last_input = bars
        return super().forecast(bars, origins, horizon)


def fit_with_spy_learner(bars, *overrides):
    model = make_model("fusion", *overrides)
    model.learner = InputSpy()
    model.fit(bars)
    return model


def test_defaults_beat_baseline_on_nonlinear_series():
    assert score_last_200_bars(make_model("fusion"), simulate_nonlinear_prices())["relative_rmse"] < 0.9


def test_informative_feature_ranks_first_and_learner_gets_top_ten():
    bars = Target("close", ("hint",)).make_bars(simulate_prices_with_leading_feature())
    model = fit_with_spy_learner(bars)
    findings = model.describe(bars)
    selected, ranking = findings.choices["features"].split(", "), findings.tables["ranking"]
    assert selected[0] == "hint"
    assert list(ranking["feature"][ranking["chosen"]]) == selected
    assert (len(selected), len(ranking)) == (10, 15)
    assert set(model.learner.last_input.features) == set(selected) | FORECAST_FEATURES


def test_forecast_features_are_one_step_component_forecasts():
    bars = Target().make_bars(simulated_prices(autocorrelation=0.5))
    model = fit_with_spy_learner(bars, "model@hybrid.mean=drift", "model@hybrid.volatility=ewma")
    features, returns = model.learner.last_input.features, np.diff(np.log(bars.y))
    np.testing.assert_allclose(features["forecast.mean"], np.diff(bars.y).mean() / bars.y)
    variance = np.average(returns**2, weights=0.94 ** np.arange(len(returns))[::-1])
    assert features["forecast.volatility"][-1] == pytest.approx(np.log(variance) / 2)


def test_ranker_feature_is_out_of_sample():
    bars = Target("log_return").make_bars(simulated_prices(500))
    overfitting_settings = ("n_estimators=20", "max_depth=null", "min_samples_leaf=1", "max_samples=1.0")
    model = fit_with_spy_learner(bars, *(f"hybrid.ranker.{setting}" for setting in overfitting_settings))
    training_feature = model.learner.last_input.features["forecast.ranker"]
    assert abs(np.corrcoef(training_feature[150:-1], bars.y[151:])[0, 1]) < 0.15  # in sample it is above 0.9
    model.forecast(bars, np.array([len(bars) - 1]), 1)
    np.testing.assert_allclose(model.learner.last_input.features["forecast.ranker"][-21:], training_feature[-21:])


RIDGE_OVERRIDES = ("model@hybrid.mean=drift", "model@hybrid.volatility=ewma", "model@hybrid.ranker=ridge")
RETURNS = Target("log_return").make_bars(simulated_prices(510, autocorrelation=0.5))[:500]


@pytest.mark.parametrize("start", [0, 50])
def test_refit_keeps_ranking_and_extends_out_of_sample_forecasts(start):
    model = fit_with_spy_learner(RETURNS[:400], *RIDGE_OVERRIDES)
    importances, first_feature = model.importances, model.learner.last_input.features["forecast.ranker"]
    model.fit(bars := RETURNS[start:450])
    feature = model.learner.last_input.features["forecast.ranker"]
    assert model.importances == importances
    assert model.describe(bars).choices["ranking_date"] == RETURNS.format_date_at(399)
    np.testing.assert_array_equal(feature[:-50], first_feature[start:])
    model.forecast(bars, np.arange(len(bars) - 50, len(bars)), 1)
    np.testing.assert_allclose(feature[-50:], model.learner.last_input.features["forecast.ranker"][-50:])


@pytest.mark.parametrize(
    "bars",
    [RETURNS, RETURNS[:399], replace(RETURNS, features={"rate": np.sin(np.arange(500.0))})[:410]],
    ids=["a fifth is new", "ends before the ranking", "new feature"],
)
def test_refit_ranks_as_a_first_fit_does(bars):
    model = fit_with_spy_learner(RETURNS[:400], *RIDGE_OVERRIDES)
    model.fit(bars)
    assert model.importances == fit_with_spy_learner(bars, *RIDGE_OVERRIDES).importances


def test_refit_on_split_adjusted_prices_ranks_as_a_first_fit_does():
    overrides, bars = (*RIDGE_OVERRIDES, "hybrid.ranker.inputs=levels"), Target().make_bars(simulated_prices(410))
    adjusted = replace(bars, y=bars.y / 10, columns={name: values / 10 for name, values in bars.columns.items()})
    model, expected = fit_with_spy_learner(bars[:400], *overrides), fit_with_spy_learner(adjusted, *overrides)
    model.fit(adjusted)
    np.testing.assert_equal(model.learner.last_input.features, expected.learner.last_input.features)


def test_restored_model_refits_as_the_original_does():
    spec = model_spec("fusion", *RIDGE_OVERRIDES, "model@hybrid.learner=random_forest")
    model, restored = build_model(spec), build_model(spec)
    model.fit(RETURNS[:400])
    restored.restore(deserialize_state(serialize_state(model.state())))
    model.fit(RETURNS[:410])
    restored.fit(RETURNS[:410])
    assert restored.describe(RETURNS[:410]).choices["ranking_date"] == RETURNS.format_date_at(399)
    np.testing.assert_equal(restored.state(), model.state())


def test_spec_of_first_release_ranks_at_every_refit():
    spec = remove_config_only_defaults(model_spec("fusion", *RIDGE_OVERRIDES, "hybrid.learner.epochs=1"))
    model, restored = build_model(spec), build_model(spec)
    model.fit(RETURNS[:400])
    restored.restore(deserialize_state(serialize_state(model.state())))
    restored.fit(RETURNS[:401])
    assert restored.importances == fit_with_spy_learner(RETURNS[:401], *RIDGE_OVERRIDES).importances


def test_fusion_with_other_components_conforms():
    slots = {"mean": "drift", "volatility": "ewma", "ranker": "svr", "learner": "svr"}
    check_forecaster(
        model_spec("fusion", "hybrid.folds=1", *(f"model@hybrid.{slot}={name}" for slot, name in slots.items()))
    )


@pytest.mark.parametrize(
    ("slot", "name"), [("mean", "garch"), ("volatility", "arima"), ("ranker", "arima"), ("learner", "naive")]
)
def test_incompatible_component_raises_config_error(slot, name):
    with pytest.raises(ConfigError, match=f"^hybrid.{slot} .*model@hybrid.{slot}="):
        make_model("fusion", f"model@hybrid.{slot}={name}").check_kind("level")


def test_history_too_short_for_ranker_raises_fit_error():
    with pytest.raises(FitError, match=r"look-back of hybrid\.learner.*Lower lags"):
        make_model("fusion", "hybrid.learner.lags=90").fit(Target().make_bars(simulated_prices(100)))
