import numpy as np
import pandas as pd
import pytest
from panel_factory import make_irregular_panel, make_panel, replace_fields

from foretick.errors import ConfigError
from foretick.models.ranking.factor import Factor


def score_last_date(panel, **arguments):
    model = Factor(**arguments)
    model.fit(panel, 1)
    return model.score(panel, np.array([len(panel) - 1]))[0]


def test_signals_match_their_definitions():
    panel = make_panel(5, 300)
    close = panel.columns["close"]
    np.testing.assert_allclose(score_last_date(panel), close[-22] / close[-253] - 1)
    np.testing.assert_allclose(score_last_date(panel, signal="reversal"), 1 - close[-1] / close[-22])
    np.testing.assert_allclose(score_last_date(panel, signal="reversal", lookback=5), 1 - close[-1] / close[-6])
    volatility = np.diff(np.log(close[-253:]), axis=0).std(axis=0, ddof=1)
    np.testing.assert_allclose(score_last_date(panel, signal="low_volatility"), -volatility)


@pytest.mark.parametrize(("frequency", "skip", "lookback"), [("W-FRI", 4, 52), ("BME", 1, 12), ("h", 21, 252)])
def test_momentum_converts_a_year_to_the_bars_of_the_panel(frequency, skip, lookback):
    dates = pd.date_range("1990-01-01", periods=260, freq=frequency, unit="s").to_numpy()
    panel = replace_fields(make_panel(3, 260), dates=dates)
    close = panel.columns["close"]
    np.testing.assert_allclose(score_last_date(panel), close[-1 - skip] / close[-1 - lookback] - 1)


def test_member_with_short_history_gets_the_median_score():
    close = make_panel(4, 300).columns["close"].copy()
    close[:200, 0] = np.nan
    scores = score_last_date(replace_fields(make_panel(4, 300), columns={"close": close}, members=np.isfinite(close)))
    assert scores[0] == np.median(scores[1:])


@pytest.mark.parametrize("signal", ["momentum", "reversal", "low_volatility"])
def test_scores_are_finite_for_exactly_the_members(signal):
    panel = make_irregular_panel(12, 400)
    np.testing.assert_array_equal(np.isfinite(Factor(signal=signal).score(panel, np.arange(400))), panel.members)


def test_volatility_needs_two_returns():
    with pytest.raises(ConfigError, match="lookback=1 must be null, or 2 or more"):
        Factor(signal="low_volatility", lookback=1)
