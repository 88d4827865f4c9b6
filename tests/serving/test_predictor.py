from dataclasses import replace

import numpy as np
import pytest

from foretick.data.prices import DataRequest
from foretick.data.targets import Target
from foretick.errors import StoreError
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.splits import Spans
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import build_model
from foretick.serving.predictor import Predictor
from foretick.serving.reference_prices import ReferencePrices
from foretick.testing import model_spec, simulated_prices

TABLE = simulated_prices(200)


@pytest.fixture(scope="module")
def predictor():
    spec, spans, bars = model_spec("drift"), Spans(140, 30, 30, 2, 30), Target().make_bars(TABLE)
    run_spec = RunSpec(spec, 0, Target(), spans, 0.9, DataRequest("frame"), "X", "frame", "none", "daily", None)
    result = run_backtest(build_model(spec), bars, spans)
    return Predictor(
        run_spec,
        result.model,
        bars.format_date_at(result.fitted_at),
        result.fitted_at + 1,
        result.conformal_scores,
        ReferencePrices.from_table(TABLE),
    )


def test_state_has_the_format_1_keys_and_then_the_added_ones(predictor):
    stored = deserialize_state(predictor.to_bytes())
    assert list(stored) == ["recipe", "model", "fitted_at", "history", "record", "landmarks"]
    assert list(stored["record"]) == ["origins", "leans", "scores", "volatilities"]
    assert list(stored["landmarks"]) == ["dates", "closes"]
    assert stored["history"] == 170
    np.testing.assert_array_equal(stored["record"]["leans"], predictor.conformal_scores.offsets)


@pytest.mark.parametrize("changes", [{}, {"reference_prices": None}])
def test_round_trip_preserves_state_and_forecast(predictor, changes):
    original, prices = replace(predictor, **changes), predictor.run_spec.make_prices(TABLE)
    loaded = Predictor.from_bytes(original.to_bytes())
    assert loaded.to_bytes() == original.to_bytes()
    assert loaded.forecast(prices).equals(original.forecast(prices))


@pytest.mark.parametrize("section", [None, "record", "landmarks"])
def test_unknown_state_key_raises_store_error(predictor, section):
    stored = deserialize_state(predictor.to_bytes())
    (stored[section] if section else stored)["weights"] = 1
    with pytest.raises(StoreError, match="unknown keys weights"):
        Predictor.from_bytes(serialize_state(stored))
