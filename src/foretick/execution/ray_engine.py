"""The Ray engine. No other module imports Ray, which is an optional dependency."""

import math
import os
import signal
import sys
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from functools import partial

from foretick.errors import ConfigError
from foretick.execution.engines import Engine, check_worker_count, count_cores
from foretick.execution.gpus import is_gpu_bound, require_gpu
from foretick.execution.shared_value import Loader
from foretick.execution.worker import Job, execute_job
from foretick.signals import override_signal_handlers, raise_if_interrupted
from foretick.tracking.packaging.code_bundle import find_user_code_paths

LOCAL_CLUSTER_OPTIONS = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
"""For `ray.init`. `_node_ip_address` is private, so tests/execution/test_ray_engine.py checks that Ray accepts it."""
NO_HTTP_ENVIRONMENT = {"http_proxy": "disabled://none", "no_proxy": "127.0.0.1,localhost"}
"""A Ray head node requests the cloud providers' metadata URLs when it starts, even with usage statistics off, and has
no setting to prevent that. With an invalid proxy, those requests fail before any connection is made."""


@contextmanager
def isolate_local_cluster() -> Iterator[None]:
    """A cluster that starts in this block uses the loopback address, and sends no plain HTTP request to another."""
    from ray._private import ray_constants

    # Outside its single-machine mode, `ray.init` replaces 127.0.0.1 with the network address. Ray's child processes
    # read the variable, and this process has read it into the constant already.
    environment = NO_HTTP_ENVIRONMENT | {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    previous_values = {name: os.environ[name] for name in environment if name in os.environ}
    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    os.environ.update(environment)
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled
        for name in environment:
            del os.environ[name]
        os.environ.update(previous_values)


class RayEngine(Engine):
    """Uses the cluster at `address`, or starts a local one. Every node needs foretick; `user_modules` are uploaded.

    With `gpu_devices` each job reserves a GPU, or a fraction of one if `capacity` exceeds the number of GPUs.
    """

    def __init__(
        self,
        worker_count: int | None,
        address: str | None,
        user_modules: frozenset[str],
        gpu_devices: Collection[str] = (),
    ) -> None:
        super().__init__()
        if worker_count and not address:
            check_worker_count(worker_count, worker_count)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise ConfigError(
                "engine=ray needs Ray, which has no build for Python 3.15 or later. Install foretick with its "
                "ray extra on Python 3.14, or use engine=local."
                if sys.version_info >= (3, 15)
                else "engine=ray needs Ray. Run: pip install 'foretick[ray]'"
            ) from None
        raise_if_interrupted()
        self._ray, self._worker_count, self._owns_connection = ray, worker_count, not ray.is_initialized()
        if self._owns_connection:
            paths = sorted(map(str, find_user_code_paths(user_modules)))
            options = {} if address else {"num_cpus": worker_count or count_cores(), **LOCAL_CLUSTER_OPTIONS}
            try:
                # ray.init installs its own SIGTERM handler, and the end of this block restores the previous one.
                with (
                    override_signal_handlers([signal.SIGTERM], signal.getsignal(signal.SIGTERM)),
                    nullcontext() if address else isolate_local_cluster(),
                ):
                    ray.init(
                        address or "local",
                        runtime_env={"py_modules": paths} if paths else None,
                        logging_level="ERROR",
                        log_to_driver=False,
                        **options,
                    )
            except (ConnectionError, ValueError) as error:
                raise ConfigError(f"No Ray cluster answers at engine.address={address}: {error}") from None
        gpu_count = int(ray.cluster_resources().get("GPU", 0)) if gpu_devices else 0
        try:
            require_gpu(gpu_devices, gpu_count, "the Ray cluster")
        except ConfigError:
            self.close()
            raise
        self._resource = "GPU" if is_gpu_bound(gpu_devices) else "CPU"
        gpu_share = 1 / math.ceil(self.capacity / gpu_count) if gpu_count else 0
        # Ray limits a task's threads to its `num_cpus`, and sets CUDA_VISIBLE_DEVICES for its `num_gpus`.
        self._remote_function = ray.remote(num_cpus=1, num_gpus=gpu_share, max_retries=0)(execute_job)

    @property
    def capacity(self) -> int:
        return self._worker_count or max(1, int(self._ray.cluster_resources().get(self._resource, 1)))

    def _start_job(self, job: Job) -> Future[object]:
        future: Future[object] = self._remote_function.remote(job).future()
        return future

    def _store_value(self, value: object) -> Loader:
        return partial(self._ray.get, self._ray.put(value))

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()
