"""The files of a saved model, in MLflow's pyfunc format, and the libraries that it requires.

`mlflow.pyfunc.save_model` is too slow for every trial. tests/tracking/test_saved_models.py checks that it agrees.
"""

import functools
import json
import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import yaml

from foretick.evaluation.risk.forecasts import list_risk_columns
from foretick.evaluation.run_spec import RunSpec
from foretick.tracking.packaging import mlflow_loader
from foretick.tracking.packaging.code_bundle import build_code_bundle, find_user_modules
from foretick.tracking.schema import ModelFile

DATA_DIRECTORY = "data/model"
"""The directory of an MLflow model that holds the `ModelFile`s."""
_RUNTIME_LIBRARIES = frozenset({"mlflow", "numpy", "pandas", "exchange-calendars"})
_TRAINING_LIBRARIES = frozenset({"scipy", "scikit-learn", "statsmodels", "pytorch-lightning", "optuna"})
_OUTPUT_COLUMNS = {"date": "datetime", "step": "long", "forecast": "double", "lower": "double", "upper": "double"}
_RANKING_COLUMNS = {"origin": "datetime", "rank": "long", "symbol": "string", "forecast": "double"}


def make_model_files(
    run_spec: RunSpec, state: bytes, requirements: frozenset[str], run_id: str, model_id: str
) -> dict[str, bytes]:
    """Return each file by its relative path. `state` is from `Predictor.to_bytes`."""
    files = _make_shared_files(requirements, _list_output_columns(run_spec))
    creation_time = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
    identity = {"model_id": model_id, "model_uuid": model_id, "run_id": run_id, "utc_time_created": creation_time}
    # A JSON string is valid YAML, and is faster to write.
    identity_lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in identity.items())
    return files | {
        "MLmodel": files["MLmodel"] + identity_lines.encode(),
        f"{DATA_DIRECTORY}/{ModelFile.CODE}": build_code_bundle(find_user_modules(run_spec.model_spec)),
        f"{DATA_DIRECTORY}/{ModelFile.STATE}": state,
    }


def get_library_versions(requirements: frozenset[str]) -> Mapping[str, str]:
    """Return the installed versions of Python and of each library that can affect a model's fits and forecasts."""
    names = sorted(_RUNTIME_LIBRARIES | _TRAINING_LIBRARIES | requirements)
    return {"python": platform.python_version()} | {name: _find_installed_version(name) or "absent" for name in names}


def _list_output_columns(run_spec: RunSpec) -> tuple[tuple[str, str], ...]:
    """The name and the MLflow type of each column that the model's `predict` returns."""
    risk_columns = dict.fromkeys(list_risk_columns(run_spec.var_levels), "double")
    return tuple((_RANKING_COLUMNS if run_spec.is_ranking else _OUTPUT_COLUMNS | risk_columns).items())


@functools.cache
def _find_installed_version(distribution: str) -> str | None:
    """A local version label, such as torch's `+cpu`, is removed, because PyPI does not serve such versions."""
    try:
        return version(distribution).partition("+")[0]
    except PackageNotFoundError:
        return None


@functools.cache
def _make_shared_files(requirements: frozenset[str], columns: tuple[tuple[str, str], ...]) -> dict[str, bytes]:
    """The files that are equal for all models with these arguments. MLmodel lacks the model's ids and time."""
    python_version = platform.python_version()
    versions = {name: _find_installed_version(name) for name in sorted(_RUNTIME_LIBRARIES | requirements)}
    pins = [f"{name}=={number}" if number else name for name, number in versions.items()]
    flavor = {
        "code": "code",
        "data": DATA_DIRECTORY,
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "loader_module": "foretick_loader",
        "python_version": python_version,
        "streamable": False,
    }
    outputs = json.dumps([{"type": dtype, "name": name, "required": True} for name, dtype in columns])
    documents = {
        "MLmodel": {
            "flavors": {"python_function": flavor},
            "mlflow_version": versions["mlflow"],
            # MLflow would enforce an input schema, and so reject integer volumes and a vendor's column names.
            "signature": {"inputs": None, "outputs": outputs, "params": None},
        },
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python_version}", "pip", {"pip": pins}],
        },
        "python_env.yaml": {
            "python": python_version,
            "build_dependencies": ["pip", "setuptools", "wheel"],
            "dependencies": ["-r requirements.txt"],
        },
    }
    return {name: yaml.safe_dump(document).encode() for name, document in documents.items()} | {
        "requirements.txt": "\n".join(pins).encode(),
        "code/foretick_loader.py": Path(mlflow_loader.__file__).read_bytes(),
    }
