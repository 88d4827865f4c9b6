import numpy as np
import pytest
from arch.bootstrap import MCS, StationaryBootstrap
from scored_run_factory import make_drift_run, make_lucky_run, make_scored_run

from foretick.comparison.across_seeds import aggregate_by_seed
from foretick.comparison.grouping import group_comparable_runs
from foretick.comparison.ranking import rank_group
from foretick.evaluation.confidence_set import compute_mcs_p_values
from foretick.reporting.figures.comparison_figures import make_comparison_charts


def rank_runs(*runs, loss="squared"):
    (group,) = group_comparable_runs(runs)
    return rank_group(group, loss)


def index_rows_by_label(ranking):
    return {row.label: row for row in ranking.rows}


def test_verdicts_detect_skill_and_noise():
    rows = index_rows_by_label(
        rank_runs(
            make_scored_run("noisy", noise=0.7),
            make_scored_run("naive"),
            make_scored_run("skilled", skill=0.5, noise=0.1),
        )
    )
    assert {label: row.verdict for label, row in rows.items()} == {
        "skilled": "better",
        "naive": "no_better",
        "noisy": "worse",
    }
    assert max(rows["skilled"].metrics[f"test_{test}_p"] for test in ("dm", "cw", "pt")) < 1e-6
    assert [row.metrics["test_mcs_p"] >= 0.1 for row in rows.values()] == [True, False, False]


def test_rows_are_sorted_by_validation_loss():
    test_only_run = make_scored_run("test_only_run", skill=0.9)
    test_only_run.table.loc[:99, "forecast"] = test_only_run.table["baseline"]
    assert list(index_rows_by_label(rank_runs(test_only_run, make_scored_run("steady", skill=0.1)))) == [
        "steady",
        "test_only_run",
    ]


def test_relative_loss_interval_matches_arch_percentile_bootstrap():
    ranking = rank_runs(make_scored_run("noisy", noise=0.5))
    (row,) = ranking.rows
    bootstrap = StationaryBootstrap(7, row.losses, ranking.baseline_losses, seed=0)
    expected = bootstrap.conf_int(lambda losses, naive: np.sqrt(losses.mean() / naive.mean()), method="percentile")
    assert [row.metrics[f"test_relative_loss_{side}"] for side in ("lower", "upper")] == pytest.approx(expected.ravel())


def test_mcs_matches_arch_and_accepts_identical_runs():
    losses = np.random.default_rng(0).chisquare(2, (216, 3)) + np.array([0, 0.2, 0.6])
    oracle = MCS(losses, 0.1, block_size=6, seed=0)
    oracle.compute()
    expected = oracle.pvalues["Pvalue"].sort_index().to_numpy()
    assert compute_mcs_p_values(losses[:, [0, 1, 0, 2]], 1) == pytest.approx(expected[[0, 1, 0, 2]])
    assert compute_mcs_p_values(losses[:, [0, 0]], 1).tolist() == [1, 1]


def test_holm_correction_removes_false_positives_among_many_runs():
    ranking = rank_runs(*(make_scored_run(f"run {number}", noise=0.001) for number in range(120)))
    assert any(row.metrics["test_dm_p"] < 0.05 and row.metrics["test_dm"] < 0 for row in ranking.rows)
    assert {row.verdict for row in ranking.rows} == {"no_better"}
    assert len(ranking.pair_tests) == 31 * 30 / 2


def test_absolute_loss_is_robust_to_one_outlier():
    outlier_run = make_scored_run("outlier_run", skill=0.5)
    outlier_run.table.loc[200, "forecast"] += 30
    squared, absolute = (rank_runs(outlier_run, loss=loss).rows[0] for loss in ("squared", "absolute"))
    assert absolute.metrics["test_relative_loss"] < 1 < squared.metrics["test_relative_loss"]
    assert (squared.verdict, absolute.verdict) == ("no_better", "better")


def test_step_chart_shows_mae_for_absolute_loss():
    run = make_scored_run("a", noise=1, task_fields={"horizon": 2})
    run.table["origin"], run.table["step"] = run.table["origin"][::2].repeat(2).to_numpy(), [1, 2] * 200
    chart = make_comparison_charts(rank_runs(run, loss="absolute"))["steps"]
    errors = (run.table["actual"] - run.table["forecast"])[100:].abs()
    assert chart.y_label == "MAE"
    assert list(chart.traces[0].y) == pytest.approx([errors[::2].mean(), errors[1::2].mean()])


def test_hybrid_is_tested_against_best_run_of_each_available_component():
    hybrid = make_scored_run("hybrid", skill=0.3, component_models=("arima", "svr"))
    components = [
        make_scored_run(name, skill=skill, model="arima") for name, skill in {"weak": 0.1, "strong": 0.6}.items()
    ]
    assert [
        (pair.first_label, pair.second_label, pair.verdict) for pair in rank_runs(hybrid, *components).component_tests
    ] == [("hybrid", "strong", "worse")]


def test_short_test_span_omits_metrics_with_reasons():
    first, _ = rank_runs(make_scored_run("a", noise=1, test_size=1), make_scored_run("b", noise=1, test_size=1)).rows
    assert first.verdict == "untested"
    assert all("too few" in first.omitted[name] for name in ("test_dm_p", "test_mcs_p", "test_relative_loss_lower"))


def test_duplicate_names_get_varying_params_or_ids():
    runs = [
        make_scored_run(f"id{index}", name="arima", model_params={"d": "1", "p": p}) for index, p in enumerate("122")
    ]
    assert set(index_rows_by_label(rank_runs(*runs, make_scored_run("id3", name="baseline")))) == {
        "arima p=1",
        "arima p=2 id1",
        "arima p=2 id2",
        "baseline id3",
    }


def test_leader_is_chosen_by_the_selection_rule():
    (group,) = group_comparable_runs([make_lucky_run("lucky"), make_scored_run("naive")])
    assert [rank_group(group, selection=rule).rows[0].label for rule in ("one_se", "best")] == ["naive", "lucky"]


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_constant_drift_is_not_better_than_the_baseline_or_a_naive_run(loss):
    runs = make_drift_run("drift"), make_scored_run("naive", trend=0.003), make_scored_run("skilled", 0.3, trend=0.003)
    ranking = rank_runs(*runs, loss=loss)
    rows = index_rows_by_label(ranking)
    assert rows["drift"].metrics["test_dm_p_holm"] < 0.05
    assert (rows["drift"].verdict, rows["skilled"].verdict) == ("no_better", "better")
    verdicts = {frozenset([pair.first_label, pair.second_label]): pair.verdict for pair in ranking.pair_tests}
    assert [verdicts[frozenset(["drift", other])] for other in ("baseline", "naive")] == ["no_better"] * 2
    assert verdicts[frozenset(["skilled", "baseline"])] == "better"


def test_label_shows_the_differing_setting_however_long_the_others_are():
    params = [{"data.features": "volume", "data.feature_lag": lag, "backtest.refit_every": lag} for lag in "12"]
    runs = [
        make_scored_run(f"id{index}", name="random_forest", backtest_params=own) for index, own in enumerate(params)
    ]
    assert set(index_rows_by_label(rank_runs(*runs))) == {"random_forest feature_lag=1", "random_forest feature_lag=2"}


def test_label_has_enough_digits_to_separate_floats():
    runs = [make_scored_run(value, name="svr", model_params={"C": value}) for value in ("0.10001", "0.10002")]
    assert set(index_rows_by_label(rank_runs(*runs))) == {"svr C=0.10001", "svr C=0.10002"}


def test_long_labels_are_shortened_and_stay_unique():
    names = [f"{'a' * 50}{middle}{'z' * 50}" for middle in "12"]
    rows = rank_runs(*(make_scored_run(f"id{index}", name=name) for index, name in enumerate(names))).rows
    assert [row.full_label for row in rows] == names
    assert [(len(row.label) <= 40, row.label[-3:]) for row in rows] == [(True, "id0"), (True, "id1")]


def test_seed_aggregation_requires_identical_params():
    runs = [make_scored_run(str(seed), skill=seed / 10, name="lstm", model="lstm", seed=seed) for seed in (1, 2, 3)]
    wider = make_scored_run("wider", model="lstm", seed=4, model_params={"units": "64"})
    (row,) = aggregate_by_seed([rank_runs(*runs, wider)]).to_dict("records")
    assert [row[name] for name in ("seeds", "mean_relative_loss", "sd", "min")] == pytest.approx([3, 0.8, 0.1, 0.7])
