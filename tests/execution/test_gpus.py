from unittest.mock import Mock

import pytest
from processes import VisibleDevicesJob

import foretick
from foretick.config.compose import model_spec
from foretick.errors import ConfigError
from foretick.execution.engines import LocalEngine
from foretick.execution.gpus import find_gpu_devices, list_local_gpus
from foretick.testing import simulated_prices


def test_only_an_explicit_device_requests_a_gpu():
    assert find_gpu_devices(model_spec("fusion")) == set()
    assert find_gpu_devices(model_spec("fusion", "hybrid.learner.device=cuda")) == {"cuda"}
    assert find_gpu_devices(model_spec("lstm", "model.space.device.choices=[cpu,auto]")) == {"auto"}


def test_local_gpus_are_those_in_cuda_visible_devices(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert list_local_gpus({"cuda"}) == ["3", "5"]


@pytest.mark.parametrize(("worker_count", "gpu_ids", "expected"), [(None, ["3", "5"], ["3", "5"]), (1, [], ["-1"])])
def test_each_worker_sees_its_own_gpu(worker_count, gpu_ids, expected):
    engine = LocalEngine(worker_count, job_count=10, use_pool=True, gpu_ids=gpu_ids)
    try:
        for _ in range(engine.capacity):
            engine.submit_job(VisibleDevicesJob())
        assert sorted(engine.wait_for_result(print)[1] for _ in range(engine.capacity)) == expected
    finally:
        engine.close()


@pytest.mark.parametrize(("device", "expected_capacity"), [("cuda", 2), ("auto", 6)])
def test_default_is_a_worker_per_gpu_for_cuda_and_a_worker_per_core_for_auto(
    workspace, monkeypatch, device, expected_capacity
):
    started_gpu_ids = []

    def record_worker(environment, *_):
        started_gpu_ids.append(environment["CUDA_VISIBLE_DEVICES"])
        return Mock(environment=environment)

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr("loky.cpu_count", lambda: 6)
    monkeypatch.setattr("foretick.execution.engines.WorkerProcess", record_worker)
    monkeypatch.setattr(LocalEngine, "submit_job", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        foretick.sweep("model=lstm", f"model.device={device}", data=simulated_prices(200))
    assert started_gpu_ids == ["3", "5"] * (expected_capacity // 2)


def test_without_a_gpu_cuda_is_rejected_and_auto_uses_the_cpu(workspace, client, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    settings, prices = ("model=lstm", "model.epochs=1", "backtest.refit_every=99"), simulated_prices(100)
    with pytest.raises(ConfigError, match="device=cuda needs a CUDA GPU"):
        foretick.train(*settings, "model.device=cuda", data=prices)
    assert client.get_experiment_by_name("foretick") is None
    auto, default = (foretick.train(*settings, *device, data=prices) for device in (["model.device=auto"], []))
    assert auto.forecasts.equals(default.forecasts)
