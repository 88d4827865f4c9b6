import numpy as np
import pandas as pd
import pytest
import scipy

from foretick.evaluation.risk.assessment import RISK_TESTS, find_failed_tests, get_risk_verdict, score_risk
from foretick.evaluation.risk.backtests import (
    compute_traffic_light,
    run_acerbi_szekely_test,
    run_christoffersen_test,
    run_conditional_coverage_test,
    run_kupiec_test,
)
from foretick.evaluation.risk.tails import compute_student_tail
from foretick.evaluation.scoring import partition_metrics

NORMAL = 1e9
"""The degrees of freedom at which a Student-t distribution is normal."""


def make_breaches(size, indices):
    return np.isin(np.arange(size), indices)


@pytest.mark.parametrize(
    ("breach_count", "size", "tail_probability", "statistic"),
    [
        (6, 252, 0.01, 3.49878),
        (166, 1703, 0.01, 471.596309),
        (284, 1703, 0.05, 311.998462),
        (0, 250, 0.01, 5.02517),
        (253, 4523, 0.05, 3.23677),
    ],
)
def test_kupiec_matches_reference_values(breach_count, size, tail_probability, statistic):
    assert run_kupiec_test(make_breaches(size, range(breach_count)), tail_probability).statistic == pytest.approx(
        statistic, abs=1e-5
    )


@pytest.mark.parametrize(("size", "statistic"), [(253, 25.83743), (252, 25.8055)])
def test_christoffersen_matches_jorion_example(size, statistic):
    clustered = make_breaches(size, [10, 11, 12, 50, 51, 52])
    assert run_christoffersen_test(clustered).statistic == pytest.approx(statistic, abs=1e-4)
    joint = run_conditional_coverage_test(clustered, 0.01)
    assert joint.p_value == pytest.approx(
        np.exp(-(statistic + run_kupiec_test(clustered, 0.01).statistic) / 2), rel=1e-3
    )


def test_zero_breaches_reject_kupiec_and_leave_christoffersen_undefined():
    no_breaches = make_breaches(250, [])
    assert run_kupiec_test(no_breaches, 0.01).p_value == pytest.approx(0.025, abs=1e-3)
    assert "no bar follows a breach" in run_christoffersen_test(no_breaches).p_value_or_undefined.reason
    assert run_conditional_coverage_test(no_breaches, 0.01).statistic == pytest.approx(5.02517, abs=1e-5)


@pytest.mark.parametrize(
    "series", [make_breaches(0, []), make_breaches(1, [0]), make_breaches(9, range(9)), make_breaches(9, [8])]
)
def test_christoffersen_is_undefined_without_both_previous_states(series):
    assert "cannot be tested" in run_christoffersen_test(series).p_value_or_undefined.reason


@pytest.mark.parametrize(("degrees_of_freedom", "expected"), [(NORMAL, (1.9600, 2.3378)), (5, (2.5706, 3.5216))])
def test_tail_matches_published_values_and_numerical_integration(degrees_of_freedom, expected):
    tail = compute_student_tail(0.025, degrees_of_freedom)
    assert (tail.value_at_risk, tail.expected_shortfall) == pytest.approx(expected, abs=1e-4)
    variance = scipy.stats.t(degrees_of_freedom).expect(lambda x: (x - expected[1]) ** 2, expected[0], conditional=True)
    assert tail.variance == pytest.approx(variance, rel=1e-3)


def test_traffic_light_matches_basel_table():
    zones = [compute_traffic_light(make_breaches(250, range(count)), 0.01).name for count in (*range(12), 250)]
    assert zones == 5 * ["GREEN"] + 5 * ["YELLOW"] + 3 * ["RED"]


@pytest.mark.parametrize(("degrees_of_freedom", "threshold"), [(NORMAL, -0.70), (5, -0.74)])
def test_acerbi_szekely_matches_published_five_percent_threshold(degrees_of_freedom, threshold):
    for statistic, is_significant in ((threshold + 0.01, False), (threshold - 0.01, True)):
        ratios = make_breaches(250, range(10)) * (1 - statistic) * 250 * 0.025 / 10
        result = run_acerbi_szekely_test(ratios, 0.025, degrees_of_freedom=degrees_of_freedom)
        assert result.statistic == pytest.approx(statistic)
        assert (result.p_value < 0.05) == is_significant


def simulate_metrics(horizon, scale, sample_count):
    """The metrics of the 97.5% VaR and ES of overlapping normal returns, which are `scale` times the true ones."""
    shocks = np.random.default_rng(0).normal(size=1000 * sample_count + horizon - 1)
    for actual in np.convolve(shocks, np.full(horizon, horizon**-0.5), "valid").reshape(-1, 1000):
        rows = pd.DataFrame({"actual": actual, "value_at_risk": scale * 1.96, "expected_shortfall": scale * 2.3378})
        metrics, _ = partition_metrics(score_risk(rows, 0.025, horizon))
        yield {f"test_risk_97_5_{name}": value for name, value in metrics.items()}


@pytest.mark.parametrize("horizon", [1, 10])
def test_backtests_seldom_reject_true_risk_and_usually_reject_understated_risk(horizon):
    samples = list(simulate_metrics(horizon, 1, 400))
    for name in RISK_TESTS:
        assert np.mean([metrics.get(f"test_risk_97_5_{name}", 1) < 0.05 for metrics in samples]) < 0.07
    assert np.mean([get_risk_verdict(metrics) == "failed" for metrics in samples]) < 0.05
    assert np.mean([get_risk_verdict(metrics) == "failed" for metrics in simulate_metrics(horizon, 0.6, 50)]) > 0.9


def test_christoffersen_ignores_run_of_breaches_that_overlap_explains():
    one_loss = make_breaches(1000, range(100, 110))
    assert run_christoffersen_test(one_loss).p_value < 1e-6
    assert run_christoffersen_test(one_loss, horizon=10).p_value > 0.5
    assert run_christoffersen_test(make_breaches(1000, range(100, 160)), horizon=10).p_value < 1e-3


def test_failure_threshold_is_divided_among_tests_and_levels_of_test_span():
    metrics = {"test_risk_97_5_kupiec_p": 0.01, "val_risk_97_5_kupiec_p": 0.0, "test_kupiec_p": 0.0}
    assert find_failed_tests(metrics) == {0.975: ["kupiec_p"]}
    assert get_risk_verdict(metrics | {"test_risk_99_kupiec_p": 0.5}) == "passed"
    assert find_failed_tests(metrics | {"test_risk_99_traffic_light": 2}) == {0.99: ["traffic_light"]}
    assert get_risk_verdict({"test_risk_99_breach_rate": 0.5}) == "untested"
