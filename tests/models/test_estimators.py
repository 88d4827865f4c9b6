"""Estimator specs and skops files: what they preserve, and what they refuse to build or load."""

import json
import subprocess
import sys

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.cluster import Birch
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LassoCV, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, SplineTransformer, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from foretick.errors import ConfigError, FitError, StoreError
from foretick.models.estimator_files import deserialize_estimator, serialize_estimator
from foretick.models.estimators import (
    build_estimator,
    compute_importances,
    fit_estimator,
    list_requirements,
    make_estimator_spec,
    predict_rows,
)

ROWS = np.random.default_rng(0).normal(size=(80, 4))
TARGETS = 2 * ROWS[:, 1] + np.random.default_rng(1).normal(0, 0.3, 80)
RIDGE, PIPELINE = "sklearn.linear_model.Ridge", "sklearn.pipeline.Pipeline"


class CustomRidge(Ridge):
    pass


def rebuild_estimator(estimator, seed=0):
    return build_estimator(**json.loads(json.dumps(make_estimator_spec(estimator))), seed=seed)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(MinMaxScaler((-1, 1)), SelectKBest(f_regression, k=2), Ridge(np.float64(3))),
        make_pipeline(ColumnTransformer([("pca", PCA(1), [0, 2])], remainder=StandardScaler()), Ridge()),
        make_pipeline(SplineTransformer(), "passthrough", Ridge()),
        VotingRegressor([("ridge", Ridge(9)), ("tree", DecisionTreeRegressor(random_state=0))], weights=[1, 2]),
        StackingRegressor([("svr", make_pipeline(PCA(4), SVR(C=2)))], final_estimator=Ridge(2), cv=2),
        BaggingRegressor(Ridge(5), n_estimators=2, random_state=3),
        TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        LassoCV(alphas=np.array([0.01, 0.1]), cv=TimeSeriesSplit(3, gap=1)),
        HistGradientBoostingRegressor(max_iter=3),
        KNeighborsRegressor(p=1),
        MLPRegressor(hidden_layer_sizes=(3,), learning_rate_init=0.1, tol=0.01, random_state=0),
        LGBMRegressor(n_estimators=3, max_bin=9, n_jobs=1, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_spec_and_file_round_trip_preserves_predictions_and_importances(estimator):
    rebuilt = rebuild_estimator(estimator)
    assert fit_estimator(rebuilt, ROWS, TARGETS)
    loaded = deserialize_estimator(serialize_estimator(rebuilt))
    np.testing.assert_allclose(predict_rows(loaded, ROWS), clone(estimator).fit(ROWS, TARGETS).predict(ROWS))
    importances = compute_importances(loaded, ROWS)
    assert (importances.argmax(), importances.sum()) == (1, pytest.approx(1))


def test_spec_is_flat_with_public_paths_and_without_defaults():
    assert make_estimator_spec(Pipeline([("scale", StandardScaler()), ("fit", Ridge(alpha=2))])) == {
        "estimator": PIPELINE,
        "params": {"steps": [["scale", "sklearn.preprocessing.StandardScaler"], ["fit", RIDGE]], "fit__alpha": 2},
    }


def test_parameter_with_name_of_step_replaces_that_step():
    params = {"steps": [["pca", "sklearn.decomposition.PCA"], ["fit", RIDGE]], "pca": "passthrough"}
    assert build_estimator(PIPELINE, params).steps[0] == ("pca", "passthrough")


def test_seed_reaches_nested_estimators_and_n_jobs_is_one():
    values = rebuild_estimator(BaggingRegressor(DecisionTreeRegressor(), random_state=10, n_jobs=-1), 3).get_params()
    assert (values["random_state"], values["estimator__random_state"], values["n_jobs"]) == (13, 3, 1)


def test_nested_lightgbm_regressor_is_a_requirement():
    assert list_requirements(make_pipeline(PCA(), LGBMRegressor())) == {"scikit-learn", "skops", "lightgbm"}


@pytest.mark.parametrize(
    ("estimator", "params", "message"),
    [
        ("sklearn.linear_model.Elasticnet", {}, r"Did you mean sklearn\.linear_model\.ElasticNet\?"),
        ("ElasticNet", {}, r"Did you mean sklearn\.linear_model\.ElasticNet\?"),
        ("sklearn.datasets.make_regression", {}, "is not one of scikit-learn's regressors"),
        ("sklearn.linear_model.ridge_regression", {}, "is not one of scikit-learn's regressors"),
        ("sklearn.preprocessing.StandardScaler", {}, "is not a regressor"),
        (PIPELINE, {"steps": [["pca", "sklearn.decomposition.PCA"]]}, "is not a regressor"),
        (PIPELINE, {}, "missing 1 required positional argument: 'steps'"),
        (PIPELINE, {"steps": []}, "Pipeline"),
        (PIPELINE, {"steps": [RIDGE]}, r"must be a list such as \[ridge,"),
        (PIPELINE, {"steps": [["a.b", RIDGE]]}, "step name 'a.b'"),
        (PIPELINE, {"steps": [["fit", RIDGE]], "memory": "cache"}, "memory=cache would make Pipeline load pickle"),
        (PIPELINE, {"steps": [["fit", RIDGE]], "ridge__alpha": 1}, "Its nested estimators are: fit"),
        (PIPELINE, {"steps": [["fit", RIDGE]], "fit__alhpa": 1}, "params.fit__alhpa is not a parameter of Ridge"),
        (RIDGE, {"alpha": -1}, "'alpha' parameter of Ridge must be a float .* Got -1"),
        (RIDGE, {"random_state": "x"}, "random_state=x must be a whole number"),
        (RIDGE, 5, "params=5 must be a mapping"),
        ("lightgbm.LGBMRegressor", {"forcedsplits_filename": "splits.json"}, "is not a parameter of LGBMRegressor"),
        ("lightgbm.LGBMRegressor", {"objective": "l2 forcedsplits_filename=a"}, "objective=.* one word"),
        ("lightgbm.LGBMRegressor", {"monotone_constraints": [0, "0\tmax_depth=1"]}, "constraints=.* one word"),
        ("sklearn.compose.TransformedTargetRegressor", {"func": "math.sqrt"}, "must be a callable or None"),
    ],
)
def test_invalid_spec_raises_config_error(estimator, params, message):
    with pytest.raises(ConfigError, match=message):
        build_estimator(estimator, params)


@pytest.mark.parametrize("is_step", [False, True])
def test_module_outside_allowlist_is_not_imported(tmp_path, monkeypatch, is_step):
    (tmp_path / "other_regressors.py").write_text("from sklearn.linear_model import Ridge\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = "other_regressors.Ridge"
    with pytest.raises(ConfigError, match=f"estimator={path} is not one of"):
        build_estimator(*((PIPELINE, {"steps": [["fit", path]]}) if is_step else (path, {})))
    assert "other_regressors" not in sys.modules


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(FunctionTransformer(np.tanh), Ridge()), "FunctionTransformer's func=.* cannot be stored"),
        (SVR(kernel=lambda left, right: left @ right.T), "SVR's kernel=.* cannot be stored"),
        (Ridge(random_state=np.random.RandomState(0)), "random_state=.* cannot be stored"),
        (make_pipeline(SelectKBest(k=2), Ridge()), r"Set score_func=sklearn\.feature_selection\.f_regression"),
        (GridSearchCV(Ridge(), {"alpha": [1]}), "search its params with `foretick sweep`"),
        (LogisticRegression(), "LogisticRegression is not one of scikit-learn's regressors"),
        (CustomRidge(), r"CustomRidge is not one of .* foretick\.Forecaster"),
    ],
)
def test_unsupported_instance_raises_config_error(estimator, message):
    with pytest.raises(ConfigError, match=message):
        rebuild_estimator(estimator)


def test_estimator_that_rejects_data_raises_fit_error():
    with pytest.raises(FitError, match=r"PoissonRegressor cannot be fitted to 80 rows of 4 .* valid range"):
        fit_estimator(PoissonRegressor(), ROWS, TARGETS)


def test_estimator_that_cannot_predict_raises_fit_error():
    with pytest.raises(FitError, match=r"KNeighborsRegressor cannot predict .* n_neighbors = 81"):
        predict_rows(
            build_estimator("sklearn.neighbors.KNeighborsRegressor", {"n_neighbors": 81}).fit(ROWS, TARGETS), ROWS
        )


def test_estimator_that_skops_does_not_support_raises_fit_error():
    with pytest.raises(FitError, match=r"cannot be saved\. Objects of type Birch"):
        serialize_estimator(make_pipeline(Birch(), Ridge()).fit(ROWS, TARGETS))


def test_file_with_untrusted_function_is_neither_written_nor_loaded():
    from skops.io import dumps

    transformer = FunctionTransformer(json.dumps)
    with pytest.raises(FitError, match=r"holds json\.dumps, which cannot be loaded safely"):
        serialize_estimator(transformer)
    with pytest.raises(StoreError, match=r"was not loaded.*json\.dumps"):
        deserialize_estimator(dumps(transformer))


@pytest.mark.parametrize(("field", "index"), [("children_left", 0), ("children_right", 10**6), ("feature", 4)])
def test_tree_with_invalid_index_is_not_loaded(field, index):
    ensemble = BaggingRegressor(n_estimators=2).fit(ROWS, TARGETS)
    getattr(ensemble.estimators_[1].tree_, field)[0] = index
    with pytest.raises(StoreError, match="index out of bounds"):
        deserialize_estimator(serialize_estimator(ensemble))


def test_histogram_tree_with_invalid_index_is_not_loaded():
    ensemble = HistGradientBoostingRegressor(max_iter=1).fit(ROWS, TARGETS)
    ensemble._predictors[0][0].nodes["left"][0] = 10**6
    with pytest.raises(StoreError, match="index out of bounds"):
        deserialize_estimator(serialize_estimator(ensemble))


@pytest.mark.integration
def test_saving_an_estimator_does_not_import_torch():
    script = (
        "import sys; from foretick.models.estimator_files import serialize_estimator; serialize_estimator([]); "
        "print('torch' in sys.modules, None in sys.modules.values())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]
