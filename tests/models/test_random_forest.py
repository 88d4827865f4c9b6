import copy
from dataclasses import replace

import numpy as np
import pytest
from model_factory import make_model
from numpy.lib.stride_tricks import sliding_window_view
from simulated_signals import simulate_nonlinear_prices, simulate_prices_with_leading_feature
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from foretick.data.targets import Target
from foretick.models.random_forest import make_tree_builder
from foretick.models.serialization import serialize_state
from foretick.testing import model_spec, simulated_prices


def test_forecasts_and_importances_match_scikit_learn_up_to_sampling_noise():
    bars = Target("log_return").make_bars(simulate_nonlinear_prices(600))
    model = make_model("random_forest", "model.n_estimators=400", "model.min_samples_leaf=5")
    model.fit(bars)
    rows = sliding_window_view(bars.y[1:], 5)
    oracle = RandomForestRegressor(
        400, max_depth=6, min_samples_leaf=5, max_features=0.5, max_samples=0.3, random_state=0
    ).fit(rows[:-1], bars.y[6:])
    difference = model.forecast(bars, np.arange(5, len(bars)), 1)[:, 0] - oracle.predict(rows)
    assert np.sqrt(np.mean(difference**2)) < 0.05 * bars.y.std()
    importances = model.describe(bars).tables["importances"].set_index("input")["importance"]
    np.testing.assert_allclose(
        importances[[f"lag_{lag}" for lag in range(5, 0, -1)]], oracle.feature_importances_, atol=0.03
    )


def test_informative_feature_has_highest_importance():
    bars = Target("close", ("hint",)).make_bars(simulate_prices_with_leading_feature())
    model = make_model("random_forest", "model.indicators=true")
    model.fit(bars)
    table = model.describe(bars).tables["importances"]
    assert table["input"][0] == "hint"
    assert table["importance"].sum() == pytest.approx(1)


def test_largest_forest_in_search_space_serializes_to_under_5_mb():
    model = make_model("random_forest", "model.min_samples_leaf=1", "model.max_depth=null", "model.n_estimators=10")
    model.fit(Target().make_bars(simulated_prices(5000)))
    bytes_per_node = len(serialize_state(model.state())) / len(model.fitted_state["value"])
    space = model_spec("random_forest")["space"]
    assert bytes_per_node * space["n_estimators"]["high"] * 2 ** (space["max_depth"]["high"] + 1) < 5e6


def test_different_seeds_give_different_forests():
    bars = Target().make_bars(simulated_prices())
    first, second = make_model("random_forest", seed=1), make_model("random_forest", seed=2)
    first.fit(bars)
    second.fit(bars)
    assert first.forecast(bars, np.array([360]), 1) != second.forecast(bars, np.array([360]), 1)


def predict_each_tree(model, bars):
    """Shape (trees, origins). The origins are the last 100 bars."""
    single_tree = copy.deepcopy(model)
    forecasts = []
    for root in model.fitted_state["roots"]:
        single_tree.fitted_state["roots"] = np.array([root])
        forecasts.append(single_tree.forecast(bars, np.arange(len(bars) - 100, len(bars)), 1)[:, 0])
    return np.array(forecasts)


def test_refit_replaces_the_oldest_trees_and_the_others_forecast_as_before():
    bars = Target("close", ("hint",)).make_bars(simulate_prices_with_leading_feature())[:300]
    model = make_model("random_forest", "model.n_estimators=10", "model.min_samples_leaf=5")
    model.fit(bars[:195])
    before = predict_each_tree(model, bars)
    model.fit(bars[:200])  # 5 new bars are a quarter of max_staleness * 200, and 2.5 trees are rounded up
    after = predict_each_tree(model, bars)
    assert after.shape == before.shape
    np.testing.assert_allclose(after[:7], before[3:], rtol=1e-8)
    assert np.abs(after[7:, None] / before - 1).max(axis=2).min() > 1e-3
    np.testing.assert_allclose(model.describe(bars[:200]).tables["importances"]["importance"].sum(), 1)


@pytest.mark.parametrize(
    ("overrides", "first_length", "has_warm_start_keys"),
    [
        (["model.max_staleness=0"], 299, True),
        (["model.inputs=levels"], 299, True),
        ([], 270, True),
        ([], 300, True),
        ([], 301, True),
        ([], 299, False),
    ],
    ids=["disabled", "levels", "many_new_bars", "no_new_bars", "earlier_origin", "state_of_release_0_1"],
)
def test_refit_without_reusable_trees_equals_a_first_fit(overrides, first_length, has_warm_start_keys):
    bars = Target().make_bars(simulated_prices(310))
    refitted, expected = (make_model("random_forest", "model.n_estimators=10", *overrides) for _ in range(2))
    refitted.fit(bars[:first_length])
    if not has_warm_start_keys:
        for key in ("tree_importances", "built_count", "last_date"):
            del refitted.fitted_state[key]
    refitted.fit(bars[:300])
    expected.fit(bars[:300])
    np.testing.assert_equal(refitted.state(), expected.state())


@pytest.mark.parametrize(("factor", "shift"), [(2, 0), (0.8, 0), (1, 0.5)])
def test_refit_on_a_restated_feature_equals_a_first_fit(factor, shift):
    """A split restates a column of prices or volumes, so the thresholds of earlier trees no longer apply."""
    bars = Target("close", ("hint",)).make_bars(simulate_prices_with_leading_feature())[:300]
    hint = bars.features["hint"]
    restated = replace(bars, features={"hint": factor * hint + shift * np.nanstd(hint)})
    refitted, expected = (make_model("random_forest", "model.n_estimators=10") for _ in range(2))
    refitted.fit(bars[:299])
    refitted.fit(restated)
    expected.fit(restated)
    np.testing.assert_equal(refitted.state(), expected.state())


@pytest.mark.parametrize(("max_depth", "min_samples_leaf", "max_features"), [(4, 1, 3), (None, 7, 2)])
def test_private_scikit_learn_api_matches_public_api(max_depth, min_samples_leaf, max_features):
    """The contract test of `make_tree_builder`. If it fails, a scikit-learn release has changed that private API."""
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(200, 3)), rng.normal(size=200)
    sample_weights = rng.integers(3, size=(2, 200)).astype(float)
    settings = {"max_depth": max_depth, "min_samples_leaf": min_samples_leaf, "max_features": max_features}
    oracle = DecisionTreeRegressor(**settings, random_state=np.random.RandomState(0))
    build_tree = make_tree_builder(rows, targets, **settings, rng=np.random.RandomState(0))

    for tree, sample_weight in zip(list(map(build_tree, sample_weights)), sample_weights, strict=True):
        oracle.fit(rows, targets, sample_weight)
        np.testing.assert_array_equal(tree.compute_feature_importances(), oracle.feature_importances_)
        np.testing.assert_array_equal(tree.value[oracle.apply(rows), 0, 0], oracle.predict(rows))
        for name in ("children_left", "children_right", "feature", "threshold", "node_count", "max_depth"):
            np.testing.assert_array_equal(getattr(tree, name), getattr(oracle.tree_, name))
        np.testing.assert_array_equal(tree.feature < 0, tree.children_left < 0)  # a negative feature marks a leaf
