"""`simulate`, and `strategy=` in train and sweep, on prices whose returns have an autocorrelation of 0.5."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated_panel import simulate_panel

import foretick
from foretick.errors import ConfigError, StoreError
from foretick.testing import simulated_prices
from foretick.tracking.store import open_store
from foretick.tracking.trial_history import Trial, load_trial_history
from foretick.trading.performance import is_trading_metric
from foretick.trading.summary import TrialCounts

SWEEP = ("strategy=long_short", "strategy.delay=0", "sweep.metric=sharpe", "engine.workers=1", "model.d=1")
RELEASED_PROJECT = Path(__file__).parents[1] / "tracking" / "format_1_project"


@pytest.fixture(autouse=True)
def skip_figures(request, monkeypatch):
    """Drawing takes most of the time of a run, so only the tests that request `figures` do it."""
    if "figures" not in request.fixturenames:
        for module in ("trading_charts", "run_figures"):
            monkeypatch.setattr(f"foretick.reporting.figures.{module}.render_chart_grid", lambda *_, **__: b"png")


@pytest.fixture
def figures():
    pass


def count_trials(run):
    with open_store() as store:
        return load_trial_history(store, Trial(run.run_id, {})).counts


def test_simulate_logs_returns_that_follow_from_the_stored_forecasts(prices_csv, cli, client, figures):
    run = foretick.train(*prices_csv, "backtest.test=150")
    status, output = cli("simulate", run.run_id[:8], "strategy=long_flat", "strategy.delay=0", "output_dir=out")
    assert status == 0
    assert "Trading verdict: profitable." in output
    assert "Deflation counts 1 trial on this data" in output

    returns = pd.read_csv("out/returns.csv")
    assert ",".join(returns) == "date,split,gross_return,turnover,cost,net_return,benchmark_return"
    test, forecasts = returns.query("split == 'test'"), run.forecasts.query("split == 'test'")
    weights = (forecasts["forecast"] > forecasts["baseline"]).to_numpy(float)
    expected = weights * (forecasts["actual"] / forecasts["baseline"] - 1) - np.abs(np.diff(weights, prepend=0)) / 1000
    np.testing.assert_allclose(test["net_return"], expected, atol=1e-12)

    summary = json.loads(Path("out/summary.json").read_text())
    logged = client.get_run(summary["run_id"]).data
    assert summary["metrics"]["test_sharpe"] == pytest.approx(expected.mean() / expected.std() * np.sqrt(252))
    assert logged.metrics == pytest.approx(summary["metrics"] | {"deflation_trials": 1})
    assert (logged.params["strategy"], logged.tags["foretick.backtest"]) == ("long_flat", run.run_id)
    assert all(Path("out", name).read_bytes().startswith(b"\x89PNG") for name in ("equity.png", "cost_sensitivity.png"))
    assert all(map(is_trading_metric, summary["metrics"]))
    assert not any(map(is_trading_metric, run.metrics))


def test_train_with_strategy_equals_simulate_and_replays(prices_csv):
    run = foretick.train(*prices_csv, horizon=3, strategy={"name": "long_short", "cost_bps": 5})
    simulation = foretick.simulate(run)
    assert simulation.metrics == pytest.approx(run.trading.metrics)
    assert json.loads(run.files["summary.json"])["metrics"]["test_sharpe"] == run.metrics["test_sharpe"]
    assert "Trading verdict" in str(run)
    assert foretick.replay(run).matches
    assert foretick.simulate(simulation, "strategy.delay=2").strategy == simulation.strategy | {"delay": 2}
    assert foretick.simulate(simulation, strategy="long_flat").strategy["cost_bps"] == 10


@pytest.mark.integration
def test_trials_are_counted_once_across_experiments_symbols_and_deletions(workspace):
    table, other_table = simulated_prices(), simulated_prices(seed=1)
    run = foretick.train("data.symbol=O'Neil", data=table, model="drift")
    foretick.train("data.symbol=O'Neil", data=table, model="drift", strategy="long_flat")
    foretick.train("data.symbol=O_Neil", data=other_table, model="drift")
    foretick.train("data.symbol=O'Neil", data=table.assign(date=table["date"] + pd.Timedelta(weeks=99)), model="drift")
    assert foretick.simulate(run, "strategy=long_flat", "strategy.cost_bps=0").trial_counts == TrialCounts(runs=1)

    foretick.delete_runs(foretick.simulate(run, "strategy=long_short"))
    foretick.train("data.symbol=o'neil", "tracking.experiment=other", data=table[5:], model="naive")
    unnamed_run = foretick.train(data=table, model="naive")
    assert count_trials(run) == TrialCounts(runs=3, strategies=1)
    assert count_trials(foretick.train(data=simulated_prices(seed=2), model="naive")) == TrialCounts(runs=1)
    assert count_trials(unnamed_run) == count_trials(run)


@pytest.mark.integration
def test_trials_on_an_unnamed_series_still_count_after_its_bars_or_features_change(workspace):
    table = simulated_prices()
    foretick.sweep("sweep.trials=2", "engine.workers=1", data=table[:-1])
    foretick.simulate(foretick.train(data=simulated_prices(seed=1), model="drift"), strategy="long_flat")
    foretick.delete_runs(foretick.train(data=table[10:], model="drift"))
    run = foretick.train("data.features=[factor]", data=table.assign(factor=np.sin(table.index)), model="naive")
    assert count_trials(run) == TrialCounts(sweeps=2, runs=2)


@pytest.mark.integration
def test_sweep_on_sharpe_selects_on_validation_and_deflates_again_when_extended(prices_csv, client):
    first = foretick.sweep(*prices_csv, *SWEEP, "sweep.trials=4")
    assert (first.metric, first.maximise, first.trading.trial_counts) == ("val_sharpe", True, TrialCounts(sweeps=4))
    assert first.metrics["val_sharpe"] == pytest.approx(first.selection.candidates["selected"].value)
    assert first.metrics["val_sharpe"] > 2
    assert first.selection.candidates["baseline"].value == 0
    assert first.trading.overfitting_trial_count == 4
    assert not any(name.startswith("test_") for name in client.get_run(first.trials["run_id"][0]).data.metrics)

    extended = foretick.sweep(*prices_csv, *SWEEP, "sweep.trials=5")
    assert (extended.sweep_id, extended.run_id) == (first.sweep_id, first.run_id)
    assert extended.metrics["test_deflated_sharpe"] < first.metrics["test_deflated_sharpe"]
    assert (
        client.get_run(first.sweep_id).data.metrics["test_deflated_sharpe"] == extended.metrics["test_deflated_sharpe"]
    )


@pytest.mark.integration
def test_sweep_on_sharpe_ignores_test_bars_and_restarts_for_another_strategy(workspace):
    table = simulated_prices(autocorrelation=0.5)[["date", "close"]]
    changed = table.assign(close=table["close"].where(table.index < 289, simulated_prices(seed=1)["close"]))
    original, modified = (foretick.sweep(*SWEEP, "sweep.trials=6", data=prices) for prices in (table, changed))
    pd.testing.assert_frame_equal(original.trials.drop(columns="run_id"), modified.trials.drop(columns="run_id"))
    assert original.params == modified.params
    assert original.metrics["test_sharpe"] != modified.metrics["test_sharpe"]
    assert foretick.replay(original.trials["run_id"][0]).matches

    costlier = foretick.sweep(*SWEEP, "sweep.trials=2", "strategy.cost_bps=50", data=changed)
    assert "Started a new study, because the strategy changed" in costlier.notes[0]
    assert costlier.trials["value"][0] < modified.trials["value"][0]


@pytest.mark.integration
def test_sweep_on_sharpe_resumes_in_a_later_release(prices_csv, client):
    first = foretick.sweep(*prices_csv, *SWEEP, "sweep.trials=2")
    client.set_tag(first.sweep_id, "foretick.identity", json.dumps({"code": "other", "version": "0.0"}))
    assert foretick.sweep(*prices_csv, *SWEEP, "sweep.trials=3").sweep_id == first.sweep_id


@pytest.mark.integration
def test_sweep_on_sharpe_prunes_no_trial(prices_csv):
    result = foretick.sweep(*prices_csv, *SWEEP[:-1], "model=svr", "sweep.trials=12", "sweep.batch=1")
    assert set(result.trials["state"]) == {"COMPLETE"}


@pytest.mark.integration
def test_top_k_earns_a_planted_factor_in_a_sweep_and_in_simulate(workspace):
    simulate_panel(40, 700, signal=0.2, delistings=0.2, suspensions=0.01).to_parquet("market.parquet")
    overrides = "data=file", "data.path=market.parquet", "target=rank", "model=factor", "model.signal=reversal"
    sweep = foretick.sweep(*overrides, "strategy=top_k", "sweep.metric=sharpe", "sweep.trials=2", "horizon=3")
    assert sweep.metrics["val_sharpe"] == pytest.approx(sweep.selection.candidates["selected"].value)
    assert sweep.metrics["val_baseline_sharpe"] == pytest.approx(sweep.selection.candidates["baseline"].value)

    run = foretick.train(*overrides, "model.lookback=5")
    simulation = foretick.simulate(run, "strategy=top_k", "strategy.max_replacements=4")
    assert simulation.verdict == "profitable"
    assert simulation.metrics["test_excess_return"] > simulation.metrics["test_baseline_excess_return"] + 0.3
    assert simulation.positions.groupby("date").size().eq(8).all()
    assert any("survivorship" in note for note in simulation.notes)
    with pytest.raises(ConfigError, match=r"strategy\.k=41 exceeds the 40 members"):
        foretick.train(*overrides, "strategy=top_k", "strategy.k=41")


@pytest.mark.integration
def test_simulate_trades_the_runs_sweeps_imports_and_champions_of_release_0_1_0(tmp_path, monkeypatch):
    expected = json.loads((RELEASED_PROJECT / "expected.json").read_text())
    shutil.unpack_archive(RELEASED_PROJECT / "project.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    runs = foretick.list_runs().table.query("kind in ('train', 'sweep', 'imported') and status == 'finished'")
    assert set(runs["kind"]) == {"train", "sweep", "imported"}
    for run in runs.itertuples():
        strategy = "volatility_target" if run.target == "volatility" else "long_short"
        try:
            simulation = foretick.simulate(run.run_id, strategy=strategy)
        except ConfigError as error:
            assert "backtest.mode=fixed" in str(error)
            continue
        assert simulation.forecast_run_id == (run.winner_id if run.kind == "sweep" else run.run_id)
        assert (simulation.trial_counts.sweeps > 0) == (run.run_id != expected["runs"]["downloaded"]["id"])
        assert ("not audited" in " ".join(simulation.notes)) == (run.run_id == expected["imported_id"])
    assert foretick.simulate("desk", strategy="long_flat").forecast_run_id == foretick.history("desk")["run_id"].iat[-1]


@pytest.mark.integration
def test_multirun_simulates_each_cost_in_its_own_directory(prices_csv, cli):
    run = foretick.train(*prices_csv, "target=volatility", "model=har")
    arguments = "strategy=volatility_target", "strategy.cost_bps=0,20", "output_dir=out"
    assert cli("simulate", run.run_id, "-m", *arguments)[1].count("EWMA baseline, net") == 4
    free, costly = (pd.read_csv(f"out/{index}/returns.csv") for index in (0, 1))
    np.testing.assert_allclose(free["net_return"] - costly["net_return"], free["turnover"] * 0.002, atol=1e-15)


@pytest.mark.integration
def test_run_whose_pretraining_may_include_the_test_span_is_unproven(prices_csv, client):
    run, overrides = foretick.train(*prices_csv, "backtest.test=150"), ("strategy=long_flat", "strategy.delay=0")
    assert foretick.simulate(run, *overrides).verdict == "profitable"
    client.log_metric(run.run_id, "test_pretraining_overlap", 0.5)
    simulation = foretick.simulate(run, *overrides)
    assert simulation.verdict == "unproven"
    assert "pretraining data may include the test span" in str(simulation)


def test_invalid_simulation_logs_nothing(prices_csv):
    run = foretick.train(*prices_csv, "model=drift")
    for overrides, message in {
        (): "add strategy=long_flat or strategy=long_short",
        ("strategy=top_k",): "strategy=top_k cannot trade target=close",
        ("strategy=longflat",): "Did you mean long_flat?",
        ("strategy=long_flat", "strategy.k=5"): "strategy.k has no effect with strategy=long_flat. Add strategy=top_k.",
        ("strategy.cost_bps=5",): "strategy.cost_bps has no effect with strategy=none",
        ("strategy=long_flat", "horizon=5"): "horizon is not a setting of simulate",
        ("strategy=long_flat", "strategy.delay=500"): "strategy.delay=500 needs a validation span of 502 bars",
    }.items():
        with pytest.raises(ConfigError) as error:
            foretick.simulate(run, *overrides)
        assert message in str(error.value)
    with pytest.raises(StoreError, match="desk is neither a run id nor a registered name"):
        foretick.simulate("desk", strategy="long_flat")
    assert len(foretick.list_runs().table) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep.metric=sharpe"], "sweep.metric=sharpe needs a strategy"),
        (["strategy=long_flat", "sweep.metric=test_sharpe"], "A sweep never sees the test span"),
        (["strategy=long_flat", "backtest.mode=fixed"], "Train with backtest.mode=rolling"),
        (["strategy=long_flat", "target=volatility", "model=har"], "Use strategy=volatility_target"),
        (["strategy=long_flat", "strategy.delay=71"], "strategy.delay=71 needs a validation span of 73 bars"),
    ],
)
def test_invalid_strategy_is_rejected_before_any_fit(prices_csv, client, overrides, message):
    with pytest.raises(ConfigError, match=message):
        foretick.sweep(*prices_csv, *overrides)
    assert [experiment.name for experiment in client.search_experiments()] == ["Default"]
