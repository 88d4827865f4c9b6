"""Findings that are reported without changing the data."""

import numpy as np

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load, load_frame


def test_mostly_unchanged_closes_are_reported(load_closes):
    assert load_closes([0.08] * 15 + [0.07] * 6).notes[0].startswith("The close is unchanged on 95% of the bars")


def test_long_gap_is_reported_but_golden_week_is_not(load_closes):
    days = ["2020-09-29", "2020-09-30", "2020-10-09", "2020-10-12", "2020-10-13", "2020-12-01"]
    result = load_closes([10] * 6, days)
    assert len(result.table) == 6
    assert result.notes == ("Long gap, counted as one step: 49 days from 2020-10-13 to 2020-12-01.",)


def test_leak_is_reported_only_for_features_from_the_future(tmp_path):
    table = load(DataRequest("sp500", start="2017"), tmp_path).table
    close, change = table["close"], table["close"].pct_change()
    leaking_features = {
        "a": 100 * change.shift(-1),
        "b": close.shift(-2).round(1),
        "c": np.log(close.shift(-5) / close),
    }
    causal_features = {"d": change, "e": close, "f": close.rolling(3).mean(), "g": 1.0, "h": table["high"]}
    notes = load_frame(
        table.assign(**leaking_features, **causal_features), DataRequest("file", features=tuple("abcdefgh"))
    ).notes
    assert [note.split(": a probable leak")[0] for note in notes] == [
        "The feature a all but equals the return 1 bar later",
        "The feature b all but equals the close 2 bars later",
        "The feature c all but equals the return 5 bars later",
    ]
