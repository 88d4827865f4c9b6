"""The walk-forward backtest: fit at the first origin of each block, then forecast from all the block's origins."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foretick.data.bars import Bars, Floats, Ints, Records
from foretick.errors import FitError, describe_exception
from foretick.evaluation.audit import audit_block
from foretick.evaluation.intervals import ConformalScores, widen_path_intervals
from foretick.evaluation.objectives import forecast_baseline, get_actuals, get_objective
from foretick.evaluation.splits import Block, Spans, Split, get_training_window
from foretick.models.base import Forecaster
from foretick.models.ranking.base import Ranker
from foretick.signals import raise_if_interrupted

_CALIBRATION_ORIGIN_COUNT = 200


@dataclass(frozen=True)
class BlockResult:
    """One block's `forecasts`, and the `model` that made them, which was fitted at row `fitted_at`.

    If the block's refit failed, `failure` is the error message and `model` is the last successful fit.
    """

    block: Block
    model: Forecaster
    fitted_at: int
    forecasts: Floats
    failure: str | None


@dataclass(frozen=True)
class BacktestResult:
    """`records` has each split's rows of the forecast table. `model` is the last fit, made at row `fitted_at`.

    `failures` has the error message of each failed refit. `event_counts` sums `Forecaster.tally` over the blocks.
    """

    records: dict[Split, Records]
    model: Forecaster
    fitted_at: int
    conformal_scores: ConformalScores
    failures: tuple[str, ...] = ()
    event_counts: dict[str, int] = field(default_factory=dict)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The forecast table. A trial does without it, since pandas would take a fifth of a fast model's time."""
        rows = np.concatenate(list(self.records.values()))
        table = pd.DataFrame({name: rows[name] for name in rows.dtype.names or ()})
        table.insert(3, "split", pd.array(list(self.records), "str").repeat([*map(len, self.records.values())]))
        return table


def walk_forward(
    model: Forecaster, bars: Bars, blocks: Iterable[Block], window: int | None = None
) -> Iterator[BlockResult]:
    """Each refit is made on a copy of the previous fit, which stays in use if the refit fails."""
    fitted_at = None
    for block in blocks:
        origin, failure = int(block.origins[0]), None
        try:
            model, fitted_at = fit_model_copy(model, get_training_window(bars, origin, window)), origin
        except FitError as error:
            if fitted_at is None:
                raise
            failure = str(error)
        forecasts = make_validated_forecast(model, bars[: block.origins[-1] + 1], block.origins, block.horizon)
        yield BlockResult(block, model, fitted_at, forecasts, failure)


def fit_model_copy[Fitted: Forecaster | Ranker](model: Fitted, past: Any, *arguments: int) -> Fitted:
    """Return a deep copy of `model`, fitted on the bars or the panel `past`. An exception becomes a FitError."""
    raise_if_interrupted()
    model = copy.deepcopy(model)
    try:
        model.fit(past, *arguments)
    except Exception as error:
        raise FitError(
            f"The fit on {len(past)} bars to {past.format_date_at(-1)} failed. {describe_exception(error)}"
        ) from error
    finally:
        raise_if_interrupted()  # some libraries catch SIGINT and return a partly trained model
    return model


def make_validated_forecast(model: Forecaster, bars: Bars, origins: Ints, horizon: int) -> Floats:
    """Call `model.forecast`, and raise FitError if the result has the wrong shape or cannot be scored."""
    forecasts, name = np.asarray(model.forecast(bars, origins, horizon), dtype=np.float64), type(model).__name__
    if forecasts.shape != (len(origins), horizon):
        raise FitError(f"{name}.forecast returned the shape {forecasts.shape}; expected {(len(origins), horizon)}.")
    is_valid = np.isfinite(forecasts) & (forecasts > get_objective(bars.kind).forecast_lower_bound)
    if not is_valid.all():
        row, step = np.argwhere(~is_valid)[0]
        raise FitError(
            f"{name} forecast {forecasts[row, step]} from {bars.format_date_at(origins[row])}, which cannot be scored."
        )
    return forecasts


def run_backtest(
    model: Forecaster,
    bars: Bars,
    spans: Spans,
    level: float = 0.9,
    on_block: Callable[[BlockResult], None] | None = None,
    widen_stale: bool = True,
    adapt_volatility: bool = True,
) -> BacktestResult:
    """Backtest on the validation span, and also on the test span if `bars` includes it.

    The first, middle and last two test blocks are audited for look-ahead. `level` is the intervals' nominal coverage.
    `on_block` is called after each block, and may raise to stop the backtest. For `widen_stale` and
    `adapt_volatility`, see `ConformalScores.compute_intervals`.
    """
    splits: list[Split] = ["validation", "test"] if len(bars) > spans.test_start else ["validation"]
    blocks = [block for split in splits for block in spans.iterate_blocks(split)]
    test_indices = [index for index, block in enumerate(blocks) if block.split == "test"]
    audited_indices = {*test_indices[:1], *test_indices[len(test_indices) // 2 :][:1], *test_indices[-2:]}
    block_forecasts, parts, failures, event_counts = [], [], [], Counter[str]()
    for index, result in enumerate(walk_forward(model, bars, blocks, spans.window)):
        block, history = result.block, bars[: result.block.origins[-1] + 1]
        if index in audited_indices:
            audit_block(result.model, history, block, result.forecasts)
        if result.failure:
            failures.append(result.failure)
        event_counts.update(result.model.tally(history, block.origins, block.horizon))
        block_forecasts.append(result.forecasts)
        if spans.mode == "fixed":
            scores = _compute_in_sample_scores(result.model, history, block.horizon)
            bounds = scores.compute_intervals(bars, block.origins, result.forecasts, level, widen_stale)
            if bars.kind == "level":
                bounds = widen_path_intervals(history, result.forecasts, *bounds)
            parts.append(_make_forecast_records(bars, block.origins, result.forecasts, *bounds))
        if on_block:
            on_block(result)
    if spans.mode == "rolling":
        origins, forecasts = np.concatenate([block.origins for block in blocks]), np.concatenate(block_forecasts)
        scores = ConformalScores.from_forecasts(bars, origins, forecasts)
        bounds = scores.compute_intervals(bars, origins, forecasts, level, widen_stale, adapt_volatility)
        parts.append(_make_forecast_records(bars, origins, forecasts, *bounds))
    rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
    test_row = sum(len(block.origins) * block.horizon for block in blocks if block.split == "validation")
    return BacktestResult(
        dict(zip(splits, (rows[:test_row], rows[test_row:]), strict=False)),
        result.model,
        result.fitted_at,
        scores,
        tuple(failures),
        {event: np.asarray(count).item() for event, count in event_counts.items()},  # JSON rejects a NumPy integer
    )


def _compute_in_sample_scores(model: Forecaster, history: Bars, horizon: int) -> ConformalScores:
    """A fixed origin has no earlier forecasts to calibrate on, so `model` forecasts from origins within `history`."""
    first_origin = min(max(model.warmup, 10), len(history)) - 1
    origins = np.unique(np.linspace(first_origin, len(history) - 1, _CALIBRATION_ORIGIN_COUNT).astype(np.int64))
    return ConformalScores.from_forecasts(history, origins, model.forecast(history, origins, horizon))


def _make_forecast_records(bars: Bars, origins: Ints, forecasts: Floats, lower: Floats, upper: Floats) -> Records:
    """One row for each origin and step, sorted in that order."""
    horizon = forecasts.shape[1]
    steps = np.arange(1, horizon + 1)
    columns: dict[str, NDArray[Any]] = {
        "origin": bars.dates[origins, None],
        "date": bars.dates[origins[:, None] + steps],
        "step": steps,
        "actual": get_actuals(bars, origins, horizon),
        "forecast": forecasts,
        "baseline": forecast_baseline(bars, origins, horizon),
        "lower": lower,
        "upper": upper,
    }
    records = np.empty(forecasts.shape, [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records.ravel()
