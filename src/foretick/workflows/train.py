"""`train`: backtest one configuration."""

from collections.abc import Mapping
from pathlib import Path
from types import EllipsisType
from typing import Any

from foretick.config.settings import Data, Settings, load_settings, resolve_data_argument
from foretick.errors import ConfigError
from foretick.execution.scheduler import SingleJobTask
from foretick.models.base import Forecaster
from foretick.models.specs import build_model
from foretick.orchestration.backtest_setup import run_backtests
from foretick.orchestration.batch import Batch
from foretick.orchestration.results import RunResult
from foretick.orchestration.run_logging import RunSetup, log_run
from foretick.signals import trap_keyboard_interrupt
from foretick.tracking.packaging.user_modules import snapshot_user_modules
from foretick.tracking.schema import RunKind, Tag
from foretick.tracking.store import Store


@trap_keyboard_interrupt()
def train(
    *overrides: str | Mapping[str, Any],
    data: Data | EllipsisType = ...,
    config_dir: str | Path | None = None,
    **keys: Any,
) -> RunResult | Batch[RunResult]:
    """Walk a model forward over the validation and test spans, and log one run for each symbol.

    Settings are given as on the command line (`"model.p=2"`), as mappings (`{"model.p": 2}`) or as keywords
    (`model="svr"`, `backtest={"test": 100}`). `data` is a DataFrame, a Series, a dict of them by symbol, a path or
    the name of a source. `model` may be a Forecaster of your own.
    """
    settings = load_settings("train", [*overrides, keys], resolve_data_argument(data), config_dir)
    with snapshot_user_modules(settings.modules):
        check_train(settings)
        return run_backtests(settings.pin_models(), _make_task, jobs_per_symbol=1)


def check_train(settings: Settings) -> None:
    """Raise `ConfigError` for a setting that is invalid, or that has no effect on a train run."""
    if range_keys := sorted(key for key in settings.config.explicit_keys if "space" in key.split(".")):
        raise ConfigError(f"{range_keys[0]} has no effect on a train run. Use `foretick sweep`.")
    settings.validate_models()
    for key, spec in settings.config.specs.items():
        _reject_unused_settings(build_model(spec), key, settings.config.changed_keys)


def _reject_unused_settings(model: Forecaster, key: str, changed_keys: frozenset[str]) -> None:
    """An unused setting at its default is accepted, so that a run's printed parameters are valid overrides."""
    for name, cause in (model.idle_settings() or {}).items():
        if f"{key}.{name}" in changed_keys:
            raise ConfigError(f"{key}.{name} has no effect with {cause}. Leave it out, or change that too.")
    for slot, component in model.parts.items():
        _reject_unused_settings(component, f"{key}.{slot}", changed_keys)


def _make_task(store: Store, setup: RunSetup) -> SingleJobTask[RunResult]:
    run_spec = setup.run_spec
    return SingleJobTask(
        run_spec.symbol,
        f"{run_spec.model_name} on {run_spec.symbol}",
        setup.report_job,
        lambda outcome: log_run(store, setup, outcome, {Tag.KIND: RunKind.TRAIN}),
    )
