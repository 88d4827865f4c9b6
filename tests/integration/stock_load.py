"""`python stock_load.py URI BARS [REQUIREMENTS]` prints a forecast as JSON, made by stock MLflow without foretick.

With REQUIREMENTS, only the distributions that the file would install can be imported.
"""

import json
import sys
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def resolve_dependencies(requirement_lines):
    visited, pending = set(), [Requirement(line) for line in requirement_lines]
    while pending:
        requirement = pending.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                dependencies = map(Requirement, requires(requirement.name) or [])
                pending += [
                    dependency
                    for dependency in dependencies
                    if not dependency.marker or dependency.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in visited}


def block_imports(modules, found_modules):
    """Add the other modules to `found_modules`, because foretick removes LightGBM from `sys.modules`."""

    class BlockingFinder(PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            spec = None if name in modules else super().find_spec(name, path, target)
            if spec:
                found_modules.add(name)
            return spec

    sys.meta_path[sys.meta_path.index(PathFinder)] = BlockingFinder


def main(uri, bars_path, requirements_path=None):
    sys.path[:] = [entry for entry in sys.path if not Path(entry, "foretick", "errors.py").exists()]
    distributions = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}
    found_modules = set()
    if requirements_path:
        allowed = resolve_dependencies(Path(requirements_path).read_text().split()) | {"foretick"}
        block_imports({module for module in distributions if not distributions[module] & allowed}, found_modules)
    import mlflow.pyfunc
    import pandas as pd

    forecast = mlflow.pyfunc.load_model(uri).predict(pd.read_csv(bars_path))
    assert "code.zip" in sys.modules["foretick"].__file__
    modules = {module for module in distributions if sys.modules.get(module)} | (found_modules & {"lightgbm"})
    imported = sorted({name for module in modules for name in distributions[module]})
    print(json.dumps({"forecast": forecast.drop(columns="date").to_dict("list"), "imported": imported}))


if __name__ == "__main__":
    main(*sys.argv[1:])
