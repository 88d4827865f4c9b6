"""Converts scikit-learn estimators to plain data and back, fits them, and computes their importances.

An estimator's spec is `{"estimator": CLASS_PATH, "params": {...}}`. `params` is flat: a nested estimator is its class
path, a step is `[NAME, CLASS_PATH]`, and their parameters have the keys `NAME__PARAMETER`, as in `set_params`. A spec
may come from a stored run, so its paths are matched against an allowlist before anything is imported or called.
"""

import difflib
import importlib
import inspect
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from foretick.data.bars import Floats
from foretick.errors import ConfigError, FitError, format_invalid_value

type Estimator = Any
"""An instance of `sklearn.base.BaseEstimator`, which ships no types."""

_SKLEARN_PACKAGES = (
    *("cluster", "compose", "cross_decomposition", "decomposition", "dummy", "ensemble", "feature_selection"),
    *("gaussian_process", "impute", "isotonic", "kernel_approximation", "kernel_ridge", "linear_model", "manifold"),
    *("neighbors", "neural_network", "pipeline", "preprocessing", "random_projection", "svm", "tree"),
)
_LIGHTGBM_REGRESSOR = "lightgbm.LGBMRegressor"
_LIGHTGBM_KEYWORDS = (
    *("verbose", "verbosity", "max_bin", "extra_trees", "linear_tree", "linear_lambda", "path_smooth", "alpha"),
    *("max_delta_step", "monotone_constraints", "feature_fraction", "feature_fraction_bynode", "bagging_fraction"),
    *("bagging_freq", "min_data_in_leaf", "lambda_l1", "lambda_l2"),
)
"""What `LGBMRegressor` may receive as `**kwargs`. LightGBM's other parameters include file names and hosts."""
_SPLITTER = "sklearn.model_selection.TimeSeriesSplit"
_SCORE_FUNCTIONS = ("sklearn.feature_selection.f_regression", "sklearn.feature_selection.r_regression")
"""The only functions that a spec can name, as the `score_func` of a feature selector."""
_STEP_LIST_NAMES = ("steps", "estimators", "transformers", "transformer_list")
_MAX_PERMUTED_ROWS = 2000


def is_estimator(value: object) -> bool:
    """Whether `value` is an instance or a class with scikit-learn's estimator interface. Imports nothing."""
    return hasattr(value, "get_params") and hasattr(value, "fit")


def make_estimator_spec(estimator: Estimator) -> dict[str, Any]:
    """The spec of an estimator or of its class, with the parameters that differ from their defaults."""
    cls = estimator if isinstance(estimator, type) else type(estimator)
    path = _get_public_path(cls)
    if _import_class(path) is not cls:
        raise ConfigError(_describe_unsupported_class(f"{cls.__module__}.{cls.__qualname__}"))
    defaults = {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}
    if isinstance(estimator, type):
        values = {}
    elif path == _SPLITTER:
        values = {name: getattr(estimator, name) for name in defaults}
    else:
        values = estimator.get_params(deep=False)
    params: dict[str, Any] = {}

    def encode_component(name: str, component: Any) -> Any:
        if not _is_component(component):
            return _encode_value(component, f"{cls.__name__}'s {name}")
        spec = make_estimator_spec(component)
        params.update({f"{name}__{key}": value for key, value in spec["params"].items()})
        return spec["estimator"]

    for name, value in values.items():
        if name in _STEP_LIST_NAMES:
            params[name] = [[step[0], *(encode_component(step[0], item) for item in step[1:])] for step in value]
        elif repr(value) != repr(defaults.get(name)):
            params[name] = encode_component(name, value)
    return {"estimator": path, "params": params}


def build_estimator(estimator: str, params: Mapping[str, Any], seed: int = 0) -> Estimator:
    """The unfitted regressor of a spec. Raises ConfigError for a class, parameter or value that is not allowed.

    At every depth `seed` is added to `random_state`, whose default counts as 0, and `n_jobs` is 1, since threads change
    the order of summation.
    """
    from sklearn.base import is_regressor

    if not (isinstance(params, Mapping) and all(isinstance(name, str) for name in params)):
        raise ConfigError(format_invalid_value("params", params, "a mapping of parameter names to values"))
    regressor = _construct_object(estimator, params)
    for component in iterate_estimators(regressor):
        _validate_parameters(component)
        values = component.get_params(deep=False)
        if getattr(values.get("score_func"), "__name__", None) == "f_classif":
            raise ConfigError(
                f"{type(component).__name__}'s default score_func is for classes, and is undefined for a continuous "
                f"target. Set score_func={_SCORE_FUNCTIONS[0]}."
            )
        if "n_jobs" in values:
            component.set_params(n_jobs=1)
        if "random_state" in values:
            component.set_params(random_state=((values["random_state"] or 0) + seed) % 2**31)
        if _get_public_path(type(component)) == _LIGHTGBM_REGRESSOR:
            component.set_params(verbosity=-1, deterministic=True, force_col_wise=True)
    if not (is_estimator(regressor) and is_regressor(regressor)):
        raise ConfigError(
            f"estimator={estimator} is not a regressor. Name one, such as sklearn.linear_model.ElasticNet, or a "
            "Pipeline whose last step is one."
        )
    return regressor


def fit_estimator(estimator: Estimator, rows: Floats | pd.DataFrame, targets: Floats) -> bool:
    """Fit in place, and return whether every solver converged. Raises FitError if the estimator rejects the data."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            estimator.fit(rows, targets)
        except Exception as error:
            raise FitError(
                f"{type(estimator).__name__} cannot be fitted to {rows.shape[0]} rows of {rows.shape[1]} scaled "
                f"inputs. Change its params or the estimator. {type(error).__name__}: {str(error).strip()}"
            ) from error
    return not any(issubclass(warning.category, ConvergenceWarning) for warning in caught_warnings)


def predict_rows(estimator: Estimator, rows: Floats | pd.DataFrame) -> Floats:
    """One float64 prediction per row, whatever shape and type the estimator returns. Raises FitError if it fails."""
    with warnings.catch_warnings():
        # LGBMRegressor invents names for the columns of an array, and then warns that an array lacks them.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        try:
            return np.asarray(estimator.predict(rows), dtype=np.float64).reshape(len(rows))
        except Exception as error:
            raise FitError(
                f"{type(estimator).__name__} cannot predict from these scaled inputs. Change its params or the "
                f"estimator. {type(error).__name__}: {str(error).strip()}"
            ) from error


def compute_importances(estimator: Estimator, rows: Floats | pd.DataFrame, seed: int = 0) -> Floats:
    """Each input column's share of the importance. The shares sum to 1, or are all 0 for a constant prediction.

    They are the estimator's `feature_importances_`, or the absolute `coef_` times the column's standard deviation.
    Otherwise, as for a Pipeline, they are the RMS change in the predictions when the column of `rows` is permuted.
    """
    if hasattr(estimator, "booster_"):
        importances = estimator.booster_.feature_importance("gain")
    elif hasattr(estimator, "feature_importances_"):
        importances = estimator.feature_importances_
    elif hasattr(estimator, "coef_"):
        importances = np.abs(np.ravel(estimator.coef_)) * np.std(np.asarray(rows), axis=0)
    else:
        from sklearn.inspection import permutation_importance

        sample = rows[:: -(-len(rows) // _MAX_PERMUTED_ROWS)]
        importances = permutation_importance(
            estimator,
            sample,
            predict_rows(estimator, sample),
            scoring=lambda model, inputs, expected: -np.sqrt(np.mean((predict_rows(model, inputs) - expected) ** 2)),
            n_repeats=1,
            random_state=seed % 2**31,
        ).importances_mean
    return normalize_importances(importances)


def normalize_importances(importances: Floats) -> Floats:
    shares: Floats = np.nan_to_num(np.asarray(importances, dtype=np.float64))
    return shares / (shares.sum() or 1)


def make_importance_table(names: Sequence[str], importances: Floats, **columns: Floats) -> pd.DataFrame:
    """The `importances` table of a model's findings, largest first."""
    table = pd.DataFrame({"input": names, "importance": importances, **columns})
    return table.sort_values("importance", ascending=False, ignore_index=True)


def list_requirements(estimator: Estimator) -> frozenset[str]:
    """The distributions that loading the fitted `estimator` needs."""
    paths = {_get_public_path(type(component)) for component in iterate_estimators(estimator)}
    return frozenset({"scikit-learn", "skops", *(["lightgbm"] if _LIGHTGBM_REGRESSOR in paths else [])})


def iterate_estimators(value: object) -> Iterator[Estimator]:
    """Yield each estimator in `value` and in its parameters, at any depth, outermost first."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_estimators(item)
    elif is_estimator(value):
        estimator: Estimator = value
        yield estimator
        yield from iterate_estimators(list(estimator.get_params(deep=False).values()))


def _get_public_path(definition: Any) -> str:
    return _shorten_path(f"{definition.__module__}.{definition.__name__}")


def _shorten_path(path: str) -> str:
    """`path` without a library's private modules, which change between releases."""
    if path == "lightgbm.sklearn.LGBMRegressor":
        return _LIGHTGBM_REGRESSOR
    if not path.startswith("sklearn."):
        return path
    parts = path.split(".")
    return ".".join([*parts[:2], parts[-1]]) if len(parts) > 3 and parts[2].startswith("_") else path


def _import_class(path: object) -> type:
    """The regressor, transformer or splitter at `path`. Only the modules in the allowlist are ever imported."""
    from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
    from sklearn.pipeline import Pipeline

    public_path = _shorten_path(str(path))
    module_name, _, class_name = public_path.rpartition(".")
    is_exempt = public_path in (_LIGHTGBM_REGRESSOR, _SPLITTER)
    if is_exempt or module_name in (f"sklearn.{package}" for package in _SKLEARN_PACKAGES):
        cls = vars(importlib.import_module(module_name)).get(class_name)
        if isinstance(cls, type) and not inspect.isabstract(cls):
            has_role = issubclass(cls, RegressorMixin | TransformerMixin | Pipeline)
            if is_exempt or (has_role and issubclass(cls, BaseEstimator)):
                return cls
    raise ConfigError(_describe_unsupported_class(str(path)))


def _describe_unsupported_class(path: str) -> str:
    from sklearn.base import RegressorMixin

    problem = f"estimator={path} is not one of scikit-learn's regressors or transformers, or {_LIGHTGBM_REGRESSOR}."
    class_name = path.rpartition(".")[2]
    if class_name.endswith("SearchCV"):
        return f"{problem} Pass the regressor itself, and search its params with `foretick sweep`."
    paths = {
        name.lower(): f"sklearn.{package}.{name}"
        for package in _SKLEARN_PACKAGES
        for name, cls in vars(importlib.import_module(f"sklearn.{package}")).items()
        if isinstance(cls, type) and issubclass(cls, RegressorMixin)
    }
    matches = difflib.get_close_matches(class_name.lower(), paths, n=1, cutoff=0.85)
    if matches and paths[matches[0]] != path and (path.startswith("sklearn.") or "." not in path):
        return f"{problem} Did you mean {paths[matches[0]]}?"
    return (
        f"{problem} Give a class path such as sklearn.linear_model.ElasticNet, or wrap a class of your own or of "
        "another library in a foretick.Forecaster."
    )


def _is_component(value: object) -> bool:
    return hasattr(value, "get_params") or hasattr(value, "get_n_splits")


def _encode_value(value: Any, description: str) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple | range):
        return [_encode_value(item, description) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _encode_value(item, description) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    if inspect.isfunction(value) and _get_public_path(value) in _SCORE_FUNCTIONS:
        return _get_public_path(value)
    raise ConfigError(
        f"{description}={value!r} cannot be stored in a config, which holds numbers, text, lists and estimators, and "
        "no code. Use one of those, or put the code in a foretick.Forecaster."
    )


def _construct_object(path: object, params: Mapping[str, Any], prefix: str = "") -> Any:
    """Call the class at `path` with the entries of `params` whose keys start with `prefix`."""
    cls = _import_class(path)
    values = {key.removeprefix(prefix): value for key, value in params.items() if key.startswith(prefix)}
    component_names: list[str] = []

    def construct_component(name: str, component_path: object) -> Any:
        component_names.append(name)
        return _construct_object(component_path, params, f"{prefix}{name}__")

    def construct_step(step: object) -> tuple[Any, ...]:
        if not (isinstance(step, list) and len(step) > 1 and isinstance(step[0], str)):
            raise ConfigError(
                f"{cls.__name__}'s step {step!r} must be a list such as [ridge,sklearn.linear_model.Ridge]."
            )
        if not re.fullmatch(r"[\w -]+", step[0]):
            raise ConfigError(
                f"{cls.__name__}'s step name {step[0]!r} must have only letters, digits, _, - and spaces."
            )
        name, step_path = step[0], values.pop(step[0], step[1])
        is_placeholder = step_path in ("passthrough", "drop", None)
        return name, step_path if is_placeholder else construct_component(name, step_path), *step[2:]

    step_lists = {name: values.pop(name) for name in _STEP_LIST_NAMES if isinstance(values.get(name), list)}
    arguments = {name: list(map(construct_step, steps)) for name, steps in step_lists.items()}
    for name, value in values.items():
        if "__" not in name:
            is_path = isinstance(value, str) and value.startswith(("sklearn.", "lightgbm.")) and name != "score_func"
            arguments[name] = (
                construct_component(name, value) if is_path else _decode_argument(cls, prefix, name, value)
            )
    for key in values:
        if "__" in key and (name := key.partition("__")[0]) not in component_names:
            fix = f"Its nested estimators are: {', '.join(component_names)}." if component_names else "Remove it."
            raise ConfigError(f"params.{prefix}{key}: {cls.__name__} was given no estimator named {name}. {fix}")
    if unknown_names := arguments.keys() - (names := _list_parameter_names(cls)):
        raise ConfigError(
            f"params.{prefix}{min(unknown_names)} is not a parameter of {cls.__name__}. It takes: {', '.join(names)}."
        )
    try:
        return cls(**arguments)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The params of {cls.__name__} are invalid: {str(error).rstrip('.')}.") from None


def _list_parameter_names(cls: type) -> list[str]:
    names = [name for name in inspect.signature(cls).parameters if name != "kwargs"]
    return [*names, *_LIGHTGBM_KEYWORDS] if _get_public_path(cls) == _LIGHTGBM_REGRESSOR else names


def _decode_argument(cls: type, prefix: str, name: str, value: Any) -> Any:
    if name == "memory" and value is not None:
        raise ConfigError(f"params.{prefix}memory={value} would make {cls.__name__} load pickle files. Remove it.")
    if name == "random_state" and not (value is None or type(value) is int):
        raise ConfigError(format_invalid_value(f"params.{prefix}{name}", value, "a whole number or null"))
    # LightGBM joins its parameters with spaces, unescaped, so such text would set others, including file names.
    if _get_public_path(cls) == _LIGHTGBM_REGRESSOR and not _is_single_token(value):
        raise ConfigError(
            format_invalid_value(f"params.{prefix}{name}", repr(value), "a number or one word, or a list of them")
        )
    if value in _SCORE_FUNCTIONS:
        return getattr(importlib.import_module("sklearn.feature_selection"), value.rpartition(".")[2])
    default = getattr(inspect.signature(cls).parameters.get(name), "default", None)
    return tuple(value) if isinstance(value, list) and isinstance(default, tuple) else value


def _is_single_token(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_single_token, value))
    return re.fullmatch(r"[\w.,+-]*", str(value)) is not None


def _validate_parameters(estimator: Estimator) -> None:
    """The checks that scikit-learn would defer to `fit`. This is the only use of its private `_validate_params`."""
    try:
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
        estimator.get_params()  # unpacks the steps of a composite
        estimator.__sklearn_tags__()
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise ConfigError(f"The params of {type(estimator).__name__} are invalid: {str(error).rstrip('.')}.") from None
