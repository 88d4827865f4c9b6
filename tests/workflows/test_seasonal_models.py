"""ETS, and ARIMA with seasonal terms and regressors, from a sweep to a live forecast."""

import numpy as np
import pytest
from seasonal_series import simulate_seasonal_returns

import foretick
from foretick.testing import prices_from

SPANS = {"backtest.validation": 60, "backtest.test": 60, "backtest.refit_every": 60, "backtest.window": 302}
SEASONAL_ORDERS = "[null,[1,0,0,5],[0,1,1,5]]"


@pytest.mark.integration
@pytest.mark.parametrize(
    ("overrides", "expected_params"),
    [
        (["model=ets", "model.error=mul", "model.trend=none"], {}),
        (
            [
                *("model=arima", "model.p=0", "model.d=1", "model.q=0", "model.regressors=true"),
                *("data.features=[lead]", f"model.space.seasonal_order.choices={SEASONAL_ORDERS}"),
            ],
            {"seasonal_order": [0, 1, 1, 5]},
        ),
    ],
    ids=["ets", "arima"],
)
def test_sweep_winner_finds_the_season_and_forecasts_from_any_first_bar(workspace, overrides, expected_params):
    cycle, noise = simulate_seasonal_returns(521, 5)
    lead = np.roll(noise, -2) + np.random.default_rng(0).normal(0, 0.01, 521)
    table = prices_from(cycle + noise).assign(lead=lead)[:520]
    winner = foretick.sweep(*overrides, SPANS, data=table[:500])
    assert expected_params.items() <= winner.params.items()
    true_cycle_ratio = np.linalg.norm(noise[440:500]) / np.linalg.norm((cycle + noise)[440:500])
    assert winner.metrics["test_relative_rmse"] < true_cycle_ratio + 0.03
    naive = foretick.train("model=naive", SPANS, data=table[:500])
    assert foretick.compare(winner, naive).leaderboard["run_id"].iloc[0] == winner.run_id
    assert foretick.replay(winner).matches
    foretick.promote(winner, name="seasonal")
    # Each history starts in another phase of the cycle.
    expected, *others = (foretick.forecast("seasonal", table[start:]).table for start in (0, 11, 18))
    for other in others:
        np.testing.assert_allclose(other["forecast"], expected["forecast"], rtol=1e-6)
    assert np.log(expected["forecast"].iloc[0] / table["close"].iloc[-1]) == pytest.approx(cycle[520], abs=0.01)
