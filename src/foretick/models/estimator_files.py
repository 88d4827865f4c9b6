"""Saves a fitted scikit-learn estimator with skops, and loads it without running any code that the file names."""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from foretick.errors import FitError, StoreError
from foretick.import_path import import_without
from foretick.models.estimators import Estimator

_TORCH_ADAPTER_MODULE = "sklearn.externals.array_api_compat.torch"
_TREE_TYPE = "sklearn.tree._tree.Tree"
_TREE_PREDICTOR_TYPE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"
_TRUSTED_TYPES = (
    *(_TREE_TYPE, _TREE_PREDICTOR_TYPE, "numpy.dtype", "numpy.mean", "collections.OrderedDict"),
    *("lightgbm.basic.Booster", "lightgbm.sklearn.LGBMRegressor"),
    *("scipy.interpolate._bsplines.BSpline", "scipy.interpolate._bsplines._BSpline"),
    *("sklearn._loss.loss.HalfTweedieLoss", "sklearn._loss.loss.HalfTweedieLossIdentity"),
    *("sklearn.model_selection._split.TimeSeriesSplit", "sklearn.utils._bunch.Bunch"),
    *("sklearn.neighbors._ball_tree.BallTree", "sklearn.neighbors._kd_tree.KDTree"),
    *(f"sklearn.feature_selection._univariate_selection.{name}" for name in ("f_regression", "r_regression")),
    *(f"sklearn.gaussian_process.kernels.{name}" for name in ("ConstantKernel", "Product", "RBF")),
    *(
        f"sklearn.metrics._dist_metrics.{name}Distance64"
        for name in ("Chebyshev", "Euclidean", "Manhattan", "Minkowski")
    ),
    *(f"sklearn.neural_network._stochastic_optimizers.{name}Optimizer" for name in ("Adam", "SGD")),
)
"""What fitted estimators hold beyond the types that skops trusts: numeric containers and pure functions of arrays."""


def serialize_estimator(estimator: Estimator) -> bytes:
    """A skops file. Raises FitError rather than write one that `deserialize_estimator` would reject."""
    io = _import_skops()
    try:
        serialized: bytes = io.dumps(estimator)
    except io.exceptions.UnsupportedTypeException as error:
        raise FitError(f"{type(estimator).__name__} cannot be saved. {error} Use another estimator.") from None
    if untrusted_types := sorted(set(io.get_untrusted_types(data=serialized)).difference(_TRUSTED_TYPES)):
        raise FitError(
            f"The fitted {type(estimator).__name__} holds {', '.join(untrusted_types)}, which cannot be loaded safely. "
            "Use another estimator, or other params."
        )
    return serialized


def deserialize_estimator(serialized: bytes) -> Estimator:
    """Raises StoreError for a file that names an untrusted type, or that holds a tree with invalid indices."""
    io = _import_skops()
    try:
        estimator = io.loads(serialized, trusted=list(_TRUSTED_TYPES))
    except io.exceptions.UntrustedTypesFoundException as error:
        raise StoreError(f"The saved estimator was not loaded. {error} Train the model again.") from None
    if not all(map(_has_valid_indices, _iterate_objects(estimator, set()))):
        raise StoreError("The saved estimator has a tree with an index out of bounds. Train the model again.")
    return estimator


@functools.cache
def _import_skops() -> Any:
    """skops lists estimators by importing every subpackage of scikit-learn. One of them imports torch, which takes
    3 s and 480 MB.
    """
    return import_without("skops.io", _TORCH_ADAPTER_MODULE)


def _iterate_objects(value: Any, visited_ids: set[int]) -> Iterator[Any]:
    if id(value) not in visited_ids and not isinstance(value, ModuleType | type):
        visited_ids.add(id(value))
        yield value
        if isinstance(value, np.ndarray):
            children = list(value.flat) if value.dtype == object else []
        elif isinstance(value, list | tuple | set):
            children = list(value)
        else:
            children = list((value if isinstance(value, dict) else getattr(value, "__dict__", {})).values())
        for child in children:
            yield from _iterate_objects(child, visited_ids)


def _has_valid_indices(value: Any) -> bool:
    """skops distrusts the tree types because their compiled code follows these indices without bounds checks."""
    type_path = f"{type(value).__module__}.{type(value).__name__}"
    if type_path == _TREE_TYPE:
        if not 0 < value.node_count <= value.capacity:
            return False
        is_split, feature_count = value.children_left != -1, value.n_features
        left, right, features = value.children_left, value.children_right, value.feature
    elif type_path == _TREE_PREDICTOR_TYPE:
        is_split, feature_count = value.nodes["is_leaf"] == 0, np.inf  # the predictor does not store the count
        left, right, features = (value.nodes[field] for field in ("left", "right", "feature_idx"))
    else:
        return True
    has_later_children = (np.minimum(left, right) > np.arange(len(left))) & (np.maximum(left, right) < len(left))
    return len(left) > 0 and bool(np.all((has_later_children & (features >= 0) & (features < feature_count))[is_split]))
