"""The module that MLflow imports to load a saved model. Each model has a copy of it, named `foretick_loader.py`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _load_pyfunc(path: str) -> Any:
    # An installed foretick takes precedence over the model's bundle. A namespace package has no origin.
    if not getattr(find_spec("foretick"), "origin", None):
        sys.path.append(str(Path(path, "code.zip")))
    from foretick.tracking.pyfunc import load

    return load(Path(path))
