from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from model_factory import make_model, score_model

from foretick.data.bars import Bars
from foretick.data.targets import Target
from foretick.errors import ConfigError, FitError
from foretick.evaluation.backtest import fit_model_copy, run_backtest
from foretick.evaluation.splits import plan_spans
from foretick.hybrids.blend import Blend, choose_weight
from foretick.hybrids.fit_cache import FitCache, use_fit_cache
from foretick.models.naive import Naive
from foretick.testing import check_forecaster, model_spec, prices_from, simulated_prices

METHODS = ["grid", "optimize", "cv", "bayes"]


@dataclass
class ColumnModel(Naive):
    """Forecasts the value that a column holds at the origin."""

    column: str

    def forecast(self, bars, origins, horizon):
        return np.repeat(bars.columns[self.column][origins, None], horizon, axis=1)


@dataclass
class OverfittedModel(Naive):
    """Exact in sample, and biased by 10% out of sample."""

    training_targets: dict = field(default_factory=dict)
    training_lengths: tuple = ()

    def fit(self, past):
        self.training_targets = dict(zip(past.dates[:-1], past.y[1:], strict=True))
        self.training_lengths += (len(past),)

    def forecast(self, bars, origins, horizon):
        return np.array([[self.training_targets.get(bars.dates[row], 1.1 * bars.y[row])] * horizon for row in origins])


def simulate_blended_bars(kind, weight, size=2000):
    """Each value is a noisy blend of the previous bar's two columns. `weight` is a scalar or one value per bar."""
    rng = np.random.default_rng(0)
    first, second = np.exp(rng.normal(0, 1 if kind == "volatility" else 0.1, (2, size)))
    if kind == "volatility":
        next_values = np.sqrt(weight * first**2 + (1 - weight) * second**2) * rng.choice([-1, 1], size)
    else:
        next_values = weight * first + (1 - weight) * second
    y = np.roll(next_values * rng.normal(1, 0.02, size), 1)
    return Bars(np.arange(size).astype("datetime64[D]"), y, kind, {"first": first, "second": second})


def get_weight(model, bars):
    return model.describe(bars).figures["weight"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("kind", "weight"), [("level", 0.11), ("return", 0.7), ("volatility", 0.3), ("level", 1)])
def test_weight_method_recovers_simulated_weight(method, kind, weight):
    bars = simulate_blended_bars(kind, weight)
    model = fit_model_copy(Blend(ColumnModel("first"), ColumnModel("second"), method, 500), bars)
    assert get_weight(model, bars) == pytest.approx(weight, abs=0.02)


def test_refits_track_weight_change():
    bars = simulate_blended_bars("return", np.repeat([0.9, 0.2], 1000))
    model, weights = Blend(ColumnModel("first"), ColumnModel("second"), "grid", 200), []
    for end in range(1000, 1201, 50):
        model = fit_model_copy(model, bars[end - 400 : end])
        weights.append(get_weight(model, bars))
    assert weights[0] == pytest.approx(0.9, abs=0.03)
    assert weights[-1] == pytest.approx(0.2, abs=0.03)
    assert weights == sorted(set(weights), reverse=True)


def test_weight_is_chosen_out_of_sample():
    bars, model = Target().make_bars(simulated_prices()), Blend(OverfittedModel(), Naive(), "grid", 500)
    for end in (200, 280, 280, 360, 240):
        model = fit_model_copy(model, bars[:end])
        assert get_weight(model, bars) < 0.05


def test_refit_fits_each_component_once():
    bars, cache = Target().make_bars(simulated_prices()), FitCache()
    model = Blend(OverfittedModel(), Naive(), "grid", 500)
    with use_fit_cache(cache):
        for end in (200, 220, 240):
            model = fit_model_copy(model, bars[:end])
    assert [fit.training_lengths for fit, _ in cache.entries.values() if isinstance(fit, OverfittedModel)] == [
        (150,),
        (200,),
        (200, 220),
        (200, 220, 240),
    ]
    assert model.describe(bars).figures["weight_forecasts"] == 90


def test_weight_is_invariant_to_split_between_refits():
    bars = Target().make_bars(simulated_prices(autocorrelation=0.5))
    model = fit_model_copy(Blend(Naive(), make_model("gm11", "model.window=4"), "optimize", 500), bars[:300])
    unsplit, split = (fit_model_copy(model, series) for series in (bars, replace(bars, y=bars.y / 10)))
    assert 0 < get_weight(unsplit, bars) < 1
    assert get_weight(split, bars) == pytest.approx(get_weight(unsplit, bars), abs=1e-4)


def test_cross_validation_shrinks_unstable_weight_to_half():
    optimal_weights = np.repeat([1.0, 0.0, 1.0, 0.0, 1.0], 20)

    def compute_losses(weights):
        return (weights[:, None] - optimal_weights) ** 2

    assert choose_weight("grid", compute_losses, 0) == 0.6
    assert choose_weight("cv", compute_losses, 0) == 0.5


def test_bayes_method_is_seeded_and_prints_nothing(capfd):
    first, repeated, other_seed = (
        choose_weight("bayes", lambda w: (w[:, None] - 0.3) ** 2, seed) for seed in (1, 1, 2)
    )
    assert first == repeated != other_seed
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "parts", "target", "power"),
    [("arima_gm", ("arima", "gm21"), "close", 1), ("garch_har", ("garch", "har"), "volatility", 2)],
)
def test_fixed_weight_averages_prices_or_variances(name, parts, target, power):
    bars = Target(target).make_bars(simulated_prices())
    spans = plan_spans(bars, horizon=10, refit_every=40)
    blend = run_backtest(make_model(name, "hybrid.weight=0.11"), bars, spans)
    first, second = (run_backtest(make_model(part), bars, spans) for part in parts)
    expected = 0.11 * first.table["forecast"] ** power + 0.89 * second.table["forecast"] ** power
    np.testing.assert_allclose(blend.table["forecast"] ** power, expected)
    assert blend.event_counts.items() >= second.event_counts.items()
    findings = blend.model.describe(bars[: blend.fitted_at + 1])
    assert findings.figures["weight"] == 0.11
    assert "first.order" in findings.choices


def test_arima_gm_beats_baseline_on_autocorrelated_returns():
    scores = score_model(make_model("arima_gm"), simulated_prices(1200, autocorrelation=0.5))
    assert scores.metrics["relative_rmse"] < 0.92
    assert scores.verdict == "better"


def test_garch_har_beats_baseline_on_garch_returns():
    returns, variance = np.random.default_rng(0).normal(size=2500), 1.0
    for row in range(1, 2500):
        variance = 0.25 + 0.4 * returns[row - 1] ** 2 + 0.35 * variance
        returns[row] *= np.sqrt(variance)
    scores = score_model(make_model("garch_har"), prices_from(returns / 100), "volatility", test=1000, refit_every=250)
    assert scores.verdict == "better"


@pytest.mark.parametrize(("name", "slot"), [("arima_gm", "second"), ("garch_har", "first")])
def test_blend_with_learner_component_conforms(name, slot):
    check_forecaster(model_spec(name, f"model@hybrid.{slot}=svr"))


@pytest.mark.parametrize("name", ["arima_gm", "gm11", "gm21"])
def test_backtest_runs_on_monthly_bars_of_paper(shared, name):
    table = pd.read_csv(shared / "papers" / "601318_unadjusted_monthly.csv", parse_dates=["Date"])
    assert 0.9 < score_model(make_model(name), table.rename(columns=str.lower)).metrics["relative_rmse"] < 2


def test_kind_unsupported_by_component_raises_config_error():
    for name, kind, slot in [("arima_gm", "return", "second"), ("garch_har", "level", "first")]:
        with pytest.raises(ConfigError, match=slot):
            make_model(name).check_kind(kind)


@pytest.mark.parametrize("setting", ["weight=1.5", "weight=optimal_weights", "holdout=2"])
def test_invalid_parameter_is_named_in_config_error(setting):
    with pytest.raises(ConfigError, match=setting.partition("=")[0]):
        make_model("arima_gm", f"hybrid.{setting}")


def test_history_too_short_for_holdout_raises_fit_error():
    with pytest.raises(FitError, match=r"holds out 5 bars.*set hybrid\.weight to a number"):
        make_model("garch_har").fit(Target("volatility").make_bars(simulated_prices(15)))
