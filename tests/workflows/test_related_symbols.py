"""Symbols as features, and portfolios, from training to live forecasts."""

import io

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from long_table import concatenate_frames
from mlflow.exceptions import MlflowException
from yahoo_replies import CLOSES, DAYS

import foretick
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load
from foretick.errors import DataError

DATES = pd.bdate_range("2019-01-01", periods=640, name="date")
TRAINING_END = DATES[599]
SPANS = {"test": 150, "validation": 100, "refit_every": 500}


def make_closes(returns):
    return pd.Series(50 * np.exp(np.cumsum(returns)), DATES, name="close")


LEADER_RETURNS, NOISE = np.random.default_rng(0).normal(0, 0.01, (2, len(DATES)))
LEADER, FOLLOWER = make_closes(LEADER_RETURNS), make_closes(0.6 * np.roll(LEADER_RETURNS, 1) + 0.8 * NOISE)
"""The follower repeats 0.6 of the leader's last return, so the best relative RMSE is 0.8."""


def write_directory(directory, end=None, start=None, **closes):
    directory.mkdir(exist_ok=True)
    for symbol, series in closes.items():
        series[start:end].to_csv(directory / f"{symbol}.csv")
    return directory


def train_follower(data, *overrides, feature="LEADER"):
    return foretick.train("model=ridge", f"data.features=[{feature}]", *overrides, data=data, backtest=SPANS)


def load_pyfunc(workspace, name):
    return mlflow.pyfunc.load_model(str(foretick.export_model(name, workspace / "exported").directory))


@pytest.mark.integration
def test_planted_lead_is_found_unless_its_market_closes_later(workspace):
    """In the last run, the follower's next return is news of a session that closed after its origin."""
    batch = train_follower(write_directory(workspace / "prices", TRAINING_END, LEADER=LEADER, FOLLOWER=FOLLOWER))
    assert batch["FOLLOWER"].metrics["test_relative_rmse"] < 0.9 and batch["FOLLOWER"].verdict == "better"
    foretick.compare(batch["FOLLOWER"], output_dir="report")
    assert "given the returns of LEADER as known at the origin" in (workspace / "report/report.html").read_text()
    assert batch["LEADER"].metrics["test_relative_rmse"] > 0.98
    later = train_follower({"600519.SS": FOLLOWER, "KO.US": LEADER}, "data.symbol=600519.SS", feature="KO.US")
    assert later.metrics["test_relative_rmse"] > 0.98


@pytest.mark.integration
def test_symbol_feature_gives_same_forecast_from_every_live_input(workspace):
    directory = write_directory(workspace / "prices", TRAINING_END, LEADER=LEADER, FOLLOWER=FOLLOWER)
    run = train_follower(directory, "data.symbol=FOLLOWER", "data.calendars={LEADER:24/7,FOLLOWER:24/7}")
    assert not foretick.replay(run).differences
    foretick.promote(run, name="follower")
    snapshot = pd.read_parquet(io.BytesIO(run.files["data.parquet"]))
    from_snapshot = foretick.forecast("follower", snapshot).table
    pd.testing.assert_frame_equal(from_snapshot, foretick.forecast("follower").table)

    write_directory(directory, LEADER=LEADER, FOLLOWER=FOLLOWER)
    expected = foretick.forecast("follower").table
    assert np.log(expected["forecast"][0] / FOLLOWER.iloc[-1]) == pytest.approx(0.6 * LEADER_RETURNS[-1], abs=0.003)
    closes, pyfunc = {"LEADER": LEADER[-280:], "FOLLOWER": FOLLOWER[-280:]}, load_pyfunc(workspace, "follower")
    tables = [concatenate_frames(closes), pd.DataFrame(closes), FOLLOWER.to_frame().assign(LEADER=LEADER)]
    for data in (directory, closes, *tables):
        np.testing.assert_allclose(foretick.forecast("follower", data).table["forecast"], expected["forecast"])
    for table in tables:
        np.testing.assert_allclose(pyfunc.predict(table.reset_index())["forecast"], expected["forecast"])

    stale_closes = closes | {"LEADER": LEADER[:-1]}
    assert any("LEADER is stale" in note for note in foretick.forecast("follower", stale_closes).notes)
    with pytest.raises(MlflowException, match="LEADER ends on 2021-06-11, and lacks a bar"):
        pyfunc.predict(concatenate_frames(stale_closes).reset_index())
    with pytest.raises(DataError, match=r"no symbol LEADER, which data\.features lists"):
        foretick.forecast("follower", directory / "FOLLOWER.csv")
    assert foretick.monitor("follower").scored == 1
    assert foretick.refit("follower", force=True).fitted_at == "2021-06-14"
    challenger = foretick.train("model=naive", "data.symbol=FOLLOWER", data=directory, backtest=SPANS)
    with pytest.raises(foretick.GateError, match="champion"):
        foretick.promote(challenger, name="follower")


@pytest.mark.integration
def test_portfolio_keeps_its_level_when_history_is_restated_or_shorter(workspace):
    directory = write_directory(workspace / "prices", TRAINING_END, A=LEADER, B=FOLLOWER)
    run = foretick.train("model=arima", "data.weights={A:0.5,B:0.5}", data=directory, backtest=SPANS)
    assert not foretick.replay(run).differences
    foretick.promote(run, name="{symbol}", force=True, reason="test")
    name = "A=0.5+B=0.5"
    first = foretick.forecast(name)

    write_directory(directory, A=LEADER, B=FOLLOWER)
    expected = foretick.forecast(name).table["forecast"]
    levels = 100 * (1 + (LEADER.pct_change() + FOLLOWER.pct_change()).fillna(0) / 2).cumprod()
    assert expected[0] == pytest.approx(levels.iloc[-1], rel=0.01)
    restated = {"A": LEADER[300:] / 4, "B": FOLLOWER[200:] * 0.97}
    np.testing.assert_allclose(foretick.forecast(name, restated).table["forecast"], expected)
    np.testing.assert_allclose(foretick.forecast(name, levels).table["forecast"], expected)
    served = load_pyfunc(workspace, name).predict(pd.DataFrame(restated).reset_index())
    np.testing.assert_allclose(served["forecast"], expected)
    health = foretick.monitor(name, restated)
    assert health.table["actual"][0] == pytest.approx(levels[DATES[600]]) and first.origin == f"{TRAINING_END:%F}"

    with pytest.raises(DataError, match="Pass bars that include the weeks up to"):
        foretick.forecast(name, {"A": LEADER[600:], "B": FOLLOWER[600:]})
    with pytest.raises(DataError, match="one series, which is not the portfolio"):
        foretick.forecast(name, directory / "A.csv")
    foretick.refit(name, {"A": LEADER[30:], "B": FOLLOWER}, force=True)
    assert foretick.forecast(name).table["forecast"][0] == pytest.approx(levels.iloc[-1], rel=0.01)


@pytest.mark.integration
@pytest.mark.parametrize("target", ["return", "cumulative_return", "volatility"])
def test_portfolio_works_with_every_target(workspace, target):
    closes, model = {"A": LEADER, "B": FOLLOWER}, "har" if target == "volatility" else "drift"
    run = foretick.train("data.weights={A:1,B:-1}", model=model, target=target, data=closes, backtest=SPANS)
    foretick.promote(run, name="spread", force=True, reason="test")
    full, shorter = (foretick.forecast("spread", {"A": LEADER[start:], "B": FOLLOWER}).table for start in (0, 200))
    np.testing.assert_allclose(shorter["forecast"], full["forecast"], rtol=1e-6)


def test_service_supplies_constituents_and_features(yahoo, offline, tmp_path):
    """The mock sends the same bars for every ticker, and its suffix gives the exchange."""
    request = DataRequest("yahoo", weights="{BRK-B:0.5,KO:0.5}", features=("^GSPC", "^VIX"))
    table, returns = load(request, tmp_path).table, pd.Series(np.log(CLOSES), DAYS).diff()
    np.testing.assert_allclose(table["close"], CLOSES)
    np.testing.assert_allclose(table["^GSPC.return"], returns)
    np.testing.assert_allclose(table["^VIX.return"][-10:], returns.shift()[-10:])
