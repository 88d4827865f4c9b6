import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm

from foretick.evaluation.ranking.analysis import summarize_quantiles, summarize_years
from foretick.evaluation.ranking.daily_scores import compute_daily_scores
from foretick.evaluation.ranking.scoring import estimate_standard_error, score_ranking


def make_table(origin_count=60, symbol_count=20, skill=0.3, baseline_skill=0.0, seed=0):
    generator = np.random.default_rng(seed)
    actual = generator.standard_normal(origin_count * symbol_count)
    return pd.DataFrame(
        {
            "origin": np.repeat(pd.bdate_range("2019-12-02", periods=origin_count), symbol_count),
            "split": "test",
            "forecast": skill * actual + generator.standard_normal(len(actual)),
            "baseline": baseline_skill * actual + generator.standard_normal(len(actual)),
            "actual": actual,
        }
    )


def test_correlations_match_scipy_with_ties_gaps_and_unequal_dates():
    table = make_table().sample(frac=0.8, random_state=0).sort_index()
    table["forecast"] = table["forecast"].round(1)
    table.loc[table.index[::7], "actual"] = np.nan
    daily = compute_daily_scores(table).set_index("origin")
    for origin, rows in table.dropna().groupby("origin"):
        expected = [
            scipy.stats.pearsonr(rows["forecast"], rows["actual"])[0],
            scipy.stats.spearmanr(rows["forecast"], rows["actual"])[0],
            scipy.stats.spearmanr(rows["baseline"], rows["actual"])[0],
        ]
        assert daily.loc[origin, ["ic", "rank_ic", "baseline_rank_ic"]].tolist() == pytest.approx(expected)


def test_quantile_returns_match_pandas_qcut():
    table = make_table()
    quantiles = table.groupby("origin")["forecast"].transform(lambda scores: pd.qcut(scores, 5, labels=False))
    expected = table.groupby(["origin", quantiles])["actual"].mean().unstack()
    daily = compute_daily_scores(table)
    np.testing.assert_allclose(daily.filter(regex=r"quantile_\d"), expected)
    np.testing.assert_allclose(daily["quantile_spread"], expected[4] - expected[0])
    np.testing.assert_allclose(summarize_quantiles(daily, 1)["excess_return"], expected.mean() - table["actual"].mean())


def test_constant_scores_have_no_skill_and_no_spread():
    daily = compute_daily_scores(make_table().assign(forecast=0.1))
    assert not daily[["ic", "rank_ic", "quantile_spread"]].to_numpy().any()
    scores = score_ranking(daily, 1)
    assert scores.verdict == "no_better"
    assert "rank_icir" in scores.omitted


def test_date_with_under_five_labels_is_not_scored():
    table = make_table(origin_count=3)
    table.loc[4:19, "actual"] = np.nan
    assert compute_daily_scores(table)["origin"].tolist() == table["origin"].unique()[1:].tolist()


def test_years_split_the_origins():
    daily = compute_daily_scores(make_table())
    years = summarize_years(daily, 1)
    assert years[["year", "origins"]].to_numpy().tolist() == [[2019, 22], [2020, 38]]
    assert years["rank_ic"][0] == pytest.approx(daily["rank_ic"][:22].mean())


def test_standard_error_is_at_least_newey_west():
    values = np.convolve(np.random.default_rng(1).standard_normal(509), np.ones(10), "valid")
    fit = sm.OLS(values, np.ones(500))
    bartlett, uniform = (
        fit.fit(cov_type="HAC", cov_kwds={"maxlags": 9, "kernel": kernel, "use_correction": False}).bse[0]
        for kernel in ("bartlett", "uniform")
    )
    assert estimate_standard_error(values, horizon=10) == pytest.approx(max(bartlett, uniform))


@pytest.mark.parametrize("horizon", [1, 10])
def test_errors_and_verdict_have_their_nominal_size_with_overlapping_labels(horizon):
    generator, results = np.random.default_rng(horizon), []
    for _ in range(200):
        noise = generator.standard_normal((2, 499 + horizon))
        rank_ic, baseline = (0.3 + np.convolve(row, np.ones(horizon), "valid") / horizon**0.5 for row in noise)
        daily = pd.DataFrame({"ic": rank_ic, "rank_ic": rank_ic, "baseline_rank_ic": baseline, "quantile_spread": 0.0})
        scores = score_ranking(daily, horizon)
        results.append(scores.metrics | {"is_significant": scores.verdict != "no_better"})
    results = pd.DataFrame(results)
    assert results["is_significant"].mean() <= 0.08
    for name in ("rank_ic", "rank_icir"):
        assert results[f"{name}_se"].mean() == pytest.approx(results[name].std(), rel=0.2)


def test_random_scores_are_not_better_than_a_failing_baseline():
    scores = score_ranking(compute_daily_scores(make_table(200, skill=0, baseline_skill=-0.5)), 1)
    assert scores.baseline_test.p_value < 0.001
    assert scores.verdict == "no_better"
    assert score_ranking(compute_daily_scores(make_table(200)), 1).verdict == "better"


def test_tied_scores_share_their_quantiles_in_proportion():
    """Three scores tie at the bottom and seven at the top, so the second fifth has one of each."""
    labels = [0.0, 0.01, 0.02, *np.linspace(0.02, 0.08, 7)]
    table = pd.DataFrame({"origin": pd.Timestamp("2020-01-02"), "split": "test", "baseline": 0.0, "actual": labels})
    daily = compute_daily_scores(table.assign(forecast=[0.0] * 3 + [1.0] * 7))
    np.testing.assert_allclose(daily.filter(regex=r"quantile_\d"), [[0.01, 0.03, 0.05, 0.05, 0.05]])
    assert daily["quantile_spread"][0] == pytest.approx(0.04)
