"""Reading runs through MLflow's client, which works on any server or database. `sql_reader` returns the same rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from foretick.tracking.sql_reader import RunRow

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_PAGE_SIZE = 5000


def search_client_runs(
    client: MlflowClient, experiment_ids: Sequence[str], query: str, deleted: bool, max_count: int | None
) -> list[RunRow]:
    """Return the runs that match `query`, newest first."""
    from mlflow.entities import ViewType

    rows, page_token, view_type = list[RunRow](), None, ViewType.DELETED_ONLY if deleted else ViewType.ACTIVE_ONLY
    page_size = min(max_count or _PAGE_SIZE, _PAGE_SIZE)
    while True:
        page = client.search_runs(list(experiment_ids), query, view_type, page_size, None, page_token)
        rows += map(convert_run, page)
        if not (page_token := page.token) or (max_count and len(rows) >= max_count):
            return rows[:max_count]


def convert_run(run: Run) -> RunRow:
    model_outputs = sorted(run.outputs.model_outputs if run.outputs else [], key=lambda output: output.step)
    return RunRow(
        run.info.run_id,
        run.info.run_name,
        run.info.experiment_id,
        run.info.status,
        run.info.start_time,
        run.data.params,
        run.data.metrics,
        run.data.tags,
        model_outputs[-1].model_id if model_outputs else None,
        run.info.artifact_uri,
    )
