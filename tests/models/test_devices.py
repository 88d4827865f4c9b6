"""Which device a model selects. torch reports a GPU, and each model is stopped before it would use the device."""

from unittest.mock import Mock

import numpy as np
import pytest
from model_factory import make_model

from foretick.data.targets import Target
from foretick.models.devices import select_device
from foretick.models.ranking.lstm import Lstm as RankingLstm
from foretick.testing.simulation import simulate_universe, simulated_prices


def make_bars(bar_count):
    return Target("return").make_bars(simulated_prices(bar_count))


@pytest.fixture
def record_device(monkeypatch):
    """Returns a function that makes a call, and returns the device that the call selected."""
    backend = Mock(side_effect=InterruptedError)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("foretick.models.lstm.training._run_trainer", backend)
    monkeypatch.setattr("foretick.models.chronos._load_network", backend)

    def call_function(function, *arguments):
        with pytest.raises(InterruptedError):
            function(*arguments)
        return backend.call_args.args[-1]

    return call_function


@pytest.mark.parametrize("device", ["cpu", "cuda", "auto"])
def test_cpu_is_selected_without_a_gpu(monkeypatch, device):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert select_device(device, is_gpu_faster=True) == "cpu"


@pytest.mark.parametrize(
    ("settings", "bar_count", "expected"),
    [
        ("device=auto", 2_500, "cpu"),
        ("device=auto", 25_000, "cpu"),
        ("device=auto units=128", 500, "cpu"),
        ("device=auto units=128", 2_500, "cuda"),
        ("device=auto units=64 batch_size=512", 25_000, "cuda"),
        ("device=cpu units=128", 2_500, "cpu"),
        ("device=cuda", 100, "cuda"),
    ],
)
def test_lstm_device_depends_on_the_size_of_a_batch_and_of_an_epoch(record_device, settings, bar_count, expected):
    model = make_model("lstm", *(f"model.{setting}" for setting in settings.split()))
    assert record_device(model.fit, make_bars(bar_count)) == expected


@pytest.mark.parametrize(("epoch_size", "expected"), [(512, "cpu"), (100_000, "cuda")])
def test_ranking_lstm_device_depends_on_the_sampled_epoch(record_device, epoch_size, expected):
    model = RankingLstm(units=64, lags=20, epoch_size=epoch_size, device="auto")
    assert record_device(model.fit, simulate_universe(20, 400), 1) == expected


@pytest.mark.parametrize(
    ("device", "context", "expected"), [("auto", 512, "cpu"), ("auto", 2048, "cuda"), ("cuda", 64, "cuda")]
)
def test_chronos_device_depends_on_the_context_and_not_on_the_origin_count(record_device, device, context, expected):
    model, bars = make_model("chronos", f"model.device={device}", f"model.context={context}"), make_bars(200)
    assert {record_device(model.forecast, bars, 100 + np.arange(count), 1) for count in (1, 99)} == {expected}
