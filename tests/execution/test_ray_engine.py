import sys
from unittest.mock import MagicMock

import pytest

from foretick.errors import ConfigError
from foretick.execution.ray_engine import LOCAL_CLUSTER_OPTIONS, RayEngine, isolate_local_cluster


def test_missing_ray_names_the_fix_for_this_python_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    expected = "extra on Python 3.14" if sys.version_info >= (3, 15) else r"pip install .foretick\[ray]"
    with pytest.raises(ConfigError, match=expected):
        RayEngine(1, None, frozenset())


def test_ray_accepts_the_private_local_cluster_options():
    ray = pytest.importorskip("ray")
    # ray.init lists every unknown keyword before it starts anything.
    with pytest.raises(RuntimeError, match=r"Unknown keyword argument\(s\): unknown_option$"):
        ray.init("local", **LOCAL_CLUSTER_OPTIONS, unknown_option=True)


def test_local_cluster_address_stays_on_loopback():
    services = pytest.importorskip("ray._private.services")
    with isolate_local_cluster():
        assert services.resolve_ip_for_localhost(LOCAL_CLUSTER_OPTIONS["_node_ip_address"]) in ("127.0.0.1", "::1")


def test_local_cluster_sends_no_request_to_cloud_metadata_services(offline):
    usage = pytest.importorskip("ray._common.usage.usage_lib")
    with isolate_local_cluster():
        assert usage.get_cloud_from_metadata_requests() == "unknown"


@pytest.mark.parametrize(
    ("devices", "gpu_count", "worker_count", "expected_share", "expected_capacity"),
    [
        ((), 2, None, 0, 8),
        (["cuda"], 2, None, 1, 2),
        (["cuda"], 2, 7, 0.25, 7),
        (["auto"], 0, None, 0, 8),
        (["auto"], 2, None, 0.25, 8),
    ],
)
def test_job_reserves_its_gpu_share(monkeypatch, devices, gpu_count, worker_count, expected_share, expected_capacity):
    monkeypatch.setitem(sys.modules, "ray", ray := MagicMock(cluster_resources=lambda: {"CPU": 8, "GPU": gpu_count}))
    assert RayEngine(worker_count, None, frozenset(), devices).capacity == expected_capacity
    assert ray.remote.call_args.kwargs["num_gpus"] == expected_share


def test_cuda_is_rejected_on_a_cluster_without_a_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", MagicMock(cluster_resources=lambda: {"CPU": 8}))
    with pytest.raises(ConfigError, match="the Ray cluster has none"):
        RayEngine(None, None, frozenset(), ["cuda"])
