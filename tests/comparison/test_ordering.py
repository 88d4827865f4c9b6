from scored_run_factory import make_lucky_run, make_scored_run

from foretick.comparison.grouping import RunGroup
from foretick.comparison.ordering import order_runs


def get_ordered_ids(*runs, **options):
    return [run.id for run in order_runs(RunGroup(runs), **options)]


def test_one_se_prefers_the_baseline_to_a_gain_within_one_standard_error():
    runs = make_scored_run("noisy", noise=1), make_lucky_run("lucky"), make_scored_run("naive")
    assert get_ordered_ids(*runs, selection="best") == ["lucky", "naive", "noisy"]
    assert get_ordered_ids(*runs) == ["naive", "lucky", "noisy"]


def test_one_se_keeps_a_clear_gain():
    assert get_ordered_ids(make_scored_run("naive"), make_scored_run("skilled", skill=0.3)) == ["skilled", "naive"]


def test_equal_forecasts_are_ordered_by_tie_key():
    runs = make_scored_run("a", skill=0.3), make_scored_run("b", skill=0.3)
    assert get_ordered_ids(*runs) == ["a", "b"]
    assert get_ordered_ids(*runs, tie_key=lambda run: run.id != "b") == ["b", "a"]


def test_run_without_validation_dates_is_omitted():
    assert get_ordered_ids(make_scored_run("a"), make_scored_run("b", rows=slice(100, 400))) == ["a"]
