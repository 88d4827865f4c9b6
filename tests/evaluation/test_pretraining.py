from dataclasses import replace
from datetime import date

import pandas as pd
import pytest
from scored_run_factory import make_scored_run

from foretick.comparison.grouping import group_comparable_runs
from foretick.comparison.ranking import find_leader, rank_group
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.evaluation.objectives import PRICE
from foretick.evaluation.pretraining import compute_overlap, describe_overlap, find_pretraining_end, mark_overlap
from foretick.evaluation.scoring import flatten_split_scores, score_forecasts
from foretick.reporting.comparison.text import collect_cautions, collect_pooled_cautions
from foretick.reporting.verdicts import format_verdict

FIRST_TEST_DATE, LAST_VALIDATION_DATE = "2020-05-21", "2020-05-20"


def make_spec(pretrained_until):
    return {"_target_": "example.Pretrained", "pretrained_until": pretrained_until}


def summarize_runs(runs):
    rankings = map(rank_group, group_comparable_runs(runs))
    return ComparisonSummary([GroupSummary(number, ranking, 1) for number, ranking in enumerate(rankings, 1)])


def test_hybrid_has_the_latest_date_of_its_components():
    hybrid = {"_target_": "example.Hybrid", "first": {"_target_": "example.Fitted"}}
    assert find_pretraining_end(hybrid) is None
    hybrid["second"] = {"_target_": "example.Hybrid", "base": make_spec("2025-10-20"), "other": make_spec("2024-11-26")}
    assert find_pretraining_end(hybrid) == date(2025, 10, 20)
    assert find_pretraining_end(hybrid | {"first": make_spec(None)}) == date.max


@pytest.mark.parametrize(("end", "expected"), [("2024-11-24", 0), ("2024-11-26", 0.5), (None, 1)])
def test_overlap_includes_the_whole_last_day(end, expected):
    table = pd.DataFrame({"date": pd.date_range("2024-11-25 15:30", periods=4)})
    assert compute_overlap(make_spec(end), table) == expected
    assert (describe_overlap(make_spec(end), table) is None) == (expected == 0)


@pytest.mark.parametrize(
    ("skill", "end", "expected"),
    [
        (0.5, LAST_VALIDATION_DATE, "better"),
        (0.5, FIRST_TEST_DATE, "no_better"),
        (0.5, None, "no_better"),
        (-0.5, None, "worse"),
    ],
)
def test_overlap_of_one_bar_rules_out_better_in_a_run_and_in_a_comparison(skill, end, expected):
    run = make_scored_run("pretrained", skill, model_spec=make_spec(end))
    table = run.table.query("split == 'test'")
    scores = mark_overlap(score_forecasts(table, PRICE), run.model_spec, table)
    verdict_line = format_verdict(scores.verdict, flatten_split_scores({"test": scores})[0])
    assert (scores.verdict, "pretraining data" in verdict_line) == (expected, expected == "no_better")
    (group,) = group_comparable_runs([run])
    assert find_leader(group).verdict == rank_group(group).rows[0].verdict == expected


def test_comparison_withholds_pairwise_wins_and_gives_the_reason():
    summary = summarize_runs(
        [make_scored_run("pretrained", 0.5, model_spec=make_spec(None)), make_scored_run("a", 0.2)]
    )
    pairs = summary.pairwise.set_index(["first", "second"])
    assert pairs["verdict"].to_dict() == {
        ("pretrained", "a"): "no_better",
        ("pretrained", "baseline"): "no_better",
        ("a", "baseline"): "better",
    }
    assert "pretraining data" in pairs["note"]["pretrained", "a"]
    assert summary.leaderboard.set_index("label")["test_pretraining_overlap"].dropna().to_dict() == {"pretrained": 1}
    cautions = " ".join(collect_cautions(summary.groups[0].ranking))
    assert "pretrained: The checkpoint's release date is unknown" in cautions
    assert "better when tested alone" not in cautions


def test_comparison_judges_only_the_shared_test_dates():
    pretrained = make_scored_run("pretrained", 0.5, model_spec=make_spec(FIRST_TEST_DATE))
    leaderboard = summarize_runs([pretrained, make_scored_run("later", 0.2, test_size=299)]).leaderboard
    assert leaderboard["verdict"].tolist() == ["better", "better"]


def test_overlap_on_one_symbol_rules_out_a_pooled_better():
    fields = {"name": "m", "model": "m", "model_spec": make_spec(LAST_VALIDATION_DATE)}
    runs = [
        make_scored_run(str(index), 0.5, price_seed=index, task_fields={"symbol": f"S{index}"}, **fields)
        for index in range(3)
    ]
    assert summarize_runs(runs).symbols[["verdict", "better"]].to_numpy().tolist() == [["better", 3]]
    summary = summarize_runs([replace(runs[0], model_spec=make_spec(FIRST_TEST_DATE)), *runs[1:]])
    assert summary.symbols[["verdict", "better"]].to_numpy().tolist() == [["no_better", 2]]
    assert any("m is pretrained" in caution for caution in collect_pooled_cautions(summary.pooled_rankings[0]))
