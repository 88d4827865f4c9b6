import numpy as np
import pytest

from foretick.data.prices import DataRequest
from foretick.data.sources.dispatch import load
from foretick.errors import DataError
from foretick.serving.reference_prices import ReferencePrices
from foretick.testing import simulated_prices

TABLE = simulated_prices(600)
REFERENCE = ReferencePrices.from_table(TABLE[:400])


def test_restatement_factor_includes_splits_and_dividends():
    dividends = 0.99 ** (9 - np.arange(600) // 63)
    restated = TABLE.assign(close=(TABLE["close"] * dividends / 4).round(2))
    assert REFERENCE.compute_restatement_factor(restated, "X") == pytest.approx(0.99**3 / 4, rel=1e-3)
    assert REFERENCE.compute_restatement_factor(TABLE, "X") == 1


def test_subtractive_dividend_adjustment_is_same_series():
    factor = REFERENCE.compute_restatement_factor(TABLE.assign(close=TABLE["close"] - 25), "X")
    assert factor == pytest.approx(1 - 25 / TABLE["close"][398], rel=0.01)


def test_nasdaq_is_rejected_as_sp500(tmp_path):
    sp500, nasdaq = (load(DataRequest(name), tmp_path).table for name in ("sp500", "nasdaq"))
    with pytest.raises(DataError, match="not SP500's"):
        ReferencePrices.from_table(sp500).compute_restatement_factor(nasdaq, "SP500")


def test_bars_without_common_dates_are_validated_by_price_level():
    later = TABLE[420:]
    assert REFERENCE.compute_restatement_factor(later, "X") == 1
    with pytest.raises(DataError, match="do not look like X's"):
        REFERENCE.compute_restatement_factor(later.assign(close=later["close"] * 3), "X")
