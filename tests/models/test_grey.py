import numpy as np
import pandas as pd
import pytest
from model_factory import make_model
from scipy.integrate import solve_bvp

from foretick.data.bars import Bars
from foretick.data.targets import Target
from foretick.errors import ConfigError
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.splits import plan_spans
from foretick.models.grey import compute_accuracy_statistics
from foretick.testing import simulated_prices

LIU_LIN = [2.874, 3.278, 3.337, 3.390, 3.679]
SHANGHAI = [41, 49, 61, 78, 96, 104]
MODEL_NAMES = ["gm11", "gm21"]


def make_level_bars(values):
    return Bars(np.arange(len(values)).astype("datetime64[D]"), np.array(values, dtype=float), "level", {})


def make_grey_model(name, correction=0, guard="null", window=30):
    return make_model(name, f"model.correction={correction}", f"model.guard={guard}", f"model.window={window}")


def forecast_from_last_bar(model, values, horizon=1):
    return model.forecast(make_level_bars(values), np.array([len(values) - 1]), horizon)[0]


@pytest.mark.parametrize(
    ("name", "values", "coefficients", "fitted"),
    [
        ("gm11", LIU_LIN, [-0.037204, 3.065363], [2.874, 3.232039, 3.354550, 3.481704, 3.613679]),
        ("gm21", LIU_LIN, [-2.064286, 0.086566, -6.033184], [2.874, 3.175391, 3.315971, 3.473471, 3.719167]),
        ("gm21", SHANGHAI, [-1.092196, 0.195903, -31.798347], [41, 51.0148, 63.1412, 77.2111, 92.1548, 104.4780]),
    ],
)
def test_fits_match_published_examples(name, values, coefficients, fitted):
    model = make_grey_model(name)
    findings = model.describe(make_level_bars(values))
    np.testing.assert_allclose([findings.figures[term] for term in model.terms], coefficients, atol=1e-6)
    np.testing.assert_allclose(findings.tables["window"]["fitted"], fitted, rtol=1e-6)


@pytest.mark.parametrize(("name", "values", "expected"), [("gm11", LIU_LIN, 3.750656), ("gm21", SHANGHAI, 104.6816)])
def test_forecasts_match_published_examples(name, values, expected):
    assert forecast_from_last_bar(make_grey_model(name, guard=4), values)[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("a1", "a2"),
    [(0.5, 0.06), (-0.1, -0.06), (-0.4, 0.04), (0.5, 0.0625), (0.1, 0.09), (0.3, 0), (-0.3, 0), (0, 0), (-6, 0.01)],
    ids=[
        "negative",
        "saddle",
        "nearly repeated",
        "repeated",
        "complex",
        "zero",
        "zero and positive",
        "both zero",
        "stiff",
    ],
)
def test_gm21_matches_numerical_solution_for_every_root_type(a1, a2):
    window, b, times = np.linspace(1, 2, 9), 0.7, np.arange(9.0)
    expected = solve_bvp(
        lambda _, x: np.vstack([x[1], b - a1 * x[1] - a2 * x[0]]),
        lambda start, end: [start[0] - window[0], end[0] - window.sum()],
        times,
        np.zeros((2, 9)),
        tol=1e-8,
        max_nodes=20_000,
    )
    with np.errstate(all="ignore"):
        sums = make_grey_model("gm21").solve_cumulative_sums(window[None], np.array([[a1, a2, b]], dtype=float), times)[
            0
        ]
    np.testing.assert_allclose(sums + window[0], expected.sol(times)[0], atol=1e-6)


def test_gm21_reports_root_type():
    cycle = 10 + np.sin(np.arange(12) / 2) * np.exp(-np.arange(12) / 4) * 9
    cases = {"real": SHANGHAI, "complex": cycle[:8] - 0.9 * np.arange(8), "repeated": np.arange(1, 9)}
    assert {
        roots: make_grey_model("gm21").describe(make_level_bars(values)).choices["roots"]
        for roots, values in cases.items()
    } == {roots: roots for roots in cases}


def test_gm11_extrapolates_exponential_and_gm21_extrapolates_line():
    growth = 50 * 1.01 ** np.arange(35)
    np.testing.assert_allclose(forecast_from_last_bar(make_grey_model("gm11"), growth[:30], 5), growth[30:], rtol=1e-4)
    np.testing.assert_allclose(
        forecast_from_last_bar(make_grey_model("gm21"), np.arange(10, 40), 3), [40, 41, 42], rtol=1e-6
    )


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_constant_window_forecasts_constant_without_fallback(name):
    model, constant_bars = make_model(name), make_level_bars([7.3] * 80)
    np.testing.assert_allclose(model.forecast(constant_bars, np.array([79]), 3), 7.3)
    assert model.tally(constant_bars, np.array([79]), 3) == {"grey_fallbacks": 0}
    assert "posterior_ratio" not in model.describe(constant_bars).figures


def test_correction_is_mean_of_preceding_residuals():
    residuals = np.subtract(SHANGHAI, [41, 51.0148, 63.1412, 77.2111, 92.1548, 104.4780])
    model = make_grey_model("gm21", correction=3)
    assert forecast_from_last_bar(model, SHANGHAI)[0] == pytest.approx(104.6816 + residuals[3:].mean(), abs=1e-3)
    corrected = model.describe(make_level_bars(SHANGHAI)).tables["window"]["corrected"]
    assert corrected[5] == pytest.approx(104.4780 + residuals[2:5].mean(), abs=1e-3)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_each_forecast_depends_only_on_its_window(name):
    bars, model = Target().make_bars(simulated_prices(50)), make_grey_model(name, 3, 4, window=12)
    origins = np.arange(model.warmup - 1, 50)
    expected = [forecast_from_last_bar(model, bars.y[max(0, origin - 11) : origin + 1], 4) for origin in origins]
    np.testing.assert_allclose(model.forecast(bars, origins, 4), expected, rtol=1e-9)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_cumulative_return_forecast_is_consistent_with_close_forecast(name):
    table, origins = simulated_prices(100), np.arange(70, 100)
    close, cumulative_return = (
        make_model(name).forecast(Target(target).make_bars(table), origins, 3)
        for target in ("close", "cumulative_return")
    )
    np.testing.assert_allclose(cumulative_return, close / table["close"][0] - 1, atol=1e-9)


def test_guard_replaces_diverging_forecast_with_last_close_and_counts_it():
    table = simulated_prices(400)
    bars = Target().make_bars(table)
    spans = plan_spans(bars, horizon=20)
    unguarded, guarded = (
        run_backtest(make_grey_model("gm21", 3, guard, window=6), bars, spans) for guard in ("null", 4)
    )
    assert (unguarded.table["forecast"] / unguarded.table["baseline"]).max() > 1000
    assert (guarded.table["forecast"] / guarded.table["baseline"]).between(0.7, 1.4).all()
    is_accepted = guarded.table["forecast"] != guarded.table["baseline"]
    assert guarded.event_counts == {"grey_fallbacks": (~is_accepted).sum()}
    assert is_accepted[guarded.table["step"] == 1].mean() > 0.9
    pd.testing.assert_series_equal(guarded.table["forecast"][is_accepted], unguarded.table["forecast"][is_accepted])


def test_accuracy_statistics_match_closed_form():
    # The errors are 0, 1, -1 and 4: their variance is 3.5 and the values' is 5. Two lie within 1.508 of their mean.
    statistics = compute_accuracy_statistics(np.array([2.0, 4, 6, 8]), np.array([2.0, 3, 7, 4]))
    assert statistics == pytest.approx(
        {"posterior_ratio": np.sqrt(0.7), "small_error_probability": 0.5, "relational_degree": (1 + 4 / 3 + 1 / 3) / 4}
    )


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("kind", ["return", "volatility"])
def test_non_level_series_is_rejected(name, kind):
    with pytest.raises(ConfigError, match="It takes target=close or cumulative_return"):
        make_model(name).check_kind(kind)


@pytest.mark.parametrize("setting", ["window=4", "correction=-1", "correction=60", "guard=0"])
def test_out_of_range_argument_is_named_in_error(setting):
    with pytest.raises(ConfigError, match=f"gm21: {setting} must be"):
        make_model("gm21", f"model.{setting}")
