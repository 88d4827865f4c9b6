"""A saved ranking model: a fitted ranker, the run spec that prepares its panel, and the members at its fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.panel import Panel
from foretick.data.prices import Prices
from foretick.errors import DataError
from foretick.evaluation.backtest import fit_model_copy
from foretick.evaluation.ranking.backtest import make_ranking_table, make_validated_scores
from foretick.evaluation.run_spec import RunSpec, make_panel
from foretick.evaluation.splits import get_training_window
from foretick.formatting import format_count, format_names
from foretick.models.base import State
from foretick.models.ranking.base import Ranker
from foretick.models.serialization import serialize_state
from foretick.record_schema import RecordSchema
from foretick.serving.base_predictor import BasePredictor

_MIN_MEMBER_OVERLAP = 0.2
"""Bars that have a smaller fraction of the fit's members are another universe."""
_MAX_SUSPENSION = 252
"""A member with no bar on this many dates before the fit counts as delisted."""


@dataclass(frozen=True)
class RankingPredictor(BasePredictor[Ranker]):
    """`member_symbols` belonged to the universe at the fit, those that were suspended included.

    `membership` has the `symbol`, `start` and `end` of each period of membership up to the fit, with an open
    end for the last. It is None for a universe without membership.
    """

    member_symbols: list[str]
    membership: State | None = None

    @classmethod
    def from_fit(cls, run_spec: RunSpec, model: Ranker, past: Panel) -> RankingPredictor:
        """`model` was fitted at the last date of `past`."""
        recent = past[-_MAX_SUSPENSION:]
        last_rows = len(recent) - 1 - np.isfinite(recent.columns["close"])[::-1].argmax(axis=0)
        is_member = recent.members[last_rows, np.arange(len(past.symbols))]
        member_symbols = np.array(past.symbols)[is_member].tolist()
        has_non_members = (np.isfinite(past.columns["close"]) & ~past.members).any()
        membership = _list_membership_periods(past) if has_non_members or run_spec.request.members else None
        return cls(run_spec, model, past.format_date_at(-1), len(past), member_symbols, membership)

    def forecast(self, prices: Prices) -> pd.DataFrame:
        """`origin, rank, symbol, forecast, baseline` for the members on the last date, highest score first."""
        self.validate_prices(prices)
        panel = make_panel(self.run_spec.target, prices.table)
        lag = self.run_spec.target.feature_lag if self.run_spec.target.features else 0
        if len(panel) < (min_date_count := min(self.model.memory + lag, self.bar_count)):
            raise DataError(
                f"Too little history: {format_count(len(panel), 'date')} to {panel.format_date_at(-1)}. This model "
                f"needs {min_date_count} or more to score as it did in its backtest."
            )
        if not panel.members[-1].any():
            raise DataError(f"No symbol is a member on {panel.format_date_at(-1)}, the last date. Update data.members.")
        origins = np.array([len(panel) - 1])
        scores = make_validated_scores(self.model, panel, origins)
        table = make_ranking_table(panel, origins, "test", scores, np.full_like(scores, np.nan))
        table = table.sort_values("forecast", ascending=False, kind="stable", ignore_index=True)
        ranks = table["forecast"].rank(method="min", ascending=False).astype("int64")
        return table.assign(rank=ranks)[["origin", "rank", "symbol", "forecast", "baseline"]]

    def refit_model(self, prices: Prices) -> RankingPredictor:
        """Return a predictor that is refitted at the last date, as the backtest would refit it."""
        self.validate_prices(prices)
        panel, spans = make_panel(self.run_spec.target, prices.table), self.run_spec.spans
        self._require_training_bars(len(panel))
        model = fit_model_copy(self.model, get_training_window(panel, len(panel) - 1, spans.window), spans.horizon)
        return RankingPredictor.from_fit(self.run_spec, model, panel)

    def validate_prices(self, prices: Prices) -> None:
        """Raise DataError unless `prices` is this model's universe."""
        self._require_interval(prices)
        missing_symbols = sorted(set(self.member_symbols) - set(prices.table["symbol"].unique()))
        if len(missing_symbols) > (1 - _MIN_MEMBER_OVERLAP) * len(self.member_symbols):
            raise DataError(
                f"These bars are not the universe {self.run_spec.symbol}: they lack {len(missing_symbols):,} of its "
                f"{len(self.member_symbols):,} members ({format_names(missing_symbols, 5)}). Pass all its symbols."
            )

    def to_bytes(self) -> bytes:
        """The content of state.zip."""
        nested = {"recipe": self.run_spec.to_dict(), "model": self.model.state()}
        return serialize_state(_PREDICTOR_SCHEMA.dump_record(self) | nested)

    @classmethod
    def from_state(cls, stored: State) -> RankingPredictor:
        """`stored` is from `restore_model`."""
        return _PREDICTOR_SCHEMA.load_record(stored)


def _list_membership_periods(panel: Panel) -> State:
    """A symbol keeps its membership on the dates on which it has no bar."""
    rows = np.arange(len(panel), dtype=np.int32)[:, None]
    last_bar_rows = np.maximum.accumulate(np.where(np.isfinite(panel.columns["close"]), rows, 0), axis=0)
    is_member = np.take_along_axis(panel.members, last_bar_rows, axis=0)
    columns, change_rows = np.diff(is_member, axis=0, prepend=False, append=False).T.nonzero()
    days = np.append(panel.dates.astype("datetime64[D]"), np.datetime64("9999-12-31"))
    symbols, ends = np.array(panel.symbols)[columns[::2]], days[change_rows[1::2]] - np.timedelta64(1, "D")
    return {"symbol": symbols.tolist(), "start": days[change_rows[::2]], "end": ends}


_PREDICTOR_SCHEMA = RecordSchema(
    RankingPredictor,
    *("recipe:run_spec", "model", "fitted_at", "history:bar_count", "members:member_symbols", "membership"),
)
