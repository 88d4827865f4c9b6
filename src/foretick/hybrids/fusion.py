"""Du's (2024) fusion: a random forest ranks indicators and other models' forecasts, and an LSTM uses the top ones."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import Bars, Floats, Ints, Kind
from foretick.data.indicators import INDICATOR_MEMORY, compute_indicators
from foretick.errors import ConfigError, FitError
from foretick.evaluation.objectives import get_objective
from foretick.hybrids.base import Hybrid
from foretick.hybrids.fit_cache import fit_part
from foretick.models.base import Findings, Forecaster, State

_MEAN_FEATURE, _VOLATILITY_FEATURE, _RANKER_FEATURE = "forecast.mean", "forecast.volatility", "forecast.ranker"


@dataclass
class Fusion(Hybrid):
    """`learner` gets the `top` most important features, and the forecasts of the other three components.

    `ranker` and `learner` get their inputs as `bars.features`, and must declare `reads_features = True`. `folds` is the
    number of segments of the training window that `ranker` forecasts out of sample. A refit keeps `ranker` and its
    ranking until the bars added since are `rerank_fraction` of the training window. The default of 0 is that of
    release 0.1.0, whose stored specs lack the argument.
    """

    mean: Forecaster
    volatility: Forecaster
    ranker: Forecaster
    learner: Forecaster
    top: int = 10
    folds: int = 3
    rerank_fraction: float = 0.0

    kinds = frozenset({"level", "return", "volatility"})
    slow = True

    def __post_init__(self) -> None:
        for name, value in {"top": self.top, "folds": self.folds}.items():
            if value < 1:
                raise ConfigError(f"fusion: {name}={value} must be 1 or more.")
        if not 0 <= self.rerank_fraction <= 1:
            raise ConfigError(f"fusion: rerank_fraction={self.rerank_fraction} must be from 0 to 1.")
        # A ranker that is warm-started from an earlier fit has been trained on the bars that it must forecast.
        self._unfitted_ranker = copy.deepcopy(self.ranker)
        self.importances: dict[str, float] = {}  # in descending order
        self._ranking_date: str | None = None
        self._ranking_close = 0.0
        self._ranker_forecasts: Floats = np.empty(0)  # out of sample, for the bars up to `_ranking_date`

    def check_kind(self, kind: Kind) -> None:
        self.check_slot("mean", "return" if kind == "volatility" else kind, "forecasts the price or its return")
        self.check_slot("volatility", "volatility", "forecasts volatility")
        for slot in ("ranker", "learner"):
            self.check_slot(slot, kind, "forecasts the target")
            if not self.parts[slot].reads_features:
                raise ConfigError(
                    f"hybrid.{slot} must use features, and {type(self.parts[slot]).__name__} has reads_features=False. "
                    f"Use model@hybrid.{slot}=ridge, lightgbm, random_forest, svr or lstm."
                )

    @property
    def argument_limits(self) -> dict[str, int]:
        return {"folds": 100}

    @property
    def warmup(self) -> int:
        return max(self.mean.warmup, self.volatility.warmup + 1, self.ranker.warmup, self.learner.warmup)

    @property
    def memory(self) -> int:
        return (
            max(INDICATOR_MEMORY, self.mean.memory, self.volatility.memory + 1)
            + self.ranker.memory
            + self.learner.memory
        )

    @property
    def requirements(self) -> frozenset[str]:
        return super().requirements | {"TA-Lib"}

    @property
    def selected_features(self) -> list[str]:
        return list(self.importances)[: self.top]

    def fit(self, past: Bars) -> None:
        fit_part(self.mean, _make_mean_input(past))
        fit_part(self.volatility, _make_volatility_input(past))
        ranker_input = self._make_ranker_input(past)
        ranker_forecasts = self._extend_ranker_forecasts(ranker_input)
        if ranker_forecasts is None:
            ranker_forecasts = self._fit_ranker(ranker_input)
            if self.rerank_fraction:
                self._ranking_date, self._ranker_forecasts = past.format_date_at(-1), ranker_forecasts
                self._ranking_close = float(past.columns["close"][-1])
        fit_part(self.learner, self._select_features(ranker_input, ranker_forecasts))

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        ranker_input = self._make_ranker_input(bars[: origins[-1] + 1])
        return self.learner.forecast(self._make_learner_input(ranker_input, origins[0]), origins, horizon)

    def state(self) -> State:
        ranking = {
            "ranked_on": self._ranking_date,
            "ranking_close": self._ranking_close,
            "ranker_forecasts": self._ranker_forecasts,
        }
        return {"importances": self.importances} | (ranking if self._ranking_date else {}) | super().state()

    def restore(self, state: State) -> None:
        self.importances = state["importances"]
        if "ranked_on" in state:
            self._ranking_date, self._ranker_forecasts = state["ranked_on"], state["ranker_forecasts"]
            self._ranking_close = state["ranking_close"]
        super().restore(state)

    def get_component_inputs(self, bars: Bars, first_origin: int) -> Mapping[str, Bars]:
        ranker_input = self._make_ranker_input(bars)
        return {
            "mean": _make_mean_input(bars),
            "volatility": _make_volatility_input(bars),
            "ranker": ranker_input,
            "learner": self._make_learner_input(ranker_input, first_origin),
        }

    def get_component_horizon(self, slot: str, horizon: int) -> int:
        return horizon if slot == "learner" else 1

    def describe(self, past: Bars) -> Findings:
        findings = super().describe(past)
        ranking = pd.DataFrame(self.importances.items(), columns=["feature", "importance"])
        findings.tables["ranking"] = ranking.assign(chosen=ranking["feature"].isin(self.selected_features))
        findings.choices["features"] = ", ".join(self.selected_features)
        if self._ranking_date:
            findings.choices["ranking_date"] = self._ranking_date
        return findings

    def _extend_ranker_forecasts(self, bars: Bars) -> Floats | None:
        """The last ranking's forecasts, followed by those of the retained `ranker`, or None if a ranking is due."""
        is_ranking_date = bars.dates == np.datetime64(self._ranking_date or "NaT", "s")
        # Another close means that the prices were restated, and `ranker` may have inputs on their earlier scale.
        ranking_rows = np.flatnonzero(is_ranking_date & (bars.columns["close"] == self._ranking_close))
        if not len(ranking_rows) or bars.features.keys() != self.importances.keys():
            return None
        ranked_count = int(ranking_rows[0]) + 1
        # Bars before the last ranking's window are new too.
        retained = self._ranker_forecasts[-ranked_count:]
        if len(bars) - len(retained) >= self.rerank_fraction * len(bars) or ranked_count < self.ranker.warmup:
            return None
        forecasts = _compute_forecast_feature(self.ranker, bars, np.arange(ranked_count - 1, len(bars)))
        forecasts[ranked_count - len(retained) : ranked_count] = retained
        return forecasts

    def _fit_ranker(self, bars: Bars) -> Floats:
        """Fit `ranker` on expanding folds, set the permutation `importances`, and return its out-of-sample forecasts.

        The last fit is retained. It excludes the last `learner.warmup` bars, so that the learner's input window at a
        real origin contains no in-sample forecast either.
        """
        last_cutoff = len(bars) - self.learner.warmup
        cutoffs = np.unique(np.linspace(0, last_cutoff, self.folds + 2).astype(int)[1:])
        rng = np.random.default_rng(self.seed)
        forecasts, loss_increases = np.full(len(bars), np.nan), []
        for cutoff, next_cutoff in zip(cutoffs, [*cutoffs[1:], len(bars) + 1], strict=True):
            self.ranker = copy.deepcopy(self._unfitted_ranker)
            try:
                fit_part(self.ranker, bars[: max(cutoff, 0)])
            except FitError as error:
                if cutoff < last_cutoff:
                    continue  # an early fold of a short history has too few bars
                raise FitError(
                    f"hybrid.ranker is fitted without the last {self.learner.warmup} bars, which are the look-back of "
                    f"hybrid.learner. {error}"
                ) from error
            origins = np.arange(cutoff - 1, next_cutoff - 1)
            forecasts[origins] = _compute_forecast_feature(self.ranker, bars, origins)[origins]
            scored_origins = origins[origins < len(bars) - 1]
            loss_increases.append(_compute_permutation_losses(self.ranker, bars[:next_cutoff], scored_origins, rng))
        self.importances = pd.concat(loss_increases).mean().sort_values(ascending=False, kind="stable").to_dict()
        return forecasts

    def _make_ranker_input(self, bars: Bars) -> Bars:
        """`bars` with all candidate features: the indicators, the user's, and the mean and volatility forecasts."""
        features = {**compute_indicators(bars), **bars.features}
        for name, model, series in (
            (_MEAN_FEATURE, self.mean, _make_mean_input(bars)),
            (_VOLATILITY_FEATURE, self.volatility, _make_volatility_input(bars)),
        ):
            values = _compute_forecast_feature(model, series, np.arange(model.warmup - 1, len(series)))
            features[name] = np.pad(values, (len(bars) - len(series), 0), constant_values=np.nan)
        return replace(bars, features=features)

    def _make_learner_input(self, ranker_input: Bars, first_origin: int) -> Bars:
        """The ranker forecasts only the rows that `learner` reads for origins from `first_origin` on."""
        origins = np.arange(max(self.ranker.warmup - 1, first_origin - self.learner.memory), len(ranker_input))
        return self._select_features(ranker_input, _compute_forecast_feature(self.ranker, ranker_input, origins))

    def _select_features(self, ranker_input: Bars, ranker_forecasts: Floats) -> Bars:
        selected = {*self.selected_features, _MEAN_FEATURE, _VOLATILITY_FEATURE}
        features = {name: values for name, values in ranker_input.features.items() if name in selected}
        return replace(ranker_input, features={**features, _RANKER_FEATURE: ranker_forecasts})


def _make_mean_input(bars: Bars) -> Bars:
    return replace(bars, kind="return") if bars.kind == "volatility" else bars


def _make_volatility_input(bars: Bars) -> Bars:
    returns = replace(bars, y=bars.compute_changes(), kind="volatility", floor=0.0)
    return returns[1:] if bars.kind == "level" else returns


def _compute_forecast_feature(model: Forecaster, bars: Bars, origins: Ints) -> Floats:
    """One value for each bar: at `origins` the one-step forecast, independent of the price scale; elsewhere NaN."""
    forecasts: Floats = np.full(len(bars), np.nan)
    forecasts[origins] = model.forecast(bars[: origins[-1] + 1], origins, 1)[:, 0]
    if bars.kind == "level":
        return (forecasts - bars.y) / (bars.y - bars.floor)
    return np.log(forecasts) if bars.kind == "volatility" else forecasts


def _compute_permutation_losses(
    ranker: Forecaster, bars: Bars, origins: Ints, rng: np.random.Generator
) -> pd.DataFrame:
    """The increase in loss when one feature is permuted, with a row for each origin and a column for each feature."""
    start = max(origins[0] + 1 - ranker.memory, 0)
    bars, origins = bars[start:], origins - start

    def compute_losses(features: Mapping[str, Floats]) -> Floats:
        forecasts = ranker.forecast(replace(bars, features=features), origins, 1)[:, 0]
        scale = bars.y[origins] - bars.floor if bars.kind == "level" else 1
        return get_objective(bars.kind).compute_losses(bars.y[origins + 1] / scale, forecasts / scale)

    original_losses, permutation = compute_losses(bars.features), rng.permutation(len(bars))
    return pd.DataFrame(
        {
            name: compute_losses({**bars.features, name: values[permutation]}) - original_losses
            for name, values in bars.features.items()
        }
    )
