"""Imports LightGBM without scikit-learn, which only its estimator classes need, and which takes most of the time."""

import functools
import importlib
import sys
from typing import Any

from foretick.import_path import import_without


@functools.cache
def import_lightgbm() -> Any:
    """The `lightgbm` package, of which only the native API (`Booster`, `Dataset` and `train`) may be used.

    The result is removed from `sys.modules`, so that a later `import lightgbm` gives a complete package.
    """
    if "sklearn" in sys.modules or "lightgbm" in sys.modules:
        return importlib.import_module("lightgbm")
    try:
        return import_without("lightgbm", "sklearn")
    finally:
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == "lightgbm"]:
            del sys.modules[name]
