"""A saved model: a fitted forecaster, the run spec that prepares its bars, and the scores behind its intervals."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import PRICE_COLUMNS, Bars, Floats, format_date
from foretick.data.calendars import predict_future_dates
from foretick.data.prices import UNNAMED_SYMBOL, Prices
from foretick.errors import DataError
from foretick.evaluation.backtest import fit_model_copy, make_validated_forecast
from foretick.evaluation.intervals import ConformalScores
from foretick.evaluation.objectives import forecast_baseline
from foretick.evaluation.risk.forecasts import forecast_risk
from foretick.evaluation.run_spec import RunSpec
from foretick.evaluation.splits import get_training_window
from foretick.models.base import Forecaster, State
from foretick.models.serialization import deserialize_state, serialize_state
from foretick.record_schema import RecordSchema
from foretick.serving.base_predictor import BasePredictor, restore_model
from foretick.serving.ranking_predictor import RankingPredictor
from foretick.serving.reference_prices import ReferencePrices

_INTERVAL_MEMORY = 100
"""With this many bars, less than 0.3% of the EWMA's weight lies before the start of the history."""


@dataclass(frozen=True)
class Predictor(BasePredictor[Forecaster]):
    """A registered model has `reference_prices`.

    With them it rejects another series, and corrects for later dividend and split adjustments.
    """

    conformal_scores: ConformalScores
    reference_prices: ReferencePrices | None = None

    @property
    def horizon(self) -> int:
        return int(self.conformal_scores.scores.shape[1])

    def forecast(self, prices: Prices) -> pd.DataFrame:
        """The columns `date, step, forecast, lower, upper` for the `horizon` bars that follow `prices`."""
        return self.forecast_with_risk(prices)[0]

    def forecast_with_risk(self, prices: Prices) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`forecast`, and `date, level, value_at_risk, expected_shortfall` with one row for each of `var_levels`."""
        run_spec, factor = self.run_spec, self.validate_prices(prices)
        # Fitted drifts and scalers are on the price scale of the fit date, so the model gets prices on that scale.
        bars = self._make_bars(prices.table, factor)
        origins = np.array([len(bars) - 1])
        forecast = make_validated_forecast(self.model, bars, origins, self.horizon)
        scores, adapt_volatility = self._extend_conformal_scores(bars), run_spec.adapt_volatility_intervals
        lower, upper = scores.compute_intervals(
            bars, origins, forecast, run_spec.level, adapt_volatility=adapt_volatility
        )
        output_scale = factor if run_spec.target.name == "close" else 1.0
        table = pd.DataFrame(
            {
                "date": predict_future_dates(bars.dates, self.horizon, run_spec.interval, run_spec.calendar),
                "step": np.arange(1, self.horizon + 1),
                "forecast": output_scale * forecast[0],
                "lower": output_scale * lower[0],
                "upper": output_scale * upper[0],
            }
        )
        risk = forecast_risk(scores, bars, origins, forecast, run_spec.target.name, run_spec.var_levels)
        risk.insert(0, "date", table["date"].iloc[-1])
        return table, risk

    def forecast_baseline(self, prices: Prices) -> Floats:
        """The baseline's forecast for each step, in the same units as `forecast`."""
        factor = 1.0 if self.run_spec.target.name == "close" else self.validate_prices(prices)
        bars = self._make_bars(prices.table, factor)
        return forecast_baseline(bars, np.array([len(bars) - 1]), self.horizon).ravel()

    def refit_model(self, prices: Prices) -> Predictor:
        """Return a predictor that is refitted at the last bar, as the backtest would refit it."""
        target, spans, factor = self.run_spec.target, self.run_spec.spans, self.validate_prices(prices)
        conformal_scores = self._extend_conformal_scores(self._make_bars(prices.table, factor))
        if target.base_close:
            target = replace(target, base_close=target.base_close * factor)
        bars = target.make_bars(prices.table)
        self._require_training_bars(len(bars))
        return Predictor(
            run_spec=replace(self.run_spec, target=target),
            model=fit_model_copy(self.model, get_training_window(bars, len(bars) - 1, spans.window)),
            fitted_at=bars.format_date_at(-1),
            bar_count=len(bars),
            conformal_scores=conformal_scores,
            reference_prices=ReferencePrices.from_table(prices.table),
        )

    def validate_prices(self, prices: Prices) -> float:
        """Raise DataError unless `prices` is this model's series. Return its restatement factor since the fit."""
        self._require_interval(prices)
        symbol = "the model" if self.run_spec.symbol == UNNAMED_SYMBOL else self.run_spec.symbol
        return self.reference_prices.compute_restatement_factor(prices.table, symbol) if self.reference_prices else 1.0

    def to_bytes(self) -> bytes:
        """The content of state.zip."""
        nested = {
            "recipe": self.run_spec.to_dict(),
            "model": self.model.state(),
            "record": _SCORES_SCHEMA.dump_record(self.conformal_scores),
            "landmarks": self.reference_prices and _REFERENCE_SCHEMA.dump_record(self.reference_prices),
        }
        return serialize_state(_PREDICTOR_SCHEMA.dump_record(self) | nested)

    @classmethod
    def from_bytes(cls, serialized: bytes) -> Predictor:
        return cls.from_state(restore_model(serialized))

    @classmethod
    def from_state(cls, stored: State) -> Predictor:
        """`stored` is from `restore_model`."""
        unknown_volatilities = {"volatilities": np.full(len(stored["record"]["origins"]), np.nan)}
        nested = {
            "record": _SCORES_SCHEMA.load_record(unknown_volatilities | stored["record"]),
            "landmarks": stored["landmarks"] and _REFERENCE_SCHEMA.load_record(stored["landmarks"]),
        }
        return _PREDICTOR_SCHEMA.load_record(stored | nested)

    @property
    def _min_bar_count(self) -> int:
        return min(max(self.model.memory, _INTERVAL_MEMORY), self.bar_count)

    def _make_bars(self, table: pd.DataFrame, factor: float) -> Bars:
        """The target's bars, from the prices of `table` divided by `factor`."""
        rescaled = {name: table[name] / factor for name in PRICE_COLUMNS if name in table and name != "volume"}
        bars = self.run_spec.target.make_bars(table.assign(**rescaled))
        if len(bars) < self._min_bar_count:
            raise DataError(
                f"Too little history: {len(table)} bars to {format_date(table['date'].to_numpy()[-1])}. This model "
                f"needs {self._min_bar_count + len(table) - len(bars)} or more to forecast as it did in its backtest."
            )
        return bars

    def _extend_conformal_scores(self, bars: Bars) -> ConformalScores:
        """The stored scores, plus those of `model` at each later origin except the last bar, as in a backtest."""
        scores = self.conformal_scores.fill_actuals(bars)
        first_origin = max(int(np.searchsorted(bars.dates, scores.origins[-1], "right")), self._min_bar_count - 1)
        if len(origins := np.arange(first_origin, len(bars) - 1)):
            scores += ConformalScores.from_forecasts(
                bars, origins, make_validated_forecast(self.model, bars, origins, self.horizon)
            )
        return scores


type AnyPredictor = Predictor | RankingPredictor


def deserialize_predictor(serialized: bytes) -> AnyPredictor:
    stored = restore_model(serialized)
    return RankingPredictor.from_state(stored) if stored["recipe"].is_ranking else Predictor.from_state(stored)


def parse_fit_description(serialized: bytes) -> tuple[RunSpec, str]:
    """The `run_spec` and `fitted_at` of a serialized `Predictor`, without building its model."""
    stored = deserialize_state(serialized)
    return RunSpec.from_dict(stored["recipe"]), stored["fitted_at"]


_SCORES_SCHEMA = RecordSchema(ConformalScores, "origins", "leans:offsets", "scores", "volatilities")
_REFERENCE_SCHEMA = RecordSchema(ReferencePrices, "dates", "closes")
_PREDICTOR_SCHEMA = RecordSchema(
    Predictor,
    *("recipe:run_spec", "model", "fitted_at", "history:bar_count"),
    *("record:conformal_scores", "landmarks:reference_prices"),
)
