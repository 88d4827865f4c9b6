import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from model_factory import make_model
from processes import start_command, wait_for_exit

from foretick.data.targets import Target
from foretick.errors import FitError
from foretick.models.lstm.network import LstmNetwork, to_tensor
from foretick.models.lstm.training import TrainingSchedule, train_network
from foretick.models.serialization import serialize_state
from foretick.testing import model_spec, simulated_prices

BARS = Target("log_return").make_bars(simulated_prices(300, autocorrelation=0.6))
ORIGINS = np.arange(250, 299)
SMALL_NETWORK = ("model.lags=5", "model.units=8")


def fit_lstm(*overrides, bars=BARS, seed=0):
    model = make_model("lstm", *SMALL_NETWORK, *overrides, seed=seed)
    model.fit(bars)
    return model


def forecast_one_step(model, bars=BARS):
    return model.forecast(bars, ORIGINS, 1)[:, 0]


def test_paper_architecture_trains_all_epochs_without_patience():
    settings = ("layers=2", "units=50", "dense=25", "dropout=0.2", "patience=null", "epochs=2")
    model = fit_lstm(*(f"model.{setting}" for setting in settings))
    first, second, dense, output = 4 * 50 * (1 + 50 + 2), 4 * 50 * (50 + 50 + 2), 51 * 25, 26
    assert sum(weight.size for weight in model.fitted_state["weights"].values()) == first + second + dense + output
    findings = model.describe(BARS)
    assert list(findings.curves) == ["training_loss"]
    assert len(findings.curves["training_loss"]) == findings.figures["best_epoch"] == 2


def test_early_stopping_keeps_weights_with_lowest_holdout_loss():
    model = fit_lstm("model.patience=3", "model.min_improvement=0", "model.learning_rate=0.03")
    findings = model.describe(BARS)
    curve = findings.curves["holdout_loss"]
    assert findings.figures["best_epoch"] == np.argmin(curve) + 1 == len(curve) - 3
    holdout_origins = np.arange(len(BARS) - 1 - round(0.15 * (len(BARS) - 6)), len(BARS) - 1)
    errors = model.forecast(BARS, holdout_origins, 1)[:, 0] - BARS.y[holdout_origins + 1]
    assert np.mean(errors**2) / BARS.y[1:].var() == pytest.approx(min(curve), rel=1e-4)


def test_refit_warm_starts_from_previous_weights_with_new_feature():
    model = fit_lstm("model.refit_shrinkage=false")
    before = forecast_one_step(model)
    model.learning_rate = 1e-9
    bars_with_feature = replace(BARS, features={"noise": np.random.default_rng(0).normal(size=len(BARS))})
    model.fit(bars_with_feature)
    assert len(model.describe(bars_with_feature).curves["training_loss"]) == 1
    assert before.std() > 0.003
    np.testing.assert_allclose(forecast_one_step(model, bars_with_feature), before, atol=1e-7)


def test_training_equals_a_plain_loop_with_torch_adam():
    rng = np.random.default_rng(0)
    windows, targets = rng.normal(size=(70, 5, 2)), rng.normal(size=70)
    network, reference = (LstmNetwork(2, 2, 8, 4, 0.2, seed=1) for _ in range(2))
    result = train_network(network, windows, targets, TrainingSchedule(0.01, 32, 3, None, 0, 0), "cpu")
    optimizer = torch.optim.Adam(reference.parameters(), lr=0.01, fused=True)
    for _ in range(3):
        for batch in torch.randperm(70, generator=reference.generator).split(32):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(reference(to_tensor(windows)[batch]), to_tensor(targets)[batch]).backward()
            optimizer.step()
    for key, expected in reference.export_weights().items():
        np.testing.assert_allclose(result.weights[key], expected, atol=1e-6)


def test_refit_epoch_size_limits_only_refits():
    def fit_and_refit(epoch_size):
        model = fit_lstm("model.epochs=1", f"model.refit_epoch_size={epoch_size}")
        first_loss = model.describe(BARS).curves["training_loss"]
        model.fit(BARS)
        return first_loss, model.describe(BARS).curves["training_loss"]

    unlimited, above_window_count, limited = map(fit_and_refit, ("null", 300, 32))
    assert unlimited == above_window_count
    assert limited[0] == unlimited[0]
    assert limited[1] != unlimited[1]


@pytest.mark.parametrize("autocorrelation", [-0.6, 0.3, 0.95])
def test_refit_shrinks_output_by_clipped_least_squares_factor(autocorrelation):
    model = fit_lstm("model.epochs=3", "model.dropout=0.2")
    previous_predict, model.learning_rate = model.make_predict_function(), 1e-9
    model.fit(bars := Target("log_return").make_bars(simulated_prices(300, 1, autocorrelation)))
    windows, targets = (values[-44:] for values in model.make_training_set(bars))  # the holdout of 293 windows
    previous = previous_predict(windows)
    factor = np.linalg.lstsq(previous[:, None], targets)[0].clip(0, 1)
    np.testing.assert_allclose(model.make_predict_function()(windows), factor * previous, atol=1e-5)


def test_concurrent_fits_depend_only_on_their_seeds():
    serial_model, *models = (
        make_model("lstm", *SMALL_NETWORK, "model.dropout=0.2", "model.epochs=3", seed=seed) for seed in (1, 1, 1, 2)
    )
    serial_model.fit(BARS)
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda model: model.fit(BARS), models))
    first, same_seed, other_seed = map(forecast_one_step, models)
    np.testing.assert_array_equal([first, same_seed], [forecast_one_step(serial_model)] * 2)
    assert not np.allclose(first, other_seed)


def test_global_random_state_is_unchanged():
    def get_random_states():
        return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()

    before = get_random_states()
    forecast_one_step(fit_lstm("model.dropout=0.2", "model.epochs=2"))
    np.testing.assert_equal(get_random_states(), before)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_keyboard_interrupt_propagates_and_discards_training():
    fit_lstm("model.epochs=1")  # so that the interrupt does not arrive during an import
    handlers, handlers_during_fit = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], []

    def send_interrupt():
        handlers_during_fit.extend(signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    model = make_model("lstm", "model.patience=null", "model.epochs=1000000")
    try:
        threading.Timer(0.3, send_interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            model.fit(BARS)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert handlers_during_fit == handlers
    assert model.fitted_state == {}
    assert not any(thread.name.startswith("foretick-lstm") for thread in threading.enumerate())


def test_diverged_fit_error_names_learning_rate():
    with pytest.raises(FitError, match="Lower learning_rate"):
        fit_lstm("model.learning_rate=1e30", "model.epochs=2")


SCRIPT = """
import json, sys, numpy as np
from foretick.data.targets import Target
from foretick.models.specs import build_model
from foretick.models.serialization import deserialize_state
from foretick.testing import simulated_prices

bars = Target("log_return").make_bars(simulated_prices(300, autocorrelation=0.6))
loaded, fresh = (build_model(json.loads(sys.argv[1])) for _ in range(2))
loaded.restore(deserialize_state(sys.stdin.buffer.read()))
first = loaded.forecast(bars, np.array([298]), 1)
assert "pytorch_lightning" not in sys.modules
fresh.fit(bars)
print([first.item(), fresh.forecast(bars, np.array([298]), 1).item()])
"""


@pytest.mark.integration
def test_new_process_loads_without_lightning_and_trains_identically_without_output(tmp_path):
    model = fit_lstm()
    command = [sys.executable, "-c", SCRIPT, json.dumps(model_spec("lstm", *SMALL_NETWORK))]
    process = subprocess.run(command, input=serialize_state(model.state()), capture_output=True, cwd=tmp_path)
    assert process.stderr.decode() == ""
    assert json.loads(process.stdout) == [model.forecast(BARS, np.array([298]), 1).item()] * 2
    assert not list(tmp_path.iterdir())


@pytest.mark.integration
def test_command_prints_nothing_after_its_result(prices_csv):
    output = wait_for_exit(start_command("train", *prices_csv, "model=lstm", "model.epochs=2"))
    assert output.splitlines()[-1].startswith("Look-ahead audit passed")


UNTRAINABLE = {"epochs": 1, "learning_rate": 5.0}
"""So large a step raises the holdout loss, and the fit keeps its initial weights."""


def test_network_with_no_kept_epoch_is_reported_as_untrained():
    model = fit_lstm(*(f"model.{name}={value}" for name, value in UNTRAINABLE.items()))
    assert np.ptp(forecast_one_step(model)) == 0
    assert model.tally(BARS, ORIGINS, 1) == {"untrained_origins": len(ORIGINS)}
    assert model.describe(BARS).choices["weights"] == "untrained (best_epoch=0)"


def test_refit_with_best_epoch_0_is_not_reported_as_untrained():
    model = fit_lstm("model.epochs=3")
    vars(model).update(UNTRAINABLE)
    model.fit(BARS)
    assert model.describe(BARS).choices["weights"].startswith("from an earlier fit")
    assert model.tally(BARS, ORIGINS, 1) == {}


@pytest.mark.parametrize(
    ("hybrid", "slot"),
    [("arima_lstm", "residual"), ("arima_svr", "base"), ("arima_gm", "second"), ("fusion", "learner")],
)
def test_hybrid_reports_an_untrained_network_in_any_slot(hybrid, slot):
    overrides = (f"hybrid.{slot}.{name}={value}" for name, value in UNTRAINABLE.items())
    model, bars = make_model(hybrid, f"model@hybrid.{slot}=lstm", *overrides), Target().make_bars(simulated_prices(300))
    model.fit(bars)
    assert model.tally(bars, ORIGINS, 1)["untrained_origins"] == len(ORIGINS)
    assert "learned nothing" in model.describe_event("untrained_origins")
    assert model.describe(bars).choices[f"{slot}.weights"] == "untrained (best_epoch=0)"
