"""A random forest of scikit-learn's regression trees, stored and evaluated as one table of nodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretick.data.bars import Bars, Floats
from foretick.models.base import Findings, State, validate_argument
from foretick.models.estimators import make_importance_table
from foretick.models.features import FeatureScaler, PredictFunction, flatten_windows, list_flattened_names
from foretick.models.learner import RecursiveLearner

_MAX_SCALER_CHANGE = 0.15
"""No tree is kept if a column's mean or standard deviation changes by this many standard deviations."""


@dataclass(kw_only=True)
class RandomForest(RecursiveLearner):
    """The arguments are those of `RandomForestRegressor`, with `max_features` and `max_samples` always as fractions.

    A refit replaces only the oldest trees, so that no tree misses more than about `max_staleness` of the training bars.
    """

    n_estimators: int = 100
    max_depth: int | None = 6
    min_samples_leaf: int = 20
    max_features: float = 0.5
    max_samples: float = 0.3
    max_staleness: float = 0.0

    stores_last_date = True

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_argument(self, "n_estimators", self.n_estimators >= 1, "1 or more")
        validate_argument(self, "max_depth", self.max_depth is None or self.max_depth >= 1, "null, or 1 or more")
        validate_argument(self, "min_samples_leaf", self.min_samples_leaf >= 1, "1 or more")
        validate_argument(self, "max_features", 0 < self.max_features <= 1, "a fraction above 0 and at most 1")
        validate_argument(self, "max_samples", 0 < self.max_samples <= 1, "a fraction above 0 and at most 1")
        validate_argument(self, "max_staleness", 0 <= self.max_staleness <= 1, "a fraction from 0 to 1")

    @property
    def argument_limits(self) -> dict[str, int]:
        return super().argument_limits | {"n_estimators": 10_000, "max_depth": 1_000_000, "min_samples_leaf": 1_000_000}

    def make_warm_start(self, past: Bars, scaler: FeatureScaler) -> State:
        """The newest trees, converted to the units of `scaler`. Empty if every tree must be replaced."""
        forest, old_scaler = self.fitted_state, self.scaler
        # A tree cannot extrapolate, so with inputs=levels the latest bars matter most.
        if scaler.uses_levels or scaler.feature_names != old_scaler.feature_names:
            return {}
        if (dropped_count := self._count_stale_trees(past)) >= len(forest["roots"]):
            return {}
        slope, offset = old_scaler.scale / scaler.scale, (old_scaler.centre - scaler.centre) / scaler.scale
        # A split restates a feature of prices or volumes, and the thresholds would then be in the wrong unit.
        if np.abs([slope - 1, offset]).max() >= _MAX_SCALER_CHANGE:
            return {}
        first_node = forest["roots"][dropped_count]
        feature, threshold, value = (forest[key][first_node:] for key in ("feature", "threshold", "value"))
        columns = np.maximum(feature - (self.lags - 1), 0)
        return forest | {
            "roots": forest["roots"][dropped_count:] - first_node,
            "children": forest["children"][first_node:] - first_node,
            "feature": feature,
            "threshold": threshold * slope[columns] + offset[columns],
            "value": value * slope[0] + offset[0],
            "tree_importances": forest["tree_importances"][dropped_count:],
        }

    def fit_windows(self, windows: Floats, targets: Floats) -> State:
        kept = self.fitted_state
        tree_count, built_count = self.n_estimators - len(kept.get("roots", ())), kept.get("built_count", 0)
        trees = self._build_trees(flatten_windows(windows), targets, tree_count, built_count)
        tables = [*([kept] if kept else []), *map(_convert_tree, trees)]
        forest = _concatenate_tables(tables)
        importances = forest["tree_importances"].sum(axis=0)
        return forest | {"importances": importances / (importances.sum() or 1), "built_count": built_count + tree_count}

    def make_predict_function(self) -> PredictFunction:
        forest = self.fitted_state
        # `take` is fastest with indices of this type, and with mode="clip", although no index is out of range.
        children, feature = forest["children"].astype(np.intp), forest["feature"].astype(np.intp)

        def predict_windows(windows: Floats) -> Floats:
            # The trees were built on float32 rows. The thresholds are float64.
            rows = flatten_windows(windows).astype(np.float32).astype(np.float64)
            nodes, row_offsets = np.tile(forest["roots"], (len(rows), 1)), np.arange(0, rows.size, rows.shape[1])
            for _ in range(forest["depth"]):
                inputs = rows.take(feature.take(nodes, mode="clip") + row_offsets[:, None], mode="clip")
                is_right = inputs > forest["threshold"].take(nodes, mode="clip")
                nodes = children.take(2 * nodes + is_right, mode="clip")
            predictions: Floats = forest["value"].take(nodes).mean(axis=1, dtype=np.float64)
            return predictions

        return predict_windows

    def describe(self, past: Bars) -> Findings:
        findings = super().describe(past)
        names = list_flattened_names(self.scaler, self.lags)
        findings.tables["importances"] = make_importance_table(names, self.fitted_state["importances"])
        return findings

    def _count_stale_trees(self, past: Bars) -> int:
        """The share of trees that renews the whole forest while `max_staleness` of the training bars arrive."""
        if not (self.max_staleness and (new_bar_count := self.count_new_bars(past))):
            return len(self.fitted_state["roots"])
        training_bar_count = min(len(past), self.window or len(past))
        return math.ceil(self.n_estimators * new_bar_count / (self.max_staleness * training_bar_count))

    def _build_trees(self, rows: Floats, targets: Floats, tree_count: int, built_count: int) -> list[Any]:
        """`built_count` is the number of trees that earlier fits built, whose random draws must not recur."""
        rng = np.random.RandomState(np.random.MT19937([self.seed, built_count] if built_count else self.seed))
        max_features = max(1, int(self.max_features * rows.shape[1]))
        build_tree = make_tree_builder(rows, targets, self.max_depth, self.min_samples_leaf, max_features, rng)
        sample_size = max(1, round(self.max_samples * len(rows)))
        return [
            build_tree(np.bincount(rng.randint(len(rows), size=sample_size), minlength=len(rows)).astype(float))
            for _ in range(tree_count)
        ]


def make_tree_builder(
    rows: Floats,
    targets: Floats,
    max_depth: int | None,
    min_samples_leaf: int,
    max_features: int,
    rng: np.random.RandomState,
) -> Callable[[Floats], Any]:
    """A function from sample weights to the `tree_` that `DecisionTreeRegressor` would fit. `rows` must be finite.

    The estimator takes longer to validate its arguments than to build a small tree, so this calls its builder, which is
    private API, as is `Tree.compute_feature_importances`. tests/models/test_random_forest.py has the contract test.
    """
    from sklearn.tree._criterion import MSE
    from sklearn.tree._splitter import BestSplitter
    from sklearn.tree._tree import DepthFirstTreeBuilder, Tree

    float32_rows, target_column = rows.astype(np.float32), np.ascontiguousarray(targets[:, None])
    splitter = BestSplitter(MSE(1, len(rows)), max_features, min_samples_leaf, 0.0, rng, None)
    depth_limit = max_depth or np.iinfo(np.int32).max
    builder = DepthFirstTreeBuilder(splitter, 2 * min_samples_leaf, min_samples_leaf, 0.0, depth_limit, 0.0)
    class_counts, category_counts = np.ones(1, np.intp), np.full(rows.shape[1], -1, np.intp)

    def build_tree(sample_weight: Floats) -> Any:
        tree = Tree(rows.shape[1], class_counts, 1, category_counts)
        builder.build(tree, float32_rows, target_column, sample_weight, None)
        return tree

    return build_tree


def _convert_tree(tree: Any) -> State:
    """The node table of a forest of one tree."""
    feature = tree.feature
    # A leaf is its own child, so that every row can descend every tree for the same number of steps.
    children = np.where(feature < 0, np.arange(len(feature)), (tree.children_left, tree.children_right))
    return {
        "roots": np.zeros(1, np.int64),
        "depth": tree.max_depth,
        "children": children.T,
        "feature": np.maximum(feature, 0),
        "threshold": tree.threshold,
        "value": tree.value[:, 0, 0],
        "tree_importances": tree.compute_feature_importances()[None],
    }


def _concatenate_tables(tables: list[State]) -> State:
    offsets = np.cumsum([0] + [len(table["value"]) for table in tables[:-1]])

    def concatenate_column(key: str, dtype: type, is_index: bool = False) -> Any:
        columns = [
            table[key] + offset if is_index else table[key] for table, offset in zip(tables, offsets, strict=True)
        ]
        return np.ascontiguousarray(np.concatenate(columns), dtype)

    return {
        "roots": concatenate_column("roots", np.int64, is_index=True),
        "depth": max(table["depth"] for table in tables),
        "children": concatenate_column("children", np.int32, is_index=True),
        "feature": concatenate_column("feature", np.int16),
        "threshold": concatenate_column("threshold", np.float64),
        "value": concatenate_column("value", np.float32),
        "tree_importances": concatenate_column("tree_importances", np.float64),
    }
