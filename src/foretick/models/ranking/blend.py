"""A weighted mean of two rankers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints, Kind, Mask
from foretick.data.panel import Panel
from foretick.errors import ConfigError
from foretick.models.base import Findings, State, validate_argument
from foretick.models.ranking.base import Ranker
from foretick.models.ranking.feature_ranker import make_importance_table

_CONSTANT_TOLERANCE = 1e-12
"""Scores whose standard deviation is below this fraction of their mean differ only by rounding."""


@dataclass
class Blend(Ranker):
    """`weight` is the weight of `first`. Each part's scores are standardised among each date's members beforehand."""

    first: Ranker
    second: Ranker
    weight: float = 0.5

    def __post_init__(self) -> None:
        validate_argument(self, "weight", 0 <= self.weight <= 1, "from 0 to 1")

    @property
    def warmup(self) -> int:
        return max(self.first.warmup, self.second.warmup)

    @property
    def memory(self) -> int:
        return max(self.first.memory, self.second.memory)

    def check_kind(self, kind: Kind) -> None:
        super().check_kind(kind)
        for slot, part in self.parts.items():
            try:
                part.check_kind(kind)
            except ConfigError as error:
                raise ConfigError(f"hybrid.{slot}: {error} Select a ranker with model@hybrid.{slot}=NAME.") from None

    def fit(self, past: Panel, horizon: int) -> None:
        self.first.fit(past, horizon)
        self.second.fit(past, horizon)

    def score(self, panel: Panel, origins: Ints) -> Floats:
        members = panel.members[origins]
        first, second = (_standardize_scores(part.score(panel, origins), members) for part in (self.first, self.second))
        return self.weight * first + (1 - self.weight) * second

    def state(self) -> State:
        return {"first": self.first.state(), "second": self.second.state()}

    def restore(self, state: State) -> None:
        self.first.restore(state["first"])
        self.second.restore(state["second"])

    def describe(self, past: Panel) -> Findings:
        """`feature_importances` is the weighted mean over the parts that have that table."""
        findings, importances = Findings(figures={"weight": self.weight}), []
        for slot, part, weight in (("first", self.first, self.weight), ("second", self.second, 1 - self.weight)):
            findings.add_component(slot, part.describe(past))
            if (table := findings.tables.get(f"{slot}.feature_importances")) is not None:
                importances.append(table.set_index("feature")["importance"] * weight)
        if importances:
            totals = pd.concat(importances).groupby(level=0, sort=False).sum()
            findings.tables["feature_importances"] = make_importance_table(list(totals.index), totals.to_numpy())
        return findings


def _standardize_scores(scores: Floats, members: Mask) -> Floats:
    """Zero on a date whose scores are constant, and NaN for non-members."""
    counts = np.maximum(members.sum(axis=1, keepdims=True), 1)
    means = np.sum(scores, axis=1, keepdims=True, where=members) / counts
    deviations = np.where(members, scores - means, np.nan)
    scales = np.sqrt(np.sum(deviations**2, axis=1, keepdims=True, where=members) / counts)
    return deviations / np.where(scales <= _CONSTANT_TOLERANCE * np.abs(means), np.inf, scales)
