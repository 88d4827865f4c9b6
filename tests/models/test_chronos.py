"""These tests download amazon/chronos-bolt-tiny (35 MB) once. The other families have random weights."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from model_factory import make_model, score_model

from foretick.data.targets import Target
from foretick.errors import ConfigError
from foretick.models import chronos as chronos_module
from foretick.models.har import compute_range_variance
from foretick.testing import prices_from, simulated_prices

TINY = "amazon/chronos-bolt-tiny"
CONTEXT = 64
DECILES = [level / 10 for level in range(1, 10)]
PRICES = simulated_prices(200, autocorrelation=0.5)
ORIGINS = np.arange(100, 111)


def make_chronos(checkpoint=TINY, **arguments):
    arguments = {"checkpoint": str(checkpoint), "context": CONTEXT} | arguments
    return make_model("chronos", {f"model.{name}": value for name, value in arguments.items()})


def compute_library_means(checkpoint, contexts, horizon):
    """The mean of the deciles from the library's own loader and pipeline, for one context at a time."""
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(checkpoint)
    deciles = [pipeline.predict_quantiles([torch.tensor(row).float()], horizon, DECILES)[0][0] for row in contexts]
    return np.array([row.numpy().reshape(horizon, 9).mean(axis=1) for row in deciles])


def list_contexts(values):
    return [values[origin + 1 - CONTEXT : origin + 1] for origin in ORIGINS]


@pytest.fixture(scope="module")
def hub_directory():
    return chronos_module._find_checkpoint(TINY, None).directory


@pytest.fixture
def directory(hub_directory, tmp_path):
    """A checkpoint directory with its own config.json, and a link to the cached weights."""
    shutil.copy(hub_directory / "config.json", tmp_path)
    (tmp_path / "model.safetensors").symlink_to(hub_directory / "model.safetensors")
    return tmp_path


def update_config(directory, **values):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.fixture(scope="module", params=["Chronos2", "Chronos3"])
def random_checkpoint(request, tmp_path_factory):
    import chronos
    import torch

    model_class = getattr(chronos, f"{request.param}Model")
    patch_sizes = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    config = model_class.config_class(
        **{"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2},
        chronos_config={
            "context_length": 128,
            "use_reg_token": True,
            "quantiles": [0.05, *DECILES, 0.95],
            **patch_sizes,
        },
        chronos_pipeline_class=f"{request.param}Pipeline",
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = model_class(config)
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(path := tmp_path_factory.mktemp("checkpoint"))
    return path


def test_return_and_price_forecasts_equal_the_library_pipeline():
    returns, close = (Target(name).make_bars(PRICES) for name in ("log_return", "close"))
    expected = compute_library_means(TINY, list_contexts(returns.y), 3)
    np.testing.assert_allclose(make_chronos().forecast(returns, ORIGINS, 3), expected, atol=1e-7)
    expected_prices = close.y[ORIGINS + 1, None] * np.exp(expected.cumsum(axis=1))
    np.testing.assert_allclose(make_chronos().forecast(close, ORIGINS + 1, 3), expected_prices, rtol=1e-7)
    cumulative_returns = make_chronos().forecast(Target("cumulative_return").make_bars(PRICES), ORIGINS + 1, 3)
    np.testing.assert_allclose(cumulative_returns, expected_prices / close.y[0] - 1, atol=1e-7)


def test_volatility_forecast_is_the_library_forecast_of_the_range_on_the_scale_of_returns():
    bars = Target("volatility").make_bars(PRICES)
    ranges, returns = (np.array(list_contexts(values)) for values in (np.sqrt(compute_range_variance(bars)), bars.y))
    factors = np.sqrt(np.mean(returns**2, axis=1)) / ranges.mean(axis=1)
    expected = factors[:, None] * compute_library_means(TINY, ranges, 3)
    np.testing.assert_allclose(make_chronos().forecast(bars, ORIGINS, 3), expected, rtol=1e-5)


def test_later_families_equal_the_library_pipeline_without_cross_learning(random_checkpoint):
    bars = Target("log_return").make_bars(PRICES)
    expected = compute_library_means(random_checkpoint, list_contexts(bars.y), 2)
    assert expected.std() > 1e-4
    np.testing.assert_allclose(make_chronos(random_checkpoint).forecast(bars, ORIGINS, 2), expected, atol=1e-6)


@pytest.mark.integration
def test_published_chronos_2_equals_the_library_pipeline():
    from huggingface_hub import try_to_load_from_cache

    if not try_to_load_from_cache("amazon/chronos-2", "model.safetensors"):
        pytest.skip("amazon/chronos-2 (478 MB) is not cached")
    bars = Target("log_return").make_bars(PRICES)
    expected = compute_library_means("amazon/chronos-2", list_contexts(bars.y)[:3], 2)
    np.testing.assert_allclose(make_chronos("amazon/chronos-2").forecast(bars, ORIGINS[:3], 2), expected, atol=1e-7)


def test_forecast_of_an_origin_does_not_depend_on_its_batch():
    bars, model = Target("return").make_bars(PRICES), make_chronos()
    origins = np.arange(CONTEXT - 6, CONTEXT + 5)  # the first contexts are incomplete
    model._get_network().means.clear()
    expected = model.forecast(bars, origins, 2)
    for index in (0, 5, 10):
        model._get_network().means.clear()
        actual = model.forecast(bars[: origins[index] + 1], origins[[index]], 2)[0]
        np.testing.assert_allclose(actual, expected[index], rtol=0, atol=1e-6 * bars.y.std())


def test_weights_load_once_and_a_repeated_context_is_not_computed_again(monkeypatch):
    bars, first, second = Target("return").make_bars(PRICES), make_chronos(), make_chronos()
    expected = first.forecast(bars, ORIGINS, 1)
    assert second._get_network() is first._get_network()
    monkeypatch.setattr(first._get_network(), "pipeline", None)
    np.testing.assert_array_equal(second.forecast(bars, ORIGINS[3:], 1), expected[3:])


def test_finds_a_planted_season():
    returns = 0.02 * np.sin(np.arange(200) * np.pi / 6) + np.random.default_rng(0).normal(0, 0.005, 200)
    scores = score_model(make_chronos(), prices_from(returns), validation=8, test=40, refit_every=40)
    assert scores.metrics["relative_rmse"] < 0.6  # the optimum is 0.33


def test_constant_prices_give_no_change_and_a_positive_volatility():
    table = PRICES.assign(open=50.0, high=50.0, low=50.0, close=50.0)
    assert (make_chronos().forecast(Target("close").make_bars(table), ORIGINS, 2) == 50).all()
    assert (make_chronos().forecast(Target("volatility").make_bars(table), ORIGINS, 2) > 0).all()


def test_volatility_from_closes_alone_follows_a_change_of_regime():
    returns = np.random.default_rng(0).normal(size=200) * np.repeat([0.01, 0.03], 100)
    bars = Target("volatility").make_bars(prices_from(returns)[["date", "close"]])
    forecasts = make_chronos().forecast(bars, np.array([95, 195]), 1)[:, 0]
    np.testing.assert_allclose(forecasts, [0.01, 0.03], rtol=0.3)


def test_erroneous_high_has_a_bounded_effect_on_volatility():
    bars = Target("volatility").make_bars(PRICES)
    high = bars.columns["high"] * np.where(np.arange(len(bars)) == 80, 100, 1)
    forecasts = make_chronos().forecast(replace(bars, columns={**bars.columns, "high": high}), ORIGINS, 1)
    np.testing.assert_allclose(forecasts, make_chronos().forecast(bars, ORIGINS, 1), rtol=0.25)


def test_horizon_beyond_the_prediction_length_is_counted():
    bars, model = Target("return").make_bars(PRICES), make_chronos()
    assert (model.tally(bars, ORIGINS, 64), model.tally(bars, ORIGINS, 65)) == ({}, {"unrolled_origins": 11})


def test_cached_checkpoint_is_pinned_and_loaded_without_network_access(hub_directory, offline):
    pinned = make_chronos().pin_arguments()
    assert pinned == {"checkpoint": TINY, "revision": hub_directory.name, "pretrained_until": "2024-11-26"}
    assert len(pinned["revision"]) == 40
    chronos_module._load_network.cache_clear()
    assert make_chronos(**pinned).forecast(Target("return").make_bars(PRICES), ORIGINS, 1).shape == (11, 1)


def test_directory_is_pinned_by_content_and_has_no_release_date(directory, monkeypatch):
    monkeypatch.chdir(directory.parent)
    model, bars = make_chronos(directory.name), Target("return").make_bars(PRICES)
    pinned = model.pin_arguments()
    assert (pinned["checkpoint"], pinned["pretrained_until"]) == (str(directory), None)
    assert make_chronos(directory, pretrained_until="2020-01-31").pin_arguments()["pretrained_until"] == "2020-01-31"
    model.fit(bars)
    assert model.state() == {"revision": pinned["revision"]}
    np.testing.assert_array_equal(model.forecast(bars, ORIGINS, 1), make_chronos().forecast(bars, ORIGINS, 1))
    update_config(directory, dropout_rate=0.25)
    with pytest.raises(ConfigError, match=f"not revision={pinned['revision']}"):
        make_chronos(directory).restore(model.state())


def test_config_cannot_select_code_or_another_weights_file(directory):
    marker = directory / "imported"
    (directory / "custom.py").write_text(f"open({str(marker)!r}, 'w')")
    (directory / "adapter_model.bin").write_bytes(b"not weights")
    update_config(
        directory,
        auto_map={"AutoConfig": "custom.Config"},
        architectures=["Custom"],
        attn_implementation="custom",
        _attn_implementation_internal="custom",
        transformers_weights="adapter_model.bin",
    )
    bars = Target("return").make_bars(PRICES)
    actual = make_chronos(directory).forecast(bars, ORIGINS, 1)
    np.testing.assert_array_equal(actual, make_chronos().forecast(bars, ORIGINS, 1))
    assert not marker.exists()


def test_directory_without_intact_safetensors_is_rejected(directory):
    weights = directory / "model.safetensors"
    truncated_content = weights.read_bytes()[:100_000]
    weights.rename(directory / "pytorch_model.bin")
    with pytest.raises(ConfigError, match=r"no readable model\.safetensors.*Pickled weights"):
        make_chronos(directory).pin_arguments()
    weights.write_bytes(truncated_content)
    with pytest.raises(ConfigError, match="is damaged"):
        make_chronos(directory).pin_arguments()


def test_weights_that_lack_a_layer_are_rejected(directory):
    update_config(directory, num_layers=5)
    with pytest.raises(ConfigError, match=r"lacks encoder\.block\.4"):
        make_chronos(directory).forecast(Target("return").make_bars(PRICES), ORIGINS, 1)


def test_other_architecture_is_rejected(directory):
    update_config(directory, chronos_pipeline_class="ChronosPipeline")
    with pytest.raises(ConfigError, match="is not that of a Chronos-Bolt"):
        make_chronos(directory).pin_arguments()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoint": "./absent"}, "must be an existing directory, or a Hugging Face id"),
        ({"checkpoint": "s3://bucket/model"}, "must be an existing directory, or a Hugging Face id"),
        ({"checkpoint": "example/absent"}, "checkpoint=example/absent is not a directory.*cannot be downloaded"),
        ({"revision": "absent"}, "revision=absent is not cached"),
        ({"context": 2049}, "context=2049 must be at most 2048"),
        ({"context": 15}, "context=15 must be 16 or more"),
        ({"pretrained_until": "26/11/2024"}, "must be a date, as YYYY-MM-DD"),
        ({"pretrained_until": "2024-11-25"}, "2024-11-26 or later"),
    ],
)
def test_invalid_argument_is_rejected(hub_directory, monkeypatch, offline, arguments, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match=message):
        make_chronos(**arguments).pin_arguments()


@pytest.mark.parametrize("choice", [["model=chronos"], ["hybrid=arima_svr", "model@hybrid.residual=chronos"]])
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_missing_extra_is_reported_before_any_work(cli, tmp_path, monkeypatch, command, choice):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "chronos", None)
    exit_status, output = cli(command, *choice)
    assert (exit_status, output.count("foretick[pretrained]"), list(tmp_path.iterdir())) == (1, 1, [])
