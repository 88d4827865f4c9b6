"""The strategies and the simulator, on examples that are worked by hand."""

import numpy as np
import pandas as pd
import pytest
import yaml
from trading_inputs import make_forecasts, make_market, simulate_universe_arrays, trade_universe

from foretick.config.compose import CONFIG_DIRECTORY
from foretick.data.prices import Prices
from foretick.errors import ConfigError
from foretick.trading.market import Market
from foretick.trading.simulation import trade_forecasts
from foretick.trading.strategies import STRATEGIES, LongFlat, LongShort, TopK, VolatilityTarget, build_strategy

CLOSES = [100, 100, 110, 99, 99, 108.9]
EXPECTED_RETURNS = [0.01, -0.01, -0.01, 0.01, 0.01]


def trade_series(strategy, values=EXPECTED_RETURNS, market=None, target="return", baselines=0.0):
    market = market or make_market(CLOSES)
    forecasts = make_forecasts(market, values, baselines)
    return trade_forecasts(forecasts, market, strategy, target, int(forecasts["step"].max()))


def get_weights(trades):
    return trades.positions["weight"].tolist()


def list_holdings(trades):
    """The last digit of each holding's symbol, as one string for each close."""
    return ["".join(symbols.str[-1]) for _, symbols in trades.positions.groupby("date")["symbol"]]


def test_long_flat_trades_one_bar_after_the_origin_and_pays_each_side():
    trades = trade_series(LongFlat())
    expected = {
        "date": pd.bdate_range("2021-01-06", periods=4).astype("datetime64[us]"),
        "split": "test",
        "gross_return": [0.1, 0, 0, 0.1],
        "turnover": [1.0, 1, 0, 1],
        "cost": [0.001, 0.001, 0, 0.001],
        "net_return": [0.099, -0.001, 0, 0.099],
        "benchmark_return": [0.1, -0.1, 0, 0.1],
    }
    pd.testing.assert_frame_equal(trades.returns, pd.DataFrame(expected))
    assert trades.metrics["test_turnover"] == pytest.approx(3 / 4 * 252)
    assert trades.metrics["test_excess_return"] == pytest.approx(0.097 / 4 * 252)
    assert trades.metrics["test_annual_return"] == pytest.approx((1.099**2 * 0.999) ** 63 - 1)
    assert trades.metrics["test_max_drawdown"] == pytest.approx(0.001)
    assert trades.metrics["test_benchmark_max_drawdown"] == pytest.approx(0.1)
    assert trades.metrics["test_break_even_cost_bps"] == pytest.approx(2000 / 3)
    assert trades.metrics["test_excess_break_even_cost_bps"] == pytest.approx(1000 / 3)


def test_short_position_drifts_and_is_reset():
    returns = trade_series(LongShort(cost_bps=0)).returns
    assert returns["net_return"].tolist() == pytest.approx([0.1, 0.1, 0, 0.1])
    # After a fall of 10%, the short is worth -0.9 of a portfolio of 1.1.
    assert returns["turnover"].tolist() == pytest.approx([1, 2, 1 - 0.9 / 1.1, 2])


@pytest.mark.parametrize(("delay", "expected"), [(0, [1, 0, 0, 1, 1]), (1, [1, 0, 0, 1]), (3, [1, 0])])
def test_delay_shifts_the_positions(delay, expected):
    trades = trade_series(LongFlat(delay=delay))
    assert get_weights(trades) == expected
    assert trades.positions["date"][0] == pd.Timestamp("2021-01-04") + pd.offsets.BDay(delay)


def test_delay_longer_than_the_span_is_rejected():
    with pytest.raises(ConfigError, match=r"strategy.delay=4 needs a test span of 6 bars or more, and it has 5\."):
        trade_series(LongFlat(delay=4))


def test_threshold_keeps_the_position_on_a_weak_signal():
    signals = [0.0001, 0.002, -0.0005, -0.002, 0.0005]
    assert get_weights(trade_series(LongShort(delay=0, threshold_bps=10), signals)) == [0, 1, 1, -1, -1]


@pytest.mark.parametrize("target", ["close", "cumulative_return", "return", "log_return"])
@pytest.mark.parametrize(("delay", "expected"), [(0, [1, -1, 1, 1, 1]), (1, [-1, 1, 0, 0])])
def test_signal_covers_the_steps_after_the_delay_and_the_last_position_is_kept(target, delay, expected):
    steps = np.array([[0.05, -0.01, -0.01], [-0.05, 0.01, 0.01], [0.01, 0, 0]])
    levels = {"close": np.array(CLOSES[:3]), "cumulative_return": np.array(CLOSES[:3]) / 200 - 1}.get(target)
    scale = {"close": 100, "cumulative_return": 0.5}.get(target)
    values = steps if levels is None else levels[:, None] + scale * steps.cumsum(axis=1)
    trades = trade_series(LongShort(delay=delay), values, target=target, baselines=0 if levels is None else levels)
    assert get_weights(trades) == expected


def test_naive_forecast_stays_in_cash():
    closes = np.array(CLOSES[:5], dtype=float)
    trades = trade_series(LongShort(), np.exp(np.log(closes)), target="close", baselines=closes)
    assert (trades.metrics["test_turnover"], trades.metrics["test_sharpe"]) == (0, 0)


def test_volatility_target_caps_the_weight_and_lets_it_drift_within_the_tolerance():
    forecasts = np.array([0.3, 0.3, 0.1, 0.6, 0.6]) / np.sqrt(252)
    trades = trade_series(VolatilityTarget(tolerance=0.1), forecasts, target="volatility")
    assert get_weights(trades) == pytest.approx([0.5, 0.55 / 1.05, 1, 0.25])
    assert trades.returns["turnover"].tolist() == pytest.approx([0.5, 0, 1 - 0.495 / 0.995, 0.75])


def test_portfolio_stops_when_it_loses_all_its_value():
    trades = trade_series(LongShort(), [-1] * 5, make_market([100, 100, 250, 100, 50, 25]))
    assert trades.returns["gross_return"].tolist() == [-1, 0, 0, 0]
    assert (trades.metrics["test_annual_return"], trades.metrics["test_max_drawdown"]) == (-1, 1)
    assert "lost all its value on 2021-01-06" in trades.notes[-1]


@pytest.mark.parametrize(
    ("symbol", "start", "move", "is_tradable"),
    [
        ("600519.SS", "2021-01-04", 0.0998, False),
        ("SZ000001", "2021-01-04", -0.1, False),
        ("tushare_601318_daily", "2021-01-04", 0.1, False),
        ("005930.KS", "2021-01-04", 0.1, True),
        ("600519", "2021-01-04", 0.09, True),
        ("600651", "1995-01-02", 0.1, True),
        ("300750.SZ", "2020-08-20", 0.1, False),
        ("300750.SZ", "2020-08-21", 0.1, True),
        ("300750.SZ", "2020-08-21", -0.2, False),
        ("sh688981", "2021-01-04", 0.15, True),
        ("sh688981", "2021-01-04", 0.2, False),
        ("835185.BJ", "2022-01-04", 0.2, True),
        ("835185.BJ", "2022-01-04", 0.3, False),
        ("000001.SS", "2021-01-04", 0.1, True),
        ("AAPL", "2021-01-04", 0.1, True),
    ],
)
def test_price_limit_depends_on_the_board_and_the_date(symbol, start, move, is_tradable):
    market = make_market([10, *[10 * (1 + move)] * 5], symbol, start)
    trades = trade_series(LongFlat(), [1] * 5, market)
    assert get_weights(trades)[:2] == [is_tradable, 1]
    assert ("No trade was possible at 1 close" in trades.notes[-1]) != is_tradable


def test_six_digit_code_of_another_exchange_has_no_limit():
    assert make_market([10, 11], "005930", calendar="XKRX").is_tradable.all()


def test_special_treatment_limit_needs_a_bar_with_one_price():
    closes = [10, 10.5, 11.03]
    market = make_market(closes, "600001", high=closes, low=[10, 10.5, 10.6])
    assert market.is_tradable.ravel().tolist() == [True, False, True]


def test_carried_close_without_volume_is_a_suspension_unless_the_source_has_no_volume():
    assert make_market(CLOSES, volume=[5, 0, 5, 5, 0, 5]).is_tradable.ravel().tolist() == [1, 0, 1, 1, 0, 1]
    assert make_market(CLOSES, volume=[0] * 6).is_tradable.all()


@pytest.mark.parametrize(
    ("interval", "frequency", "expected"),
    [("daily", "B", 252), ("daily", "D", 365), ("weekly", "W", 52), ("monthly", "ME", 12), ("intraday", "h", 8766)],
)
def test_periods_per_year(interval, frequency, expected):
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=50, freq=frequency), "close": 1.0})
    market = Market.from_prices(Prices("X", table, "file", "none", interval))
    assert market.count_periods_per_year(30) == pytest.approx(expected)


def test_top_k_replaces_its_worst_holding_and_lets_the_others_drift():
    closes = [[10, 10, 10, 10], [10, 10, 10, 10], [12, 10, 10, 10], [12, 10, 11, 15], [12, 10, 11, 15]]
    trades = trade_universe(TopK(k=2, max_replacements=1), closes, [[4, 3, 2, 1], [2, 1, 4, 3], [2, 1, 4, 3]])
    assert list_holdings(trades) == ["01", "02", "23"]
    assert get_weights(trades) == pytest.approx([0.5, 0.5, 6 / 11, 5 / 11, 5.5 / 11.5, 6 / 11.5])
    assert trades.returns["gross_return"].tolist() == pytest.approx([0.1, 0.5 / 11, 0])
    assert trades.returns["turnover"].tolist() == pytest.approx([1, 10 / 11, 12 / 11.5])
    assert trades.returns["benchmark_return"].tolist() == pytest.approx([0.05, 0.15, 0])


def test_suspended_holding_keeps_its_slot_uses_no_replacement_and_takes_the_gap():
    closes = np.full((7, 4), 10.0)
    closes[2:4, 1], closes[4:, 1] = np.nan, 5
    trades = trade_universe(TopK(k=2, max_replacements=1), closes, [[4, 3, 2, 1]] + [[2, 1, 4, 3]] * 4)
    # It has no score on the last date of its suspension, so it is sold one close after the resumption.
    assert list_holdings(trades) == ["01", "12", "12", "12", "23"]
    assert trades.returns["gross_return"].tolist() == pytest.approx([0, 0, -0.25, 0, 0])
    assert trades.returns["benchmark_return"].tolist() == pytest.approx([0, 0, -0.125, 0, 0])


def test_holding_that_leaves_the_universe_is_sold_besides_the_replacements():
    members = np.ones((4, 4), dtype=bool)
    members[1:, 0] = False
    trades = trade_universe(TopK(k=2, max_replacements=1), np.ones((4, 4)), [[4, 3, 2, 1], [9, 1, 4, 3]], members)
    assert list_holdings(trades) == ["01", "23"]


def test_top_k_neither_buys_nor_sells_at_a_price_limit():
    closes = [[10, 10, 10], [11, 10, 10], [11, 9, 10], [11, 9, 10], [11, 9, 10]]
    symbols = ["SH600000", "SH600001", "SH600002"]
    trades = trade_universe(TopK(k=1), closes, [[3, 2, 1]] * 3, symbols=symbols)
    assert list_holdings(trades) == ["1", "1", "0"]


def test_delisted_holding_is_closed_only_after_delisting_days():
    closes = np.full((8, 3), 10.0)
    closes[2:, 0] = np.nan  # the last bar is on a Tuesday, so six days have passed on the Monday in row 5
    trades = trade_universe(TopK(k=2, delisting_days=6, delisting_return=-0.4), closes, [[3, 2, 1]] * 6)
    assert list_holdings(trades) == ["01"] * 4 + ["12"] * 2
    assert trades.returns["gross_return"].tolist() == pytest.approx([0, 0, 0, -0.2, 0, 0])
    assert trades.returns["turnover"].tolist() == pytest.approx([1, 0, 0, 0, 2 * 0.3 / 0.8, 0])
    assert "closed 1 holding without a quote" in trades.notes[0]


@pytest.mark.parametrize(("member_count", "expected"), [(3, (1, 1)), (40, (8, 1)), (300, (50, 5))])
def test_default_portfolio_size_follows_the_universe(member_count, expected):
    strategy = trade_universe(TopK(), np.ones((4, member_count)), np.zeros((2, member_count))).strategy
    assert (strategy.k, strategy.max_replacements) == expected


def test_k_above_the_member_count_is_rejected():
    with pytest.raises(ConfigError, match=r"strategy.k=50 exceeds the 3 members"):
        trade_universe(TopK(k=50), np.ones((4, 3)), np.zeros((2, 3)))


@pytest.mark.parametrize("cutoff", [25, 62, 90])
def test_later_bars_and_members_change_no_earlier_position_of_a_universe(cutoff):
    arrays, later_arrays = simulate_universe_arrays(), simulate_universe_arrays(seed=1)
    later_arrays[0][:, 2], later_arrays[0][:, 3] = 7, np.nan  # one delisted symbol resumes, and another is delisted
    changed = [np.concatenate([old[:cutoff], new[cutoff:]]) for old, new in zip(arrays, later_arrays, strict=True)]
    strategy, symbols = TopK(k=8, delisting_days=20), [f"SH6000{index:02}" for index in range(12)]
    original, modified = (trade_universe(strategy, *inputs, symbols).positions for inputs in (arrays, changed))
    end = pd.Timestamp("2021-01-04") + pd.offsets.BDay(cutoff)
    pd.testing.assert_frame_equal(original[original["date"] < end], modified[modified["date"] < end], check_exact=True)
    assert not original.equals(modified)


@pytest.mark.parametrize(
    ("strategy", "target"), [(LongFlat(), "return"), (LongShort(delay=0), "return"), (VolatilityTarget(), "volatility")]
)
def test_later_bars_change_no_earlier_position_of_a_series(strategy, target):
    returns = np.random.default_rng(0).normal(0, 0.05, (2, 100))
    returns[1, :50] = returns[0, :50]
    signals = np.abs(returns) if target == "volatility" else returns
    original, modified = (
        get_weights(trade_series(strategy, signal[:-1], make_market(np.cumprod(1 + row), "600000"), target))
        for row, signal in zip(returns, signals, strict=True)
    )
    assert original[: 50 - strategy.delay] == modified[: 50 - strategy.delay]
    assert original != modified


@pytest.mark.parametrize("name", STRATEGIES)
def test_config_file_has_the_defaults_of_its_class(name):
    assert yaml.safe_load((CONFIG_DIRECTORY / "strategy" / f"{name}.yaml").read_text()) == STRATEGIES[name]().to_dict()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"name": "long_flat", "cost_bps": -1}, "strategy.cost_bps=-1 must be a number from 0 to 10,000."),
        ({"name": "long_flat", "cost_bps": float("nan")}, "strategy.cost_bps=nan must be"),
        ({"name": "long_flat", "delay": 1.5}, "strategy.delay=1.5 must be a whole number, 0 or more."),
        ({"name": "long_flat", "delay": True}, "strategy.delay=True must be"),
        ({"name": "long_flat", "k": 5}, "strategy.k is not a setting of long_flat."),
        ({"name": "top_k", "k": 0}, "strategy.k=0 must be a whole number, 1 or more."),
        ({"name": "volatility_target", "annual_volatility": 15}, "strategy.annual_volatility=15 must be"),
        ({"name": ["top_k"]}, "must be one of long_flat, long_short, volatility_target, top_k."),
    ],
)
def test_invalid_setting_is_named(section, message):
    with pytest.raises(ConfigError) as error:
        build_strategy(section)
    assert message in str(error.value)
