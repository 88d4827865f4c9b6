import re
from pathlib import Path

import numpy as np
import pytest
from scored_run_factory import make_drift_run, make_lucky_run, make_scored_run

import foretick
from foretick.comparison.grouping import ForecastTask, ScoredRun, SweepRecord, group_comparable_runs
from foretick.comparison.ranking import rank_group
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load
from foretick.data.targets import Target
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.metrics import VALUE_COLUMNS
from foretick.evaluation.splits import plan_spans
from foretick.models.har import Har
from foretick.reporting.comparison.text import collect_pooled_cautions, describe_recommendation


def make_runs(name, symbol_count=4, make_run=make_scored_run, **fields):
    return [
        make_run(
            f"{name}{index}", name=name, model=name, price_seed=index, task_fields={"symbol": f"S{index}"}, **fields
        )
        for index in range(symbol_count)
    ]


def summarize_runs(runs, selection="one_se"):
    rankings = (rank_group(group, selection=selection) for group in group_comparable_runs(runs))
    return ComparisonSummary([GroupSummary(number, ranking, 1) for number, ranking in enumerate(rankings, 1)])


def test_symbols_have_equal_weight_and_a_negligible_gain_is_a_tie():
    skills = [("A", 0.5), ("A", 0.5), ("B", 0.2), ("C", -0.4), ("D", 0.00001)]
    runs = [
        make_scored_run(str(index), skill, name="m", model="m", task_fields={"symbol": symbol})
        for index, (symbol, skill) in enumerate(skills)
    ]
    (row,) = summarize_runs([*runs, make_scored_run("once")]).symbols.to_dict("records")
    assert [row[name] for name in ("symbols", "wins", "ties", "losses", "worse")] == [4, 2, 1, 1, 1]
    losses = np.array([0.5, 0.8, 1.4, 0.99999])
    assert (row["win_rate"], row["val_win_rate"]) == (0.5, 0.5)
    assert (row["mean_relative_loss"], row["val_mean_relative_loss"]) == pytest.approx((losses.mean(),) * 2)
    assert row["pooled_relative_loss"] == pytest.approx(np.sqrt(np.mean(losses**2)))


def test_pooled_test_does_not_depend_on_a_price_level():
    runs = make_runs("a", skill=0.02, noise=0.2)
    expected = summarize_runs(runs).symbols["pooled_dm"].item()
    runs[0].table[list(VALUE_COLUMNS)] *= 1000
    assert summarize_runs(runs).symbols["pooled_dm"].item() == pytest.approx(expected)


def test_pooling_finds_skill_that_no_single_symbol_shows():
    symbols = summarize_runs(make_runs("a", 20, skill=0.06, noise=0.28)).symbols
    assert symbols["better"].item() < 10
    assert symbols["verdict"].item() == "better"


def test_recommendation_ignores_the_test_span():
    test_only_runs = make_runs("test_only", skill=0.9)
    for run in test_only_runs:
        run.table.loc[:99, "forecast"] = run.table["baseline"]
    symbols = summarize_runs(test_only_runs + make_runs("steady", skill=0.1)).symbols
    assert symbols[["label", "rank", "recommended"]].to_numpy().tolist() == [
        ["steady", 1, True],
        ["test_only", 2, False],
    ]
    assert symbols["val_pooled_relative_loss"].tolist() == pytest.approx([0.9, 1])


def test_recommendation_follows_the_selection_rule():
    runs = make_runs("lucky", make_run=make_lucky_run) + make_runs("naive")
    assert summarize_runs(runs, "best").symbols["label"][0] == "lucky"
    recommendation = describe_recommendation(summarize_runs(runs).pooled_rankings[0])
    assert recommendation.startswith("Recommended on validation: naive.")
    assert "lucky is lower, but by less than one standard error" in recommendation


def test_configurations_are_ranked_on_shared_symbols_only():
    runs = make_runs("all", 5, skill=0.1) + make_runs("most", 4, skill=0.2) + make_runs("few", 2, skill=0.9)
    runs[4].table["forecast"] = runs[4].table["actual"]  # the symbol that `most` lacks
    symbols = summarize_runs(runs).symbols
    assert symbols["label"].tolist() == ["most", "all", "few"]
    assert symbols["val_symbols"].fillna(0).tolist() == [4, 4, 0]


def test_rising_market_does_not_make_a_constant_drift_better():
    summary = summarize_runs(make_runs("drift", 10, make_drift_run, trend=0.001))
    assert summary.symbols["pooled_dm_p_holm"].item() < 0.05
    assert summary.symbols["verdict"].item() == "no_better"
    assert "the trend can explain" in collect_pooled_cautions(summary.pooled_rankings[0])[0]


def test_pooled_result_repeats_the_cautions_of_its_runs():
    summary = summarize_runs(make_runs("vendor", 2, skill=0.5, audited=False))
    imported, leak = collect_pooled_cautions(summary.pooled_rankings[0])
    assert imported.startswith("vendor is imported and not audited")
    assert leak.startswith("Some runs of vendor have a warning")


def test_holm_correction_counts_the_configurations():
    symbols = summarize_runs([run for name in "abc" for run in make_runs(name, 2, noise=0.2)]).symbols
    assert symbols["pooled_dm_p_holm"].min() == pytest.approx(3 * symbols["pooled_dm_p"].min())


def test_winners_of_one_sweep_command_are_one_configuration():
    """The model and its parameters differ by symbol, one winner was renamed, and one sweep was extended."""
    winners = [
        ("S0", "arima", "arima tuned", 4, 0.9),
        ("S0", "arima", "arima tuned", 8, 0.1),
        ("S1", "svr", "keep", 8, 0.1),
    ]
    runs = [
        make_scored_run(
            str(index),
            skill,
            name=name,
            model=model,
            trial_count=count,
            model_params={"lags": str(index)},
            task_fields={"symbol": symbol},
            sweep=SweepRecord(symbol, "one_se", "arima+svr", space={"model": "arima, svr"}),
        )
        for index, (symbol, model, name, count, skill) in enumerate(winners)
    ]
    (row,) = summarize_runs(runs).symbols.to_dict("records")
    assert (row["label"], row["symbols"], row["mean_relative_loss"]) == ("arima+svr tuned", 2, pytest.approx(0.9))


def test_fixed_origins_are_ranked_but_not_tested():
    runs = [
        make_scored_run(f"{name}{symbol}", skill, name=name, task_fields={"symbol": symbol, "mode": "fixed"})
        for name, skill in {"weak": 0.1, "strong": 0.2}.items()
        for symbol in "AB"
    ]
    symbols = summarize_runs(runs).symbols
    assert symbols[["label", "verdict"]].to_numpy().tolist() == [["strong", "untested"], ["weak", "untested"]]


def test_many_symbols_print_one_row_each_and_one_recommendation():
    summary = summarize_runs(make_runs("skilled", skill=0.3) + make_runs("noisy", noise=0.3))
    comparison = foretick.Comparison("0" * 32, Path("report.html"), summary, {}, True)
    output = str(comparison)
    assert comparison.recommendations[0].startswith("Across 4 symbols, close, 1 bar ahead: Recommended on validation")
    assert "Pooled: skilled is better than the naive forecast. noisy is worse." in output
    assert len(re.findall(r"^S\d +skilled", output, re.MULTILINE)) == 4
    assert "Set apart" not in output
    assert comparison.leaderboard["set_apart"].isna().all()
    assert max(map(len, output.splitlines())) <= 100


@pytest.mark.integration
def test_har_is_better_than_ewma_on_the_universe(shared, tmp_path):
    runs = []
    for path in sorted((shared / "universe").glob("*.csv")):
        bars = Target("volatility").make_bars(load(DataRequest("file", path=str(path)), tmp_path).table)
        table = run_backtest(Har(), bars, plan_spans(bars, 1, 252, 252, 63)).table
        task = ForecastTask(path.stem, "none", "daily", "volatility", 1, "rolling")
        runs.append(ScoredRun(path.stem, "har", "har", task, table))
    (row,) = summarize_runs(runs).symbols.to_dict("records")
    assert (row["symbols"], row["verdict"]) == (40, "better")
    assert row["better"] < 10
