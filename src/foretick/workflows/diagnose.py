"""`diagnose`: load, check and describe the data, and suggest ARIMA and GARCH orders."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import EllipsisType
from typing import Any

from foretick.config.compose import model_spec
from foretick.config.settings import Data, Settings, load_settings, resolve_data_argument
from foretick.data.prices import DataRequest
from foretick.errors import ConfigError, ForetickError
from foretick.execution.engines import Engine, LocalEngine
from foretick.execution.jobs import FailedJob
from foretick.execution.ray_engine import RayEngine
from foretick.execution.scheduler import SingleJobTask
from foretick.orchestration.batch import Batch, run_symbols
from foretick.orchestration.diagnosis_job import Diagnosis, DiagnosisJob
from foretick.signals import trap_keyboard_interrupt
from foretick.tracking.schema import Param, RunKind, Tag
from foretick.tracking.store import Store


@trap_keyboard_interrupt()
def diagnose(
    *overrides: str | Mapping[str, Any],
    data: Data | EllipsisType = ...,
    config_dir: str | Path | None = None,
    **keys: Any,
) -> Diagnosis | Batch[Diagnosis]:
    """Describe and test the bars of each symbol. Arguments are as for `train`."""
    settings = load_settings("train", [*overrides, keys], resolve_data_argument(data), config_dir)
    if settings.target.kind == "rank":
        raise ConfigError("diagnose describes each symbol's own series, so it cannot take target=rank. Remove that.")
    garch_spec = model_spec("garch", "model.p=auto", "model.q=auto")

    def make_job(request: DataRequest) -> DiagnosisJob:
        prices = settings.load_prices(request)
        try:
            return DiagnosisJob(prices, settings.target, settings.make_run_spec(request, prices).spans.test, garch_spec)
        except ForetickError as error:
            # Too few bars for the default spans still allow a description, but an invalid override is an error.
            has_backtest_override = any(key.startswith("backtest.") for key in settings.config.explicit_keys)
            if isinstance(error, ConfigError) and has_backtest_override:
                raise
            return DiagnosisJob(prices, settings.target, error, garch_spec)

    def make_engine(first_job: DiagnosisJob) -> Engine:
        if settings.engine.name == "ray":
            return RayEngine(settings.engine.workers, settings.engine.address, frozenset())
        return LocalEngine(settings.engine.workers, len(settings.requests), use_pool=False)

    def make_task(store: Store, job: DiagnosisJob) -> SingleJobTask[Diagnosis]:
        symbol = job.prices.symbol
        return SingleJobTask(
            symbol, f"diagnosing {symbol}", job, lambda outcome: _log_diagnosis(store, settings, outcome)
        )

    return run_symbols(settings, "diagnosis", make_job, make_engine, make_task)


def _log_diagnosis(store: Store, settings: Settings, outcome: Diagnosis | FailedJob) -> Diagnosis:
    if isinstance(outcome, FailedJob):
        raise outcome.error
    prices = outcome.prices
    tags = {Tag.KIND: RunKind.DIAGNOSIS, Tag.FINGERPRINT: prices.fingerprint}
    name = settings.tracking.run_name or f"diagnose {prices.symbol}"
    run_id = store.start_run(store.get_or_create_experiment(settings.tracking.experiment), name, tags)
    params = {
        Param.SYMBOL: prices.symbol,
        Param.SOURCE: prices.source,
        Param.INTERVAL: prices.interval,
        Param.ADJUSTMENT: prices.adjustment,
        Param.TARGET: settings.target.name,
    }
    store.log_batch(run_id, params)
    store.log_files(run_id, outcome.files)
    store.end_run(run_id)
    return replace(outcome, run_id=run_id)
