"""What the saved models of one series and of a universe have in common."""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from foretick.data.prices import Prices
from foretick.errors import DataError
from foretick.evaluation.run_spec import RunSpec
from foretick.models.base import Model, State
from foretick.models.serialization import deserialize_state
from foretick.models.specs import construct_model

NO_SOURCE_MESSAGE = "This model was trained on a DataFrame, so it has no data source. Pass its bars with --data."


@dataclass(frozen=True)
class BasePredictor[Fitted: Model]:
    """`model` was fitted at the bar dated `fitted_at`, when the series or the panel had `bar_count` bars."""

    run_spec: RunSpec
    model: Fitted
    fitted_at: str
    bar_count: int

    def resolve_split_policy(self, splits: str | None) -> Self:
        """Return a copy that loads live prices with `data.splits=splits`, or for None with the setting of its fit.

        A stored `keep` vouches only for the jumps that the fit saw, so a later one is an error again.
        """
        request = self.run_spec.request
        if request.splits == "keep":
            request = replace(request, splits="error", keep_until=self.fitted_at)
        return replace(self, run_spec=replace(self.run_spec, request=replace(request, splits=splits or request.splits)))

    def count_bars_since_fit(self, prices: Prices) -> int:
        return int((prices.table["date"].unique() > pd.Timestamp(self.fitted_at)).sum())

    def _require_interval(self, prices: Prices) -> None:
        if len(prices.table) > 2 and prices.interval != self.run_spec.interval:
            raise DataError(f"These bars are {prices.interval}, and the model forecasts {self.run_spec.interval} bars.")

    def _require_training_bars(self, bar_count: int) -> None:
        spans = self.run_spec.spans
        if bar_count < (min_bar_count := min(spans.training, spans.window or spans.training)):
            raise DataError(
                f"Too little history to refit: {bar_count} bars, but every fit of the backtest had {min_bar_count} or "
                "more. Pass the full history."
            )


def restore_model(serialized: bytes) -> State:
    """The entries of state.zip, with the `RunSpec` under `recipe` and the fitted model under `model`."""
    stored = deserialize_state(serialized)
    run_spec = RunSpec.from_dict(stored["recipe"])  # first, because it checks the format version
    model = construct_model(run_spec.model_spec, run_spec.seed)
    model.restore(stored["model"])
    return stored | {"recipe": run_spec, "model": model}
