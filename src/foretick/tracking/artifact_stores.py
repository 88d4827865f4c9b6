"""The client libraries that MLflow needs for remote artifact stores, and imports only at the first upload."""

from importlib.util import find_spec

from foretick.errors import StoreError
from foretick.tracking.store import Store

_CLIENT_LIBRARIES = {
    **dict.fromkeys(("s3", "r2", "b2"), ("boto3", "boto3")),
    "gs": ("google.cloud.storage", "google-cloud-storage"),
    "wasbs": ("azure.storage.blob", "azure-storage-blob"),
    "abfss": ("azure.storage.filedatalake", "azure-storage-file-datalake"),
    "sftp": ("pysftp", "pysftp"),
}
"""The module and its distribution, by URI scheme."""


def check_artifact_client(store: Store, experiment_id: str) -> None:
    """Raise StoreError if the experiment's artifacts need a missing library. The artifact store is not contacted."""
    experiment = store.experiments.get_by_id(experiment_id)
    scheme = str(experiment.artifact_location).partition(":")[0]
    if (library := _CLIENT_LIBRARIES.get(scheme)) and not _is_installed(library[0]):
        raise StoreError(
            f"The experiment {experiment.name} stores its artifacts at {experiment.artifact_location}, which needs "
            f"{library[1]}. Run pip install {library[1]}, or set another tracking.experiment."
        )


def _is_installed(module_name: str) -> bool:
    try:
        return find_spec(module_name) is not None
    except ModuleNotFoundError:  # a parent package is missing
        return False
