"""The settings of `foretick simulate`, which are a few keys of conf/train.yaml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foretick.config.compose import compose_config, expand_config_multirun
from foretick.config.override_parser import parse_overrides
from foretick.config.schema import validate_config
from foretick.config.settings import Overrides
from foretick.errors import ConfigError
from foretick.reporting.output_files import validate_output_directory
from foretick.trading.strategies import Strategy, build_strategy

_SECTIONS = ("strategy", "output_dir", "tracking")


@dataclass(frozen=True)
class SimulationSettings:
    """`experiment` is None unless an override sets it."""

    strategy: Strategy | None
    output_dir: Path | None
    experiment: str | None
    run_name: str | None


def plan_simulations(arguments: Sequence[str], config_dir: Path | None) -> list[list[str | Mapping[str, Any]]]:
    """The overrides of each combination of a multirun. As in `train`, each has a subdirectory of `output_dir`."""
    combinations, plans = expand_config_multirun(arguments, config_dir), list[list[str | Mapping[str, Any]]]()
    for index, combination in enumerate(combinations):
        directory = {override.key: override.value for override in parse_overrides(combination)}.get("output_dir")
        has_subdirectory = directory and len(combinations) > 1
        plans.append([*combination, *([{"output_dir": Path(str(directory), str(index))}] if has_subdirectory else [])])
    return plans


def load_simulation_settings(
    overrides: Overrides, stored_section: Mapping[str, Any] | None, config_dir: str | Path | None
) -> SimulationSettings:
    """`stored_section` is the traded run's own `strategy` section, which applies unless an override selects one."""
    parsed = parse_overrides(overrides)
    if keys := [override.key for override in parsed if override.key.partition(".")[0] not in _SECTIONS]:
        raise ConfigError(
            f"{keys[0]} is not a setting of simulate, which trades stored forecasts. Its settings are strategy=NAME, "
            "strategy.* such as strategy.cost_bps, output_dir and tracking.*."
        )
    if stored_section and all(override.key not in ("strategy", "strategy.name") for override in parsed):
        parsed = parse_overrides([{"strategy": stored_section}]) + parsed
    config = compose_config("train", parsed, config_dir)
    values = validate_config("train", config.values | {"data": {"source": "file"}})
    return SimulationSettings(
        build_strategy(values.strategy) if values.strategy else None,
        validate_output_directory(values.output_dir, "output_dir") if values.output_dir else None,
        values.tracking.experiment if "tracking.experiment" in config.explicit_keys else None,
        values.tracking.run_name,
    )
