"""The conformance checks of a `Forecaster`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats
from foretick.data.targets import Target
from foretick.errors import ConfigError
from foretick.evaluation.backtest import fit_model_copy, run_backtest
from foretick.evaluation.splits import Spans
from foretick.models.base import Forecaster
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import Spec, build_model
from foretick.testing.simulation import simulated_prices

_SPANS = Spans(training=320, validation=20, test=20, horizon=3, refit_every=20)
_ORIGINS = np.arange(_SPANS.training - 1, _SPANS.test_start)


def check_no_look_ahead(spec: Spec) -> None:
    """Changing every bar after the middle of a block must not change the earlier forecasts of a full backtest."""
    table, modified_table, cutoff = _make_price_table(), _make_price_table(), _SPANS.training + 9
    modified_table.iloc[cutoff:, 1:] = 10 * simulated_prices(seed=1).iloc[cutoff:, 1:].to_numpy()
    for target in _list_supported_targets(spec):
        original, modified = (
            run_backtest(build_model(spec), target.make_bars(prices), _SPANS).table
            for prices in (table, modified_table)
        )
        is_earlier = original["origin"] < table["date"][cutoff]
        _assert_forecasts_close(
            original["forecast"][is_earlier],
            modified["forecast"][is_earlier],
            original["actual"],
            "later bars were changed",
        )


def check_seed_determinism(spec: Spec) -> None:
    """Two fits with the same seed must give identical forecasts."""
    for bars in _iterate_supported_bars(spec):
        first, second = (_forecast_validation_span(_fit_model(spec, bars, seed=7), bars) for _ in range(2))
        np.testing.assert_array_equal(first, second, "two fits with the same seed differ")


def check_state_round_trip(spec: Spec) -> None:
    """A model that is restored from its serialized state must forecast and refit as the original does."""
    for bars in _iterate_supported_bars(spec):
        model, loaded = _fit_model(spec, bars), build_model(spec)
        loaded.restore(deserialize_state(serialize_state(model.state())))
        _assert_forecasts_close(
            _forecast_validation_span(model, bars),
            _forecast_validation_span(loaded, bars),
            bars.y,
            "the model was saved and loaded",
        )
        model, loaded = (fit_model_copy(forecaster, bars[: _SPANS.test_start]) for forecaster in (model, loaded))
        _assert_forecasts_close(
            _forecast_validation_span(model, bars),
            _forecast_validation_span(loaded, bars),
            bars.y,
            "a loaded model was refitted",
        )


def check_inputs_unmodified(spec: Spec) -> None:
    """`fit` and `forecast` must not modify their arguments, and `forecast` must not modify the model."""
    for bars in _iterate_supported_bars(spec):
        writable = replace(
            bars, y=bars.y.copy(), columns={name: np.array(values) for name, values in bars.columns.items()}
        )
        model, origins = _fit_model(spec, writable), _ORIGINS.copy()
        expected = model.forecast(writable, origins, _SPANS.horizon)
        before, after = ({"y": series.y, **series.columns} for series in (bars, writable))
        np.testing.assert_equal(after, before, "the model modified its `bars` argument")
        np.testing.assert_array_equal(origins, _ORIGINS, "the model modified its `origins` argument")
        np.testing.assert_array_equal(_forecast_validation_span(model, bars), expected, "forecast() modified the model")


def check_warmup_and_memory(spec: Spec) -> None:
    """`warmup` bars must give a finite forecast, and `memory` bars the same forecast as the full history."""
    for bars in _iterate_supported_bars(spec):
        model = _fit_model(spec, bars)
        if not np.isfinite(model.forecast(bars[: model.warmup], np.array([model.warmup - 1]), 2)).all():
            raise AssertionError(f"warmup={model.warmup}, but the forecast from that many bars is not finite")
        full, truncated = (
            model.forecast(history, np.array([len(history) - 1]), 2) for history in (bars, bars[-model.memory :])
        )
        _assert_forecasts_close(
            full, truncated, bars.y, f"the history was truncated to memory={model.memory} bars", tolerance=0.01
        )


def _make_price_table() -> pd.DataFrame:
    # Autocorrelation makes a learner's forecasts depend on its inputs, so that look-ahead is detectable.
    return simulated_prices(autocorrelation=0.5)


def _list_supported_targets(spec: Spec) -> list[Target]:
    """One target of each kind that the model supports."""
    targets = []
    for target in map(Target, ("close", "return", "volatility")):
        with suppress(ConfigError):
            build_model(spec).check_kind(target.kind)
            targets.append(target)
    if not targets:
        raise AssertionError("check_kind() rejects every kind of target")
    return targets


def _iterate_supported_bars(spec: Spec) -> Iterator[Bars]:
    return (target.make_bars(_make_price_table()) for target in _list_supported_targets(spec))


def _fit_model(spec: Spec, bars: Bars, seed: int = 0) -> Forecaster:
    return fit_model_copy(build_model(spec, seed), bars[: _SPANS.training])


def _forecast_validation_span(model: Forecaster, bars: Bars) -> Floats:
    return model.forecast(bars[: _SPANS.test_start], _ORIGINS, _SPANS.horizon)


def _assert_forecasts_close(
    expected: Floats, actual: Floats, series: Floats, condition: str, tolerance: float = 1e-6
) -> None:
    """`tolerance` is relative to the standard deviation of the first differences of `series`."""
    atol = tolerance * float(np.std(np.diff(series)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, err_msg=f"forecasts changed when {condition}")
