"""What saved models and users' subclasses rely on: constructor defaults and the keys of the stored state."""

import inspect
from dataclasses import dataclass

import numpy as np
import pytest

from foretick.config.compose import list_group_options
from foretick.data.targets import Target
from foretick.errors import StoreError
from foretick.models.base import Forecaster
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import (
    CONFIG_ONLY_DEFAULTS,
    build_model,
    flatten_parameters,
    import_model_class,
    make_spec,
    remove_config_only_defaults,
)
from foretick.models.svr import Svr
from foretick.testing import model_spec, simulated_prices

MODEL_NAMES = [name for name in list_group_options("model") if name != "none"]
ORIGINS = np.arange(100, 120)

SCALER_KEYS = {"kind", "levels", "families", "names", "centre", "spread", "persistence", "mean"}
FOREST_KEYS = {"roots", "depth", "children", "feature", "threshold", "value", "importances"}
FOREST_WARM_START_KEYS = {"tree_importances", "built_count", "last_date"}  # a state of release 0.1.0 lacks these
SVR_WARM_START_KEYS = {"residuals", "last_date"}  # and these
LSTM_WEIGHT_KEYS = {
    *("layers.0.weight_ih_l0", "layers.0.weight_hh_l0", "layers.0.bias_ih_l0", "layers.0.bias_hh_l0"),
    *("dense.weight", "dense.bias", "output.weight", "output.bias"),
}
ARIMA_ESTIMATE_KEYS = {
    *("order", "terms", "beta", "arma", "covariance", "sigma2", "log_likelihood", "size", "point", "curvature")
}


def fit_model(spec):
    model = build_model(spec)
    bars = Target("close" if "level" in model.kinds else "volatility").make_bars(simulated_prices(130, 0, 0.5))
    model.fit(bars[:100])
    return model, bars


def round_trip_state(model):
    return deserialize_state(serialize_state(model.state()))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_constructor_defaults_equal_config_values(name):
    spec = model_spec(name)
    defaults = flatten_parameters(make_spec(import_model_class(spec["_target_"])()))
    defaults |= CONFIG_ONLY_DEFAULTS.get(spec["_target_"], {})
    # The comparison is of reprs, so that 0, 0.0 and False are distinct.
    assert {key: repr(value) for key, value in defaults.items()} == {
        key: repr(value) for key, value in flatten_parameters(spec).items()
    }


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_saved_spec_without_an_argument_loads_and_forecasts_the_same(name):
    spec = model_spec(name)
    model, bars = fit_model(spec)
    for missing_key in flatten_parameters(spec):
        loaded = build_model({key: value for key, value in spec.items() if key != missing_key})
        loaded.restore(round_trip_state(model))
        np.testing.assert_array_equal(loaded.forecast(bars, ORIGINS, 3), model.forecast(bars, ORIGINS, 3))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_subclass_of_built_in_model_can_add_required_argument(name):
    @dataclass
    class Subclass(import_model_class(model_spec(name)["_target_"])):
        extra: int

    assert Subclass(extra=3).extra == 3


def test_subclass_with_new_default_argument_restores_parent_state():
    @dataclass
    class ExtendedSvr(Svr):
        extra: int = 1

    model, bars = fit_model(model_spec("svr"))
    loaded = ExtendedSvr()
    loaded.restore(round_trip_state(model))
    np.testing.assert_array_equal(loaded.forecast(bars, ORIGINS, 3), model.forecast(bars, ORIGINS, 3))


def test_forecaster_adds_no_fields_to_user_dataclass():
    @dataclass
    class Momentum(Forecaster):
        span: int
        share: float = 0.5

    assert str(inspect.signature(Momentum)) == "(span: int, share: float = 0.5) -> None"


@pytest.mark.parametrize(
    ("name", "path", "expected_keys"),
    [
        ("drift", [], {"slope"}),
        ("har", [], {"variance", "steps", "coefficients"}),
        ("arima", [], {"estimate", "dates"}),
        ("arima", ["estimate"], ARIMA_ESTIMATE_KEYS),
        ("garch", [], {"scale", "estimates", "shocks", "start"}),
        ("garch", ["estimates", 0], {"p", "q", "parameters", "log_likelihood", "converged"}),
        ("svr", [], {"scaler", "learned", "factor"}),
        ("svr", ["scaler"], SCALER_KEYS),
        ("svr", ["learned"], {"vectors", "weights", "intercept", "gamma", "converged"} | SVR_WARM_START_KEYS),
        ("random_forest", ["learned"], FOREST_KEYS | FOREST_WARM_START_KEYS),
        ("lstm", ["learned"], {"weights", "best_epoch", "curves", "names", "fits"}),
        ("lstm", ["learned", "weights"], LSTM_WEIGHT_KEYS),
    ],
)
def test_stored_keys_are_those_of_format_1(name, path, expected_keys):
    stored = round_trip_state(fit_model(model_spec(name))[0])
    for key in path:
        stored = stored[key]
    assert set(stored) == expected_keys


@pytest.mark.parametrize(("name", "record_key"), [("arima", "estimate"), ("svr", "scaler")])
def test_unknown_stored_key_raises_store_error(name, record_key):
    model, _ = fit_model(model_spec(name))
    state = round_trip_state(model)
    state[record_key]["seasonal"] = 1
    with pytest.raises(StoreError, match="seasonal"):
        build_model(model_spec(name)).restore(state)


def test_removing_config_only_defaults_restores_the_spec_of_release_0_1():
    spec = model_spec("arima_svr")
    assert flatten_parameters(spec).keys() - flatten_parameters(remove_config_only_defaults(spec)).keys() == {
        "residual.working_set"
    }
    assert not build_model(remove_config_only_defaults(spec)).residual.working_set
    overridden = model_spec("random_forest") | {"max_staleness": 0.5}
    assert remove_config_only_defaults(overridden) == overridden
