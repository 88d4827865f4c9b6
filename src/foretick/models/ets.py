"""Exponential smoothing in state space form (ETS): its forms, their selection and estimation, and forecasts."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from foretick.data.bars import Bars, Dates, Floats, Ints, Kind
from foretick.errors import ConfigError, FitError
from foretick.models.base import Findings, Forecaster, Immutable, State, validate_argument
from foretick.models.ets_filter import COMPONENT_CODES, run_ets_filter
from foretick.models.filter_start import forecast_from_fit_start
from foretick.models.identification import select_period
from foretick.models.least_squares import Linearization, minimize_squared_errors
from foretick.record_schema import RecordSchema

_MAX_PERIOD = 120
"""A fit makes one filter pass per seasonal state in each iteration."""
_MAX_AUTO_PERIOD = 60
_MAX_MEMORY = 250
_RESELECTION_FRACTION = 0.1
"""A refit selects the form again once this fraction of its bars is newer than the last selection."""
_LIKELIHOOD_TOLERANCE = 1e-3
_DIFFERENCE_STEP = 1e-7
_SMOOTHING_BOUNDS = np.array([[1e-4, 1e-4, 1e-4, 0.05], [0.9999, 0.9999, 0.9999, 0.98]])
"""Those of statsmodels, except that phi may be below 0.8. AR(1) changes have alpha = beta = 1 and their own phi."""


class EtsForm(NamedTuple):
    """`error` is add or mul, and `trend` and `season` may also be none. `period` is 1 without a season."""

    error: str
    trend: str
    damped: bool
    season: str
    period: int

    def __str__(self) -> str:
        error, trend, season = (component[0].upper() for component in (self.error, self.trend, self.season))
        return f"({error},{trend}{'d' * self.damped},{season})" + (f"[{self.period}]" if self.period > 1 else "")

    @property
    def smoothing_mask(self) -> list[bool]:
        """Which of alpha, beta, gamma and phi the form has."""
        return [True, self.trend != "none", self.season != "none", self.damped]

    @property
    def free_mask(self) -> list[bool]:
        """Which entries of a point are estimated. The last seasonal state follows from the sum of the others."""
        return [*self.smoothing_mask, True, self.trend != "none", *[True] * (self.period - 1), False]

    @property
    def parameter_count(self) -> int:
        return sum(self.free_mask) + 1  # with the error variance

    @property
    def min_bar_count(self) -> int:
        return max(self.parameter_count + 3, 2 * self.period)


@dataclass(frozen=True, eq=False)
class EtsEstimate(Immutable):
    """`point` is alpha, beta / alpha, gamma / (1 - alpha) and phi, and then the state before the first bar.

    A state is the level, the trend, and the seasonal states in the order in which they are next used.
    """

    form: EtsForm
    point: Floats
    log_likelihood: float
    sample_size: int

    @property
    def aicc(self) -> float:
        k = self.form.parameter_count
        return 2 * k + 2 * k * (k + 1) / (self.sample_size - k - 1) - 2 * self.log_likelihood

    @property
    def smoothing_parameters(self) -> dict[str, float]:
        values = zip(("alpha", "beta", "gamma", "phi"), _convert_smoothing(self.point).tolist(), strict=True)
        return dict(itertools.compress(values, self.form.smoothing_mask))


_ESTIMATE_SCHEMA = RecordSchema(EtsEstimate, "form", "point", "log_likelihood", "sample_size")


@dataclass(kw_only=True)
class Ets(Forecaster):
    """ETS(error, trend, season) of `y - floor`. conf/model/ets.yaml explains the arguments."""

    error: Literal["auto", "add", "mul"] = "auto"
    trend: Literal["auto", "none", "add", "mul"] = "auto"
    damped: bool | Literal["auto"] = "auto"
    season: Literal["auto", "none", "add", "mul"] = "auto"
    period: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        is_valid = self.period == "auto" or 2 <= self.period <= _MAX_PERIOD
        validate_argument(self, "period", is_valid, f"auto, or from 2 to {_MAX_PERIOD} bars")
        self._estimate: EtsEstimate | None = None
        # The training series lets the filter start from the fitted state, even if `bars` starts later.
        self._dates: Dates = np.empty(0, "datetime64[s]")
        self._y: Floats = np.empty(0)
        self._bars_since_selection = 0

    @property
    def estimate(self) -> EtsEstimate:
        """The result of the last fit: its form, parameters and likelihood."""
        if self._estimate is None:
            raise RuntimeError("The model has not been fitted.")
        return self._estimate

    @property
    def memory(self) -> int:
        """Any history that overlaps the training bars gives exact forecasts, so this applies only to a later one."""
        form, alpha = self.estimate.form, self.estimate.point[0]
        if form.trend == form.season == "none":
            return min(1 + math.ceil(math.log(1e-4) / math.log(1 - alpha)), _MAX_MEMORY)
        return max(_MAX_MEMORY, 4 * form.period)

    @property
    def requirements(self) -> frozenset[str]:
        return frozenset({"numba"})

    def idle_settings(self) -> dict[str, str]:
        idle = {"damped": "trend=none"} if self.trend == "none" else {}
        return idle | ({"period": "season=none"} if self.season == "none" else {})

    def check_kind(self, kind: Kind) -> None:
        super().check_kind(kind)
        for name in ("error", "trend", "season"):
            if kind != "level" and getattr(self, name) == "mul":
                raise ConfigError(f"ets: {name}=mul needs a positive series, not returns. Set {name}=add or auto.")

    def fit(self, past: Bars) -> None:
        y = past.y - past.floor
        if not np.ptp(y) > 0:
            raise FitError("The series is constant, so ETS has nothing to fit. Lengthen backtest.window.")
        warm_start = self._make_warm_start(past.dates, y)
        if warm_start is not None:
            self._bars_since_selection += int(np.count_nonzero(past.dates > self._dates[-1]))
        estimates = [] if warm_start is None else [_fit_form(self.estimate.form, y, warm_start)]
        if not any(estimates) or self._bars_since_selection >= _RESELECTION_FRACTION * len(y):
            forms, self._bars_since_selection = self._list_forms(y, past.kind), 0
            estimates = [estimate for estimate in estimates if estimate and estimate.form in forms]
            estimates += [_fit_form(form, y, start) for form in forms for start in _make_starts(form, y, past.kind)]
        if not any(estimates):
            raise FitError("The likelihood of ETS cannot be computed on these bars. Set trend and season to auto.")
        self._estimate = min(filter(None, estimates), key=lambda estimate: estimate.aicc)
        self._dates, self._y = past.dates.copy(), y

    def forecast(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        return forecast_from_fit_start(self._forecast_bars, bars, origins, horizon, self._dates[0], self.warmup)

    def state(self) -> State:
        return {
            "estimate": _ESTIMATE_SCHEMA.dump_record(self.estimate) | {"form": list(self.estimate.form)},
            "dates": self._dates,
            "y": self._y,
            "bars_since_selection": self._bars_since_selection,
        }

    def restore(self, state: State) -> None:
        stored = state["estimate"]
        self._estimate = _ESTIMATE_SCHEMA.load_record(stored | {"form": EtsForm(*stored["form"])})
        self._dates, self._y, self._bars_since_selection = state["dates"], state["y"], state["bars_since_selection"]

    def describe(self, past: Bars) -> Findings:
        estimate = self.estimate
        residuals, _ = _compute_residuals(estimate.form, self._y, estimate.point)
        figures = {"log_likelihood": estimate.log_likelihood, "aicc": estimate.aicc, "sigma2": np.mean(residuals**2)}
        return Findings(
            choices={"form": str(estimate.form)},
            figures={name: float(value) for name, value in (estimate.smoothing_parameters | figures).items()},
            residuals={"residuals": residuals},
        )

    def _list_forms(self, y: Floats, kind: Kind) -> list[EtsForm]:
        """The candidates that `y` is long enough for, simplest first."""
        is_positive = kind == "level" and y.min() > 0
        if not is_positive and "mul" in (self.error, self.trend, self.season):
            raise FitError(f"ets: mul needs a positive series, and its minimum is {y.min():g}. Use add or auto.")
        operations = ["add", "mul"] if is_positive else ["add"]
        period = self.period
        if period == "auto":
            changes = y if kind != "level" else np.diff(np.log(y) if is_positive else y)
            period = select_period(changes, _MAX_AUTO_PERIOD, min_period=1 if self.season == "auto" else 2)
        choices = itertools.product(
            operations if self.error == "auto" else [self.error],
            (["none", "add"] if kind == "level" else ["none"]) if self.trend == "auto" else [self.trend],
            [False, True] if self.damped == "auto" else [self.damped],
            ["none", *(operations if period > 1 else [])] if self.season == "auto" else [self.season],
        )
        forms = dict.fromkeys(
            EtsForm(error, trend, damped and trend != "none", season, 1 if season == "none" else period)
            for error, trend, damped, season in choices
            # As in R, auto avoids this combination, which is numerically unstable.
            if (error, season) != ("add", "mul") or "auto" not in (self.error, self.season)
        )
        simplest = min(forms, key=lambda form: form.min_bar_count)
        if len(y) < simplest.min_bar_count:
            raise FitError(
                f"ETS{simplest} needs {simplest.min_bar_count} bars to fit on, and has {len(y)}. "
                "Set trend and season to auto, or use a longer history."
            )
        return [form for form in forms if form.min_bar_count <= len(y)]

    def _make_warm_start(self, dates: Dates, y: Floats) -> Floats | None:
        """The last estimate with its state moved to `dates[0]`, or None unless `y` continues the training series."""
        if self._estimate is None or len(y) < self._estimate.form.min_bar_count:
            return None
        offset = int(np.searchsorted(self._dates, dates[0]))
        overlap = self._y[offset:]
        if not len(overlap) or not np.array_equal(overlap, y[: len(overlap)]):
            return None
        return self._advance_point(offset)

    def _advance_point(self, bar_count: int) -> Floats:
        """The estimated point, with its state after the first `bar_count` training bars."""
        form, point = self.estimate.form, self.estimate.point
        if bar_count == 0:
            return point
        state = _compute_states(form, self._y[:bar_count], point, np.array([bar_count - 1]))[0]
        return np.concatenate([point[:4], state])

    def _forecast_bars(self, bars: Bars, origins: Ints, horizon: int) -> Floats:
        form, point = self.estimate.form, self.estimate.point
        dates, y = bars.dates[: origins[-1] + 1], bars.y[: origins[-1] + 1] - bars.floor
        if not self._dates[0] <= dates[0] <= self._dates[-1]:
            return bars.floor + self._forecast_unaligned(y, bars.kind, origins, horizon)
        # Aligning at the last shared date keeps the seasonal phase if `bars` has gained or lost an earlier row.
        shared_date = min(dates[-1], self._dates[-1])
        offset = int(np.searchsorted(self._dates, shared_date, "right") - np.searchsorted(dates, shared_date, "right"))
        prefix = self._y[: offset if offset >= 0 else offset % form.period]
        states = _compute_states(form, np.concatenate([prefix, y]), point, origins + len(prefix))
        return bars.floor + _predict_from_states(form, point[3], states, horizon)

    def _forecast_unaligned(self, y: Floats, kind: Kind, origins: Ints, horizon: int) -> Floats:
        """Forecast a series that starts outside the training dates, so that its seasonal phase is unknown.

        The filter starts from the last training state in each phase. An origin uses the phase with the least squared
        error up to that origin.
        """
        form, last_point = self.estimate.form, self._advance_point(len(self._y))
        losses, states = [], []
        for phase in range(form.period):
            point = np.concatenate([last_point[:6], np.roll(last_point[6:], phase)])
            if kind == "level":
                point[4] = y[0] / point[6] if form.season == "mul" else y[0] - point[6]
            losses.append(np.cumsum(_compute_residuals(form, y, point)[0][1:] ** 2))
            states.append(_compute_states(form, y, point, origins))
        phases = np.pad(losses, ((0, 0), (1, 0)))[:, origins].argmin(axis=0)
        return _predict_from_states(form, last_point[3], np.array(states)[phases, np.arange(len(origins))], horizon)


def _run_filter(form: EtsForm, y: Floats, point: Floats) -> Floats:
    """The `out` of `run_ets_filter`."""
    out = np.zeros((4, len(y) + form.period))
    run_ets_filter(y, point, COMPONENT_CODES[form.trend], form.damped, COMPONENT_CODES[form.season], out)
    return out


def _compute_residuals(form: EtsForm, y: Floats, point: Floats) -> tuple[Floats, Floats]:
    """The innovations, which are relative for a multiplicative error, and the one-step predictions."""
    predictions = _run_filter(form, y, point)[0, : len(y)]
    errors = y - predictions
    return errors / predictions if form.error == "mul" else errors, predictions


def _compute_states(form: EtsForm, y: Floats, point: Floats, rows: Ints) -> Floats:
    """The state after each of `rows`."""
    history = _run_filter(form, y, point)
    return np.hstack([history[1:3, rows].T, history[3, rows[:, None] + 1 + np.arange(form.period)]])


def _convert_smoothing(point: Floats) -> Floats:
    """alpha, beta, gamma and phi. A point stores ratios, so that beta < alpha and gamma < 1 - alpha are box bounds."""
    alpha, beta_ratio, gamma_ratio, phi = point[:4]
    return np.array([alpha, alpha * beta_ratio, (1 - alpha) * gamma_ratio, phi])


def _predict_from_states(form: EtsForm, phi: float, states: Floats, horizon: int) -> Floats:
    trend_weights = np.cumsum((phi if form.damped else 1.0) ** np.arange(1, horizon + 1))
    level, trend, seasons = states[:, :1], states[:, 1:2], states[:, 2 + np.arange(horizon) % form.period]
    path = level * trend**trend_weights if form.trend == "mul" else level + trend * trend_weights
    forecasts: Floats = path * seasons if form.season == "mul" else path + seasons
    return forecasts


def _make_starts(form: EtsForm, y: Floats, kind: Kind) -> list[Floats]:
    """Two points if there is a trend or a season, because fixed and fast-changing components are separate maxima."""
    seasons = np.zeros(form.period)
    if form.season != "none":
        changes = np.diff(np.log(y) if form.season == "mul" else y)
        phases = np.arange(1, len(y)) % form.period
        # Unweighted, the changes at a price many times y[0] can give a season that makes early predictions negative.
        # A multiplicative error or trend has a pole at zero, which the optimiser cannot cross.
        is_weighted = form.season == "add" and "mul" in (form.error, form.trend)
        weights = y[:-1] ** -2.0 if is_weighted else np.ones(len(changes))
        mean_changes = np.bincount(phases, weights * changes) / np.bincount(phases, weights)
        seasons = np.cumsum(mean_changes - mean_changes.mean())
        seasons = np.exp(seasons) / np.exp(seasons).mean() if form.season == "mul" else seasons - seasons.mean()
    first_level = y[0] / seasons[0] if form.season == "mul" else y[0] - seasons[0]
    alpha, level = (0.95, first_level) if kind == "level" else (0.02, y.mean())
    # From a lower phi, the first start can converge to the second's maximum and miss that of a persistent trend.
    smoothing_starts = [(alpha, 0.001, 0.01, 0.98), (min(alpha, 0.7), 0.3, 0.5, 0.3)]
    start_count = 1 if form.trend == form.season == "none" else 2
    return [np.array([*values, level, form.trend == "mul", *seasons]) for values in smoothing_starts[:start_count]]


def _fit_form(form: EtsForm, y: Floats, start: Floats) -> EtsEstimate | None:
    """The maximum-likelihood estimate from `start`, or None if the filter diverges there.

    With the error variance concentrated out, the likelihood is a sum of squares (Hyndman et al. 2008, section 5.1).
    Gauss-Newton steps on it need far fewer filter passes than `ETSModel.fit`, and do not depend on the unit of `y`.
    """
    is_free, scale = np.array(form.free_mask), float(np.abs(np.diff(y)).mean())
    # The optimiser's variables are offsets from `start`, in units that change the predictions by about `scale`.
    trend_unit, season_unit = (scale / y.mean() if name == "mul" else scale for name in (form.trend, form.season))
    directions = np.diag([1, 1, 1, 1, scale, trend_unit, *[season_unit] * form.period])[is_free]
    directions[:, -1] = -directions[:, 6:].sum(axis=1)
    smoothing_bounds = (_SMOOTHING_BOUNDS - start[:4])[:, is_free[:4]]
    bounds = np.repeat([[-np.inf], [np.inf]], len(directions), axis=1)
    bounds[:, : smoothing_bounds.shape[1]] = smoothing_bounds

    def evaluate_errors(variables: Floats) -> Linearization:
        point = start + variables @ directions
        residuals, predictions = _compute_residuals(form, y, point)
        weight = (np.exp(np.log(np.abs(predictions)).mean()) if form.error == "mul" else 1.0) / scale

        def compute_jacobian() -> Floats:
            shifted = [_run_filter(form, y, point + _DIFFERENCE_STEP * row)[0, : len(y)] for row in directions]
            changes = np.subtract(shifted, predictions)
            if form.error == "add":
                return changes * (-weight / _DIFFERENCE_STEP)
            changes /= predictions
            # The first term is the change of the weight, which is the geometric mean of the predictions.
            changes = changes.mean(axis=1, keepdims=True) * residuals - changes * (1 + residuals)
            return changes * (weight / _DIFFERENCE_STEP)

        return weight * residuals, compute_jacobian

    with np.errstate(all="ignore"):
        tolerance = 2 * _LIKELIHOOD_TOLERANCE / len(y)
        if not (minimum := minimize_squared_errors(evaluate_errors, np.zeros(len(directions)), bounds, tolerance)):
            return None
    variables, sum_of_squares = minimum
    variance = scale**2 * max(sum_of_squares / len(y), 1e-16)  # the floor makes exact fits tie
    point = start + variables @ directions
    return EtsEstimate(form, point, -len(y) / 2 * (math.log(2 * math.pi * variance) + 1), len(y))
