"""The checks that a ranking backtest runs on its model: no look-ahead, and a state that restores the same scores."""

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints
from foretick.data.panel import Panel
from foretick.errors import FitError, LookAheadError
from foretick.evaluation.backtest import fit_model_copy
from foretick.evaluation.splits import Spans, get_training_window
from foretick.models.base import Model
from foretick.models.ranking.base import Ranker

_RELATIVE_TOLERANCE = 1e-4
"""A fraction of the standard deviation of a date's scores. Rounding stays far below it, also in single precision."""


def audit_scores(model: Ranker, panel: Panel, origins: Ints, scores: Floats) -> None:
    """Raise LookAheadError if a row of `scores` changes when the later bars, symbols and membership are removed.

    It tests the first, middle and last of `origins`. Every feature is computed again, from `model.memory` dates, and
    from the whole history only if those give other scores.
    """
    for index in sorted({0, len(origins) // 2, len(origins) - 1}):
        origin = int(origins[index])
        expected = _select_members(panel, origin, scores[index])
        for start in dict.fromkeys((max(0, origin + 1 - model.memory), 0)):
            if _are_scores_equal(expected, score_last_date(model, panel[start:].truncate_at(origin - start))):
                break
        else:
            raise LookAheadError(
                f"Look-ahead: {type(model).__name__}'s scores from {panel.format_date_at(origin)} change when the "
                "later bars and membership are removed. A score or a feature may use only panel[: origin + 1]."
            )


def audit_fit(model: Ranker, panel: Panel, origins: Ints, scores: Floats, spans: Spans) -> None:
    """Raise LookAheadError if `model`, refitted without the dates after `origins[0]`, does not give `scores[0]`.

    `model` is in its state before that fit. A fit gets a view of the whole panel, so it can read later dates through
    `derive_array`. The test needs a deterministic fit, and the built-in models pass it in the conformance suite.
    """
    if not _has_user_code(model):
        return
    origin = int(origins[0])

    def refit_and_score() -> pd.Series:
        truncated_panel = panel.truncate_at(origin)
        past = get_training_window(truncated_panel, origin, spans.window)
        return score_last_date(fit_model_copy(model, past, spans.horizon), truncated_panel)

    actual = refit_and_score()
    if not _are_scores_equal(_select_members(panel, origin, scores[0]), actual) and _are_scores_equal(
        actual, refit_and_score()
    ):
        raise LookAheadError(
            f"Look-ahead: {type(model).__name__}'s fit at {panel.format_date_at(origin)} changes when the later bars "
            "and membership are removed. Row t of a derive_array result may use only rows up to t, so take the labels "
            "from past.compute_labels(horizon)."
        )


def audit_restored_ranker(model: Ranker, restored: Ranker, panel: Panel) -> None:
    """Raise FitError unless `restored`, which will be served, scores the same as `model`, which was backtested."""
    if not _are_scores_equal(score_last_date(model, panel), score_last_date(restored, panel)):
        raise FitError(
            f"{type(model).__name__} scores differently once it is saved and restored. state() must return everything "
            "that fit() estimated, and its dict keys must be strings."
        )


def score_last_date(model: Ranker, panel: Panel) -> pd.Series:
    """The members' scores, by symbol."""
    return _select_members(panel, -1, np.asarray(model.score(panel, np.array([len(panel) - 1])))[0])


def _has_user_code(model: Model) -> bool:
    return not type(model).__module__.startswith("foretick.") or any(map(_has_user_code, model.parts.values()))


def _select_members(panel: Panel, row: int, scores: Floats) -> pd.Series:
    return pd.Series(scores, panel.symbols, dtype=np.float64)[panel.members[row]]


def _are_scores_equal(expected: pd.Series, actual: pd.Series) -> bool:
    tolerance = _RELATIVE_TOLERANCE * expected.std(ddof=0) + 1e-12 * expected.abs().max()
    return bool(((actual - expected).abs() <= tolerance).all())
