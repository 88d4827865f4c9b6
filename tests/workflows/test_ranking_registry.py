"""A ranking model's promotion, live lists, refits and monitoring."""

import json
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from simulated_panel import simulate_members, simulate_panel
from user_rankers import PastReturnRanker

import foretick
from foretick.errors import ConfigError, DataError
from foretick.orchestration.ranking_alarms import evaluate_live_rankings
from foretick.testing import simulated_prices

TABLE = simulate_panel(20, 520, signal=0.15, listings=0.1, delistings=0.1, suspensions=0.01)
TABLE["symbol"] = TABLE["symbol"].str.replace("S", "00")
DATES = TABLE["date"].unique()
SPANS = {"validation": 60, "test": 60, "refit_every": 30}


def select_history(last_row):
    return TABLE[TABLE["date"] <= DATES[last_row]]


@pytest.fixture
def universe(workspace):
    """market.csv ends at row 449, and later dates arrive during a test."""
    select_history(449).to_csv("market.csv", index=False)
    simulate_members(TABLE).to_csv("members.csv", index=False)
    return ["data=file", "data.path=market.csv", "data.members=members.csv", "target=rank", {"backtest": SPANS}]


def test_live_scores_and_their_outcomes_equal_those_of_a_later_backtest(universe):
    foretick.promote(foretick.train(*universe, model="ridge"), name="ranks")
    lists = {}
    for row in (449, 460, 479):
        select_history(row).to_csv("market.csv", index=False)
        refit = foretick.refit("ranks")
        lists[row] = foretick.forecast("ranks", output="list.csv")
    assert (refit.version, lists[460].version, lists[460].refit_due) == (2, 1, False)
    assert pd.read_csv("list.csv").columns.tolist() == ["origin", "rank", "symbol", "forecast"]
    health = foretick.monitor("ranks", output="ledger.csv")
    assert (health.scored, health.waiting, health.status) == (2, 1, "too_early")

    TABLE.to_csv("market.csv", index=False)
    expected = foretick.train(*universe, "backtest.test=70", model="ridge").forecasts.set_index(["origin", "symbol"])
    for row, result in lists.items():
        scores = expected.loc[DATES[row], "forecast"].sort_values(ascending=False)
        assert result.table["symbol"].tolist() == scores.index.tolist()
        assert result.table["rank"].tolist() == list(range(1, len(scores) + 1))
        np.testing.assert_allclose(result.table["forecast"], scores, atol=1e-9)
    ledger = foretick.monitor("ranks").table.set_index(["origin", "symbol"])
    columns = ["actual", "forecast", "baseline"]
    np.testing.assert_allclose(ledger[columns], expected.loc[ledger.index, columns], atol=1e-9)


def test_gate_keeps_the_ranker_with_the_higher_rank_ic(universe):
    weak, strong = (foretick.train(*universe, model=PastReturnRanker(window)) for window in (40, 5))
    foretick.promote(weak, name="ranks", force=True, reason="test")
    promotion = foretick.promote(best=True, selection="best", name="ranks")
    assert (promotion.run_id, promotion.version) == (strong.run_id, 2)
    rank_ics = [f"{run.metrics['test_rank_ic']:.8g}" for run in (strong, weak)]
    assert f"Its Rank IC is {rank_ics[0]} and the champion's is {rank_ics[1]}" in " ".join(promotion.checks)
    with pytest.raises(foretick.GateError, match="Version 2 stays the champion"):
        foretick.promote(weak, name="ranks")


def test_saved_model_ranks_a_posted_table_like_forecast(universe):
    foretick.promote(foretick.train(*universe, model=PastReturnRanker()), name="ranks")
    expected = foretick.forecast("ranks")
    foretick.export_model("ranks", "exported")
    Path("members.csv").unlink()
    model = mlflow.pyfunc.load_model("exported")
    history = pd.read_csv("market.csv")
    assert history["symbol"].dtype.kind == "i"
    pd.testing.assert_frame_equal(model.predict(history), expected.table)
    assert len(model.predict(history.assign(member=history["symbol"] < 8))) <= 8
    assert "the members are those of the fit" in str(foretick.forecast("./exported", "market.csv"))

    with pytest.raises(DataError, match="not the universe market"):
        foretick.forecast("ranks", simulate_panel(20, 300))
    with pytest.raises(ConfigError, match="ranks symbols"):
        foretick.forecast("ranks", risk=True)


def test_desk_lists_a_ranking_beside_a_series(universe):
    foretick.promote(foretick.train(*universe, model=PastReturnRanker()), name="desk-ranks")
    simulated_prices().to_csv("one.csv", index=False)
    foretick.promote(foretick.train(data="one.csv", model="naive"), name="desk-one")
    for output in ("desk.csv", "desk.csv", "desk.json"):
        desk = foretick.forecast("desk-*", output=output)
    symbols = desk["desk-ranks"].table["symbol"].tolist()
    table = pd.read_csv("desk.csv", dtype=str)
    assert table["symbol"].tolist() == ["one", *symbols]
    assert table["step"].fillna("").tolist() == ["1"] + [""] * len(symbols)
    assert json.loads(Path("desk.json").read_text())["results"][1]["forecasts"][0]["symbol"] == symbols[0]
    assert f"1  {symbols[0]}" in str(desk)
    assert str(desk).count(symbols[0]) == str(desk).count("A score is an order") == 1
    assert len(foretick.monitor("desk-*").table) == len(table)


@pytest.mark.parametrize(
    ("rank_ic", "expected_alarms"), [(0.1, []), (0.0, ["half its"]), (-0.1, ["baseline", "half its"])]
)
def test_alarm_is_raised_when_the_live_rank_ic_collapses(rank_ic, expected_alarms):
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 250))
    daily = pd.DataFrame({"rank_ic": rank_ic + noise[0], "baseline_rank_ic": noise[1], "ic": 0, "quantile_spread": 0})
    metrics, alarms = evaluate_live_rankings(daily, 1, "0.1", champion_count=1)
    assert metrics["live_rank_ic"] == pytest.approx(daily["rank_ic"].mean())
    assert len(alarms) == len(expected_alarms)
    assert all(text in alarm for text, alarm in zip(expected_alarms, alarms, strict=True))


@pytest.mark.parametrize("has_members_file", [True, False])
def test_bars_without_membership_are_scored_and_refitted_with_that_of_the_fit(universe, has_members_file):
    """The `market` features depend on earlier members too, and a refit on today's members has survivorship bias."""
    options = [*universe, "model=ridge", "model.feature_groups=[market]"]
    run = foretick.train(*options, output_dir="out")
    if not has_members_file:
        run = foretick.train(*options[3:], data=pd.read_parquet("out/data.parquet"))
    foretick.promote(run, name="ranks")
    expected = foretick.forecast("ranks", pd.read_parquet("out/data.parquet"))
    Path("members.csv").unlink()
    actual = foretick.forecast("ranks", select_history(449))
    pd.testing.assert_frame_equal(actual.table, expected.table)
    assert "the members are those of the fit" in str(actual)


def test_ledger_keeps_one_whole_list_for_each_origin(universe):
    foretick.promote(foretick.train(*universe, model=PastReturnRanker()), name="ranks")
    history = select_history(460)
    partial = history[(history["date"] < DATES[460]) | (history["symbol"] < "000012")]
    first = foretick.forecast("ranks", partial)
    assert len(foretick.forecast("ranks", history).table) > len(first.table)
    assert set(foretick.monitor("ranks", TABLE).table["symbol"]) == set(first.table["symbol"])
    foretick.refit("ranks", select_history(455), force=True)
    second = foretick.forecast("ranks", partial[(partial["date"] < DATES[460]) | (partial["symbol"] > "000002")])
    ledger = foretick.monitor("ranks", TABLE).table
    assert (set(ledger["symbol"]), set(ledger["version"])) == (set(second.table["symbol"]), {2})


def test_list_from_incomplete_bars_has_a_note(universe):
    foretick.promote(foretick.train(*universe, model=PastReturnRanker()), name="ranks")
    assert "All the scores are equal" in str(foretick.forecast("ranks", TABLE[TABLE["date"] > DATES[-4]]))
    table = TABLE.assign(volume=TABLE["volume"].where(TABLE["date"] < DATES[-2]))
    assert f"No symbol has a value of volume on {DATES[-1]:%Y-%m-%d}" in str(foretick.forecast("ranks", table))
