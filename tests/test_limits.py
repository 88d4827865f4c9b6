"""Each setting past a limit is rejected before any work. Stored models are not subject to the limits."""

import re
from pathlib import Path

import pytest

import foretick
from foretick import limits
from foretick.config.compose import list_group_options, model_spec
from foretick.data.targets import Target
from foretick.errors import ConfigError
from foretick.evaluation.splits import plan_spans
from foretick.execution.engines import LocalEngine, count_cores
from foretick.models.gm11 import Gm11
from foretick.models.specs import build_model
from foretick.testing import simulated_prices
from foretick.tracking import model_server


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train model=random_forest model.n_estimators=1000000000", "model.n_estimators=1000000000 exceeds .* 10,000"),
        ("train model=random_forest model.max_depth=100000000000000000000", "model.max_depth=.* exceeds"),
        ("train model=lstm model.units=100000", "model.units=100000 exceeds the limit of 1,024"),
        ("train model=lstm model.epochs=1000000000", "model.epochs=1000000000 exceeds"),
        ("train model=svr model.window=null model.lags=1001", "model.lags=1001 exceeds the limit of 1,000"),
        ("train model=gm11 model.window=1000000000", "model.window=1000000000 exceeds"),
        ("train model=har target=volatility model.month=1000000000", "model.month=1000000000 exceeds"),
        ("train model=garch target=volatility model.p=auto model.max_order=500", "model.max_order=500 exceeds"),
        ("train model.p=auto model.selection=aic model.max_order=60", "model.max_order=60 exceeds the limit of 20"),
        ("train hybrid=fusion hybrid.folds=1000000000", "hybrid.folds=1000000000 exceeds"),
        ("train hybrid=arima_lstm hybrid.residual.layers=1000", "hybrid.residual.layers=1000 exceeds"),
        ("train horizon=5000", "horizon=5000 exceeds the limit of 2,500"),
        ("train -m seed=range(1000000000)", r"runs in seed=range\(1000000000\), 1,000,000,000, exceeds"),
        ("train -m seed=range(101) horizon=range(1,101)", "runs in the multirun, 10,100, exceeds the limit of 10,000"),
        ("sweep model=svr sweep.sampler=grid model.space.lags.high=1000000000", "lags.high=1000000000 exceeds"),
        ("sweep sweep.models=[arima,lstm] models.lstm.space.units.high=5000", "lstm.space.units.high=5000 exceeds"),
        ("sweep model=lstm model.space.dense.choices=[0,99999]", "99999 in model.space.dense.choices exceeds"),
        ("sweep model=lstm model.space.dropout.step=1e-10", "values in model.space.dropout, .* exceeds"),
        ("sweep hybrid=fusion hybrid.space.top.high=1000000000", "values in hybrid.space.top, .* exceeds"),
        ("sweep model=svr sweep.trials=1000000000", "sweep.trials=1000000000 exceeds .* sweep.timeout"),
    ],
)
def test_setting_past_a_limit_is_rejected_and_writes_nothing(cli, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    exit_status, output = cli(*command.split())
    assert (exit_status, list(tmp_path.iterdir())) == (1, [])
    assert re.search(message, output), output


def test_python_range_is_not_listed():
    with pytest.raises(ConfigError, match="1,000,000,000, exceeds"):
        foretick.sweep({"model.space.p.choices": range(10**9)})


def test_forecast_count_and_fixed_span_are_limited():
    bars = Target().make_bars(simulated_prices(30_000))
    assert plan_spans(bars, horizon=1000, test=2999, validation=2999).horizon == 1000  # 4,000 origins
    with pytest.raises(ConfigError, match="4,001 origins gives 4,001,000 forecasts"):
        plan_spans(bars, horizon=1000, test=3000, validation=2999)
    with pytest.raises(ConfigError, match="test span of 25,001 bars exceeds"):
        plan_spans(bars, test=25_001, mode="fixed")


def test_worker_limit_counts_only_workers_that_have_a_job():
    assert LocalEngine(10**6, job_count=2, use_pool=False).capacity == 1
    with pytest.raises(ConfigError, match=f"engine.workers=1000000 exceeds the limit of {16 * count_cores():,}"):
        LocalEngine(10**6, job_count=10**5, use_pool=False)


def test_run_stored_past_a_limit_replays_and_forecasts(workspace, monkeypatch):
    prices = simulated_prices(100)
    with monkeypatch.context() as patch:
        patch.setattr(Gm11, "argument_limits", {})
        run = foretick.train("model=gm11", "model.window=20000", data=prices)
    assert foretick.replay(run).matches
    foretick.promote(run, name="m", force=True, reason="test")
    assert len(foretick.forecast("m", prices).table) == 1


def test_limits_page_states_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    for name, value in (vars(limits) | vars(model_server)).items():
        assert not name.startswith("MAX_") or f"| {value:,}" in page, name
    for model_name in [*list_group_options("model"), "fusion"]:
        for name, value in build_model(model_spec(model_name)).argument_limits.items():
            assert re.search(rf"`{model_name}`.*`{name}`.*\| {value:,}\b", page), (model_name, name)
