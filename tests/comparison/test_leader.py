import pytest
from scored_run_factory import make_drift_run, make_lucky_run, make_scored_run

from foretick.comparison.grouping import RunGroup
from foretick.comparison.ranking import find_leader, rank_group


@pytest.mark.parametrize(
    ("runs", "expected_label", "expected_verdict"),
    [
        ([make_scored_run("noisy", noise=1), make_scored_run("skilled", skill=0.5)], "skilled", "better"),
        ([make_lucky_run("lucky"), make_scored_run("naive")], "naive", "no_better"),
        ([make_scored_run("b"), make_scored_run("a")], "a", "no_better"),
        ([make_drift_run("drift")], "drift", "no_better"),
        ([make_scored_run("noisy", noise=1)], "noisy", "worse"),
    ],
)
def test_leader_is_the_first_row_of_the_ranking(runs, expected_label, expected_verdict):
    leader, row = find_leader(group := RunGroup(tuple(runs))), rank_group(group).rows[0]
    assert (leader.label, leader.verdict) == (row.label, row.verdict) == (expected_label, expected_verdict)
    assert leader.validation_loss == pytest.approx(row.metrics["val_relative_loss"])
    assert leader.test_loss == pytest.approx(row.metrics["test_relative_loss"])


def test_group_without_validation_forecasts_has_no_leader():
    assert find_leader(RunGroup((make_scored_run("imported", test_size=400),))) is None
