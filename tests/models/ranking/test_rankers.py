"""The learned rankers, against scikit-learn, LightGBM and planted factors."""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd
import pytest
from panel_factory import make_irregular_panel, make_panel, replace_fields
from scipy.stats import zscore
from simulated_panel import FACTOR_COLUMN, REVERSAL_WINDOW, VOLATILITY
from sklearn import linear_model
from threadpoolctl import threadpool_limits

from foretick.errors import ConfigError, DataError, FitError
from foretick.models.ranking.blend import Blend
from foretick.models.ranking.cross_section import RANK_SCALE
from foretick.models.ranking.factor import Factor
from foretick.models.ranking.feature_ranker import select_members
from foretick.models.ranking.lightgbm import Lightgbm
from foretick.models.ranking.lstm import Lstm
from foretick.models.ranking.ridge import Ridge
from foretick.models.ranking.sklearn import Sklearn
from foretick.models.specs import construct_model
from foretick.testing import model_spec

PANEL = make_irregular_panel(40, 400, signal=0.25, column_signal=0.25)
PAST, ORIGINS = PANEL[:300], np.arange(299, 398)


def fit_and_score(model, panel=PANEL):
    model.fit(panel[:300], 1)
    return model.score(panel, ORIGINS)


def compute_rank_ics(scores, panel=PANEL):
    return pd.DataFrame(scores).corrwith(pd.DataFrame(panel.compute_labels(1)[ORIGINS]), axis=1, method="spearman")


def make_rows(model):
    """The training inputs and labels of a fitted `model`, and its inputs at `ORIGINS`."""
    cells, labels = model.rank_labels(PAST, 1)
    inputs = model.rank_features(PANEL, select_members(PANEL, ORIGINS))
    return model.rank_features(PAST, cells), labels * RANK_SCALE, inputs


def test_training_rows_pair_member_ranks_with_label_ranks():
    model = Ridge(feature_groups=[], window=50)
    model.fit(PAST, 3)
    cells, labels = model.rank_labels(PAST, 3)
    assert np.flatnonzero(cells.any(axis=1)).tolist() == list(range(246, 296))
    for actual, values, mask in [
        (model.rank_features(PAST, cells)[:, 0], PAST.features[FACTOR_COLUMN], PAST.members),
        (labels, PAST.compute_labels(3), cells),
    ]:
        frame = pd.DataFrame(values).where(mask)
        expected = (2 * frame.rank(axis=1) - 1).div(frame.count(axis=1), axis=0).fillna(1).to_numpy() - 1
        np.testing.assert_allclose(actual, 127 * expected[cells], atol=0.5001)


def test_ridge_matches_scikit_learn():
    scores = fit_and_score(model := Ridge(alpha=0.05))
    ranks, labels, inputs = make_rows(model)
    oracle = linear_model.Ridge(0.05 * len(ranks), fit_intercept=False).fit(ranks * RANK_SCALE, labels)
    np.testing.assert_allclose(scores[PANEL.members[ORIGINS]], oracle.predict(inputs * RANK_SCALE), atol=1e-6)


def test_lightgbm_without_ridge_matches_lgbm_regressor():
    arguments = {"n_estimators": 8, "learning_rate": 0.1, "num_leaves": 5, "min_child_samples": 70, "max_bin": 15}
    model = Lightgbm(**arguments, colsample_bytree=1.0, ridge_weight=0, tree_features=None)
    scores = fit_and_score(model)
    ranks, labels, inputs = make_rows(model)
    oracle = lightgbm.LGBMRegressor(**arguments, boost_from_average=False, n_jobs=1, verbosity=-1).fit(ranks, labels)
    np.testing.assert_allclose(scores[PANEL.members[ORIGINS]], oracle.booster_.predict(inputs), atol=1e-9)


def test_lightgbm_finds_a_nonlinear_column_that_ridge_misses():
    signs = np.random.default_rng(0).choice([-1, 1], PANEL.members.shape)
    panel = replace_fields(PANEL, features={"folded": signs * np.exp(PANEL.features[FACTOR_COLUMN])})
    models = [Lightgbm(feature_groups=["candles"], tree_features=1, min_child_samples=100, colsample_bytree=1.0)]
    models.append(Ridge(feature_groups=["candles"]))
    tree_ic, ridge_ic = (compute_rank_ics(fit_and_score(model, panel)).mean() for model in models)
    assert tree_ic > ridge_ic + 0.04


def test_sklearn_matches_its_estimator():
    scores = fit_and_score(model := Sklearn(estimator="sklearn.linear_model.Lasso", params={"alpha": 0.02}))
    ranks, labels, inputs = make_rows(model)
    oracle = linear_model.Lasso(alpha=0.02).fit(ranks * RANK_SCALE, labels)
    np.testing.assert_allclose(scores[PANEL.members[ORIGINS]], oracle.predict(inputs * RANK_SCALE))


def test_sklearn_reports_its_sample_and_constant_scores():
    model = Sklearn(estimator="sklearn.linear_model.Lasso", max_rows=500)
    model.fit(PAST, 1)
    findings = model.describe(PAST)
    assert findings.figures["training_rows"] == 500
    assert findings.choices["scores"].startswith("constant")


@pytest.mark.parametrize(
    "name", ["ridge", "lightgbm", "sklearn", "lightgbm_ridge", pytest.param("lstm", marks=pytest.mark.integration)]
)
def test_default_model_finds_planted_factors(name):
    model = construct_model(model_spec(name, "target=rank"))
    returns = np.log(pd.DataFrame(PANEL.columns["close"]).ffill()).diff(REVERSAL_WINDOW).to_numpy()
    planted = np.nan_to_num(PANEL.features[FACTOR_COLUMN] - returns / (VOLATILITY * REVERSAL_WINDOW**0.5))
    planted_ic = compute_rank_ics(np.where(PANEL.members, planted, np.nan)[ORIGINS]).mean()
    assert compute_rank_ics(fit_and_score(model)).mean() > (0.7 if name == "lstm" else 0.85) * planted_ic > 0.15
    table = model.describe(PAST).tables["feature_importances"]
    assert list(table.columns) == ["feature", "importance"]
    assert table["feature"][0] == FACTOR_COLUMN
    assert table["importance"].sum() == pytest.approx(1)


def test_rank_ic_is_zero_within_its_error_after_a_fit_on_shuffled_labels():
    @dataclass(kw_only=True)
    class ShuffledRidge(Ridge):
        def fit_rows(self, ranks, labels):
            return super().fit_rows(ranks, np.random.default_rng(self.seed).permutation(labels))

    model, mean_ics = ShuffledRidge(feature_groups=["returns"]), []
    for model.seed in range(12):
        scores = fit_and_score(model)
        mean_ics.append(pd.Series(scores.ravel()).corr(pd.Series(PANEL.compute_labels(1)[ORIGINS].ravel())))
    assert abs(np.mean(mean_ics)) < 3 * np.std(mean_ics, ddof=1) / np.sqrt(12)


def test_rank_ic_is_zero_within_its_error_without_a_signal():
    panel = make_irregular_panel(40, 400)
    rank_ics = compute_rank_ics(fit_and_score(Lightgbm(), panel), panel)
    assert abs(rank_ics.mean()) < 3 * rank_ics.sem()


def test_scores_do_not_depend_on_the_thread_count():
    with threadpool_limits(1):
        expected = fit_and_score(Lightgbm(n_estimators=4, subsample=0.7))
    with threadpool_limits(2):
        np.testing.assert_array_equal(fit_and_score(Lightgbm(n_estimators=4, subsample=0.7, threads=2)), expected)


def test_model_fitted_on_closes_alone_ignores_other_columns():
    closes, model = replace_fields(PANEL, columns={"close": PANEL.columns["close"]}, features={}), Ridge()
    scores = fit_and_score(model, closes)
    assert compute_rank_ics(scores).mean() > 0.1
    assert model.describe(closes).choices["unused_feature_groups"].startswith("range, candles, volume")
    np.testing.assert_array_equal(model.score(PANEL, ORIGINS), scores)


def test_scoring_without_a_training_column_names_the_feature():
    fit_and_score(model := Ridge())
    with pytest.raises(DataError, match=f"feature {FACTOR_COLUMN} of the group data.features"):
        model.score(replace_fields(PANEL, features={}), ORIGINS)


def test_short_monthly_history_gives_finite_scores():
    dates = pd.date_range("2000-01-01", periods=30, freq="ME", unit="s").to_numpy()
    panel, model = replace_fields(make_irregular_panel(10, 30), dates=dates), Lightgbm()
    model.fit(panel[:20], 1)
    np.testing.assert_array_equal(np.isfinite(model.score(panel, np.arange(30))), panel.members)
    assert model.describe(panel[:20]).choices["trees"].startswith("none")


def test_dates_without_members_are_skipped():
    members = PANEL.members.copy()
    members[:100] = members[299:305] = False
    panel, model = replace_fields(PANEL, members=members), Ridge(feature_groups=["market"])
    np.testing.assert_array_equal(np.isfinite(fit_and_score(model, panel)), members[ORIGINS])
    assert np.isnan(model.score(panel, ORIGINS[:3])).all()


def test_feature_function_runs_once_for_every_fit_and_model():
    date_counts = []

    def compute_inverse(panel):
        date_counts.append(len(panel))
        return {"inverse": 1 / pd.DataFrame(panel.columns["close"])}

    class InverseRidge(Ridge):
        feature_functions = Ridge.feature_functions | {"inverse": compute_inverse}

    panel = make_panel(5, 400)
    for alpha in (0.1, 1.0):
        fit_and_score(model := InverseRidge(feature_groups=["inverse"], alpha=alpha), panel)
    assert model.feature_names == ["inverse"]
    assert [count for count in date_counts if count > 1] == [400]


def test_feature_of_the_wrong_shape_is_rejected():
    class MarketRidge(Ridge):
        feature_functions = Ridge.feature_functions | {"market": lambda panel: {"count": panel.members.sum(axis=1)}}

    with pytest.raises(FitError, match=r"feature count of the group market has the shape \(1,\)"):
        MarketRidge().fit(PAST, 1)


def test_blend_averages_standardized_scores():
    parts = [Factor(signal="reversal"), Ridge(feature_groups=["trend"])]
    first, second = (zscore(fit_and_score(part), axis=1, nan_policy="omit") for part in parts)
    np.testing.assert_allclose(fit_and_score(Blend(*parts, weight=0.3)), 0.3 * first + 0.7 * second, atol=1e-12)


def test_blend_ignores_a_part_with_constant_scores():
    constant, reversal = Sklearn(estimator="sklearn.dummy.DummyRegressor"), Factor(signal="reversal")
    expected = zscore(fit_and_score(reversal), axis=1, nan_policy="omit") / 2
    np.testing.assert_allclose(fit_and_score(Blend(constant, reversal)), expected, atol=1e-12)


def test_blend_slots_are_replaceable():
    blend = construct_model(model_spec("lightgbm_ridge", "target=rank", "model@hybrid.second=factor"))
    assert [type(part) for part in blend.parts.values()] == [Lightgbm, Factor]


def test_lstm_trains_on_windows_of_ranks_with_a_purged_holdout(monkeypatch):
    from foretick.models.lstm import training

    calls, train_network = [], training.train_network
    monkeypatch.setattr(training, "train_network", lambda *args: calls.append(args) or train_network(*args))
    panel, model = make_panel(4, 106, column_signal=0.1), Lstm(feature_groups=[], lags=3, epochs=1, holdout=0.2)
    model.fit(panel, 5)
    ((_, windows, targets, schedule, _),) = calls
    # Of the 100 labelled origins the holdout has 80 to 99. The label of origin 74 ends at the close of date 80.
    assert (len(targets), schedule.holdout_size) == (4 * (75 + 20), 4 * 20)
    ranks = model.rank_features(panel, panel.members).reshape(106, 4) * RANK_SCALE
    np.testing.assert_allclose(windows[np.arange(4 * 75, 4 * 76)][..., 0], ranks[78:81].T, atol=1e-6)
    np.testing.assert_allclose(windows[np.arange(1)][0, :, 0], [0, 0, ranks[0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("cls", "arguments", "message"),
    [
        (Ridge, {"feature_groups": ["size"]}, r"feature_groups=\['size'\] must be null, or a list from returns, trend"),
        (Ridge, {"alpha": 0}, "alpha=0 must be above 0"),
        (Lightgbm, {"ridge_weight": 2}, "ridge_weight=2 must be from 0 to 1"),
        (Lstm, {"holdout": 0.9}, "holdout=0.9 must be above 0 and at most 0.5"),
        (Sklearn, {"estimator": "os.system"}, "estimator=os.system is not one of"),
    ],
)
def test_invalid_argument_is_rejected(cls, arguments, message):
    with pytest.raises(ConfigError, match=message):
        cls(**arguments)


def test_fit_without_features_or_labels_names_the_cause():
    closes = replace_fields(PAST, columns={"close": PAST.columns["close"]}, features={})
    with pytest.raises(FitError, match=r"no features with feature_groups=\['volume'\] and the columns close"):
        Ridge(feature_groups=["volume"]).fit(closes, 1)
    with pytest.raises(FitError, match=r"no labelled member in the 5 dates .* horizon=4"):
        Ridge().fit(PAST[:5], 4)
