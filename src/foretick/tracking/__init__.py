"""The workspace, runs, saved models, the model registry and the forecast ledger. Only this package imports MLflow."""

import os

# MLflow reads these when it is imported, and child processes inherit them.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # Otherwise a uv.lock in the working directory is copied into every model.
    "MLFLOW_UV_AUTO_DETECT": "false",
    # By default MLflow retries an unreachable server for several minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
os.environ.update({name: value for name, value in _MLFLOW_DEFAULTS.items() if name not in os.environ})
