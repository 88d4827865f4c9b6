"""The base classes of the rankers that learn from the feature library."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints, Mask
from foretick.data.panel import LABEL_DELAY, Panel
from foretick.errors import DataError, FitError
from foretick.models.base import Findings, State, format_model_name, validate_argument
from foretick.models.estimators import normalize_importances
from foretick.models.ranking.base import Ranker
from foretick.models.ranking.cross_section import MemberLayout, Ranks
from foretick.models.ranking.features import FEATURE_FUNCTIONS, FEATURE_MEMORY, FeatureFunction
from foretick.models.ranking.rolling import Values

COLUMN_GROUP = "data.features"
"""The group of the user's columns, which is always selected."""
_PREDICTION_BATCH_SIZE = 65_536


@dataclass(kw_only=True)
class FeatureRanker(Ranker):
    """A model whose inputs are features ranked among each date's members.

    `feature_groups` selects among `feature_functions`, which a subclass can extend. `window` limits a fit to the last
    dates that have labels. `fitted_state` is saved as it is.
    """

    feature_groups: list[str] | None = None
    window: int | None = None

    feature_functions: ClassVar[Mapping[str, FeatureFunction]] = FEATURE_FUNCTIONS
    reads_features = True

    def __post_init__(self) -> None:
        is_valid = set(self.feature_groups or ()) <= self.feature_functions.keys()
        validate_argument(self, "feature_groups", is_valid, f"null, or a list from {', '.join(self.feature_functions)}")
        validate_argument(self, "window", self.window is None or self.window >= 1, "null, or 1 or more")
        self.names_by_group: dict[str, list[str]] = {}
        self.fitted_state: State = {}

    @property
    def memory(self) -> int:
        return FEATURE_MEMORY

    @property
    def feature_names(self) -> list[str]:
        """The names of the fitted model's input columns."""
        return [name for names in self.names_by_group.values() for name in names]

    def prepare_panel(self, panel: Panel) -> None:
        for group in self._list_features(panel):
            self._derive_ranks(panel, group)

    def state(self) -> State:
        return {"features": self.names_by_group, "learned": self.fitted_state}

    def restore(self, state: State) -> None:
        self.names_by_group, self.fitted_state = state["features"], state["learned"]

    def describe(self, past: Panel) -> Findings:
        findings = Findings(figures={"feature_count": len(self.feature_names)})
        findings.choices["feature_groups"] = ", ".join(self.names_by_group)
        if unused_groups := [group for group in self._selected_groups if group not in self.names_by_group]:
            findings.choices["unused_feature_groups"] = f"{', '.join(unused_groups)} (the data lacks their columns)"
        importances = self.compute_importances(past)
        findings.tables["feature_importances"] = make_importance_table(self.feature_names, importances)
        return findings

    def compute_importances(self, past: Panel) -> Floats:
        """A non-negative importance, on any scale, for each of `feature_names`. By default all are zero."""
        return np.zeros(len(self.feature_names))

    def select_features(self, past: Panel) -> None:
        """Set `names_by_group` to the selected features that `past` has the columns for, and derive them."""
        if not (names_by_group := self._list_features(past)):
            raise FitError(
                f"{format_model_name(self)} has no features with feature_groups={self.feature_groups} and the columns "
                f"{', '.join(past.columns)}. Select another group, such as returns, or set data.features."
            )
        self.names_by_group = names_by_group
        self.prepare_panel(past)

    def rank_labels(self, past: Panel, horizon: int) -> tuple[Mask, Ranks]:
        """The mask of the training cells, and their labels' ranks in the order of `np.nonzero(mask)`."""
        labels = past.compute_labels(horizon)
        is_training = past.members & np.isfinite(labels)
        if self.window:
            is_training[: max(len(past) - LABEL_DELAY - horizon - self.window, 0)] = False
        if not is_training.any():
            raise FitError(
                f"{format_model_name(self)} has no labelled member in the {len(past)} dates up to "
                f"{past.format_date_at(-1)}, with horizon={horizon}. Train on more dates, or check data.members."
            )
        layout = MemberLayout(is_training)
        return is_training, layout.rank_members(labels)[layout.is_used]

    def rank_features(self, panel: Panel, cells: Mask) -> Ranks:
        """One row of `feature_names` for each true cell, in the order of `np.nonzero(cells)`. Each is a member."""
        rows = np.flatnonzero(cells.any(axis=1))
        ranks = np.zeros((np.count_nonzero(cells), len(self.feature_names)), dtype=np.int8)
        if not len(rows):
            return ranks
        members, available_names, start = panel.members[rows], self._list_features(panel), 0
        row_indices, slots = (indices[cells[rows][members]] for indices in MemberLayout(members).is_used.nonzero())
        for group, names in self.names_by_group.items():
            if missing_names := [name for name in names if name not in available_names.get(group, ())]:
                raise DataError(
                    f"The model was fitted with the feature {missing_names[0]} of the group {group}, and the columns "
                    f"{', '.join([*panel.columns, *panel.features])} do not give it. Use the columns of its training."
                )
            if panel.has_derived_array(self._make_key(group)):
                group_ranks = self._derive_ranks(panel, group)[rows[row_indices], slots]
            else:
                group_ranks = self._rank_group(group, panel, rows)[row_indices, slots]
            if names != available_names[group]:
                group_ranks = group_ranks[:, [available_names[group].index(name) for name in names]]
            ranks[:, start : (start := start + len(names))] = group_ranks
        return ranks

    def is_library_group(self, group: str) -> bool:
        return group in FEATURE_FUNCTIONS and self.feature_functions[group] is FEATURE_FUNCTIONS[group]

    @property
    def _selected_groups(self) -> list[str]:
        """In the order of `feature_functions`, so that the order of `feature_groups` has no effect."""
        return [
            group for group in self.feature_functions if self.feature_groups is None or group in self.feature_groups
        ]

    def _list_features(self, panel: Panel) -> dict[str, list[str]]:
        """The names in each selected group that has any, found by computing the features of one date."""
        groups = [*self._selected_groups, COLUMN_GROUP]
        with np.errstate(all="ignore"):
            names = {group: [name for name, _ in self._compute_group(group, panel[-1:])] for group in groups}
        return {group: names[group] for group in groups if names[group]}

    def _make_key(self, group: str) -> str:
        is_shared = group == COLUMN_GROUP or self.is_library_group(group)
        return f"ranks/{group}" if is_shared else f"ranks/{type(self).__module__}.{type(self).__qualname__}/{group}"

    def _derive_ranks(self, panel: Panel, group: str) -> Ranks:
        return panel.derive_array(self._make_key(group), partial(self._rank_group, group))

    @np.errstate(all="ignore")
    def _rank_group(self, group: str, panel: Panel, rows: Ints | None = None) -> Ranks:
        """The packed ranks at `rows`, or on all dates, with shape (dates, members, features)."""
        selection: Ints | slice = slice(None)
        if rows is not None:
            start = max(int(rows[0]) + 1 - FEATURE_MEMORY, 0) if self.is_library_group(group) else 0
            panel, selection = panel[start : rows[-1] + 1], rows - start
        layout = MemberLayout(panel.members[selection])
        return np.stack([layout.rank_members(values[selection]) for _, values in self._compute_group(group, panel)], -1)

    def _compute_group(self, group: str, panel: Panel) -> Iterator[tuple[str, Values]]:
        features = panel.features if group == COLUMN_GROUP else self.feature_functions[group](panel)
        for name, feature in features.items() if isinstance(features, Mapping) else features:
            if (values := np.asarray(feature)).shape != panel.members.shape:
                raise FitError(
                    f"The feature {name} of the group {group} has the shape {values.shape}. It must have one row per "
                    f"date and one column per symbol: {panel.members.shape}."
                )
            yield name, values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


@dataclass(kw_only=True)
class TabularRanker(FeatureRanker):
    """A regression of the label's rank on the same date's features. A subclass implements the two abstract methods."""

    @abstractmethod
    def fit_rows(self, ranks: Ranks, labels: Ranks) -> State:
        """Fit `ranks`, of shape (rows, features) and in date order, to `labels`. Returns the new `fitted_state`."""

    @abstractmethod
    def predict_rows(self, ranks: Ranks) -> Floats:
        """One score for each row, from `self.fitted_state`."""

    def fit(self, past: Panel, horizon: int) -> None:
        self.select_features(past)
        is_training, labels = self.rank_labels(past, horizon)
        self.fitted_state = self.fit_rows(self.rank_features(past, is_training), labels)

    def score(self, panel: Panel, origins: Ints) -> Floats:
        cells, scores = select_members(panel, origins), np.full((len(origins), len(panel.symbols)), np.nan)
        if cells.any():
            batches = split_rows(self.rank_features(panel, cells), _PREDICTION_BATCH_SIZE)
            scores[cells[origins]] = np.concatenate([self.predict_rows(batch) for batch in batches])
        return scores


def make_importance_table(names: list[str], importances: Floats) -> pd.DataFrame:
    """The `feature_importances` table, as shares of the total, largest first."""
    table = pd.DataFrame({"feature": names, "importance": normalize_importances(importances)})
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def select_members(panel: Panel, rows: Ints | slice) -> Mask:
    """`panel.members`, with every other row false."""
    cells = np.zeros(panel.members.shape, dtype=bool)
    cells[rows] = panel.members[rows]
    return cells


def split_rows(ranks: Ranks, batch_size: int) -> list[Ranks]:
    return np.split(ranks, range(batch_size, len(ranks), batch_size))
