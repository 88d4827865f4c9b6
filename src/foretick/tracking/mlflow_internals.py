"""Adapter for MLflow's undocumented Python APIs and log messages. tests/tracking/test_mlflow_internals.py checks each.

MLflow's SQL schema is in `database`, and its UI's view state in `ui_state`.
"""

import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow logs each database error with its traceback, and then raises it too.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: not record.exc_info)


def terminate_run(client: MlflowClient, run_id: str, status: str, end_time_ms: int) -> None:
    """Equivalent to `client.set_terminated`, which also prints two links for each run on a tracking server."""
    from mlflow.entities import RunStatus

    client._tracking_client.store.update_run_info(run_id, RunStatus.from_string(status), end_time_ms, None)
