"""The pyfunc that MLflow loads from a saved model. It maps a DataFrame of bars to a dated forecast."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException

from foretick.errors import DataError, ForetickError
from foretick.evaluation.risk.forecasts import RISK_MEASURES, list_risk_columns
from foretick.serving.live_inputs import load_frame_prices, prepare_live_prices, reject_stale_symbols
from foretick.serving.live_universe import load_live_universe
from foretick.serving.predictor import AnyPredictor, Predictor, deserialize_predictor
from foretick.serving.ranking_predictor import RankingPredictor
from foretick.tracking.packaging.user_modules import UserModules
from foretick.tracking.schema import ModelFile

SPLITS_VARIABLE = "FORETICK_SPLITS"
"""The environment variable that overrides a loaded model's `data.splits`."""
MEMBERS_VARIABLE = "FORETICK_MEMBERS"
"""The environment variable that gives a loaded ranking model its `data.members` file, which is read at each call."""


@dataclass(frozen=True)
class Pyfunc:
    predictor: AnyPredictor
    user_modules: UserModules

    def predict(self, bars: object) -> pd.DataFrame:
        try:
            with self.user_modules.activate_modules():  # a user's method may contain an import
                if isinstance(self.predictor, RankingPredictor):
                    return _rank_symbols(self.predictor, _to_frame(bars))
                return _forecast_series(self.predictor, _to_frame(bars))
        except ForetickError as error:
            # MLflow's server returns this as HTTP 400, with the message.
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _rank_symbols(predictor: RankingPredictor, frame: pd.DataFrame) -> pd.DataFrame:
    members_file = Path(path) if (path := os.environ.get(MEMBERS_VARIABLE)) else None
    return predictor.forecast(load_live_universe(predictor, frame, members_file)).drop(columns="baseline")


def _forecast_series(predictor: Predictor, frame: pd.DataFrame) -> pd.DataFrame:
    prices = load_frame_prices(predictor.run_spec, frame)
    reject_stale_symbols(prices)
    forecast, risk = predictor.forecast_with_risk(prepare_live_prices(predictor, prices))
    # The risk is of the whole horizon, so only the last step has it.
    values, columns = risk[list(RISK_MEASURES)].to_numpy().ravel(), list_risk_columns(risk["level"].tolist())
    forecast = forecast.join(pd.DataFrame([values], index=forecast.index[-1:], columns=columns))
    # The server would write a missing value as NaN, which is invalid JSON. It writes pandas.NA as null.
    return forecast.astype({name: "Float64" for name in ("lower", "upper", *columns) if forecast[name].hasnans})


def load(directory: Path) -> Pyfunc:
    """The loader in every saved model calls this, so its import path and its one positional parameter are fixed."""
    user_modules = UserModules((directory / ModelFile.CODE).read_bytes())
    with user_modules.activate_modules():
        predictor = deserialize_predictor((directory / ModelFile.STATE).read_bytes())
    return Pyfunc(predictor.resolve_split_policy(os.environ.get(SPLITS_VARIABLE)), user_modules)


def _to_frame(bars: object) -> pd.DataFrame:
    """MLflow's server passes the JSON forms `inputs` and `instances` as a dict of columns."""
    if isinstance(bars, pd.DataFrame | pd.Series):
        return bars
    if isinstance(bars, dict | list):
        with suppress(ValueError, TypeError):
            return pd.DataFrame(bars)
    raise DataError("The input must be a table of bars, with at least the columns date and close.")
