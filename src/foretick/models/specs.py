"""Model specs. A spec is a model's config as plain data: `_target_`, constructor arguments and nested specs."""

import functools
import importlib
import inspect
import typing
from collections.abc import Mapping
from typing import Any, Literal

from pydantic_core import CoreSchema, SchemaValidator, core_schema

from foretick.errors import ConfigError, describe_exception, format_invalid_value
from foretick.models.base import Forecaster, Model

type Spec = dict[str, Any]

CONFIG_ONLY_DEFAULTS: dict[str, dict[str, Any]] = {
    "foretick.models.random_forest.RandomForest": {"max_staleness": 0.1},
    "foretick.models.svr.Svr": {"working_set": True},
    "foretick.models.lstm.Lstm": {"refit_epoch_size": 6000, "refit_shrinkage": True},
    "foretick.hybrids.fusion.Fusion": {"rerank_fraction": 0.2},
}
"""By `_target_`, the values in conf/ that differ from the constructor's, which give the results of release 0.1.0."""

_METADATA_KEYS = ("_target_", "name", "space")
_SCALAR_TYPES: dict[type, tuple[CoreSchema, str]] = {
    int: (core_schema.int_schema(strict=True), "a whole number"),
    float: (core_schema.float_schema(strict=True, allow_inf_nan=False), "a number"),
    str: (core_schema.str_schema(strict=True), "text"),
    bool: (core_schema.bool_schema(strict=True), "true or false"),
    type(None): (core_schema.none_schema(), "null"),
}


def is_spec(value: object) -> bool:
    return isinstance(value, Mapping) and "_target_" in value


def is_estimator_spec(spec: Spec) -> bool:
    """Whether the model wraps a scikit-learn estimator, so that each entry of its `params` is a setting."""
    return (
        str(spec.get("_target_")).startswith("foretick.")
        and "estimator" in spec
        and isinstance(spec.get("params"), Mapping)
    )


def is_model(value: object) -> bool:
    """Whether `value` is a Model instance or subclass."""
    return isinstance(value, Model) or (isinstance(value, type) and issubclass(value, Model))


def make_spec(model: Model | type[Model]) -> Spec:
    """The spec of a class with its defaults, or of an instance that stores each constructor argument by its name."""
    cls = model if isinstance(model, type) else type(model)
    if cls.__qualname__ != cls.__name__:
        raise ConfigError(f"{cls.__qualname__} cannot be imported. Define it outside any function or class.")
    spec: Spec = {"_target_": f"{cls.__module__}.{cls.__name__}", "name": cls.__name__.lower()}
    for key, parameter in inspect.signature(cls).parameters.items():
        value: Any = parameter.default if isinstance(model, type) else getattr(model, key, parameter.empty)
        if value is parameter.empty:
            raise ConfigError(f"{cls.__name__} needs {key}. Pass an instance that stores it as self.{key}.")
        spec[key] = make_spec(value) if is_model(value) else value
    return spec | {"space": {}}


def build_model(spec: Spec, seed: int = 0) -> Forecaster:
    """`construct_model` for the spec of a forecaster."""
    return typing.cast(Forecaster, construct_model(spec, seed))


def construct_model(spec: Spec, seed: int = 0) -> Model:
    """Construct the unfitted model. Only Model subclasses are called, so a stored spec can call nothing else."""
    cls = import_model_class(spec["_target_"])
    arguments = {
        key: construct_model(value, seed) if is_spec(value) else value
        for key, value in spec.items()
        if key not in _METADATA_KEYS
    }
    _validate_arguments(cls, arguments, spec.get("name", cls.__name__))
    try:
        model = cls(**arguments)
    except Exception as error:
        raise ConfigError(describe_exception(error)) from error
    model.seed = seed
    return model


def import_model_class(target: str) -> type[Model]:
    module_name, _, class_name = target.rpartition(".")
    try:
        cls = getattr(importlib.import_module(module_name), class_name)
    except Exception as error:
        raise ConfigError(f"The model class {target} cannot be imported. {type(error).__name__}: {error}") from error
    if not (isinstance(cls, type) and issubclass(cls, Model)):
        raise ConfigError(
            f"_target_={target} is not a subclass of foretick.Forecaster or Ranker. Name a class that is."
        )
    if inspect.isabstract(cls):
        raise ConfigError(f"{target} must implement these methods: {', '.join(sorted(cls.__abstractmethods__))}.")
    return cls


def flatten_parameters(spec: Spec) -> dict[str, Any]:
    """The constructor arguments by dotted key. A component adds its name as `slot`, and its arguments as `slot.key`."""
    parameters: dict[str, Any] = {}
    for key, value in spec.items():
        if is_spec(value):
            parameters[key] = value.get("name", value["_target_"])
            parameters |= {f"{key}.{name}": argument for name, argument in flatten_parameters(value).items()}
        elif key == "params" and is_estimator_spec(spec):
            parameters |= {f"params.{name}": argument for name, argument in value.items()}
        elif key not in _METADATA_KEYS:
            parameters[key] = value
    return parameters


def apply_parameters(spec: Spec, parameters: Mapping[str, Any]) -> Spec:
    """A copy of `spec` with `parameters` set. Their keys are dotted, as those of `flatten_parameters` are."""
    updated_spec = dict(spec)
    for key, value in parameters.items():
        slot, _, nested_key = key.partition(".")
        updated_spec[slot] = apply_parameters(updated_spec[slot], {nested_key: value}) if nested_key else value
    return updated_spec


def remove_config_only_defaults(spec: Spec) -> Spec:
    """A copy of `spec` without `CONFIG_ONLY_DEFAULTS` at any depth, as release 0.1.0 composed it."""
    defaults = CONFIG_ONLY_DEFAULTS.get(spec["_target_"], {})
    return {
        key: remove_config_only_defaults(value) if is_spec(value) else value
        for key, value in spec.items()
        if key not in defaults or value != defaults[key]
    }


def describe_type(annotation: Any) -> str:
    """The values that `annotation` allows, as in "a whole number or auto", for error messages."""
    return _translate_type(annotation)[1]


def _validate_arguments(cls: type, arguments: Mapping[str, Any], model_name: str) -> None:
    """Check the names and types of `arguments`. The constructor then receives them unconverted."""
    try:
        _get_signature(cls).bind(**arguments)
    except TypeError as error:
        raise ConfigError(f"The settings of {model_name} do not match the constructor of its class: {error}.") from None
    if "seed" in arguments:
        raise ConfigError(f"{model_name} has a setting named seed, which is reserved. Use self.seed, or rename it.")
    for key, (validator, expected) in _build_validators(cls).items():
        if key in arguments and not validator.isinstance_python(arguments[key]):
            raise ConfigError(f"{model_name}: {format_invalid_value(key, repr(arguments[key]), expected)}")


@functools.lru_cache(maxsize=64)
def _get_signature(cls: type) -> inspect.Signature:
    return inspect.signature(cls)


@functools.lru_cache(maxsize=64)  # bounded, because a user's class is imported again for each command
def _build_validators(cls: type) -> dict[str, tuple[SchemaValidator, str]]:
    """The validator of each annotated attribute of `cls`, and the description of the values that it accepts."""
    try:
        translations = {key: _translate_type(annotation) for key, annotation in typing.get_type_hints(cls).items()}
    except Exception:  # such as a name that is imported only under TYPE_CHECKING, or a recursive alias
        return {}
    return {key: (SchemaValidator(schema), description) for key, (schema, description) in translations.items()}


def _translate_type(annotation: Any) -> tuple[CoreSchema, str]:
    """The pydantic schema of `annotation`, and its description. A type that YAML cannot express accepts any value.

    This uses pydantic's core schemas because every worker builds models, and the rest of pydantic is slow to
    import. `pydantic.TypeAdapter` would also reject, or enforce, a user's arbitrary annotations.
    """
    annotation = annotation.__value__ if isinstance(annotation, typing.TypeAliasType) else annotation
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        schemas, descriptions = zip(*map(_translate_type, members), strict=True)
        # A list comes last, because an alternative after it would read as one of its items.
        alternatives = sorted(descriptions, key=lambda description: description.startswith("a list"))
        return core_schema.union_schema(list(schemas)), " or ".join(alternatives)
    if origin is Literal and members:
        choices = ", ".join(map(str, members))
        return core_schema.literal_schema(list(members)), f"one of {choices}" if len(members) > 1 else choices
    if origin in (list, tuple) and members and all(member in (members[0], ...) for member in members):
        item_schema, item_description = _translate_type(members[0])
        return core_schema.list_schema(item_schema), f"a list, each item {item_description}"
    unchecked = core_schema.any_schema(), str(annotation)
    return _SCALAR_TYPES.get(annotation, unchecked) if type(annotation) is type else unchecked
