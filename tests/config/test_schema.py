"""Validation of config sections and of the constructor arguments of models."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from user_models import Shrunk

from foretick.config.settings import load_settings
from foretick.errors import ConfigError
from foretick.models.specs import build_model

type Order = int | Literal["auto"]


@dataclass
class AnnotatedModel(Shrunk):
    order: Order = 1
    lags: tuple[int, ...] = ()
    pair: tuple[int, str] = (1, "a")
    path: Path | None = None
    transform: Callable[[float], float] | None = None
    malformed: [int] = None


@pytest.fixture
def build_annotated_model(monkeypatch):
    monkeypatch.setattr("user_models.AnnotatedModel", AnnotatedModel, raising=False)
    return lambda **arguments: build_model({"_target_": "user_models.AnnotatedModel", "share": 0.5, **arguments})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("horizon=true", "horizon=True must be a whole number."),
        ("horizon=2.0", "horizon=2.0 must be a whole number."),
        ("horizon='2'", "horizon=2 must be a whole number."),
        ("horizon=null", "horizon=null must be a whole number."),
        ("seed=-1", "seed=-1 must be a whole number between 0 and 4294967295."),
        ("backtest.test=nan", "backtest.test=nan must be a whole number or a number or text or null."),
        ("engine.workers=0", "engine.workers=0 must be a whole number above 0, or null."),
        ("tracking.experiment=", "tracking.experiment= must be text, 1 to 250 characters long."),
        ("data.adjust=1", "data.adjust=1 must be true or false"),
        ("sweep.timeout=true", "sweep.timeout=True must be a number of seconds above 0, or null."),
        ("sweep.trial_timeout=-0.5", "sweep.trial_timeout=-0.5 must be a number of seconds above 0, or null."),
        ("sweep.prune=1", "sweep.prune=1 must be true or false."),
        ("sweep.sampler=sobol", "sweep.sampler=sobol must be one of tpe, grid, random."),
        ("+sweep.trails=5", "sweep.trails is not a setting. Did you mean trials?"),
    ],
)
def test_schema_error_names_key_value_and_allowed_values(override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_settings("sweep", [override], None, None)


def test_validation_preserves_numeric_types():
    settings = load_settings("sweep", ["sweep.timeout=1", "backtest.test=40", "backtest.validation=0.2"], None, None)
    assert repr([settings.sweep.timeout, settings.backtest.test, settings.backtest.validation]) == "[1, 40, 0.2]"


def test_train_ignores_a_partial_sweep_section():
    assert load_settings("train", ["+sweep.trials=5"], None, None).sweep is None


def test_model_arguments_reach_the_constructor_unconverted(build_annotated_model):
    model = build_annotated_model(share=1, order="auto", lags=[1, 2])
    assert repr([model.share, model.order, model.lags]) == "[1, 'auto', [1, 2]]"


def test_annotations_that_yaml_cannot_express_are_not_validated(build_annotated_model):
    model = build_annotated_model(pair=[2, "b"], path="a.csv", transform="log", malformed=3)
    assert (model.pair, model.path, model.transform, model.malformed) == ([2, "b"], "a.csv", "log", 3)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("share", True, "a number"),
        ("share", "1", "a number"),
        ("share", float("inf"), "a number"),
        ("order", True, "a whole number or auto"),
        ("order", 1.0, "a whole number or auto"),
        ("lags", "12", "a list, each item a whole number"),
        ("lags", [1, "2"], "a list, each item a whole number"),
    ],
)
def test_model_argument_of_wrong_type_is_rejected(build_annotated_model, key, value, expected):
    with pytest.raises(ConfigError, match=re.escape(f"AnnotatedModel: {key}={value!r} must be {expected}.")):
        build_annotated_model(**{key: value})
