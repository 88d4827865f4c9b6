"""Typed, validated settings from a composed config. No Hydra or OmegaConf object passes this module."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType
from typing import Any

import pandas as pd

from foretick.config.compose import ComposedConfig, compose_config
from foretick.config.override_parser import is_text_key, parse_overrides
from foretick.config.schema import BacktestSettings, EngineSettings, SweepSettings, TrackingSettings, validate_config
from foretick.data.panel import Panel
from foretick.data.prices import DataRequest, Prices
from foretick.data.readers.column_names import is_price_name
from foretick.data.sources.dispatch import Frames, expand_symbols, load, load_frame
from foretick.data.symbol_mappings import MAPPING_KEYS, format_symbol_mapping
from foretick.data.targets import Target
from foretick.data.universe import load_universe
from foretick.errors import ConfigError, require_value
from foretick.evaluation.pretraining import pin_spec
from foretick.evaluation.ranking.backtest import check_scored_origins
from foretick.evaluation.run_spec import RunSpec, make_model_input
from foretick.evaluation.splits import plan_spans
from foretick.limits import check_limit
from foretick.models.base import Forecaster, collect_requirements
from foretick.models.specs import build_model, is_spec
from foretick.reporting.output_files import validate_output_directory
from foretick.tracking.packaging.code_bundle import find_user_modules
from foretick.tracking.packaging.notebook_export import export_main_classes
from foretick.tracking.workspace import Workspace
from foretick.trading.strategies import Strategy, build_strategy

type Overrides = Sequence[str | Mapping[str, Any]]
type Data = pd.DataFrame | pd.Series | Mapping[str, pd.DataFrame | pd.Series] | str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    """The inputs of a train, sweep or diagnose command.

    `requests` has one entry per symbol, or one for the universe of `target=rank`. `frame` is the table of prices
    that the caller passed as `data`, if any. `sweep` is None outside a sweep.
    """

    config: ComposedConfig
    requests: list[DataRequest]
    frame: Frames | None
    target: Target
    horizon: int
    seed: int
    backtest: BacktestSettings
    tracking: TrackingSettings
    engine: EngineSettings
    sweep: SweepSettings | None
    output_dir: Path | None
    strategy: Strategy | None

    def load_prices(self, request: DataRequest) -> Prices:
        if self.target.kind == "rank":
            return load_universe(request, Workspace.find_nearest().cache_directory, self.frame)
        return (
            load(request, Workspace.find_nearest().cache_directory)
            if self.frame is None
            else load_frame(self.frame, request)
        )

    def make_run_spec(self, request: DataRequest, prices: Prices) -> RunSpec:
        """The run spec of the config's model, or of the first entry of `sweep.models`."""
        target, backtest = self.target.set_base_bar(prices.table), self.backtest
        spans = plan_spans(
            bars := make_model_input(target, prices.table),
            self.horizon,
            backtest.test,
            backtest.validation,
            backtest.refit_every,
            backtest.window,
            backtest.mode,
            backtest.validation_refit_every,
        )
        if isinstance(bars, Panel):
            check_scored_origins(bars, spans)
        # A live forecast reads the files again, possibly from another working directory.
        make_portable = Workspace.find_nearest().make_portable_path
        request = replace(
            request,
            path=request.path and make_portable(request.path),
            members=request.members and make_portable(request.members),
            calendars=prices.calendars,
        )
        model_spec = next(iter(self.config.specs.values()))
        metadata = prices.symbol, prices.source, prices.adjustment, prices.interval, prices.calendar
        run_spec = RunSpec(model_spec, self.seed, target, spans, backtest.level, request, *metadata)
        has_risk = spans.mode == "rolling" and target.kind != "rank"
        var_levels = tuple(sorted(set(backtest.var_levels))) if has_risk else ()
        return replace(run_spec, widen_stale_intervals=True, adapt_volatility_intervals=True, var_levels=var_levels)

    @property
    def modules(self) -> frozenset[str]:
        """The top-level modules that define the user's model classes."""
        return frozenset(
            module for spec in self.config.specs.values() if is_spec(spec) for module in find_user_modules(spec)
        )

    def validate_models(self) -> None:
        """Raise ConfigError, before any work starts, for an invalid model argument or an unsupported target."""
        for key, spec in self.config.specs.items():
            if not is_spec(spec):
                raise ConfigError(f"The config of {key} has no _target_, the dotted name of its class.")
            model = build_model(spec, self.seed)
            model.check_kind(self.target.kind)
            _check_model_declarations(model, key)
            if not self.target.features:
                _reject_feature_arguments(model, key)
            pin_spec(spec, key)

    def pin_models(self) -> Settings:
        """A copy whose specs have their `Model.pin_arguments`, so that every run of a command stores the same ones."""
        specs = {key: pin_spec(spec, key) if is_spec(spec) else spec for key, spec in self.config.specs.items()}
        if "models" in self.config.values:
            specs = {"models": {key.removeprefix("models."): spec for key, spec in specs.items()}}
        return replace(self, config=replace(self.config, values=self.config.values | specs))


def load_settings(config_name: str, overrides: Overrides, data: Data | None, config_dir: str | Path | None) -> Settings:
    """Compose conf/`config_name`.yaml and validate it. `data` is a table of prices, a path or the name of a source."""
    frame = _convert_to_frame(data)
    data_overrides = _make_data_overrides(data) if frame is None else ["data=file"]
    config = compose_config(config_name, parse_overrides([*data_overrides, *overrides]), config_dir)
    config = replace(config, values=_export_model_classes(config.values))
    data_values, symbols = _split_symbols(config.values["data"])
    validated = validate_config(config_name, config.values | {"data": data_values})
    request = DataRequest(**dict(validated.data))
    if "data.feature_lag" in config.changed_keys and not request.features:
        raise ConfigError(
            f"data.feature_lag={request.feature_lag} has no effect without data.features. "
            "Set data.features, or remove data.feature_lag."
        )
    target = Target(validated.target, request.features, request.feature_lag)
    _reject_inapplicable_keys(config, target)
    request = request if frame is None else replace(request, source="frame")
    is_ranking = target.kind == "rank"
    requests = [replace(request, symbols=tuple(symbols))] if is_ranking else expand_symbols(request, symbols, frame)
    if strategy := build_strategy(validated.strategy) if validated.strategy else None:
        strategy.check_backtest(target.name, validated.backtest.mode)
    output_dir = validate_output_directory(validated.output_dir, "output_dir") if validated.output_dir else None
    if output_dir and request.path and output_dir.resolve() == Path(request.path).expanduser().resolve():
        raise ConfigError(
            f"output_dir={output_dir} is also data.path, the directory of prices, where the output would be read as "
            "symbols. Choose another directory."
        )
    return Settings(
        config=config,
        requests=requests,
        frame=frame,
        target=target,
        horizon=validated.horizon,
        seed=validated.seed,
        backtest=validated.backtest,
        tracking=validated.tracking,
        engine=validated.engine,
        sweep=validated.sweep if config_name == "sweep" else None,
        output_dir=output_dir,
        strategy=strategy,
    )


def resolve_data_argument(data: Data | EllipsisType) -> Data | None:
    """None if the caller omitted `data`. A None or {} that was passed is usually the result of a failed download."""
    if data is None or (isinstance(data, Mapping) and not data):
        raise ConfigError(
            f"data={data} holds no prices. Pass a DataFrame, a Series or a path, or omit data to use the source that "
            "the overrides select, which by default is the S&P 500 sample."
        )
    return None if data is ... else data


def _reject_inapplicable_keys(config: ComposedConfig, target: Target) -> None:
    if target.kind != "rank" and config.values["data"].get("members"):
        raise ConfigError(f"data.members has no effect with target={target.name}. Remove it, or set target=rank.")
    if target.kind == "rank":
        require_value(
            (mode := config.values["backtest"]["mode"]) == "rolling", "backtest.mode", mode, "rolling with target=rank"
        )
        if keys := sorted(config.changed_keys & {"backtest.level", "backtest.var_levels"}):
            raise ConfigError(f"{keys[0]} has no effect with target=rank, whose scores have no intervals. Remove it.")


def _reject_feature_arguments(model: Forecaster, key: str) -> None:
    """Raise ConfigError if `model`, whose config key is `key`, or a component needs `data.features`."""
    if model.feature_argument and getattr(model, model.feature_argument):
        raise ConfigError(
            f"{key}.{model.feature_argument}=true has no effect without data.features. Set data.features too."
        )
    for slot, component in model.parts.items():
        _reject_feature_arguments(component, f"{key}.{slot}")


def _check_model_declarations(model: Forecaster, key: str) -> None:
    """Check the optional properties of `model`, whose config key is `key`, and of its components."""
    for name in ("warmup", "memory", "argument_limits"):
        if callable(getattr(type(model), name)):
            raise ConfigError(f"{type(model).__name__}.{name} is a method. Decorate it with @property.")
    for name, limit in model.argument_limits.items():
        if isinstance(value := getattr(model, name), int):
            check_limit(f"{key}.{name}={value}", value, limit)
    for slot, component in model.parts.items():
        _check_model_declarations(component, f"{key}.{slot}")
    with suppress(AttributeError, LookupError, RuntimeError, TypeError):  # a user's property may need a fitted model
        collect_requirements(model)


def _convert_to_frame(data: Data | None) -> Frames | None:
    """In-memory prices, or None for other `data`. A Series' name and a mapping's keys are symbols."""
    if isinstance(data, pd.Series):
        is_symbol = isinstance(data.name, str) and data.name.strip() and not is_price_name(data.name)
        return data.to_frame("close").assign(symbol=data.name) if is_symbol else data.to_frame("close")
    if isinstance(data, Mapping) and data and all(isinstance(item, pd.DataFrame | pd.Series) for item in data.values()):
        return {str(symbol): item for symbol, item in data.items()}
    return data if isinstance(data, pd.DataFrame) else None


def _export_model_classes(values: dict[str, Any]) -> dict[str, Any]:
    """A copy of the config's `values` in which no model's `_target_` refers to `__main__`."""
    values = {key: _export_model_classes(value) if key == "models" else value for key, value in values.items()}
    return {key: export_main_classes(value) if is_spec(value) else value for key, value in values.items()}


def _make_data_overrides(data: Data | None) -> Overrides:
    """The overrides for `data` that is a path, the name of a source, a mapping of `data` keys, or None."""
    if not isinstance(data, str | os.PathLike | Mapping | None):
        raise ConfigError(f"data must be a DataFrame or Series with dates, or a path, not a {type(data).__name__}.")
    if isinstance(data, os.PathLike) or (isinstance(data, str) and any(character in data for character in "./\\")):
        return ["data=file", {"data.path": data}]
    return [] if data is None else [{"data": data}]


def _split_symbols(data_section: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Split the `data` section into the `DataRequest` fields that all symbols share, and the distinct symbols.

    An integer under a text key, such as `start: 2020` or `close_column: 5`, becomes text. A ticker cannot be recovered
    in that way, because YAML reads 000010 as 8 and ON as true.
    """
    symbols = _wrap_in_list(data_section.get("symbol"))
    if invalid_symbols := [symbol for symbol in symbols if not isinstance(symbol, str)]:
        raise ConfigError(
            f"data.symbol was read as {invalid_symbols[0]!r}, not as text, and may have lost its leading zeros or its "
            "meaning. Put the ticker in quotes, as in symbol: '000001'."
        )
    values = {
        key: str(value) if type(value) is int and is_text_key(f"data.{key}") else value
        for key, value in data_section.items()
    }
    for key, value in data_section.items():
        if f"data.{key}" in MAPPING_KEYS and isinstance(value, Mapping):
            values[key] = format_symbol_mapping(f"data.{key}", value)
    features = tuple(_wrap_in_list(data_section.get("features")))
    return values | {"symbol": None, "features": features}, list(dict.fromkeys(symbols))


def _wrap_in_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
