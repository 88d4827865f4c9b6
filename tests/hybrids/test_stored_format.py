import pytest

from foretick.models.naive import Naive
from foretick.models.specs import build_model
from foretick.testing import model_spec


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("arima_svr", ["base", "residual"]),
        ("arima_gm", ["share", "history", "fitted_on", "first", "second"]),
        ("fusion", ["importances", "mean", "volatility", "ranker", "learner"]),
    ],
)
def test_state_has_exactly_the_format_1_keys(name, keys):
    model = build_model(model_spec(name))
    for slot in model.parts:
        setattr(model, slot, Naive())  # it has a state without a fit
    assert list(model.state()) == keys


@pytest.mark.parametrize(
    ("name", "key"), [("arima_gm", "weight"), ("arima_gm", "holdout"), ("fusion", "top"), ("fusion", "folds")]
)
def test_spec_without_parameter_gets_config_default(name, key):
    spec = dict(model_spec(name))
    expected = spec.pop(key)
    assert getattr(build_model(spec), key) == expected
