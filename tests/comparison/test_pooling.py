import numpy as np
import pytest
import statsmodels.api as sm

from foretick.comparison.pooling import LossDifferences, pool_differences, run_pooled_test
from foretick.evaluation.significance import estimate_long_run_variance, run_diebold_mariano_test

DAYS = np.arange("2020-01-01", "2024-01-01", dtype="datetime64[D]").astype("datetime64[s]")
WEEKDAYS = DAYS[np.is_busday(DAYS.astype("datetime64[D]"))]


def make_series(symbol, values, dates=WEEKDAYS, horizon=1):
    return LossDifferences(symbol, dates[: len(values)], dates[horizon : horizon + len(values)], values)


def test_copies_of_one_symbol_give_its_diebold_mariano_test():
    values = np.random.default_rng(0).normal(-0.1, 1, 252)
    pooled = pool_differences([make_series(f"S{index}", values, horizon=10) for index in range(40)])
    result, expected = run_pooled_test(pooled).test, run_diebold_mariano_test(values, 0 * values, 11, conservative=True)
    assert (result.statistic, result.p_value) == pytest.approx((expected.statistic, expected.p_value))


def test_unbalanced_panel_has_the_driscoll_kraay_standard_error_of_statsmodels():
    rng = np.random.default_rng(1)
    series = [
        make_series("A", rng.normal(1, 1, 300)),
        make_series("B", rng.normal(0, 2, 120), WEEKDAYS[100:]),
        make_series("C", rng.normal(0, 1, 350), DAYS),
    ]
    pooled = pool_differences(series)
    values = np.concatenate([item.values for item in series])
    times = np.searchsorted(pooled.dates, np.concatenate([item.origins for item in series]))
    options = {"time": times, "maxlags": 6, "use_correction": False}
    oracle = sm.OLS(values, np.ones(len(values))).fit(cov_type="hac-groupsum", cov_kwds=options)
    standard_error = np.sqrt(estimate_long_run_variance(pooled.values, 6, bartlett=True) / len(pooled.dates))
    assert (pooled.mean, standard_error) == pytest.approx((oracle.params[0], oracle.bse[0]))


def test_repeated_runs_of_a_symbol_are_averaged():
    pooled = pool_differences(
        [make_series(symbol, np.full(5, value)) for symbol, value in [("A", 1.0), ("A", 3.0), ("B", 8.0)]]
    )
    assert (pooled.mean, pooled.counts.tolist()) == (5, [2] * 5)


def test_overlap_counts_the_dates_of_every_calendar():
    """20 weekdays span 28 dates of a market that never closes."""
    series = [make_series("stock", np.zeros(250), horizon=20), make_series("coin", np.zeros(350), DAYS, horizon=20)]
    assert pool_differences(series).overlap == 28


def test_long_span_of_one_symbol_adds_few_degrees_of_freedom():
    series = [make_series("long", np.zeros(1000)), *(make_series(str(index), np.zeros(60)) for index in range(39))]
    assert 60 <= pool_differences(series).effective_size < 62


def test_too_few_dates_give_no_test():
    result = run_pooled_test(pool_differences([make_series(symbol, np.arange(12.0), horizon=10) for symbol in "AB"]))
    assert (result.test.p_value, result.interval) == (None, None)
    assert "too few" in result.test.note


@pytest.mark.parametrize("horizon", [1, 5])
def test_size_is_held_on_correlated_symbols_with_different_spans(horizon):
    """The bounds are more than 2.5 binomial standard errors from 5%."""
    rng, rejections = np.random.default_rng(horizon), []
    for _ in range(500):
        shocks = rng.normal(size=(11, 300))
        values = sum(np.roll(shocks[0] + shocks[1:], step, axis=1) for step in range(horizon))
        series = [
            make_series(str(index), row[5 * index : 300 - 10 * index], WEEKDAYS[5 * index :], horizon)
            for index, row in enumerate(values)
        ]
        rejections.append(run_pooled_test(pool_differences(series)).test.p_value < 0.05)
    assert 0.01 < np.mean(rejections) < 0.075
