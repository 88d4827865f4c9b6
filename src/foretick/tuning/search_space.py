"""Search spaces: the `space` blocks of a config, as conditional Optuna distributions."""

import itertools
import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from foretick.errors import ConfigError
from foretick.limits import MAX_RANGE_SIZE, check_limit
from foretick.models.estimators import build_estimator
from foretick.models.specs import Spec, apply_parameters, build_model, is_estimator_spec, is_spec

type Point = dict[str, Any]
"""One trial's value for each active dimension, by name."""

MODEL_DIMENSION = "model"
"""The dimension that chooses among `sweep.models`."""
_CONTINUOUS_GRID_SIZE = 5
_RANGE_KEYS = ("low", "high", "log", "step", "choices", "when", "first", "baseline")


@dataclass(frozen=True)
class Dimension:
    """One hyperparameter. It is active only where each dimension in `conditions` has one of the listed values.

    `initial_value` is the range's `first`, or else the setting's default. `baseline_values` holds the range's
    `baseline`, if it has one. With `keeps_default` the default is not a number, as in `gamma=scale`, and the default
    point omits the dimension. Optuna stores only scalars, so a choice that is a list is its JSON text in a point, and
    `list_choices` maps that text back to the list.
    """

    name: str
    distribution: BaseDistribution
    conditions: Mapping[str, list[Any]]
    initial_value: Any
    default_value: Any
    baseline_values: tuple[Any, ...] = ()
    keeps_default: bool = False
    list_choices: Mapping[str, list[Any]] = field(default_factory=dict)

    def is_active(self, point: Point) -> bool:
        return all(name in point and point[name] in values for name, values in self.conditions.items())

    @property
    def is_continuous(self) -> bool:
        distribution = self.distribution
        return isinstance(distribution, FloatDistribution) and distribution.step is None and not distribution.single()

    @property
    def summary(self) -> str:
        """Stored as a param of the sweep's run. Resuming compares it, so its format must not change."""
        if isinstance(self.distribution, IntDistribution | FloatDistribution):
            return f"{self.distribution.low:g} to {self.distribution.high:g}{' (log)' if self.distribution.log else ''}"
        return ", ".join(map(str, self.values))

    def __contains__(self, value: Any) -> bool:
        if isinstance(self.distribution, FloatDistribution) and self.is_continuous:
            return type(value) in (int, float) and self.distribution.low <= value <= self.distribution.high
        return value in self.values

    @cached_property
    def values(self) -> list[Any]:
        """Every value of a discrete distribution, or the grid values of a continuous one."""
        distribution = self.distribution
        if isinstance(distribution, CategoricalDistribution):
            return list(distribution.choices)
        if isinstance(distribution, IntDistribution):
            return list(range(distribution.low, distribution.high + 1, distribution.step))
        assert isinstance(distribution, FloatDistribution)
        low, high, step = distribution.low, distribution.high, distribution.step
        value_count = round((high - low) / step) + 1 if step else _CONTINUOUS_GRID_SIZE
        values = (np.geomspace if distribution.log else np.linspace)(low, high, value_count)
        return list(dict.fromkeys(_round_value(value, low, high) for value in values.tolist()))

    def suggest_value(self, trial: optuna.Trial) -> Any:
        name, distribution = self.name, self.distribution
        if isinstance(distribution, CategoricalDistribution):
            return trial.suggest_categorical(name, distribution.choices)
        if isinstance(distribution, IntDistribution):
            return trial.suggest_int(
                name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
            )
        assert isinstance(distribution, FloatDistribution)
        low, high = distribution.low, distribution.high
        value = trial.suggest_float(name, low, high, step=distribution.step, log=distribution.log)
        return _round_value(value, low, high)


@dataclass(frozen=True)
class SearchSpace:
    """With several `specs`, a point names one under `MODEL_DIMENSION`, and that name prefixes its other dimensions."""

    specs: Mapping[str, Spec]
    dimensions: tuple[Dimension, ...]

    def make_model_spec(self, point: Point) -> Spec:
        list_choices = {dimension.name: dimension.list_choices for dimension in self.dimensions}
        point = {name: list_choices.get(name, {}).get(value, value) for name, value in point.items()}
        if len(self.specs) == 1:
            return apply_parameters(next(iter(self.specs.values())), point)
        parameters = {name.partition(".")[2]: value for name, value in point.items() if name != MODEL_DIMENSION}
        return apply_parameters(self.specs[point[MODEL_DIMENSION]], parameters)

    def get_distributions(self, point: Point) -> dict[str, BaseDistribution]:
        return {dimension.name: dimension.distribution for dimension in self.dimensions if dimension.name in point}

    def suggest_point(self, trial: optuna.Trial, fixed_values: Point) -> Point:
        """Sample each active dimension that is not in `fixed_values`."""
        point: Point = {}
        for dimension in self.dimensions:
            if dimension.is_active(point):
                name = dimension.name
                point[name] = fixed_values[name] if name in fixed_values else dimension.suggest_value(trial)
        return point

    @property
    def initial_values(self) -> Point:
        """The `initial_value` of each dimension whose range contains it."""
        return {
            dimension.name: dimension.initial_value
            for dimension in self.dimensions
            if dimension.initial_value in dimension
        }

    @cached_property
    def default_points(self) -> list[Point]:
        """Each model's default config, where the space contains it."""
        return [point for name in self.specs if (point := self._make_reference_point(name, False)) is not None]

    @property
    def baseline_points(self) -> list[Point]:
        """Each model's default config with the `baseline` values of its ranges, where the space contains that."""
        return [point for name in self.specs if (point := self._make_reference_point(name, True)) is not None]

    def _make_reference_point(self, model_name: str, is_baseline: bool) -> Point | None:
        point: Point = {MODEL_DIMENSION: model_name} if len(self.specs) > 1 else {}
        for dimension in self.dimensions[len(point) :]:
            if not dimension.is_active(point):
                continue
            if is_baseline and dimension.baseline_values:
                values = dimension.baseline_values
            else:
                values = dimension.default_value, dimension.initial_value
            if contained_values := [value for value in values if value in dimension]:
                point[dimension.name] = contained_values[0]
            elif values is dimension.baseline_values or not dimension.keeps_default:
                return None
        return point

    def build_grid(self, max_size: int) -> list[Point] | None:
        """Every point of the grid, or None if there are more than `max_size`."""
        points = list(itertools.islice(self._iterate_points({}, 0), max_size + 1))
        return points if len(points) <= max_size else None

    @property
    def is_discrete(self) -> bool:
        return not any(dimension.is_continuous for dimension in self.dimensions)

    def _iterate_points(self, point: Point, index: int) -> Iterator[Point]:
        """Every completion of `point` over the dimensions from `index` on."""
        if index == len(self.dimensions):
            yield point
        elif (dimension := self.dimensions[index]).is_active(point):
            for value in dimension.values:
                yield from self._iterate_points(point | {dimension.name: value}, index + 1)
        else:
            yield from self._iterate_points(point, index + 1)


def build_search_space(specs: Mapping[str, Spec], explicit_keys: Collection[str], target: str) -> SearchSpace:
    """`specs` is keyed by config key, such as `model`. A setting whose key is in `explicit_keys` is not searched."""
    if len(specs) == 1:
        ((key, spec),) = specs.items()
        return SearchSpace(specs, tuple(_build_dimensions(spec, key, "", {}, explicit_keys, target)))
    specs_by_name = {key.rpartition(".")[2]: spec for key, spec in specs.items()}
    names = list(specs_by_name)
    dimensions = [Dimension(MODEL_DIMENSION, CategoricalDistribution(names), {}, names[0], names[0])]
    for key, name in zip(specs, names, strict=True):
        dimensions += _build_dimensions(specs[key], key, f"{name}.", {MODEL_DIMENSION: [name]}, explicit_keys, target)
    return SearchSpace(specs_by_name, tuple(dimensions))


def _build_dimensions(
    spec: Spec,
    key: str,
    prefix: str,
    inherited_conditions: dict[str, list[Any]],
    explicit_keys: Collection[str],
    target: str,
) -> list[Dimension]:
    """The dimensions of `spec`, whose config key is `key`, and of its components. Each name has `prefix`."""
    settings = _collect_settings(spec)
    ranges = _get_validated_ranges(settings, key)
    argument_limits = build_model(spec).argument_limits
    dimensions: dict[str, Dimension] = {}
    for name in _sort_by_dependency(ranges, key):
        entry, range_key = ranges[name], f"{key}.space.{name}"
        overridden_keys = [setting for setting in explicit_keys if f"{setting}.".startswith(f"{range_key}.")]
        conditions = dict(inherited_conditions)
        # An estimator that is passed as an instance sets its params, which then only give a range its default.
        is_fixed = f"{key}.{name}" in explicit_keys and not (name.startswith("params.") and overridden_keys)
        exclusion_reason = f"{key}.{name} is set" if is_fixed else None
        for setting, allowed in (entry.get("when") or {}).items():
            allowed_values = allowed if isinstance(allowed, list) else [allowed]
            if setting in dimensions:
                conditions[prefix + setting] = list(map(_encode_choice, allowed_values))
            elif setting != "target" and setting not in settings:
                raise ConfigError(f"{range_key}.when names {setting}, which is not one of {key}'s settings.")
            elif (value := target if setting == "target" else settings[setting]) not in allowed_values:
                exclusion_reason = f"it does not apply with {setting}={value}"
        if not exclusion_reason:
            distribution = _parse_distribution(entry, range_key, explicit_keys, settings[name])
            _check_range_limits(distribution, range_key, argument_limits.get(name))
            is_numeric_range = not isinstance(distribution, CategoricalDistribution)
            baseline, choices = _encode_choice(entry.get("baseline")), [] if is_numeric_range else entry["choices"]
            dimensions[name] = Dimension(
                prefix + name,
                distribution,
                conditions,
                initial_value=_encode_choice(entry.get("first", settings[name])),
                default_value=_encode_choice(settings[name]),
                baseline_values=() if baseline is None else (baseline,),
                list_choices={_encode_choice(choice): choice for choice in choices if isinstance(choice, list)},
                keeps_default=is_numeric_range and not isinstance(settings[name], int | float) and not overridden_keys,
            )
            if f"{range_key}.baseline" in explicit_keys and baseline is not None and baseline not in dimensions[name]:
                raise ConfigError(
                    f"{range_key}.baseline={baseline} is outside the range ({dimensions[name].summary}). Change it."
                )
        elif overridden_keys:
            raise ConfigError(
                f"{overridden_keys[0]} has no effect: {name} is not searched, because {exclusion_reason}."
            )
    component_dimensions = [
        _build_dimensions(component, f"{key}.{slot}", f"{prefix}{slot}.", inherited_conditions, explicit_keys, target)
        for slot, component in spec.items()
        if is_spec(component)
    ]
    return [*dimensions.values(), *itertools.chain(*component_dimensions)]


def _collect_settings(spec: Spec) -> Spec:
    """`spec`, and for an estimator the value of each parameter as `params.NAME`, including defaults and nested ones."""
    if not is_estimator_spec(spec):
        return spec
    values = build_estimator(spec["estimator"], spec["params"]).get_params() | spec["params"]
    return spec | {f"params.{name}": value for name, value in values.items()}


def _sort_by_dependency(ranges: Mapping[str, Mapping[str, Any]], key: str) -> list[str]:
    """The names of `ranges`, each after those in its `when`. Sampling depends on this order, so ties keep theirs."""
    dependencies = {name: set(entry.get("when") or {}) & set(ranges) for name, entry in ranges.items()}
    pending = sorted(ranges, key=lambda name: len(dependencies[name]))
    ordered: list[str] = []
    while pending:
        if not (ready := [name for name in pending if dependencies[name].issubset(ordered)]):
            raise ConfigError(f"The `when` conditions of {', '.join(pending)} in {key}.space form a cycle. Remove one.")
        pending.remove(ready[0])
        ordered.append(ready[0])
    return ordered


def _get_validated_ranges(spec: Spec, key: str) -> dict[str, Mapping[str, Any]]:
    """The entries of the spec's `space` block that are not null, by setting."""
    if not isinstance(space := spec.get("space") or {}, Mapping):
        raise ConfigError(f"{key}.space={space} must hold a range for each setting, as in {key}.space.NAME.high=5.")
    if is_estimator_spec(spec) and isinstance(parameter_ranges := space.get("params"), Mapping):
        space = {**space, "params": None, **{f"params.{name}": entry for name, entry in parameter_ranges.items()}}
    ranges = {name: entry for name, entry in space.items() if entry is not None}
    for name, entry in ranges.items():
        range_key = f"{key}.space.{name}"
        if name not in spec and is_estimator_spec(spec):
            names = [setting for setting in spec if setting.startswith("params.")]
            parameter = name.removeprefix("params.")
            matches = [setting for setting in names if setting.endswith((f".{parameter}", f"__{parameter}"))]
            fix = f"Use {key}.space.{matches[0]}." if matches else f"Its parameters are: {', '.join(names)}."
            raise ConfigError(f"{range_key} is not a setting of {key} or of {spec['estimator']}. {fix}")
        if name not in spec or not isinstance(entry, Mapping):
            examples = "{low:1,high:5} or {choices:[1,5]}"
            raise ConfigError(f"{range_key} must be a range for one of {key}'s settings, such as {examples}.")
        if not isinstance(when := entry.get("when") or {}, Mapping):
            raise ConfigError(f"{range_key}.when={when} must name settings and their values, as in {{kernel:[rbf]}}.")
        if unknown_keys := sorted(set(entry) - set(_RANGE_KEYS), key=str):
            raise ConfigError(
                f"{range_key}.{unknown_keys[0]} is not a setting. The keys are: {', '.join(_RANGE_KEYS)}."
            )
    return ranges


def _parse_distribution(
    entry: Mapping[str, Any], range_key: str, explicit_keys: Collection[str], default: Any
) -> BaseDistribution:
    # An override is merged into the YAML file's entry, so overridden bounds take precedence over the file's choices.
    has_explicit_bounds = any(f"{range_key}.{key}" in explicit_keys for key in ("low", "high"))
    try:
        if (choices := entry.get("choices")) is not None and not has_explicit_bounds:
            if not isinstance(choices, list) or any(isinstance(choice, dict) for choice in choices):
                raise ValueError(f"choices={choices} must be a list of single values or of lists")
            return CategoricalDistribution(list(dict.fromkeys(map(_encode_choice, choices))))
        low, high, step, log = entry.get("low"), entry.get("high"), entry.get("step"), bool(entry.get("log"))
        if not (isinstance(low, int | float) and isinstance(high, int | float) and math.isfinite(high - low)):
            raise ValueError("give numbers for both low and high, or a list of choices")
        if isinstance(low, int) and isinstance(high, int) and float not in (type(step), type(default)):
            return IntDistribution(low, high, log, step or 1)
        return FloatDistribution(low, high, log, step)
    except (OverflowError, TypeError, ValueError) as error:
        raise ConfigError(f"{range_key} is not a valid range: {str(error).rstrip('.')}.") from None


def _encode_choice(value: Any) -> Any:
    """A list as JSON text, which is also its form in an override. Any other value is returned unchanged."""
    return json.dumps(value, separators=(",", ":"), default=repr) if isinstance(value, list | tuple) else value


def _check_range_limits(distribution: BaseDistribution, range_key: str, argument_limit: int | None) -> None:
    """Check the largest value against the model's `argument_limit`, and the number of values without listing them."""
    if isinstance(distribution, CategoricalDistribution):
        for choice in distribution.choices:
            if argument_limit and isinstance(choice, int | float):
                check_limit(f"{choice} in {range_key}.choices", choice, argument_limit, "Remove it.")
        return
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    if argument_limit:
        check_limit(f"{range_key}.high={high}", high, argument_limit)
    if step:
        subject = f"The number of values in {range_key}, from {low} to {high} in steps of {step},"
        check_limit(subject, (high - low) / step + 1, MAX_RANGE_SIZE, f"Narrow the range, or raise {range_key}.step.")


def _round_value(value: float, low: float, high: float) -> float:
    """To six significant digits within the bounds, so that passing a trial's printed value to `train` reproduces it."""
    return min(max(float(f"{value:.6g}"), low), high)
