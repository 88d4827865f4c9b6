"""The promotion gate's comparison: a challenger must have a lower test loss than the champion."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foretick.data.bars import format_date
from foretick.data.panel import LABEL_DELAY, Panel
from foretick.errors import FitError, ForetickError
from foretick.evaluation.backtest import run_backtest
from foretick.evaluation.objectives import Objective
from foretick.evaluation.pretraining import compute_overlap
from foretick.evaluation.ranking.backtest import build_ranker, run_ranking_backtest
from foretick.evaluation.ranking.daily_scores import compute_daily_scores
from foretick.evaluation.run_spec import RunSpec, make_model_input
from foretick.models.specs import build_model

MIN_ORIGINS = 20


class GateError(ForetickError):
    """A run may not be promoted. The registry is unchanged."""


@dataclass(frozen=True)
class ChampionComparison:
    """The mean losses of a challenger and the champion on the same test origins.

    If they could not be compared, the losses are None and `failure_reason` is set.
    """

    objective: Objective
    origin_count: int = 0
    first_date: str = ""
    last_date: str = ""
    challenger_loss: float | None = None
    champion_loss: float | None = None
    failure_reason: str | None = None

    @property
    def is_challenger_better(self) -> bool:
        if self.challenger_loss is None or self.champion_loss is None or self.origin_count < MIN_ORIGINS:
            return False
        # The tolerance makes identical forecasts a tie, also after a CSV round trip or a different summation order.
        return self.challenger_loss < self.champion_loss - 1e-10 * abs(self.champion_loss)

    def __str__(self) -> str:
        if self.challenger_loss is None or self.champion_loss is None:
            return f"It cannot be compared with the champion: {self.failure_reason}"
        label = self.objective.get_metric(self.objective.loss_metric).label
        challenger, champion = self.objective.convert_to_metric(np.array([self.challenger_loss, self.champion_loss]))
        caveat = f" That is too few to compare: {MIN_ORIGINS} are needed." if self.origin_count < MIN_ORIGINS else ""
        return (
            f"Its {label} is {challenger:.8g} and the champion's is {champion:.8g}, over the {self.origin_count} test "
            f"origins that follow both validation spans ({self.first_date} to {self.last_date}).{caveat}"
        )


def get_validation_end(run_spec: RunSpec, table: pd.DataFrame) -> str:
    """The last date of the validation span, and so the last that influenced model selection."""
    return make_model_input(run_spec.target, table).format_date_at(run_spec.spans.test_start - 1)


def compare_with_champion(
    challenger: RunSpec, table: pd.DataFrame, forecasts: pd.DataFrame, champion: RunSpec, champion_validation_end: str
) -> ChampionComparison:
    """Backtest the champion's config on the challenger's prices, and compare the two test losses.

    `forecasts` is the challenger's forecast table. The price `table` must have the champion's features, and may end
    before `forecasts` does.
    """
    objective = challenger.objective
    target = replace(challenger.target, features=champion.target.features, feature_lag=champion.target.feature_lag)
    bars = make_model_input(target, table)
    spans = replace(
        champion.spans,
        training=challenger.spans.training,
        validation=challenger.spans.validation,
        test=len(bars) - challenger.spans.test_start,
    )

    if isinstance(bars, Panel):
        # Like a forecast, an origin is dated by the end of its label, and is omitted if the bars end before that.
        label_ends = pd.Series(table["date"].unique(), table["date"].unique()).shift(-spans.horizon - LABEL_DELAY)
        forecasts = compute_daily_scores(forecasts)
        forecasts["date"] = forecasts["origin"].map(label_ends).fillna(bars.dates[-1] + np.timedelta64(1, "D"))

    def select_comparable_rows(rows: pd.DataFrame) -> pd.DataFrame:
        is_within_bars = rows.groupby("origin")["date"].transform("max") <= bars.dates[-1]
        is_after_validation = (rows["split"] == "test") & (rows["origin"] >= pd.Timestamp(champion_validation_end))
        return rows[is_after_validation & is_within_bars]

    if (challenger_rows := select_comparable_rows(forecasts)).empty:
        requirement = (
            f"has the champion's features ({', '.join(target.features)})"
            if forecasts["date"].max() > bars.dates[-1]
            else f"follows the champion's validation span, which ends on {champion_validation_end}"
        )
        return ChampionComparison(objective, failure_reason=f"none of its test dates {requirement}.")
    if compute_overlap(challenger.model_spec, challenger_rows):
        reason = "its pretraining data may include the test prices, so a lower loss would not show that it is better."
        return ChampionComparison(objective, failure_reason=reason)
    try:
        # It includes the validation span, so that warm starts give the same fits as an ordinary backtest does.
        if isinstance(bars, Panel):
            daily = run_ranking_backtest(build_ranker(champion.model_spec, champion.seed), bars, spans).daily
            champion_rows = daily[daily["origin"].isin(challenger_rows["origin"])]
        else:
            backtest = run_backtest(build_model(champion.model_spec, champion.seed), bars, spans, champion.level)
            champion_rows = select_comparable_rows(backtest.table)
    except FitError as error:
        return ChampionComparison(objective, failure_reason=f"the champion's config fails on its bars. {error}")
    return ChampionComparison(
        objective,
        origin_count=challenger_rows["origin"].nunique(),
        first_date=format_date(challenger_rows["date"].to_numpy()[0]),
        last_date=format_date(challenger_rows["date"].to_numpy()[-1]),
        challenger_loss=float(objective.compute_origin_losses(challenger_rows).mean()),
        champion_loss=float(objective.compute_origin_losses(champion_rows).mean()),
    )
