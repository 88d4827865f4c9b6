"""The steps that `train` and `sweep` share: making each symbol's `RunSetup`, and choosing the engine."""

from collections.abc import Callable
from functools import partial

from foretick.config.settings import Settings
from foretick.credentials import mask_config
from foretick.data.prices import DataRequest
from foretick.execution.engines import Engine, LocalEngine, count_cores
from foretick.execution.gpus import find_gpu_devices, is_gpu_bound, list_local_gpus
from foretick.execution.ray_engine import RayEngine
from foretick.execution.scheduler import Task
from foretick.execution.worker import preload_libraries, warm_up_worker
from foretick.forking import can_fork
from foretick.models.specs import build_model
from foretick.orchestration.batch import Batch, SymbolResult, run_symbols
from foretick.orchestration.run_logging import RunSetup
from foretick.orchestration.strategy_logging import check_strategy
from foretick.tracking.store import Store


def run_backtests[Result: SymbolResult](
    settings: Settings,
    make_task: Callable[[Store, RunSetup], Task[Result]],
    jobs_per_symbol: int,
    require_workers: bool = False,
) -> Result | Batch[Result]:
    """With `require_workers`, no job runs in this process."""

    def make_setup(request: DataRequest) -> RunSetup:
        prices, config = settings.load_prices(request), mask_config(settings.config.values)
        if "symbol" in config["data"] and settings.target.kind != "rank":
            config["data"] = config["data"] | {"symbol": request.symbol, "source": request.source}
        run_spec = settings.make_run_spec(request, prices)
        check_strategy(settings.strategy, run_spec, prices)
        return RunSetup(run_spec, prices, config, settings.tracking.experiment, settings.tracking.run_name)

    def make_engine(first_setup: RunSetup) -> Engine:
        worker_count, job_count = settings.engine.workers, jobs_per_symbol * len(settings.requests)
        gpu_devices = find_gpu_devices(settings.config.specs)
        if settings.engine.name == "ray":
            return RayEngine(worker_count, settings.engine.address, settings.modules, gpu_devices)
        gpu_ids = list_local_gpus(gpu_devices)
        if gpu_ids and not is_gpu_bound(gpu_devices):
            worker_count = worker_count or count_cores()
        if settings.modules:  # a user's model may crash its process, which must fail only one job
            return LocalEngine(worker_count, job_count, require_workers or job_count > 1, gpu_ids=gpu_ids or None)
        run_spec, is_parallel = first_setup.run_spec, job_count > 1 and (worker_count or count_cores()) > 1
        use_fork = can_fork() and not gpu_ids  # CUDA cannot be used after a fork
        is_slow = job_count > 2 and any(build_model(spec).is_slow for spec in settings.config.specs.values())
        use_pool = require_workers or (is_parallel and (use_fork or is_slow))
        if use_pool and use_fork:
            preload_libraries()
        is_warm_up_useful = job_count > 1 and not run_spec.is_ranking
        warm_up = partial(warm_up_worker, run_spec, first_setup.prices.table) if is_warm_up_useful else None
        return LocalEngine(worker_count, job_count, use_pool, warm_up, gpu_ids, use_fork)

    return run_symbols(settings, "run", make_setup, make_engine, make_task)
