from dataclasses import dataclass, replace

import numpy as np
import pytest
from model_factory import make_model, score_model

from foretick.data.targets import Target
from foretick.hybrids import fit_cache
from foretick.hybrids.fit_cache import FitCache, fit_part, use_fit_cache
from foretick.models.drift import Drift
from foretick.testing import simulated_prices

BARS = Target().make_bars(simulated_prices(100))


@dataclass
class WarmStartModel(Drift):
    """Its state depends on all earlier cache, as a warm start's does."""

    parameter: int = 0
    fit_count = 0

    def fit(self, past):
        super().fit(past)
        WarmStartModel.fit_count += 1
        self.lengths = [*getattr(self, "lengths", []), len(past)]


@pytest.fixture
def cache():
    WarmStartModel.fit_count = 0
    return FitCache()


def fit_on_windows(*windows, part=None):
    part = part or WarmStartModel()
    for window in windows:
        fit_part(part, window)
    return part


def test_identical_fits_run_once_and_share_no_mutable_state(cache):
    with use_fit_cache(cache):
        fit_on_windows(BARS[:50], BARS).lengths.clear()
        fit_on_windows(BARS[:50], BARS).lengths.clear()
        assert fit_on_windows(BARS[:50], BARS).lengths == [50, 100]
    assert WarmStartModel.fit_count == 2


@pytest.mark.parametrize(
    "change",
    [
        {"y": BARS.y + 1},
        {"dates": BARS.dates + np.timedelta64(1, "D")},
        {"kind": "return"},
        {"floor": -1.0},
        {"columns": {**BARS.columns, "volume": BARS.y}},
        {"features": {"rate": BARS.y}},
    ],
)
def test_cache_key_depends_on_bars(cache, change):
    with use_fit_cache(cache):
        fit_on_windows(BARS)
        fit_on_windows(replace(BARS, **change))
    assert WarmStartModel.fit_count == 2


def test_cache_key_depends_on_parameters_and_seed(cache):
    seeded = WarmStartModel()
    seeded.seed = 1
    with use_fit_cache(cache):
        for part in (WarmStartModel(), WarmStartModel(1), seeded):
            fit_on_windows(BARS, part=part)
    assert WarmStartModel.fit_count == 3


def test_cache_key_depends_on_earlier_cached_and_uncached_fits(cache):
    with use_fit_cache(cache):
        fit_on_windows(BARS[:50], BARS)
        assert fit_on_windows(BARS[:60], BARS).lengths == [60, 100]
        part = fit_on_windows(BARS[:50])
    fit_on_windows(BARS[:70], part=part)
    with use_fit_cache(cache):
        assert fit_on_windows(BARS, part=part).lengths == [50, 70, 100]


def test_fit_cache_evicts_least_recently_used(cache, monkeypatch):
    monkeypatch.setattr(fit_cache, "_MAX_CACHE_BYTES", 50_000)
    with use_fit_cache(cache):
        for length in (50, 60, 50, 70):
            fit_on_windows(BARS[:length])
    assert [part.lengths for part, _ in cache.entries.values()] == [[50], [70]]


def test_fit_cache_does_not_change_scores(cache):
    table = simulated_prices(200, autocorrelation=0.4)
    uncached = score_model(make_model("arima_svr", "hybrid.base.q=1"), table, refit_every=20)
    with use_fit_cache(cache):
        score_model(make_model("arima_svr", "hybrid.base.q=1", "hybrid.residual.C=1"), table, refit_every=20)
        assert score_model(make_model("arima_svr", "hybrid.base.q=1"), table, refit_every=20) == uncached
