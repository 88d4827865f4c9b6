"""The schema of a composed config, and the messages for values that violate it.

Validation is strict, so no value is converted: 1 stays an int, "5" is not a number, and neither is true. The
constructor arguments of models are validated against their classes, in `foretick.models.specs`.
"""

import dataclasses
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from foretick.config.override_merge import suggest_choice
from foretick.data.prices import DataRequest
from foretick.errors import ConfigError, format_invalid_value
from foretick.evaluation.selection import SelectionRule
from foretick.evaluation.splits import Mode
from foretick.models.specs import describe_type

_POSITIVE_COUNT = Field(gt=0, description="a whole number above 0, or null")
_POSITIVE_SECONDS = Field(gt=0, description="a number of seconds above 0, or null")


class Section(BaseModel):
    """A mapping of config keys. A field's `description` states its allowed values, where its type alone does not.

    A field that stores its number is annotated `int | float`, because pydantic converts an int to a plain `float`.
    """

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class BacktestSettings(Section):
    test: int | float | str | None
    validation: int | float | str | None
    refit_every: int | None
    validation_refit_every: int | None
    window: int | None
    mode: Mode
    level: float = Field(gt=0, lt=1, description="a fraction between 0 and 1, such as 0.9")
    var_levels: list[Annotated[float, Field(ge=0.8, le=0.9999)]] = Field(
        max_length=10, description="a list of up to 10 fractions from 0.8 to 0.9999, such as [0.975,0.99]"
    )


class TrackingSettings(Section):
    experiment: str = Field(min_length=1, max_length=250, pattern=r"\S", description="text, 1 to 250 characters long")
    run_name: str | None


class EngineSettings(Section):
    name: Literal["local", "ray"]
    workers: int | None = _POSITIVE_COUNT
    address: str | None = None


class SweepSettings(Section):
    trials: int | None = _POSITIVE_COUNT
    timeout: int | float | None = _POSITIVE_SECONDS
    metric: str | None
    selection: SelectionRule
    sampler: Literal["tpe", "grid", "random"]
    models: list[str]
    batch: int = Field(gt=0, description="a whole number above 0")
    prune: bool
    trial_timeout: int | float | None = _POSITIVE_SECONDS
    storage: str | None


# `DataRequest` declares the keys of `data` and checks their values. It is a plain dataclass, as saved models use it.
_DATA_FIELDS: dict[str, Any] = {
    field.name: (field.type, field) for field in dataclasses.fields(DataRequest) if field.name != "symbols"
}
DataSettings = create_model("DataSettings", __base__=Section, **_DATA_FIELDS)


class TrainConfig(Section):
    """conf/train.yaml. A preset's `sweep` section may be present and incomplete, and is ignored."""

    target: str
    horizon: int
    seed: int = Field(ge=0, lt=2**32, description="a whole number between 0 and 4294967295")
    output_dir: str | None
    backtest: BacktestSettings
    tracking: TrackingSettings
    engine: EngineSettings
    data: DataSettings  # type: ignore[valid-type]
    model: Any = None
    hybrid: Any = None
    models: Any = None
    strategy: dict[str, Any] | None = None
    plan: Any = None
    sweep: Any = None


class SweepConfig(TrainConfig):
    """conf/sweep.yaml."""

    sweep: SweepSettings


def validate_config(config_name: str, values: dict[str, Any]) -> TrainConfig:
    """Validate the `values` composed from conf/`config_name`.yaml. Raise ConfigError for the first invalid key."""
    schema = SweepConfig if config_name == "sweep" else TrainConfig
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise ConfigError(_format_error(error.errors()[0], schema, values)) from None


def _format_error(details: ErrorDetails, section: type[Section], values: Any, depth: int = 0) -> str:
    """Follow the error's location from `section`, which is `depth` keys below the top level, to the invalid key."""
    key = ".".join(map(str, details["loc"][: depth + 1]))
    if depth == len(details["loc"]):
        return f"{key}={values} is invalid: {key} holds several settings. Set one of them, as in {key}.KEY=VALUE."
    name = str(details["loc"][depth])
    if (field := section.model_fields.get(name)) is None:
        return f"{key} is not a setting. {suggest_choice(name, section.model_fields)}"
    if name not in values:
        return f"{key} is missing. Set it in the config."
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
        return _format_error(details, field.annotation, values[name], depth + 1)
    return format_invalid_value(key, values[name], field.description or describe_type(field.annotation))
