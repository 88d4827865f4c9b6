"""The conformance checks of a `Ranker`."""

import functools

import numpy as np

from foretick.data.bars import Floats
from foretick.data.panel import Panel
from foretick.evaluation.backtest import fit_model_copy
from foretick.evaluation.ranking.audit import audit_scores, score_last_date
from foretick.evaluation.ranking.backtest import make_validated_scores
from foretick.models.ranking.base import Ranker
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.models.specs import Spec, construct_model
from foretick.testing.simulation import simulate_universe

_SYMBOL_COUNT, _DATE_COUNT, _TRAINING_DATE_COUNT, _HORIZON = 24, 440, 400, 2
_ORIGINS = np.arange(_TRAINING_DATE_COUNT - 1, _TRAINING_DATE_COUNT + 10)
_RELATIVE_TOLERANCE = 1e-4
"""A fraction of the standard deviation of the scores, as in the audit."""


def check_no_look_ahead(spec: Spec) -> None:
    """Removing the later bars, symbols and membership must change neither a score nor a fit.

    A fit receives a view of the whole panel, so it could read later dates through `derive_array`.
    """
    panel = _make_panel()
    model = _fit_model(spec, panel)
    scores = _score_origins(model, panel)
    audit_scores(model, panel, _ORIGINS, scores)
    isolated_model = _fit_model(spec, panel.truncate_at(_TRAINING_DATE_COUNT - 1))
    _assert_scores_close(scores, _score_origins(isolated_model, panel), "the dates after the fit's origin were removed")


def check_seed_determinism(spec: Spec) -> None:
    """Two fits with the same seed must give identical scores, with and without `prepare_panel`."""
    panel, prepared_panel = _make_panel(), _make_panel()
    _build_ranker(spec).prepare_panel(prepared_panel)
    first, second = (_score_origins(_fit_model(spec, item, seed=7), item) for item in (panel, prepared_panel))
    np.testing.assert_array_equal(first, second, "two fits with the same seed differ")


def check_state_round_trip(spec: Spec) -> None:
    """A model that is restored from its serialized state must score and refit as the original does."""
    panel = _make_panel()
    models = [_fit_model(spec, panel), _build_ranker(spec)]
    models[1].restore(deserialize_state(serialize_state(models[0].state())))
    expected, actual = (_score_origins(model, panel) for model in models)
    _assert_scores_close(expected, actual, "the model was saved and loaded")
    expected, actual = (_score_origins(fit_model_copy(model, panel, _HORIZON), panel) for model in models)
    _assert_scores_close(expected, actual, "a loaded model was refitted")


def check_inputs_unmodified(spec: Spec) -> None:
    """`fit` and `score` must not modify their arguments, and `score` must not modify the model."""
    panel, origins = _make_panel(), _ORIGINS.copy()
    model = _fit_model(spec, panel)
    expected = model.score(panel, origins)
    before, after = ([item.dates, item.members, item.columns, item.features] for item in (_make_panel(), panel))
    np.testing.assert_equal(after, before, "the model modified its `panel` argument")
    np.testing.assert_array_equal(origins, _ORIGINS, "the model modified its `origins` argument")
    np.testing.assert_array_equal(model.score(panel, origins), expected, "score() modified the model")


def check_warmup_and_memory(spec: Spec) -> None:
    """`warmup` dates must give finite scores, and `memory` dates, with the symbols in any order, the same scores."""
    panel = _make_panel()
    model = _fit_model(spec, panel)
    if not np.isfinite(score_last_date(model, _copy_panel(panel[: model.warmup]))).all():
        raise AssertionError(f"warmup={model.warmup}, but a member's score from that many dates is not finite")
    expected, recent = score_last_date(model, panel).to_numpy(), panel[-model.memory :]
    actual = score_last_date(model, _copy_panel(recent)).to_numpy()
    _assert_scores_close(expected, actual, f"the history was truncated to memory={model.memory} dates")
    actual = score_last_date(model, _copy_panel(recent, symbol_step=-1)).to_numpy()[::-1]
    _assert_scores_close(expected, actual, "the order of the symbols was reversed")


_get_universe = functools.cache(simulate_universe)


def _make_panel() -> Panel:
    return _copy_panel(_get_universe(_SYMBOL_COUNT, _DATE_COUNT))


def _copy_panel(panel: Panel, symbol_step: int = 1) -> Panel:
    """A writable copy that shares no derived arrays."""
    return Panel(
        dates=panel.dates.copy(),
        symbols=panel.symbols[::symbol_step],
        columns={name: values[:, ::symbol_step].copy() for name, values in panel.columns.items()},
        members=panel.members[:, ::symbol_step].copy(),
        features={name: values[:, ::symbol_step].copy() for name, values in panel.features.items()},
    )


def _build_ranker(spec: Spec, seed: int = 0) -> Ranker:
    model = construct_model(spec, seed)
    assert isinstance(model, Ranker)
    model.check_kind("rank")
    return model


def _fit_model(spec: Spec, panel: Panel, seed: int = 0) -> Ranker:
    return fit_model_copy(_build_ranker(spec, seed), panel[:_TRAINING_DATE_COUNT], _HORIZON)


def _score_origins(model: Ranker, panel: Panel) -> Floats:
    """NaN for non-members, whose scores are arbitrary."""
    return np.where(panel.members[_ORIGINS], make_validated_scores(model, panel, _ORIGINS), np.nan)


def _assert_scores_close(expected: Floats, actual: Floats, condition: str) -> None:
    atol = _RELATIVE_TOLERANCE * np.nanstd(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=atol, err_msg=f"scores changed when {condition}")
