import numpy as np
import pandas as pd
import pytest
from long_table import concatenate_frames

from foretick.config.override_parser import expand_multirun
from foretick.config.settings import load_settings
from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load_frame
from foretick.data.symbol_mappings import parse_weights
from foretick.errors import ConfigError, DataError

DAYS = pd.bdate_range("2021-03-01", periods=5)
CLOSES = {"A": pd.Series([100, 110, 99, 99, 108.9], DAYS), "B": pd.Series([50, 45, 45, 49.5, 49.5], DAYS)}
"""A returns 10%, -10%, 0 and 10%. B returns -10%, 0, 10% and 0."""


def load_portfolio(weights, closes=CLOSES, **options):
    return load_frame(concatenate_frames(closes), DataRequest("frame", weights=weights, **options))


def simulate_closes(dates, seed):
    return pd.Series(50 * np.exp(np.cumsum(np.random.default_rng(seed).normal(0, 0.01, len(dates)))), dates)


@pytest.mark.parametrize(
    ("weights", "symbol", "returns", "caution"),
    [
        ("{B:0.5,A:0.5}", "A=0.5+B=0.5", [0, -0.05, 0.05, 0.05], None),
        ("{A:1,B:-1}", "A=1+B=-1", [0.2, -0.1, -0.1, 0.1], None),
        (
            "{A:0.3,B:0.1}",
            "A=0.3+B=0.1",
            [0.02, -0.03, 0.01, 0.03],
            "sum to 0.4, so 60% of the capital is held in cash",
        ),
        ("{A:2,B:0}", "A=2", [0.2, -0.2, 0, 0.2], "sum to 2, so 100% of the capital is borrowed"),
    ],
)
def test_return_is_weighted_sum_of_simple_returns(weights, symbol, returns, caution):
    prices = load_portfolio(weights)
    np.testing.assert_allclose(prices.table["close"], 100 * np.cumprod(np.add(1, [0, *returns])))
    assert prices.symbol == symbol
    assert caution in prices.cautions[0] if caution else not prices.cautions


def test_portfolio_has_no_range_or_volume():
    frames = {
        name: pd.DataFrame({"close": c, "high": c + 1, "low": c - 1, "volume": 9.0}) for name, c in CLOSES.items()
    }
    assert list(load_portfolio("{A:0.5,B:0.5}", frames).table) == ["date", "close"]
    with pytest.raises(DataError, match="lists high, which differs between the symbols"):
        load_portfolio("{A:0.5,B:0.5}", frames, features=("high",))


def test_holiday_return_moves_to_next_common_bar():
    prices = load_portfolio("{A:0.5,B:0.5}", CLOSES | {"B": CLOSES["B"].drop(DAYS[1])})
    assert list(prices.table["date"]) == list(DAYS.delete(1))
    assert prices.table["close"][1] == pytest.approx(100 * (1 - 0.5 * 0.01 - 0.5 * 0.1))
    assert "Dropped 1 row that a symbol of the portfolio lacks (2021-03-02)" in prices.notes[0]


def test_portfolio_spans_only_common_listing_period():
    prices = load_portfolio("{A:0.5,B:0.5}", {"A": CLOSES["A"][1:], "B": CLOSES["B"][:-1]})
    np.testing.assert_allclose(prices.table["close"], [100, 95, 99.75])
    assert "starts on 2021-03-02" in prices.notes[0] and "ends on 2021-03-04" in prices.notes[1]


def test_weekly_portfolio_is_rebalanced_weekly_across_holidays():
    days = pd.bdate_range("2021-03-01", periods=60)
    closes = {"A": simulate_closes(days, 0), "B": simulate_closes(days.drop("2021-04-02"), 1)}
    table = load_portfolio("{A:0.7,B:0.3}", closes, interval="weekly").table
    weekly = pd.concat(closes, axis=1, sort=True).resample("W-FRI").last()
    assert list(table["date"]) == list(weekly.index)
    np.testing.assert_allclose(table["close"].pct_change()[1:], (weekly.pct_change() @ [0.7, 0.3])[1:])


def test_portfolio_of_two_markets_sees_only_what_its_earliest_close_knew():
    days = pd.bdate_range("2021-03-01", periods=20)
    closes = {name: simulate_closes(days, seed) for seed, name in enumerate(["600519.SS", "KO.US", "PEP.US"])}
    prices = load_portfolio("{600519.SS:0.5,KO.US:0.5}", closes, features=("PEP.US",))
    np.testing.assert_allclose(prices.table["PEP.US.return"], np.log(closes["PEP.US"]).diff().shift())
    assert "close at different times (XSHG, XNYS)" in prices.cautions[0]


def test_intraday_portfolio_needs_one_clock():
    times = pd.date_range("2021-03-01", periods=400, freq="h")
    closes = {"A": simulate_closes(times, 0).between_time("9:00", "16:00"), "B": simulate_closes(times, 1)}
    with pytest.raises(DataError, match="differ in their trading hours or time zones"):
        load_portfolio("{A:0.5,B:0.5}", closes)
    closes["B"] = closes["B"].between_time("9:00", "16:00")
    assert len(load_portfolio("{A:0.5,B:0.5}", closes).table) == len(closes["A"])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("{A:60,B:40}", "loses 600% on 2021-03-03.*0.5 is 50%"),
        ("{A:0.5,C:0.5}", "no symbol C, which data.weights lists. Its symbols are: A, B"),
        ("{A:half}", "gives A the weight half"),
        ("{A:nan}", "gives A the weight nan"),
        ("{A:0}", "holds nothing"),
        ("{}", "holds nothing"),
        ("{A:0.5,A:0.5}", "lists A twice"),
        ("{A:0.5,a:0.5}", "A and a, which are one symbol"),
        ("[A,B]", "cannot be parsed"),
    ],
)
def test_invalid_weights_error_names_cause(weights, message):
    with pytest.raises((ConfigError, DataError), match=message):
        load_portfolio(weights)


def test_constituent_error_names_its_symbol():
    with pytest.raises(DataError, match=r"data\.weights lists B: .*no row has a close"):
        load_portfolio("{A:0.5,B:0.5}", CLOSES | {"B": CLOSES["B"] * np.nan})


TICKER_WEIGHTS = {"000001": 0.25, "0700.HK": 0.5, "BRK-B": 0.5, "^GSPC": -0.25}


@pytest.mark.parametrize(
    "overrides",
    [
        ["data.weights={000001:0.25, '0700.HK': 0.5,BRK-B:.5,^GSPC:-0.25}"],
        [f"data.weights={symbol}:{weight}" for symbol, weight in TICKER_WEIGHTS.items()],  # as bash expands braces
        [{"data.weights": TICKER_WEIGHTS}],
        [{"data": {"weights": pd.Series(TICKER_WEIGHTS), "symbol": list(TICKER_WEIGHTS)}}],
        ["experiment=basket"],
    ],
)
def test_tickers_stay_text_in_every_notation(tmp_path, overrides):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/basket.yaml").write_text(f"# @package _global_\ndata:\n  weights: {TICKER_WEIGHTS}\n")
    (request,) = load_settings("train", ["data=yahoo", *overrides], None, tmp_path).requests
    assert parse_weights(request.weights) == TICKER_WEIGHTS


def test_conflicting_or_numeric_symbols_are_rejected():
    with pytest.raises(ConfigError, match=r"data\.symbol lists other symbols than data\.weights"):
        load_settings("train", ["data=yahoo", "data.weights={A:1}", "data.symbol=B"], None, None)
    with pytest.raises(ConfigError, match=r"was read as 600519, not as text"):
        load_settings("train", ["data=yahoo", {"data.weights": {600519: 1}}], None, None)


def test_multirun_splits_between_portfolios():
    runs = expand_multirun(["data.weights={A:0.5,B:0.5},{A:1,B:-1}"], list)
    assert runs == [["data.weights={A:0.5,B:0.5}"], ["data.weights={A:1,B:-1}"]]
