"""Every model and hybrid in conf/, with settings that make a backtest fast."""

from foretick.config.compose import list_group_options
from foretick.errors import ConfigError
from foretick.models.specs import build_model, flatten_parameters
from foretick.testing import model_spec

MODEL_NAMES = [name for name in list_group_options("model") + list_group_options("hybrid") if name != "none"]
_FAST_PARAMETERS = {"epochs": 2, "units": 4, "n_estimators": 5, "holdout": 40}
# The smallest checkpoint, and a context that is shorter than the test series, so that `memory` is tested.
MODEL_OVERRIDES = {"chronos": {"model.checkpoint": "amazon/chronos-bolt-tiny", "model.context": 32}}


def make_quick_settings(name):
    spec, group = model_spec(name), "model" if name in list_group_options("model") else "hybrid"
    overrides = {
        f"{group}.{key}": _FAST_PARAMETERS[parameter]
        for key, value in flatten_parameters(spec).items()
        if (parameter := key.rpartition(".")[2]) in _FAST_PARAMETERS and type(value) is int
    }
    try:
        build_model(spec).check_kind("level")
        target = "close"
    except ConfigError:
        target = "volatility"
    spans = {"backtest.validation": 20, "backtest.test": 20, "backtest.refit_every": 20}
    return {group: name, "target": target, "horizon": 2, **spans, **overrides, **MODEL_OVERRIDES.get(name, {})}
