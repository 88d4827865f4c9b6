"""`sweep`: tune hyperparameters on the validation span, and score only the winner on the test span."""

from collections.abc import Mapping
from pathlib import Path
from types import EllipsisType
from typing import Any

from foretick.config.settings import Data, Settings, load_settings, resolve_data_argument
from foretick.evaluation.objectives import get_objective
from foretick.orchestration.backtest_setup import run_backtests
from foretick.orchestration.batch import Batch
from foretick.orchestration.results import SweepResult
from foretick.orchestration.sweep_task import SweepTask
from foretick.signals import trap_keyboard_interrupt
from foretick.tracking.packaging.user_modules import snapshot_user_modules
from foretick.tuning.search_options import SearchOptions, list_grid_points, resolve_metric
from foretick.tuning.search_space import build_search_space
from foretick.tuning.study import open_database_storage

_DEFAULT_TRIAL_COUNT = 30


@trap_keyboard_interrupt()
def sweep(
    *overrides: str | Mapping[str, Any],
    data: Data | EllipsisType = ...,
    config_dir: str | Path | None = None,
    **keys: Any,
) -> SweepResult | Batch[SweepResult]:
    """Search a model's settings, or resume that search, in one study per symbol. Arguments are as for `train`."""
    settings = load_settings("sweep", [*overrides, keys], resolve_data_argument(data), config_dir)
    with snapshot_user_modules(settings.modules):
        settings = settings.pin_models()
        options = make_search_options(settings)
        assert settings.sweep
        storage = open_database_storage(settings.sweep.storage) if settings.sweep.storage else None
        return run_backtests(
            settings,
            lambda store, setup: SweepTask(store, setup, options, storage),
            jobs_per_symbol=options.trial_count + 1,
            require_workers=options.trial_timeout is not None,  # a timeout terminates the job's process
        )


def make_search_options(settings: Settings) -> SearchOptions:
    """Raises `ConfigError` for an invalid model, search space or `sweep.metric`."""
    assert settings.sweep
    settings.validate_models()
    space = build_search_space(settings.config.specs, settings.config.explicit_keys, settings.target.name)
    grid = list_grid_points(space, settings.sweep.sampler)
    return SearchOptions(
        space=space,
        grid=grid,
        max_trials=settings.sweep.trials or (None if settings.sweep.sampler == "grid" else _DEFAULT_TRIAL_COUNT),
        metric=resolve_metric(settings.sweep.metric, get_objective(settings.target.kind), settings.strategy),
        sampler=settings.sweep.sampler,
        batch_size=settings.sweep.batch,
        prune=settings.sweep.prune,
        timeout=settings.sweep.timeout,
        trial_timeout=settings.sweep.trial_timeout,
        selection=settings.sweep.selection,
        is_selection_explicit="sweep.selection" in settings.config.explicit_keys,
        strategy=settings.strategy,
    )
