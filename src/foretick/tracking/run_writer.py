"""The writes that every run and trial needs, through MLflow's client. They work on any server or database."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from foretick.tracking.mlflow_internals import terminate_run

if TYPE_CHECKING:
    from mlflow import MlflowClient


class MetricValue(NamedTuple):
    """With a `model_id`, the value is logged to that model too. The fields are the arguments of MLflow's `Metric`."""

    key: str
    value: float
    timestamp: int
    step: int
    model_id: str | None


class ClientRunWriter:
    """Keys and values must be within MLflow's limits. Times are in milliseconds since the epoch."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def create_run(self, experiment_id: str, name: str, start_time: int, tags: Mapping[str, str]) -> tuple[str, str]:
        """Return the run's id and its artifact URI."""
        info = self._client.create_run(experiment_id, start_time, dict(tags), name).info
        return info.run_id, info.artifact_uri

    def log_values(
        self, run_id: str, params: Mapping[str, str], metrics: Sequence[MetricValue], tags: Mapping[str, str]
    ) -> None:
        """A tag is overwritten. A param may be logged again, but only with the same value."""
        from mlflow.entities import Metric, Param, RunTag

        self._client.log_batch(
            run_id,
            [Metric(*metric) for metric in metrics],
            [Param(*param) for param in params.items()],
            [RunTag(*tag) for tag in tags.items()],
        )

    def end_run(self, run_id: str, status: str, end_time: int) -> None:
        terminate_run(self._client, run_id, status, end_time)

    def reopen_run(self, run_id: str) -> None:
        self._client.update_run(run_id, "RUNNING")

    def create_model(
        self, experiment_id: str, name: str, source_run_id: str, params: Mapping[str, str]
    ) -> tuple[str, str]:
        """Return the id and the artifact URI of a new logged model, which is pending until `finalize_model`."""
        model = self._client.create_logged_model(experiment_id, name, source_run_id, params=dict(params))
        return model.model_id, model.artifact_location

    def finalize_model(self, model_id: str) -> None:
        self._client.finalize_logged_model(model_id, "READY")

    def link_model(self, run_id: str, model_id: str, step: int = 0) -> None:
        """Make a logged model an output of the run."""
        from mlflow.entities import LoggedModelOutput

        self._client.log_outputs(run_id, [LoggedModelOutput(model_id, step)])

    def list_model_steps(self, run_id: str) -> dict[str, int]:
        """Return the step of each model that is an output of the run, by the model's id."""
        outputs = self._client.get_run(run_id).outputs
        return {output.model_id: output.step for output in (outputs.model_outputs if outputs else [])}

    def log_dataset(self, run_id: str, name: str, digest: str, source: str) -> None:
        """Make a local dataset an input of the run. An experiment has one dataset of each name and digest."""
        from mlflow.entities import Dataset, DatasetInput

        self._client.log_inputs(run_id, [DatasetInput(Dataset(name, digest, "local", source), [])])


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000
