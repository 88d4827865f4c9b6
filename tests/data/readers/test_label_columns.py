"""Columns whose names or values are spelled as tickers, but are not symbols."""

import numpy as np
import pandas as pd
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import expand_symbols
from foretick.errors import DataError

DATES = pd.bdate_range("2021-03-01", periods=100)
CLOSE = 100 + np.sin(np.arange(100))


@pytest.mark.parametrize("labels", [("TRAIN", "TEST"), ("NYSE", "ARCA"), ("BUY", "HOLD")])
def test_label_that_changes_without_price_jump_is_ignored(load_closes, labels):
    np.testing.assert_array_equal(load_closes(CLOSE, label=np.repeat(labels, 50)).table["close"], CLOSE)


def test_fractional_turnover_is_not_a_symbol():
    frame = pd.DataFrame({"DATE": DATES, "PX": CLOSE, "TURNOVER": np.random.default_rng(0).lognormal(5, 0.3, 100)})
    with pytest.raises(DataError, match=r"TURNOVER does not move as a price does.*data\.close_column"):
        expand_symbols(DataRequest("file"), [], frame)
