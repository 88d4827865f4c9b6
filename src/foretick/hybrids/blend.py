"""A weighted mean of two forecasters, and four methods that choose its weight from past forecast losses."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foretick.data.bars import Bars, Floats, Ints, Kind
from foretick.errors import ConfigError, FitError
from foretick.evaluation.backtest import make_validated_forecast
from foretick.evaluation.objectives import get_objective
from foretick.hybrids.base import Hybrid
from foretick.hybrids.fit_cache import fit_part
from foretick.models.base import Findings, Forecaster, State

WeightMethod = Literal["grid", "optimize", "cv", "bayes"]
type LossFunction = Callable[[Floats], Floats]
"""Maps candidate weights to the blend's losses, with shape (weights, past forecasts). The oldest forecast is first."""

_FOLD_COUNT = 5
_WEIGHT_GRID = np.linspace(0, 1, 101)
_BAYES_TRIAL_COUNT = 40


@dataclass
class Blend(Hybrid):
    """`weight` is the weight of `first`, or a method that chooses it from the last `holdout` one-step forecasts.

    Those forecasts are out of sample. The first fit makes them with an extra fit of each component, which excludes at
    most the last quarter of the bars. A refit needs no extra fit: it scores the previous fit on the new bars.
    """

    first: Forecaster
    second: Forecaster
    weight: float | WeightMethod = "grid"
    holdout: int = 500

    kinds = frozenset({"level", "return", "volatility"})

    def __post_init__(self) -> None:
        if not isinstance(self.weight, str) and not 0 <= self.weight <= 1:
            raise ConfigError(f"The blend's weight={self.weight} must be from 0 to 1, or grid, optimize, cv or bayes.")
        if self.holdout < _FOLD_COUNT:
            raise ConfigError(f"The blend's holdout={self.holdout} must be {_FOLD_COUNT} or more.")
        self._fitted_weight = 0.5 if isinstance(self.weight, str) else float(self.weight)
        self._history: Floats = np.empty((3, 0))  # rows: the actuals, the forecasts of `first`, those of `second`
        self._fit_date: str | None = None

    @property
    def is_slow(self) -> bool:
        return self.weight == "bayes" or super().is_slow

    @property
    def warmup(self) -> int:
        return max(self.first.warmup, self.second.warmup)

    @property
    def memory(self) -> int:
        return max(self.first.memory, self.second.memory)

    def check_kind(self, kind: Kind) -> None:
        for slot in self.parts:
            self.check_slot(slot, kind, "forecasts the target")

    def idle_settings(self) -> Mapping[str, str]:
        return {} if isinstance(self.weight, str) else {"holdout": f"weight={self.weight}"}

    def fit(self, past: Bars) -> None:
        if isinstance(self.weight, str):
            self._history = self._extend_history(past)[:, -self.holdout :]
            self._fitted_weight = choose_weight(
                self.weight, lambda weights: self._compute_losses(weights, past.kind), self.seed
            )
        for part in self.parts.values():
            fit_part(part, past)
        self._fit_date = past.format_date_at(-1)

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        first, second = (part.forecast(bars, origins, horizon) for part in (self.first, self.second))
        return _blend_forecasts(first, second, self._fitted_weight, bars.kind)

    def state(self) -> State:
        return {"share": self._fitted_weight, "history": self._history, "fitted_on": self._fit_date} | super().state()

    def restore(self, state: State) -> None:
        self._fitted_weight, self._history, self._fit_date = state["share"], state["history"], state["fitted_on"]
        super().restore(state)

    def describe(self, past: Bars) -> Findings:
        findings = super().describe(past)
        findings.figures["weight"] = self._fitted_weight
        if isinstance(self.weight, str):
            findings.figures["weight_forecasts"] = self._history.shape[1]
        return findings

    def _extend_history(self, past: Bars) -> Floats:
        """Return the history up to the end of `past`. It is rebuilt unless `past` includes the last fit's date."""
        fit_rows = np.flatnonzero(past.dates == np.datetime64(self._fit_date or "NaT", "s"))
        if len(fit_rows) and fit_rows[0] >= self.warmup - 1:
            return np.hstack([self._history, _make_history([self.first, self.second], past, fit_rows[0])])
        holdout_size = min(self.holdout, max(len(past) // 4, _FOLD_COUNT))
        part_copies = [copy.deepcopy(part) for part in (self.first, self.second)]
        try:
            for part in part_copies:
                fit_part(part, past[:-holdout_size])
        except FitError as error:
            raise FitError(
                f"The blend holds out {holdout_size} bars to choose its weight, and a component cannot be fitted on "
                f"the rest. {error} Or lower hybrid.holdout, or set hybrid.weight to a number."
            ) from error
        return _make_history(part_copies, past, len(past) - holdout_size - 1)

    def _compute_losses(self, weights: Floats, kind: Kind) -> Floats:
        actual, first, second = self._history
        return get_objective(kind).compute_losses(actual, _blend_forecasts(first, second, weights[:, None], kind))


def _blend_forecasts(first: Floats, second: Floats, weight: float | Floats, kind: Kind) -> Floats:
    """Volatilities are averaged as variances."""
    if kind == "volatility":
        return np.sqrt(weight * first**2 + (1 - weight) * second**2)
    return weight * first + (1 - weight) * second


def _make_history(parts: list[Forecaster], past: Bars, first_origin: int) -> Floats:
    """A row of the actuals after `first_origin`, then a row of one-step forecasts for each of `parts`.

    Levels are divided by the price at the origin, so that they stay comparable after a split adjustment.
    """
    origins = np.arange(first_origin, len(past) - 1)
    if not len(origins):
        return np.empty((3, 0))
    rows = np.array(
        [past.y[origins + 1], *(make_validated_forecast(part, past[:-1], origins, 1)[:, 0] for part in parts)]
    )
    return (rows - past.floor) / (past.y[origins] - past.floor) if past.kind == "level" else rows


def choose_weight(method: WeightMethod, compute_losses: LossFunction, seed: int) -> float:
    """The weight in [0, 1] that `method` selects. Only `bayes` uses `seed`."""

    def compute_mean_loss(weight: float) -> float:
        return float(compute_losses(np.array([weight])).mean())

    match method:
        case "grid":
            return _select_grid_weight(compute_losses(_WEIGHT_GRID))
        case "optimize":
            from scipy.optimize import minimize_scalar

            # Brent's method never evaluates the bounds themselves.
            interior_weight = float(minimize_scalar(compute_mean_loss, bounds=(0, 1), method="bounded").x)
            return min((interior_weight, 0.0, 1.0), key=compute_mean_loss)
        case "cv":
            return _cross_validate_weight(compute_losses)
        case "bayes":
            return _run_tpe_search(compute_mean_loss, seed)


def _select_grid_weight(grid_losses: Floats) -> float:
    return round(float(_WEIGHT_GRID[grid_losses.mean(axis=1).argmin()]), 2)


def _cross_validate_weight(compute_losses: LossFunction) -> float:
    """The best grid weight, shrunk towards 0.5 by the factor with the lowest expanding-window validation loss.

    Averaging each weight's loss over the folds would only repeat the grid search.
    """
    grid_losses, factors = compute_losses(_WEIGHT_GRID), np.linspace(1, 0, 11)
    validation_losses = np.zeros(len(factors))
    for fold in np.array_split(np.arange(grid_losses.shape[1]), _FOLD_COUNT)[1:]:
        shrunk_weights = 0.5 + factors * (_select_grid_weight(grid_losses[:, : fold[0]]) - 0.5)
        validation_losses += compute_losses(shrunk_weights)[:, fold].sum(axis=1)
    return round(float(0.5 + factors[validation_losses.argmin()] * (_select_grid_weight(grid_losses) - 0.5)), 3)


def _run_tpe_search(compute_mean_loss: Callable[[float], float], seed: int) -> float:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        for bound in (0.0, 1.0):
            study.enqueue_trial({"weight": bound})
        study.optimize(lambda trial: compute_mean_loss(trial.suggest_float("weight", 0, 1)), _BAYES_TRIAL_COUNT)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return float(study.best_params["weight"])
