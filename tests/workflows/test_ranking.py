"""`target=rank` through train, sweep, compare and replay, on a simulated universe with a planted reversal."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated_panel import simulate_members, simulate_panel
from user_rankers import PastReturnRanker, PeekingRanker

import foretick
from foretick.config.compose import model_spec
from foretick.errors import ConfigError, DataError, LookAheadError
from foretick.execution.engines import LocalEngine
from foretick.execution.ranking_job import RankingJob

TABLE = simulate_panel(30, 500, signal=0.15, listings=0.1, delistings=0.1, suspensions=0.01)


@pytest.fixture
def universe(workspace):
    TABLE.to_parquet("market.parquet")
    simulate_members(TABLE).to_csv("members.csv", index=False)
    return ["data=file", "data.path=market.parquet", "data.members=members.csv", "target=rank"]


def test_train_finds_planted_factor_and_its_files_reproduce_its_metrics(universe, client):
    run = foretick.train(*universe, model="ridge", output_dir="out")
    assert (run.verdict, run.audit, run.symbol) == ("better", "passed", "market")
    assert "better than the momentum baseline (Rank IC 0." in str(run)
    assert not any("survivorship" in note for note in run.notes)

    table = pd.read_parquet("out/forecasts.parquet")
    assert table.columns.tolist() == ["origin", "symbol", "split", "forecast", "baseline", "actual"]
    rows = table.merge(
        simulate_members(TABLE).astype({"start": "datetime64[us]", "end": "datetime64[us]"}), on="symbol"
    )
    is_member = (rows["origin"] >= rows["start"]) & ~(rows["origin"] > rows["end"])
    assert is_member.sum() == len(table)
    rank_ics = (
        table.dropna().groupby(["split", "origin"]).apply(lambda day: day["forecast"].corr(day["actual"], "spearman"))
    )
    metrics = json.loads(Path("out/summary.json").read_text())["metrics"]
    assert metrics["test_rank_ic"] == pytest.approx(rank_ics["test"].mean())
    assert metrics["val_rank_icir"] == pytest.approx(rank_ics["validation"].mean() / rank_ics["validation"].std())
    assert client.get_run(run.run_id).data.metrics["test_rank_ic"] == metrics["test_rank_ic"]
    assert {"ranking.png", "feature_importances.png", "decay.csv", "rank_ic_by_year.csv"} <= set(run.files)
    assert foretick.replay(run).matches


def test_shuffled_labels_give_no_skill(workspace):
    """Each date's returns are shuffled among the symbols, which removes the planted factor."""
    close = simulate_panel(30, 500, signal=0.15).pivot(index="date", columns="symbol", values="close")
    returns = np.random.default_rng(0).permuted(np.log(close).diff().fillna(0).to_numpy(), axis=1)
    shuffled = pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), close.index, close.columns)
    run = foretick.train(data=shuffled.stack().rename("close").reset_index(), target="rank", model="ridge")
    assert abs(run.metrics["test_rank_ic"]) < 2 * run.metrics["test_rank_ic_se"]
    assert run.verdict == "no_better"
    assert any("survivorship" in note for note in run.notes)


def test_run_with_a_feature_that_peeks_fails_the_audit(universe, client):
    with pytest.raises(LookAheadError, match="PeekingRanker"):
        foretick.train(*universe, model=PeekingRanker())
    (run,) = client.search_runs([client.get_experiment_by_name("foretick").experiment_id])
    assert (run.info.status, run.data.tags["foretick.audit"]) == ("FAILED", "failed")


def test_sweep_selects_planted_signal_and_resumes(universe):
    overrides = [*universe, "model=factor", "model.lookback=5", "sweep.metric=rank_icir"]
    foretick.sweep(*overrides, "sweep.trials=2")
    sweep = foretick.sweep(*overrides)
    assert "which had 2 of its 3 trials" in " ".join(sweep.notes)
    assert sweep.params["signal"] == "reversal"
    assert sweep.trials["value"].max() == pytest.approx(sweep.metrics["val_rank_icir"])
    assert foretick.replay(sweep.trials["run_id"][0]).matches


@pytest.mark.integration
def test_workers_get_a_reference_to_a_panel_without_test_dates(universe, monkeypatch):
    submitted, start_job = [], LocalEngine._start_job

    def record_job(engine, job):
        submitted.append(job)
        return start_job(engine, job)

    monkeypatch.setattr(LocalEngine, "_start_job", record_job)
    space = {"model.space.window": {"choices": [2, 5, 60]}}
    sweep = foretick.sweep(*universe, space, "engine.workers=2", "sweep.selection=best", model=PastReturnRanker())
    trials = [job for job in submitted if isinstance(job, RankingJob)]
    assert len(trials) == 3
    assert max(len(pickle.dumps(job)) for job in trials) < 5_000
    assert {len(job.panel.get_value()) for job in trials} == {400}
    assert sweep.params["window"] == 5


def test_compare_ranks_runs_and_tests_them_against_momentum(universe):
    runs = {
        "momentum": foretick.train(*universe, "model=factor"),
        "reversal": foretick.train(*universe, "model=factor", "model.signal=reversal", "model.lookback=5"),
    }
    foretick.train(*universe[:2], "target=rank", "model=factor")
    comparison = foretick.compare(figures="svg")
    board = comparison.leaderboard
    assert board["group"].tolist() == [1, 1, 2]
    assert board["run_id"][:2].tolist() == [runs["reversal"].run_id, runs["momentum"].run_id]
    assert board["verdict"][:2].tolist() == ["better", "no_better"]
    for name in ("test_rank_ic", "test_rank_ic_se", "test_dm_p", "val_rank_icir"):
        assert board[name][0] == pytest.approx(runs["reversal"].metrics[name])
    assert f"{runs['reversal'].metrics['test_rank_ic_difference']:+.4f}" in str(comparison)
    report = comparison.files["report.html"].decode()
    for heading in ("Cumulative Rank IC", "Return by quantile", "Rank IC by horizon", "Rank IC by year"):
        assert heading in report
    assert "point-in-time members of market" in report
    assert "loss" not in str(comparison)
    assert "In order of the Rank IC on" in report
    assert "Rank IC difference" in comparison.files["tables/pairwise.md"].decode()
    assert len(pd.read_csv(io.BytesIO(comparison.files["pairwise.csv"]))) == 3


def test_compare_separates_universes_whose_mean_returns_are_alike(workspace):
    twins = pd.concat([TABLE, TABLE.assign(symbol=TABLE["symbol"] + "B")])
    for table in (TABLE, twins):
        foretick.train(data=table, target="rank", model="factor")
    comparison = foretick.compare(figures="svg")
    assert comparison.leaderboard["group"].tolist() == [1, 2]
    assert "the members differ, first on" in " ".join(str(comparison).split())


def test_dict_of_series_is_a_universe_whose_bad_symbol_is_dropped_and_counted(workspace):
    closes = dict(TABLE.pivot(index="date", columns="symbol", values="close").items())
    run = foretick.train(data=closes | {"BAD": closes["S0001"] * np.nan}, target="rank", model="factor")
    assert run.forecasts["symbol"].nunique() == 30
    assert any("1 symbol" in note and "BAD" in note for note in run.notes)


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        (["model=arima"], ConfigError, "Arima forecasts one series, so it cannot take target=rank"),
        (["model=factor", "target=close", "data.members=null"], ConfigError, "It takes target=rank"),
        (["target=close"], ConfigError, "data.members has no effect with target=close"),
        (["backtest.mode=fixed"], ConfigError, "backtest.mode=fixed"),
        (["backtest.level=0.8"], ConfigError, "backtest.level has no effect with target=rank"),
        (["data.symbol=[S0001,S0002,S0003]"], DataError, "5"),
        (["backtest.test=5", "horizon=5"], DataError, "No date of the test span"),
    ],
)
def test_invalid_setting_gives_one_message(universe, overrides, error, message):
    with pytest.raises(error, match=message):
        foretick.train(*universe, *overrides)


def test_target_selects_between_the_ranker_and_the_forecaster_of_one_name():
    assert model_spec("ridge", "target=rank")["_target_"].startswith("foretick.models.ranking.")
    assert not model_spec("ridge")["_target_"].startswith("foretick.models.ranking.")
    blend = model_spec("lightgbm_ridge", "target=rank", "model@hybrid.first=factor")
    assert blend["first"]["signal"] == "momentum"
