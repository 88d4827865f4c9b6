from dataclasses import replace

import numpy as np
import pytest
from scored_run_factory import make_scored_run

from foretick.comparison.grouping import group_comparable_runs

PRICE_COLUMNS = ["actual", "forecast", "baseline", "lower", "upper"]


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"task_fields": {"symbol": "OTHER"}}, "the symbol is OTHER, not ACME"),
        ({"task_fields": {"adjustment": "none"}}, "the adjustment is none, not splits and dividends"),
        ({"task_fields": {"target": "return"}}, "the target is return, not close"),
        ({"task_fields": {"horizon": 5}}, "the horizon is 5, not 1"),
        ({"task_fields": {"mode": "fixed"}}, "the mode is fixed, not rolling"),
        ({"price_seed": 1}, "the actual returns differ, first on 2020-01-02"),
        ({"rows": slice(500, 900)}, "the test spans share no origins"),
        ({"rows": slice(295, 695)}, "the test spans share only 5 origins"),
        ({"test_size": 5}, "the test spans share only 5 origins"),
    ],
)
def test_incomparable_run_gets_separate_group_and_reason(overrides, reason):
    majority, separate = group_comparable_runs(
        [make_scored_run("other", **overrides), make_scored_run("a"), make_scored_run("b")]
    )
    assert ([run.id for run in majority.runs], majority.separation_reason) == (["a", "b"], None)
    assert ([run.id for run in separate.runs], separate.separation_reason) == (["other"], reason)


def test_later_download_is_rescaled_to_reference_units():
    """The newer download has one more bar, all prices scaled by a dividend, and rounding noise."""
    old, new = make_scored_run("old", skill=0.2), make_scored_run("new", skill=0.2, rows=slice(1, 401))
    new.table[PRICE_COLUMNS] *= 0.97
    new.table["actual"] *= 1 + np.random.default_rng(5).normal(0, 1e-5, 400)
    (group,) = group_comparable_runs([new, old])
    shared = group.get_shared_rows("test")
    assert len(shared["old"]) == 299
    for name in PRICE_COLUMNS:
        np.testing.assert_allclose(shared["old"][name], shared["new"][name], rtol=1e-12)


def test_unadjusted_dividend_separates_run():
    other = make_scored_run("b")
    other.table.loc[200, "actual"] *= 0.995
    assert "first on 2020-10-08" in group_comparable_runs([make_scored_run("a"), other])[1].separation_reason


def test_shared_splits_never_mix_validation_and_test_dates():
    (group,) = group_comparable_runs([make_scored_run("long", test_size=300), make_scored_run("short", test_size=50)])
    assert {len(rows) for rows in group.get_shared_rows("test").values()} == {50}
    assert {len(table) for table in group.validation_tables.values()} == {100}


def test_short_spans_offset_by_one_bar_are_grouped():
    (group,) = group_comparable_runs(
        [
            make_scored_run("new", rows=slice(1, 37), test_size=18),
            make_scored_run("old", rows=slice(0, 36), test_size=18),
        ]
    )
    assert [len(group.get_shared_rows(split)["old"]) for split in ("validation", "test")] == [17, 17]


def test_small_validation_overlap_yields_no_losses():
    (group,) = group_comparable_runs(
        [make_scored_run("a", test_size=300), make_scored_run("b", rows=slice(97, 400), test_size=200)]
    )
    assert group.validation_tables == {}


@pytest.mark.parametrize("first_row", [98, 100])
def test_short_validation_span_excludes_only_its_run(first_row):
    complete = make_scored_run("complete")
    (group,) = group_comparable_runs([replace(complete, id="truncated", table=complete.table[first_row:]), complete])
    assert {run_id: len(table) for run_id, table in group.validation_tables.items()} == {"complete": 100}


def test_disjoint_validation_span_leaves_majority_ranked():
    short_runs = [make_scored_run(name, rows=slice(250, 400), test_size=75) for name in "ab"]
    (group,) = group_comparable_runs([make_scored_run("long", test_size=300), *short_runs])
    assert {run_id: len(table) for run_id, table in group.validation_tables.items()} == {"a": 75, "b": 75}
