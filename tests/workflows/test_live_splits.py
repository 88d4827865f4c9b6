"""A champion whose unadjusted prices split, or whose last close is corrected."""

import mlflow.pyfunc
import numpy as np
import pytest
from mlflow.exceptions import MlflowException

import foretick
from foretick.errors import DataError
from foretick.testing import simulated_prices

TABLE = simulated_prices(440, autocorrelation=0.3)
VALUE_COLUMNS = ["forecast", "lower", "upper"]


def apply_split(table, index, ratio=4):
    factors = np.where(np.arange(len(table)) < index, 1, ratio)
    prices = {name: table[name] / factors for name in ("open", "high", "low", "close")}
    return table.assign(**prices, volume=table["volume"] * factors)


def train_and_promote(table, *overrides):
    foretick.promote(foretick.train("model=drift", *overrides, data=table[:400]), name="m", force=True, reason="test")


def test_live_split_stops_champion_until_it_is_adjusted(workspace, client, monkeypatch):
    train_and_promote(TABLE)
    expected, table = foretick.forecast("m", TABLE[:430]).table[VALUE_COLUMNS] / 4, apply_split(TABLE, 429)
    for command in (foretick.forecast, foretick.refit, foretick.monitor):
        with pytest.raises(DataError, match=r"split: 4:1.*--splits adjust"):
            command("m", table[:430])
    model_uri = client.get_model_version_download_uri("m", "1")
    with pytest.raises(MlflowException, match="split: 4:1"):
        mlflow.pyfunc.load_model(model_uri).predict(table[:430])
    monkeypatch.setenv("FORETICK_SPLITS", "adjust")
    np.testing.assert_allclose(mlflow.pyfunc.load_model(model_uri).predict(table[:430])[VALUE_COLUMNS], expected)
    np.testing.assert_allclose(foretick.forecast("m", table[:430], splits="adjust").table[VALUE_COLUMNS], expected)
    assert foretick.monitor("m", table, splits="adjust").table["actual"][0] == pytest.approx(TABLE["close"][430])
    assert foretick.refit("m", table, force=True, splits="adjust").refitted
    assert foretick.forecast("m", table).table["forecast"][0] == pytest.approx(table["close"].iloc[-1], rel=0.01)


def test_split_appended_to_an_adjusted_close_stops_champion_until_it_is_restated_or_kept(workspace, client):
    def add_adjusted_close(table):
        return table.assign(adj_close=table["close"])

    earlier_jump = apply_split(TABLE, 100, 2)  # the fit saw it, so it is not rejected
    train_and_promote(add_adjusted_close(earlier_jump))
    expected = foretick.forecast("m", add_adjusted_close(earlier_jump)).table[VALUE_COLUMNS] / 4
    table = add_adjusted_close(apply_split(earlier_jump, 429))
    for command, splits in [(foretick.forecast, None), (foretick.refit, "adjust"), (foretick.monitor, None)]:
        with pytest.raises(DataError, match=f"adjusted close .* likely split, 4:1 on {TABLE['date'][429]:%F}"):
            command("m", table, splits=splits)
    with pytest.raises(MlflowException, match="likely split, 4:1"):
        mlflow.pyfunc.load_model(client.get_model_version_download_uri("m", "1")).predict(table)
    restated = table.assign(adj_close=earlier_jump["close"] / 4)
    np.testing.assert_allclose(foretick.forecast("m", restated).table[VALUE_COLUMNS], expected)
    assert foretick.refit("m", table, splits="keep").refitted
    assert foretick.forecast("m", table).version == 2


def test_stored_keep_does_not_cover_later_split(workspace):
    table = apply_split(TABLE, 100, 2)
    train_and_promote(table, "data.splits=keep")
    foretick.forecast("m", table)
    with pytest.raises(DataError, match=r"split: 4:1 on \S+ \([^)]*\)\. Set"):
        foretick.forecast("m", apply_split(table, 420))


@pytest.mark.parametrize("dividend_factor", [1, 0.97])
def test_corrected_close_is_not_a_dividend(workspace, dividend_factor):
    train_and_promote(TABLE)
    closes = TABLE[["date", "close"]]
    uncorrected = closes[:410].copy()
    uncorrected.loc[409, "close"] *= 1.05
    foretick.forecast("m", uncorrected)
    foretick.forecast("m", closes[:411])
    health = foretick.monitor("m", closes.assign(close=closes["close"] * dividend_factor))
    np.testing.assert_allclose(health.table["actual"], TABLE["close"][410:412])
