import pytest
from sklearn.linear_model import ElasticNet
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from foretick.config.compose import compose_config, model_spec
from foretick.config.override_parser import parse_overrides
from foretick.errors import ConfigError
from foretick.tuning.search_space import build_search_space


def build_svr_grid(space):
    return build_search_space({"model": model_spec("svr") | {"space": space}}, (), "close").build_grid(100)


def test_rounded_grid_values_stay_within_their_range():
    values = [point["C"] for point in build_svr_grid({"C": {"low": 2**-10, "high": 32, "log": True}})]
    assert (len(values), values[0], values[-1]) == (5, 2**-10, 32)


def test_chained_conditions_apply_in_any_order_of_declaration():
    space = {
        "kernel": {"choices": ["rbf", "poly"]},
        "coef0": {"choices": [1.0], "when": {"degree": [2]}},
        "degree": {"choices": [2, 3], "when": {"kernel": ["poly"]}},
    }
    assert build_svr_grid(space) == [
        {"kernel": "rbf"},
        {"kernel": "poly", "degree": 2, "coef0": 1.0},
        {"kernel": "poly", "degree": 3},
    ]


def test_cycle_of_conditions_is_rejected():
    space = {"C": {"choices": [1.0], "when": {"lags": 1}}, "lags": {"choices": [1], "when": {"C": 1.0}}}
    with pytest.raises(ConfigError, match=r"C, lags in model\.space form a cycle"):
        build_svr_grid(space)


def build_estimator_space(*overrides):
    config = compose_config("sweep", parse_overrides(["model=sklearn", "model.lags=2", *overrides]))
    return build_search_space(config.specs, config.explicit_keys, "close")


def test_range_over_estimator_parameter_starts_from_value_of_instance():
    space = build_estimator_space(
        {"model": ElasticNet(alpha=0.1, l1_ratio=0.2)}, "model.space.params.alpha={low:0,high:1}"
    )
    assert (space.default_points, space.is_discrete) == ([{"params.alpha": 0.1}], False)
    assert space.make_model_spec({"params.alpha": 0.5})["params"] == {"alpha": 0.5, "l1_ratio": 0.2}


def test_range_over_pipeline_step_has_its_default_and_conditions():
    space = build_estimator_space(
        {"model": make_pipeline(StandardScaler(), SVR())},
        "model.space.params.svr__kernel.choices=[rbf,poly]",
        "model.space.params.svr__degree={low:2,high:3,when:{params.svr__kernel:poly}}",
    )
    assert space.default_points == [{"params.svr__kernel": "rbf"}]
    assert [list(point.values()) for point in space.build_grid(9)] == [["rbf"], ["poly", 2], ["poly", 3]]


def test_list_choices_are_text_in_points_and_lists_in_specs():
    space = build_estimator_space(
        {"model": MLPRegressor()}, "model.space.params.hidden_layer_sizes.choices=[[8,4],[100]]"
    )
    assert space.default_points == [{"params.hidden_layer_sizes": "[100]"}]
    specs = map(space.make_model_spec, space.build_grid(9))
    assert [spec["params"]["hidden_layer_sizes"] for spec in specs] == [[8, 4], [100]]


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("alpha", "Use model.space.params.elasticnet__alpha"),
        ("params.alpha", "Use model.space.params.elasticnet__alpha"),
        ("params.depth", "Its parameters are: .*params.elasticnet__l1_ratio"),
    ],
)
def test_range_over_unknown_estimator_parameter_names_valid_key(name, fix):
    with pytest.raises(ConfigError, match=fix):
        build_estimator_space({"model": make_pipeline(ElasticNet())}, f"model.space.{name}={{low:0,high:1}}")
