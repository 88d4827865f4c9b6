"""The walk-forward backtest of a ranking model: fit at the first origin of each block, and score all its origins."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints
from foretick.data.panel import Panel
from foretick.errors import DataError, FitError
from foretick.evaluation.backtest import fit_model_copy
from foretick.evaluation.ranking.audit import audit_fit, audit_scores
from foretick.evaluation.ranking.daily_scores import MIN_SYMBOL_COUNT, compute_daily_scores
from foretick.evaluation.splits import Block, Spans, Split, get_training_window
from foretick.models.ranking.base import Ranker
from foretick.models.ranking.factor import Factor
from foretick.models.specs import Spec, construct_model

BASELINE = Factor(signal="momentum")
"""12-1 momentum. It needs no fit."""


@dataclass(frozen=True)
class RankingBacktest:
    """`table` is the forecast table, and `daily` its `compute_daily_scores`. `model` was fitted at row `fitted_at`.

    `failures` has the error message of each failed refit.
    """

    table: pd.DataFrame
    daily: pd.DataFrame
    model: Ranker
    fitted_at: int
    failures: tuple[str, ...] = ()


def build_ranker(spec: Spec, seed: int = 0) -> Ranker:
    """`construct_model` for a spec whose kind `check_kind` has verified."""
    return cast(Ranker, construct_model(spec, seed))


def run_ranking_backtest(
    model: Ranker, panel: Panel, spans: Spans, on_block: Callable[[Block, pd.DataFrame], None] | None = None
) -> RankingBacktest:
    """Backtest on the validation span, and also on the test span if `panel` includes it.

    Every date is scored, so that the scores can be traded without a gap. A label that ends after its span is purged,
    and is NaN in the table. The first test fit, and the first and last test blocks, are audited for look-ahead.
    `on_block` is called with each block and its daily scores, and may raise to stop the backtest.
    """
    tables, daily_tables, failures, fitted_at = [], [], [], None
    for block, labels, is_audited in _iterate_blocks(panel, spans):
        origin, history, previous_model = int(block.origins[0]), panel[: block.origins[-1] + 1], model
        try:
            model = fit_model_copy(model, get_training_window(panel, origin, spans.window), spans.horizon)
            fitted_at = origin
        except FitError as error:
            if fitted_at is None:
                raise
            failures.append(str(error))
        scores = make_validated_scores(model, history, block.origins)
        if is_audited:
            audit_scores(model, history, block.origins, scores)
        if is_audited and fitted_at == origin == spans.test_start - 1:
            audit_fit(previous_model, history, block.origins, scores, spans)
        tables.append(make_ranking_table(history, block.origins, block.split, scores, labels))
        daily_tables.append(compute_daily_scores(tables[-1]))
        if on_block:
            on_block(block, daily_tables[-1])
    assert fitted_at is not None
    concatenate = partial(pd.concat, ignore_index=True)
    return RankingBacktest(concatenate(tables), concatenate(daily_tables), model, fitted_at, tuple(failures))


def count_scored_origins(panel: Panel, spans: Spans, split: Split) -> int:
    """The number of rows that `split` has in the daily scores, whatever the model."""
    return sum(
        int(np.sum(np.sum(panel.members[block.origins] & np.isfinite(labels), axis=1) >= MIN_SYMBOL_COUNT))
        for block, labels, _ in _iterate_blocks(panel, spans, (split,))
    )


def check_scored_origins(panel: Panel, spans: Spans) -> None:
    """Raise DataError if a span has nothing to score."""
    for split in ("validation", "test"):
        if not count_scored_origins(panel, spans, split):
            raise DataError(
                f"No date of the {split} span has {MIN_SYMBOL_COUNT} members with a known return at horizon="
                f"{spans.horizon}, which target=rank needs. Use more symbols, lengthen backtest.{split}, or check "
                "data.members."
            )


def make_validated_scores(model: Ranker, panel: Panel, origins: Ints) -> Floats:
    """Call `model.score`, and raise FitError if the result has the wrong shape or a member's score is not finite."""
    scores, name = np.asarray(model.score(panel, origins), dtype=np.float64), type(model).__name__
    if scores.shape != (expected_shape := (len(origins), len(panel.symbols))):
        raise FitError(f"{name}.score returned the shape {scores.shape}; expected {expected_shape}.")
    if len(invalid_cells := np.argwhere(panel.members[origins] & ~np.isfinite(scores))):
        row, column = invalid_cells[0]
        raise FitError(
            f"{name} scored {scores[row, column]} for {panel.symbols[column]} on {panel.format_date_at(origins[row])}. "
            "Every member needs a finite score."
        )
    return scores


def make_ranking_table(panel: Panel, origins: Ints, split: Split, scores: Floats, labels: Floats) -> pd.DataFrame:
    """One row for each origin and member, sorted in that order. `scores` and `labels` have one row per origin."""
    rows, columns = np.nonzero(panel.members[origins])
    return pd.DataFrame(
        {
            "origin": panel.dates[origins][rows].astype("datetime64[us]"),
            "symbol": pd.array(panel.symbols, dtype="str").take(columns),
            "split": split,
            "forecast": scores[rows, columns],
            "baseline": BASELINE.score(panel, origins)[rows, columns].astype(np.float64),
            "actual": labels[rows, columns],
        }
    )


def _iterate_blocks(
    panel: Panel, spans: Spans, splits: tuple[Split, ...] = ("validation", "test")
) -> Iterator[tuple[Block, Floats, bool]]:
    """Each block that is within `panel`, with its origins' labels and whether to audit it."""
    for split in splits:
        start, stop = (spans.training, spans.test_start) if split == "validation" else (spans.test_start, len(panel))
        if start < stop:
            labels = panel[start - 1 : stop].compute_labels(spans.horizon)
            blocks = list(replace(spans, horizon=1).iterate_blocks(split))
            for index, block in enumerate(blocks):
                yield block, labels[block.origins - start + 1], split == "test" and index in (0, len(blocks) - 1)
